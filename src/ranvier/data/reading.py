"""A model's reading of a table: one real number for each cell of each column that it uses.

That is a number as it is, a duration in seconds, a date as seconds since 1970 on the column's clock, or a category's
code. A missing number or date is NaN, and an unknown category is -1. Free text alone may read as several numbers, which
sum up its words. Frames and files are all read here.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from ranvier.arrays import Array
from ranvier.data.categories import Vocabulary
from ranvier.data.cells import Cells, as_text, clean, fold, is_no_value
from ranvier.data.dates import DateFormat, utc_offsets
from ranvier.data.names import find_names, suggestion
from ranvier.data.numbers import NumberFormat
from ranvier.data.remarks import Remarks, setting, shown, warn
from ranvier.data.table import Table, as_csr
from ranvier.data.words import Words

Kind = Literal["number", "category", "date", "text", "ignored"]
Format = NumberFormat | DateFormat | Vocabulary | Words

_FORMATS = {"number": NumberFormat, "category": Vocabulary, "date": DateFormat, "text": Words}
_PLAIN = NumberFormat()
#: A column that is empty in this many rows was probably lost on the way, as formulas are that were never computed.
_TELLING_ROWS = 20
#: A table of up to this many cells is read into one array.
_ONE_ARRAY = 1 << 16


@dataclass(frozen=True)
class Column:
    """How one column of the table is read, and why."""

    name: str
    kind: Kind
    reason: str = ""
    #: None for plain numbers, and for a column that is ignored.
    format: Format | None = None
    #: The user's own markers of a missing cell.
    markers: tuple[str, ...] = ()
    #: Whether a cell that cannot be read is missing, and not an error.
    lenient: bool = False
    mostly_missing: bool = False

    def __post_init__(self) -> None:
        if self.kind != "ignored" and type(self.format or _PLAIN) is not _FORMATS[self.kind]:
            raise ValueError(f"The format of column {self.name!r:.60} is not that of a {self.kind}.")

    @property
    def levels(self) -> tuple[str, ...]:
        """The categories, in the order of their codes. "" stands for a missing cell."""
        return self.format.levels if isinstance(self.format, Vocabulary) else ()

    @property
    def width(self) -> int:
        """How many values a cell reads as."""
        return len(self.format.vectors) if isinstance(self.format, Words) else 1

    @property
    def is_plain(self) -> bool:
        """Whether typed numbers need no further look."""
        format = self.format or _PLAIN
        is_number = isinstance(format, NumberFormat) and format.takes("number")
        return is_number and not self.markers and format.unit != "%" and not format.grouped  # type: ignore[union-attr]

    def read(self, table: Table, index: int, remarks: Remarks, context: Array | None = None) -> Any:
        """The values of a table's column: a vector, or `width` of them. A text may need the codes of its `context`."""
        format = self.format or _PLAIN
        if isinstance(format, Words):
            sums = format.values(table.cells(index, typed=False), context)
            return sums if self.width > 1 else sums[0]
        if not isinstance(format, Vocabulary):
            return self.values(table.cells(index, format.takes(table.storage(index))), table, remarks)
        if (texts := table.few_texts(index)) is not None:
            with suppress(KeyError):
                return np.array([format.codes[text] for text in texts])
        return self.codes(table.cells(index, typed=False), remarks)

    def codes(self, cells: Cells, remarks: Remarks) -> Array:
        assert isinstance(self.format, Vocabulary)
        parsed = self.format.parse(cells.objects, self.folded_markers, cells.dialect.is_file)
        codes = cells.spread(np.array([-2 if code is None else code for code in parsed], np.int32))
        if None in parsed:
            # A column with rare values in training has new ones later, and somewhat more of them.
            share = min(2 * self.format.unlearned, (1 + self.format.unlearned) / 2)
            unknown, expected = int(np.count_nonzero(codes == -2)), share * len(codes)
            if unknown > expected + 4 * math.sqrt(expected * (1 - share)) + (share > 0):
                remarks[self.name, "rare or never seen in training"] += unknown
            codes = np.maximum(codes, -1)
        if len(codes) >= _TELLING_ROWS and not self.mostly_missing and not any(map(as_text, cells.objects)):
            remarks[self.name, "empty, with no value in any row"] += len(codes)
        return codes

    def values(self, cells: Cells, table: Table, remarks: Remarks, is_training: bool = False) -> Array:
        """Numbers or dates. A cell that is neither is an error that names its row in `table`."""
        format = cells.format or self.format or _PLAIN
        try:
            values, is_unread, format = self._parsed(cells, format, remarks)
        except ValueError as error:
            raise ValueError(f"Column {shown(self.name)}: {error}") from None
        if is_unread is not None and (count := int(is_unread.sum())):
            assert cells.codes is not None
            cell = cells.objects[cells.codes[row := int(is_unread.argmax())]]
            if not self.lenient or (self.kind == "number" and format.is_in_doubt(cell)):
                problem = format.complaint(cell, cells.dialect) or self._complaint(cell, is_training)
                raise ValueError(f"{table.where(row)}, column {shown(self.name)}: {problem}")
            remarks[self.name, "unreadable, taken as missing"] += count
        for code, tolerance in self.no_data_codes:
            values = np.where(abs(values - code) <= tolerance, np.nan, values)
        if not is_training:
            self.check_filled(values, remarks)
        return values

    def _complaint(self, cell: Any, is_training: bool) -> str:
        problem = f"{shown(clean(as_text(cell)))} is not a {self.kind} like the others. Correct or empty the cell."
        forced, category = (setting("column_types", self.name, kind) for kind in (self.kind, "category"))
        return problem + f" Or pass {forced} to take such cells as missing, or {category} for codes." * is_training

    def check_filled(self, values: Array, remarks: Remarks) -> None:
        if (
            len(values) >= _TELLING_ROWS
            and values[0] != values[0]
            and not self.mostly_missing
            and np.isnan(values).all()
        ):
            remarks[self.name, "empty, with no value in any row"] += len(values)

    @cached_property
    def folded_markers(self) -> frozenset[str]:
        return frozenset(map(fold, self.markers))

    @cached_property
    def no_data_codes(self) -> list[tuple[float, float]]:
        """The markers that are numbers or dates, each with a tolerance: float32 has no -99.9."""
        if isinstance(self.format, DateFormat):
            return [(code, 0.0) for code in self.format.parse(self.markers)[0] if code is not None]
        codes = [code for code in _PLAIN.parse(self.markers) if code is not None and math.isfinite(code)]
        return [(code, abs(code) * 1e-7 if code % 1 else 0.0) for code in codes]

    def _parsed(self, cells: Cells, format: Any, remarks: Remarks) -> tuple[Array, Array | None, Any]:
        """The values, which rows could not be read, and the format that these cells turned out to have."""
        if cells.codes is None:
            assert cells.values is not None
            if cells.format is None and isinstance(format, NumberFormat) and (doubt := format.doubt(cells.values)):
                raise ValueError(f"it {doubt}")
            if cells.storage != "date":
                return cells.values, None, format
            offsets = utc_offsets(cells.values, cells.zone) if cells.zone else None
            seconds = cells.values if offsets is None else cells.values + offsets
            return self._on_clock(format, seconds, offsets, None, remarks), None, format
        # A later file shows its spelling at once. A frame is taken to be spelt as in training until that fails.
        may_adapt = cells.format is None
        must_adapt = may_adapt and cells.dialect.is_file
        while True:
            if must_adapt:
                present = [cell for cell in cells.objects if not is_no_value(cell, self.folded_markers)]
                format, may_adapt = format.adapted(present[:: len(present) // 2000 + 1], cells.dialect), False
            parsed = format.parse(cells.objects)
            parsed, zones = parsed if self.kind == "date" else (parsed, None)
            pairs = zip(parsed, cells.objects, strict=True) if None in parsed else ()
            is_bad = [value is None and not is_no_value(cell, self.folded_markers) for value, cell in pairs]
            if not (must_adapt := may_adapt and any(is_bad)):
                break
        each = np.array(parsed, np.float64)
        if zones is not None:
            each = self._on_clock(format, each, np.array(zones), cells.codes, remarks)
        return cells.spread(each), np.array(is_bad)[cells.codes] & (cells.codes >= 0) if any(is_bad) else None, format

    def _on_clock(
        self, format: DateFormat, seconds: Array, offsets: Array | None, codes: Array | None, remarks: Remarks
    ) -> Array:
        if format.offsets or format.zone not in ("", "UTC"):
            is_bare = ~np.isnan(seconds) & (True if offsets is None else np.isnan(offsets))
            if count := int(np.count_nonzero(is_bare if codes is None else is_bare[codes[codes >= 0]])):
                remarks[self.name, "without the time zone of training, taken as times on its clock"] += count
        return seconds if offsets is None else format.on_clock(seconds, np.where(np.isnan(seconds), np.nan, offsets))


@dataclass(frozen=True)
class Reading:
    """Every column of the training table, and how to find them in a later one."""

    columns: tuple[Column, ...]
    named: bool
    #: Whether the table is a wide sparse matrix of plain numbers, which stays sparse.
    sparse: bool = False
    #: Besides that of `columns`, the orders in which a table without names may hold them.
    orders: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def used(self) -> list[int]:
        """The places of the columns that are not ignored."""
        return [index for index, column in enumerate(self.columns) if column.kind != "ignored"]

    @cached_property
    def value_places(self) -> dict[int, int]:
        """For each used column, the place of its first value among those that `read` gives."""
        return dict(zip(self.used, accumulate((self.columns[at].width for at in self.used), initial=0), strict=False))

    @cached_property
    def n_values(self) -> int:
        return sum(self.columns[at].width for at in self.used)

    def read(self, X: Any, owner: str = "the model", remarks: Remarks | None = None, places: Sequence[int] = ()) -> Any:
        """An array for each of the used columns' values; or if `sparse`, a CSR array of those columns.

        What is amiss is added to `remarks`, or else warned about. `places` are those of the columns, if known.
        """
        table, found = Table.of(X, or_row=True), Remarks() if remarks is None else remarks
        places = places or self.places(table.names, table.named, owner)
        if self.sparse and table.is_sparse:
            return table.compressed()[:, places]
        plain, others = self._plain_and_others
        block = table.numbers([places[row] for row in plain]) if plain else None
        if block is not None and len(table) >= _TELLING_ROWS:
            for at in np.flatnonzero(block[:, 0] != block[:, 0]).tolist():
                self.columns[self.used[plain[at]]].check_filled(block[at], found)
        values: Any = block
        if block is None or others:
            is_small = len(places) == self.n_values and len(places) * len(table) <= _ONE_ARRAY
            values = np.empty((len(places), len(table))) if is_small else [*places]
            if block is not None and isinstance(values, list):
                for row, column in zip(plain, block, strict=True):
                    values[row] = column
            elif block is not None:
                values[plain] = block
            for row in range(len(places)) if block is None else others:
                context = self._context(row, table, places) if row in self._contexts else None
                values[row] = self.columns[self.used[row]].read(table, places[row], found, context)
        if len(places) < self.n_values:
            values = [vector for each in values for vector in np.atleast_2d(each)]
        if found and remarks is None:
            warn(found.lines())
        return as_csr(np.array(values, np.float64).T) if self.sparse else values

    def places(self, names: Sequence[str], named: bool, owner: str = "the model") -> list[int]:
        """For each used column, its place in a table: by name if both have names, and otherwise by position."""
        if names == self.names:
            return self.used
        wanted = [self.names[index] for index in self.used]
        # pandas numbers the columns of a file that has no header.
        is_numbered = bool(self.orders) and all(map(str.isdecimal, names))
        if self.named and named and not is_numbered:
            found = find_names(wanted, names, self.names)
            if absent := [name for name, place in zip(wanted, found, strict=True) if place is None]:
                listed = ", ".join(map(shown, absent[:10])) + ", ..." * (len(absent) > 10)
                spare = [name for name in names if name not in self.names]
                raise ValueError(
                    f"X is missing the column{'s' * (len(absent) > 1)} {listed}, which {owner} was fitted on. "
                    + suggestion(absent[0], spare or names)
                )
            return found  # type: ignore[return-value]
        order = next((order for order in (*self.orders, self.names) if len(order) == len(names)), ())
        if not set(wanted) <= set(order):
            raise ValueError(
                f"X has {len(names)} features, but {owner} is expecting {len((*self.orders, self.names)[0])} "
                "features as input. Give the columns that it was fitted on, in the same order."
            )
        ranks = sorted(range(len(names)), key=lambda place: int(names[place]) if is_numbered else place)
        return list(map(dict(zip(order, ranks, strict=True)).__getitem__, wanted))

    def _context(self, row: int, table: Table, places: Sequence[int]) -> Any:
        other = self._contexts[row]
        return self.columns[self.used[other]].read(table, places[other], Remarks())

    @cached_property
    def _contexts(self) -> dict[int, int]:
        """For each text that is crossed with a category, where that is. Both count the used columns."""
        rows, found = {at: row for row, at in enumerate(self.used) if self.columns[at].kind == "category"}, {}
        for row, at in enumerate(self.used):
            if isinstance(words := self.columns[at].format, Words) and words.context is not None:
                if words.context not in rows:
                    raise ValueError(f"The text {self.names[at]!r:.60} is crossed with a column that is no category.")
                found[row] = rows[words.context]
        return found

    @cached_property
    def _plain_and_others(self) -> tuple[list[int], list[int]]:
        is_plain = [self.columns[index].is_plain for index in self.used]
        rows = range(len(is_plain))
        return [row for row in rows if is_plain[row]], [row for row in rows if not is_plain[row]]
