"""NDCG, MAP, MRR and pairwise accuracy. Each is its exact mean over all the orders of tied scores."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.arrays import Floats, Indices
from ranvier.labels import require_same_order
from ranvier.metrics.gains import discounts, ideal_dcg, scaled_gains, within
from ranvier.metrics.queries import Queries, run_starts
from ranvier.nn.ranking import Gain

Empty = Literal["skip", "zero", "one"]
QueryWeights = ArrayLike | Mapping[Any, float] | None

_EMPTY_SCORES = {"skip": np.nan, "zero": 0.0, "one": 1.0}


class Judgements:
    """Labelled queries, prepared once so that many rankings of them can be scored.

    Each metric gives one value per query, in the order of `queries.ids`, and `mean` averages them.

    Parameters
    ----------
    y : array-like of shape (rows,)
        Each row's label. Above 0 is relevant, and higher is better.
    qid : array-like of shape (rows,)
        Each row's query id, of any hashable type and in any order.
    k : int, optional
        How many of a query's top positions count. By default all.
    gain : {"exponential", "linear"}, default="exponential"
        NDCG's gain: 2^label − 1, or the label.
    empty : {"skip", "zero", "one"}, default="skip"
        A query with nothing relevant (for pairwise accuracy, with equal labels throughout) is left out, with NaN as
        its own value, or scores 0 or 1.
    weights : array-like or dict, optional
        One per query, one per row, or a mapping from query id.

    Examples
    --------
    >>> judged, scores = rv.metrics.Judgements([1, 0, 0, 1], qid=["a", "a", "b", "b"]), [0.9, 0.1, 0.8, 0.2]
    >>> judged.ndcg(scores).round(2).tolist(), judged.pairwise_accuracy(scores).tolist()
    ([1.0, 0.63], [1.0, 0.0])
    >>> judged.average_precision(scores).tolist(), judged.mean(judged.reciprocal_rank(scores))
    ([1.0, 0.5], 0.75)
    """

    def __init__(
        self,
        y: ArrayLike,
        qid: Any,
        *,
        k: int | None = None,
        gain: Gain = "exponential",
        empty: Empty = "skip",
        weights: QueryWeights = None,
    ) -> None:
        if empty not in _EMPTY_SCORES:
            raise ValueError(f"empty must be 'skip', 'zero' or 'one', not {empty!r}.")
        self._labelled = {name: each for name, each in (("y", y), ("qid", qid)) if hasattr(each, "iloc")}
        require_same_order(self._labelled | {"weights": weights if np.size(weights) == np.size(y) else None})  # type: ignore[arg-type]
        self.queries = qid if isinstance(qid, Queries) else Queries(qid)
        self.labels = self.queries.column(y, "y")
        self.weights = self.queries.weights(weights)
        self._k, self._gain, self._empty = k, gain, empty
        self._dcg_parts: tuple[Floats, Floats, Floats] | None = None

    def ndcg(self, scores: ArrayLike) -> Floats:
        """Discounted cumulative gain over that of the best order."""
        queries = self.queries
        if self._dcg_parts is None:
            gains = scaled_gains(self.labels, queries, self._gain)
            ideal = ideal_dcg(gains, queries, self._k)
            self._dcg_parts = gains, discounts(queries.positions, self._k), ideal
        gains, discount, ideal = self._dcg_parts
        rows, ties = self._ranked(scores)
        return self._ratio(queries.total(ties.total(gains[rows]) / ties.size * discount), ideal)

    def average_precision(self, scores: ArrayLike) -> Floats:
        """The precisions at the relevant rows in the top k, summed, over the most that could be there."""
        queries = self.queries
        rows, ties = self._ranked(scores)
        relevant = self.labels[rows] > 0
        tied, above = ties.total(relevant), ties.above(relevant, queries.offsets[:-1])
        # The expected relevant rows up to a relevant one: its tie's other relevant rows are spread evenly over the tie.
        hits = above + 1 + ties.position * (tied - 1) / np.maximum(ties.size - 1, 1)
        top = within(queries.positions, self._k)
        precisions = queries.total(top * tied / ties.size * hits / (queries.positions + 1))
        return self._ratio(precisions, np.minimum(queries.total(relevant), queries.total(top)))

    def reciprocal_rank(self, scores: ArrayLike) -> Floats:
        """1 over the rank of the first relevant row, and 0 if it is not in the top k."""
        queries = self.queries
        rows, ties = self._ranked(scores)
        relevant = self.labels[rows] > 0
        tied, above = ties.total(relevant), ties.above(relevant, queries.offsets[:-1])
        can_be_first = (above == 0) & (tied > 0) & (ties.position <= ties.size - tied)
        n, r, i = (part[can_be_first].astype(np.int64) for part in (ties.size, tied, ties.position))
        # With r relevant among n tied rows, the first is at position i with chance C(n−1−i, r−1) / C(n, r).
        log_factorial = np.cumsum(np.log(np.arange(queries.sizes.max() + 1).clip(1)))
        chance = np.zeros(len(rows))
        chance[can_be_first] = r * np.exp(
            (log_factorial[n - 1 - i] - log_factorial[n]) + (log_factorial[n - r] - log_factorial[n - r - i])
        )
        reciprocal = queries.total(chance * within(queries.positions, self._k) / (queries.positions + 1))
        return self._ratio(reciprocal, np.minimum(queries.total(relevant), 1))

    def pairwise_accuracy(self, scores: ArrayLike) -> Floats:
        """The share of pairs with different labels that are in the right order; a tie counts a half."""
        rows, ties = self._ranked(scores)
        query, tie = self.queries.codes[rows], ties.start
        grade = np.unique(self.labels, return_inverse=True)[1][rows]
        right, pairs = np.zeros((2, len(self.queries)))
        # Counts inversions in O(n log grades), as a radix sort would: each pair at the highest bit in which its grades
        # differ. A stable sort on that bit then keeps rows with equal higher bits together, and in order of score.
        for bit in reversed(range(int(grade.max()).bit_length())):
            better, prefix = (grade >> bit & 1).astype(bool), grade >> bit + 1
            groups, same_score = _Runs(query, prefix), _Runs(tie, prefix)
            beaten_by = same_score.above(better, groups.starts) + same_score.total(better) / 2
            right += np.bincount(query, beaten_by * ~better)
            pairs += np.bincount(query, groups.total(better) * ~better)
            moved = np.argsort(better, kind="stable")
            query, tie, grade = query[moved], tie[moved], grade[moved]
        return self._ratio(right, pairs)

    def mean(self, values: Floats) -> float:
        """The weighted mean of per-query values, without the skipped queries."""
        counted = ~np.isnan(values) & (self.weights > 0)
        if not counted.any():
            raise ValueError(
                "There is no query to score: each has nothing relevant, no two different labels, "
                "or a weight of 0. Check the labels, or pass empty='zero' or empty='one'."
            )
        return float((values * self.weights)[counted].sum() / self.weights[counted].sum())

    def _ranked(self, scores: ArrayLike) -> tuple[Indices, "_Runs"]:
        require_same_order(self._labelled | {"scores": scores})
        column = self.queries.column(scores, "scores")
        rows = self.queries.ranking(column)
        return rows, _Runs(self.queries.codes[rows], column[rows])

    def _ratio(self, reached: Floats, possible: Floats) -> Floats:
        values: Floats = np.full(len(reached), _EMPTY_SCORES[self._empty])
        np.divide(reached, possible, out=values, where=possible > 0)
        return np.minimum(values, 1)


class _Runs:
    """Runs of consecutive rows that agree in every column. Every result has one entry per row."""

    def __init__(self, *columns: NDArray[Any]) -> None:
        starts, rows = run_starts(*columns), len(columns[0])
        self.starts = starts
        self._sizes = np.concatenate([starts[1:], [rows]]) - starts
        self.size, self.start = self._sizes.repeat(self._sizes), starts.repeat(self._sizes)
        self.position = np.arange(rows) - self.start

    def total(self, values: NDArray[Any]) -> Floats:
        """The sum over the row's run."""
        return np.add.reduceat(values, self.starts, dtype=np.float64).repeat(self._sizes)

    def above(self, flags: NDArray[np.bool_], groups: Indices) -> Indices:
        """How many flagged rows precede the row's run, within the groups that start at `groups`."""
        before: Indices = np.cumsum(flags) - flags
        return before[self.start] - np.repeat(before[groups], np.diff(groups, append=len(flags)))


def ndcg(
    y: ArrayLike,
    scores: ArrayLike,
    qid: Any,
    *,
    k: int | None = None,
    gain: Gain = "exponential",
    empty: Empty = "skip",
    weights: QueryWeights = None,
) -> float:
    """Mean NDCG@k over queries.

    Parameters
    ----------
    y, scores, qid : array-like of shape (rows,)
    k, gain, empty, weights : optional
        As in `Judgements`, which also gives each query's value.

    Examples
    --------
    >>> round(rv.metrics.ndcg([0, 1], [0.8, 0.2], qid=[7, 7]), 2)
    0.63
    """
    judgements = Judgements(y, qid, k=k, gain=gain, empty=empty, weights=weights)
    return judgements.mean(judgements.ndcg(scores))


def mean_average_precision(
    y: ArrayLike,
    scores: ArrayLike,
    qid: Any,
    *,
    k: int | None = None,
    empty: Empty = "skip",
    weights: QueryWeights = None,
) -> float:
    """MAP@k over queries.

    Parameters
    ----------
    y, scores, qid : array-like of shape (rows,)
    k, empty, weights : optional
        As in `Judgements`, which also gives each query's value.

    Examples
    --------
    >>> round(rv.metrics.mean_average_precision([0, 1], [0.8, 0.2], qid=[7, 7]), 2)
    0.5
    """
    judgements = Judgements(y, qid, k=k, empty=empty, weights=weights)
    return judgements.mean(judgements.average_precision(scores))


def mean_reciprocal_rank(
    y: ArrayLike,
    scores: ArrayLike,
    qid: Any,
    *,
    k: int | None = None,
    empty: Empty = "skip",
    weights: QueryWeights = None,
) -> float:
    """MRR@k over queries.

    Parameters
    ----------
    y, scores, qid : array-like of shape (rows,)
    k, empty, weights : optional
        As in `Judgements`, which also gives each query's value.

    Examples
    --------
    >>> round(rv.metrics.mean_reciprocal_rank([0, 1], [0.8, 0.2], qid=[7, 7]), 2)
    0.5
    """
    judgements = Judgements(y, qid, k=k, empty=empty, weights=weights)
    return judgements.mean(judgements.reciprocal_rank(scores))


def pairwise_accuracy(
    y: ArrayLike, scores: ArrayLike, qid: Any, *, empty: Empty = "skip", weights: QueryWeights = None
) -> float:
    """Mean share of a query's pairs in the right order.

    Parameters
    ----------
    y, scores, qid : array-like of shape (rows,)
    empty, weights : optional
        As in `Judgements`, which also gives each query's value.

    Examples
    --------
    >>> round(rv.metrics.pairwise_accuracy([0, 1], [0.8, 0.2], qid=[7, 7]), 2)
    0.0
    """
    judgements = Judgements(y, qid, empty=empty, weights=weights)
    return judgements.mean(judgements.pairwise_accuracy(scores))
