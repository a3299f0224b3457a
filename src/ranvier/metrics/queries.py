"""The grouping of rows by query."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.arrays import Floats, Indices, as_numbers, refuse_masked


class Queries:
    """Rows grouped by query id. Queries are numbered in the order in which they first appear.

    Each query has one of `ids` and `sizes`, and each row one of `codes`, its query's number. Query `q` holds the rows
    `order[offsets[q]:offsets[q + 1]]`.
    """

    def __init__(self, qid: Any) -> None:
        refuse_masked(qid, "qid")
        # NumPy would turn the list [1, "1"] into one id, and a list of tuples into a matrix.
        ids = np.fromiter(qid, object) if isinstance(qid, list | tuple) else np.asarray(qid)
        ids = ids[:, 0] if ids.shape[1:] == (1,) else ids
        if ids.ndim != 1 or not len(ids):
            raise ValueError(f"qid must hold one query id per row, but its shape is {ids.shape}.")
        # Rows usually come query by query, and then only the first of each run needs looking up.
        runs = run_starts(ids) if ids.dtype != object else np.arange(len(ids))
        numbers: defaultdict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, ids[runs].tolist()), np.int64, len(runs))
        self.codes: Indices = np.repeat(codes, np.diff(runs, append=len(ids)))
        self.sizes: Indices = np.bincount(self.codes)
        self.offsets: Indices = np.concatenate([[0], np.cumsum(self.sizes)])
        self.ids: NDArray[Any] = ids[self.order[self.offsets[:-1]]]
        for key, number in () if ids.dtype.kind in "biuUS" else numbers.items():
            # NaN differs from itself, and pandas' NA answers a comparison with NA.
            if key is None or str(key == key) != "True":
                row = self.order[self.offsets[number]]
                raise ValueError(f"qid is missing in row {row}. Every row needs a query id.")

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def order(self) -> Indices:
        """The rows query by query, in their given order within each."""
        return self._grouped(np.arange(len(self.codes)))

    @cached_property
    def positions(self) -> Indices:
        """For rows that are grouped by query, each one's position from 0 within its query."""
        return np.arange(len(self.codes)) - np.repeat(self.offsets[:-1], self.sizes)

    def ranking(self, scores: Floats) -> Indices:
        """The rows query by query, highest score first. Equal scores come in no stated order."""
        return self._grouped(np.argsort(-scores))

    def total(self, values: NDArray[Any]) -> Floats:
        """Each query's sum of `values`, which come query by query."""
        return np.add.reduceat(values, self.offsets[:-1], dtype=np.float64)

    def column(self, values: ArrayLike, name: str) -> Floats:
        """`values` as one finite number per row."""
        column = as_numbers(values, name).astype(np.float64, copy=False)
        if column.shape not in (self.codes.shape, (*self.codes.shape, 1)):
            raise ValueError(
                f"{name} must hold one number for each of the {len(self.codes)} rows of qid, "
                f"but its shape is {column.shape}."
            )
        column = column.ravel()
        if not np.isfinite(column).all():
            row = np.argmin(np.isfinite(column))
            raise ValueError(f"{name} must be finite, but row {row} is {column[row]}.")
        return column

    def weights(self, weights: ArrayLike | Mapping[Any, float] | None) -> Floats:
        """One weight per query, from one per query, one per row, or a mapping from query id."""
        if weights is None:
            return np.ones(len(self))
        if isinstance(weights, Mapping):
            if absent := [key for key in self.ids.tolist() if key not in weights]:
                raise ValueError(f"The query weights have no entry for query {absent[0]!r}.")
            weights = [weights[key] for key in self.ids.tolist()]
        given = as_numbers(self._by_index(weights), "The query weights").astype(np.float64)
        if not (np.isfinite(given) & (given >= 0)).all():
            raise ValueError("Query weights must be finite and not negative.")
        if given.shape == self.sizes.shape:
            return given
        if given.shape != self.codes.shape:
            raise ValueError(
                f"Give one weight per query ({len(self)}) or per row ({len(self.codes)}), "
                f"not an array of shape {given.shape}."
            )
        first = given[self.order[self.offsets[:-1]]]
        if (differs := given != first[self.codes]).any():
            query = self.ids.tolist()[self.codes[np.argmax(differs)]]
            raise ValueError(f"The rows of query {query!r} differ in weight. A query has one weight.")
        return first

    def _by_index(self, weights: Any) -> Any:
        """A pandas Series indexed by query id, as `groupby` gives, is in sorted order and not in ours."""
        if not (hasattr(weights, "loc") and len(weights) == len(self) < len(self.codes)):
            return weights
        ids = list(self.ids)
        return weights.loc[ids] if weights.index.is_unique and weights.index.isin(ids).all() else weights

    def _grouped(self, rows: Indices) -> Indices:
        codes = self.codes[rows]
        if (codes[:-1] <= codes[1:]).all():
            return rows
        # A stable sort by query. Sorting packed keys is vectorised, and several times faster than argsort.
        bits = len(rows).bit_length()
        keys = np.sort(codes << bits | np.arange(len(rows)))
        places: Indices = keys & ((1 << bits) - 1)
        return rows[places]


def run_starts(*columns: NDArray[Any]) -> Indices:
    """Where each run of rows that agree in every column starts."""
    changes = np.zeros(len(columns[0]), bool)
    changes[0] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)
