"""Which of a file's rows are the header, which are data, and which are neither."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ranvier.data.cells import MISSING, TRUTHS, cleaned, fold, is_no_value
from ranvier.data.dates import looks_like_date
from ranvier.data.numbers import DURATION, read_number

TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt|totale|totaal)( \(.*\))?:?\s*")
COMMENT = re.compile(r"\s*(#|%+(\s|$)|//)")
_NOTE = re.compile(r"(?i)[*†‡§¹²³]|# |\[\w\w?\] |(foot)?notes?\b.{0,3}:|sources? ?:|(.* ){7}")
_TOP_ROWS, _MOST_HEADER_ROWS = 100, 3

Row = Sequence[str]


@dataclass(frozen=True)
class Layout:
    """Where a table lies among the rows and columns of its file."""

    #: The cleaned rows of the header, and the names that they give; both empty if there is none.
    header_rows: Sequence[Row]
    names: Row
    #: How many of the rows come before the data.
    first: int
    #: The first column with anything in it, and the number of columns without empty ones at the end.
    left: int
    width: int
    #: The columns that hold numbers or dates.
    valued: Collection[int]

    def stray(self, row: Row, follows_a_gap: bool = False) -> str | None:
        """What a cleaned row among the data is, if it is not data. A "total" may still be data."""
        if not any(row):
            return "empty row"
        if any(row[: len(header)] == header and not any(row[len(header) :]) for header in self.header_rows):
            return "repeated header"
        probe = next((row[index] for index in self.valued if index < len(row)), "")
        is_number = probe.removeprefix("-")[:1].isdecimal() and is_value(probe) and not is_year(probe)
        if is_number and not any(map(TOTAL.fullmatch, row[:9])):
            return None
        filled = [index for index, cell in enumerate(row) if cell]
        words = [index for index in filled if not is_value(row[index]) and not is_no_value(row[index])]
        if len(words) == 1 and TOTAL.fullmatch(row[words[0]]) and len(filled) > 1:
            return "total" if words[0] in self.valued or len(filled) < self.width - self.left else None
        if filled == words == [self.left] and (columns := self.width - self.left) > 1:
            is_out_of_place = columns > 2 and (self.left in self.valued or len(row) == 1)
            return "line of text" if is_out_of_place or _NOTE.match(row[self.left]) else None
        if row[0][:1] == "#" and 0 in self.valued and row[0] not in MISSING:
            return "line of text"
        return "another table" if self._heads_a_table(row, follows_a_gap) else None

    def _heads_a_table(self, row: Row, follows_a_gap: bool) -> bool:
        """Words in the place of all numbers may also be a row's remarks, such as "closed", but those repeat."""
        shared = {fold(cell) for cell in row if cell and not is_value(cell)} & set(map(fold, self.names))
        words = [cell for index, cell in enumerate(row) if index in self.valued and not is_no_value(cell)]
        if not self.valued:
            return len(shared) == len(self.names) > 1
        if all(map(is_year, words)) and len(set(words)) == len(words) > 1:
            return bool(shared) and any(map(is_year, self.names))
        return bool(words) and not any(map(is_value, words)) and bool(shared or follows_a_gap or len(set(words)) > 2)


def find_layout(raw_rows: Sequence[Row], names: Collection[str], header: int | None) -> Layout:
    """The layout of a table that starts with these rows.

    `names` are expected in the header. `header` is its index, -1 if there is none, or None to find out.
    """
    rows = list(map(cleaned, raw_rows[: 3 * _TOP_ROWS]))
    filled = [len(row) - row.count("") for row in rows]
    counts = sorted(filter(None, filled)) or [0]
    usual = counts[len(counts) // 2]
    length = Counter(len(row) for row in reversed(rows) if row).most_common(1)[0][0]
    is_comment = [any(map(COMMENT.match, row[:1])) and len(row) != length for row in rows]
    full = [index for index, count in enumerate(filled) if 2 * count > usual and not is_comment[index]]
    valued = _valued_columns([rows[index] for index in full[-20:] if index != full[0] or len(full) == 1])
    if header is None:
        header = _header_by_name(rows, full, names)
    if header is None:
        header = _header_by_look(rows, full, valued, length)
    if header < 0:
        is_title = [
            count == 1 < usual and any(row[:1]) and not is_value(row[0])
            for count, row in zip(filled, rows, strict=True)
        ]
        first = next((i for i, count in enumerate(filled) if count and not is_title[i] and not is_comment[i]), 0)
    else:
        first = header + 1
        while first < min(len(rows) - 1, header + _MOST_HEADER_ROWS) and _continues(rows, header, first, valued):
            first += 1
    body = [row for row in rows[first:] if any(row)] or [rows[header]]
    length = Counter(map(len, body)).most_common(1)[0][0]
    own = rows[header:first] if header >= 0 else []
    columns = zip_longest(*(row[:length] for row in body), *own)
    used = [index for index, cells in enumerate(columns) if any(cells)] or [0]
    # Without a header, only the count of cells can tell an empty last value from a final separator.
    left, width = min(used), max(used) + 1 if own or len(body) >= 20 else length
    above = (
        [rows[header - 1]] if header > 0 and any(rows[header - 1][left + 1 :]) and not is_comment[header - 1] else []
    )
    return Layout([*map(_trimmed, above + own)], _names(above, own, left, width), first, left, width, valued)


def is_value(text: str) -> bool:
    """Whether cleaned text is a number or a date, as opposed to a word."""
    if text.removeprefix("-").replace(".", "", 1).isdecimal():  # most cells, and many times as quick
        return True
    number = read_number(text)
    is_number = number is not None and (number.unit == DURATION or not number.unit[:1].isalpha())
    return looks_like_date(text) or (is_number and text.lower() not in TRUTHS)


def is_year(text: str) -> bool:
    """Years are the numbers that people give to columns as names."""
    return bool(re.fullmatch(r"(19|20)\d\d", text))


def _names(above: list[list[str]], own: list[list[str]], left: int, width: int) -> Row:
    """A row that names every column is enough. Otherwise the rows above name groups, and count for each member."""
    for row in own:
        cells = row[left:width]
        is_whole = len(cells) == width - left and all(cells[1:] if row is own[0] and not above else cells)
        if is_whole and (len(set(cells)) == len(cells) or (row is own[-1] and cells.count(cells[0]) == 1)):
            return row[:width]
    if len(above + own) < 2:
        return own[0][:width] if own else ()
    *groups, last = (row[:width] + [""] * (width - len(row)) for row in above + own)
    for row in groups:
        for index in range(1, width):
            row[index] = row[index] or (row[index - 1] if last[index] and last[index - 1] else "")
    return [" ".join(dict.fromkeys(filter(None, parts))) for parts in zip(*groups, last, strict=True)]


def _valued_columns(rows: Sequence[Row]) -> set[int]:
    votes: Counter[int] = Counter()
    for row in rows:
        for index, cell in enumerate(row):
            votes[index] += 1 if is_value(cell) else 0 if is_no_value(cell) else -1
    return {index for index, vote in votes.items() if vote > 0}


def _values_and_words(row: Row, valued: Collection[int]) -> tuple[int, int]:
    cells = [is_value(cell) for index, cell in enumerate(row) if index in valued and not is_no_value(cell)]
    return sum(cells), len(cells) - sum(cells)


def _header_by_name(rows: Sequence[Row], full: Sequence[int], names: Collection[str]) -> int | None:
    """The first row with the most of the names. A title may hold one too, but is not a full row."""
    wanted, matches = set(map(fold, names)), {}
    for index in full[:_TOP_ROWS] if wanted else ():
        matches[index] = len(wanted.intersection(map(fold, rows[index])))
        if matches[index] == len(wanted):
            break
    best = max(matches, key=matches.__getitem__, default=None)
    return best if best is not None and 2 * matches[best] >= len(wanted) else None


def _header_by_look(rows: Sequence[Row], full: Sequence[int], valued: Collection[int], length: int) -> int:
    if not full:
        return -1
    top = rows[full[0]]
    if _is_numbered(top, rows[full[-1]], valued):
        return full[0]
    if not valued:
        return -1 if 2 * _recurring(top, rows[full[0] + 1 :]) > sum(map(bool, top)) else full[0]
    candidates: list[int] = []
    for index in full:
        values, words = _values_and_words(rows[index], valued)
        if (words and words >= values) or (candidates and _is_numbered(rows[index], rows[full[-1]], valued)):
            candidates.append(index)
        elif sum(map(bool, rows[index])) > 2 or len(rows[full[-1]]) <= 3:
            break
    # Titles, comments, group names and units have gaps and repeats, or another length.
    merits = {
        i: (len(rows[i]) <= length + 1, len(set(rows[i]) - {""}), not COMMENT.match(rows[i][0])) for i in candidates
    }
    return max(merits, key=merits.__getitem__, default=-1)


def _is_numbered(row: Row, later: Row, valued: Collection[int]) -> bool:
    """Whether a row names columns by years, or 0, 1, 2 as pandas does. Data may start so, but not above fractions."""
    numbers = [cell for cell in row if is_value(cell)]
    if len(set(numbers)) > 1 and all(map(is_year, numbers)):
        has_label = len(numbers) < len(row) or len(numbers) > 2
        return has_label and not any(map(is_year, later))
    if len(numbers) < 2 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    fractions = sum("." in cell for cell in later)
    return _values_and_words(row, valued)[1] > 0 or (len(numbers) > 2 and 2 * fractions > len(later))


def _continues(rows: Sequence[Row], header: int, index: int, valued: Collection[int]) -> bool:
    """Whether a row below the header's is a part of it. Unlike data, it has no cell that occurs again."""
    row = rows[index]
    return any(row) and _has_units_or_members(rows, header, index, valued) and not _recurring(row, rows[index + 1 :])


def _has_units_or_members(rows: Sequence[Row], header: int, index: int, valued: Collection[int]) -> bool:
    row, top = rows[index], _trimmed(rows[header])
    values, words = _values_and_words(row, valued)
    has_groups = len(set(top[1:]) - {""}) < len(top) - 1 or len(top) < len(_trimmed(row))
    if values or not valued:
        return has_groups and (not valued or _is_numbered(row, rows[-1], valued))
    # A unit may end in a digit, as m2 does. A digit elsewhere is a mistyped number in a row of data.
    has_digits = any(letter.isdigit() for cell in row for letter in cell[:-1])
    labels = [cell for place, cell in enumerate(row) if place not in valued and not is_no_value(cell)]
    is_index_name = not words and has_groups and len(labels) == 1 and not top[0]
    return is_index_name or words > 1 or (words == 1 and not has_digits and not labels)


def _recurring(row: Row, later: Sequence[Row]) -> int:
    """How many of the row's cells occur again in their columns, other than in a copy of the whole row."""
    others = [other for other in later if other != row]
    return sum(
        not is_no_value(cell) and any(other[index : index + 1] == [cell] for other in others)
        for index, cell in enumerate(row)
    )


def _trimmed(row: Row) -> Row:
    return row[: max((index + 1 for index, cell in enumerate(row) if cell), default=0)]
