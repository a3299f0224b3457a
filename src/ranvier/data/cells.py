"""A column's cells as a table holds them, and the one list of what stands for a missing cell."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from ranvier.arrays import Array

#: What a column's type says that it holds. Text and mixed columns are "object".
Storage = Literal["number", "duration", "date", "category", "object"]

_MARKERS = """? na n/a nan null <na> nat \\n *** #n/a #na #div/0! #value! #ref! #name? #num! #null! -nan
    1.#ind -1.#ind 1.#qnan -1.#qnan"""
#: Missing in any column, in any letter case. It includes all that `pandas.read_csv` takes for missing.
MISSING = {"", "None", "#N/A N/A"} | {
    "".join(letters)
    for word in _MARKERS.split()
    for letters in itertools.product(*({letter, letter.upper()} for letter in word))
}
#: Missing among numbers and dates. Among categories these are categories.
_NO_VALUE = re.compile(r"[-–—.*?_:]+|none|nil|missing|unknown|n\.a\.?|n\.?d\.?|\((?:na|[xdsn])\)", re.IGNORECASE)  # noqa: RUF001
#: What a publisher appends to a cell to point at a footnote.
FOOTNOTE = re.compile(r"(?<=\S)(?: ?(?:[*†‡§¶]+|\[\w{1,2}\]|\[note \d+\]))+$")
TRUTHS = {"true": 1, "false": 0}
_SPACES = str.maketrans("\u00a0\u202f\u2009", "   ", "\0\ufeff\u200b")


@dataclass(frozen=True)
class Dialect:
    """What a table as a whole shows about how its numbers and dates are written. The default is that of a frame."""

    is_file: bool = False
    separator: str | None = ","
    #: The decimal mark that the user gave, and else the one that other columns prove.
    given_decimal: str | None = None
    proven_decimal: str | None = None
    #: Whether the file looks as if from a country that writes a thousand as 1.000.
    may_group_by_points: bool = False
    #: Whether large amounts are written without any separator.
    is_ungrouped: bool = False
    #: Whether the numbers were stored as numbers, as in a workbook, and so have a point and no % sign.
    is_typed: bool = False
    date_format: str | None = None


@dataclass(frozen=True)
class Cells:
    """One column of a table: the values that are numbers already, and the other cells as Python objects."""

    #: Numbers, seconds of a duration, or seconds since 1970; NaN where missing. None if no cell is typed.
    values: Array | None = None
    #: Each row's place in `objects`, or -1 where `values` holds. None if that is everywhere.
    codes: Array | None = None
    objects: Sequence[Any] = ()
    storage: Storage = "object"
    #: Of typed dates, which are then in UTC.
    zone: str = ""
    #: The `NumberFormat`, `DateFormat` or `Vocabulary` of these cells, where that is settled.
    format: Any = None
    dialect: Dialect = Dialect()

    @classmethod
    def of_objects(cls, cells: Collection[Any]) -> Self:
        places: dict[Any, int] = defaultdict(itertools.count().__next__)
        return cls(None, np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)), list(places))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        values = None if parts[0].values is None else np.concatenate([part.values for part in parts])
        if all(part.codes is None for part in parts):
            return replace(parts[0], values=values)
        objects: list[Any] = []
        codes = []
        for part in parts:
            own = np.full(len(part), -1, np.int32) if part.codes is None else part.codes
            codes.append(np.where(own < 0, own, own + len(objects)))
            objects += part.objects
        return replace(parts[0], values=values, codes=np.concatenate(codes), objects=objects)

    def __len__(self) -> int:
        return max(len(part) for part in (self.values, self.codes) if part is not None)

    def __getitem__(self, rows: Array | slice) -> Self:
        values, codes = (None if part is None else part[rows] for part in (self.values, self.codes))
        return replace(self, values=values, codes=codes)

    @cached_property
    def counts(self) -> Mapping[Any, int]:
        """How often each of the objects occurs. One may be listed twice, or be in no row."""
        assert self.codes is not None
        counts = np.bincount(self.codes + 1, minlength=len(self.objects) + 1)[1:].tolist()
        if all(counts) and len(totals := dict(zip(self.objects, counts, strict=True))) == len(counts):
            return totals
        totals = {}
        for cell, count in zip(self.objects, counts, strict=True):
            if count:
                totals[cell] = totals.get(cell, 0) + count
        return totals

    def spread(self, each: Array) -> Array:
        """For each row, its typed value, or else the entry of `each` for its object."""
        assert self.codes is not None
        return each[self.codes] if self.values is None else np.where(self.codes < 0, self.values, each[self.codes])


def is_null(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT, masked or pandas' NA."""
    differs = cell != cell
    return cell is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def as_text(cell: Any) -> str:
    """A cell as the name of a category. 3, 3.0 and "3" are one category, whatever type holds them."""
    if isinstance(cell, str):
        return cell
    if is_null(cell):
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def clean(text: str) -> str:
    """The text without stray spaces, and with one spelling of each accent."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(_SPACES))
    return text.strip()


def cleaned(texts: Sequence[str]) -> list[str]:
    """`clean` for each, and several times as quick for a row of ASCII."""
    return list(map(str.strip if (whole := "".join(texts)).isascii() and "\0" not in whole else clean, texts))


def fold(text: str) -> str:
    """What is left of a name when letter case, letter width and spacing do not matter."""
    return " ".join(unicodedata.normalize("NFKC", clean(text)).casefold().split())


def is_no_value(cell: Any, markers: Collection[str] = ()) -> bool:
    """Whether a cell among numbers or dates is missing. `markers` are the user's own, folded."""
    if not isinstance(cell, str):
        return is_null(cell)
    text = clean(cell)
    return text in MISSING or bool(_NO_VALUE.fullmatch(text)) or (bool(markers) and fold(text) in markers)
