"""Layers that apply an activation to an affine map of their input."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.arguments import check_count, check_number
from ranvier.arrays import Array
from ranvier.ir import building, ops
from ranvier.ir.expr import variable
from ranvier.ir.formula import Formula, is_built_in
from ranvier.ir.graph import Node, Noise
from ranvier.ir.tracing import trace
from ranvier.nn import activations, initializers
from ranvier.nn.activations import Activation, ActivationLike
from ranvier.nn.initializers import Initializer
from ranvier.nn.layers.base import Built, Layer, Leaf, OutputBranch, Scope

#: Positions in a table are passed as float32, which holds whole numbers exactly up to here.
MAX_TABLE_SIZE = 1 << 24
_MASKED = Formula.of(ops.where(variable("x1") > 0, variable("x0"), 0))


class Factors(NamedTuple):
    """One multiplier for each kind of parameter in a layer, as its `rate` or its `decay`.

    Examples
    --------
    >>> rv.Dense(8, rate=rv.Factors(weights=1, biases=0, scales=1)).rate.biases
    0.0
    """

    weights: float
    biases: float
    scales: float


class Affine(Layer):
    """`activation(inputs @ weights + biases)`. A subclass says what the inputs and the weights are."""

    units: int
    activation: Activation
    init: Initializer
    dropout: float
    bias: bool
    rate: Factors
    decay: Factors
    sparse: bool
    mask: NDArray[np.bool_] | None = None

    def __init__(
        self, units: int, activation: ActivationLike, init: str | Initializer | None, dropout: float, bias: bool,
        frozen: bool, rate: float | Factors, decay: float | Factors, sparse: bool,
    ) -> None:  # fmt: skip
        formula = activations.get(activation)
        vars(self).update(
            units=check_count("units", units),
            activation=formula,
            init=initializers.get(init, formula),
            dropout=check_number("dropout", dropout, at_least=0, below=1),
            bias=bool(bias),
            frozen=bool(frozen),
            rate=_factors("rate", rate if isinstance(rate, Sequence) else (rate, rate, rate)),
            decay=_factors("decay", decay if isinstance(decay, Sequence) else (decay, 0, 0)),
            sparse=bool(sparse),
        )
        if isinstance(formula, activations.PerNeuron) and len(formula.members) != units:
            raise ValueError(f"A layer of {units} units needs {units} activations, not {len(formula.members)}.")
        formula.as_formula.check_units(units, formula)

    def build(self, x: Node, scope: Scope) -> Built:
        leaf = scope.add_leaf(self, x)
        z = leaf.pre_activation = self._pre_activation(x, scope, leaf)
        formula, operands = self.activation.as_formula, {"z": z}
        if self.dropout and scope.is_training:
            formula, operands["noise"] = (
                _with_dropout(formula, self.dropout),
                Noise((), z.width, z.dtype, len(scope.leaves)),
            )
        leaf.output = building.per_example(trace(formula, operands, width=self.units))
        return Built(leaf.output, (OutputBranch(z, self.activation),), self, self.dropout > 0)

    def initialize(self, random: "np.random.Generator", arrays: Mapping[str, Array], n_inputs: int) -> None:
        weights, biases = self.init.draw(random, *arrays["weights"].shape)
        values = {"weights": weights if self.mask is None else weights * self.mask, "biases": biases, "scales": 1}
        for name, array in arrays.items():
            array[...] = values[name]

    def structural_key(self) -> Hashable | None:
        parts = self, self.init, self.activation, *getattr(self.activation, "members", ())
        key: Hashable = type(self).__name__, *vars(self).items()
        return key if self.mask is None and all(map(is_built_in, parts)) else None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A layer cannot be changed. Make a new one with another {name}.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.units}, {self.activation!r})"

    def _pre_activation(self, x: Node, scope: Scope, leaf: Leaf) -> Node:
        raise NotImplementedError

    def _declare(self, fan_in: int, scope: Scope, leaf: Leaf) -> tuple[Node, Node | None]:
        """The weights, with any mask applied, and the biases."""
        shape, rate, decay = (fan_in, self.units), self.rate, self.decay
        if self.mask is not None and self.mask.shape != shape:
            raise ValueError(f"Layer {leaf.path} has weights of shape {shape}, but a mask of shape {self.mask.shape}.")
        mask = None if self.mask is None else building.constant(self.mask, scope.dtype)
        weights = scope.add_parameter(
            leaf, "weights", shape, rate.weights, decay.weights, is_penalised=True, mask=mask, is_lazy=self.sparse
        )
        biases = scope.add_parameter(leaf, "biases", (self.units,), rate.biases, decay.biases) if self.bias else None
        return building.elementwise(_MASKED, (weights, mask), width=self.units) if mask else weights, biases


@final
class Dense(Affine):
    """A layer whose units each see every unit of the layer before.

    Parameters
    ----------
    units : int
    activation : str, Activation, callable or list of these, default="identity"
        A name, an instance, your own formula of `z`, or a list with one of these for each unit.
    init : str or Initializer, optional
        How the weights start. By default "he" before a rectifier, `Glorot(5 / 3, draws_biases=True)` before tanh, and
        otherwise "glorot".
    dropout : float, default=0
        The share of this layer's outputs that are set to zero in training.
    bias : bool, default=True
        Whether the units have biases.
    frozen : bool, default=False
        Whether training leaves this layer as it is.
    shortcut : bool, default=False
        Whether the layer reads the inputs and every earlier layer of its list, in that order.
    mask : array-like of bool of shape (fan_in, units), optional
        False where there is no connection.
    rate : float or Factors, default=1
        This layer's factor on the learning rate; or `Factors`, to set the biases' apart.
    decay : float or Factors, default=1
        Its factor on the optimizer's decoupled decay, which skips biases unless `Factors` say otherwise.
    sparse : bool, default=False
        For a first layer that is given a SciPy sparse matrix: update only the weights of the inputs that are not zero
        in a batch, as `Lookup` does. With dense inputs it has no effect.

    Examples
    --------
    >>> rv.Network(4, [rv.Dense(16, "relu", dropout=0.1), rv.Dense(3, "softmax")]).n_parameters
    131
    """

    shortcut: bool

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "identity",
        *,
        init: str | Initializer | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        frozen: bool = False,
        shortcut: bool = False,
        mask: ArrayLike | None = None,
        rate: float | Factors = 1.0,
        decay: float | Factors = 1.0,
        sparse: bool = False,
    ) -> None:
        super().__init__(units, activation, init, dropout, bias, frozen, rate, decay, sparse)
        if mask is not None:
            if not np.isin(mask, (0, 1)).all():
                raise ValueError("A mask holds only True and False, or 1 and 0.")
            mask = np.array(mask, bool)
            mask.flags.writeable = False
        vars(self).update(mask=mask, shortcut=bool(shortcut))

    def _pre_activation(self, x: Node, scope: Scope, leaf: Leaf) -> Node:
        leaf.sources = tuple(scope.earlier) if self.shortcut else (x,)
        if self.sparse and scope.inputs not in leaf.sources:
            raise ValueError(f"Layer {leaf.path} does not read the network's inputs, so it cannot take sparse=True.")
        x = building.concatenate(leaf.sources) if self.shortcut else x
        return building.matmul(x, *self._declare(x.width, scope, leaf))


@final
class Lookup(Affine):
    """A first layer that reads its last `len(sizes)` inputs as positions in tables, and the rest as they are.

    It equals a `Dense` layer on expanded inputs, with one row of weights for each, but never expands them.
    An unordered position is a code, and stands for its one-hot vector; one outside the table stands for
    zeros. An ordered position `p` stands for `clip(p - k, 0, 1)` for each `k` below the size.

    Parameters
    ----------
    units, activation, init, dropout, bias, frozen, rate, decay
        As for `Dense`.
    sizes : list of int
        For each position, the number of inputs that it stands for.
    ordered : list of bool
        For each position, whether it is ordered.
    scaled : bool, default=False
        Whether each row of the weights has a learned scale, which starts at 1.
    sparse : bool, default=False
        Update a row of an unordered table only when a batch looks it up, so that a step's cost does not grow with the
        table. Other rows keep their weights and optimizer state: they get no momentum, decay or L2 penalty in that
        step. A trainer's `average` holds these rows' latest values. Whole-set solvers ignore this option.

    Examples
    --------
    >>> net = rv.Network(3, [rv.Lookup(8, "relu", sizes=[5, 10], ordered=[False, True]), rv.Dense(1)])
    >>> net.weights[0].shape
    (16, 8)
    """

    sizes: tuple[int, ...]
    ordered: tuple[bool, ...]
    scaled: bool

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "identity",
        *,
        sizes: Sequence[int],
        ordered: Sequence[bool],
        scaled: bool = False,
        init: str | Initializer | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        frozen: bool = False,
        rate: float | Factors = 1.0,
        decay: float | Factors = 1.0,
        sparse: bool = False,
    ) -> None:
        super().__init__(units, activation, init, dropout, bias, frozen, rate, decay, sparse)
        counts = tuple(check_count("The size of a table", size) for size in sizes)
        if len(ordered) != len(counts):
            raise ValueError(f"There are {len(counts)} sizes, but `ordered` has {len(ordered)} entries.")
        if sum(counts) > MAX_TABLE_SIZE:
            raise ValueError(f"The tables have {sum(counts):,} rows; the limit is {MAX_TABLE_SIZE:,}.")
        vars(self).update(sizes=counts, ordered=tuple(map(bool, ordered)), scaled=bool(scaled))

    def _pre_activation(self, x: Node, scope: Scope, leaf: Leaf) -> Node:
        if x is not scope.inputs:
            raise ValueError("A Lookup layer must come first, since it reads positions from the network's inputs.")
        if (plain := x.width - len(self.sizes)) < 0:
            raise ValueError(f"The Lookup layer has {len(self.sizes)} tables, but only {x.width} inputs.")
        fan_in = plain + sum(self.sizes)
        weights, biases = self._declare(fan_in, scope, leaf)
        if self.scaled:
            scales = scope.add_parameter(
                leaf, "scales", (fan_in, 1), self.rate.scales, self.decay.scales, shown=(fan_in,), is_lazy=self.sparse
            )
            weights = building.elementwise(building.PRODUCT, (weights, scales))
        parts = [building.take(x, range(plain))] if plain else []
        # Ordered tables are always updated in full, so with `sparse` they are products of their own.
        for _, run in groupby(range(len(self.sizes)), lambda table: self.sparse and self.ordered[table]):
            tables = list(run)
            own, positions = slice(tables[0], tables[-1] + 1), building.take(x, np.add(plain, tables))
            parts.append(building.encode(positions, self.sizes[own], self.ordered[own]))
        return building.matmul(building.concatenate(parts), weights, biases)


@lru_cache(256)
def _with_dropout(activation: Formula, share: float) -> Formula:
    return Formula.of(activation.substitute()[0] * ops.where(variable("noise") < share, 0, 1 / (1 - share)))


def _factors(name: str, values: Sequence[float]) -> Factors:
    if len(values) != len(Factors._fields):
        raise ValueError(f"{name} must be one number, or rv.Factors(weights, biases, scales); got {values!r}.")
    return Factors(*(check_number(name, value, at_least=0) for value in values))
