"""The rows that a classifier or a regressor learns from, with their targets, weights, groups and times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.categories import Vocabulary, distinct_texts
from ranvier.data.dates import DateFormat
from ranvier.data.inference import SPARSE_WIDTH, infer_format
from ranvier.data.names import find_names
from ranvier.data.numbers import NumberFormat, read_number
from ranvier.data.reading import Column
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table
from ranvier.estimators.arguments import one_for_each_row

_MOST_ROWS_TO_MERGE = 200


@dataclass(frozen=True)
class Labelled:
    """The rows of a table that count. `places` gives each of the user's rows its place among them, or -1."""

    table: Table
    y: Array
    weights: Floats
    places: Indices

    def without(self, is_dropped: Array) -> Self:
        if not is_dropped.any():
            return self
        rows, places = np.flatnonzero(~is_dropped), np.append(np.where(is_dropped, -1, np.cumsum(~is_dropped) - 1), -1)
        return type(self)(self.table.take(rows), self.y[rows], self.weights[rows], places[self.places])

    def merged(self) -> Self:
        """In a small table with more columns than distinct rows, make equal rows into one of greater weight.

        Repeating a row then gives the very model that weighing it does, as scikit-learn's conventions ask.
        """
        table = self.table
        if len(table) > _MOST_ROWS_TO_MERGE or (table.is_sparse and len(table.names) > SPARSE_WIDTH):
            return self
        parts = table, Table.of(self.y.reshape(len(table), -1))
        ranks = [_ranks(part, index) for part in parts for index in range(len(part.names))]
        _, rows, places = np.unique(np.column_stack(ranks), axis=0, return_index=True, return_inverse=True)
        if len(rows) >= len(table.names):
            return self
        weights = np.bincount(places, self.weights).astype(np.float64)
        places = np.where(self.places < 0, -1, places[self.places])
        return replace(self, table=table.take(rows), y=self.y[rows], weights=weights, places=places)

    def group_codes(self, groups: Any) -> Indices:
        table, index = self._column(groups, "groups")
        labels, codes = distinct_texts(table.cells(index, typed=False))
        if len(labels) < 2:
            raise ValueError("groups has only one group, so none can be held out. Leave it out, or use time.")
        return codes

    def moments(self, time: Any) -> Array:
        table, index = self._column(time, "time")
        format = infer_format(cells := table.cells(index), None)[0]
        if isinstance(format, Vocabulary):
            format = NumberFormat() if all(map(read_number, cells.objects)) else DateFormat()
        # In UTC, since local clocks do not tell which of two places' rows came first.
        is_date = isinstance(format, DateFormat)
        format = replace(format, zone="UTC", offsets=()) if is_date else format
        moments = Column(table.names[index], "date" if is_date else "number", format=format).values(
            cells, table, Remarks()
        )
        if missing := np.isnan(moments).sum():
            raise ValueError(f"time is missing in {missing} rows. Fill it in, or drop those rows.")
        return moments

    def _column(self, given: Any, name: str) -> tuple[Table, int]:
        """Where to read an argument that is a column's name, or a value for each of the user's rows."""
        if isinstance(given, str):
            if given not in self.table.names:
                raise ValueError(f"{name}={given!r} is not a column of X.")
            return self.table, self.table.names.index(given)
        cells = np.fromiter(given, object) if isinstance(given, list | tuple) else given
        if (cells := one_for_each_row(cells, len(self.places), name)).size != len(self.places):
            raise ValueError(f"{name} must be one column, but has shape {cells.shape}.")
        return Table.of({name: cells.ravel()}).take(np.flatnonzero(self.places >= 0)), 0


def target_names(y: Any) -> list[str]:
    """The names of a frame's or a dict's columns, a Series' name, or else "y"."""
    if isinstance(y, list | tuple) and y and isinstance(y[0], Mapping):
        y = y[0]
    if isinstance(y, Mapping) or hasattr(y, "columns"):
        return list(map(str, getattr(y, "column_names", None) or getattr(y, "columns", y)))
    return [name if isinstance(name := getattr(y, "name", None), str) and name else "y"]


def target_array(y: Any, names: Sequence[str], rows: int, title: str) -> Array:
    """Targets as one array. Where both have names, several columns are put in the order of `names`."""
    is_mapping = isinstance(y, Mapping) or (isinstance(y, list | tuple) and bool(y) and isinstance(y[0], Mapping))
    own = target_names(y)
    if is_mapping:
        columns = [one_for_each_row(column, rows, title) for column in Table.of(y).data]
        y = columns[0] if len(columns) == 1 else np.column_stack(columns)
    array = one_for_each_row(y, rows, title)
    if len(own) > 1 < len(names) and own != list(names):
        if None in (places := find_names(names, own)):
            raise ValueError(f"{title} is missing the column {names[places.index(None)]!r}, which training had.")
        return array[:, places]  # type: ignore[index]
    return array


def read_quantities(target: Column, cells: Array, table: Table) -> Floats:
    """A numeric target of the rows that `table` has, read as any column is."""
    own = replace(Table.of({target.name: cells}), rows=None)
    format = infer_format(read := own.cells(0), "number", target.folded_markers)[0]
    if read.storage == "date":
        raise ValueError(f"The target {target.name!r} holds dates. Predict a number of days instead.")
    own = replace(own, place=table.where)
    return replace(target, format=format).values(read, own, Remarks(), is_training=True).astype(np.float64)


def training_weights(data: Labelled, validation: Labelled | None) -> Floats:
    """The weights of the training rows and then any validation rows, each part with a mean of 1."""
    parts = [part.weights for part in (data, validation) if part is not None]
    if not any(np.ptp(part) for part in parts):
        return np.broadcast_to(1.0, sum(map(len, parts)))
    parts = [part / part.max() for part in parts]
    return np.concatenate([part / part.mean() for part in parts])


def _ranks(table: Table, index: int) -> Indices:
    """Each row's place among the column's sorted values."""
    cells, ranks = table.cells(index), None
    if cells.codes is not None:
        texts = np.array(list(map(str, cells.objects)))
        ranks = -1 - np.unique(texts, return_inverse=True)[1]
    if cells.values is not None:
        cells = replace(cells, values=np.unique(cells.values, return_inverse=True)[1])
    return cells.values if ranks is None else cells.spread(ranks)  # type: ignore[return-value]
