"""A user's mistake becomes one message and an exit code: 2 for bad usage, and 1 for bad data."""

import errno
import os
import sys
import tempfile
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import typer


class UsageError(Exception):
    """The command line asks for something that cannot be done."""


@contextmanager
def reported() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
            sys.stdout.flush()
        return
    except UsageError as error:
        code, message = 2, str(error)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except OSError as error:
        code, message = 1, f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (ValueError, ArithmeticError, ImportError) as error:
        code, message = 1, str(error)
    except MemoryError as error:
        code, message = 1, str(error) or "There is not enough memory. Use fewer rows or columns."
    except (KeyboardInterrupt, RuntimeError) as error:
        # DuckDB answers Ctrl-C with a RuntimeError.
        if not isinstance(error, KeyboardInterrupt) and "interrupted" not in str(error):
            raise
        say("Interrupted.")
        raise typer.Exit(130) from None
    say(f"Error: {message}")
    raise typer.Exit(code)


def printable(text: object) -> str:
    """Text in which control characters, which could steer a terminal, are spelt out."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in str(text)
    )


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def refuse_data_names(*paths: Path | None) -> None:
    """A model or report under a data file's name is a mix-up of arguments, which could destroy that file."""
    for path in paths:
        if path and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet"):
            raise UsageError(f"{path} is a name for data. End a model's name in .rvn, and a report's in .html.")


def check_paths(inputs: Sequence[Path | None], outputs: Sequence[Path | None]) -> None:
    """Refuse, before any work is done, an input that is absent or an output that cannot be written."""
    read = [path for path in inputs if path and str(path) != "-"]
    if sum(str(path) == "-" for path in inputs) > 1:
        raise UsageError("Only one file can come from standard input.")
    for path in read:
        if not path.exists() or path.is_dir():
            raise UsageError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    taken = [path.stat() for path in read]
    if any(str(path) == "-" for path in inputs):
        with suppress(OSError):
            taken.append(os.fstat(sys.stdin.fileno()))
    written = [path for path in outputs if path]
    for number, path in enumerate(written):
        if str(path) == "-":
            raise UsageError("This output needs a file name, not -.")
        if path.is_file() and any(os.path.samestat(path.stat(), other) for other in taken):
            raise UsageError(f"{path} is an input, and is never written over. Choose another name.")
        if os.path.realpath(path) in map(os.path.realpath, written[:number]):
            raise UsageError(f"{path} is given for two outputs. Choose another name.")
        try:
            if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
                code = errno.EISDIR if path.is_dir() else errno.EACCES
                raise OSError(code, os.strerror(code))
            with suppress(FileNotFoundError):
                path.stat()  # Fails on a loop of links.
            if path.is_file() or not path.exists():
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
