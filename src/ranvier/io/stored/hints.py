"""Checking a stored value against the annotation of the field that it is meant for."""

from collections.abc import Callable, Mapping
from functools import cache
from numbers import Integral, Real
from operator import call
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

Test = Callable[[Any], bool]

_STAND_INS: dict[object, Any] = {bool: Integral | np.bool_, int: Integral, float: Real}


def check_fields(kind: type, state: Mapping[str, Any]) -> None:
    tests = _field_tests(kind)
    for name, value in state.items():
        if name not in tests:
            raise ValueError(f"{kind.__name__} has no part called {name!r:.40}.")
        if not tests[name](value):
            raise ValueError(f"{kind.__name__}'s {name} cannot be this {type(value).__name__}.")


@cache
def _field_tests(kind: type) -> dict[str, Test]:
    return {name: _test(hint) for name, hint in get_type_hints(kind).items()}


def _test(hint: Any) -> Test:
    """Whether a value fits the hint. A wide model has thousands of values for each, so the hint is read only once."""
    if hint is Any:
        return lambda _: True
    origin, parts = get_origin(hint), get_args(hint)
    if origin is None:
        return lambda value: type(value) is hint or isinstance(value, _STAND_INS.get(hint, hint))
    if hasattr(origin, "__value__"):  # made by a `type` statement, as the NDArray of later NumPy releases is
        return _test(origin.__value__[parts])
    if origin is Literal:
        return lambda value: isinstance(value, str | int) and value in parts
    if origin is np.ndarray:
        (element,) = get_args(parts[1])
        kind = object if element is Any else get_origin(element) or element
        return lambda value: isinstance(value, np.ndarray) and issubclass(value.dtype.type, kind)
    tests = [_test(part) for part in parts]
    if origin in (Union, UnionType):
        return lambda value: type(value) in parts or any(test(value) for test in tests)
    if origin is dict:
        return lambda value: (
            isinstance(value, dict) and all(map(tests[0], value)) and all(map(tests[1], value.values()))
        )
    if origin is tuple and parts[-1] is not Ellipsis:
        return lambda value: isinstance(value, tuple) and len(value) == len(tests) and all(map(call, tests, value))
    return lambda value: isinstance(value, origin) and all(map(tests[0], value))
