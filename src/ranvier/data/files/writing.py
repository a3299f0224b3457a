"""Writing results batch by batch, as CSV, TSV (either may be gzipped) or Parquet."""

import gzip
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from ranvier.atomic import atomic_write
from ranvier.data.files.database import cursor, literal, path_literal
from ranvier.data.files.temporary import naming_the_folder, temporary_folder

Writer = Callable[[Mapping[str, NDArray[Any]]], None]

# A spreadsheet runs a cell that starts with one of these, unless it is just a number. All of them sort before "A".
_FORMULA = r"^\s*[-=+@]"
_HARMLESS = r"\s*[-+]?[\d.,]*([eE][-+]?\d+)?\s*"


@contextmanager
def table_writer(path: Path | None) -> Iterator[Writer]:
    """A function that appends a batch of named columns to `path`, or as CSV to standard output.

    The file appears, whole, when the block ends. In text formats, a cell that a spreadsheet would run
    as a formula gets an apostrophe before it.
    """
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] if path else []
    parquet = suffixes[-1:] == [".parquet"]
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())
        connection = stack.enter_context(cursor())
        output: BinaryIO | gzip.GzipFile = stack.enter_context(atomic_write(path)) if path else sys.stdout.buffer
        if suffixes[-1:] == [".gz"]:
            output = stack.enter_context(gzip.GzipFile("", "wb", 1, output, mtime=0))
        parts: list[Path] = []

        def copy(query: str, part: Path, settings: str) -> None:
            with naming_the_folder(duckdb.IOException):
                connection.execute(f"COPY ({query}) TO {literal(part)} ({settings})")

        def append(part: Path) -> None:
            with part.open("rb") as file:
                shutil.copyfileobj(file, output)
            part.unlink()

        def write(batch: Mapping[str, NDArray[Any]]) -> None:
            connection.register(
                "batch", {f"c{place}": np.ascontiguousarray(values) for place, values in enumerate(batch.values())}
            )
            columns = [_column_sql(f"c{place}", *item, not parquet) for place, item in enumerate(batch.items())]
            separator = "\t" if ".tsv" in suffixes else ","
            text = f"FORMAT csv, HEADER {not parts}, DELIMITER {literal(separator)}"
            parts.append(folder / str(len(parts)))
            copy(f"SELECT {', '.join(columns)} FROM batch", parts[-1], "FORMAT parquet" if parquet else text)
            if not parquet:
                append(parts[-1])

        yield write
        if parquet:
            files = ", ".join(map(path_literal, parts))
            copy(f"FROM read_parquet([{files}], hive_partitioning=false)", folder / "all", "FORMAT parquet")
            append(folder / "all")
        output.flush()


def _column_sql(cell: str, name: str, values: NDArray[Any], for_spreadsheets: bool) -> str:
    if values.dtype == object:
        cell = f"{cell}::VARCHAR"
        if for_spreadsheets:
            cell = (
                f"CASE WHEN {cell} >= 'A' THEN {cell} WHEN NOT regexp_matches({cell}, '{_FORMULA}') THEN {cell} "
                f"WHEN regexp_full_match({cell}, '{_HARMLESS}') THEN {cell} ELSE '''' || {cell} END"
            )
    if for_spreadsheets and re.match(_FORMULA, name):
        name = "'" + name
    return f'{cell} AS "{name.replace(chr(34), chr(34) * 2)}"'
