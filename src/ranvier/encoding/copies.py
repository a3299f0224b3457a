"""Rows that are copies of each other. One on each side of a fold would make a score too good."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE_ROWS = 1_000
_FEWEST_ORIGINALS = 20
_TIMES_CHANCE = 10
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def originals(columns: Sequence[NDArray[Any]], least_share: float = 0.01) -> NDArray[np.intp] | None:
    """For each row, the first that equals it. None if copies are under `least_share`, or are coincidences."""
    rows = len(columns[0])
    digest = np.zeros(rows, np.uint64)
    for values in columns:
        digest = (digest ^ _bits(values)) * _MIXER
        digest ^= digest >> np.uint64(32)
    _, first, codes, sizes = np.unique(digest, return_index=True, return_inverse=True, return_counts=True)
    if not _FEWEST_ORIGINALS <= len(first) <= (1 - least_share) * rows:
        return None
    chance = np.prod([_chance_of_a_match(values[:: max(rows // _SAMPLE_ROWS, 1)]) for values in columns])
    return first[codes] if (sizes * (sizes - 1)).sum() > _TIMES_CHANCE * chance * rows * (rows - 1) else None


def _bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    if values.dtype == object:
        values = np.fromiter(map(hash, values), np.int64, len(values))
    return values.view(f"u{values.itemsize}").astype(np.uint64, copy=False)


def _chance_of_a_match(values: NDArray[Any]) -> float:
    return sum((count / len(values)) ** 2 for count in Counter(_bits(values).tolist()).values())
