import copy
import math
import pickle
import signal
import threading

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import ranvier as rv
from tests.support import assert_trained_alike, regression, small_network

X, Y = regression(200)
NOISE = np.random.default_rng(1).normal(size=Y.shape)


def busy_trainer(batch_size=16):
    """One that uses every kind of state."""
    schedule = rv.schedules.Plateau(0.9, patience=1, min_delta=0.01)
    return rv.Trainer(
        small_network(dropout=0.2), "huber", rv.Adam(0.02), batch_size, seed=3, schedule=schedule, l2=0.01, average=0.5
    )


def test_a_classifier_learns_real_digits():
    images, digits = load_digits(return_X_y=True)
    net = rv.Network(64, [rv.Dense(64, "relu"), rv.Dense(10, "softmax")], seed=0)
    rv.Trainer(net, "log_loss", rv.Adam(0.003), seed=0).fit(images[::2] / 16, digits[::2], 40)
    assert (net.predict(images[1::2] / 16).argmax(axis=1) == digits[1::2]).mean() > 0.95


def test_the_xor_example_succeeds_under_99_of_100_seeds():
    inputs, targets, solved = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0], [1], [1], [0]]), 0
    for seed in range(100):
        net = rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1, "sigmoid")], seed=seed)
        rv.Trainer(net, "squared_error", rv.SGD(0.5, momentum=0.9), batch_size=1, seed=seed).fit(inputs, targets, 500)
        solved += abs(net.predict(inputs) - targets).max() < 0.5
    assert solved >= 99


@pytest.mark.parametrize("restore", [lambda each: each, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("options", [{}, {"validation": (X, Y + NOISE), "patience": math.inf}])
def test_twenty_one_epoch_calls_equal_one_of_twenty(restore, options):
    unbroken, broken = busy_trainer(), busy_trainer()
    unbroken.fit(X, Y, 20, **options)
    for _ in range(20):
        assert len(broken.fit(X, Y, 1, **options)) == 1
        broken = restore(broken)
    assert_trained_alike(unbroken, broken)


@pytest.mark.parametrize(("rows", "batch_size"), [(200, 16), (2000, 700)])
def test_a_time_limit_can_stop_inside_an_epoch_without_changing_the_result(rows, batch_size):
    data, unbroken, broken = regression(rows), busy_trainer(batch_size), busy_trainer(batch_size)
    unbroken.fit(*data, 3)
    reasons = []
    while len(broken.history) < 3:
        reasons.append(broken.fit(*data, 3 - len(broken.history), time_limit=0).stopped_by)
        broken = copy.deepcopy(broken)
    assert reasons == ["time_limit"] * (unbroken.steps - 1) + ["epochs"]
    assert_trained_alike(unbroken, broken)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals")
def test_ctrl_c_stops_a_long_epoch_and_training_carries_on_exactly():
    data = regression(100_000)

    def make():
        net = rv.Network(5, [rv.Dense(30, "tanh"), rv.Dense(2)], seed=0)
        return rv.Trainer(net, batch_size=1, seed=0)

    unbroken, broken = make(), make()
    broken.fit(*data, 1, time_limit=0)
    threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        broken.fit(*data, 10**6)
    assert np.isfinite(broken.network.predict(X)).all()
    broken.fit(*data, 1)
    unbroken.fit(*data, len(broken.history))
    assert_trained_alike(unbroken, broken)


def test_early_stopping_restores_the_best_weights():
    trainer = rv.Trainer(small_network(), optimizer=rv.Adam(0.02), batch_size=8, seed=0)
    history = trainer.fit(X[:20], (Y + NOISE)[:20], 1000, validation=(X[20:], Y[20:]), patience=7)
    assert history.stopped_by == "patience"
    assert history.best_epoch == np.argmin(history["validation_loss"]) == len(history) - 8
    assert trainer.evaluate(X[20:], Y[20:]) == min(history.validation_loss)


def test_a_best_score_is_not_compared_across_validation_sets():
    trainer = rv.Trainer(small_network(), optimizer=rv.Adam(0.02), seed=0)
    trainer.fit(X, Y, 30, validation=(X, Y), patience=5)
    history = trainer.fit(X, NOISE - Y, 30, validation=(X, NOISE - Y), patience=5)
    assert trainer.evaluate(X, NOISE - Y) == min(history.validation_loss)


def test_weights_edited_after_early_stopping_are_the_ones_that_train_on():
    trainer = busy_trainer()
    trainer.fit(X, Y, 5, validation=(X, Y), patience=2)
    trainer.network.biases[1][...] = 50
    assert trainer.fit(X, Y, 1, validation=(X, Y), patience=2).loss[0] > 50
    assert trainer.network.biases[1].min() > 40


def test_callbacks_see_each_epoch_and_can_stop_training():
    seen, trainer = [], rv.Trainer(small_network())
    history = trainer.fit(X, Y, 50, callbacks=[lambda t: seen.append(len(t.history)), lambda t: len(t.history) == 4])
    assert (seen, history.stopped_by) == ([1, 2, 3, 4], "callback")
    trainer.fit(X, Y, 2)
    assert (len(history), len(trainer.history)) == (4, 6)


def test_a_failing_callback_leaves_the_best_model():
    trainer = busy_trainer()
    with pytest.raises(ZeroDivisionError):
        trainer.fit(X, Y, 9, validation=(X, Y), patience=9, callbacks=lambda t: 0 / (len(t.history) - 3))
    assert trainer.evaluate(X, Y) == min(trainer.history.validation_loss)


def test_training_stops_at_the_first_epoch_that_reaches_the_target():
    history = rv.Trainer(small_network(), seed=0).fit(X, Y, 10_000, target_loss=0.05)
    assert history.stopped_by == "target_loss"
    assert history.loss[-1] <= 0.05 < min(history.loss[:-1])


def test_the_progress_bar_goes_to_standard_error(capsys):
    rv.Trainer(small_network()).fit(X, Y, 3, validation=(X, Y), progress=True)
    shown = capsys.readouterr()
    assert not shown.out
    assert "3/3" in shown.err


def visits(rows, epochs, **options):
    """The rows in the order that training took them: this rule shifts each one into a number, as a digit."""
    net = rv.Network(1, [rv.Dense(1, bias=False)], dtype="float64")
    rule, orders = rv.Rule.of(lambda p: p.value * rows + p.gradient), []
    trainer = rv.Trainer(net, lambda output, _: output, rule, batch_size=1, seed=0)
    for _ in range(epochs):
        net.weights[0][...] = 0
        trainer.fit(np.arange(rows)[:, None], np.zeros(rows), 1, **options)
        orders.append(np.base_repr(int(net.weights[0].item()), rows).zfill(rows))
    return orders


def test_shuffling_draws_every_order_equally_often():
    orders, counts = np.unique(visits(4, 1200), return_counts=True)
    assert [sorted(order) for order in orders] == [list("0123")] * 24
    assert 25 < counts.min() < counts.max() < 75


def test_the_caller_can_give_each_epochs_order():
    assert visits(4, 2, order=lambda epoch: [3, 3, epoch]) == ["0330", "0331"]
    with pytest.raises(ValueError, match="from 0 to 3"):
        visits(4, 1, order=lambda epoch: [0, 4])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divergence_raises_promptly_says_what_to_change_and_leaves_a_usable_model(dtype):
    inputs = X * [1, 1, 1, 1, 1e6]
    trainer = rv.Trainer(small_network(hidden="identity", dtype=dtype), optimizer=rv.SGD(10), seed=0)
    before = trainer.network.predict(inputs)
    with pytest.raises(rv.DivergenceError, match=r"epoch 1(.|\n)*learning_rate \(now 10\).*column 4 reaches 3.\de\+06"):
        trainer.fit(inputs, Y, 10**9)
    np.testing.assert_array_equal(trainer.network.predict(inputs), before)
    trainer.learning_rate = 0.01
    history = trainer.fit(X, Y, 20)
    assert history.loss[-1] < history.loss[0] / 2


def test_weights_that_run_away_without_overflowing_are_noticed():
    trainer = rv.Trainer(small_network(hidden="relu", last="softmax"), "log_loss", rv.SGD(10), None)
    with pytest.raises(rv.DivergenceError, match="scale the inputs"):
        trainer.fit(X[:50] * 1e6, Y[:50].argmax(axis=1), 8)


def test_weights_that_overflow_in_the_very_last_update_are_noticed():
    trainer = rv.Trainer(small_network(dtype="float32"), optimizer=rv.SGD(1e30), batch_size=None)
    with pytest.raises(rv.DivergenceError):
        trainer.fit(X, Y, 1)
    assert (len(trainer.history), trainer.steps) == (0, 0)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"loss": "mse"}, {}, "Unknown loss 'mse'"),
        ({"optimizer": "adamm"}, {}, "Did you mean 'adam'"),
        ({"loss": "squared_error", "batch_size": 0}, {}, "batch_size"),
        ({"loss": "binary_log_loss"}, {}, "needs a last layer with the activation 'sigmoid'"),
        ({"loss": rv.losses.Quantile((0.1, 0.5, 0.9))}, {}, "values for 3 units"),
        ({"loss": "log_loss"}, {}, "needs targets from 0 to 1"),
        ({}, {"Y": Y[1:]}, r"Y must have shape \(200, 2\)"),
        ({}, {"Y": Y[:, 0]}, "class numbers as integers"),
        ({}, {"Y": np.arange(200)}, "from 0 to 1"),
        ({}, {"Y": Y * np.nan}, "Y contains NaN at row 0"),
        ({}, {"sample_weight": -np.ones(200)}, "cannot be negative"),
        ({}, {"sample_weight": np.zeros(200)}, "zero for every row"),
        ({}, {"patience": 3}, "needs validation"),
        ({}, {"patience": "3", "validation": (X, Y)}, "patience must be a finite number at least 1"),
        ({"l2": 10**400}, {}, "l2 must be a finite number"),
        ({}, {"X": [[10**400] * 5] * 200}, "X must be .* too large"),
        ({}, {"epochs": 2**63}, r"epochs must be below 2\*\*62"),
        ({"schedule": "Cosine"}, {}, "needs its length"),
        ({}, {"validation": (X[:, 1:], Y)}, "validation X must have shape"),
        ({}, {"epochs": 1.5}, "epochs"),
        ({}, {"Y": sparse.csr_array(Y)}, "Y cannot be sparse"),
        ({"loss": lambda output, target: (output > 0.5) != target}, {}, "zero everywhere"),
    ],
)
def test_a_mistake_is_named_before_training_starts(settings, arguments, message):
    net = small_network(last="softmax")
    with pytest.raises(ValueError, match=message):
        rv.Trainer(net, **settings).fit(**{"X": X, "Y": Y} | arguments)
    np.testing.assert_array_equal(net.flat_parameters(), small_network().flat_parameters())


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"callbacks": 3}, "callbacks must be a function"),
        ({}, {"callbacks": [print, "stop"]}, "callbacks must be a function"),
        ({}, {"callbacks": rv.stopping.SmallChange}, r"Pass an instance, SmallChange\(\)"),
        ({}, {"order": np.arange(200)}, "order must be a function"),
        ({"schedule": rv.schedules.Plateau}, {}, r"Pass an instance, Plateau\(\)"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named_before_training_starts(settings, arguments, message):
    net = small_network()
    with pytest.raises(TypeError, match=message):
        rv.Trainer(net, **settings).fit(X, Y, **arguments)
    np.testing.assert_array_equal(net.flat_parameters(), small_network().flat_parameters())


@pytest.mark.parametrize("scale", [1e-50, 1e-39, 1e37])
def test_only_the_ratios_of_sample_weights_matter(scale):
    plain, scaled = (
        rv.Trainer(small_network(dtype="float32"), seed=0).fit(
            X, Y, 3, sample_weight=weights, validation=(X, Y, weights), time_limit=math.inf
        )
        for weights in (abs(X[:, 0]), abs(X[:, 0]) * scale)
    )
    assert scaled.loss + scaled.validation_loss == pytest.approx(plain.loss + plain.validation_loss, 1e-5)


def test_a_loss_that_is_not_finite_from_the_start_points_to_the_activations():
    with pytest.raises(rv.DivergenceError, match="activations are defined"):
        rv.Trainer(small_network(hidden="log")).fit(X, Y, 1)
