"""The closed set of classes that a model file may name, and how each is taken apart and made again.

A class is imported when a file names it, so that loading a model to predict does not wait for what trains one.
"""

import inspect
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ranvier.io.stored import graphs, hints
from ranvier.io.stored.networks import rebuild_network
from ranvier.ir.formula import Formula
from ranvier.nn.layers import Layer
from ranvier.nn.layers.base import TracedLayer
from ranvier.nn.layers.dense import Affine

# Stored names are for ever: a class that moves changes its module here, and one that is renamed keeps an alias.
_NAMES_BY_MODULE = {
    "numpy.random": "Generator RandomState",
    "ranvier": """Dense History LayerNorm LBFGS LevenbergMarquardt Lookup MLPClassifier MLPRegressor Monotone Network
        Parallel PreferenceModel RadialBasis Residual SurrogateRegressor TabularClassifier TabularRanker
        TabularRegressor Trainer Weights""",
    "ranvier.data.categories": "Vocabulary",
    "ranvier.data.dates": "DateFormat",
    "ranvier.data.encoding": "Encoding",
    "ranvier.data.numbers": "NumberFormat",
    "ranvier.data.reading": "Column Reading",
    "ranvier.data.steps": "Binned CalendarDay Coded Cycle Effect Missing Scaled",
    "ranvier.data.words": "Words",
    "ranvier.estimators.preference.fitted": "Answers FittedPreference",
    "ranvier.estimators.preference.items": "Items",
    "ranvier.estimators.preference.rankings": "Rankings",
    "ranvier.estimators.surrogate.covariance": "Covariance Design",
    "ranvier.estimators.surrogate.fitted": "FittedSurrogate",
    "ranvier.estimators.surrogate.layered": "LastLayer",
    "ranvier.estimators.surrogate.mixture": "Component Mixture",
    "ranvier.estimators.surrogate.process": "Process",
    "ranvier.estimators.tabular.fitted": "Bag FitReport Fitted FittedClassifier FittedRegressor LearningCurve",
    "ranvier.estimators.tabular.head": "Head",
    "ranvier.estimators.tabular.ranges": "Calibration Ranges TrainingRange",
    "ranvier.ir.formula": "Graph",
    "ranvier.nn.layers.base": "TracedLayer",
    "sklearn.pipeline": "Pipeline",
    "sklearn.preprocessing": "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
#: The stored names of classes that are called otherwise in the code.
_STORED_NAMES = {"Formula": "Graph"}
_CLASS_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}
#: Where each family's built-in formulas are. One is stored under both names, such as "Activation.ReLU".
_FAMILIES = {
    "Activation": "nn.activations",
    "Initializer": "nn.initializers",
    "Loss": "nn.losses nn.ranking io.stored.traced",
    "Optimizer": "nn.optimizers nn.classic_rules io.stored.traced",
    "Schedule": "nn.schedules io.stored.traced",
}
#: A learner has its estimator's parameters and fitted value, and is stored as that estimator.
_LEARNERS = {"ClassifierLearner": "TabularClassifier", "RegressorLearner": "TabularRegressor"}
_RANDOM, _BIT_GENERATORS = ("RandomState", "Generator"), ("MT19937", "PCG64", "PCG64DXSM")


def check_model(model: object) -> None:
    """Refuse, by name, what is not a whole model of Ranvier's."""
    if name_of(type(model)) in ("Network", "Trainer") or is_learner(type(model)):
        return
    from ranvier.io import pipelines

    last = pipelines.split(model)[1]
    if not (is_estimator(type(last)) and name_of(type(last)) and _HOMES[type(last).__name__] == "ranvier"):
        raise TypeError(
            f"{type(last).__name__} is not one of Ranvier's models. Pass a Network, a Trainer, one of its "
            "estimators (not a subclass), or a Pipeline of affine scalers that ends in one."
        )


def check_loaded(model: Any) -> None:
    """`check_model`, and the parts that no constructor checks, which would otherwise fail only once they are used."""
    check_model(model)
    if (name := name_of(type(model))) == "Trainer":
        from ranvier.io.stored import trainers

        trainers.check_attributes(model)
    elif name != "Network":
        from ranvier.io.stored import estimators

        estimators.check_attributes(model)


def has_identity(name: str) -> bool:
    """Whether two references to a value of this class must still be one object after loading."""
    return name in ("Network", "Trainer", *_RANDOM)


def record_name(kind: type) -> str | None:
    """The stored name of a class whose state is just its fields."""
    return name_of(kind) if is_dataclass(kind) and not issubclass(kind, Layer) else None


def take_apart(value: Any, place: str) -> tuple[str, dict[str, Any]]:
    name = name_of(type(value))
    if name is None:
        from ranvier.io.stored.traced import traced

        return take_apart(traced(value, place), place)
    if isinstance(value, Formula):
        return name, graphs.graph_state(value)
    if isinstance(value, Layer):
        return name, _layer_state(value)
    if name == "RandomState":
        return name, dict(value.get_state(legacy=False))
    if name == "Generator":
        return name, dict(value.bit_generator.state)
    if is_estimator(type(value)):
        from ranvier.io.stored import estimators

        return name, estimators.take_apart(value)
    if is_dataclass(value):
        return name, {
            field.name: getattr(value, field.name) for field in fields(value) if field.metadata.get("stored", True)
        }
    return name, value.__getstate__()


def rebuild(name: str, state: dict[str, Any]) -> Any:
    kind = class_named(name)
    if name == "Graph":
        return graphs.rebuild_graph(**state)
    if name == "Network":
        return rebuild_network(**state)
    if name == "Trainer":
        from ranvier.io.stored import trainers

        return trainers.rebuild(**state)
    if name in _RANDOM:
        return _random(kind, state)
    if is_estimator(kind):
        from ranvier.io.stored import estimators

        return estimators.rebuild(kind, **state)
    if kind is TracedLayer or not issubclass(kind, Layer):  # any other layer checks its own arguments
        hints.check_fields(kind, state)
    value = kind(**state)
    if "traced" in state and kind is not TracedLayer:
        from ranvier.io.stored.traced import check_traced

        check_traced(value)
    return value


@cache
def class_named(name: str) -> type:
    if name in _HOMES:
        kind: type = getattr(import_module(_HOMES[name]), _CLASS_NAMES.get(name, name))
        return kind
    for kind in formulas(name.partition(".")[0]):
        if _formula_name(kind) == name:
            return kind
    raise ValueError(f"This release has no class called {name!r:.40}.")


def formulas(*families: str) -> Iterator[type]:
    """The built-in formulas of these families."""
    for family in families:
        for module in _FAMILIES.get(family, "").split():
            kinds = (each for each in vars(import_module(f"ranvier.{module}")).values() if isinstance(each, type))
            yield from (kind for kind in kinds if _formula_name(kind) == f"{family}.{kind.__name__}")


def name_of(kind: type) -> str | None:
    if is_learner(kind):
        return _LEARNERS[kind.__name__]
    name = _STORED_NAMES.get(kind.__name__, kind.__name__)
    return name if name in _HOMES and class_named(name) is kind else _formula_name(kind)


def _formula_name(kind: type) -> str | None:
    if not (kind.__module__.startswith("ranvier.") and vars(kind).get("__final__")):
        return None
    return next((f"{base.__name__}.{kind.__name__}" for base in kind.__mro__ if base.__name__ in _FAMILIES), None)


def is_estimator(kind: type) -> bool:
    return hasattr(kind, "get_params") or is_learner(kind)


def is_learner(kind: type) -> bool:
    return kind.__name__ in _LEARNERS and kind.__module__.startswith("ranvier.")


def _layer_state(layer: Layer) -> dict[str, Any]:
    state = {name: getattr(layer, name) for name in inspect.signature(type(layer)).parameters}
    if not isinstance(layer, Affine):
        return state
    # The user's own initializer is code, and has done its work by now.
    init = layer.init if _formula_name(type(layer.init)) else None
    return state | {"init": init, "rate": tuple(layer.rate), "decay": tuple(layer.decay)}


def _random(kind: type, state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"A model file holds these random generators only: {', '.join(_BIT_GENERATORS)}.")
    # NumPy takes the twister's place in its table on trust.
    if not 0 <= state["state"].get("pos", 0) <= 624:
        raise ValueError("A random generator's place lies outside its state.")
    random = kind(getattr(np.random, state["bit_generator"])(0))
    if isinstance(random, np.random.RandomState):
        random.set_state(state)
    else:
        random.bit_generator.state = state
    return random
