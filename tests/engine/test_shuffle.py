import numpy as np
import pytest
from scipy import stats

from ranvier.engine import backend
from ranvier.engine.buffers import cell
from ranvier.engine.program import Slot, serial
from ranvier.engine.stages.randomness import Shuffle


def shuffled(order, epoch=0):
    slot = Slot(np.int64)
    slot.bind(order)
    backend.link([serial(Shuffle(slot, cell(len(order)), 7, cell(epoch), cell(-1)))]).run()
    return order


@pytest.mark.parametrize("rows", [1, 1000, (1 << 18) + 1, (1 << 19) - 1, 1 << 19])
def test_an_order_has_each_row_once_and_is_the_references(use_target, at_page_end, rows):
    native = shuffled(at_page_end(np.zeros(rows, np.int64)))
    np.testing.assert_array_equal(np.sort(native), np.arange(rows))
    use_target("reference")
    np.testing.assert_array_equal(native, shuffled(np.zeros(rows, np.int64)))


@pytest.mark.parametrize("rows", [100_000, 300_001, 1_000_000])
def test_an_order_tells_nothing_of_its_places_its_neighbours_or_the_next_epoch(rows):
    """Both the high bits of a row's number and the low ones matter: data comes sorted, and also interleaved."""
    order, following = (shuffled(np.zeros(rows, np.int64), epoch) for epoch in (3, 4))
    for other in (np.arange(rows), np.roll(order, 1), np.roll(order, 2), np.roll(order, 32), following):
        for group in (lambda row: row % 32, lambda row: row * 32 // rows):
            counts = np.bincount(group(order) * 32 + group(other)).reshape(32, 32)
            assert stats.chi2_contingency(counts).pvalue > 1e-4
