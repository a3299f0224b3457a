"""Starting values for a layer's weights and biases."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ranvier.arguments import check_number, look_up, refuse_class
from ranvier.nn import activations

#: Weights of shape (fan_in, fan_out), and biases of shape (fan_out,).
Start: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class Initializer(ABC):
    """The base of all initializers. For one of your own, subclass it and write `draw`.

    Examples
    --------
    >>> class Ones(rv.initializers.Initializer):
    ...     def draw(self, random, fan_in, fan_out):
    ...         return np.ones((fan_in, fan_out)), np.zeros(fan_out)
    >>> rv.Network(2, [rv.Dense(1, init=Ones())]).flat_parameters()
    array([1., 1., 0.], dtype=float32)
    """

    @abstractmethod
    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        """Weights of shape (fan_in, fan_out), and biases of shape (fan_out,)."""


@final
@dataclass(frozen=True)
class Glorot(Initializer):
    """Uniform with variance 2 gain² / (fan_in + fan_out), after Glorot and Bengio (2010). Named "glorot".

    Parameters
    ----------
    gain : float, default=1
    draws_biases : bool, default=False
        Whether the biases are drawn like the weights. Otherwise they are zero.

    Examples
    --------
    >>> net = rv.Network(100, [rv.Dense(100, init=rv.initializers.Glorot())], seed=0)
    >>> print(net.weights[0].std().round(2))
    0.1
    """

    gain: float = 1.0
    draws_biases: bool = False

    def __post_init__(self) -> None:
        check_number("gain", self.gain, at_least=0)

    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        limit = self.gain * math.sqrt(6 / (fan_in + fan_out))
        weights = random.uniform(-limit, limit, (fan_in, fan_out))
        return weights, random.uniform(-limit, limit, fan_out) if self.draws_biases else np.zeros(fan_out)


@final
class He(Initializer):
    """Normal with variance 2 / fan_in, and zero biases, after He et al. (2015). Named "he".

    Examples
    --------
    >>> net = rv.Network(50, [rv.Dense(200, "relu", init=rv.initializers.He())], seed=0)
    >>> print(net.weights[0].std().round(2))
    0.2
    """

    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        return random.normal(0, math.sqrt(2 / fan_in), (fan_in, fan_out)), np.zeros(fan_out)


@final
@dataclass(frozen=True)
class Uniform(Initializer):
    """Weights and biases alike, from a uniform distribution. Named "uniform".

    Parameters
    ----------
    low, high : float, default=-0.5, 0.5

    Examples
    --------
    >>> net = rv.Network(100, [rv.Dense(100, init=rv.initializers.Uniform(-0.7, 0.7))], seed=0)
    >>> print(net.weights[0].max().round(2))
    0.7
    """

    low: float = -0.5
    high: float = 0.5

    def __post_init__(self) -> None:
        check_number("high", self.high, at_least=check_number("low", self.low))

    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        values = random.uniform(self.low, self.high, (fan_in + 1, fan_out))
        return values[:-1], values[-1]


@final
@dataclass(frozen=True)
class Gaussian(Initializer):
    """Weights and biases alike, from a normal distribution. Named "gaussian".

    Parameters
    ----------
    mean, std : float, default=0, 0.1

    Examples
    --------
    >>> net = rv.Network(100, [rv.Dense(100, init=rv.initializers.Gaussian(std=0.3))], seed=0)
    >>> print(net.weights[0].std().round(2))
    0.3
    """

    mean: float = 0.0
    std: float = 0.1

    def __post_init__(self) -> None:
        check_number("mean", self.mean)
        check_number("std", self.std, at_least=0)

    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        values = random.normal(self.mean, self.std, (fan_in + 1, fan_out))
        return values[:-1], values[-1]


@final
@dataclass(frozen=True)
class NguyenWidrow(Initializer):
    """Spreads the steep parts of tanh-like units over inputs that lie between -1 and 1. Named "nguyen_widrow".

    Parameters
    ----------
    overlap : float, default=0.7
        Each unit's weights point in a random direction, with length `overlap * fan_out ** (1 / fan_in)`. Its bias is
        uniform within that length.

    Examples
    --------
    >>> net = rv.Network(2, [rv.Dense(4, "tanh", init=rv.initializers.NguyenWidrow())], seed=0)
    >>> np.linalg.norm(net.weights[0], axis=0).round(2)
    array([1.4, 1.4, 1.4, 1.4], dtype=float32)
    """

    overlap: float = 0.7

    def __post_init__(self) -> None:
        check_number("overlap", self.overlap, above=0)

    def draw(self, random: "np.random.Generator", fan_in: int, fan_out: int) -> Start:
        length = self.overlap * fan_out ** (1 / fan_in)
        directions = random.uniform(-1, 1, (fan_in, fan_out))
        weights = directions * (length / np.linalg.norm(directions, axis=0))
        return weights, random.uniform(-length, length, fan_out)


NAMED: dict[str, Initializer] = {
    "glorot": Glorot(),
    "he": He(),
    "uniform": Uniform(),
    "gaussian": Gaussian(),
    "nguyen_widrow": NguyenWidrow(),
}

_RECTIFIERS = (
    activations.ReLU,
    activations.LeakyReLU,
    activations.ELU,
    activations.GELU,
    activations.SiLU,
    activations.Mish,
)


def get(initializer: str | Initializer | None, activation: activations.Activation) -> Initializer:
    """The initializer for a name or an instance; or for None, the one that a `Dense` of this activation takes.

    Examples
    --------
    >>> rv.initializers.get(None, rv.activations.relu)
    He()
    """
    refuse_class(initializer)
    if initializer is None and isinstance(activation, activations.Tanh):
        # With small weights and zero biases tanh is odd and nearly linear, and training stalls on XOR and its like.
        return Glorot(5 / 3, draws_biases=True)
    if initializer is None:
        return He() if isinstance(activation, _RECTIFIERS) else Glorot()
    return initializer if isinstance(initializer, Initializer) else look_up("initializer", initializer, NAMED)
