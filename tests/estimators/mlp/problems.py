"""Small problems of each kind, and the two libraries' estimators for them."""

import numpy as np
from sklearn import neural_network

import ranvier as rv

CLASSIFICATION = ["binary", "multiclass", "multilabel"]
KINDS = [*CLASSIFICATION, "regression", "multioutput", "poisson"]


def problem(kind, rows=230, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 6))
    scores = np.tanh(X @ np.random.default_rng(0).normal(size=(6, 3))) + 0.2 * random.normal(size=(rows, 3))
    return X, {
        "binary": np.where(scores[:, 0] > 0, "yes", "no"),
        "multiclass": 10 * scores.argmax(axis=1),
        "multilabel": (scores > 0).astype(int),
        "regression": scores[:, 0],
        "multioutput": scores,
        "poisson": random.poisson(np.exp(scores[:, 0])),
    }[kind]


def make(kind, library=rv, **options):
    options = {"hidden_layer_sizes": (9, 5), "max_iter": 10, "random_state": 3} | options
    if kind == "poisson":
        options["loss"] = "poisson"
    return (library.MLPClassifier if kind in CLASSIFICATION else library.MLPRegressor)(**options)


def pair(kind, **options):
    return make(kind, **options), make(kind, neural_network, **options)


def declared(kind, y):
    """What the first `partial_fit` needs to be told."""
    if kind not in CLASSIFICATION:
        return {}
    return {"classes": np.arange(3) if kind == "multilabel" else np.unique(y)}


def flat(mlp):
    return np.concatenate([*mlp.coefs_, *mlp.intercepts_], axis=None)
