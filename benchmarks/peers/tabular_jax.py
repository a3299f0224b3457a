"""The tabular ensemble in JAX, with each round of a member as one jitted scan. It imports only NumPy and JAX.

It has Ranvier's inputs, layers, AdamW, schedule and running average, and scores the held-out rows after each round.
It leaves out the choice of the best round, the calibration and the importances.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

#: Up to this many categories, a product with one-hot rows is quicker than a look-up.
ONE_HOT = 64
_PREDICTED_AT_ONCE = 1024


class Plan(NamedTuple):
    loss: str  # "squared_error", "log_loss", "lambdarank" or "listwise"
    outputs: int
    hidden: tuple[int, ...]
    #: The most for each numeric column.
    bins: int
    members: int = 1
    folds: int = 1
    rounds: int = 1
    #: The updates in a round, and the rows or queries in each.
    steps: int = 1
    batch: int = 1
    dropout: float = 0.0


def _lambdarank(scores, labels, k=10):
    scores, gains = scores[..., 0], 2**labels - 1
    discounts = np.where(np.arange(labels.shape[1]) < k, 1 / np.log2(np.arange(labels.shape[1]) + 2), 0)
    gains /= jnp.maximum(jnp.sort(gains, descending=True) @ discounts, 1e-9)[:, None]
    leads = scores[:, None, :] - scores[:, :, None]
    standing = jnp.asarray(discounts)[((leads > 0) | (leads == 0) & np.tri(len(discounts), k=-1, dtype=bool)).sum(-1)]
    stakes = jnp.maximum(gains[:, :, None] - gains[:, None, :], 0) * abs(standing[:, :, None] - standing[:, None, :])
    return stakes * jax.nn.softplus(leads)


_LOSSES = {
    "squared_error": lambda z, y: (z - y.reshape(z.shape)) ** 2 / 2,
    "log_loss": lambda z, y: -jax.nn.log_softmax(z) * jax.nn.one_hot(y, z.shape[-1]),
    "listwise": lambda z, y: -jax.nn.log_softmax(z[..., 0]) * y,
    "lambdarank": _lambdarank,
}


class Ensemble:
    """`plan` is a dict with the fields of a `Plan`.

    `numbers` is a float32 matrix with NaN where missing, and `codes` an int32 matrix of categories from 0. `y` has
    standardised quantities or class numbers. To rank, each row of `queries` lists the rows of one query, and `y` has
    the same shape.
    """

    def __init__(self, plan, numbers, codes, y, queries=None):
        jax.config.update("jax_enable_x64", False)
        self.plan, self.members = (plan := Plan(**plan)._replace(hidden=tuple(plan["hidden"]))), []
        queries, y = (np.arange(len(y))[:, None], y[:, None]) if queries is None else (queries, y)
        self._data = jax.device_put((numbers, codes, queries, y))
        self._order = np.random.default_rng(0).permutation(len(queries))
        self._encoding = _fit_encoding(numbers, codes, plan.bins)

    def fit(self, threads=1):
        with ThreadPoolExecutor(threads) as pool:
            self.members = [rounds[-1][0] for rounds in pool.map(list, map(self.rounds, range(self.plan.members)))]
        return self

    def rounds(self, member):
        """Train one member. After each round, yield its averaged weights and its loss on its held-out fold."""
        plan, random = self.plan, np.random.default_rng(member)
        size = min(len(self._order) // plan.folds, 20_000) or 1
        held, train = np.split(np.roll(self._order, member * size), [size])
        weights = self.first_weights(random)
        state = weights, weights, *[jax.tree.map(np.zeros_like, weights)] * 2
        for done in range(plan.rounds):
            batches = random.choice(train, (plan.steps, plan.batch))
            state, loss = _round(plan, self._encoding, state, self._data, batches, held, done)
            yield state[1], float(loss)

    def first_weights(self, random):
        """Layers compute x @ weights / sqrt(fan_in), so that all learn at one rate."""
        plan, encoding = self.plan, self._encoding
        fan_in = len(encoding.centres) + len(encoding.flagged) + len(encoding.bins) + sum(encoding.levels)
        shapes = list(pairwise((fan_in, *plan.hidden, plan.outputs)))
        weights = [2**0.5 * random.standard_normal(shape, np.float32) for shape in shapes]
        weights[-1] *= 0
        biases = [np.zeros(units, np.float32) for _, units in shapes]
        return {"weights": weights, "biases": biases, "scales": np.ones((fan_in, 1), np.float32)}

    def predictor(self):
        """A function from `numbers` and `codes` to the members' mean output, or its softmax."""
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *self.members)

        @jax.jit
        def block(stacked, numbers, codes):
            mean = jax.vmap(lambda weights: _forward(self._encoding, weights, numbers, codes))(stacked).mean(axis=0)
            return jax.nn.softmax(mean) if self.plan.loss == "log_loss" else mean

        def predict(numbers, codes):
            pieces = (slice(first, first + _PREDICTED_AT_ONCE) for first in range(0, len(numbers), _PREDICTED_AT_ONCE))
            return np.concatenate([block(stacked, numbers[piece], codes[piece]) for piece in pieces])

        return predict


class _Encoding(NamedTuple):
    centres: tuple[float, ...]
    scales: tuple[float, ...]
    #: The columns with missing values.
    flagged: tuple[int, ...]
    #: Each bin's column and edges.
    bins: tuple[tuple[int, float, float], ...]
    levels: tuple[int, ...]


def _fit_encoding(numbers, codes, bins):
    centres, scales, ramps = [], [], []
    for column, values in enumerate(numbers[:: len(numbers) // 100_000 + 1].T):
        known = np.sort(values[~np.isnan(values)])
        low, centre, high = known[len(known) * np.array([1, 2, 3]) // 4].tolist()
        centres.append(centre)
        scales.append(high - low or 1.0)
        edges = np.unique(known[np.linspace(0, len(known) - 1, bins + 1).astype(int)]).tolist()
        ramps += [(column, *pair) for pair in pairwise(edges) if len(edges) > 2]
    flagged, levels = np.flatnonzero(np.isnan(numbers).any(axis=0)), np.minimum(codes.max(axis=0) + 1, 1000)
    return _Encoding(*map(tuple, (centres, scales, flagged.tolist(), ramps, levels.tolist())))


def _forward(encoding, parameters, numbers, codes, dropout=0.0, key=None):
    known = jnp.where(jnp.isnan(numbers), np.float32(encoding.centres), numbers)
    z = (known - np.float32(encoding.centres)) / np.float32(encoding.scales)
    columns, low, high = np.float32(encoding.bins).reshape(-1, 3).T
    inputs = [
        z * jax.lax.rsqrt(1 + z * z / 9),
        jnp.isnan(numbers[:, np.int32(encoding.flagged)]),
        jnp.clip((known[:, columns.astype(int)] - low) * (1 / (high - low)), 0, 1),
    ]
    inputs += [jax.nn.one_hot(codes[:, i], size) for i, size in enumerate(encoding.levels) if size <= ONE_HOT]
    inputs, table = jnp.hstack(inputs), parameters["weights"][0] * parameters["scales"]
    sums = inputs @ table[: (first := inputs.shape[1])]
    if large := [i for i, size in enumerate(encoding.levels) if size > ONE_HOT]:
        sizes = np.int32(encoding.levels)[large]
        sums += table[first + sizes.cumsum() - sizes + jnp.clip(codes[:, large], 0, sizes - 1)].sum(axis=1)
    sums = sums * len(table) ** -0.5 + parameters["biases"][0]
    for index, (weights, biases) in enumerate(zip(parameters["weights"][1:], parameters["biases"][1:], strict=True)):
        outputs = sums * (1 + jax.lax.erf(sums * 0.5**0.5)) / 2
        if dropout:
            outputs *= jax.random.bernoulli(jax.random.fold_in(key, index), 1 - dropout, sums.shape) / (1 - dropout)
        sums = outputs @ weights * len(weights) ** -0.5 + biases
    return sums


@partial(jax.jit, static_argnums=(0, 1))
def _round(plan, encoding, state, data, batches, held, done):
    numbers, codes, queries, y = data

    def loss(parameters, batch, *noise):
        rows = queries[batch]
        outputs = _forward(encoding, parameters, numbers[rows.ravel()], codes[rows.ravel()], *noise)
        return _LOSSES[plan.loss](outputs.reshape(*rows.shape, -1), y[batch]).sum() / len(batch)

    def step(state, work):
        (parameters, average, first, second), (count, batch) = state, work
        gradient = jax.grad(loss)(parameters, batch, plan.dropout, jax.random.key(count))
        share = count / (plan.rounds * plan.steps)
        rate = 0.1 * jnp.minimum(10 * share, (1 + jnp.cos(np.pi * jnp.maximum(share - 0.1, 0) / 0.9)) / 2)
        first = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, first, gradient)
        second = jax.tree.map(lambda mean, slope: 0.95 * mean + 0.05 * slope**2, second, gradient)
        length = rate * jnp.sqrt(1 - 0.95**count) / (1 - 0.9**count)

        def moved(kind, factor, decay):
            def move(value, mean, square):
                return value * (1 - rate * decay) - factor * length * mean / (jnp.sqrt(square) + 1e-8)

            return jax.tree.map(move, parameters[kind], first[kind], second[kind])

        kinds = {"weights": (1, 0.02), "biases": (0.1, 0), "scales": (10, 1)}
        parameters = {kind: moved(kind, *factors) for kind, factors in kinds.items()}
        average = jax.tree.map(lambda old, new: 0.98 * old + 0.02 * new, average, parameters)
        return (parameters, average, first, second), None

    state = jax.lax.scan(step, state, (done * plan.steps + 1 + jnp.arange(plan.steps), batches))[0]
    return state, loss(state[1], held)
