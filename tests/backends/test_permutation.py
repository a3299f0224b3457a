import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranvier.backends.shortcuts import Reshuffle


def assert_shuffles_as_numpy(rows, ours, theirs, is_shared):
    expected, reshuffle = np.arange(rows), Reshuffle(np.arange(rows), ours, is_shared=is_shared)
    for epochs in (1, 1 + 16_000 // max(rows, 4), 2, 1):
        for order in reshuffle.draw(epochs):
            theirs.shuffle(expected)
            assert np.array_equal(order, expected)
        assert not is_shared or ours.rand() == theirs.rand()


@given(
    st.integers(1, 20_000) | st.sampled_from([1024, 1025, 2**17, 2**17 + 1]), st.integers(0, 2**32 - 1), st.booleans()
)
def test_the_order_and_a_shared_generators_next_draw_are_numpys(rows, seed, is_shared):
    assert_shuffles_as_numpy(rows, np.random.RandomState(seed), np.random.RandomState(seed), is_shared)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("rows", [1, 2])
def test_many_orders_of_very_few_rows(rows, is_shared):
    theirs, expected = np.random.RandomState(0), np.arange(rows)
    orders = Reshuffle(np.arange(rows), np.random.RandomState(0), is_shared=is_shared).draw(20_000)
    assert orders.tolist() == [theirs.shuffle(expected) or expected.tolist() for _ in orders]


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(("target", "kind"), [("host", np.random.PCG64), ("reference", np.random.MT19937)])
def test_other_generators_and_the_reference_shuffle_as_numpy_too(use_target, target, kind, is_shared):
    use_target(target)
    assert_shuffles_as_numpy(30_000, np.random.RandomState(kind(0)), np.random.RandomState(kind(0)), is_shared)
