"""Update rules and schedules against their published equations."""

import math

import numpy as np
import pytest

import ranvier as rv
from tests.support import objective_of, regression, small_network

X, Y = regression(12)


def momentum(g, w, memory, t, nesterov=False):
    memory["v"] = 0.8 * memory.get("v", 0) - 0.1 * g
    return w + (0.8 * memory["v"] - 0.1 * g if nesterov else memory["v"])


def adam(g, w, memory, t, decay=0):
    m = memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * g
    v = memory["v"] = 0.999 * memory.get("v", 0) + 0.001 * g * g
    is_weight = np.r_[np.ones(35), np.zeros(7), np.ones(14), np.zeros(2)]
    return w - 0.1 * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-3) + decay * is_weight * w)


def rmsprop(g, w, memory, t, keep=0.9, take=0.1, start=0):
    memory["v"] = keep * memory.get("v", start) + take * g * g
    return w - 0.1 * g / (np.sqrt(memory["v"]) + 1e-8)


def adagrad(p):
    total = p.state[0] + p.gradient**2
    return p.value - p.rate * p.gradient / (rv.ops.sqrt(total) + 1e-8), total


def cosine(epoch):
    return epoch / 2 if epoch < 2 else 0.1 + 0.45 * (1 + math.cos(math.pi * min(1, (epoch - 2) / 3)))


def sgd_times(factor):
    return lambda g, w, memory, t: w - 0.1 * factor(t, g) * g


RULES = {
    "sgd": ({"optimizer": rv.SGD(0.1)}, sgd_times(lambda t, g: 1)),
    "momentum": ({"optimizer": rv.SGD(0.1, 0.8)}, momentum),
    "nesterov": ({"optimizer": rv.SGD(0.1, 0.8, nesterov=True)}, lambda *a: momentum(*a, nesterov=True)),
    "adam": ({"optimizer": rv.Adam(0.1, epsilon=1e-3)}, adam),
    "adamw": ({"optimizer": rv.Adam(0.1, epsilon=1e-3, weight_decay=0.3)}, lambda *a: adam(*a, decay=0.3)),
    "rmsprop": ({"optimizer": rv.RMSprop(0.1)}, rmsprop),
    "own": ({"optimizer": rv.Rule.of(adagrad, 0.1, state=[0.5])}, lambda *a: rmsprop(*a, 1, 1, 0.5)),
    "clipped": ({"optimizer": rv.SGD(0.1), "clip_norm": 1.0}, sgd_times(lambda t, g: min(1, 1 / np.linalg.norm(g)))),
    "inverse": ({"optimizer": rv.SGD(0.1), "schedule": "inverse_scaling"}, sgd_times(lambda t, g: t**-0.5)),
    "cosine": (
        {"optimizer": rv.SGD(0.1), "schedule": rv.schedules.Cosine(5, warmup=2, floor=0.1)},
        sgd_times(lambda t, g: cosine(t - 0.5)),
    ),
}


@pytest.mark.parametrize("rows", [1, 12, 600])
@pytest.mark.parametrize(("settings", "textbook"), RULES.values(), ids=RULES)
def test_a_rule_follows_its_equations_in_fit_and_in_step(settings, textbook, rows):
    inputs, targets = regression(rows)
    evaluate = objective_of(rv.Trainer(small_network(), l2=0.05), inputs, targets)
    expected, memory = small_network().flat_parameters(), {}
    fitted, stepped = (rv.Trainer(small_network(), batch_size=None, l2=0.05, **settings) for _ in range(2))
    for step in range(1, 8):
        expected = textbook(evaluate(expected)[1], expected, memory, step)
        stepped.step(inputs, targets)
    fitted.fit(inputs, targets, 7)
    np.testing.assert_allclose(fitted.network.flat_parameters(), expected, atol=1e-9)
    np.testing.assert_array_equal(stepped.network.flat_parameters(), fitted.network.flat_parameters())


def test_a_plateau_shrinks_the_rate_each_time_patience_runs_out():
    trainer = rv.Trainer(small_network(), optimizer=rv.SGD(0.1), schedule=rv.schedules.Plateau(0.5, patience=2))
    scores = iter([3, 2, 2, 2, 1, 1, 1, 1, 1, 1])
    history = trainer.fit(X, Y, 10, validation=lambda _: next(scores))
    assert history.learning_rate == [0.1] * 4 + [0.05] * 3 + [0.025] * 2 + [0.0125]


def test_each_layer_has_its_own_rate_and_a_frozen_one_stays():
    def changes(**options):
        net = small_network(**options)
        before = net.flat_parameters()
        rv.Trainer(net, optimizer=rv.SGD(0.1)).step(X, Y)
        return net.flat_parameters() - before

    factors = np.r_[[3] * 35, [0.5] * 7, [1] * 16]
    np.testing.assert_allclose(changes(rate=rv.Factors(3, 0.5, 1)), changes() * factors, atol=1e-15)
    np.testing.assert_array_equal(changes(frozen=True), changes() * (factors == 1))


def test_the_average_is_what_fit_delivers():
    plain, reached = rv.Trainer(small_network(), batch_size=None), []
    plain.fit(X, Y, 6, callbacks=lambda trainer: reached.append(trainer.network.flat_parameters()))
    averaged = rv.Trainer(small_network(), batch_size=None, average=0.7)
    for _ in range(2):
        averaged.fit(X, Y, 3)
    expected = np.average(reached, axis=0, weights=0.7 ** np.arange(5, -1, -1))
    np.testing.assert_allclose(averaged.network.flat_parameters(), expected, atol=1e-14)


def test_a_weight_counts_like_repeating_the_row():
    repeats = np.arange(12) % 3
    weighted, repeated = (rv.Trainer(small_network(), batch_size=None, l2=0.1) for _ in range(2))
    history = weighted.fit(X, Y, 5, sample_weight=repeats)
    assert history.loss == pytest.approx(repeated.fit(X.repeat(repeats, 0), Y.repeat(repeats, 0), 5).loss)
    np.testing.assert_allclose(weighted.network.flat_parameters(), repeated.network.flat_parameters())


def test_weights_still_count_in_batches_of_one():
    net = rv.Network(1, [rv.Dense(1)], seed=0)
    rv.Trainer(net, optimizer=rv.SGD(0.002), batch_size=1).fit([[0], [0]], [0, 1], 3000, sample_weight=[1, 9])
    assert net.predict([0]).item() == pytest.approx(0.9, abs=0.01)


def test_dropout_drops_its_share_afresh_each_step_and_keeps_the_mean():
    net = rv.Network(1, [rv.Dense(4000, dropout=0.3), rv.Dense(1)], dtype="float64", parameters=np.zeros(12_001))
    net.biases[0][...] = 1
    net.freeze(0)
    trainer, seen = rv.Trainer(net, optimizer=rv.SGD(1.0), seed=0), []
    for _ in range(2):
        net.weights[1][...] = 0
        trainer.backward([[0.0]], [[-1.0]])
        seen.append(net.weights[1][:, 0].copy())
    assert set(np.concatenate(seen)) == {0, 1 / 0.7}
    assert np.mean(seen) == pytest.approx(1, abs=0.03)
    assert abs(np.corrcoef(seen)[0, 1]) < 0.05
