"""The DuckDB connection that parses and writes tables."""

import os
from functools import cache
from threading import Lock

import duckdb

#: For each process, so that threads wait for the connection that one of them is making.
_locks: dict[int, Lock] = {}


def cursor() -> duckdb.DuckDBPyConnection:
    """A connection for one thread, which does its work on that thread."""
    with _locks.setdefault(process := os.getpid(), Lock()):
        return _database(process).cursor()


@cache
def _database(process: int) -> duckdb.DuckDBPyConnection:
    """One per process, since a connection does not survive a fork."""
    database = duckdb.connect(
        config={
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    # The search for common subexpressions is quadratic in the columns. Pushing types into the scan
    # turns TRY_CAST into a cast that fails.
    database.execute("SET GLOBAL disabled_optimizers = 'common_subexpressions,type_pushdown'")
    return database


def literal(text: object) -> str:
    """Text as an SQL string."""
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


def path_literal(path: object) -> str:
    """A path as an SQL string that names that file alone: DuckDB takes `a[1].csv` for a pattern."""
    return literal("".join(f"[{letter}]" if letter in "*?[" else letter for letter in str(path)))
