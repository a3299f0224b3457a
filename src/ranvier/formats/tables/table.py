"""What every kind of table file gives its reader."""

import difflib
import itertools
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.formats.tables.cells import clean, fold, shown
from ranvier.formats.tables.columns import Column
from ranvier.formats.tables.options import Options

MAX_COLUMNS = 20_000
SAMPLE_ROWS = 1_000
SAMPLE_CELLS = 50_000

Request = tuple[int, Column]


class UnknownName(ValueError):
    """A column or sheet that was asked for is not in the file."""


@dataclass
class Cells:
    """Part of a column: the values already read, and the text of the other cells.

    Attributes:
        values: a number for each row, or None if no cell has been read yet.
        codes: each row's place in `texts`, which may repeat, or -1 where `values` holds. None if that is everywhere.
    """

    values: NDArray[np.float64] | None
    codes: NDArray[np.int32] | None = None
    texts: Sequence[str] = ()

    @classmethod
    def of_text(cls, cells: Sequence[str]) -> "Cells":
        places: dict[str, int] = defaultdict(itertools.count().__next__)
        return cls(None, np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)), list(places))

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        values = [part.values for part in parts if part.values is not None]
        joined = cls(np.concatenate(values) if values else None)
        if any(part.codes is not None for part in parts):
            texts: list[str] = []
            codes = []
            for part in parts:
                own = np.full(len(part), -1, np.int32) if part.codes is None else part.codes
                codes.append(np.where(own < 0, own, own + len(texts)))
                texts += part.texts
            joined.codes, joined.texts = np.concatenate(codes), texts
        return joined

    def __len__(self) -> int:
        return max(len(part) for part in (self.values, self.codes) if part is not None)

    def take(self, rows: NDArray[Any] | slice) -> "Cells":
        values = None if self.values is None else self.values[rows]
        return Cells(values, None if self.codes is None else self.codes[rows], self.texts)

    def with_texts(self, rows: NDArray[np.bool_], cells: NDArray[np.object_]) -> "Cells":
        """These cells, but for the chosen rows, which get their text from `cells`."""
        if not rows.any():
            return self
        added = Cells.of_text([*self.texts, *np.asarray(cells)[rows].tolist()])
        assert added.codes is not None
        codes = np.full(len(rows), -1, np.int32) if self.codes is None else self.codes
        codes[rows] = added.codes[len(self.texts) :]
        return Cells(self.values, codes, added.texts)

    def counts(self) -> dict[str, int]:
        """How often each text occurs."""
        assert self.codes is not None
        counts = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:].tolist()
        totals: dict[str, int] = {}
        for text, count in zip(self.texts, counts, strict=True):
            if count:
                totals[text] = totals.get(text, 0) + count
        return totals


@dataclass
class Block:
    """Consecutive rows of the requested columns.

    Attributes:
        place: names a row, given its position in the block, as a person would look for it.
        skipped: how many lines of each sort held no data.
    """

    columns: list[Cells]
    place: Callable[[int], str]
    skipped: Counter[str] = field(default_factory=Counter)


class Table(ABC):
    """An open file whose layout is known.

    Attributes:
        names: the columns, each name unique. One without a name is called "column 3".
        sample: for each column, the cells of the first rows.
        separator: that of delimited text, or None.
        typed_numbers: columns that the file stores as numbers, whose decimal mark is thus a point.
        roles: for formats that fix them, the "target", "query" and "document" columns.
        features: for LETOR, the width and first index.
        notes: what was found about the layout, for a person to check.
    """

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.names: list[str] = []
        self.sample: list[Sequence[str]] = []
        self.has_header = True
        self.separator: str | None = None
        self.typed_numbers: set[int] = set()
        self.roles: dict[str, list[str]] = {}
        self.features: tuple[int, int] | None = None
        self.notes: list[str] = []
        self._places: dict[str, int] = {}

    @abstractmethod
    def blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        """All rows in order, in blocks of bounded size. A request is a column's index and its meaning."""

    def find(self, name: str, *, or_position: bool = False) -> int:
        """The index of the column with this name, whatever its letter case and spacing."""
        if (index := self._places.get(name, self._places.get(fold(name)))) is not None:
            return index
        if or_position and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        advice = suggestion(name, self.names)
        if not self.has_header:
            advice = f"No header was found, so its columns go by position, 1 to {len(self.names)}. "
            advice += "If it has one, pass --header-row."
        raise UnknownName(f"{self.name} has no column {shown(name)}. {advice}")

    def _name_columns(self, header: Sequence[str]) -> None:
        self._check_width(len(header))
        names: dict[str, None] = {}
        repeated = []
        for index, cell in enumerate(header):
            base = " ".join(clean(cell).split()) or positional_name(index)
            name, copy = base, 1
            while name in names:
                name, copy = f"{base} ({copy + 1})", copy + 1
            names[name] = None
            repeated += [f"column {index + 1} is {shown(name)}"] * (copy > 1)
        self.names = list(names)
        loose = {fold(name): index for index, name in reversed(list(enumerate(names)))}
        self._places = loose | {name: index for index, name in enumerate(names)}
        if repeated:
            self.notes.append(f"Repeated names are numbered: {', '.join(repeated[:3])}{', ...' * (len(repeated) > 3)}")

    def _check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise ValueError(f"{self.name} has {columns:,} columns, past the limit of {MAX_COLUMNS:,}.")


def positional_name(index: int) -> str:
    return f"column {index + 1}"


def sample_rows(columns: int) -> int:
    return max(20, min(SAMPLE_ROWS, SAMPLE_CELLS // max(columns, 1)))


def suggestion(name: str, known: Sequence[str]) -> str:
    folded = {fold(candidate): candidate for candidate in known}
    close = difflib.get_close_matches(fold(name), folded, 1) or [key for key in folded if name and fold(name) in key]
    return f"Did you mean {shown(folded[close[0]])}?" if close else listing(known)


def listing(known: Sequence[str]) -> str:
    return f"It has {', '.join(map(shown, known[:12]))}{' and more' * (len(known) > 12)}."
