"""What every kind of table file gives its reader."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from ranvier.data.cells import Cells, Dialect, Storage, clean, is_no_value
from ranvier.data.dates import DateFormat
from ranvier.data.inference import Hints, dialect_of, infer_format, telling
from ranvier.data.names import find_names, positional_name, suggestion
from ranvier.data.numbers import DURATION, NumberFormat
from ranvier.data.remarks import shown
from ranvier.data.table import Table

MAX_COLUMNS = 20_000
#: A column's index, and the format of its numbers or dates; or None for its text.
Request = tuple[int, NumberFormat | DateFormat | None]


class UnknownName(ValueError):
    """A column or sheet that was asked for is not in the file."""


@dataclass(frozen=True)
class FileOptions:
    """Each field settles something that the file would otherwise have to show."""

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    #: The header's line, from 1, or 0 if there is none.
    header_row: int | None = None
    #: Whether a row with too few cells lacks its last ones.
    pad_rows: bool = False
    decimal: str | None = None
    date_format: str | None = None
    #: Names that the caller expects, which help to find the header and the sheet.
    names: tuple[str, ...] = ()
    #: For LETOR, the width and first index of the file that a model was trained on.
    features: tuple[int, int] | None = None
    #: About how many characters all threads together parse at once, which bounds the memory needed.
    block_size: int = 7 << 20


@dataclass
class Block:
    """Consecutive rows of the requested columns."""

    columns: list[Cells]
    #: Names a row, given its position in the block, as a person would look for it.
    place: Callable[[int], str]
    #: How many lines of each sort held no data.
    skipped: Counter[str] = field(default_factory=Counter)


class TableFile(ABC):
    """An open file whose layout is known."""

    #: For each column, the cells of the first rows.
    sample: list[Sequence[str]]

    def __init__(self, name: str, options: FileOptions) -> None:
        self.name, self.options = name, options
        #: Each is unique. A column without a name is called "column 3".
        self.names: list[str] = []
        #: Where the names are joined from a header of several rows, those of each row.
        self.other_names: list[list[str]] = []
        self.has_header = True
        self.separator: str | None = None
        #: The columns whose type the file stores, and those that it holds as numbers but gives as text.
        self.storages: dict[int, Storage] = {}
        self.typed_numbers: set[int] = set()
        #: For formats that fix them: the "target", "query" and "document" columns; LETOR's width and first index.
        self.roles: dict[str, list[str]] = {}
        self.features: tuple[int, int] | None = None
        #: What was found about the layout, for a person to check; and how many rows of each sort were left out.
        self.notes: list[str] = []
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def _blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        """All rows in order, in blocks of bounded size."""

    def find(self, names: Sequence[str], *, or_position: bool = False) -> list[int]:
        """The columns with these names, whatever their letter case and spacing."""
        found = find_names(names, self.names)
        for others in self.other_names if None in found else ():
            found = [b if a is None else a for a, b in zip(found, find_names(names, others), strict=True)]
        return [self._position(name, or_position) if at is None else at for name, at in zip(names, found, strict=True)]

    def read(self, indexes: Sequence[int], hints: Hints, texts: Collection[int] = ()) -> Table:
        """Whole columns, for training. But for `texts`, one whose first rows settle its format is parsed at once."""
        return self.joined(self._tables([(i, None if i in texts else self._settled(i, hints)) for i in indexes]))

    def batches(self, requests: Sequence[tuple[int, object]]) -> Iterator[Table]:
        """Columns for a trained model, in bounded memory. Each comes with its format in training, if it has one."""
        return self._tables([(index, self._adapted(index, format)) for index, format in requests])

    @staticmethod
    def joined(batches: Iterator[Table]) -> Table:
        tables = list(batches)
        starts = list(accumulate(map(len, tables), initial=0))

        def place(row: int) -> str:
            number = bisect_right(starts, row) - 1
            return tables[number].where(row - starts[number])

        # Popping frees each column's parts as soon as they are joined.
        columns = [Cells.joined([table.data.pop(0) for table in tables]) for _ in tables[0].names]
        return Table(columns, tables[0].names, starts[-1], place=place)

    def _tables(self, requests: Sequence[Request]) -> Iterator[Table]:
        names, rows = tuple(self.names[index] for index, _ in requests), 0
        for block in self._blocks(requests):
            self.skipped += block.skipped
            columns = [self._labelled(cells, *request) for cells, request in zip(block.columns, requests, strict=True)]
            if length := len(columns[0]):
                rows += length
                yield Table(columns, names, length, place=block.place)
        if not rows:
            raise ValueError(f"{self.name} has no rows of data.")

    def _labelled(self, cells: Cells, index: int, format: object) -> Cells:
        if cells.storage != "object":
            return replace(cells, dialect=self._dialect(index))
        storage: Storage = "category" if self.storages.get(index) == "category" and not format else "object"
        return replace(cells, format=format, storage=storage, dialect=self._dialect(index))

    def _settled(self, index: int, hints: Hints) -> NumberFormat | DateFormat | None:
        name, storage = self.names[index], self.storages.get(index)
        asked, markers = hints.kinds.get(name), hints.markers_of(name)
        if (asked or storage) in ("category", "text"):
            return None
        if storage in ("date", "duration") and asked in (None, "date" if storage == "date" else "number"):
            return DateFormat() if storage == "date" else NumberFormat(unit=DURATION)
        cells = replace(Cells.of_objects(self.sample[index]), dialect=self._dialect(index))
        present = [cell for cell in telling(cells.objects) if not is_no_value(cell, markers)]
        with suppress(ValueError):  # later rows may resolve what these leave open
            format = infer_format(cells, asked, markers)[0]
            if isinstance(format, DateFormat) and present and None not in format.parse(present)[0]:
                return format
            is_known = isinstance(format, NumberFormat) and (format.sure or (format.decimal and not format.grouped))
            if is_known and (present or storage) and None not in format.parse(present):
                return format  # type: ignore[no-any-return]
        return None

    def _adapted(self, index: int, format: object) -> NumberFormat | DateFormat | None:
        if not isinstance(format, NumberFormat | DateFormat):
            return None
        present = [cell for cell in self._telling[index] if not is_no_value(cell)]
        try:
            return format.adapted(present, self._dialect(index))
        except ValueError as error:
            raise ValueError(f"{self.name}, column {shown(self.names[index])}: {error}") from None

    def _dialect(self, index: int) -> Dialect:
        return self._dialects[index in self.typed_numbers]

    @cached_property
    def _telling(self) -> list[list[str]]:
        return [list(telling(dict.fromkeys(cells))) for cells in self.sample]

    @cached_property
    def _dialects(self) -> tuple[Dialect, Dialect]:
        given = Dialect(True, self.separator, self.options.decimal, date_format=self.options.date_format)
        dialect = dialect_of((cells for i, cells in enumerate(self._telling) if i not in self.typed_numbers), given)
        return dialect, replace(dialect, is_typed=True)

    def _position(self, name: str, is_allowed: bool) -> int:
        if is_allowed and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        advice = suggestion(name, self.names)
        if not self.has_header:
            advice = f"No header was found, so its columns go by position, 1 to {len(self.names)}. "
            advice += "If it has one, pass --header-row."
        raise UnknownName(f"{self.name} has no column {shown(name)}. {advice}")

    def _row_place(self, start: int, row: int) -> str:
        return f"{self.name}, row {start + row + 1}"

    def _name_columns(self, header: Sequence[str]) -> None:
        self._check_width(len(header))
        self.names, repeated = unique_names(header)
        if repeated:
            self.notes.append(f"Repeated names are numbered: {', '.join(repeated[:3])}{', ...' * (len(repeated) > 3)}")

    def _check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise ValueError(f"{self.name} has {columns:,} columns, past the limit of {MAX_COLUMNS:,}.")


def unique_names(header: Sequence[str]) -> tuple[list[str], list[str]]:
    """A name for each column, and a remark on each that repeats an earlier one."""
    names: dict[str, None] = {}
    repeated, copies = [], Counter[str]()
    for index, cell in enumerate(header):
        name = base = " ".join(clean(cell).split()) or positional_name(index)
        while name in names:
            copies[base] += 1
            name = f"{base} ({copies[base] + 1})"
        names[name] = None
        repeated += [f"column {index + 1} is {shown(name)}"] * (name != base)
    return list(names), repeated


def sample_rows(columns: int) -> int:
    return max(20, min(1_000, 50_000 // max(columns, 1)))
