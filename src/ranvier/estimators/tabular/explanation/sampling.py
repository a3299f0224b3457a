"""Ways to work out one member's Shapley values. Each is made from the background's embeddings, and called with a
block of rows' embeddings. Both have shape (columns, rows, width), and the values (rows, columns, outputs).

The samples are fixed beforehand and serve every row, so a row's values do not depend on the rows beside it.
"""

import numpy as np

from ranvier.arrays import Array
from ranvier.estimators.tabular.explanation.members import ExplainedMember
from ranvier.ir.graph import SINGLE

#: Between two columns' shares in a mix. At 1 the mixes lie on a straight line, as in integrated gradients, and that
#: strays further from Shapley values, whose columns join one by one.
_CORRELATION = 0.2


class Linear:
    """Exact, for a member with no hidden layer."""

    n_mixes = 1

    def __init__(self, member: ExplainedMember, background: Array) -> None:
        self.member, self._mean = member, background.mean(axis=1, keepdims=True)

    def __call__(self, embeddings: Array) -> Array:
        values: Array = (embeddings - self._mean) @ self.member.directions
        return values.swapaxes(0, 1)


class Permutations:
    """Columns replace those of a background row one by one, in a random order and then in its reverse.

    Such a pair is exact for interactions of two columns (Mitchell and others, 2022).
    """

    def __init__(self, member: ExplainedMember, background: Array, rows: Array, random: np.random.Generator) -> None:
        columns, orders = len(background), 2 * len(rows)
        positions = random.permuted(np.tile(np.arange(columns), (len(rows), 1)), axis=1)
        positions = np.concatenate([positions, columns - 1 - positions])
        self.member, self._positions, self.n_mixes = member, positions, orders * columns
        starts = background[:, np.tile(rows, 2)].swapaxes(0, 1)
        # The mixes between an order's two ends, which are the background row and the row itself.
        has_joined = (positions[:, None] < np.arange(1, columns)[:, None]).astype(SINGLE)
        self._masks = np.vstack([has_joined.reshape(-1, columns), np.ones((1, columns), SINGLE)])
        self._rests = np.vstack([((1 - has_joined) @ starts).reshape(-1, member.width), 0 * starts[0, :1]])
        self._start_scores = member.scores(starts.sum(axis=1))

    def __call__(self, embeddings: Array) -> Array:
        scores, (orders, columns) = (
            self.member.scores(_mixes(self._masks, embeddings, self._rests)),
            self._positions.shape,
        )
        path = np.empty((orders, columns + 1, *scores.shape[1:]), SINGLE)
        path[:, 0], path[:, -1] = self._start_scores[:, None], scores[-1]
        path[:, 1:-1] = scores[:-1].reshape(path[:, 1:-1].shape)
        steps: Array = np.diff(path, axis=1)[np.arange(orders)[:, None], self._positions]
        values: Array = steps.mean(axis=0)
        return values.swapaxes(0, 1)


class Gradients:
    """A column's move from a background row, times the gradient at a partial mix of that row with this one.

    One backward pass serves all columns. It is exact where the member is quadratic in its first layer.
    """

    def __init__(self, member: ExplainedMember, background: Array, rows: Array, random: np.random.Generator) -> None:
        self.member, self.n_mixes = member, (count := len(rows))
        latent = np.sqrt(_CORRELATION) * random.normal(size=((count + 1) // 2, 1))
        latent = latent + np.sqrt(1 - _CORRELATION) * random.normal(size=(len(latent), len(background)))
        latent = np.concatenate([latent, -latent])[:count]
        # Each column's own shares are evenly spaced, as for the midpoint rule.
        self._masks = ((latent.argsort(axis=0).argsort(axis=0) + 0.5) / count).astype(SINGLE)
        starts = background[:, rows].swapaxes(0, 1)
        self._rests = np.vecmat(1 - self._masks, starts)
        # The whole background's mean serves as a control variate for that of the sample.
        self._starts = np.ascontiguousarray((starts - starts.mean(axis=0) + background.mean(axis=1)).mT)
        # Over the background itself each column's true values average zero, so what they do average is an error.
        self._offsets = self._uncentred(background).mean(axis=0)

    def __call__(self, embeddings: Array) -> Array:
        centred: Array = self._uncentred(embeddings) - self._offsets
        return centred

    def _uncentred(self, embeddings: Array) -> Array:
        mixes, values = _mixes(self._masks, embeddings, self._rests), []
        for output in range(self.member.directions.shape[1]):
            gradients = self.member.gradients(mixes, output)
            values.append(np.vecdot(embeddings, gradients.mean(axis=0)).T - (gradients @ self._starts).mean(axis=0))
        return np.stack(values, axis=-1)


def _mixes(masks: Array, embeddings: Array, rests: Array) -> Array:
    """For each mask and row, the masked sum of the row's embeddings plus the background's part."""
    sums: Array = (masks @ embeddings.reshape(len(embeddings), -1)).reshape(len(masks), *embeddings.shape[1:])
    sums += rests[:, None]
    return sums
