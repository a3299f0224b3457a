"""The additive utility: a Bayesian Bradley-Terry model with one curve or table for each column.

Its posterior is taken as Gaussian (Laplace's method). That gives the prior's width from the data itself,
without holding any comparison out, and the uncertainty that `suggest` works from.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg
from scipy.special import expit

from ranvier.encoding import Encoding
from ranvier.engine.buffers import Array
from ranvier.estimators.preference.comparisons import Comparisons
from ranvier.formulas.layers import Lookup
from ranvier.network import Network

#: With more weights than this, the posterior keeps only their variances.
_LARGEST_DENSE = 1500
#: The belief about the prior's variance: as if this many weights had been seen, each of this size.
_BELIEF, _EXPECTED_SIZE = 1.0, 2.0
#: A column's own variance is drawn towards the common one as if by this many weights.
_LIKENESS = 1.0
_MOST_STEPS, _TOLERANCE = 60, 2e-2
_PIECE = 1 << 20  # values


class Additive(NamedTuple):
    """Weights for `Basis.features`, and their prior's variances: for each column, of its slopes and of its table.

    A column that turns out not to matter, such as a name, so gets a narrow prior and does no harm.
    """

    weights: Array
    variances: Array


def first_variances(columns: int) -> Array:
    return np.full((columns, 2), _EXPECTED_SIZE**2)


class Basis:
    """Encoded items as sparse features, and the shape of the prior on their weights.

    A binned number has a weight at each edge and is linear between them. Neighbouring edges are tied together.
    """

    def __init__(self, encoding: Encoding, inputs: Array) -> None:
        self._encoding, plain = encoding, len(encoding.plain)
        blocks = [sparse.csr_array(inputs[:, :plain])]
        steps, rows = [sparse.eye_array(plain)], np.arange(inputs.shape[0])
        for place, (size, is_ordered) in enumerate(zip(encoding.sizes, encoding.ordered, strict=True), plain):
            # Column 0 is dropped: it is the first edge, or no category, and its weight is zero.
            position = inputs[:, place].astype(np.float64) + (not is_ordered)
            below = np.minimum(position.astype(np.int64), size - 1)
            shares = np.append(below + 1 - position, position - below)
            block = sparse.csr_array((shares, (np.tile(rows, 2), np.append(below, below + 1))), (len(rows), size + 1))
            block.eliminate_zeros()
            blocks.append(block[:, 1:])
            steps.append(sparse.eye_array(size) - is_ordered * sparse.eye_array(size, k=-1))
        self.features = sparse.hstack(blocks, "csr", np.float64)
        #: From weights to those of a `Lookup` layer, which are the rises from edge to edge.
        self._rises = sparse.block_diag(steps, "csr")
        stiffness = np.repeat([1, *np.where(encoding.ordered, encoding.sizes, 1)], [plain, *encoding.sizes])
        self._stiffness = self._rises.T @ sparse.diags_array(stiffness, dtype=float) @ self._rises
        kinds = [2 * step.column + (place >= plain) for place, step in enumerate(encoding.inputs)]
        #: For each weight, the place of its variance.
        self._kinds = np.repeat(kinds, [1] * plain + encoding.sizes)

    def prior(self, variances: Array) -> Any:
        """The prior's precision matrix."""
        return sparse.diags_array(1 / variances.ravel()[self._kinds]) @ self._stiffness

    def variances(self, weights: Array, determined: Array) -> Array:
        """The variances that best explain these weights, given how far the data has settled each."""
        squares, counts = (
            np.bincount(self._kinds, each, 2 * len(self._encoding.columns)).reshape(-1, 2)
            for each in (weights * (self._stiffness @ weights), determined)
        )
        common = (squares.sum() + _BELIEF * _EXPECTED_SIZE**2) / (counts.sum() + _BELIEF)
        variances: Array = (squares + _LIKENESS * common) / (counts + _LIKENESS)
        return variances

    def network(self, weights: Array) -> Network:
        encoding = self._encoding
        layer = Lookup(1, sizes=encoding.sizes, ordered=encoding.ordered, bias=False)
        return Network(len(encoding.inputs), [layer], parameters=self._rises @ weights)


class Posterior:
    """The Gaussian whose precision is the prior's plus the log loss's curvature at the given margins."""

    def __init__(self, basis: Basis, comparisons: Comparisons, margins: Array, variances: Array) -> None:
        features, (first, second) = basis.features, comparisons.pairs.T
        chance = expit(margins)
        links = sparse.csr_array(
            (comparisons.weights * chance * (1 - chance), (first, second)), (features.shape[0],) * 2
        )
        links += links.T
        laplacian = sparse.diags_array(links.sum(axis=0)) - links
        self.prior = basis.prior(variances)
        self._matrix = _product(features, laplacian @ features) + self.prior
        # Only the prior fixes a table's common level, and rounding could lose it beside very heavy answers.
        self._matrix += sparse.diags_array(1e-12 * self._matrix.diagonal())
        is_dense = features.shape[1] <= _LARGEST_DENSE
        #: A root of the covariance: its transpose times itself.
        self._root: Any = (
            linalg.lapack.dtrtri(linalg.cholesky(self._matrix.toarray(), lower=True), lower=True)[0]
            if is_dense
            else sparse.diags_array(self._matrix.diagonal() ** -0.5)
        )

    def solve(self, gradient: Array) -> Array:
        if sparse.issparse(self._root):
            step: Array = cg(self._matrix, gradient, rtol=1e-3, M=self._root @ self._root)[0]
        else:
            step = self._root.T @ (self._root @ gradient)
        return step

    def covariance(self, features: Any) -> Array:
        """Of the scores of items with these features."""
        whitened = features @ self._root.T
        product: Any = whitened @ whitened.T
        return np.asarray(product.toarray() if sparse.issparse(product) else product)

    @property
    def determined(self) -> Array:
        """For each weight, the share of it that the data, and not the prior, has settled."""
        shares: Array = 1 - ((self._root @ self.prior) * self._root).sum(axis=0)
        return shares


def _product(left: Any, right: Any) -> Any:
    """`left.T @ right`. Unless the two are very sparse, that is quicker in dense pieces."""
    rows, width = left.shape
    if left.nnz < rows * width / 20:
        return left.T @ right
    pieces = (slice(first, first + _PIECE // width) for first in range(0, rows, _PIECE // width))
    return sparse.csr_array(sum(left[piece].toarray().T @ right[piece].toarray() for piece in pieces))


def fit_additive(basis: Basis, comparisons: Comparisons, start: Additive) -> Additive:
    """Newton's method for the weights, in turn with MacKay's rule for the variances."""
    features, (weights, variances) = basis.features, start
    margins = comparisons.margins(features @ weights)

    def cost(weights: Array, margins: Array) -> float:
        return float(comparisons.losses(margins).sum() + weights @ (posterior.prior @ weights) / 2)

    for _ in range(_MOST_STEPS):
        posterior = Posterior(basis, comparisons, margins, variances)
        errors = comparisons.errors(margins)
        as_first, as_second = (np.bincount(side, errors, features.shape[0]) for side in comparisons.pairs.T)
        gradient = (as_first - as_second) @ features + posterior.prior @ weights
        step = posterior.solve(gradient)
        change, before, length = comparisons.margins(features @ step), cost(weights, margins), 1.0
        while length > 1e-6 and cost(weights - length * step, margins - length * change) > before:
            length /= 2
        weights, margins = weights - length * step, margins - length * change
        variances, previous = basis.variances(weights, posterior.determined), variances
        if gradient @ step < _TOLERANCE and abs(variances / previous - 1).max() < _TOLERANCE:
            break
    return Additive(weights, variances)
