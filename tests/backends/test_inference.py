import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ranvier as rv
from ranvier.compiler.kernels import InputMatMul, InputMatVec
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


@pytest.mark.usefixtures("force_threads")
@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_that_claim_rows_leave_none_out(threads):
    net = rv.Network(600, [rv.Dense(3, "tanh")], seed=0)
    for seed, rows in enumerate([28, 29, 191, 385, 1345, 5001] * 2):
        X = np.random.default_rng(seed).standard_normal((rows, 600), np.float32)
        assert_array_equal(net.predict(X, n_threads=threads), net.predict(X, n_threads=1))


LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "backwards": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.usefixtures("force_threads")
@pytest.mark.parametrize("target", ["host", "wide", "reference"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("units", "activation"), [(3, "relu"), (40, "tanh")])
def test_many_inputs_are_read_in_place_with_the_same_result_and_checks(
    use_target, linked_kernels, target, layout, units, activation
):
    use_target(target)
    net = rv.Network(131, [rv.Dense(units, activation), rv.Dense(2)], seed=0)
    net.weights[0][7] = -1  # so that rectifying would hide an infinity
    X = LAYOUTS[layout](np.random.default_rng(0).standard_normal((2003, 131), np.float32))
    found = net.predict(X, n_threads=3)
    assert target == "reference" or any(kernel.kind is InputMatMul for kernel in linked_kernels)
    np.testing.assert_allclose(found, plain_predict(net, X), atol=1e-5)
    assert target == "reference" or np.array_equal(found[-50:], net.predict(X[-50:]))
    X[2001, 7] = np.inf
    with pytest.raises(ValueError, match="infinity at row 2001, column 7"):
        net.predict(X)


@pytest.mark.usefixtures("force_threads")
@pytest.mark.parametrize("target", ["host", "wide", "sse2"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_single_unit_reads_its_inputs_in_place_too(use_target, linked_kernels, target, layout, dtype):
    use_target(target)
    net = rv.Network(131, [rv.Dense(1, "sigmoid")], seed=0, dtype=dtype)
    net.weights[0][130] = 0
    X = LAYOUTS[layout](np.random.default_rng(0).standard_normal((2003, 131), dtype))
    found = net.predict(X, n_threads=3)
    assert any(kernel.kind is InputMatVec for kernel in linked_kernels)
    np.testing.assert_allclose(found, plain_predict(net, X), atol=1e-5)
    assert_array_equal(found[-50:], net.predict(X[-50:]))
    for row in (2002, 8):
        X[row, 130] = np.inf
        with pytest.raises(ValueError, match=f"infinity at row {row}, column 130"):
            net.predict(X)


@given(
    rows=st.integers(1, 70), width=st.integers(1, 40), seed=st.integers(0, 1 << 20),
    given_as=st.sampled_from(["float32", "float64", "int32", "int64"]), dtype=st.sampled_from(["float32", "float64"]),
)  # fmt: skip
def test_column_major_inputs_of_any_shape_are_copied_exactly(rows, width, seed, given_as, dtype):
    net = rv.Network(width, [rv.Dense(width)], dtype=dtype, seed=0)
    net.weights[0][...] = np.eye(width)
    X = np.random.default_rng(seed).integers(-99, 99, (rows + 4096, width)).astype(given_as, order="F")
    assert_array_equal(net.predict(X), X)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("units", [1, 5])
def test_inputs_read_in_place_are_not_read_past_their_end(at_page_end, units, order):
    net = rv.Network(131, [rv.Dense(units)], seed=0)
    X = np.random.default_rng(0).standard_normal((2003, 131), np.float32)
    assert_array_equal(net.predict(at_page_end(X) if order == "C" else at_page_end(X.T).T), net.predict(X))
