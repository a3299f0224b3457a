"""Ranvier as a contestant, through `Trainer` and through the estimators."""

import ranvier as rv
from benchmarks.peers import scikit_learn
from benchmarks.workloads import measure


def network_for(workload):
    hidden = [rv.Dense(units, workload.activation, dropout=workload.dropout) for units in workload.widths[1:-1]]
    last = rv.Dense(workload.widths[-1], workload.last_activation)
    return rv.Network(workload.widths[0], [*hidden, last], seed=0, dtype=workload.dtype)


def trainer_for(workload, **settings):
    rate = workload.learning_rate
    rules = {"adam": rv.Adam(rate), "sgd": rv.SGD(rate), "momentum": rv.SGD(rate, 0.9), "rmsprop": rv.RMSprop(rate)}
    loss = rv.losses.Quantile(0.8) if workload.loss == "quantile" else workload.loss
    return rv.Trainer(network_for(workload), loss, rules[workload.optimizer], workload.batch_size, seed=0, **settings)


def run_trainer(workload, seconds, time_prediction=False, **settings):
    trainer, (X, y) = trainer_for(workload, **settings), workload.data()
    return measure(
        workload, lambda epochs: trainer.fit(X, y, epochs), trainer.network.predict, seconds, None, time_prediction
    )


def run_bfloat16(*arguments):
    return run_trainer(*arguments, precision="bfloat16")


def run_estimator(workload, seconds, time_prediction=False):
    return scikit_learn.run(workload, seconds, time_prediction, library=rv)
