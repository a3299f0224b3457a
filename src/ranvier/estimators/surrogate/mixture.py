"""Weighted Gaussian processes that together give all outputs. Their mean is a network."""

from dataclasses import dataclass

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.surrogate.process import LinearPath, Process
from ranvier.estimators.surrogate.samples import divisor
from ranvier.nn.layers import Dense, Parallel
from ranvier.nn.network import Network

_ROWS_AT_ONCE = 2_000


@dataclass(frozen=True, eq=False)
class Component(Immutable):
    """One output, or some coordinates in the outputs' basis, as a weighted mean of processes."""

    processes: tuple[Process, ...]
    shares: Floats
    #: Its part of the standardised outputs is `(mean + low) @ basis`.
    low: Floats
    basis: Floats

    def variances(self, points: Array) -> Array:
        """Those of the processes, and their disagreement."""
        means, deviations = np.swapaxes([process.moments(points) for process in self.processes], 0, 1)
        each = deviations**2 + (means - np.tensordot(self.shares, means, 1)) ** 2
        return np.asarray(np.tensordot(self.shares, each, 1) @ self.basis**2)


@dataclass(frozen=True, eq=False)
class Mixture(Immutable):
    """It reads inputs less their centre, as the network does."""

    components: tuple[Component, ...]
    #: Inputs become the processes' points by `inputs @ input_weights + input_biases`.
    input_weights: Floats
    input_biases: Floats
    output_spread: Floats
    #: The variance of each standardised output that lies outside the basis, or between repeats of a point.
    unexplained: Floats
    #: The factor on standard deviations, for hyperparameters that were fitted to the same samples.
    optimism: float

    def network(self) -> Network:
        to_points, branches, parameters, weights = LinearPath(self.input_weights, self.input_biases), [], [], []
        biases = np.zeros_like(self.output_spread)
        for component in self.components:
            basis = component.basis * self.output_spread
            for process, share in zip(component.processes, component.shares, strict=True):
                branch = process.branch(to_points)
                branches.append(branch.layers)
                parameters += branch.parameters
                weights.append(share * branch.scale * basis)
                biases += share * (branch.shift + component.low) @ basis
        flat = np.concatenate([each.ravel() for each in (*parameters, *weights, biases)])
        layers = [Parallel(branches), Dense(len(biases))]
        return Network(len(self.input_weights), layers, dtype="float64", parameters=flat)

    def deviations(self, inputs: Array) -> Array:
        """The standard deviation of each output, of shape (rows, outputs)."""
        blocks = np.split(self._points(inputs), range(_ROWS_AT_ONCE, len(inputs), _ROWS_AT_ONCE))
        variances = np.vstack([sum(each.variances(block) for each in self.components) for block in blocks])
        return np.asarray(np.sqrt(self.optimism**2 * variances + self.unexplained) * self.output_spread)

    def joint(self, inputs: Array) -> tuple[Array, Array]:
        """The covariance between rows and the noise of each, summed over the standardised outputs."""
        points, matrix, noise = self._points(inputs), np.zeros((len(inputs), len(inputs))), np.zeros(len(inputs))
        for component in self.components:
            for process, share in zip(component.processes, component.shares, strict=True):
                own = process.joint(points, share * (component.basis**2).sum(axis=1))
                matrix, noise = matrix + own[0], noise + own[1]
        return matrix, noise

    def sampled_inputs(self) -> Array:
        """An input that never varied is at its centre."""
        points = self.components[0].processes[0].design.points
        spans = (self.input_weights > 0) / divisor(self.input_weights)
        return np.asarray((points - self.input_biases) @ spans.T)

    def _points(self, inputs: Array) -> Array:
        return np.asarray(inputs @ self.input_weights + self.input_biases)
