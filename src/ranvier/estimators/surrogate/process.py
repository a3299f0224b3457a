"""A Gaussian process that has seen its samples: its mean as layers, and how uncertain it still is."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from ranvier.arrays import Array, Floats
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.surrogate import warps
from ranvier.estimators.surrogate.covariance import FREQUENCIES, SINE_SHIFT, Covariance, Design
from ranvier.estimators.surrogate.evidence import Responses
from ranvier.ir import ops
from ranvier.nn.layers import Dense, Layer, Parallel, RadialBasis


class LinearPath(NamedTuple):
    """`x @ weights + biases`."""

    weights: Array
    biases: Array

    def then(self, scale: Array, shift: Array | float) -> Self:
        return type(self)(self.weights * scale, self.biases * scale + shift)


class Branch(NamedTuple):
    layers: list[Layer]
    #: In the order of `Network.flat_parameters`.
    parameters: list[Array]
    #: The process's outputs are the last layer's, times the scale, plus the shift.
    scale: Array
    shift: Array


class Estimates(NamedTuple):
    """At a process's own points: its mean, and the mean that it would have without that point."""

    fitted: Array
    left_out: Array


@dataclass(frozen=True, eq=False)
class Process(Immutable):
    """Its outputs share the covariance. They are `unwarp(latent, bend)`, where the latent function is Gaussian."""

    design: Design
    covariance: Covariance
    bend: Floats
    #: Of each latent output: its prior mean, and the factor on its covariance.
    means: Floats
    variances: Floats
    #: The weight of each observation's covariance in the posterior mean.
    coefficients: Floats

    @classmethod
    def given(cls, observations: Responses, covariance: Covariance, bend: Array) -> tuple[Self, Estimates]:
        design, count = observations.design, len(observations.values)
        cholesky, noise, _ = covariance.factor(design, covariance.warped(design.nodes))
        latent, warped = observations.latent(bend)
        coefficients = lapack.dpotrs(cholesky, latent, lower=True)[0]
        inverse = lapack.dpotri(cholesky, lower=True)[0]
        errors = coefficients[:count] / inverse.diagonal()[:count, None]
        for point in np.unique(design.owners):  # a point is left out together with its derivatives
            own = np.append(point, count + np.flatnonzero(design.owners == point))
            block = inverse[np.ix_(own, own)]
            errors[point] = np.linalg.solve(block + np.tril(block, -1).T, coefficients[own])[0]
        variances = abs((latent * coefficients).mean(axis=0))
        process = cls(design, covariance, bend, warped.value.mean(axis=0), variances, coefficients)
        misses = (noise[:, None] * coefficients)[:count], errors
        return process, Estimates(*(warps.unwarp(warped.value - each, bend) for each in misses))

    def moments(self, points: Array) -> tuple[Array, Array]:
        """The outputs, and the standard deviations of new samples there."""
        latent, whitened = self._posterior(points)
        left = np.maximum(self.covariance.variance(points) - (whitened**2).sum(axis=0), self._rounding)
        return warps.unwarp(latent, self.bend), self._deviations(latent, left + self.covariance.noise)

    def joint(self, points: Array, importances: Array) -> tuple[Array, Array]:
        """The covariance between the points and the noise at each, as weighted sums over the outputs."""
        latent, whitened = self._posterior(points)
        matrix = self.covariance.between(points, points) - whitened.T @ whitened
        left = np.maximum(matrix.diagonal(), 0) + self._rounding + self.covariance.noise
        gains = np.sqrt(self._deviations(latent, left) ** 2 @ importances / left)
        return matrix * np.outer(gains, gains), gains**2 * (self.covariance.noise + self._rounding)

    def branch(self, to_points: LinearPath) -> Branch:
        """The posterior mean as layers, of inputs that `to_points` turns into the process's own."""
        covariance, inputs, outputs = self.covariance, len(self.covariance.bends), len(self.means)
        nodes, at_nodes = covariance.warped(self.design.nodes), self.design.spread(self.coefficients)
        origin, gain, scale = warps.forward_stages(covariance.bends)
        # The first layer gives `(warped - shift) / scale`. The layers that read it take over that scale and shift.
        shift, linear = origin - 0.5, covariance.linear * nodes.T @ at_nodes
        paths: list[list[Layer]] = [
            [
                Dense(inputs, warps.continued_log1p),
                Parallel([RadialBasis(len(nodes), covariance.kernel), Dense(inputs)]),
            ]
        ]
        parameters = [
            *to_points.then(gain, -origin * gain),
            ((nodes - shift) / scale).T, np.sqrt(covariance.precisions) * scale,
            np.diag(scale), shift,
        ]  # fmt: skip
        weights = [at_nodes, linear]
        if len(covariance.additive):
            phases, frequencies = to_points.then(np.ones(1), SINE_SHIFT), FREQUENCIES[None]
            paths.append([Dense(len(covariance.additive), ops.sin)])
            parameters += [np.kron(phases.weights, frequencies), np.kron(phases.biases, FREQUENCIES)]
            weights.append(covariance.additive[:, None] * (self.design.sines.T @ self.coefficients))
        latent = LinearPath(np.vstack(weights), self.means + covariance.linear * at_nodes.sum(axis=0))
        origin, gain, scale = warps.inverse_stages(self.bend)
        layers = [Parallel(paths), Dense(outputs, warps.continued_expm1)]
        return Branch(layers, [*parameters, *latent.then(gain, -origin * gain)], scale, origin)

    @cached_property
    def _cholesky(self) -> Array:
        return self.covariance.factor(self.design, self.covariance.warped(self.design.nodes)).cholesky

    @property
    def _rounding(self) -> float:
        """The least posterior variance that can be told from zero."""
        return 1e-15 * (1 + self.covariance.linear + float(self.covariance.additive.sum()))

    def _posterior(self, points: Array) -> tuple[Array, Array]:
        """The latent mean; and the covariance with the observations, whitened."""
        across = self.design.observe(self.covariance.between(self.design.nodes, points))
        whitened = solve_triangular(self._cholesky, across, lower=True, check_finite=False)
        return self.means + across.T @ self.coefficients, whitened

    def _deviations(self, latent: Array, relative_variances: Array) -> Array:
        # In the most precise fits, what is left of the error is the rounding of large coefficients that cancel.
        rounding = self._rounding * np.linalg.norm(self.design.spread(self.coefficients), axis=0)
        reach = np.sqrt(np.outer(relative_variances, self.variances) + rounding**2)
        return np.asarray((warps.unwarp(latent + reach, self.bend) - warps.unwarp(latent - reach, self.bend)) / 2)
