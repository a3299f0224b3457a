"""Fetching a block's cells from DuckDB, on several threads."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ranvier.data.cells import Cells
from ranvier.data.dates import ISO, LAST_YEAR, PATTERNS, DateFormat
from ranvier.data.files.database import cursor, literal
from ranvier.data.files.source import Block
from ranvier.data.numbers import ANY_UNIT, DURATION, STORED_UNIT, NumberFormat
from ranvier.machine import cpu_allowance

BLANKS = "('', 'NA', '?', 'NULL', 'null', 'N/A', 'n/a', 'NaN', '#N/A', '***', '\\N', '-', ' ')"
_TIMES = ("", " %H:%M:%S", "T%H:%M:%S", " %H:%M", " %I:%M %p", " %I:%M:%S %p", ", %H:%M", ", %H:%M:%S")
_ISO_TIME = r"[1-9]\d{3}-\d\d-\d\d[ T]\d\d:[\d:.]+"
_MAX_WORKERS = 4
# Planning a column's own expression takes as long as fetching this many rows of alike columns as lists.
_ROWS_PER_PLAN = 120

T = TypeVar("T")


class Wanted(NamedTuple):
    """A column to fetch."""

    #: SQL for a cell's text.
    text: str
    #: From that, SQL for its value, which is NULL where Python must read the text. None for a column of text.
    value: Callable[[str], str | None]
    sample: Sequence[str] = ()


def value_sql(format: NumberFormat | DateFormat | None, cell: str) -> str | None:
    """SQL that reads the usual cells as `format.parse` would, only faster, and gives NULL for the others."""
    if format is None or (isinstance(format, NumberFormat) and format.unit == DURATION):
        return None
    value = _number_sql(format, cell) if isinstance(format, NumberFormat) else f"epoch({_date_sql(format, cell)})"
    return f"coalesce({value}, CASE WHEN coalesce({cell}, '') IN {BLANKS} THEN 'nan'::DOUBLE END)"


def _number_sql(format: NumberFormat, cell: str) -> str:
    text = cell if format.unit in ("", ANY_UNIT, STORED_UNIT) else f"replace({cell}, {literal(format.unit)}, '')"
    group = "," if format.decimal == "." else "."
    if format.grouped and format.sure:
        pattern = rf"\s*-?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{format.decimal}]\d+)?\s*"
        text = f"CASE WHEN regexp_full_match({text}, '{pattern}') THEN replace({text}, '{group}', '') END"
    elif format.decimal != ".":
        text = f"CASE WHEN NOT contains({cell}, '.') THEN {text} END"
    if format.decimal == ",":
        text = f"replace({text}, ',', '.')"
    value = f"try_cast({text} AS DOUBLE)"
    return f"CASE WHEN contains({cell}, '%') THEN {value} / 100 END" if format.unit == "%" else value


def _date_sql(format: DateFormat, cell: str) -> str:
    if format.offsets:
        endings = "|".join(
            f"[{'-+'[each >= 0]}]{abs(each) // 3600:02}:{abs(each) // 60 % 60:02}" for each in format.offsets
        )
        return (
            f"CASE WHEN regexp_full_match({cell}, '{_ISO_TIME}({endings})') THEN try_cast({cell}[:-7] AS TIMESTAMP) END"
        )
    local = f"try_cast({cell} AS TIMESTAMPTZ) AT TIME ZONE {literal(format.zone)}"
    if format.zone == "UTC":  # other offsets are left to Python, which may find that they are the column's own
        zoned = f"WHEN regexp_full_match({cell}, '{_ISO_TIME}(Z|[+]00:00)') THEN try_cast({cell} AS TIMESTAMP)"
    elif "/" in format.zone:
        return f"CASE WHEN regexp_full_match({cell}, '{_ISO_TIME}(Z|[-+]\\d\\d:\\d\\d)') THEN {local} END"
    else:
        zoned = ""
    if format.zone not in ("", "UTC") or format.pattern not in PATTERNS or "%y" not in format.pattern.lower():
        return "NULL::TIMESTAMP"
    if format.pattern == ISO:
        is_iso = f"{cell} LIKE '____-__-__' OR regexp_full_match({cell}, '{_ISO_TIME}')"
        return f"CASE WHEN {is_iso} THEN try_cast({cell} AS TIMESTAMP) {zoned} END"
    spelt = f"try_strptime({cell}, [{', '.join(literal(format.pattern + time) for time in _TIMES)}])"
    if "%y" in format.pattern and format.last_year < LAST_YEAR:
        return f"{spelt} - to_centuries((year({spelt}) > {format.last_year:d})::INTEGER)"
    # DuckDB's %Y takes 1/2/24 for the year 24. Clamping rejects such dates without a second parse.
    return f"nullif(greatest({spelt}, TIMESTAMP '1000-01-01'), TIMESTAMP '1000-01-01')"


def query_cells(source: str, wanted: Sequence[Wanted], length: int) -> list[Cells]:
    """The wanted columns of an SQL source that has about `length` rows."""
    alike: dict[str | None, list[int]] = defaultdict(list)
    for place, column in enumerate(wanted):
        alike[column.value("cell")].append(place)
    usual = {place: _usual_texts(wanted[place].sample) for place in alike.pop(None, [])}
    expressions: dict[str, str] = {}
    for place, texts in usual.items():
        cell = f"coalesce({wanted[place].text}, '')"
        if texts:
            # Fetching a code for each usual text spares Python a string per cell.
            code = f"enum_code(try_cast({cell} AS ENUM({', '.join(map(literal, texts))})))"
            expressions[f"v{place}"] = f"coalesce({code}::INTEGER, -1)"
        expressions[f"t{place}"] = f"CASE WHEN v{place} < 0 THEN {cell} ELSE '' END" if texts else cell
    for value, places in alike.items():
        if (len(places) - 1) * _ROWS_PER_PLAN <= length:
            expressions |= {f"v{place}": str(wanted[place].value(wanted[place].text)) for place in places}
        else:
            cells = ", ".join(wanted[place].text for place in places)
            expressions[f"list{places[0]}"] = f"list_transform([{cells}], lambda cell: coalesce({value}, '-inf'))"
    arrays = _fetch(source, expressions)
    columns = {place: _text_cells(wanted[place], texts, arrays, place) for place, texts in usual.items()}
    unread: dict[int, Any] = {}
    for places in alike.values():
        rows = arrays.get(f"list{places[0]}")
        matrix = None if rows is None else np.array(rows.tolist()).reshape(-1, len(places)).T.copy()
        for order, place in enumerate(places):
            values = arrays[f"v{place}"] if matrix is None else matrix[order]
            columns[place] = Cells(np.asarray(values))
            if np.any(mask := getattr(values, "mask", False) if matrix is None else values == -np.inf):
                unread[place] = mask
    # Few files have numbers or dates that the SQL leaves unread, so their text is a second query.
    if unread:
        arrays = _fetch(source, {f"t{place}": wanted[place].text for place in unread})
        for place, mask in unread.items():
            columns[place] = _with_texts(columns[place], mask, arrays[f"t{place}"])
    return [columns[place] for place in range(len(wanted))]


def _fetch(source: str, expressions: Mapping[str, str]) -> Mapping[str, NDArray[Any]]:
    """A column with a NULL is a masked array. Clean files give none, since importing `numpy.ma` takes 10 ms."""
    columns = ", ".join(f"{expression} AS {name}" for name, expression in expressions.items())
    with cursor() as connection:
        return connection.execute(f"SELECT {columns} FROM {source}").fetchnumpy()


def _usual_texts(sample: Sequence[str]) -> list[str]:
    texts = [text for text in dict.fromkeys(sample) if "\0" not in text]
    return texts if 4 * len(texts) <= len(sample) else []


def _text_cells(column: Wanted, usual: list[str], arrays: Mapping[str, NDArray[Any]], place: int) -> Cells:
    texts = arrays[f"t{place}"]
    if usual:
        codes = arrays[f"v{place}"]
        return _with_texts(Cells(None, codes, usual), codes < 0, texts)
    if len(set(column.sample)) == len(column.sample):
        return Cells(None, np.arange(len(texts), dtype=np.int32), texts.tolist())
    return Cells.of_objects(texts.tolist())


def _with_texts(cells: Cells, rows: NDArray[np.bool_], texts: NDArray[Any]) -> Cells:
    """These cells, but for the chosen rows, which get their text."""
    if not rows.any():
        return cells
    added = Cells.of_objects([*cells.objects, *np.asarray(texts)[rows].tolist()])
    assert added.codes is not None
    codes = np.full(len(rows), -1, np.int32) if cells.codes is None else cells.codes
    codes[rows] = added.codes[len(cells.objects) :]
    return Cells(cells.values, codes, added.objects)


def worker_count() -> int:
    return min(cpu_allowance(), _MAX_WORKERS)


def in_parallel(work: Callable[[T], Block], pieces: Iterable[T]) -> Iterator[Block]:
    """`map`, on threads that run a bounded distance ahead of the caller."""
    workers = worker_count()
    pending: deque[Future[Block]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            pending.append(pool.submit(work, piece))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
