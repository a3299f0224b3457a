"""The spellings of numbers and durations. A duration is held in seconds."""

import datetime as dt
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ranvier.arrays import Array
from ranvier.data.cells import FOOTNOTE, TRUTHS, Dialect, Storage, as_text, clean, is_null
from ranvier.data.remarks import shown

DURATION = "duration"
#: Units of models that do not know whether they saw durations. The first takes them in seconds, beside plain numbers.
#: The second takes those of a Parquet file as the whole numbers that are stored there.
ANY_UNIT, STORED_UNIT = "any", "stored"
_SECONDS = {DURATION: 1.0, "ms": 1e-3} | {
    name: seconds
    for seconds, names in {
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "day days",
        604800.0: "week weeks",
    }.items()
    for name in names.split()
}
_CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|MX|[ACRS])?\$|[£¥\u0e3f\u20a0-\u20c0\uffe5]|Rs\.?|[kK]r\.?|"
    r"USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
)
_UNIT = rf"(?:{_CURRENCY}|(?:[ck]?m|ft)[23]|(?:sq )?[^\W\d_]{{1,8}})(?:/[^\W\d_]{{1,5}})?|[%‰]|°[CF]?"
# An accountant's negatives: (12), $ (12), (12)% and 12-.
_NEGATIVE = re.compile(rf"({_CURRENCY})? ?\(([^()]+)\)(%?)|()([\d.,]*\d)-()")
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<before>{_CURRENCY}) ?(?P<inner>-?))?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,400}\d)?\.?)(?P<power>[eE][-+]?\d+)?"
    rf"(?:[.,]-)? ?(?P<after>{_UNIT})?"
)
# Footnote marks that only a number makes plain: 12.5 (a), and 12.5² unless it is a power of ten.
_NUMBER_FOOTNOTE = re.compile(r"(?<=[\d%]) ?\((?:[a-z]|\d)\)$|(?<=[\d%])(?<!\b10)[¹²³⁰⁴-⁹ᵃᵇᶜᵈᵉᵖʳ]+$")
_PLAIN = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_ONE_GROUP = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|([ ']\d{3})+))(\.\d*)?")
# 2:30, 2:30:05.5 PM and -26:00:00; and as pandas and Python write them, -1 days +23:00:00 and 2 days, 1:00:00.
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? )?([-+]?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?: ?([AaPp])\.?[Mm]\.?)?"
)
_ISO_DURATION = re.compile(r"(-?)P(?=\d+D|T\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_NO_GROUPS = str.maketrans("", "", ", '")
_SIGNS = str.maketrans("\u2212\u2019\uff0e\uff0c\uff0d\uff05", "-'.,-%")


class Number(NamedTuple):
    """A cell's value with a decimal point and with a decimal comma; None where it cannot be read so."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def mark(self) -> str | None:
        """The decimal mark that this cell proves, if it proves one."""
        return "." if self.comma is None else "," if self.point is None else None


def read_number(cell: Any) -> Number | None:
    """A cell as a number, such as `-.17`, `1,704`, `1 234,5 €`, `45%`, `(12)`, `3.1*`, `TRUE` or `2:30:05`."""
    if not isinstance(cell, str):
        return _typed_number(cell)
    text = clean(cell)
    if text.removeprefix("-").isdecimal():
        return Number(float(text), float(text))
    if _PLAIN.fullmatch(text):  # most other cells, and five times as quick
        return Number(float(text), float(text.replace(".", "")) if _ONE_GROUP.fullmatch(text) else None)
    if (lower := text.lower()) in TRUTHS or lower in ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"):
        return _typed_number(float(TRUTHS.get(lower, lower)))
    text = _NUMBER_FOOTNOTE.sub("", FOOTNOTE.sub("", text)) if not text[-1:].isdecimal() else text
    if (seconds := read_duration(text)) is not None:
        return Number(seconds, seconds, DURATION)
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + "".join(negative.groups(""))
    match = _NUMBER.fullmatch(text if text.isascii() else text.translate(_SIGNS))
    if not match or (match["before"] and match["after"]) or (match["sign"] and match["inner"]):
        return None
    unit, sign = match["before"] or match["after"] or "", match["sign"] or match["inner"] or ""
    point, comma = (
        float(sign + digits.translate(_NO_GROUPS) + (match["power"] or "")) / (100 if unit == "%" else 1)
        if _WITH_POINT.fullmatch(digits)
        else None
        for digits in (match["digits"], match["digits"].translate(_SWAP_MARKS))
    )
    return None if point is None and comma is None else Number(point, comma, unit)


def read_duration(text: str) -> float | None:
    """The seconds of a duration, or of a time of day."""
    if match := _CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds, half = match.groups("")
        if half and int(hours) > 12:
            return None
        hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
        clock = 3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0)
        return 86400 * float(days or 0) + (-clock if sign == "-" else clock)
    if match := _ISO_DURATION.fullmatch(text):
        total = sum(float(part) * unit for part, unit in zip(match.groups("0")[1:], (86400, 3600, 60, 1), strict=True))
        return -total if match[1] else total
    return None


def _typed_number(cell: Any) -> Number | None:
    if is_null(cell):
        return Number(math.nan, math.nan)
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(dt.date.min, cell, None) - dt.datetime.min
    if isinstance(cell, dt.timedelta | np.timedelta64):
        seconds = float(cell / np.timedelta64(1, "s") if isinstance(cell, np.generic) else cell / dt.timedelta(0, 1))
        return Number(seconds, seconds, DURATION)
    if isinstance(cell, Real | Decimal | np.bool_):
        value = float(Decimal(cell) if isinstance(cell, int) else cell)  # infinite if too large, as its text is
        return Number(value, value)
    return None


@dataclass(frozen=True)
class NumberFormat:
    """How a column writes its numbers."""

    #: The decimal mark, or "" where it is so open that `1,234` and `1.234` are read in neither way.
    decimal: Literal[".", ",", ""] = "."
    #: Whether the mark is known well enough to read `1,234` or `1.234` as over a thousand.
    sure: bool = False
    grouped: bool = False
    #: What stands beside the numbers, such as `$` or `kg`; or `DURATION`.
    unit: str = ""
    #: That of the file. A later file with another was saved elsewhere, and may have another decimal mark.
    separator: str | None = ","
    #: Whether the numbers may be shares, so that a later `45%` is 0.45.
    shares: bool = True
    whole: bool = False

    @classmethod
    def of(cls, numbers: Mapping[Any, Number | None], dialect: Dialect) -> Self:
        """The format of some cells. Its mark is "" if nothing settles it."""
        mark = _known_mark(numbers.values(), dialect) or ("." if dialect.separator == "," else "")
        doubtful = [cell for cell, number in numbers.items() if number and number.point != number.comma]
        # 1.234 has a decimal point, unless the file has the look of a country that writes 1.234,5.
        has_whole = any(str(cell).isdecimal() and str(cell).strip("0") for cell in numbers)
        is_padded = has_whole and not dialect.is_ungrouped and any(cell.endswith("0") for cell in doubtful)
        is_open = dialect.may_group_by_points or is_padded or any("," in cell for cell in doubtful)
        decimal: Any = mark or ("" if is_open else ".")
        return cls(decimal, bool(mark), _is_grouped(doubtful, decimal), usual_unit(numbers.values()), dialect.separator)

    def takes(self, storage: Storage) -> bool:
        """Whether a typed column can be used as it is."""
        if storage == "duration":
            return self.unit in (DURATION, ANY_UNIT)
        return storage == "number" and self.unit != DURATION

    def parse(self, cells: Iterable[Any]) -> list[float | None]:
        """Each cell's value, or None."""
        is_plain = self.decimal == "." and self.unit not in ("%", DURATION)
        return [
            float(cell) if is_plain and type(cell) is str and _PLAIN.fullmatch(cell) else self._value(read_number(cell))
            for cell in cells
        ]

    def adapted(self, cells: Sequence[Any], dialect: Dialect) -> Self:
        """This format, in the spelling of a later table with these cells."""
        numbers = list(map(read_number, cells))
        mark, unit = _known_mark(numbers, dialect), usual_unit(numbers)
        is_alike = not dialect.is_file or dialect.separator == self.separator
        is_open = not is_alike and (self.decimal == "," or dialect.may_group_by_points)
        decimal: Any = mark or ("" if is_open else self.decimal or ("" if is_alike else "."))
        is_unmarked = self.unit in ("", ANY_UNIT, STORED_UNIT)
        gains_unit = is_unmarked and (re.fullmatch(_CURRENCY, unit) or (unit == "%" and self.shares))
        return replace(
            self,
            decimal=decimal,
            sure=bool(mark) or (self.sure and is_alike),
            grouped=self.grouped or _is_grouped(cells, decimal),
            unit=unit if gains_unit else "" if self.unit == "%" and dialect.is_typed else self.unit,
        )

    def doubt(self, values: Array) -> str:
        """Why numbers that another reader has parsed may be off by a hundred or a thousand, or ""."""
        if self.unit == "%" and self.shares and np.mean(np.abs(values) > 3) > 0.5:
            return "held percentages, but now has large numbers without a % sign. Give 45% as 0.45."
        if self.whole and self.grouped and self.decimal == "," and np.any(values > np.floor(values)):
            return "held whole numbers such as 1.250, but now has fractions. Read the file with thousands='.'."
        return ""

    def is_in_doubt(self, cell: Any) -> bool:
        """Whether a cell that cannot be read lacks only a known decimal mark."""
        number = read_number(cell)
        return (
            number is not None and not number.mark and number.point != number.comma and number.unit in ("", self.unit)
        )

    def complaint(self, cell: Any, dialect: Dialect) -> str:
        """Why a cell cannot be read, and what to do, if it is a number of some sort; or else ""."""
        number, text = read_number(cell), shown(clean(as_text(cell)))
        if number is None:
            return ""
        if self.unit == "%" and not number.unit:
            return f"{text} has no % sign, unlike the other numbers. Write each with its sign."
        if self.unit == DURATION:
            return f"{text} is not a duration like the others. Give it a unit of time, or write it as 1:30:00."
        if number.unit not in ("", self.unit):
            unit = "without a unit" if self.unit in ("", ANY_UNIT, STORED_UNIT) else f"in {self.unit}"
            return f"{text} is not a number {unit}, as the others are. Convert it."
        if number.mark:
            return f"{text} does not fit the decimal mark {self.decimal!r} of the other numbers. Correct the cell."
        advice = "Pass --decimal . or --decimal ," if dialect.is_file else "Convert the column to numbers."
        return f"{text} may have decimals or thousands. {advice}"

    def details(self) -> list[str]:
        unit = "durations, in seconds" if self.unit == DURATION else self.unit and f"in {self.unit}"
        return ["decimal comma" * (self.decimal == ","), "thousands separators" * self.grouped, unit]

    def _value(self, number: Number | None) -> float | None:
        if number is None:
            return None
        point, comma, unit = number
        value, other = (comma, point) if self.decimal == "," or (not self.decimal and point is None) else (point, comma)
        if value is None or math.isnan(value):
            return value
        if other is not None and not self.sure and (abs(value) > abs(other) if self.decimal else value != other):
            return None
        if unit == self.unit or (unit, self.unit) == (DURATION, ANY_UNIT):
            return value
        if unit in _SECONDS and self.unit in _SECONDS:
            return value * _SECONDS[unit] / _SECONDS[self.unit]
        # Beside percentages, 0.45 is a share, but 45 is more likely 45% than 4,500%.
        return None if unit or self.unit == DURATION or (self.unit == "%" and abs(value) > 1) else value


def usual_unit(numbers: Iterable[Number | None]) -> str:
    """Letters count only if most numbers have them: beside 500, 10k is not 10. Several units of time are a duration."""
    units = Counter(number.unit for number in numbers if number)
    if len(units.keys() & _SECONDS) > 1 and units.keys() <= {"", *_SECONDS}:
        units = Counter({"": units[""], DURATION: units.total() - units[""]})
    unit = max(units, key=lambda unit: (unit != "", units[unit]), default="")
    is_word = unit[:1].isalpha() and not re.fullmatch(_CURRENCY, unit)
    return unit if not is_word or units[unit] > 0.9 * units.total() else ""


def fits_unit(number: Number | None, unit: str) -> bool:
    if number is None or unit == DURATION:
        return number is not None and number.unit in _SECONDS
    return number.unit in ("", unit)


def _known_mark(numbers: Iterable[Number | None], dialect: Dialect) -> str | None:
    if dialect.is_typed:
        return "."
    marks = Counter(number.mark for number in numbers if number and number.mark)
    return dialect.given_decimal or (marks.most_common(1)[0][0] if marks else dialect.proven_decimal)


def _is_grouped(cells: Iterable[Any], decimal: str) -> bool:
    return any(isinstance(cell, str) and ("." if decimal == "," else ",") in cell for cell in cells)
