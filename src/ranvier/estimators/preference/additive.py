"""The additive utility: a Bayesian Plackett-Luce model, which for pairs is Bradley and Terry's, with one curve or
table for each column.

Its posterior is taken as Gaussian. That gives the prior's width from the data itself, without holding any answer out,
and the uncertainty of each utility. A few consistent answers make the posterior lopsided, so that its mode says too
little. The Gaussian is then the variational one: gradient and curvature are means over the Gaussian itself (Opper and
Archambeau, 2009). With many answers they are taken at its centre, which is Laplace's method.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import cg
from scipy.special import expit, softmax

from ranvier.arrays import Array
from ranvier.data.encoding import Encoding
from ranvier.estimators.preference.comparisons import Observations
from ranvier.nn.layers import Lookup
from ranvier.nn.network import Network

#: With more weights than this, the posterior keeps only their variances.
_LARGEST_DENSE = 1500
#: The belief about the prior's variance: as if this many weights had been seen, each of this size.
_BELIEF, _EXPECTED_SIZE = 1.0, 4.0
#: A column's own variance is drawn towards the common one as if by this many weights.
_LIKENESS = 1.0
_MOST_STEPS, _COMMON_STEPS, _TOLERANCE = 60, 4, 2e-2
#: The posterior is variational with up to this many pairs and ranked items, and this many weights.
_MOST_VARIATIONAL, _WIDEST_VARIATIONAL = 300, 400
#: Answers that never disagree would widen the prior without end, and the draws would miss the logistic curve's bend.
_MOST_VARIANCE = 400.0
_DRAWS, _DAMPING, _SETTLING_STEPS = 128, 0.3, 4
#: The share of each variational round's change that the next repeats; and the rounds that go by without.
_MOMENTUM, _PLAIN_ROUNDS = 0.4, 2
#: A Newton step that promises less than this is too short to overshoot.
_SAFE_DECREMENT = 0.1
_NODES = np.linspace(-4, 4, 33)
_MASSES = softmax(-(_NODES**2) / 2)
#: A matrix of up to this many values is quicker dense, where no call pays for building a sparse one.
_PIECE = 1 << 20
#: Likewise the links between this many items.
_FEW_ITEMS = 300


class Additive(NamedTuple):
    """Weights for `Basis.features`, and their prior's variances: for each column, of its slopes and of its table.

    A column that turns out not to matter, such as a name, so gets a narrow prior and does no harm.
    """

    weights: Array
    variances: Array


def first_variances(columns: int) -> Array:
    return np.full((columns, 2), _EXPECTED_SIZE**2)


class Chain(NamedTuple):
    """A symmetric matrix that ties each weight to its neighbours only."""

    diagonal: Array
    beside: Array

    def __matmul__(self, vector: Array) -> Array:
        product: Array = self.diagonal * vector
        product[1:] += self.beside * vector[:-1]
        product[:-1] += self.beside * vector[1:]
        return product


class Basis:
    """Encoded items as features, dense or sparse, and the shape of the prior on their weights.

    A binned number has a weight at each edge and is linear between them. Neighbouring edges are tied together.
    """

    def __init__(self, encoding: Encoding, inputs: Array) -> None:
        self._encoding, plain = encoding, len(encoding.plain)
        sizes = np.array([1] * plain + encoding.sizes)
        is_ordered, firsts = np.array([False] * plain + encoding.ordered), np.cumsum(sizes) - sizes
        self.features = _features(inputs, plain, sizes, is_ordered)
        self._is_tied = np.repeat(is_ordered, sizes)
        self._is_tied[firsts] = False
        self._stiffness = np.repeat(np.where(is_ordered, sizes, 1), sizes)
        kinds = [2 * step.column + (place >= plain) for place, step in enumerate(encoding.inputs)]
        #: For each weight, the place of its variance.
        self._kinds = np.repeat(kinds, sizes)
        #: For each weight, its column.
        self.columns = self._kinds // 2

    def prior(self, variances: Array) -> Chain:
        """The prior's precision matrix."""
        precisions = self._stiffness / variances.ravel()[self._kinds]
        ties = (precisions * self._is_tied)[1:]
        precisions[:-1] += ties
        return Chain(precisions, -ties)

    def variances(self, weights: Array, determined: Array, columns: int) -> Array:
        """The variances that best explain these weights, given how far the data has settled each."""
        squares = np.bincount(self._kinds, self._stiffness * self._rises(weights) ** 2, 2 * columns)
        counts = np.bincount(self._kinds, determined, 2 * columns)
        common = (squares.sum() + _BELIEF * _EXPECTED_SIZE**2) / (counts.sum() + _BELIEF)
        # The common variance is a harmonic mean of the columns' own, with the belief. An arithmetic one would creep up.
        used = np.bincount(self._kinds).nonzero()
        shares, own = _LIKENESS * (counts[used] + _LIKENESS), squares[used]
        linear, constant = _LIKENESS * len(own) - _BELIEF, _BELIEF * _EXPECTED_SIZE**2
        for _ in range(_COMMON_STEPS):
            quadratic = float(shares @ (1 / (own + _LIKENESS * common)))
            common = (linear + math.sqrt(linear**2 + 4 * quadratic * constant)) / (2 * quadratic)
        variances: Array = (squares + _LIKENESS * common) / (counts + _LIKENESS)
        return variances.reshape(-1, 2)

    def network(self, weights: Array) -> Network:
        encoding = self._encoding
        layer = Lookup(1, sizes=encoding.sizes, ordered=encoding.ordered, bias=False)
        return Network(len(encoding.inputs), [layer], parameters=self._rises(weights))

    def _rises(self, weights: Array) -> Array:
        """The weights of a `Lookup` layer, which are the rises from edge to edge."""
        rises = weights.copy()
        rises[1:] -= self._is_tied[1:] * weights[:-1]
        return rises


def _features(inputs: Array, plain: int, sizes: Array, is_ordered: Array) -> Any:
    """Each input is shared between the two weights around its position. A plain one has a table of one weight."""
    (rows, count), width = inputs.shape, int(sizes.sum())
    positions = inputs.astype(np.float64) + ~is_ordered
    positions[:, :plain] = inputs[:, :plain]
    below = np.clip(positions, 0, sizes - 1).astype(np.int32)
    # Position 0 is the first edge, or no category. It has no weight.
    shares = np.stack([(below + 1 - positions) * (below > 0), positions - below], axis=-1)
    places = np.stack([np.maximum(below - 1, 0), below], axis=-1) + (np.cumsum(sizes, dtype=np.int32) - sizes)[:, None]
    features = sparse.csr_array((shares.ravel(), places.ravel(), 2 * count * np.arange(rows + 1)), (rows, width))
    features.eliminate_zeros()
    return features.toarray() if rows * width <= _PIECE and width <= _LARGEST_DENSE else features


class Likelihood:
    """The answers' loss, as a mean over the scatter of a posterior about the given scores of the basis's items."""

    def __init__(self, basis: Basis, observations: Observations, posterior: "Posterior | None" = None) -> None:
        self._comparisons, self._rankings = observations
        self._offsets, self._masses, self._scatter = np.zeros((1, 1)), np.ones(1), np.zeros((1, 1))
        if posterior is not None:
            whitened = posterior.whitened(basis.features)
            # A pair has one margin, so quadrature serves. A list needs draws of all its scores.
            leads = self._comparisons.margins(whitened)
            self._offsets, self._masses = _NODES[:, None] * np.sqrt(np.vecdot(leads, leads)), _MASSES
            if len(self._rankings.sizes):
                root = np.linalg.qr(whitened.T, mode="r")
                self._scatter = _normal_draws(len(root)) @ root

    def loss(self, scores: Array) -> float:
        pairwise = self._masses @ self._comparisons.losses(self._margins(scores)).sum(axis=1)
        return float(pairwise + self._rankings.loss(scores + self._scatter))

    def gradient(self, scores: Array) -> Array:
        errors = self._masses @ self._comparisons.errors(self._margins(scores))
        as_first, as_second = (np.bincount(side, errors, len(scores)) for side in self._comparisons.pairs.T)
        gradient: Array = as_first - as_second + self._rankings.gradient(scores + self._scatter)
        return gradient

    def curvature(self, scores: Array) -> tuple[Array, Array]:
        """Pairs of items and their weights, whose graph Laplacian is the Hessian."""
        chances = expit(self._margins(scores))
        weights = self._comparisons.weights * (self._masses @ (chances * (1 - chances)))
        pairs, links = zip(
            (self._comparisons.pairs, weights), *self._rankings.curvature(scores + self._scatter), strict=True
        )
        return np.concatenate(pairs), np.concatenate(links)

    def _margins(self, scores: Array) -> Array:
        return self._comparisons.margins(scores) + self._offsets


@cache
def _normal_draws(size: int) -> Array:
    """Fixed draws in opposite pairs, whose covariance is exactly the identity if there are enough of them."""
    draws = np.random.default_rng(0).standard_normal((_DRAWS // 2, size))
    if size <= len(draws):
        draws = np.linalg.qr(draws)[0] * np.sqrt(len(draws))
    return np.concatenate([draws, -draws])


class Posterior:
    """The Gaussian whose precision is the prior's plus the loss's curvature."""

    def __init__(self, basis: Basis, pairs: Array, links: Array, variances: Array) -> None:
        matrix, self.links = _curvature(basis.features, pairs, links), links
        self.prior = basis.prior(variances)
        # Only the prior fixes a table's common level, and rounding could lose it beside very heavy answers.
        diagonal, beside = self.prior.diagonal + 1e-12 * matrix.diagonal(), self.prior.beside
        #: A root of the covariance: its transpose times itself.
        self._root: Any
        if (size := len(diagonal)) <= _LARGEST_DENSE:
            matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
            matrix.flat[:: size + 1] += diagonal
            matrix.flat[size :: size + 1] += beside
            factor, failed_at = lapack.dpotrf(matrix.T, lower=False, overwrite_a=True)
            if failed_at:
                raise np.linalg.LinAlgError("The answers' weights differ too widely to be fitted together.")
            self._root = lapack.dtrtri(factor, lower=False, overwrite_c=True)[0].T
        else:
            self._matrix = sparse.csr_array(matrix) + sparse.diags_array([beside, diagonal, beside], offsets=[-1, 0, 1])
            self._root = sparse.diags_array(self._matrix.diagonal() ** -0.5)

    def solve(self, gradient: Array) -> Array:
        if sparse.issparse(self._root):
            step: Array = cg(self._matrix, gradient, rtol=1e-3, M=self._root @ self._root)[0]
        else:
            step = self._root.T @ (self._root @ gradient)
        return step

    def widen(self, factor: float) -> None:
        """Scale its standard deviations. A logistic curve's mean curvature then falls in proportion."""
        self._root, self.links = self._root * factor, self.links / factor

    def whitened(self, features: Any) -> Any:
        """Rows whose inner products are the covariances of the scores of items with these features."""
        return features @ self._root.T

    @property
    def determined(self) -> Array:
        """For each weight, the share of it that the data, and not the prior, has settled."""
        root = self._root
        if sparse.issparse(root):
            variances, covariances = root.diagonal() ** 2, 0
        else:
            variances, covariances = np.vecdot(root.T, root.T), np.vecdot(root.T[1:], root.T[:-1])
        by_prior = Chain(variances * self.prior.diagonal, covariances * self.prior.beside)
        return 1 - by_prior @ np.ones(len(variances))


def _curvature(features: Any, pairs: Array, weights: Array) -> Any:
    """The weighted sum of each pair's difference of features times its transpose. It may be dense or sparse."""
    (rows, width), (first, second) = features.shape, pairs.T
    if not sparse.issparse(features) and len(pairs) <= 2 * rows:
        leads = (features[first] - features[second]) * np.sqrt(weights)[:, None]
        return leads.T @ leads
    if rows <= _FEW_ITEMS and not sparse.issparse(features):
        links = np.bincount(first * rows + second, weights, rows * rows).reshape(rows, rows)
    else:
        links = sparse.csr_array((weights, (first, second)), (rows, rows))
    degrees = np.bincount(first, weights, rows) + np.bincount(second, weights, rows)
    # This product plus its transpose is the one with the graph's Laplacian.
    pulls = features * (degrees / 2)[:, None] - links @ features
    if not sparse.issparse(features) or features.nnz < rows * width / 20:
        half = features.T @ pulls
    else:
        pieces = (slice(at, at + _PIECE // width) for at in range(0, rows, _PIECE // width))
        half = sum(features[piece].toarray().T @ pulls[piece].toarray() for piece in pieces)
    return half + half.T


def _is_variational(basis: Basis, observations: Observations) -> bool:
    answers = len(observations.comparisons.pairs) + len(observations.rankings.positions)
    return (
        0 < answers <= _MOST_VARIATIONAL
        and basis.features.shape[1] <= _WIDEST_VARIATIONAL
        and not sparse.issparse(basis.features)
    )


def _updated(
    basis: Basis, observations: Observations, scores: Array, variances: Array, last: Posterior | None
) -> tuple[Likelihood, Posterior]:
    """The next posterior about these scores. Its curvature moves only part of the way, or it could oscillate."""
    last = last if _is_variational(basis, observations) else None
    likelihood = Likelihood(basis, observations, last)
    pairs, links = likelihood.curvature(scores)
    return likelihood, Posterior(
        basis, pairs, links if last is None else links + _DAMPING * (last.links - links), variances
    )


def posterior_about(basis: Basis, observations: Observations, scores: Array, variances: Array) -> Posterior:
    """The posterior of a fit that ended with these scores and variances."""
    posterior = _updated(basis, observations, scores, variances, None)[1]
    for _ in range(_SETTLING_STEPS * _is_variational(basis, observations)):
        posterior = _updated(basis, observations, scores, variances, posterior)[1]
    return posterior


def fit_additive(basis: Basis, observations: Observations, start: Additive) -> Additive:
    """Newton's method for the weights, in turn with MacKay's rule for the variances.

    With few answers the weights, their prior and their posterior all widen together, by a little in each round.
    Heavy-ball momentum saves a third of those rounds. Nesterov's would amplify the rounds' tendency to oscillate.
    """
    features, current, before = basis.features, start, start
    is_variational, posterior = _is_variational(basis, observations), None
    if is_variational and start.weights.any():
        posterior = posterior_about(basis, observations, features @ start.weights, start.variances)
    for done in range(_MOST_STEPS):
        scores = features @ current.weights
        likelihood, posterior = _updated(basis, observations, scores, current.variances, posterior)
        weights, decrement = _newton_step(features, likelihood, posterior, current.weights, scores)
        variances = basis.variances(weights, posterior.determined, len(current.variances))
        found = Additive(weights, np.minimum(variances, _MOST_VARIANCE) if is_variational else variances)
        if decrement < _TOLERANCE and abs(found.variances / current.variances - 1).max() < _TOLERANCE:
            break
        following = found
        if is_variational and done >= _PLAIN_ROUNDS:
            growth = _MOMENTUM * np.log(current.variances / before.variances)
            following = Additive(
                weights + _MOMENTUM * (current.weights - before.weights),
                np.minimum(found.variances * np.exp(growth), _MOST_VARIANCE),
            )
            posterior.widen(math.exp(growth.mean() / 2))
        before, current = current, following
    return found


def _newton_step(
    features: Any, likelihood: Likelihood, posterior: Posterior, weights: Array, scores: Array
) -> tuple[Array, float]:
    """The next weights; and Newton's decrement, which is twice the gain that a whole step promises."""
    prior, length = posterior.prior, 1.0
    gradient = likelihood.gradient(scores) @ features + prior @ weights
    step = posterior.solve(gradient)

    def cost(weights: Array, scores: Array) -> float:
        return likelihood.loss(scores) + float(weights @ (prior @ weights)) / 2

    if (decrement := float(gradient @ step)) > _SAFE_DECREMENT:
        change, before = features @ step, cost(weights, scores)
        while length > 1e-6 and cost(weights - length * step, scores - length * change) > before:
            length /= 2
    return weights - length * step, decrement
