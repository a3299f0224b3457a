"""Checks of the names and numbers that users pass, with errors that say what would have been right."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TypeVar

T = TypeVar("T")


def look_up(kind: str, name: object, choices: Mapping[str, T]) -> T:
    """The choice called `name`."""
    if isinstance(name, str) and name.lower() in choices:
        return choices[name.lower()]
    import difflib

    close = difflib.get_close_matches(str(name).lower(), list(choices), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
) -> float:
    """`value` as a finite float within the bounds."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if above < number < below and at_least <= number <= at_most:
            return number
    bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound))
    raise ValueError(f"{name} must be a finite number{wanted and ' ' + wanted}; got {value!r}.")


def check_count(name: str, value: object, at_least: int = 1) -> int:
    """`value` as a whole number that fits the engine's counters."""
    if isinstance(value, Integral) and not isinstance(value, bool) and at_least <= int(value) < 2**62:
        return int(value)
    raise ValueError(f"{name} must be a whole number, at least {at_least}; got {value!r}.")
