import pickle

import numpy as np
import pytest

import ranvier as rv
from tests.support import regression, small_network

X, Y = regression(30)


def state_of(trainer):
    return pickle.dumps(trainer)


def test_steps_of_one_row_equal_an_online_epoch():
    fitted, stepped = (rv.Trainer(small_network(dropout=0.1), batch_size=1, shuffle=False, seed=0) for _ in range(2))
    losses = [stepped.step(x, y) for x, y in zip(X, Y, strict=True)]
    assert fitted.fit(X, Y, 1).loss == pytest.approx([np.mean(losses)])
    np.testing.assert_array_equal(stepped.network.flat_parameters(), fitted.network.flat_parameters())


def test_three_classes_can_be_learned_from_one_row_at_a_time():
    trainer = rv.Trainer(small_network(outputs=3, last="softmax"), "log_loss", rv.SGD(0.5))
    for _ in range(30):
        trainer.step(X[0], 2)
    assert trainer.network.predict(X[0]) == pytest.approx(np.array([[0, 0, 1]]), abs=0.02)


def test_backward_from_the_error_vector_equals_a_step():
    stepped, driven = (rv.Trainer(small_network(last="tanh"), optimizer=rv.SGD(0.1, 0.5)) for _ in range(2))
    for rows in (slice(1), slice(1), slice(9)):
        stepped.step(X[rows], Y[rows], output_weight=np.array([2.0, 0.0]))
        driven.backward(X[rows], (driven.network.predict(X[rows]) - Y[rows]) * [2, 0])
    np.testing.assert_allclose(driven.network.flat_parameters(), stepped.network.flat_parameters(), atol=1e-15)
    np.testing.assert_array_equal(driven.network.weights[1][:, 1], small_network(last="tanh").weights[1][:, 1])


@pytest.mark.parametrize("rows", [1, 8, 700])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y, w: (x * 1e25, y, w), "diverged in this step"),
        (lambda x, y, w: (x * np.inf, y, w), "X contains infinity"),
        (lambda x, y, w: (x, y + 5, w), "class numbers"),
        (lambda x, y, w: (x, y, -w), "cannot be negative"),
    ],
)
def test_a_step_that_fails_changes_nothing(rows, spoil, message):
    inputs = regression(rows)[0]
    net = small_network(hidden="identity", last="softmax", dtype="float32")
    good = inputs, net.predict(inputs).argmin(axis=1), np.ones(rows)
    trainer = rv.Trainer(net, "log_loss", rv.Adam(0.01), l2=0.1, average=0.9, seed=0)
    trainer.step(*good)
    twin, before = pickle.loads(state_of(trainer)), state_of(trainer)
    with pytest.raises(ValueError, match=message):
        trainer.step(*spoil(*good))
    assert state_of(trainer) == before
    assert trainer.step(*good) == twin.step(*good)


def test_a_step_whose_weights_would_overflow_changes_nothing():
    trainer = rv.Trainer(small_network(dtype="float32"), optimizer=rv.SGD(1e30, 0.9))
    before = state_of(trainer)
    with pytest.raises(rv.DivergenceError, match="not taken"):
        trainer.step(X[:1], Y[:1])
    assert state_of(trainer) == before


def test_changed_settings_and_weights_take_effect_at_the_next_step():
    trainer = rv.Trainer(small_network(), optimizer=rv.SGD(0.0))
    squared = trainer.step(X, Y)
    trainer.loss = "absolute_error"
    assert trainer.step(X, Y) == pytest.approx(trainer.evaluate(X, Y))
    assert trainer.step(X, Y) != squared
    trainer.network.weights[1] = np.zeros((7, 2))
    assert trainer.step(X, Y) == pytest.approx(abs(Y).sum(axis=1).mean())


@pytest.mark.parametrize("gradient", [Y[:1], Y[:2] * np.nan])
def test_backward_names_its_own_argument_in_a_refusal(gradient):
    with pytest.raises(ValueError, match=r"^output_gradient"):
        rv.Trainer(small_network()).backward(X[:2], gradient)


def test_output_weights_in_another_order_of_rows_are_refused():
    pd = pytest.importorskip("pandas")
    X, weights = pd.DataFrame(np.eye(3)), pd.DataFrame(np.eye(3, 2))
    with pytest.raises(ValueError, match="order"):
        rv.Trainer(rv.Network(3, [rv.Dense(2)], seed=0)).step(X, np.ones((3, 2)), output_weight=weights[::-1])
