"""`coefs_` and `intercepts_`: the arrays that users see and edit, and the network behind them."""

from functools import lru_cache
from itertools import pairwise
from operator import is_
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ranvier.arguments import check_count
from ranvier.arrays import Array, as_numbers
from ranvier.estimators.mlp.state import MLPState
from ranvier.ir.graph import DType
from ranvier.nn.architecture import Architecture
from ranvier.nn.layers import Dense
from ranvier.nn.layers.base import as_layers
from ranvier.nn.network import Network


class SharedWeights:
    """Makes `coefs_` and `intercepts_` views of a network's parameters, so that an edit in place reaches it."""

    def __init__(self, mlp: MLPState, network: Network) -> None:
        self.network = network
        mlp.coefs_, mlp.intercepts_ = list(network.weights), list(network.biases)
        self._shown = mlp.activation, mlp.out_activation_, mlp.coefs_.copy(), mlp.intercepts_.copy()
        self._dropout, self._arrays = mlp.dropout, mlp.coefs_ + mlp.intercepts_

    def predicts_for(self, mlp: MLPState) -> bool:
        """Whether the estimator still describes this network. Lists compare by identity first, which is quick."""
        try:
            return (mlp.activation, mlp.out_activation_, mlp.coefs_, mlp.intercepts_) == self._shown
        except ValueError:  # an array was replaced, and NumPy would not reduce the comparison
            return False

    def trains(self, mlp: MLPState) -> bool:
        """Whether training this network trains the estimator, for which an equal copy of an array will not do."""
        is_alike = self.predicts_for(mlp) and mlp.dropout == self._dropout
        return is_alike and all(map(is_, mlp.coefs_ + mlp.intercepts_, self._arrays))


class CopiedWeights:
    """A network that follows arrays which the user assigned.

    They stay the user's, who may edit them again or put the old ones back. So they are copied for each call.
    """

    def __init__(self, mlp: MLPState) -> None:
        self.network = assemble(mlp)
        self._arrays, self._kind = [*self.network.weights, *self.network.biases], _read(mlp)[1]

    def follow(self, mlp: MLPState) -> bool:
        """Copy the estimator's weights in, and tell whether they still fit this network."""
        arrays, kind = _read(mlp)
        if kind != self._kind:
            return False
        for own, given in zip(self._arrays, arrays, strict=True):
            own[...] = given
        return True


def draw(mlp: MLPState, widths: list[int], dtype: DTypeLike, random: np.random.RandomState) -> Network:
    """Glorot's uniform start, for the biases too, taken from the generator in the order that scikit-learn does."""
    network, spread = _blank(mlp, widths, dtype), 2 if mlp.activation in ("logistic", "sigmoid") else 6
    for array, biases in zip(network.weights, network.biases, strict=True):
        bound = np.sqrt(spread / sum(array.shape))
        for part in (array, biases):
            part[...] = random.uniform(-bound, bound, part.shape)
    return network


def assemble(mlp: MLPState, dtype: DTypeLike | None = None) -> Network:
    """A network with a copy of the estimator's weights. By default it is float32 only if they all are."""
    arrays = _read(mlp)[0]
    shapes = [array.shape for array in arrays[: len(mlp.coefs_)]]
    widths = [array.size for array in arrays[len(mlp.coefs_) :]]
    if not shapes or not shapes[0] or shapes != list(pairwise([shapes[0][0], *widths])):
        raise ValueError(
            f"coefs_ have the shapes {shapes} and intercepts_ the lengths {widths}, which make no network. "
            "Each layer needs weights of shape (units before, units), and one intercept for each unit."
        )
    if dtype is None:
        dtype = np.float32 if all(array.dtype == np.float32 for array in arrays) else np.float64
    network = _blank(mlp, [shapes[0][0], *widths], dtype)
    for own, given in zip([*network.weights, *network.biases], arrays, strict=True):
        own[...] = given
    return network


def _blank(mlp: MLPState, widths: list[int], dtype: DTypeLike) -> Network:
    build = _architecture if isinstance(mlp.activation, str) else _architecture.__wrapped__  # a function may change
    return Network.holding(
        build(tuple(widths), mlp.activation, float(mlp.dropout), mlp.out_activation_, np.dtype(dtype))
    )


@lru_cache(16)
def _architecture(widths: tuple[int, ...], activation: Any, dropout: float, last: str, dtype: DType) -> Architecture:
    layers = [*(Dense(width, activation, dropout=dropout) for width in widths[1:-1]), Dense(widths[-1], last)]
    return Architecture.shared(check_count("n_inputs", widths[0]), as_layers(layers), dtype)


def _read(mlp: MLPState) -> tuple[list[Array], list[Any]]:
    """The estimator's weights and then its biases, and all else that a network for them depends on."""
    arrays = [as_numbers(values, "coefs_") for values in mlp.coefs_]
    arrays += [as_numbers(values, "intercepts_").ravel() for values in mlp.intercepts_]
    return arrays, [mlp.activation, mlp.out_activation_, *((array.shape, array.dtype) for array in arrays)]
