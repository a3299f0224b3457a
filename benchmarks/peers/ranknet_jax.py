"""RankNet in JAX, with each epoch as one jitted scan over its batches."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax


def prepare(X, labels, widths, batch_size, rate):
    """`X` has shape (queries, items, features). Returns functions that train an epoch and that score rows."""
    X, labels, random, rule = jnp.asarray(X), jnp.asarray(labels), np.random.default_rng(0), optax.adam(rate)
    parameters = [
        (jnp.asarray(random.standard_normal((a, b)) / a**0.5, "float32"), jnp.zeros(b)) for a, b in pairwise(widths)
    ]
    state = parameters, rule.init(parameters)

    def scores(parameters, rows):
        for weights, biases in parameters[:-1]:
            rows = jax.nn.relu(rows @ weights + biases)
        return rows @ parameters[-1][0] + parameters[-1][1]

    def loss(parameters, rows, grades):
        each = scores(parameters, rows.reshape(-1, widths[0])).reshape(grades.shape)
        leads = each[:, None, :] - each[:, :, None]
        return jnp.where(grades[:, :, None] > grades[:, None, :], jax.nn.softplus(leads), 0).sum() / len(rows)

    @jax.jit
    def epoch(state, X, labels, batches):
        def step(state, batch):
            value, gradient = jax.value_and_grad(loss)(state[0], X[batch], labels[batch])
            changes, memory = rule.update(gradient, state[1])
            return (optax.apply_updates(state[0], changes), memory), value

        return jax.lax.scan(step, state, batches)

    def train():
        nonlocal state
        order = random.permutation(len(X))[: len(X) // batch_size * batch_size]
        state, losses = epoch(state, X, labels, order.reshape(-1, batch_size))
        losses.block_until_ready()

    return train, lambda rows: np.asarray(scores(state[0], rows))
