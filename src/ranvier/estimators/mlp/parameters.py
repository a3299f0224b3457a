"""The values that each parameter may take, and what they mean to a `Trainer`."""

import math
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.metrics import get_scorer_names

from ranvier.arguments import MAX_COUNT
from ranvier.estimators.mlp.state import MLPState
from ranvier.nn import activations
from ranvier.nn.optimizers import SGD, Adam, Optimizer
from ranvier.training.lbfgs import LBFGS
from ranvier.training.levenberg_marquardt import LevenbergMarquardt
from ranvier.training.solver import Solver

_AUTO_BATCH = 200


class InvalidParameterError(ValueError, TypeError):
    """Both kinds of error, as scikit-learn's own is."""


class Allowed(NamedTuple):
    """A set of values: its description in scikit-learn's words, and the test for a member."""

    words: str
    admits: Callable[[Any], bool]


AllowedValues: TypeAlias = Mapping[str, list[Allowed]]


def named(*names: str) -> Allowed:
    return Allowed(f"a str among {{{', '.join(map(repr, names))}}}", lambda x: isinstance(x, str) and x in names)


def instance(kind: type) -> Allowed:
    return Allowed(f"an instance of {kind.__name__!r}", lambda x: isinstance(x, kind))


def real(interval: str, admits: Callable[[Any], bool]) -> Allowed:
    return Allowed(f"a float in the range {interval}", lambda x: isinstance(x, Real) and admits(x))


def _whole(interval: str, admits: Callable[[Any], bool]) -> Allowed:
    return Allowed(f"an int in the range {interval}", lambda x: isinstance(x, Integral) and admits(x))


NONE, CALLABLE = Allowed("None", lambda x: x is None), Allowed("a callable", callable)
ARRAY = Allowed("an array-like", lambda x: (hasattr(x, "__len__") or hasattr(x, "__array__")) and not np.isscalar(x))
_BOOLEAN = Allowed("an instance of 'bool'", lambda x: isinstance(x, bool | np.bool_))
_COUNT = _whole("[1, inf)", lambda x: x >= 1)
_POSITIVE = real("(0.0, inf)", lambda x: 0 < x < math.inf)
_SHARE = real("[0.0, 1.0)", lambda x: 0 <= x < 1)

SHARED: AllowedValues = {
    "hidden_layer_sizes": [ARRAY, _COUNT],
    "activation": [named(*activations.NAMED), CALLABLE],
    "solver": [named("adam", "sgd", "lbfgs"), instance(Optimizer), instance(Solver)],
    "batch_size": [named("auto"), _COUNT],
    "learning_rate": [named("constant", "invscaling", "adaptive")],
    "momentum": [real("[0.0, 1.0]", lambda x: 0 <= x <= 1)],
    "n_iter_no_change": [_COUNT, Allowed("inf", lambda x: isinstance(x, Real) and x == math.inf)],
    "random_state": [NONE, _whole("[0, 4294967295]", lambda x: 0 <= x < 2**32), instance(np.random.RandomState)],
    "verbose": [_BOOLEAN, _whole("[0, inf)", lambda x: x >= 0)],
    "scoring": [NONE, named("loss", *get_scorer_names()), CALLABLE],
    "time_limit": [NONE, _POSITIVE],
    "precision": [NONE, named("bfloat16")],
    "n_threads": [NONE, _COUNT, Allowed("-1", lambda x: isinstance(x, Integral) and x == -1)],
    **{name: [_COUNT] for name in ("max_iter", "max_fun")},
    **{name: [_POSITIVE] for name in ("learning_rate_init", "epsilon")},
    **{name: [real("[0.0, inf)", lambda x: 0 <= x < math.inf)] for name in ("alpha", "power_t", "tol")},
    **{name: [_SHARE] for name in ("validation_fraction", "beta_1", "beta_2", "dropout")},
    **{name: [_BOOLEAN] for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping")},
}


def check_parameters(mlp: MLPState, constraints: AllowedValues) -> None:
    for name, sets in constraints.items():
        value = getattr(mlp, name)
        if not any(allowed.admits(value) for allowed in sets):
            wanted = " or ".join(allowed.words for allowed in sets)
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(mlp).__name__} must be {wanted}. Got {value!r} instead."
            )


def hidden_widths(mlp: MLPState) -> list[int]:
    sizes = mlp.hidden_layer_sizes
    widths = list(sizes) if np.iterable(sizes) else [sizes]
    if not all(isinstance(width, Integral) for width in widths):
        raise TypeError(f"hidden_layer_sizes must be whole numbers, got {widths}.")
    if min(widths, default=1) <= 0:
        raise ValueError(f"hidden_layer_sizes must be > 0, got {widths}.")
    return list(map(int, widths))


def batch_rows(mlp: MLPState, rows: int) -> int:
    if isinstance(mlp.batch_size, str):
        return min(_AUTO_BATCH, rows)
    if mlp.batch_size > rows:
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped", stacklevel=2
        )
    return min(mlp.batch_size, rows)


def make_optimizer(mlp: MLPState) -> Optimizer | Solver:
    if isinstance(mlp.solver, Optimizer | Solver):
        return mlp.solver
    rate = float(mlp.learning_rate_init)
    if mlp.solver == "adam":
        return Adam(rate, float(mlp.beta_1), float(mlp.beta_2), float(mlp.epsilon), raw_epsilon=True)
    if mlp.solver == "sgd":
        return SGD(rate, float(mlp.momentum), bool(mlp.nesterovs_momentum))
    if mlp.solver == "lm":
        return LevenbergMarquardt()
    return LBFGS(float(mlp.tol), max_evaluations=min(int(mlp.max_fun), MAX_COUNT))
