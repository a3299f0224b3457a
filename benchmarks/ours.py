"""Ranvier as a contestant, through `Trainer` and through the estimators."""

from functools import partial

import ranvier as rv
from benchmarks.peers import scikit_learn
from benchmarks.workloads import Contestant


def trainer_for(workload, **settings):
    rate = workload.learning_rate
    rules = {"adam": rv.Adam(rate), "sgd": rv.SGD(rate), "momentum": rv.SGD(rate, 0.9), "rmsprop": rv.RMSprop(rate)}
    loss = rv.losses.Quantile(0.8) if workload.loss == "quantile" else workload.loss
    return rv.Trainer(workload.network(), loss, rules[workload.optimizer], workload.batch_size, seed=0, **settings)


def prepare(workload, as_estimator=False, **settings):
    if as_estimator:
        return scikit_learn.prepare(workload, rv)
    trainer = trainer_for(workload, **settings)
    return Contestant(partial(trainer.fit, *workload.data()), trainer.network.predict)
