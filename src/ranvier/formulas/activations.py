"""Activations. Each is one formula of the weighted sum `z`; its derivative is derived."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.formulas import ops
from ranvier.formulas.arguments import check_number, look_up
from ranvier.formulas.calculus import couples_units, gradient
from ranvier.formulas.expr import Expr, as_number, variable
from ranvier.formulas.graph import Graph, Node

ActivationLike: TypeAlias = "str | Activation | Callable[[Expr], Any] | Sequence[ActivationLike]"


@dataclass(frozen=True)
class Activation(ABC):
    """Callable on arrays, and on expressions inside other formulas."""

    def __post_init__(self) -> None:
        for parameter in fields(self):
            if parameter.type is float:
                check_number(f"{type(self).__name__}'s {parameter.name}", getattr(self, parameter.name))

    @abstractmethod
    def formula(self, z: Expr) -> Expr: ...

    @property
    def graph(self) -> Graph:
        """The formula as plain data, over the variable `z`."""
        return Graph.of(self.formula(variable("z")))

    def __call__(self, z: ArrayLike | Expr) -> Any:
        if isinstance(z, Expr):
            return self.formula(z)
        return self.graph.evaluate({"z": np.asarray(z)})[0][()]

    def derivative(self, z: ArrayLike) -> NDArray[np.floating]:
        """Each unit's slope by its own sum. For softmax, that is the diagonal of the Jacobian."""
        symbol, sums = variable("z"), np.asarray(z)
        output = self.formula(symbol)
        slopes: NDArray[np.floating]
        if couples_units(output):
            pullback = Graph.of(gradient(output, symbol, variable("seed")))
            seed = np.eye(sums.shape[-1], dtype=np.float32)
            (jacobian,) = pullback.evaluate({"z": sums[..., None, :], "seed": seed})
            slopes = np.diagonal(jacobian, axis1=-2, axis2=-1).copy()
        else:
            slopes = Graph.of(gradient(output, symbol)).evaluate({"z": sums})[0][()]
        return slopes


@final
@dataclass(frozen=True)
class Identity(Activation):
    slope: float = 1.0

    def formula(self, z: Expr) -> Expr:
        return self.slope * z


@final
class ReLU(Activation):
    def formula(self, z: Expr) -> Expr:
        return ops.maximum(z, 0)


@final
@dataclass(frozen=True)
class LeakyReLU(Activation):
    negative_slope: float = 0.01

    def formula(self, z: Expr) -> Expr:
        return ops.where(z > 0, z, self.negative_slope * z)


@final
@dataclass(frozen=True)
class Sigmoid(Activation):
    slope: float = 1.0

    def formula(self, z: Expr) -> Expr:
        return ops.sigmoid(self.slope * z)


@final
@dataclass(frozen=True)
class Tanh(Activation):
    slope: float = 1.0
    amplitude: float = 1.0

    def formula(self, z: Expr) -> Expr:
        return self.amplitude * ops.tanh(self.slope * z)


@final
class Softmax(Activation):
    def formula(self, z: Expr) -> Expr:
        return ops.softmax(z)


@final
@dataclass(frozen=True)
class ELU(Activation):
    alpha: float = 1.0

    def formula(self, z: Expr) -> Expr:
        return ops.where(z > 0, z, self.alpha * ops.expm1(z))


@final
class SELU(Activation):
    def formula(self, z: Expr) -> Expr:
        return 1.0507009873554805 * ELU(1.6732632423543772).formula(z)


@final
class GELU(Activation):
    def formula(self, z: Expr) -> Expr:
        return z * (0.5 + 0.5 * ops.erf(z * math.sqrt(0.5)))


@final
class SiLU(Activation):
    def formula(self, z: Expr) -> Expr:
        return z * ops.sigmoid(z)


@final
class Mish(Activation):
    def formula(self, z: Expr) -> Expr:
        # tanh(softplus(z)) is a ratio of polynomials in exp(z), and rounds to 1 from z = 20 on.
        power = ops.exp(ops.minimum(z, 20))
        rise = power * (power + 2)
        rest = 1 / (rise + 2)
        return z * ops.with_slope(rise * rest, z, ops.where(z < 20, 4 * power * (power + 1) * rest * rest, 0))


@final
class Softplus(Activation):
    def formula(self, z: Expr) -> Expr:
        return ops.softplus(z)


@final
class Exp(Activation):
    def formula(self, z: Expr) -> Expr:
        return ops.exp(z)


@final
@dataclass(frozen=True)
class Custom(Activation):
    """The user's own function, traced into data so that it compiles, pickles and saves like the rest."""

    traced: Graph = field(repr=False)
    name: str = "custom"

    def formula(self, z: Expr) -> Expr:
        return self.traced.substitute(z=z)[0]


@final
@dataclass(frozen=True)
class PerNeuron(Activation):
    """One activation for each unit of a layer."""

    members: tuple[Activation, ...]

    def formula(self, z: Expr) -> Expr:
        # Members that differ only in their constants share one formula, with the constants given per unit.
        families: dict[Graph, dict[int, Graph]] = {}
        graphs = {member: member.graph for member in set(self.members)}
        for unit, member in enumerate(self.members):
            graph = graphs[member]
            nodes = tuple(Node("constant") if node.op == "constant" else node for node in graph.nodes)
            families.setdefault(graph._replace(nodes=nodes), {})[unit] = graph
        units = range(len(self.members))
        result = None
        for family in families.values():
            example = next(iter(family.values()))
            columns = zip(*(family.get(unit, example).nodes for unit in units), strict=True)
            nodes = tuple(
                column[0] if len(set(column)) == 1 else Node("per_unit", value=tuple(n.value for n in column))
                for column in columns
            )
            (output,) = example._replace(nodes=nodes).substitute(z=z)
            is_member = ops.per_unit(unit in family for unit in units) > 0
            result = output if result is None else ops.where(is_member, output, result)
        return as_number(result)


NAMED: dict[str, Activation] = {
    "identity": Identity(),
    "linear": Identity(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "sigmoid": Sigmoid(),
    "logistic": Sigmoid(),
    "tanh": Tanh(),
    "softmax": Softmax(),
    "elu": ELU(),
    "selu": SELU(),
    "gelu": GELU(),
    "silu": SiLU(),
    "mish": Mish(),
    "softplus": Softplus(),
    "exp": Exp(),
}


def get(activation: ActivationLike) -> Activation:
    """The activation for a name, an instance, the user's function, or a list with one of these per unit."""
    if isinstance(activation, Activation):
        return activation if type(activation).__module__ == __name__ else _trace(activation)
    if isinstance(activation, type):
        raise TypeError(f"Pass an instance, {activation.__name__}(), and not the class itself.")
    if callable(activation):
        return _trace(activation)
    if isinstance(activation, list | tuple) and activation:
        members = tuple(map(get, activation))
        if any(couples_units(member.formula(variable("z"))) for member in set(members)):
            raise ValueError("Softmax and its like span a whole layer, so one neuron cannot have them.")
        return PerNeuron(members)
    return look_up("activation", activation, NAMED)


def __getattr__(name: str) -> Activation:
    """Make `rv.activations.relu` the activation of that name."""
    if name in NAMED:
        return NAMED[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _trace(function: Callable[[Expr], Any]) -> Custom:
    name = getattr(function, "__name__", type(function).__name__)
    return Custom(Graph.of(function(variable("z"))), "custom" if name == "<lambda>" else name)
