"""JAX, with each epoch as one jitted scan over its batches."""

from functools import partial
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ranvier as rv
from benchmarks.peers.tabular_jax import ONE_HOT
from benchmarks.workloads import Contestant, activation_name

_ACTIVATIONS = {"identity": lambda z: z, "exp": jnp.exp, "gelu": partial(jax.nn.gelu, approximate=False)}
_RULES = {"adam": optax.adam, "sgd": optax.sgd, "momentum": partial(optax.sgd, momentum=0.9), "rmsprop": optax.rmsprop}
_LOSSES = {
    "squared_error": optax.l2_loss,
    "absolute_error": lambda z, y: abs(z - y),
    "huber": optax.huber_loss,
    "quantile": lambda z, y: jnp.maximum(0.8 * (y - z), 0.2 * (z - y)),
    "poisson": lambda z, y: jnp.exp(z) - y * z,
    "binary_log_loss": optax.sigmoid_binary_cross_entropy,
    "multiclass_log_loss": optax.softmax_cross_entropy_with_integer_labels,
    "ranknet": lambda z, y: jnp.where(y > y.mT, jax.nn.softplus(z.mT - z), 0),
}


def copy_of(network):
    """The network's parameters, and a function from those and rows to its outputs. A `key` turns dropout on."""
    jax.config.update("jax_enable_x64", network.dtype == "float64")
    parameters = {name: jnp.array(values) for name, values in network.named_parameters().items()}
    return parameters, partial(_forward, network.layers)


def scanner(loss, parameters, rule):
    """A jitted function that steps over batches, by `loss(parameters, batch, *data)`; and its first state."""

    @jax.jit
    def scan(state, batches, *data):
        def step(state, batch):
            value, gradient = jax.value_and_grad(loss)(state[0], batch, *data)
            changes, memory = rule.update(gradient, state[1])
            return (optax.apply_updates(state[0], changes), memory), value

        return jax.lax.scan(step, state, batches)

    return scan, (parameters, rule.init(parameters))


def prepare(workload):
    if workload.sparse_values:
        return None
    parameters, forward = copy_of(network := workload.network())
    random, (X, y) = np.random.default_rng(0), map(jnp.asarray, workload.data())
    layers = *network.layers[:-1], rv.Dense(network.n_outputs)  # the losses take raw scores

    def loss(parameters, batch, X, y, seed):
        rows, key = X[batch], jax.random.fold_in(jax.random.key(seed), batch[0])
        scores = _forward(layers, parameters, rows.reshape(-1, network.n_inputs), key).reshape(*rows.shape[:-1], -1)
        return _LOSSES[workload.loss](scores, y[batch]).sum() / len(batch)

    epoch, state = scanner(loss, parameters, _RULES[workload.optimizer](workload.learning_rate))
    # A scan cannot take a ragged last batch, so those rows are neither trained on nor counted.
    used = workload.rows // workload.batch_size * workload.batch_size

    def train(epochs):
        nonlocal state
        for _ in range(epochs):
            batches = random.permutation(workload.rows)[:used].reshape(-1, workload.batch_size)
            state, losses = epoch(state, batches, X, y, random.integers(2**31))
        losses.block_until_ready()

    predict = jax.jit(forward)
    return Contestant(train, lambda rows: np.asarray(predict(state[0], rows)), share_of_rows=used / workload.rows)


def _forward(layers, parameters, x, key=None, prefix=""):
    for index, layer in enumerate(layers):
        path = f"{prefix}{index}."
        if isinstance(layer, rv.LayerNorm):
            x = jax.nn.standardize(x) * parameters[path + "gain"] + parameters[path + "bias"]
        elif isinstance(layer, rv.Residual):
            x = x + _forward(layer.layers, parameters, x, key, path)
        elif isinstance(layer, rv.Parallel):
            x = jnp.hstack([_forward(each, parameters, x, key, f"{path}{i}.") for i, each in enumerate(layer.branches)])
        else:
            weights, name = parameters[path + "weights"], activation_name(layer)
            z = _look_up(x, weights, layer.sizes) if isinstance(layer, rv.Lookup) else x @ weights
            x = (_ACTIVATIONS.get(name) or getattr(jax.nn, name))(z + parameters[path + "biases"])
            if key is not None and layer.dropout:
                kept = jax.random.bernoulli(jax.random.fold_in(key, crc32(path.encode())), 1 - layer.dropout, x.shape)
                x = jnp.where(kept, x / (1 - layer.dropout), 0)
    return x


def _look_up(x, weights, sizes):
    plain = x.shape[1] - len(sizes)
    numbers, codes = x[:, :plain], x[:, plain:].astype(int)
    if sizes[0] <= ONE_HOT:
        return jnp.hstack([numbers, jax.nn.one_hot(codes, sizes[0], dtype=x.dtype).reshape(len(x), -1)]) @ weights
    return numbers @ weights[:plain] + weights[plain + np.cumsum(sizes) - sizes + codes].sum(axis=1)
