"""The columns without which a row is of no use: targets, and the weight, query, group or time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ranvier.arrays import Array
from ranvier.data.categories import Vocabulary, fit_vocabulary
from ranvier.data.cells import MISSING, TRUTHS, Cells, as_text, clean, fold, is_no_value
from ranvier.data.files import TableFile
from ranvier.data.inference import Hints, infer_column
from ranvier.data.numbers import NumberFormat
from ranvier.data.reading import Column
from ranvier.data.remarks import Remarks, shown
from ranvier.data.table import Table
from ranvier.data.targets import ambiguous_label, total_rows


def identifier(name: str) -> Column:
    """Text in which only an empty cell is missing."""
    return Column(name, "category", format=Vocabulary(), markers=("",))


def infer_target(table: Table, index: int, hints: Hints) -> Column:
    """A target of text is all its labels, in their usual spellings. A word such as NA among them is refused."""
    column, cells = infer_column(table, index, hints)
    texts = {clean(text) for text in cells.objects}
    if column.kind != "category" and not any(text.lower() in TRUTHS for text in texts if len(text) in (4, 5)):
        return column
    words = {text for text in texts & MISSING if text[:1].isalpha() and fold(text) not in column.folded_markers}
    if words - {"None"} and column.kind == "category" and "" not in column.markers:
        raise ValueError(f"{ambiguous_label(column, min(words - {'None'}))}.")
    markers = {
        *column.folded_markers,
        "",
        *(fold(text) for text in (texts & MISSING) - {"None"} if "" not in column.markers),
    }
    vocabulary, details, _ = fit_vocabulary(column.name, cells.counts, markers, len(table), 1)
    aliases = tuple(alias for alias in vocabulary.aliases if alias[0])
    reason = "; ".join(filter(None, [column.reason, *details[3:]]))
    return replace(column, kind="category", reason=reason, format=replace(vocabulary, aliases=aliases))


def as_classes(column: Column, cells: Cells) -> Column:
    """A target of numbers as labels. A whole one keeps all its digits, which a float would not."""
    assert isinstance(column.format, NumberFormat)
    names = {}
    for cell, value in zip(texts := list(cells.counts), column.format.parse(texts), strict=True):
        is_whole = clean(cell).removeprefix("-").isdecimal() and len(cell) < 400
        names[cell] = str(int(clean(cell))) if is_whole else as_text(value)
    levels = {name: code for code, name in enumerate(sorted(set(names.values())))}
    aliases = tuple((cell, levels[name]) for cell, name in names.items() if cell != name)
    return replace(column, kind="category", format=Vocabulary(tuple(levels), aliases))


def complete_rows(
    file: TableFile, table: Table, columns: Sequence[Column], remarks: Remarks, targets: int, is_training: bool = False
) -> tuple[Table, list[Array]]:
    """The rows that have a value in each of the table's first `columns`, and those values: floats, or else text.

    The others are counted, and so is a row of totals. The first `targets` columns are targets.
    """
    found: list[Array] = []
    for index, column in enumerate(columns):
        cells = table.cells(index)
        if column.kind == "category":
            values = _labels(column, cells)
        else:
            values = column.values(cells, table, remarks, is_training)
            if (is_infinite := np.isinf(values)).any():
                where = f"{table.where(int(is_infinite.argmax()))}, column {shown(column.name)}"
                raise ValueError(f"{where}: the value is infinite. Correct or empty the cell.")
        found.append(values)
        dropped = np.flatnonzero(values == "" if values.dtype == object else np.isnan(values))
        table, found = _without(file, table, found, dropped, f"row without {column.name}")
    quantities = [values for values in found[:targets] if values.dtype != object]
    return _without(file, table, found, total_rows(table, quantities), "total row")


def checked_weights(column: Column, values: Array) -> Array:
    if (values < 0).any() or not values.any():
        raise ValueError(f"The weights in {shown(column.name)} must be 0 or more, and not all 0.")
    return values


def class_labels(column: Column, texts: Array) -> Array:
    """Labels that are all whole numbers become numbers, if the target held numbers."""
    levels = [level for level in column.levels if level]
    if column.reason or not all(level.removeprefix("-").isdecimal() and level == str(int(level)) for level in levels):
        return texts
    numbers = {level: int(level) for level in levels}
    return np.array([numbers.get(text, text) for text in texts], np.int64 if _fit(numbers, texts) else object)


def _fit(numbers: dict[str, int], texts: Array) -> bool:
    return numbers.keys() >= set(texts) and all(abs(number) < 2**63 for number in numbers.values())


def _labels(column: Column, cells: Cells) -> Array:
    """Each row's label: "" if it is missing, and as it is written if it is not known."""
    assert isinstance(column.format, Vocabulary)
    markers, levels = column.folded_markers, column.levels
    is_numeric = bool(levels) and all(level[-1:].isdecimal() for level in levels if level)
    codes = column.format.parse(cells.objects, markers, is_file=True) if levels else [None] * len(cells.objects)
    labels = [
        levels[code]
        if code is not None and code >= 0
        else ""
        if code or (is_numeric and is_no_value(cell))
        else clean(cell)
        for cell, code in zip(cells.objects, codes, strict=True)
    ]
    return cells.spread(
        np.array(["" if fold(label) in markers else label for label in labels] if any(markers) else labels, object)
    )


def _without(
    file: TableFile, table: Table, found: list[Array], rows: Sequence[int] | Array, sort: str
) -> tuple[Table, list[Array]]:
    if not len(rows):
        return table, found
    file.skipped[sort] += len(rows)
    kept = np.delete(np.arange(len(table)), rows)
    return table.take(kept), [values[kept] for values in found]
