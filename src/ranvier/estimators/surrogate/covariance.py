"""The prior of a Gaussian process, and the points where it is observed. Each input runs from 0 to 1."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from ranvier.arrays import Array, Floats
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.surrogate.warps import warp

RadialKernel = Literal["gaussian", "matern"]
#: The additive path is a sum of sin(frequency × (input + `SINE_SHIFT`)). The shift frees it at the ends of the range.
FREQUENCIES, SINE_SHIFT = np.pi / 2 * np.arange(1, 17), 0.5
#: Added to each variance, as a share of the largest, to outweigh rounding.
_JITTER = 4e-15
#: Exponentials stop here, since subnormal numbers would slow the factorisation.
_LEAST_EXPONENT = -80


@dataclass(frozen=True, eq=False)
class Design(Immutable):
    """What is observed: the value at each point, and then some derivatives.

    A derivative is taken for a central difference between two further points. So it needs no formulas of its own,
    whatever the kernel and the warps, and the fitted function is still a plain sum of radial units.
    """

    points: Floats
    weights: Floats
    #: For each derivative: its point's number, in ascending order; its input; and half the width of its difference.
    owners: NDArray[np.int64]
    axes: NDArray[np.int64]
    steps: Floats

    def __len__(self) -> int:
        return len(self.points) + len(self.steps)

    def first(self, points: int, nodes: int) -> Self:
        """At most that many of the points, with as many of their derivatives as the limit on nodes allows."""
        points = min(points, len(self.points))
        count = min(int(np.searchsorted(self.owners, points)), max(0, nodes - points) // 2)
        derivatives = self.owners[:count], self.axes[:count], self.steps[:count]
        return type(self)(self.points[:points], self.weights[:points], *derivatives)

    @cached_property
    def nodes(self) -> Array:
        """The points, and both ends of each difference."""
        shifts = np.eye(self.points.shape[1])[self.axes] * self.steps[:, None]
        return np.vstack([self.points, self.points[self.owners] + shifts, self.points[self.owners] - shifts])

    @cached_property
    def sines(self) -> Array:
        return self.observe(sines(self.nodes))

    def observe(self, at_nodes: Array) -> Array:
        """From a row for each node to a row for each observation."""
        if not len(self.steps):
            return at_nodes
        values, above, below = np.split(at_nodes, [len(self.points), len(self)])
        return np.vstack([values, (above - below) / (2 * self.steps[:, None])])

    def spread(self, observed: Array) -> Array:
        """The transpose of `observe`."""
        if not len(self.steps):
            return observed
        differences = observed[len(self.points) :] / (2 * self.steps[:, None])
        return np.vstack([observed[: len(self.points)], differences, -differences])


class Factored(NamedTuple):
    #: The lower Cholesky factor of the observations' covariance, and the noise on its diagonal.
    cholesky: Array
    noise: Array
    #: Between the nodes: the kernel's derivative by the squared distance.
    slopes: Array


@dataclass(frozen=True, eq=False)
class Covariance(Immutable):
    """The sum of a radial kernel and a linear path, both on warped inputs, an additive path, and noise.

    All variances are relative to the radial kernel's.
    """

    kernel: RadialKernel
    #: For each input: the inverse of its squared length scale, and its warp.
    precisions: Floats
    bends: Floats
    linear: float
    #: The variance of each sine's weight, input by input. Empty without an additive path.
    additive: Floats
    noise: float
    derivative_noise: float

    def warped(self, points: Array) -> Array:
        """Centred, which keeps digits in the distances."""
        return warp(points, self.bends) - 0.5

    def between(self, left: Array, right: Array) -> Array:
        """Without the noise."""
        total = self._radial_and_linear(self.warped(left), self.warped(right))[0]
        return total + (sines(left) * self.additive) @ sines(right).T if len(self.additive) else total

    def variance(self, points: Array) -> Array:
        """The diagonal of `between`."""
        total: Array = 1 + self.linear * (1 + (self.warped(points) ** 2).sum(axis=1))
        return total + sines(points) ** 2 @ self.additive if len(self.additive) else total

    def factor(self, design: Design, warped_nodes: Array) -> Factored:
        at_nodes, slopes = self._radial_and_linear(warped_nodes, warped_nodes)
        matrix, count = design.observe(design.observe(at_nodes).T), len(design.points)
        jitter = np.full(len(design), _JITTER * at_nodes.diagonal().max())
        if len(self.additive):
            matrix += (design.sines * self.additive) @ design.sines.T
            jitter += _JITTER * self.additive.sum()
        jitter[count:] /= 4 * design.steps**2
        noise = np.concatenate([self.noise / design.weights, self.derivative_noise / design.weights[design.owners]])
        diagonal = matrix.diagonal() + noise
        for _ in range(16):
            np.fill_diagonal(matrix, diagonal + jitter)
            cholesky, failed = lapack.dpotrf(matrix, lower=True)
            if not failed:
                return Factored(cholesky, noise, slopes)
            jitter *= 10
        raise ValueError("The covariance of the samples is not positive definite.")

    def _radial_and_linear(self, left: Array, right: Array) -> tuple[Array, Array]:
        squares = (-2 * self.precisions * left) @ right.T
        squares += (left**2 @ self.precisions)[:, None]
        squares += right**2 @ self.precisions
        values, slopes = _kernel_and_slope(self.kernel, squares)
        values += (self.linear * left) @ right.T
        values += self.linear
        return values, slopes


def sines(points: Array) -> Array:
    return np.sin((points[:, :, None] + SINE_SHIFT) * FREQUENCIES).reshape(len(points), -1)


def _kernel_and_slope(kernel: RadialKernel, squares: Array) -> tuple[Array, Array]:
    """The units of `RadialBasis`, with the derivative that the evidence's gradient needs."""
    if kernel == "gaussian":
        values = np.exp(np.maximum(-0.5 * squares, _LEAST_EXPONENT))
        return values, -0.5 * values
    r = np.sqrt(np.clip(5 * squares, 0, _LEAST_EXPONENT**2))
    decay = np.exp(-r)
    first_terms = (1 + r) * decay
    return first_terms + r * r / 3 * decay, -5 / 6 * first_terms
