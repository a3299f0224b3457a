"""Starting a library on a second thread, so that Python and native code do not wait for each other."""

from collections.abc import Callable
from contextlib import suppress
from threading import Thread


def ahead(start: Callable[[], object]) -> None:
    """Call a function that keeps its result, and that the command will call later. That call reports any error."""

    def run() -> None:
        with suppress(Exception):
            start()

    Thread(target=run, name="ranvier-ahead").start()


def connect_ahead() -> None:
    """Call this before a command's other imports, which then hide the time that DuckDB takes to connect."""
    from ranvier.data.files.database import cursor

    ahead(cursor)
