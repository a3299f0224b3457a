"""Weights for the candidates, from their outputs on held-out rows."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ranvier.arrays import Floats, Indices
from ranvier.estimators.tabular.member import Task

#: For each number of candidates, the steps in which their weights are tried.
_STEPS = {2: 10, 3: 7, 4: 5}
#: A smaller weight is not worth the time that its networks take to predict.
LEAST_WEIGHT = 0.06
#: Outputs to score for each mixture, over all parts; and the rows that a part keeps nonetheless.
_MOST_VALUES, _FEWEST_ROWS = 50_000, 300


class HeldPart(NamedTuple):
    """Some held-out rows, and outputs for them of shape (candidates, rows, outputs)."""

    rows: Indices
    outputs: Floats


def blend_weights(parts: Sequence[HeldPart], task: Task) -> tuple[Floats, list[Floats]]:
    """The weights that all parts suggest; and for each part, to score it honestly, those that the others suggest.

    Every mixture on a grid counts by its likelihood, so a few rows leave the weights near even, and many decide.
    """
    count, _, width = parts[0].outputs.shape
    if count == 1:
        return np.ones(1), [np.ones(1)] * len(parts)
    steps = _STEPS.get(count, 4)
    grid = (
        np.array([np.bincount(c, minlength=count) for c in combinations_with_replacement(range(count), steps)]) / steps
    )
    totals, sizes, most = [], [], max(_FEWEST_ROWS, int(_MOST_VALUES * task.rows_per_unit**0.5) // (width * len(parts)))
    for rows, outputs in parts:
        score, flat = task.scorer(rows[:most]), outputs[:, :most].reshape(count, -1)
        sizes.append(len(rows[:most]) / task.rows_per_unit)
        totals.append(sizes[-1] * np.array([score((mixture @ flat).reshape(-1, width)) for mixture in grid]))

    def posterior_mean(total: Floats, size: float) -> Floats:
        total = np.nan_to_num(total, nan=np.finfo(float).max / 1e10)
        # Half the log likelihood of Gaussian errors, since real ones have heavier tails.
        excess = np.minimum(total - total.min(), 1e3 * (least := abs(total.min()) + 1e-100)) / least
        weights = np.exp(-size / 4 * excess) @ grid
        weights[weights < LEAST_WEIGHT * weights.sum()] = 0
        return np.asarray(weights / weights.sum())

    others = [(sum(totals[:k] + totals[k + 1 :], 0 * grid[:, 0]), sum(sizes) - size) for k, size in enumerate(sizes)]
    return posterior_mean(np.sum(totals, axis=0), sum(sizes)), [posterior_mean(*pair) for pair in others]
