"""`coefs_` and `intercepts_`: the arrays that users see and edit, and the network behind them."""

from collections.abc import Sequence
from itertools import chain, pairwise
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.engine.buffers import Array
from ranvier.engine.data import as_numbers
from ranvier.formulas.layers import Dense
from ranvier.network import Network

if TYPE_CHECKING:
    from ranvier.estimators.mlp.model import MLPModel


class Link:
    """Shows a network's own arrays on an estimator, so that an edit in place needs no noticing."""

    def __init__(self, mlp: "MLPModel", network: Network) -> None:
        self.network = network
        mlp.coefs_, mlp.intercepts_ = list(network.weights), list(network.biases)
        self._shown = _description(mlp)

    def holds(self, mlp: "MLPModel") -> bool:
        """Whether the estimator still describes this network: nothing was assigned in place of what it showed."""
        shown = _description(mlp)
        return len(shown) == len(self._shown) and all(map(is_, shown, self._shown))


def _description(mlp: "MLPModel") -> tuple[Any, ...]:
    return mlp.activation, mlp.out_activation_, mlp.dropout, *mlp.coefs_, *mlp.intercepts_


def draw(
    mlp: "MLPModel", widths: Sequence[int], random: np.random.RandomState
) -> tuple[list[Array], list[Array]]:
    """Glorot's uniform start, for the biases too, taken from the generator in the order that scikit-learn does."""
    spread = 2 if mlp.activation in ("logistic", "sigmoid") else 6
    coefs, intercepts = [], []
    for fan_in, fan_out in pairwise(widths):
        bound = np.sqrt(spread / (fan_in + fan_out))
        values = random.uniform(-bound, bound, (fan_in + 1, fan_out))
        coefs.append(values[:-1])
        intercepts.append(values[-1])
    return coefs, intercepts


def assemble(mlp: "MLPModel", dtype: np.dtype[Any] | None = None, spare: Network | None = None) -> Network:
    """A network with a copy of the estimator's weights: `spare` if it is of the right kind, or else a new one."""
    coefs = [as_numbers(values, "coefs_") for values in mlp.coefs_]
    intercepts = [as_numbers(values, "intercepts_").ravel() for values in mlp.intercepts_]
    shapes, widths = [values.shape for values in coefs], [len(values) for values in intercepts]
    if not shapes or not shapes[0] or shapes != list(pairwise([shapes[0][0], *widths])):
        raise ValueError(
            f"coefs_ have the shapes {shapes} and intercepts_ the lengths {widths}, which make no network. "
            "Each layer needs weights of shape (units before, units), and one intercept for each unit."
        )
    parameters = np.concatenate(list(chain(*zip(coefs, intercepts, strict=True))), axis=None)
    if dtype is None:
        dtype = np.dtype(np.float32 if parameters.dtype == np.float32 else np.float64)
    layers = [Dense(width, mlp.activation, dropout=float(mlp.dropout)) for width in widths[:-1]]
    layers.append(Dense(widths[-1], mlp.out_activation_))
    if spare is not None and (spare.n_inputs, spare.dtype, _kinds(spare.layers)) == (
        shapes[0][0],
        dtype,
        _kinds(layers),
    ):
        spare.set_flat_parameters(parameters)
        return spare
    return Network(shapes[0][0], layers, dtype=dtype, parameters=parameters)


def _kinds(layers: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [(layer.units, layer.activation, layer.dropout) for layer in layers]
