"""Targets that are not values: no-data codes, and a spreadsheet's row of totals."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.data.cells import MISSING, as_text, clean, fold
from ranvier.data.reading import Column
from ranvier.data.remarks import setting, shown
from ranvier.data.table import Table

#: Such as -9999, 999.9, 99998, -777, the ends of integer types, and the fill values of netCDF and GDAL.
_USUAL_CODE = re.compile(r"-?(9{2,}[6-9]?(\.9+)?|9\.9{2,}|8{3,}|7{3,}|3276[78]|65535|214748364[78]|\d{21,})")
_MOST_CODES, _LAST_ROWS = 4, 4


def refuse_no_data_codes(column: Column, values: Array) -> None:
    """Refuse a target in which a repeated value lies far outside all the others, unless the user has settled that."""
    if "" in column.markers:
        return
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    # Codes may lie at both ends, and each would hide the others.
    for low, high in ((a, b) for a in range(_MOST_CODES, -1, -1) for b in range(_MOST_CODES, -1, -1) if a or b):
        rest, outer = distinct[low : len(distinct) - high], [*range(low), *range(-high, 0)]
        if len(distinct) >= low + high + 2 and all(
            _is_code(distinct[at], counts[at], rest, len(values)) for at in outer
        ):
            codes = [int(code) if code.is_integer() and abs(code) < 1e15 else code for code in distinct[outer].tolist()]
            raise ValueError(
                f"The target {shown(column.name)} is {' or '.join(map(str, codes))} in {counts[outer].sum():,} rows, "
                f"and otherwise from {rest[0]:g} to {rest[-1]:g}, so that may stand for no data. "
                f"{_settling(column, codes)}."
            )


def doubtful_labels(column: Column, classes: Sequence[Any]) -> list[str]:
    """What to warn about among class labels. A negative no-data code is refused."""
    texts, name = list(map(as_text, classes)), shown(column.name)
    spellings = {fold(text): text for text in texts if len(text.strip()) > 2}
    twins = [(text, other) for text in texts if (other := spellings.get(fold(text), text)) != text]
    warnings = [
        f"The target {name} has both {shown(a)} and {shown(b)}, which count as two classes" for a, b in twins[:1]
    ]
    for text in () if "" in column.markers else texts:
        if text[:1] == "-" and _USUAL_CODE.fullmatch(text) and sum(each[:1] == "-" for each in texts) == 1:
            raise ValueError(f"{ambiguous_label(column, text)}.")
        warnings += [ambiguous_label(column, text)] * (clean(text) in MISSING and text != "None")
    return warnings


def ambiguous_label(column: Column, label: str) -> str:
    return (
        f"The target {shown(column.name)} has the label {shown(label)}, which may be a class or mean that there is "
        f"none. {_settling(column, [label])}"
    )


def _settling(column: Column, values: Sequence[Any]) -> str:
    missing, real = [*column.markers, *values], [*column.markers, ""] if column.markers else []
    return (
        f"Pass {setting('missing_values', column.name, missing)} to leave those rows out, "
        f"or {setting('missing_values', column.name, real)} if it is real"
    )


def _is_code(value: float, count: int, rest: Array, rows: int) -> bool:
    gap, span = max(rest[0] / 2 - value / 2, value / 2 - rest[-1] / 2), rest[-1] / 2 - rest[0] / 2
    if count < 2:
        return False
    if _USUAL_CODE.fullmatch(as_text(value) if value % 1 == 0 else f"{value:.7g}"):
        return bool(gap > span or value < 0 <= rest[0])
    if value == -1 and len(rest) >= 10 and rest[0] >= 0 and (rest[0] > 2 or (rest % 1).any()):
        return True  # the only negative among amounts, and not the first of a run of whole numbers
    # Zero is a real amount, unless it is rare beside values that never come near it.
    return bool(len(rest) >= 10 and (gap / 5 > span if value else gap / 10 > span and count < 0.1 * rows))


def total_rows(table: Table, targets: Sequence[Array]) -> list[int]:
    """Among the last rows, one whose target or most of whose numbers are the sums of those above; and means below."""
    end = np.arange(max(len(table) - _LAST_ROWS, 0), len(table))
    columns = [*targets]
    if table.place:  # a file's numbers are at hand
        cells = (table.cells(index) for index in range(len(table.names)))
        columns += [each.values for each in cells if each.values is not None and each.storage != "date"]
    found: list[int] = []
    with np.errstate(all="ignore"):
        for row in end.tolist() if columns else ():
            is_sum = [_is_total(values[row], values[: found[0] if found else row], bool(found)) for values in columns]
            if any(is_sum[: len(targets)]) or 2 * sum(is_sum) > sum(abs(values[row]) > 0 for values in columns):
                found.append(row)
    return found


def _is_total(value: float, above: Array, or_mean: bool) -> bool:
    """Cells are often saved rounded. A sum proves something only if it is several times its largest term."""
    if not (or_mean or abs(value) > 3 * np.fmax.reduce(abs(above[:100]), initial=0)):
        return False
    total = np.nansum(above)
    if or_mean and abs(value - total / len(above)) < 1e-3 * abs(value):
        return True
    return bool(abs(value - total) < 1e-3 * abs(total) and abs(value) > 3 * np.fmax.reduce(abs(above), initial=0))
