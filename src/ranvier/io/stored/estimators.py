"""Estimators in a model file: their parameters, and the attributes that fitting gave them."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cache
from numbers import Integral
from typing import Any, get_type_hints

import numpy as np

from ranvier.io.stored.hints import check_fields
from ranvier.ir.expr import variable
from ranvier.nn import activations, losses

_TRACERS: dict[str, Callable[[Any], object]] = {"activation": activations.get, "loss": losses.get}
# scikit-learn's record of its own version, and requests for routing, which belong to a program and not to a model.
_LEFT_OUT = ("_sklearn_version", "_metadata_request")
_signature = cache(inspect.signature)


def take_apart(estimator: Any) -> dict[str, Any]:
    kind: Any = type(estimator)
    given = {name: getattr(estimator, name) for name in sorted(_signature(kind).parameters)}
    given.pop("memory", None)  # a Pipeline would load pickles from that folder
    parameters = {}
    for name, value in given.items():
        if not _has_function(value):
            parameters[name] = _plain(value)
        elif name in _TRACERS:
            parameters[name] = _TRACERS[name](value)
        else:
            warnings.warn(
                f"{kind.__name__}'s {name} is Python code, which a model file does not hold. Predictions are "
                f"not affected. Set {name} again after loading if you go on training.",
                stacklevel=2,
            )
    fitted = {name: value for name, value in estimator.__getstate__().items() if _is_fitted(kind, name)}
    return {"parameters": parameters, "fitted": fitted}


def rebuild(kind: Any, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """`restored`, for a file, which may hold only what `take_apart` gives."""
    if "memory" in parameters or not all(_is_fitted(kind, name) for name in fitted):
        raise ValueError(f"A {kind.__name__} has a part that no model file holds.")
    if "fitted_" in get_type_hints(kind):
        check_fields(kind, fitted)
    return restored(kind, parameters, fitted)


def restored(kind: Any, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """A parameter that is newer than the stored ones keeps its default."""
    estimator = kind(**parameters)
    estimator.__setstate__(estimator.__getstate__() | fitted)
    return estimator


def check_attributes(model: Any) -> None:
    """Scalers and MLPs keep their state as plain attributes, which a file can set to anything."""
    from ranvier.io.pipelines import scaled, split  # saving a learner must not import scikit-learn

    scalers, estimator = split(model)
    for scaler in scalers:
        if any(name.endswith("_") for name in vars(scaler)):
            scaled(scaler, variable("x"))
    if not isinstance(getattr(estimator, "n_jobs", None), Integral | None):
        raise ValueError(f"n_jobs must be a whole number or None, not {estimator.n_jobs!r:.40}.")
    if hasattr(estimator, "coefs_"):
        outputs = estimator.network_.n_outputs
        if hasattr(estimator, "predict_proba"):
            classes, shapes = estimator.classes_, [(outputs,), (2,)] if outputs == 1 else [(outputs,)]
            if not isinstance(classes, np.ndarray) or classes.shape not in shapes or estimator.n_outputs_ != outputs:
                raise ValueError(f"classes_ and n_outputs_ do not fit the network's {outputs} outputs.")


def _plain(value: Any) -> Any:
    """A parameter may be any mapping or collection, such as a range or a frame's columns."""
    if isinstance(value, str | bytes | tuple | np.ndarray) or not isinstance(value, Collection):
        return value
    return dict(value) if isinstance(value, Mapping) else list(value)


def _is_fitted(kind: type, name: str) -> bool:
    """Whether an attribute of this name is fitted state: not a parameter, a method or a cached property."""
    if name.startswith("__") or name in _LEFT_OUT or name in _signature(kind).parameters:
        return False
    return not hasattr(inspect.getattr_static(kind, name, None), "__get__")


def _has_function(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_function, value))
    return callable(value) and not isinstance(value, activations.Activation)
