"""Rows that are copies of each other. With one on each side of a split, a held-out score would be too good."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.arrays import Indices
from ranvier.ir.hashes import scramble

_SAMPLE_ROWS, _VALUES_AT_ONCE = 1_000, 1 << 16
#: A table of fewer distinct rows lists the cases that there are, and all of them will come again.
_FEWEST_ORIGINALS = 20
_TIMES_CHANCE = 10


def copy_groups(inputs: Any, targets: NDArray[Any], independent: Sequence[int]) -> Indices | None:
    """A number for each row, which its copies share; or None if rows are equal no more often than by chance.

    Copies have equal inputs. Where those can be equal by chance, as with a few categories, they must have equal
    targets too. `inputs` is dense or CSR, and its `independent` columns are those that no other one is made from.
    """
    rows, targets = len(targets), targets.reshape(len(targets), -1)
    keys, sample = _keys(inputs, seed=0), slice(None, None, -(-rows // _SAMPLE_ROWS))
    if len(np.unique(keys)) == rows:
        return None
    chance = _chance_of_a_match(inputs[sample][:, independent])
    if (groups := _beyond_chance(keys, chance)) is not None:
        return groups
    return _beyond_chance(keys + _keys(targets, seed=1), chance * _chance_of_a_match(targets[sample]))


def repeated_rows(inputs: Any, targets: NDArray[Any], independent: Sequence[int]) -> Indices | None:
    """The same for a split that the user chose, where a copy is dropped from the scores and not just kept together.

    There, equal inputs with other targets are not copies: they are new measurements of a known case.
    """
    rows, targets = len(targets), targets.reshape(len(targets), -1)
    keys, sample = _keys(inputs, seed=0), slice(None, None, -(-rows // _SAMPLE_ROWS))
    if not (alike := _matches(keys)):
        return None
    by_target = _chance_of_a_match(targets[sample])
    whole = keys + _keys(targets, seed=1)
    if alike - _matches(whole) <= 0.2 * alike * (1 - by_target):
        return _beyond_chance(whole, _chance_of_a_match(inputs[sample][:, independent]) * by_target)
    return _beyond_chance(whole, alike / (rows * (rows - 1)) * by_target)


def _matches(keys: NDArray[np.uint64]) -> int:
    """The number of ordered pairs that are equal."""
    sizes = np.unique(keys, return_counts=True)[1]
    return int(sizes @ (sizes - 1))


def copied_sets(inputs: Any, order: Indices, starts: Indices, is_given: bool) -> Indices | None:
    """The same for sets of rows, such as queries, which begin at `starts` in `order`. None if no two sets are alike.

    Copies have the same rows in any order, whatever their targets. A split that `is_given` has no minimum of sets.
    """
    keys = _keys(inputs, seed=0)[order]
    # Without the mixing, sets whose rows merely have the same sum would match.
    distinct, groups = np.unique(np.add.reduceat(scramble(keys, 0), starts), return_inverse=True)
    return groups if _FEWEST_ORIGINALS * (not is_given) <= len(distinct) < len(starts) else None


def _keys(matrix: Any, seed: int) -> NDArray[np.uint64]:
    """A hash of each row: its words times random factors."""
    if not isinstance(matrix, np.ndarray):
        words = type(matrix)((matrix.data.view(np.uint32), matrix.indices, matrix.indptr), matrix.shape)
    else:
        words = np.ascontiguousarray(matrix).view(np.uint16 if matrix.itemsize == 2 else np.uint32)
    factors = np.random.default_rng(seed).integers(2**64, size=words.shape[1], dtype=np.uint64)
    rows = 1 + _VALUES_AT_ONCE * words.shape[0] // max(words.size, 1)
    return np.concatenate([words[first : first + rows] @ factors for first in range(0, words.shape[0], rows)])


def _chance_of_a_match(sample: Any) -> float:
    """That two rows are equal, if the columns were independent. Of a sparse matrix only the pattern counts."""
    rows = sample.shape[0]
    if not isinstance(sample, np.ndarray):
        filled = np.bincount(sample.indices) / rows
        return float(np.prod(filled**2 + (1 - filled) ** 2))
    counts = (np.unique(column, return_counts=True)[1] for column in sample.T)
    return float(np.prod([each @ (each - 1) / (rows * (rows - 1)) for each in counts]))


def _beyond_chance(keys: NDArray[np.uint64], chance: float) -> Indices | None:
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    matches, expected = sizes @ (sizes - 1), chance * len(keys) * (len(keys) - 1)
    return groups if len(sizes) >= _FEWEST_ORIGINALS and matches > _TIMES_CHANCE * expected else None
