"""A fitted encoding: from a raw table to the matrix that a network reads."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ranvier.encoding.cells import Column, read_floats, read_texts
from ranvier.encoding.inputs import Binned, Coded, Input, Missing, Scaled, soften
from ranvier.encoding.table import Floats, Table, as_csr

#: Keeps the steps' temporary arrays small.
_ROWS_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Encoding:
    """Every column of the training table, and the steps that give the network's inputs, in order.

    The `plain` inputs come first, then the positions in the tables of a `Lookup` layer. A `sparse`
    encoding has only `Scaled` steps centred on zero, so it keeps a sparse matrix sparse.
    """

    columns: tuple[Column, ...]
    plain: tuple[Scaled | Missing, ...]
    tables: tuple[Binned | Coded, ...]
    named: bool
    sparse: bool = False

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.plain + self.tables

    @property
    def sizes(self) -> list[int]:
        return [step.size for step in self.tables]

    @property
    def ordered(self) -> list[bool]:
        return [isinstance(step, Binned) for step in self.tables]

    @cached_property
    def inputs_of(self) -> dict[int, list[int]]:
        """For each column in use, the inputs that are made from it."""
        places: dict[int, list[int]] = {}
        for place, step in enumerate(self.inputs):
            places.setdefault(step.column, []).append(place)
        return places

    def transform(self, X: Any, owner: str = "the model") -> Any:
        """The float32 inputs for a table: a dense matrix, or a CSR array if the encoding is sparse.

        Columns are matched by name when both tables have names, and otherwise by position.
        """
        table = Table.of(X)
        sources = self._match(table, owner)
        if self.sparse and table.is_sparse:
            return self._transform_sparse(table)
        inputs = self.inputs
        matrix = np.empty((len(table), len(inputs)), dtype=np.float32)
        for column, places in self.inputs_of.items():
            values = self._read(table, sources[column], column)
            for first, place in product(range(0, len(table), _ROWS_AT_ONCE), places):
                rows = slice(first, first + _ROWS_AT_ONCE)
                matrix[rows, place] = inputs[place](values[rows])
        return as_csr(matrix) if self.sparse else matrix

    def _match(self, table: Table, owner: str) -> dict[int, int]:
        if not (self.named and table.named):
            if len(table.names) != len(self.columns):
                raise ValueError(
                    f"X has {len(table.names)} features, but {owner} is expecting {len(self.columns)} "
                    "features as input. Give the columns that it was fitted on, in the same order."
                )
            return {column: column for column in self.inputs_of}
        places = {name: place for place, name in enumerate(table.names)}
        names = {column: self.columns[column].name for column in sorted(self.inputs_of)}
        if absent := [name for name in names.values() if name not in places]:
            spare = places.keys() - {column.name for column in self.columns}
            alike = get_close_matches(absent[0].lower(), by_case := {s.lower(): s for s in spare}, n=1)
            listed = ", ".join(map(repr, absent[:10])) + (", ..." if len(absent) > 10 else "")
            raise ValueError(
                f"X is missing the column{'s' * (len(absent) > 1)} {listed}, which {owner} was fitted on. "
                + (f"Is {by_case[alike[0]]!r} meant to be {absent[0]!r}?" if alike else "Add what is missing.")
            )
        return {column: places[name] for column, name in names.items()}

    def _read(self, table: Table, source: int, column: int) -> Floats:
        if self.columns[column].kind != "category":
            return read_floats(table, source, self.columns[column].kind)
        codes = self._codes[column]
        texts, places = read_texts(table, source, codes)
        return np.array([codes.get(text, -1) for text in texts], dtype=np.float64)[places]

    @cached_property
    def _codes(self) -> list[dict[str, int]]:
        return [{level: code for code, level in enumerate(column.levels)} for column in self.columns]

    @cached_property
    def _sparse_steps(self) -> tuple[Any, Floats]:
        steps = [step for step in self.plain if isinstance(step, Scaled)]
        return np.array([step.column for step in steps], np.intp), np.array([step.scale for step in steps])

    def _transform_sparse(self, table: Table) -> Any:
        columns, scales = self._sparse_steps
        matrix = table.compressed()[:, columns]
        matrix.data = soften(matrix.data, 0.0, scales[matrix.indices]).astype(np.float32)
        return matrix
