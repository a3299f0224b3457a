"""What the training benchmarks train. Each peer copies the layers of a workload's `network`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

import ranvier as rv

_LAST_ACTIVATIONS = {"multiclass_log_loss": "softmax", "binary_log_loss": "sigmoid", "poisson": "exp"}


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]
    batch_size: int
    rows: int
    activation: str = "relu"
    optimizer: str = "adam"  # or "sgd", "momentum", "rmsprop"
    dtype: str = "float32"
    #: By default, squared error for one output and multiclass log loss for several.
    loss_name: str | None = None
    dropout: float = 0.0
    #: The values in each row of a sparse input; None for a dense one.
    sparse_values: int | None = None
    #: The share of a dense input's values that are zero, at random places.
    zeros: float = 0.0
    #: Whether each hidden layer after the first begins with a LayerNorm, adds its input to its output, and is two
    #: branches side by side, of which the second has tanh.
    norm: bool = False
    residual: bool = False
    parallel: bool = False
    #: The last inputs are codes in this many tables, each of `levels` rows, and the first layer is a Lookup.
    tables: int = 0
    levels: int = 0

    @property
    def name(self):
        return "-".join(map(str, self.widths))

    @property
    def loss(self):
        return self.loss_name or ("squared_error" if self.widths[-1] == 1 else "multiclass_log_loss")

    @property
    def learning_rate(self):
        """Low enough that no contestant diverges."""
        widest = max(self.sparse_values or self.widths[0], *self.widths[1:])
        rates = {"sgd": min(0.01, 0.5 / widest), "momentum": min(0.001, 0.05 / widest)}
        return rates.get(self.optimizer, min(0.001, 0.8 / widest))

    @property
    def flops_per_row(self):
        """Of the three matrix products of each layer. The first layer hands no deltas back."""
        products = [a * b for a, b in pairwise((self.sparse_values or self.widths[0], *self.widths[1:]))]
        return 2 * (3 * sum(products) - products[0])

    def hidden_layers(self):
        layers, options = [], {"activation": self.activation, "dropout": self.dropout}
        for units in self.widths[1:-1]:
            block = [rv.Dense(units, **options)]
            if layers and self.parallel:
                block = [rv.Parallel([[rv.Dense(units - units // 2, **options)], [rv.Dense(units // 2, "tanh")]])]
            if layers and self.norm:
                block.insert(0, rv.LayerNorm())
            if not layers and self.tables:
                block = [rv.Lookup(units, sizes=[self.levels] * self.tables, ordered=[False] * self.tables, **options)]
            layers += [rv.Residual(block)] if layers and self.residual else block
        return layers

    def network(self):
        last = rv.Dense(self.widths[-1], _LAST_ACTIVATIONS.get(self.loss, "identity"))
        return rv.Network(self.widths[0], [*self.hidden_layers(), last], seed=0, dtype=self.dtype)

    def data(self):
        """Inputs, and targets that can be learned from them."""
        return _data(self)

    def error(self, predict):
        """The squared distance of the first rows' outputs from their targets; comparable whatever the loss."""
        X, targets = (part[:2000] for part in self.data())
        if self.loss == "multiclass_log_loss":
            targets = np.eye(self.widths[-1])[targets]
        return float(np.mean((np.reshape(predict(X), targets.shape) - targets) ** 2))


WORKLOADS = {
    "tiny": Workload((8, 16, 16, 1), 32, 20_000),
    "surrogate": Workload((16, 64, 64, 1), 64, 20_000),
    "default": Workload((64, 100, 10), 200, 20_000),
    "medium": Workload((54, 256, 256, 7), 256, 20_480),
    "mnist": Workload((784, 128, 10), 128, 20_480),
    "online": Workload((64, 32, 10), 1, 2_000, optimizer="sgd"),
}
MOSTLY_ZEROS = Workload((784, 128, 10), 128, 20_480, zeros=0.8)


class Contestant(NamedTuple):
    """A model of one workload in one library. Each `prepare(workload)` gives one, or None if it cannot."""

    #: Trains for a number of epochs. None for a library that only predicts.
    train: Callable | None
    predict: Callable
    #: For a `train` that starts afresh each time, and so has no untrained model to show.
    predict_untrained: Callable | None = None
    #: The share of the rows that an epoch uses.
    share_of_rows: float = 1.0


def plain_network(widths, hidden, last="identity", seed=0, dtype="float32", init=None):
    layers = [rv.Dense(units, hidden, init=init) for units in widths[1:-1]]
    return rv.Network(widths[0], [*layers, rv.Dense(widths[-1], last, init=init)], seed=seed, dtype=dtype)


def activation_name(layer):
    return next(name for name, activation in rv.activations.NAMED.items() if activation == layer.activation)


@lru_cache(1)
def _data(workload):
    random, rows, (inputs, *_, outputs) = np.random.default_rng(0), workload.rows, workload.widths
    if values := workload.sparse_values:
        pairs = (random.standard_normal(rows * values, workload.dtype), random.integers(inputs, size=rows * values))
        X = sparse.csr_array((*pairs, np.arange(rows + 1) * values), (rows, inputs))
        X.sum_duplicates()
    else:
        X = random.standard_normal((rows, inputs), workload.dtype)
        if workload.zeros:
            X[random.random(X.shape, np.float32) < workload.zeros] = 0
    signal = np.tanh(X @ random.standard_normal((inputs, outputs), workload.dtype) / (values or inputs) ** 0.5)
    if workload.tables:  # a number's rank is its code
        X[:, -workload.tables :] = X[:, -workload.tables :].argsort(axis=0).argsort(axis=0) * workload.levels // rows
    if workload.loss == "multiclass_log_loss":
        return X, signal.argmax(axis=1)
    shaped = {"binary_log_loss": signal > 0, "poisson": np.round(2 + 2 * signal)}.get(workload.loss, signal)
    return X, shaped.astype(workload.dtype)
