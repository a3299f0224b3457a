"""Type inference: deciding from the training rows what each column is, and whether it is of any use."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.data.categories import Vocabulary, fit_vocabulary
from ranvier.data.cells import Cells, Dialect, as_text, clean, is_no_value
from ranvier.data.dates import DateFormat, ambiguity, looks_like_date
from ranvier.data.names import find_names, suggestion
from ranvier.data.numbers import DURATION, NumberFormat, fits_unit, read_number, usual_unit
from ranvier.data.reading import Column, Kind, Reading
from ranvier.data.remarks import Remarks, setting, shown
from ranvier.data.table import Table
from ranvier.data.words import fit_words, is_free_text

#: Up to this many columns, a sparse matrix is read like a dense one and gives the same model.
SPARSE_WIDTH = 256
KINDS = ("number", "category", "date", "text")
_ENOUGH_DISTINCT, _FEW_NUMBERS, _HEAD_ROWS = 2_000, 3, 200
_PLAIN_LINES = re.compile(r"(?:-?(?:0|[1-9]\d{0,14}+)(?:\.\d++)?(?:[eE][-+]?\d\d?)?\n)*+", re.ASCII)
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|key|no|rowid|rownames)\W*$|^unnamed: 0$|^$)|[a-z]I[dD]$|^__index"
)
_COUNTER = "it only counts the rows"


@dataclass(frozen=True)
class Hints:
    """What the user said about a table's columns, and which categories are worth learning."""

    kinds: Mapping[str, Kind]
    #: By name, and under None for all other columns.
    markers: Mapping[str | None, tuple[str, ...]]
    #: Columns that are inputs even if they count the rows.
    counters: Collection[str] = ()
    most_levels: int = 1_000_000
    fewest_level_rows: int = 2
    #: Whether the model learns vectors for words. Otherwise free text is categories.
    reads_words: bool = False
    #: Columns that are no inputs, each with the reason.
    ignored: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, names: Sequence[str], categorical: Any, column_types: Any, missing_values: Any, targets: Sequence[str] = ()
    ) -> "Hints":
        """Check an estimator's parameters against the names of its columns and targets."""
        kinds: dict[str, Any] = {column_named(key, names, "categorical"): "category" for key in _listed(categorical)}
        if not isinstance(column_types or {}, Mapping) or not all(k in KINDS for k in (column_types or {}).values()):
            raise ValueError(f"column_types must map columns to {' or '.join(map(repr, KINDS))}, not {column_types!r}.")
        kinds |= {
            column_named(key, [*names, *targets], "column_types"): kind for key, kind in (column_types or {}).items()
        }
        given = {None: missing_values} if not isinstance(missing_values, Mapping) else missing_values
        markers = {
            None if key is None else column_named(key, [*names, *targets], "missing_values"): tuple(
                map(as_text, _listed(values))
            )
            or ("",)
            for key, values in given.items()
            if values is not None
        }
        return cls(kinds, markers)

    def markers_of(self, name: str) -> tuple[str, ...]:
        return self.markers.get(name, self.markers.get(None, ()))


def fit_reading(table: Table, hints: Hints) -> tuple[Reading, Any, list[str]]:
    """The reading of a training table, the values that it gives, and what to warn about."""
    if not len(table):
        raise ValueError("X has no rows to learn from.")
    if table.is_sparse and len(table.names) > SPARSE_WIDTH:
        if set(hints.kinds.values()) - {"number"} or any(map(any, map(hints.markers_of, table.names))):
            raise ValueError(
                f"A sparse matrix of over {SPARSE_WIDTH} columns cannot have categorical ones, or markers."
            )
        return *_fit_sparse(table), []
    columns, values, warnings = [], [], list[str]()
    dialect = None if table.place else _frame_dialect(table)
    for index in range(len(table.names)):
        column, own, said = fit_column(table, index, hints, dialect)
        columns.append(column)
        values.append(own)
        warnings += said
    is_counter = [_counts_rows(column, own, hints) for column, own in zip(columns, values, strict=True)]
    if any(column.kind != "ignored" and not flag for column, flag in zip(columns, is_counter, strict=True)):
        for index in np.flatnonzero(is_counter).tolist():
            columns[index] = Column(name := columns[index].name, "ignored", _COUNTER)
            advice = f"If it is a real quantity, pass {setting('column_types', name, 'number')}"
            warnings += [f"Column {shown(name)} is ignored: {_COUNTER}. {advice}"] * (not _IDENTIFIER_NAME.search(name))
    reading = Reading(tuple(columns), table.named, orders=table.orders)
    return reading, [values[index] for index in reading.used], warnings


def fit_column(table: Table, index: int, hints: Hints, dialect: Dialect | None = None) -> tuple[Column, Any, list[str]]:
    """One column, its values unless it is ignored, and what to warn about."""
    if reason := hints.ignored.get(table.names[index]):
        return Column(table.names[index], "ignored", reason), None, []
    column, cells = infer_column(table, index, hints, dialect)
    name, remarks = column.name, Remarks()
    if column.kind == "category":
        counts, asked = cells.counts, hints.kinds.get(name)
        if hints.reads_words and (asked == "text" or (asked is None and is_free_text(counts))):
            if (words := fit_words(counts)) is None:
                return Column(name, "ignored", "no word tells some of its rows from the others"), None, []
            column = Column(name, "text", f"{len(words.terms):,} words and phrases", words)
            return column, words.values(cells)[0], []
        # A few chance repeats do not make a column of names or keys into categories.
        if sum(filter(hints.fewest_level_rows.__le__, counts.values())) < 0.02 * len(table):
            return Column(name, "ignored", "nearly every row has its own value, like an identifier"), None, []
        exact = isinstance(cells.format, Vocabulary) and cells.format.exact
        limits = hints.most_levels, hints.fewest_level_rows
        vocabulary, details, warnings = fit_vocabulary(name, counts, column.folded_markers, *limits, exact)
        if vocabulary.unlearned > 0.95:
            return Column(name, "ignored", "nearly every row has its own value, like an identifier"), None, []
        if len(vocabulary.levels) == 1 and not vocabulary.unlearned:
            return _constant(name, is_empty=vocabulary.levels == ("",)), None, []
        codes = (column := replace(column, format=vocabulary)).codes(cells, remarks)
        warnings += [f"Column {shown(name)} is taken as categories: {column.reason}"] * ("not read" in column.reason)
        is_sparse = "" in vocabulary.codes and 2 * np.count_nonzero(codes == vocabulary.codes[""]) > len(codes)
        reason = "; ".join(filter(None, [*details, column.reason]))
        return replace(column, reason=reason, mostly_missing=bool(is_sparse)), codes, warnings
    values = column.values(cells, table, remarks, is_training=True)
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    missing = int(np.count_nonzero(values != values)) if len(known) < len(values) else 0
    if not known.size or (not missing and known.min() == known.max()):
        return _constant(name, is_empty=missing == len(values)), None, []
    format: Any = column.format
    if column.kind == "number":
        sample = known[:: len(known) // _ENOUGH_DISTINCT + 1].astype(np.float64)
        shares, whole = bool(np.mean(abs(sample) > 1) <= 0.5), bool((sample == np.floor(sample)).all())
        # Typed numbers show no decimal mark, but where they are whole, a later `1,250` is over a thousand.
        sure = whole if cells.storage == "number" else format.sure
        format = replace(format, shares=shares, whole=whole, sure=sure)
    spelling = format.details()[column.kind == "date" and cells.storage == "date" :]
    details = [f"{missing:,} missing" * bool(missing), *spelling]
    reason = "; ".join(filter(None, details)) or f"plain {column.kind}s"
    return (
        replace(column, format=format, reason=reason, mostly_missing=2 * missing > len(values)),
        values,
        remarks.lines(),
    )


def infer_column(table: Table, index: int, hints: Hints, dialect: Dialect | None = None) -> tuple[Column, Cells]:
    """A column's kind and format, and its cells as that kind needs them. Categories have no levels yet."""
    name, storage = table.names[index], table.storage(index)
    asked = hints.kinds.get(name, "category" if storage == "category" else None)
    asked = "category" if asked == "text" else asked
    cells = table.cells(index, typed=asked in (None, "date" if storage == "date" else "number"))
    if asked is None and storage == "number" and not table.place and _has_long_integers(cells.values):
        cells = table.cells(index, typed=False)
    if dialect and cells.codes is not None:
        cells = replace(cells, dialect=dialect)
    column = Column(name, "number", markers=hints.markers_of(name))
    try:
        format, note = infer_format(cells, asked, column.folded_markers)
    except ValueError as error:
        raise ValueError(f"Column {shown(name)}: {error}") from None
    kind: Kind = (
        "category" if isinstance(format, Vocabulary) else "date" if isinstance(format, DateFormat) else "number"
    )
    column = replace(column, kind=kind, reason=note, format=format, lenient=name in hints.kinds)
    return column, cells if cells.codes is None or kind == "category" else replace(cells, format=format)


def infer_format(cells: Cells, asked: str | None, markers: Collection[str] = ()) -> tuple[Any, str]:
    """The format of some cells; and for categories that nearly are numbers or dates, why they are not.

    Numbers or dates with a few words among them keep their format, so that reading them names those words.
    """
    if isinstance(known := cells.format, DateFormat) and cells.objects and (known.offsets or known.zone == "UTC"):
        # The first rows of a file may all lie in one season.
        offsets = {*(known.offsets or [0]), *known.with_clock_of(cells.objects).offsets}
        return (known if offsets == {0} else replace(known, zone="", offsets=tuple(sorted(offsets)))), ""
    if cells.format is not None or asked == "category":
        return cells.format or Vocabulary(), ""
    if cells.storage == "date":
        return DateFormat(zone=cells.zone), ""
    if cells.codes is None:
        return NumberFormat(unit=DURATION * (cells.storage == "duration")), ""
    counts, dialect = cells.counts, cells.dialect
    some = _present(dict(islice(counts.items(), 0, None, len(counts) // _ENOUGH_DISTINCT + 1)), markers)
    if not (some or asked):
        return (Vocabulary() if len(counts) > 1 else NumberFormat()), ""
    if asked is None and (why := _why_codes(some)):
        return Vocabulary(), why
    numbers = {cell: read_number(cell) for cell in telling(some)}
    unit = usual_unit(numbers.values())
    words = [cell for cell, number in numbers.items() if not fits_unit(number, unit)]
    if asked == "number" or (asked is None and _are_slips(words, some)):
        format = NumberFormat.of(numbers, dialect)
        if len(counts) > _ENOUGH_DISTINCT and (format.grouped or not format.sure):
            format = NumberFormat.of({cell: read_number(cell) for cell in _present(counts, markers)}, dialect)
        shapes = {cell.count(":"): cell for cell in some if isinstance(cell, str) and re.fullmatch(r"[\d:.]+", cell)}
        if unit == DURATION and {1, 2} <= shapes.keys():
            raise ValueError(
                f"beside {shown(shapes[2])}, {shown(shapes[1])} may be hours and minutes, or minutes and seconds. "
                "Write each with all three."
            )
        return format, ""
    are_dates = 2 * sum(map(looks_like_date, some)) > len(some)
    if asked == "date" or are_dates or dialect.date_format:
        present = _present(counts, markers) if len(counts) < 10 * _ENOUGH_DISTINCT else some
        best, *others = DateFormat.likeliest(list(present), dialect.date_format)
        words = [cell for cell, value in zip(present, best.parse(present)[0], strict=True) if value is None]
        if asked == "date" and words and len(words) == len(present):
            advice = "Pass --date-format." if dialect.is_file else "Convert the column to dates."
            raise ValueError(f"{shown(as_text(words[0]))} is in no known format. {advice}")
        if asked == "date" or _are_slips(words, present):
            if others:
                raise ValueError(ambiguity(list(present), [best, *others], dialect))
            return best.with_clock_of(list(present)), ""
        if are_dates:
            return Vocabulary(), f"not read as dates because of {shown(as_text(words[0]))}"
    words = [cell for cell, number in numbers.items() if not fits_unit(number, unit)]
    if 2 * len(words) <= len(some) or len(some) - len(words) > max(10, len(some) / 5):
        return Vocabulary(), f"not read as numbers because of {shown(as_text(words[0]))}"
    # Such as `~12` or `>5`. A letter makes a code, as in B3.
    figures = [cell for cell in some if isinstance(cell, str) and re.fullmatch(r"[~<>≈≤≥]=? ?-?[\d.,]+", cell)]
    return Vocabulary(), f"{shown(figures[0])} is not read as a number" if 2 * len(figures) > max(20, len(some)) else ""


def dialect_of(samples: Iterable[Sequence[Any]], dialect: Dialect) -> Dialect:
    """What the first cells of a table's columns of text show about its numbers."""
    marks, is_ungrouped = set(), False
    for cells in samples:
        texts = [cell for cell in telling(dict.fromkeys(cells)) if isinstance(cell, str) and not is_no_value(cell)]
        if len(numbers := list(takewhile(bool, map(read_number, texts)))) == len(texts):
            marks |= {number.mark for number in numbers if number and number.mark}
            # Identifiers have one length, and show nothing about amounts.
            lengths = {len(text) for text in texts if text.isdecimal()}
            is_ungrouped |= len(lengths) > 1 and max(lengths) > 4
    return replace(
        dialect,
        proven_decimal=marks.pop() if len(marks) == 1 else None,
        is_ungrouped=is_ungrouped,
        may_group_by_points=dialect.separator == ";" and not is_ungrouped,
    )


def telling(cells: Collection[Any]) -> Collection[Any]:
    """Enough of some distinct cells.

    Of plain numbers, three tell all: one that proves any decimal point, and the shortest and longest whole one.
    """
    texts = list(filter(None, cells)) if len(cells) > _FEW_NUMBERS and set(map(type, cells)) == {str} else []
    if not texts or not _PLAIN_LINES.fullmatch(lines := "\n".join(texts) + "\n"):
        return cells
    proof = next((text for text in texts if (n := read_number(text)) and n.mark), None) if "." in lines else texts[0]
    wholes = sorted(filter(str.isdecimal, texts), key=len)
    return cells if proof is None else [proof, *wholes[:1], *wholes[-1:]]


def _frame_dialect(table: Table) -> Dialect:
    head = table.take(np.arange(min(len(table), _HEAD_ROWS)))
    texts = (index for index in range(len(table.names)) if table.storage(index) == "object")
    return dialect_of((head.cells(index).objects for index in texts), Dialect())


def _present(counts: Mapping[Any, int], markers: Collection[str]) -> dict[Any, int]:
    """The counts of the cells that are not missing, with text cleaned."""
    present: Counter[Any] = Counter()
    for cell, count in counts.items():
        if not is_no_value(cell, markers):
            present[clean(cell) if isinstance(cell, str) else cell] += count
    return present


def _has_long_integers(values: Array | None) -> bool:
    return values is not None and bool(np.any((values >= 2**53) | (values <= -(2**53))))


def _why_codes(counts: Mapping[Any, int]) -> str:
    """Why these whole numbers are codes, such as postcodes and account numbers, or ""."""
    if not all(type(cell) is int or (isinstance(cell, str) and cell.removeprefix("-").isdecimal()) for cell in counts):
        return ""
    texts = [str(cell) for cell in counts if isinstance(cell, str) or abs(cell) < 10**300]
    if any(len(text) > 3 and text[0] == "0" and text.strip("0") for text in texts):
        return "digits with leading zeros"
    do_repeat = 2 * len(texts) <= sum(counts.values())
    is_lossy = do_repeat and len(set(map(float, texts))) < len({text.lstrip("0") for text in texts})
    return "whole numbers that are too long to tell apart as quantities" * is_lossy


def _are_slips(odd: Sequence[Any], counts: Mapping[Any, int]) -> bool:
    """Whether the `odd` cells are few enough to be mistakes among numbers or dates, and not categories."""
    usual, cells, odd_cells = len(counts) - len(odd), sum(counts.values()), sum(counts[cell] for cell in odd)
    # One word beside a few different numbers, as in 1, 2, 5 and "unlimited", is no slip in a short table.
    may_be_one = usual >= 8 or any(letter.isdigit() for cell in odd[:1] for letter in as_text(cell))
    is_rare = odd_cells <= max(may_be_one, cells // 50) and 2 * odd_cells < cells
    return not odd or is_rare or usual > max(10, 4 * len(odd))


def _counts_rows(column: Column, values: Any, hints: Hints) -> bool:
    """Whether a column numbers the rows, perhaps shuffled and with some taken out.

    In a sorted table it would leak the target. Measurements repeat long before they fill half of their range.
    """
    format, is_named = column.format, bool(_IDENTIFIER_NAME.search(column.name))
    if not isinstance(format, NumberFormat) or not format.whole or format.unit or column.name in hints.kinds:
        return False
    head = values[:_HEAD_ROWS]
    if (column.name in hints.counters and not is_named) or len(np.unique(head)) < 0.2 * len(head):
        return False
    distinct = np.unique(values[np.abs(values) < 2**53].astype(np.float64))
    if len(values) < 20:
        return len(values) >= 10 and values[0] in (0, 1) and bool((np.diff(values.astype(np.float64)) == 1).all())
    if len(distinct) < 0.95 * len(values) or (distinct % 1).any():
        return False
    steps = np.diff(distinct).astype(np.int64)
    steps //= np.gcd.reduce(steps)
    # Each part of a table may have its own run of numbers, as in 1001, 1002, ... 2001, 2002, ...
    return is_named or bool(steps.sum() < 2 * len(values) or np.mean(steps == 1) > 0.9)


def _constant(name: str, is_empty: bool) -> Column:
    return Column(name, "ignored", "every row is empty" if is_empty else "every row has the same value")


def _fit_sparse(table: Table) -> tuple[Reading, Any]:
    finite = table.compressed()
    finite.data[~np.isfinite(finite.data)] = 0
    varies = (finite.min(axis=0).toarray() < finite.max(axis=0).toarray()).tolist()
    columns = tuple(
        Column(name, "number", "plain numbers") if flag else _constant(name, is_empty=False)
        for name, flag in zip(table.names, varies, strict=True)
    )
    reading = Reading(columns, table.named, sparse=True)
    return reading, reading.read(table)


def _listed(given: Any) -> Iterable[Any]:
    return () if given is None else [given] if isinstance(given, str) or not isinstance(given, Iterable) else given


def column_named(key: Any, names: Sequence[str], parameter: str) -> str:
    """The column that a name or a position gives."""
    (place,) = find_names([str(key)], names)
    if place is None and isinstance(key, int | np.integer) and not isinstance(key, bool) and 0 <= key < len(names):
        place = int(key)
    if place is None:
        hint = suggestion(str(key), names)
        raise ValueError(f"{parameter} has {key!r}, which is not the name or position of a column. {hint}")
    return names[place]
