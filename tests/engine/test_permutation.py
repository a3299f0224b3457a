from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranvier.engine import permutation


def assert_shuffles_as_numpy(rows, ours, theirs):
    expected, shuffle = np.arange(rows), permutation.reshuffler(np.arange(rows), ours)
    for _ in range(3):
        theirs.shuffle(expected)
        np.testing.assert_array_equal(shuffle(), expected)
        assert ours.rand() == theirs.rand()


@given(st.integers(1, 5000) | st.sampled_from([1024, 1025, 2**17, 2**17 + 1]), st.integers(0, 2**32 - 1))
def test_the_order_and_the_generators_next_draw_are_numpys(rows, seed):
    assert_shuffles_as_numpy(rows, np.random.RandomState(seed), np.random.RandomState(seed))


def test_this_numpy_stores_its_twister_as_native_code_expects():
    assert permutation._state_in_place(np.random.MT19937(0)) is not None


@pytest.mark.parametrize(("target", "kind"), [("host", np.random.PCG64), ("reference", np.random.MT19937)])
def test_other_generators_and_the_reference_shuffle_as_numpy_too(use_target, target, kind):
    use_target(target)
    assert_shuffles_as_numpy(3000, np.random.RandomState(kind(0)), np.random.RandomState(kind(0)))


def test_threads_that_share_a_generator_take_its_draws_in_turn():
    ours, theirs = np.random.RandomState(0), np.random.RandomState(0)
    shuffles = [permutation.reshuffler(np.arange(50_000), ours) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = {order.tobytes() for order in pool.map(lambda shuffle: shuffle(), shuffles)}
    assert found == {theirs.permutation(np.arange(50_000)).tobytes() for _ in shuffles}
