import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ranvier as rv
from tests.support import plain_predict


@given(
    outputs=st.integers(1, 70),
    rows=st.sampled_from([1, 2, 7, 130]),
    last=st.sampled_from(["softmax", "identity", "relu", "sin"]),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_classify_gives_the_first_position_of_the_largest_output(outputs, rows, last, dtype):
    net = rv.Network(4, [rv.Dense(6, "tanh"), rv.Dense(outputs, last)], seed=outputs, dtype=dtype)
    net.biases[-1][...] = -1  # so that the padding's zeros would win, and rectified outputs tie
    X = np.random.default_rng(rows).normal(size=(rows, 4))
    expected = plain_predict(net, X).argmax(axis=1)
    assert_array_equal(net.classify(X), expected, strict=True)
    assert_array_equal(net.classify(scipy.sparse.csr_array(X)), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_calls_of_changing_sizes_give_the_bits_of_the_long_way(dtype):
    net = rv.Network(4, [rv.Dense(6, "tanh"), rv.Dense(3, "softmax")], seed=0, dtype=dtype)
    X = np.random.default_rng(0).normal(size=(70, 4))
    sizes = [64, 5, 1, 3, 2, 65, 4, 64, 1]
    results = [net.predict(X[-rows:]) for rows in sizes]
    for rows, result in zip(sizes, results, strict=True):
        assert_array_equal(result, net.predict(X[-rows:].tolist()), strict=True)
    with pytest.raises(ValueError, match="infinity at row 8, column 0"):
        net.predict(np.r_[X[:8], [[np.inf] * 4]])
    assert_array_equal(net.predict(X[-5:]), results[1])


def test_classify_refuses_nan_inputs_and_stays_in_range_when_outputs_overflow():
    net = rv.Network(2, [rv.Dense(3)], parameters=[1e30] * 3 + [-1e30] * 3 + [0] * 3)
    assert net.classify([1e30, 1e30])[0] in range(3)
    with pytest.raises(ValueError, match="X contains NaN"):
        net.classify(np.array([1, np.nan]))


def test_a_sparse_vector_is_one_row_of_a_jacobian():
    net, row = rv.Network(3, [rv.Dense(2, "tanh")], dtype="float64"), np.array([0, 1.0, 2.0])
    np.testing.assert_allclose(net.jacobian(scipy.sparse.coo_array(row)), net.jacobian(row))
