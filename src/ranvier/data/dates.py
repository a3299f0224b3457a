"""The spellings of dates. A date is held as seconds since 1970 on its column's own clock.

So nine in the morning is the same time of day in summer and in winter.
"""

import datetime as dt
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from ranvier.arrays import Floats
from ranvier.data.cells import FOOTNOTE, Dialect, Storage, as_text, clean, is_null
from ranvier.data.numbers import read_duration, read_number
from ranvier.data.remarks import shown

ISO = "%Y-%m-%d"
LAST_YEAR = 2068
_YEAR_FIRST = ("%y-%m-%d", "%y/%m/%d", "%y.%m.%d")
_NAMED_MONTHS = """%d %b %Y|%d-%b-%Y|%d-%b-%y|%b %d, %Y|%b %d %Y|%b %Y|%d-%b|%b-%y|%d %b %y|%d %b, %Y|%d/%b/%Y|%d%b%Y|\
%b. %d, %Y|%b-%Y|%A, %b %d, %Y|%A, %d %b %Y|%a, %d %b %Y|%a %d %b %Y"""
PATTERNS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%Y-%b-%d", "%Y年%m月%d日", "%d. %m. %Y", "%m/%Y"),
    *(f"{order}{year}" for year in ("%Y", "%y") for order in ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.")),
    *_YEAR_FIRST,
    *(pattern.replace("%b", month) for month in ("%b", "%B") for pattern in _NAMED_MONTHS.split("|")),
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_LIKE_A_DATE = re.compile(
    rf"\d{{1,4}}([-/.]|\. )\d\d?\1\d|\d{{4}}(?:[-/]\d\d$|年\d|-{_MONTH}-)|\d\d?/(?:19|20)\d\d$|"
    rf"{_WEEKDAY}(?:\d\d?[-/ ]{_MONTH}\b|\d\d{_MONTH}\d\d|{_MONTH}\.?[- ]\d)",
    re.IGNORECASE,
)
_ISO_START = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:$|[T ])", re.ASCII)
_WITH_TIME = re.compile(r"(.+?)(?:,? +|T)(\d\d?:[\d:.,]+(?: ?[AaPp][Mm]\b)?) ?([-+][\d:]+|[A-Za-z][\w/+-]*)?")
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?")
_HOURS_EAST = {"Z": 0, "EDT": -4, "CDT": -5, "CST": -6, "MDT": -6, "PDT": -7, "PST": -8, "BST": 1, "CEST": 2, "JST": 9}
_EPOCH, _SECOND, _DAY = dt.datetime(1970, 1, 1), dt.timedelta(seconds=1), 86400.0


@dataclass(frozen=True)
class DateFormat:
    """How a column writes its dates, and which clock it follows. ISO 8601 is always understood."""

    #: For `strptime`. A time and a zone may follow.
    pattern: str = ISO
    #: The latest year that two digits can mean.
    last_year: int = LAST_YEAR
    #: The clock: a named zone, or else the offsets from UTC that the dates came with, in seconds; or neither.
    zone: str = ""
    offsets: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.zone and zone_named(self.zone) is None:
            raise ValueError(f"The time zone {self.zone!r:.60} is unknown here. Install the tzdata package.")

    @classmethod
    def likeliest(cls, cells: Sequence[Any], first: str | None) -> list[Self]:
        """The formats that read the most cells: one, unless several give different dates. `first` wins a tie."""
        outcomes: dict[str, Floats] = {}
        probes = cells[:: len(cells) // 8 + 1]
        for pattern in dict.fromkeys((first or ISO, *PATTERNS)):
            if not outcomes or cls(pattern).parse(probes)[0].count(None) < len(probes):
                outcomes[pattern] = seconds = np.array(cls(pattern).parse(cells)[0], float)
                if not np.isnan(seconds).any() and (pattern == first or pattern.startswith("%Y")):
                    break
        fewest = min(np.isnan(seconds).sum() for seconds in outcomes.values())
        distinct: dict[bytes, str] = {}
        for pattern, seconds in outcomes.items():
            if np.isnan(seconds).sum() == fewest:
                distinct.setdefault(seconds.tobytes(), pattern)
        best = [first] if first and first in distinct.values() else list(distinct.values())
        if len(best) > 1 and best[-1] in _YEAR_FIRST:
            # 24-01-31 is also a date with the day first, but days taken for years scatter over decades.
            *others, span = (np.nanmax(outcomes[pattern]) - np.nanmin(outcomes[pattern]) for pattern in best)
            best = best[:-1] if 5 * span >= min(others) else best
        return [cls(pattern, _century_end(outcomes[pattern], pattern)) for pattern in best]

    def takes(self, storage: Storage) -> bool:
        return storage == "date"

    def parse(self, cells: Iterable[Any]) -> tuple[list[float | None], list[float]]:
        """Each cell's seconds on its own clock, or None; and that clock's offset from UTC, or NaN."""
        seconds: list[float | None] = []
        offsets = []
        for cell in cells:
            moment = self._moment(cell)
            if isinstance(moment, dt.datetime):
                offset = moment.utcoffset()
                seconds.append(((moment if offset is None else moment.replace(tzinfo=None)) - _EPOCH) / _SECOND)
            else:
                offset = None
                seconds.append(moment)
            offsets.append(math.nan if offset is None else offset / _SECOND)
        return seconds, offsets

    def adapted(self, cells: Sequence[Any], dialect: Dialect) -> Self:
        """This format, in the spelling of a later table with these cells."""
        best, *others = self.likeliest(cells, dialect.date_format or self.pattern) if cells else [self]
        if others:
            raise ValueError(ambiguity(cells, [best, *others], dialect))
        return replace(self, pattern=best.pattern)

    def with_clock_of(self, cells: Sequence[Any]) -> Self:
        """This format, with the zone or the offsets that training cells name."""
        moments: Iterable[Any] = map(self._moment, cells)
        clocks = {(str(moment.tzinfo), moment.utcoffset()) for moment in moments if getattr(moment, "tzinfo", None)}
        names, offsets = {zone for zone, _ in clocks}, sorted({offset // _SECOND for _, offset in clocks})
        if len(names) == 1 and isinstance(zone_named(name := names.pop()), ZoneInfo):
            return replace(self, zone=name)
        return replace(self, zone="UTC") if offsets == [0] else replace(self, offsets=tuple(offsets))

    def on_clock(self, seconds: Floats, offsets: Floats) -> Floats:
        """Dates that are `offsets` from UTC, on the column's clock. Those without an offset are on it already."""
        if not (is_zoned := ~np.isnan(offsets)).any():
            return seconds
        instants = seconds - offsets
        if self.zone:
            return np.where(is_zoned, instants + utc_offsets(instants, self.zone), seconds)
        is_new = is_zoned & ~np.isin(offsets, self.offsets)
        if len(self.offsets) == 1:
            # An hour's difference is the other half of the year in the same place. Any other is another zone.
            is_seasonal = (abs(offsets - self.offsets[0]) == 3600) & (offsets != 0)
            return np.where(is_new & ~is_seasonal, instants + self.offsets[0], seconds)
        # Many offsets are those of many places, and another place is welcome.
        if is_new.any() and (len(self.offsets) <= 2 or not offsets[is_new].all()):
            earlier = "other offsets from UTC" if self.offsets else "no time zone"
            raise ValueError(
                f"the dates are in a time zone that training did not show: it had {earlier}. Give them as the "
                "clock of the training data shows them, without a zone."
            )
        return seconds

    def complaint(self, cell: Any, dialect: Dialect) -> str:
        """Why a number is no date and what to do, or "" for any other cell."""
        advice = "If it is a spreadsheet's day number, save the column formatted as dates."
        return f"{shown(clean(as_text(cell)))} is not a date like the others. {advice}" if read_number(cell) else ""

    def details(self) -> list[str]:
        clock = f"on the clock of {self.zone}" if self.zone else "each on its own clock" * bool(self.offsets)
        return [f"written as {self.pattern}", clock]

    def _moment(self, cell: Any) -> dt.datetime | float | None:
        """A date, or seconds where the cell is NumPy's or missing."""
        if not isinstance(cell, str):
            if is_null(cell):
                return math.nan
            cell = getattr(cell, "start_time", cell)  # pandas' Period
            if isinstance(cell, np.datetime64):
                return float((cell - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
            if isinstance(cell, dt.date):
                return cell if isinstance(cell, dt.datetime) else dt.datetime(cell.year, cell.month, cell.day)
        text = clean(as_text(cell))
        if _ISO_START.match(text) and not self.pattern.startswith("%Y-%d"):
            try:
                return dt.datetime.fromisoformat(text)
            except ValueError:
                pass
        match = _WITH_TIME.fullmatch(text)
        if not match or "%M" in self.pattern:
            return _day(text, self.pattern, self.last_year)
        day, clock = _day(match[1], self.pattern, self.last_year), read_duration(match[2])
        zone = zone_named(match[3]) if match[3] else None
        if day is None or clock is None or clock > _DAY or (match[3] and zone is None) or day.year == dt.MAXYEAR:
            return None
        return (day + clock * _SECOND).replace(tzinfo=zone)


@lru_cache(maxsize=1 << 14)
def _day(text: str, pattern: str, last_year: int) -> dt.datetime | None:
    """`strptime` is slow, and the times of a long column fall on few days."""
    # Without a year the date lies in a leap year, so that 29-Feb is one.
    year = "" if "%y" in pattern.lower() else "2000 "
    text, own = FOOTNOTE.sub("", text), (year and "%Y ") + pattern.replace("%-", "%")
    for spelling, attempt in ((year + text, own), (text, ISO), (text, "%Y/%m/%d")):
        with suppress(ValueError, re.error):
            day = dt.datetime.strptime(spelling, attempt)
            return day.replace(year=day.year - 100) if "%y" in attempt and day.year > last_year else day
    return None


def looks_like_date(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_LIKE_A_DATE.match(clean(cell)))
    return isinstance(cell, dt.date | np.datetime64) or hasattr(cell, "start_time")


def ambiguity(cells: Sequence[Any], formats: Sequence[DateFormat], dialect: Dialect) -> str:
    """The message for cells that these formats read in different ways."""
    first, second = (each.parse(cells)[0] for each in formats[:2])
    example = next(cell for cell, a, b in zip(cells, first, second, strict=True) if a != b)
    option = "--date-format {!r}" if dialect.is_file else "it through pandas.to_datetime(format={!r})"
    return f"{shown(as_text(example))} can be two dates. Pass {' or '.join(option.format(f.pattern) for f in formats)}."


@lru_cache(maxsize=256)
def zone_named(name: str) -> dt.tzinfo | None:
    """The zone for `Europe/Paris`, `UTC`, `+02:00` or `CEST`."""
    with suppress(KeyError, ValueError, OSError):
        if name in ("UTC", "GMT") or name in _HOURS_EAST:
            return dt.timezone(dt.timedelta(hours=_HOURS_EAST.get(name, 0)))
        if offset := _OFFSET.fullmatch(name):
            return dt.timezone(int(offset[1] + "1") * dt.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
        return ZoneInfo(name)
    return None


def utc_offsets(instants: Floats, zone: str) -> Floats:
    """How far a zone's clock is ahead of UTC at each instant. Few days have a change, so most need one look-up."""
    tzinfo = zone_named(zone)

    def at(moments: Floats) -> Floats:
        utc = (_EPOCH.replace(tzinfo=dt.UTC) + each * _SECOND for each in moments.clip(-6e10, 2.5e11).tolist())
        return np.array([moment.astimezone(tzinfo).utcoffset() / _SECOND for moment in utc])

    instants = np.nan_to_num(instants)
    if isinstance(tzinfo, dt.timezone):
        return np.full(len(instants), tzinfo.utcoffset(None) / _SECOND)
    if len(instants) < 50:
        return at(instants)
    days, places = np.unique(np.floor(instants / _DAY) * _DAY, return_inverse=True)
    starts = at(days)
    offsets, changes = starts[places], (starts != at(days + _DAY))[places]
    offsets[changes] = at(instants[changes])
    return offsets


def _century_end(seconds: Floats, pattern: str) -> int:
    """The last of the hundred years round these dates, in which a year of two digits is taken to lie."""
    years = np.unique(seconds[np.isfinite(seconds)].astype("M8[s]").astype("M8[Y]").astype(int) + 1970)
    if not len(years):
        return LAST_YEAR
    if "%y" in pattern and years[0] < 2000:
        # Births from 40 to 89 were read as 1969 to 1989 and 2040 to 2068: all after the longest gap move back.
        gaps = np.diff(years, append=years[0] + 100)
        years = np.where(years > max(years[gaps.argmax()], 1999), years - 100, years)
    return min(int(years.min() + years.max()) // 2 + 50, LAST_YEAR)
