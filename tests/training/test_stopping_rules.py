import numpy as np
import pytest

import ranvier as rv
from tests.support import regression, small_network

X, Y = regression(rows=30)


def trainer_for(**options):
    return rv.Trainer(small_network(**options), optimizer=rv.SGD(0.2), batch_size=None)


@pytest.mark.parametrize("epochs", [1, 7])
def test_a_small_change_stops_at_the_first_epoch_that_qualifies(epochs):
    is_small = abs(np.diff(trainer_for().fit(X, Y, 2000).loss)) <= 1e-5
    expected = np.convolve(is_small, np.ones(epochs), "valid").tolist().index(epochs) + epochs + 1
    history = trainer_for().fit(X, Y, 2000, callbacks=rv.stopping.SmallChange(1e-5, epochs))
    assert (len(history), history.stopped_by) == (expected, "small_change")


def test_a_run_that_stopped_on_a_small_change_can_go_on():
    trainer, rule = trainer_for(), rv.stopping.SmallChange(1e-3, 2)
    trainer.fit(X, Y, 2000, callbacks=rule)
    assert len(trainer.fit(X, Y, 2000, callbacks=rule)) == 1


@pytest.mark.parametrize("allowed", [0, 5])
def test_bit_fail_stops_as_soon_as_few_enough_outputs_miss(allowed):
    trainer, misses = trainer_for(), []

    def count(trainer):
        misses.append((abs(trainer.network.predict(X) - Y) >= 0.2).sum())

    history = trainer.fit(X, Y, 5000, callbacks=[count, rv.stopping.BitFail(X, Y, 0.2, allowed)])
    assert history.stopped_by == "bit_fail"
    assert misses[-1] <= allowed < min(misses[:-1])


def test_bit_fail_reads_class_numbers_and_a_vector_of_targets():
    net, labels = small_network(last="softmax"), Y.argmax(axis=1)
    assert rv.stopping.BitFail(X, labels).count(net) == rv.stopping.BitFail(X, np.eye(2)[labels]).count(net) > 0
    net = small_network(outputs=1)
    assert rv.stopping.BitFail(X, Y[:, 0]).count(net) == (abs(net.predict(X)[:, 0] - Y[:, 0]) >= 0.35).sum()


def test_a_callback_may_have_an_attribute_named_horizon():
    class Forecast(list):
        horizon = 12

        def __call__(self, trainer):
            self.append(len(trainer.history))

    seen = Forecast()
    rv.Trainer(rv.Network(1, [rv.Dense(1)], seed=0)).fit([[1.0]], [2.0], epochs=3, callbacks=seen)
    assert seen == [1, 2, 3]
