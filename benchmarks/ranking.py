"""Learning to rank: the time of a RankNet epoch, and TabularRanker's score on MQ2008."""

from dataclasses import replace
from functools import cache, partial
from time import perf_counter

import numpy as np

import ranvier as rv
from benchmarks.contest import Contest, Runner, peers_on, training_for
from benchmarks.data import public
from benchmarks.ours import trainer_for
from benchmarks.timing import Median, on_cores, ratio, run_parts, side_by_side
from benchmarks.workloads import Contestant, Workload
from ranvier.machine import cpu_allowance

ITEMS, RESAMPLES = 120, 10_000
#: The shares of the labels 0 to 4, about as in web search.
GRADES = (0.52, 0.32, 0.13, 0.02, 0.01)


@cache
def graded(queries, features):
    """Features of shape (queries, items, features), and labels of shape (queries, items, 1)."""
    random = np.random.default_rng(0)
    X = random.random((queries, ITEMS, features), np.float32)
    X -= 0.5
    merit = X[..., 0] + X[..., 1] * X[..., 2] + 0.1 * random.normal(size=X.shape[:2])
    return X, np.digitize(merit, np.quantile(merit, np.cumsum(GRADES)[:-1])).astype(np.float32)[..., None]


class Queries(Workload):
    """A workload whose rows are queries."""

    def data(self):
        return graded(self.rows, self.widths[0])

    def flat(self, queries=None):
        X, labels = (part[:queries] for part in self.data())
        return X.reshape(-1, X.shape[-1]), labels.ravel(), np.arange(labels.size) // ITEMS

    def error(self, predict):
        X, labels, qid = self.flat(100)
        return 1 - rv.metrics.pairwise_accuracy(labels, predict(X), qid)


def our_ranker(workload):
    trainer, (X, labels, qid) = trainer_for(workload), workload.flat()
    return Contestant(partial(trainer.fit, X, labels, qid=qid), trainer.network.predict)


def our_runner(workload):
    return Runner(workload, our_ranker(workload))


def time_setup(workload):
    return side_by_side({"setup": partial(our_ranker(workload).train, 0)}, 3)["setup"]


def epoch(queries=10_000, batch=16, turns=5):
    """Seconds for queries of 120 items on 136-64-32-1, with Adam. The peers get their data ready grouped."""
    ranknet = Queries((136, 64, 32, 1), batch, queries, loss_name="ranknet")
    ours = {f"Ranvier {loss}": replace(ranknet, loss_name=loss) for loss in ("ranknet", "lambdarank", "listwise")}
    contest = Contest(
        {name: partial(our_runner, each) for name, each in ours.items()}, peers_on(ranknet, "PyTorch", "JAX")
    )
    times = contest.run(training_for(0), turns)
    contest.require_learning(most_error_left=0.5)
    setups = {name: on_cores(cpu_allowance(), time_setup, each) for name, each in ours.items()}
    epochs = {name: Median(np.subtract(times[name].turns, setups.get(name, 0))) for name in (*ours, "PyTorch", "JAX")}
    for name, seconds in epochs.items():
        row = {
            "Contestant": name,
            "Epoch": seconds,
            "Over Ranvier's RankNet": ratio(seconds, epochs["Ranvier ranknet"]),
        }
        yield row | {"Checks and grouping, once a fit": setups.get(name)}


def mq2008(seeds=5):
    """MQ2008 fold 1, over the test queries with a relevant document. The bootstrap is paired."""
    import catboost
    import lightgbm

    train, vali, test = (
        rv.read_letor(public("ranking", f"mq2008_fold1_{n}.txt.gz")) for n in ("train", "vali", "test")
    )
    judgements, cores, baseline = rv.metrics.Judgements(test.y, test.qid, k=10), cpu_allowance(), None

    def boosted(seed):
        # This rate is the best on the validation file. At the default of 0.1 it stops after two trees.
        options = {
            "objective": "lambdarank",
            "learning_rate": 0.05,
            "eval_at": [10],
            "verbose": -1,
            "num_threads": cores,
        }
        sets = [lightgbm.Dataset(part.X, part.y, group=rv.metrics.Queries(part.qid).sizes) for part in (train, vali)]
        stop = lightgbm.early_stopping(50, verbose=False)
        return lightgbm.train(options | {"seed": seed}, sets[0], 1000, sets[1:], callbacks=[stop])

    def cat(seed):
        model = catboost.CatBoostRanker(random_seed=seed, thread_count=cores, verbose=0, allow_writing_files=False)
        return model.fit(train.X, train.y, group_id=train.qid)

    def ours(seed, **validation):
        return rv.TabularRanker(random_state=seed).fit(*train, **validation)

    stopped = partial(ours, validation=(vali.X, vali.y), qid_val=vali.qid)
    for name, fit, count in [
        ("LightGBM, stopped on the validation file", boosted, 1),
        ("CatBoostRanker", cat, 1),
        ("TabularRanker", ours, seeds),
        ("TabularRanker, stopped on the validation file", stopped, seeds),
    ]:
        models, seconds = zip(*(result_and_seconds(fit, seed) for seed in range(count)), strict=True)
        by_query = np.mean([judgements.ndcg(model.predict(test.X)) for model in models], axis=0)
        by_query = by_query[~np.isnan(by_query)]
        baseline = by_query if baseline is None else baseline
        resampled = np.random.default_rng(0).choice(by_query - baseline, (RESAMPLES, len(by_query))).mean(axis=1)
        interval = (
            None if by_query is baseline else "{:+.4f} to {:+.4f}".format(*np.quantile(resampled, [0.025, 0.975]))
        )
        row = {"Model": name, "Seeds": count, "NDCG@10": f"{by_query.mean():.4f}"}
        yield row | {"Less LightGBM, 95% bootstrap": interval, "Seconds": Median(seconds)}


def result_and_seconds(fit, seed):
    start = perf_counter()
    return fit(seed), perf_counter() - start


if __name__ == "__main__":
    run_parts(epoch, mq2008)
