"""The solvers "lm" and "lbfgs": a network of dense layers, trained on some rows and validated on the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ranvier.arguments import check_count, look_up
from ranvier.arrays import Array, Floats
from ranvier.data.copies import copy_groups
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.surrogate.samples import Samples, Scaling, divisor
from ranvier.nn.layers import Dense
from ranvier.nn.network import Network
from ranvier.training.history import History
from ranvier.training.lbfgs import LBFGS
from ranvier.training.levenberg_marquardt import LevenbergMarquardt
from ranvier.training.trainer import Trainer

#: Above this many parameters, the solver "auto" is L-BFGS.
_LARGEST_FOR_LM = 3_000
#: An iteration of Levenberg-Marquardt is worth about this many of L-BFGS, in time and in progress.
_LBFGS_ITERATIONS = 20
#: The widths to choose from; and the multiply-adds of an iteration, beyond which one of the middle width is taken.
_NARROWEST, _MIDDLE, _WIDEST, _WORK = 10, 20, 32, 2e9
#: Under a time limit, a sample of the rows is taken that allows this many iterations. That many are timed first.
_FEWEST_ITERATIONS, _PROBED_ROWS = 30, 500
#: The most rows from which leverages are estimated.
_LEVERAGE_ROWS = 10_000


class LayeredSettings(NamedTuple):
    """The estimator's parameters of the same names."""

    hidden_layer_sizes: Any
    activation: Any
    solver: str
    bayesian: bool
    tol: float
    max_iter: int
    patience: int
    n_threads: int | None
    verbose: bool


@dataclass(frozen=True, eq=False)
class LastLayer(Immutable):
    """Uncertainty as in linear regression on the last layer's inputs: the usual error, raised by a row's leverage."""

    network: Network
    #: The product of the features with this has the squared length of their leverage.
    whitening: Floats
    errors: Floats

    @classmethod
    def of(cls, network: Network, inputs: Array, errors: Array) -> Self:
        stride = -(-len(inputs) // _LEVERAGE_ROWS)
        features = _features(network, inputs[::stride])
        sizes = divisor(abs(features).max(axis=0))
        variances, directions = np.linalg.eigh(stride * (features / sizes).T @ (features / sizes))
        return cls(network, directions / np.sqrt(variances + 1e-9 * variances[-1]) / sizes[:, None], errors)

    def deviations(self, inputs: Array) -> Array:
        return np.outer(np.sqrt(1 + (self._whitened(inputs) ** 2).sum(axis=1)), self.errors)

    def joint(self, inputs: Array) -> tuple[Array, Array]:
        """The covariance between rows and the noise of each, up to a common factor."""
        whitened = self._whitened(inputs)
        return whitened @ whitened.T, np.ones(len(inputs))

    def sampled_inputs(self) -> Array:
        """None are kept."""
        return np.empty((0, self.network.n_inputs))

    def _whitened(self, inputs: Array) -> Array:
        return np.asarray(_features(self.network, inputs) @ self.whitening)


class LayeredFit(NamedTuple):
    uncertainty: LastLayer
    solver: Literal["lm", "lbfgs"]
    history: History
    training_error: Array
    validation_error: Array


def hold_out(samples: Samples, share: float, random: np.random.Generator) -> Array:
    """Whether each row is kept for validation."""
    X, Y, count = samples.inputs, samples.targets, round(share * len(samples.inputs))
    if share and not 0 < count < len(X) - 1:
        raise ValueError(
            f"With {len(X)} sample(s), validation_fraction={share} leaves {count} to validate on and "
            f"{len(X) - count} to train on. Bring more rows, or set validation_fraction=0."
        )
    copies = copy_groups(X, Y, range(X.shape[1]))
    groups = np.arange(len(X)) if copies is None else copies
    # The rows at the ends of each input's range are held out last, so that the model covers all of it.
    ranks = random.random(len(X))
    ranks[groups[np.concatenate([X.argmin(axis=0), X.argmax(axis=0)])]] += 1
    # So is a row with more copies than are wanted in all.
    ranks[np.flatnonzero(np.bincount(groups) > count)] += 2
    is_held: Array = ranks[groups] <= np.sort(ranks[groups])[:count].max(initial=-1)
    return is_held


def fit_layered(
    training: Samples, validation: Samples, inputs: Scaling, outputs: Scaling, settings: LayeredSettings,
    deadline: float, random: np.random.Generator, keep: Callable[[LayeredFit], None],
) -> None:  # fmt: skip
    """The result goes to `keep`, also when Ctrl-C ends the training."""
    input_scale = divisor(inputs.spread * math.sqrt(3))  # evenly spread inputs then run from -1 to 1

    def scaled(samples: Samples) -> Samples:
        points, targets, weights, jacobian = samples
        if jacobian is not None:  # an input that never varies is left unconnected, so its derivative cannot be met
            jacobian = np.where(inputs.spread > 0, jacobian * input_scale / divisor(outputs.spread)[:, None], np.nan)
        return Samples((points - inputs.center) / input_scale, outputs.standardized(targets), weights, jacobian)

    training, validation = scaled(training), scaled(validation)
    network = _new_network(training, inputs.spread > 0, settings, random)
    solver: Any = settings.solver
    if solver == "auto":
        solver = "lm" if network.n_parameters <= _LARGEST_FOR_LM else "lbfgs"
    settings = settings._replace(solver=solver)
    training, validation, seconds = _affordable(network, settings, training, validation, deadline, random)
    trainer = _trainer(network, settings)
    try:
        _train(trainer, settings, training, validation, seconds)
    finally:
        if trainer.history or trainer.history.stopped_by:
            seen, unseen = (_error(network, each, settings) * outputs.spread for each in (training, validation))
            network.weights[0][...] /= input_scale[:, None]
            network.weights[-1][...] *= outputs.spread
            network.biases[-1][...] *= outputs.spread
            usual = np.where(np.isnan(unseen), seen, unseen)
            uncertainty = LastLayer.of(network, training.inputs * input_scale, usual)
            keep(LayeredFit(uncertainty, solver, trainer.history, seen, unseen))


def _new_network(training: Samples, varies: Array, settings: LayeredSettings, random: np.random.Generator) -> Network:
    sizes, outputs = settings.hidden_layer_sizes, training.targets.shape[1]
    if isinstance(sizes, str):
        derivatives = 0 if training.jacobian is None else np.count_nonzero(~np.isnan(training.jacobian))
        width = _width(len(varies), outputs, training.targets.size + int(derivatives))
        sizes = look_up("hidden_layer_sizes", sizes, {"auto": (width, width)})
    widths = [check_count("A hidden layer's size", size) for size in np.ravel(sizes).tolist()]
    layers = [*(Dense(units, settings.activation, init="nguyen_widrow") for units in widths), Dense(outputs)]
    if not varies.all():  # nothing can be learned about such an input, so it is left unconnected
        first = layers[0]
        mask = np.outer(varies, np.ones(first.units))
        layers[0] = Dense(first.units, first.activation, init=first.init, mask=mask)
    return Network(len(varies), layers, seed=int(random.integers(2**31)), dtype="float64")


def _width(inputs: int, outputs: int, targets: int) -> int:
    """The widest two layers with at most one parameter for two targets, and an iteration that is still quick."""

    def suits(width: int) -> bool:
        size = sum((fan_in + 1) * units for fan_in, units in pairwise((inputs, width, width, outputs)))
        return 2 * size <= targets and (width <= _MIDDLE or targets * size**2 <= _WORK)

    return max(filter(suits, range(_NARROWEST, _WIDEST + 1)), default=_NARROWEST)


def _trainer(network: Network, settings: LayeredSettings) -> Trainer:
    optimizer: Any = LevenbergMarquardt(bayesian=settings.bayesian)
    if settings.solver == "lbfgs":
        optimizer = LBFGS(tolerance=0, min_change=0, memory=30, max_evaluations=2**31 - 1)
    return Trainer(network, optimizer=optimizer, n_threads=settings.n_threads)


def _affordable(
    network: Network, settings: LayeredSettings, training: Samples, validation: Samples, deadline: float,
    random: np.random.Generator,
) -> tuple[Samples, Samples, float]:  # fmt: skip
    """As many of the rows as the deadline allows, and the seconds to train. A solver cannot stop mid-iteration."""
    share, iteration, rows = 1.0, 0.0, len(training.inputs)
    if deadline < math.inf and rows > 2 * _PROBED_ROWS:
        probe, few = _trainer(network.copy(), settings), training.take(random.choice(rows, _PROBED_ROWS))
        seconds = min(probe.fit(few.inputs, few.targets, 1, jacobian=few.jacobian).seconds for _ in range(2))
        whole = seconds * rows / _PROBED_ROWS
        iterations = _FEWEST_ITERATIONS * (1 if settings.solver == "lm" else _LBFGS_ITERATIONS)
        share = min(1, max((deadline - perf_counter()) / iterations, seconds) / whole)
        iteration = share * whole

    def sampled(samples: Samples) -> Samples:
        rows = len(samples.inputs)
        return samples.take(random.choice(rows, min(rows, max(_PROBED_ROWS, round(share * rows))), replace=False))

    if share < 1:
        training, validation = sampled(training), sampled(validation)
    return training, validation, max(0.0, deadline - perf_counter() - iteration)


def _train(trainer: Trainer, settings: LayeredSettings, training: Samples, validation: Samples, seconds: float) -> None:
    factor, is_validated = 1 if settings.solver == "lm" else _LBFGS_ITERATIONS, len(validation.inputs) > 0
    trainer.fit(
        training.inputs,
        training.targets,
        factor * settings.max_iter,
        sample_weight=training.weights,
        jacobian=training.jacobian,
        validation=validation[:3] if is_validated else None,
        patience=factor * settings.patience if is_validated else None,
        target_loss=settings.tol**2 / 2,
        time_limit=seconds if seconds < math.inf else None,
        progress=settings.verbose,
    )


def _error(network: Network, samples: Samples, settings: LayeredSettings) -> Array:
    predictions = network.predict(samples.inputs, n_threads=settings.n_threads) if len(samples.inputs) else 0.0
    return samples.root_mean_square(predictions - samples.targets)


def _features(network: Network, inputs: Array) -> Array:
    hidden = network.activations(inputs) if len(network.layers) > 1 else inputs
    return np.column_stack([hidden, np.ones(len(inputs))])
