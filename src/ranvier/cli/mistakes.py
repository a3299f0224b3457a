"""A user's mistake becomes one message and an exit code: 2 for bad usage, and 1 for bad data."""

import ast
import os
import re
import shlex
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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
        raise SystemExit(141) from None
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
        raise SystemExit(130) from None
    say(f"Error: {as_options(message)}")
    raise SystemExit(code)


def as_options(message: str) -> str:
    """A message whose advice, as `data.remarks.setting` spells it for Python, names the command's options."""

    def spelt(match: re.Match[str]) -> str:
        with suppress(ValueError, SyntaxError):
            ((name, given),) = ast.literal_eval(match[2]).items()
            option, values = ("--type", [given]) if match[1] == "column_types" else ("--missing", given or [""])
            return " ".join(f"{option} {shlex.quote(f'{name}={value}')}" for value in values)
        return match[0]

    return re.sub(
        r"""(column_types|missing_values)=(\{(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^'"{}])*\})""", spelt, message
    )


def printable(text: object) -> str:
    """Text in which control characters, which could steer a terminal, are spelt out."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in str(text)
    )


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
