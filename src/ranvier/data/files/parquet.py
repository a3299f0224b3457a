"""Parquet files, whose numbers, dates and durations are taken as they are stored; and JSON, by way of Parquet."""

import base64
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

import duckdb

from ranvier.data.cells import Storage
from ranvier.data.files.database import cursor, literal, path_literal
from ranvier.data.files.querying import Wanted, in_parallel, query_cells, value_sql
from ranvier.data.files.source import Block, FileOptions, Request, TableFile, sample_rows
from ranvier.data.files.temporary import naming_the_folder, staged
from ranvier.data.numbers import STORED_UNIT

_STORAGES: dict[Storage, str] = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(\d+,\d+\)",
    "date": r"DATE|TIMESTAMP[\w ]*",
    "duration": r"INTERVAL|TIME(_NS| WITH TIME ZONE)?",
}
#: The numbers of two types in Arrow's schema.
_TIMESTAMP, _DURATION = 10, 18


class ParquetFile(TableFile):
    def __init__(self, name: str, path: Path, options: FileOptions) -> None:
        super().__init__(name, options)
        file = path_literal(path.resolve())
        with _errors(name, "Parquet"), cursor() as connection:
            described = connection.execute(f"DESCRIBE FROM read_parquet({file}, hive_partitioning=false)").fetchall()
            self._name_columns([column[0] for column in described])
            cells = [f"c{index}" for index in range(len(described))]
            self._source = f"read_parquet({file}, hive_partitioning=false) AS file({', '.join(cells)})"
            schemas = f"SELECT value FROM parquet_kv_metadata({file}) WHERE key = 'ARROW:schema'"
            self._ticks, zones = _arrow_types(*(connection.execute(schemas).fetchone() or [b""]))
            self._types = [column[1] for column in described]
            self._zones = [
                zones.get(i, "UTC") * bool(re.search("STAMPTZ|STAMP.*ZONE", kind)) for i, kind in enumerate(self._types)
            ]
            self._ticks = {
                index: unit for index, unit in self._ticks.items() if self._types[index : index + 1] == ["BIGINT"]
            }
            self._rows = connection.execute(f"SELECT count(*) FROM {self._source}").fetchall()[0][0]
            groups = f"SELECT max(row_group_num_rows) FROM parquet_metadata({file})"
            self._group = connection.execute(groups).fetchall()[0][0] or 1
            head = f"SELECT coalesce(COLUMNS(*)::VARCHAR, '') FROM {self._source} LIMIT ?"
            rows = connection.execute(head, [sample_rows(len(described))]).fetchall()
        self.sample = [[row[index] for row in rows] for index in range(len(described))]
        for storage, types in _STORAGES.items():
            self.storages |= {index: storage for index, kind in enumerate(self._types) if re.fullmatch(types, kind)}
        self.typed_numbers = {index for index, storage in self.storages.items() if storage == "number"}
        self.storages |= dict.fromkeys(self._ticks, "duration")

    def _blocks(self, requests: Sequence[Request]) -> Iterator[Block]:
        wanted, storages = zip(*map(self._wanted, requests), strict=True)
        step = max(self.options.block_size // 4 // len(requests), 2048)
        # Whole row groups where they fit, so that none is decoded twice.
        step -= step % self._group if step > self._group else 0

        def block(start: int) -> Block:
            rows = f"file_row_number >= {start} AND file_row_number < {start + step}"
            with _errors(self.name, "Parquet"):
                columns = query_cells(f"{self._source} WHERE {rows}", wanted, min(step, self._rows))
            for place, (index, _) in enumerate(requests):
                if storages[place]:
                    columns[place] = replace(columns[place], storage=storages[place], zone=self._zones[index])
            return Block(columns, partial(self._row_place, start))

        return in_parallel(block, range(0, self._rows, step))

    def _wanted(self, request: Request) -> tuple[Wanted, Storage | None]:
        """How to fetch a column, and its storage if it comes typed."""
        index, format = request
        cell, storage, ticks = f"c{index}", self.storages.get(index), self._ticks.get(index)
        if ticks and getattr(format, "unit", "") == STORED_UNIT:
            storage, ticks = "number", None
        text = f"to_microseconds(({cell} * (1e6 / {ticks}))::BIGINT)" if ticks else cell
        if format is None or storage is None or not format.takes(storage):
            return Wanted(f"{text}::VARCHAR", partial(value_sql, format), self.sample[index]), None
        moment = f"{cell}::TIMESTAMP" if storage == "date" else cell
        value = f"{cell}::DOUBLE / {ticks or 1}" if ticks or storage == "number" else f"epoch({moment})"
        return Wanted(cell, lambda _: f"coalesce({value}, 'nan'::DOUBLE)"), storage


def json_file(
    name: str, text: Callable[[], AbstractContextManager[TextIO]], options: FileOptions, folder: Path
) -> TableFile:
    """Records, one a line or in one array. Their values are taken as text, since DuckDB would guess at dates."""
    with text() as file:
        source = path_literal(
            staged(folder / "records", (part.encode() for part in iter(partial(file.read, 1 << 20), "")))
        )
    with _errors(name, "JSON records"), naming_the_folder(duckdb.IOException), cursor() as connection:
        read = f"read_json({source}, records=true, hive_partitioning=false"
        found = connection.execute(f"DESCRIBE FROM {read}, sample_size=-1, map_inference_threshold=-1)").fetchall()
        columns = ", ".join(f"{literal(column[0])}: 'VARCHAR'" for column in found)
        connection.execute(
            f"COPY (FROM {read}, columns={{{columns}}})) TO {literal(folder / 'table')} (FORMAT parquet)"
        )
    nested = [column[0] for column in found if column[1].endswith(("]", ")"))]
    if len(nested) == len(found):
        raise ValueError(f"{name} holds nested JSON. Give flat records, one a line or in one array.")
    table = ParquetFile(name, folder / "table", options)
    table.typed_numbers = {index for index, column in enumerate(found) if re.fullmatch(_STORAGES["number"], column[1])}
    table.notes += [f"Nested values are taken as text, in {', '.join(map(repr, nested[:5]))}"] * bool(nested)
    return table


@contextmanager
def _errors(name: str, format: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        cause = re.sub(r' in file "[^"]*",?', "", str(error).splitlines()[0])
        raise ValueError(f"{name} cannot be read as {format}: {cause}") from None


def _arrow_types(encoded: bytes) -> tuple[dict[int, int], dict[int, str]]:
    """Each duration's ticks in a second, and each timestamp's zone.

    Parquet has neither. Arrow keeps them in a schema of its own, a FlatBuffer, which DuckDB passes over.
    """

    def number(at: int, code: str = "I") -> int:
        return int(struct.unpack_from(f"<{code}", data, at)[0])

    def field(table: int, slot: int) -> int:
        """Where a table's field lies, or 0 if it has its default."""
        slots = table - number(table, "i")
        offset = number(slots + 4 + 2 * slot, "H") if 4 + 2 * slot < number(slots, "H") else 0
        return offset and table + offset

    def target(at: int) -> int:
        return at + number(at)

    ticks, zones = {}, {}
    with suppress(ValueError, struct.error):
        data = base64.b64decode(encoded)[8:]
        columns = target(field(target(field(target(0), 2)), 1))
        for index in range(number(columns)):
            column = target(columns + 4 + 4 * index)
            kind, details = number(field(column, 2), "B"), target(field(column, 3))
            if kind == _DURATION:
                ticks[index] = 1000 ** (min(number(at, "H"), 3) if (at := field(details, 0)) else 1)
            elif kind == _TIMESTAMP and (at := field(details, 1)):
                zones[index] = data[target(at) + 4 :][: number(target(at))].decode()
    return ticks, zones
