"""Models in a pickle: each built-in part by its stored name and state, and the user's own objects as they are."""

import copyreg
import inspect
from dataclasses import dataclass
from typing import Any

from ranvier.io.stored import estimators, registry
from ranvier.io.stored.versions import FORMAT_VERSION, newer_format, upgrading
from ranvier.nn.layers.dense import Affine
from ranvier.pickling import Storable, restore

_PLAIN = frozenset({bool, int, float, str, type(None)})


@dataclass(frozen=True, eq=False)
class _Part:
    """Is unpickled as the value that it stands for."""

    reduction: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduction


def reduced(value: Any) -> tuple[Any, ...]:
    """What `__reduce__` gives for a model or a built-in part of one."""
    kind, state = type(value), dict[str, Any]()
    if (name := registry.name_of(kind)) is None:  # the user's subclass of a model
        return copyreg.__newobj__, (kind,), _described(value.__getstate__())  # type: ignore[attr-defined]
    if registry.is_estimator(kind):
        own, parameters = value.__getstate__(), inspect.signature(kind).parameters
        state["parameters"] = {key: own[key] for key in parameters}
        state["fitted"] = {key: part for key, part in own.items() if key not in parameters}
    else:
        state |= registry.take_apart(value, name)[1]
    if isinstance(value, Affine):  # a model file leaves the user's own initializer out
        state["init"] = value.init
    return restore, (FORMAT_VERSION, name, _described(state))


def restored(version: int, name: str, state: dict[str, Any]) -> Any:
    if version > FORMAT_VERSION:
        raise ValueError(newer_format("The pickle", str(version)))
    return upgrading(version, None, _rebuild)(name, state)


def _rebuild(name: str, state: dict[str, Any]) -> Any:
    """Unlike a file, a pickle may hold any attribute of an estimator."""
    if not registry.is_estimator(kind := registry.class_named(name)):
        return registry.rebuild(name, state)
    return estimators.restored(kind, **state)


def _described(value: Any) -> Any:
    """Models within the value reduce themselves, so that two references to one network stay one network."""
    kind = type(value)
    if kind in (tuple, list):
        return value if _PLAIN.issuperset(map(type, value)) else kind(map(_described, value))
    if kind is dict:
        return {key: _described(part) for key, part in value.items()}
    is_part = kind.__module__.startswith("ranvier.") and not isinstance(value, Storable) and registry.name_of(kind)
    return _Part(reduced(value)) if is_part else value
