"""Opening a table of any supported kind. The content decides the kind, never the file's name."""

import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from ranvier.formats.compressed import is_gzip, open_data
from ranvier.formats.fann_data import read_fann_data
from ranvier.formats.letor import LetorData, letor_batches
from ranvier.formats.tables.columns import Column
from ranvier.formats.tables.database import cursor, path_literal
from ranvier.formats.tables.delimited import DelimitedTable
from ranvier.formats.tables.options import Options
from ranvier.formats.tables.querying import Wanted, in_parallel, query_cells
from ranvier.formats.tables.table import Block, Cells, Request, Table, sample_rows
from ranvier.formats.tables.workbook import SheetTable

_BLOCK_CELLS = 1 << 20
_LETOR = re.compile(rb"(?:\s*#.*\n)*\s*[-+.\deE]+[ \t]+(?:qid:\S+|\d+:[-+.\deE]+(?=\s+\d+:|\s*#|\s*\n))")
_FANN = re.compile(rb"[ \t]*(\d+) +(\d+) +(\d+) *\r?\n(.*)\n(.*)")
_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")


@contextmanager
def open_table(path: str | Path, options: Options | None = None) -> Iterator[Table]:
    """The table in a file, which may be gzipped. The path `-` is standard input."""
    options = options or Options()
    name, file = "standard input" if str(path) == "-" else str(path), Path(path)
    with tempfile.TemporaryDirectory(prefix="ranvier-") as temporary:
        folder = Path(temporary)
        if str(path) == "-" or not file.is_file():
            # A stream can be read only once, and finding the layout means reading its start twice.
            with (
                nullcontext(sys.stdin.buffer) if str(path) == "-" else file.open("rb") as stream,
                (file := folder / "stream").open("wb") as copy,
            ):
                shutil.copyfileobj(stream, copy)
        with open_data(file) as data:
            start = data.read(1 << 18)
            if start.startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and is_gzip(file):
                with (file := folder / "unpacked").open("wb") as copy:
                    data.seek(0)
                    shutil.copyfileobj(data, copy)
        plain = start.removeprefix(b"\xef\xbb\xbf")
        if start.startswith(b"PAR1\x15"):
            yield ParquetTable(name, file, options)
        elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            yield SheetTable(name, file, options, folder)
        elif _LETOR.match(plain):
            yield _letor_table(name, file, options)
        elif _is_fann(plain):
            yield _fann_table(name, file, options)
        else:
            text = partial(_decoded, name, file, options.encoding or json.detect_encoding(start))
            yield DelimitedTable(name, text, options, folder)


@contextmanager
def _decoded(name: str, path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with open_data(path) as data, io.TextIOWrapper(data, encoding) as text:
            yield text
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode(error.encoding, "replace")
        raise ValueError(
            f"{name} is not {error.encoding} text: see {near!r}. Save it as UTF-8, or pass its encoding, "
            "such as --encoding cp1252 for Excel in western Europe and the Americas."
        ) from None


class ParquetTable(Table):
    def __init__(self, name: str, path: Path, options: Options) -> None:
        super().__init__(name, options)
        self._file = f"read_parquet({path_literal(path.resolve())}, hive_partitioning=false"
        with self._errors(), cursor() as connection:
            described = connection.execute(f"DESCRIBE FROM {self._file})").fetchall()
            self._name_columns([column[0] for column in described])
            self._types = [column[1] for column in described]
            self._rows = connection.execute(f"SELECT count(*) FROM {self._file})").fetchall()[0][0]
            groups = f"SELECT max(row_group_num_rows) FROM parquet_metadata({path_literal(path.resolve())})"
            self._group = connection.execute(groups).fetchall()[0][0] or 1
            head = f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM {self._file}) LIMIT ?"
            rows = connection.execute(head, [sample_rows(len(described))]).fetchall()
        self.sample = [[row[index] for row in rows] for index in range(len(described))]
        self.typed_numbers = {index for index, kind in enumerate(self._types) if _NUMERIC.fullmatch(kind)}

    def blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        wanted = [Wanted(f"c{i}::VARCHAR", partial(self._sql, i, column), self.sample[i]) for i, column in requests]
        cells = ", ".join(f"c{index}" for index in range(len(self.names)))
        step = max(2 * _BLOCK_CELLS // len(requests), 2048)
        # Whole row groups where they fit, so that none is decoded twice.
        step -= step % self._group if step > self._group else 0

        def block(start: int) -> Block:
            rows = f"file_row_number >= {start} AND file_row_number < {start + step}"
            with self._errors():
                columns = query_cells(f"{self._file}) AS file({cells}) WHERE {rows}", wanted)
            return Block(columns, partial(_row_place, self.name, start))

        return in_parallel(block, range(0, self._rows, step))

    def _sql(self, index: int, column: Column, text: str) -> str | None:
        if column.kind == "number" and index in self.typed_numbers:
            return f"coalesce(c{index}::DOUBLE, 'nan'::DOUBLE)"
        if column.kind == "date" and re.fullmatch(r"DATE|TIMESTAMP[\w ]*", self._types[index]):
            return f"coalesce(epoch_us(c{index}::TIMESTAMP)::DOUBLE, 'nan'::DOUBLE)"
        return column.sql(text)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise ValueError(f"{self.name} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


class ArrayTable(Table):
    """A format whose own reader gives arrays. Each of `pieces` holds some rows of every column."""

    def __init__(self, name: str, options: Options, names: Sequence[str], pieces: Iterator[list[NDArray[Any]]]) -> None:
        super().__init__(name, options)
        self._name_columns(names)
        first = next(pieces)
        self._pieces = chain([first], pieces)
        self.sample = [_texts(column[: sample_rows(len(names))]) for column in first]
        self.typed_numbers = {index for index, column in enumerate(first) if column.dtype == np.float64}

    def blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        start = 0
        for piece in self._pieces:
            columns = [
                Cells(piece[index].copy())
                if column.kind == "number" and index in self.typed_numbers
                else Cells.of_text(_texts(piece[index]))
                for index, column in requests
            ]
            yield Block(columns, partial(_row_place, self.name, start))
            start += len(piece[0])


def _letor_table(name: str, path: Path, options: Options) -> Table:
    def columns(data: LetorData) -> list[NDArray[Any]]:
        queries = np.full(len(data.y), None) if data.qid is None else data.qid
        return [data.y, queries, data.docid, *data.X.T]

    width, first_index = options.features or (None, None)
    rows = width and max(_BLOCK_CELLS // width, 1)
    batches = letor_batches(path, rows, n_features=width, first_index=first_index)
    first = next(batches)
    features = [f"feature {first.first_index + index}" for index in range(first.X.shape[1])]
    table = ArrayTable(name, options, ["label", "qid", "docid", *features], map(columns, chain([first], batches)))
    table.roles = {"target": ["label"], "query": ["qid"] * (first.qid is not None), "document": ["docid"]}
    table.features = len(features), first.first_index
    return table


def _is_fann(start: bytes) -> bool:
    match = _FANN.match(start)
    if not match:
        return False
    sizes = int(match[2]), int(match[3])
    return sizes == (len(match[4].split()), len(match[5].split())) != (3, 3) or (
        sizes == (3, 3) and len(start.split()) == 3 + 6 * int(match[1])
    )


def _fann_table(name: str, path: Path, options: Options) -> Table:
    inputs, outputs = read_fann_data(path)
    names = [f"input {index + 1}" for index in range(inputs.shape[1])]
    targets = [f"output {index + 1}" for index in range(outputs.shape[1])]
    columns: list[NDArray[Any]] = list(outputs.T)
    if len(targets) > 1 and np.isin(outputs, (-1, 0, 1)).all() and ((outputs == 1).sum(axis=1) == 1).all():
        targets, columns = ["class"], [np.array(targets, object)[outputs.argmax(axis=1)]]
    table = ArrayTable(name, options, names + targets, iter([[*inputs.T, *columns]]))
    table.roles = {"target": targets}
    return table


def _texts(column: NDArray[Any]) -> list[str]:
    if column.dtype == np.float64:
        return [repr(value).removesuffix(".0") for value in column.tolist()]
    return ["" if value is None else str(value) for value in column.tolist()]


def _row_place(name: str, start: int, row: int) -> str:
    return f"{name}, row {start + row + 1}"
