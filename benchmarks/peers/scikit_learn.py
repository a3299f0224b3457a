"""scikit-learn's MLP, or that of a library with the same classes. It trains in whole `fit` calls."""

import numpy as np
from sklearn import neural_network

from benchmarks.workloads import Contestant

ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
LOSSES = ("squared_error", "poisson", "binary_log_loss", "multiclass_log_loss")
OPTIMIZERS = ("adam", "sgd", "momentum")


def estimator(workload, library=neural_network, **settings):
    """Of the workload's shape, and otherwise with the defaults."""
    model = library.MLPClassifier() if workload.loss.endswith("log_loss") else library.MLPRegressor(loss=workload.loss)
    activation = {"sigmoid": "logistic"}.get(workload.activation, workload.activation)
    return model.set_params(hidden_layer_sizes=workload.widths[1:-1], activation=activation, random_state=0, **settings)


def after_one_batch(workload, library=neural_network):
    X, y = (part[:200] for part in workload.data())
    classes = {} if workload.loss == "squared_error" else {"classes": np.arange(workload.widths[-1])}
    return estimator(workload, library).partial_fit(X, y.ravel(), **classes)


def prepare(workload, library=neural_network):
    if workload.activation not in ACTIVATIONS or workload.loss not in LOSSES or workload.optimizer not in OPTIMIZERS:
        return None
    if workload.dropout or workload.norm or workload.residual or workload.parallel or workload.tables:
        return None
    X, y = workload.data()
    y, has_classes = y[:, 0] if y.shape[1:] == (1,) else y, workload.loss.endswith("log_loss")
    model = estimator(workload, library, batch_size=workload.batch_size, alpha=0, n_iter_no_change=10**9).set_params(
        solver="adam" if workload.optimizer == "adam" else "sgd",
        momentum=0.9 if workload.optimizer == "momentum" else 0,
        nesterovs_momentum=False,
        learning_rate_init=workload.learning_rate,
    )

    def train(epochs):
        model.max_iter = epochs
        model.fit(X, y)

    def predict(rows):
        outputs = model.predict_proba(rows) if has_classes else model.predict(rows)
        return outputs[:, 1] if has_classes and workload.widths[-1] == 1 else outputs

    def untrained(rows):
        """A fit that starts afresh cannot show its first weights, so this is what small ones would predict."""
        level = {"multiclass_log_loss": 1 / workload.widths[-1], "binary_log_loss": 0.5, "poisson": 1}
        return np.full((rows.shape[0], workload.widths[-1]), level.get(workload.loss, 0))

    return Contestant(train, predict, untrained)
