import copy

import numpy as np
import pytest

import ranvier as rv
from ranvier.training.queries import Lists
from tests.support import peak_bytes

LOSSES = ["ranknet", "lambdarank", "listwise"]


def graded(count=60, size=15, seed=0):
    X = np.random.default_rng(seed).normal(size=(count * size, 4))
    return X, np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [0.5, 1.5]), np.arange(len(X)) % count


def trainer_for(loss, width=16, **settings):
    net = rv.Network(4, [rv.Dense(width, "relu"), rv.Dense(1, bias=False)], seed=0)
    return rv.Trainer(net, loss, **{"optimizer": rv.Adam(0.02), "batch_size": 4, "seed": 0} | settings)


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_learns_to_rank_new_queries(loss):
    trainer, (X, y, qid), held_out = trainer_for(loss), graded(), graded(seed=1)
    history = trainer.fit(X, y, 40, qid=qid, validation=held_out, patience=10)
    X, y, qid = held_out
    assert rv.metrics.ndcg(y, trainer.network.predict(X), qid) > 0.97
    assert trainer.evaluate(X, y, qid=qid) == pytest.approx(min(history.validation_loss))


@pytest.mark.parametrize("loss", LOSSES)
def test_an_epochs_loss_is_the_mean_over_its_queries(loss):
    trainer, (X, y, qid) = trainer_for(loss, optimizer=rv.SGD(0)), graded()
    weights = np.arange(60) % 3
    (epoch,) = trainer.fit(X, y, 1, qid=qid, sample_weight=weights).loss
    each = [trainer.evaluate(X[qid == q], y[qid == q], qid=qid[qid == q]) for q in range(60)]
    assert epoch == pytest.approx(np.average(each, weights=weights), rel=1e-5)


def test_a_step_takes_its_rows_as_one_query_and_an_order_names_queries():
    (X, y, qid), stepped, ordered = graded(), trainer_for("ranknet"), trainer_for("ranknet", batch_size=1)
    for query in (5, 2, 5, 7) * 2:
        stepped.step(X[qid == query], y[qid == query])
    ordered.fit(X, y, 2, qid=qid, order=lambda epoch: [5, 2, 5, 7])
    np.testing.assert_allclose(stepped.network.flat_parameters(), ordered.network.flat_parameters(), atol=1e-5)


def test_a_copied_trainer_carries_on_like_the_original():
    trainer, (X, y, qid) = trainer_for(rv.LambdaRank(k=3)), graded()
    trainer.fit(X, y, 2, qid=qid)
    assert copy.deepcopy(trainer).fit(X, y, 2, qid=qid).loss == trainer.fit(X, y, 2, qid=qid).loss


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("y", "qid"),
    [([1, 0, 0, 2, 0], [0, 1, 1, 2, 2]), ([0, 40, 200], [0, 0, 0]), ([0.2, 0.7], [0, 0])],
    ids=["nothing relevant", "large labels", "fractions"],
)
def test_awkward_labels_train_to_the_right_order(loss, y, qid):
    trainer, X = trainer_for(loss), np.random.default_rng(0).normal(size=(len(y), 4))
    assert np.isfinite(trainer.fit(X, y, 100, qid=qid).loss).all()
    assert rv.metrics.ndcg(y, trainer.network.predict(X), qid) == pytest.approx(1)


@pytest.mark.parametrize("y", [[-1, 1], [1, 1 + 1e-12], [1e300, 2e300]])
def test_ranknet_needs_only_the_order_of_the_labels(y):
    trainer, X = trainer_for("ranknet"), np.eye(4)[:2]
    trainer.fit(X, y, 50, qid=[0, 0])
    assert np.diff(trainer.network.predict(X)[:, 0]) > 2


def test_a_long_query_needs_no_activations_for_all_its_rows():
    trainer, (X, y, qid) = trainer_for("listwise", width=256), graded(1, 200_000)
    assert peak_bytes(lambda: trainer.fit(X, y, 1, qid=qid)) < len(X) * 256 * 4 / 4
    assert trainer.history.loss[0] == pytest.approx(np.log(len(X)), rel=0.2)


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        ("ranknet", {"qid": None}, "query id as qid="),
        ("squared_error", {}, "qid is for the losses"),
        ("ranknet", {"qid": [0, 0]}, "4 rows, but qid has 2"),
        ("ranknet", {"qid": [0, 1, 2, 3]}, "no usable pair"),
        ("listwise", {"Y": [1, 1, 0, 0]}, "no usable pair"),
        ("ranknet", {"Y": [1, 0, 0, 0], "sample_weight": [0, 1]}, "no usable pair"),
        ("lambdarank", {"Y": [-1, 1, 0, 1]}, "labels of 0 or more"),
        ("ranknet", {"Y": [0, np.nan, 0, 1]}, "row 1 is nan"),
        ("ranknet", {"X": np.full((4, 4), np.nan)}, "X contains NaN"),
        ("ranknet", {"sample_weight": [1, 2, 1, 1]}, "A query has one weight"),
        ("ranknet", {"order": lambda epoch: [2]}, "query numbers from 0 to 1"),
        ("ranknet", {"validation": (np.eye(4), [0, 1, 0, 1])}, r"must be \(X, y, qid\)"),
        ("ranknet", {"qid": Lists(np.array([[0, 4]]))}, "row numbers from 0 to 3"),
        ("ranknet", dict(zip(["X", "Y", "qid"], graded(1, 100_001), strict=True)), "limit is 100,000"),
    ],
)
def test_bad_queries_are_refused(loss, arguments, message):
    with pytest.raises(ValueError, match=message):
        trainer_for(loss).fit(**{"X": np.eye(4), "Y": [0, 1, 0, 1], "qid": [0, 0, 1, 1]} | arguments)


def test_a_ranking_loss_needs_one_output():
    with pytest.raises(ValueError, match=r"Dense\(1\)"):
        rv.Trainer(rv.Network(4, [rv.Dense(2)]), "ranknet")
