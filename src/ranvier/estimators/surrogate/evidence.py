"""The evidence (marginal likelihood) for a Gaussian process's hyperparameters, with their priors and its gradient."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from ranvier.arrays import Array
from ranvier.estimators.surrogate.covariance import FREQUENCIES, Covariance, Design, RadialKernel
from ranvier.estimators.surrogate.warps import MOST_BEND, Warped, warp_with_derivatives

#: How the logarithm of a sine's variance falls with its frequency, for a decay of 1.
_FALL = 0.3 * np.arange(len(FREQUENCIES))
#: Above this many inputs there is no additive path, whose layer grows with their square.
_MOST_ADDITIVE_INPUTS = 32


class Hypothesis(NamedTuple):
    """A kind of function. It sets the priors of the hyperparameters."""

    kernel: RadialKernel
    is_additive: bool
    #: Whether the warps are expected to be logarithms, and not the identity.
    is_logarithmic: bool
    #: Prior standard deviations: of the inputs' bends, of the output's, and of the log precisions around their mean.
    input_bends: float
    output_bend: float
    relevance: float
    #: Whether the search starts from shorter length scales and hardly a linear path, which leads to other optima.
    starts_local: bool = False


HYPOTHESES = (
    Hypothesis("gaussian", is_additive=True, is_logarithmic=True, input_bends=1, output_bend=1, relevance=2.5),
    Hypothesis("gaussian", is_additive=True, is_logarithmic=False, input_bends=0.3, output_bend=0, relevance=2.5),
    Hypothesis("matern", is_additive=False, is_logarithmic=False, input_bends=0.5, output_bend=1, relevance=1.5),
    Hypothesis(
        "gaussian", is_additive=False, is_logarithmic=False, input_bends=0, output_bend=0, relevance=10,
        starts_local=True,
    ),
)  # fmt: skip


class Responses(NamedTuple):
    """Of outputs that share a kernel. The values run from 0 to 1."""

    design: Design
    values: Array
    derivatives: Array
    #: The bends that make logarithms of the inputs, and of the output. Several outputs together are never warped.
    input_logarithms: Array
    output_logarithm: float | None

    def first(self, points: int, nodes: int) -> Self:
        design = self.design.first(points, nodes)
        values, derivatives = self.values[: len(design.points)], self.derivatives[: len(design.steps)]
        return self._replace(design=design, values=values, derivatives=derivatives)

    def latent(self, bend: Array) -> tuple[Array, Warped]:
        """The warped values less their mean, and then the derivatives of those."""
        warped = warp_with_derivatives(self.values, bend)
        values = warped.value - warped.value.sum(axis=0) / len(self.values)
        return np.concatenate([values, warped.slope[self.design.owners] * self.derivatives]), warped


class _Hyperparameter(NamedTuple):
    """A group with a normal prior. All but the bends are logarithms."""

    size: int
    mean: float | Array
    #: With 0 it stays at the mean.
    deviation: float
    #: That of a shift which the whole group shares.
    shared_deviation: float
    bounds: tuple[float, float]
    #: The optimiser's unit, which evens out the curvature.
    unit: float
    #: Where the search starts, from the mean.
    start: float = 0


class Evidence:
    """A function of one vector, to be minimised. The overall variance has a closed form, and is not in the vector."""

    def __init__(self, hypothesis: Hypothesis, observations: Responses) -> None:
        self.hypothesis, self.observations = hypothesis, observations
        inputs, bends = observations.design.points.shape[1], (-MOST_BEND, MOST_BEND)
        additive = inputs if hypothesis.is_additive and inputs <= _MOST_ADDITIVE_INPUTS else 0
        input_bends = observations.input_logarithms * hypothesis.is_logarithmic
        output_bend = (observations.output_logarithm or 0.0) * hypothesis.is_logarithmic
        output_deviation = 0 if observations.output_logarithm is None else hypothesis.output_bend
        local = float(hypothesis.starts_local)
        groups = {
            "precisions": _Hyperparameter(inputs, np.log(4 / inputs), hypothesis.relevance, 3, (-16, 9), 1, local),
            "bends": _Hyperparameter(inputs, input_bends, hypothesis.input_bends, 0, bends, 0.5),
            "additive": _Hyperparameter(additive, -3, 2, 4, (-36, 14), 1.5),
            "decay": _Hyperparameter(1, 1, 1, 0, (-3, 3), 0.5),
            "linear": _Hyperparameter(1, 0, 4, 0, (-20, 14), 2, start=-6 * local),
            "noise": _Hyperparameter(2, -12, 10, 0, (-34, 8), 2, start=6),
            "output_bend": _Hyperparameter(1, output_bend, output_deviation, 0, bends, 0.3),
        }
        ends = np.cumsum([group.size for group in groups.values()])
        self._places = {name: slice(end - groups[name].size, end) for name, end in zip(groups, ends, strict=True)}
        self._mean, self._units, start = np.empty((3, ends[-1]))
        self._precision, bounds = np.zeros((ends[-1], ends[-1])), np.empty((ends[-1], 2))
        for group, place in zip(groups.values(), self._places.values(), strict=True):
            self._mean[place], self._units[place] = group.mean, min(group.unit, group.deviation or 1)
            start[place] = group.mean + group.start
            bounds[place] = group.bounds if group.deviation else self._mean[place, None]
            if group.deviation:
                prior = group.deviation**2 * np.eye(group.size) + group.shared_deviation**2
                self._precision[place, place] = np.linalg.inv(prior)
        self.start, self.bounds = start / self._units, bounds / self._units[:, None]
        #: The number of hyperparameters that are not fixed.
        self.freedom = int(np.count_nonzero(self._precision.diagonal()))

    def hyperparameters(self, vector: Array) -> tuple[Covariance, Array]:
        """The covariance, and the output's bend."""
        scaled = vector * self._units
        part = {name: scaled[place] for name, place in self._places.items()}
        additive = np.exp(part["additive"][:, None] - np.exp(part["decay"]) * _FALL).ravel()
        linear, noises = np.exp(part["linear"]).item(), np.exp(part["noise"]).tolist()
        precisions = np.exp(part["precisions"])
        covariance = Covariance(self.hypothesis.kernel, precisions, part["bends"], linear, additive, *noises)
        return covariance, part["output_bend"]

    def __call__(self, vector: Array) -> tuple[float, Array]:
        """The negative logarithms of the evidence for each output and of the prior, and their gradient."""
        design, (covariance, bend) = self.observations.design, self.hyperparameters(vector)
        inputs = warp_with_derivatives(design.nodes, covariance.bends)
        nodes, count = inputs.value - 0.5, len(design.points)
        cholesky, noise, slopes = covariance.factor(design, nodes)
        latent, outputs = self.observations.latent(bend)
        coefficients = lapack.dpotrs(cholesky, latent, lower=True)[0]
        variance = max(float(np.vdot(latent, coefficients)) / latent.size, 1e-300)
        # Each observation is stretched by the warp's slope at its point, which a density must allow for.
        repeats = (1 + np.bincount(design.owners, minlength=count)) / latent.shape[1]
        value = len(design) / 2 * np.log(variance) + np.log(cholesky.diagonal()).sum()
        value -= (repeats @ np.log(outputs.slope)).sum()

        # The derivative by anything in the covariance matrix K is sum(by_matrix * dK).
        inverse = lapack.dpotri(cholesky, lower=True, overwrite_c=True)[0]
        by_matrix = inverse + inverse.T
        np.fill_diagonal(by_matrix, inverse.diagonal())
        coefficients_over_variance = coefficients / (variance * latent.shape[1])
        by_matrix -= coefficients_over_variance @ coefficients.T
        by_matrix /= 2
        by_kernel = design.spread(design.spread(by_matrix).T)
        by_squares = np.multiply(slopes, by_kernel, out=slopes)
        pulls, linear_pulls = by_squares.sum(axis=1)[:, None] * nodes - by_squares @ nodes, by_kernel @ nodes
        by_nodes = 4 * covariance.precisions * pulls + 2 * covariance.linear * linear_pulls
        by_noise = by_matrix.diagonal() * noise
        latent_by_bend = np.concatenate([
            outputs.value_by_bend - outputs.value_by_bend.sum(axis=0) / count,
            latent[count:] * outputs.log_slope_by_bend[design.owners],
        ])  # fmt: skip
        gradient, at = np.zeros(len(vector)), self._places
        gradient[at["precisions"]] = 2 * covariance.precisions * (pulls * nodes).sum(axis=0)
        gradient[at["bends"]] = (by_nodes * inputs.value_by_bend).sum(axis=0)
        gradient[at["linear"]] = covariance.linear * (np.vdot(linear_pulls, nodes) + by_kernel.sum())
        gradient[at["noise"]] = by_noise[:count].sum(), by_noise[count:].sum()
        gradient[at["output_bend"]] = (
            np.vdot(coefficients_over_variance, latent_by_bend) - (repeats @ outputs.log_slope_by_bend).sum()
        )
        scaled = vector * self._units
        if len(covariance.additive):
            by_sines = ((by_matrix @ design.sines) * design.sines).sum(axis=0) * covariance.additive
            gradient[at["additive"]] = by_sines.reshape(-1, len(_FALL)).sum(axis=1)
            gradient[at["decay"]] = -np.exp(scaled[at["decay"]]) * (by_sines.reshape(-1, len(_FALL)) @ _FALL).sum()
        by_prior = self._precision @ (scaled - self._mean)
        return float(value + by_prior @ (scaled - self._mean) / 2), (gradient + by_prior) * self._units
