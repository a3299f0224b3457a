"""The parts of discounted cumulative gain, shared by NDCG and the losses that aim at it."""

import numpy as np

from ranvier.arrays import Floats, Indices
from ranvier.metrics.queries import Queries
from ranvier.nn.ranking import Gain, check_gain


def scaled_gains(labels: Floats, queries: Queries, gain: Gain = "exponential") -> Floats:
    """Each row's gain, 2^label − 1 or the label, times a factor per query that keeps it at most 1.

    The factor cancels in NDCG, and with it no label is large enough to overflow.
    """
    check_gain(gain)
    if labels.min() < 0:
        raise ValueError(
            f"NDCG needs labels of 0 or more, but row {labels.argmin()} is {labels.min():g}. "
            "Shift the labels so that 0 means not relevant."
        )
    top: Floats = np.maximum.reduceat(labels[queries.order], queries.offsets[:-1])[queries.codes]
    if gain == "linear":
        return labels / np.where(top > 0, top, 1)
    gains: Floats = np.exp2(labels - top) * -np.expm1(-np.log(2) * labels)
    return gains


def within(positions: Indices, k: int | None) -> Floats:
    """1 for the first `k` positions, counted from 0, and 0 for the rest. None keeps them all."""
    if k is not None and not (isinstance(k, int | np.integer) and k >= 1):
        raise ValueError(f"k must be a whole number of at least 1, or None for whole queries, not {k!r}.")
    return (positions < (np.inf if k is None else k)).astype(np.float64)


def discounts(positions: Indices, k: int | None = None) -> Floats:
    """1 / log2(position + 2) for positions from 0, and 0 from position `k` on."""
    table = np.arange(positions.max() + 1)
    return np.asarray(within(table, k) / np.log2(table + 2.0), np.float64)[positions]


def ideal_dcg(gains: Floats, queries: Queries, k: int | None = None) -> Floats:
    """Each query's DCG@k in its best order; 0 where nothing is relevant."""
    return queries.total(gains[queries.ranking(gains)] * discounts(queries.positions, k))
