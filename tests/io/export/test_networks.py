import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ranvier as rv
from ranvier.io.stored.registry import formulas
from ranvier.ir.primitives import PRIMITIVES
from ranvier.nn import activations
from tests.io.export.runners import SANITIZED, assert_close, run_c, run_onnx, run_program
from tests.support import finite_differences, plain_predict, small_network

ops = rv.ops
DTYPES = ["float32", "float64"]
EXTREMES = [0, 1e-30, 1e-6, 1e-3, 0.5, 1, 2, 3, 8.9, 9.1, 20, 80, 200]
OWN = [
    lambda z: ops.where((z >= -1) & ~(z > 2) | (z == 3), z**3, ops.sqrt(abs(z))),
    lambda z: ops.minimum(z, ops.cos(z)) + ops.maximum(z / 2, -z),
    lambda z: ops.log1p(abs(z)) - ops.expm1(-abs(z)),
    lambda z: 2.5,
]
ELEMENTWISE = [*(each for name, each in activations.NAMED.items() if name != "softmax"), *OWN]
ELEMENTWISE += [activations.Tanh(2, 1.7), activations.Gaussian(3, -1), activations.Step(-1, 2, inclusive=True)]


def copies(activation, units, dtype):
    """Each unit gets the one input as its sum."""
    net = rv.Network(1, [rv.Dense(units, activation)], dtype=dtype)
    net.weights[0] = np.ones((1, units))
    return net


def mixed_network(dtype):
    layers = [
        rv.Dense(70, "gelu", mask=np.random.default_rng(0).random((11, 70)) < 0.7, dropout=0.5, init="uniform"),
        rv.Dense(9, lambda z: (z - ops.row_sum(z) / 9) / ops.sqrt(ops.row_sum(z * z) + ops.row_sum(z * 0 + 1))),
        rv.Dense(3, ["tanh", "softplus", "elliott"], shortcut=True, bias=False),
        rv.Dense(4, "softmax", init="uniform"),
    ]
    return rv.Network(11, layers, seed=0, dtype=dtype)


def lookup_network(dtype):
    first = rv.Lookup(9, "tanh", sizes=[3, 4, 2, 5], ordered=[False, True, False, True], scaled=True)
    net = rv.Network(6, [first, rv.Dense(2)], seed=0, dtype=dtype)
    net.scales[0] = np.linspace(0.5, 2, 16)
    return net


def test_these_tests_reach_every_activation_and_operation():
    named = {type(each) for each in activations.NAMED.values()} | {activations.Custom, activations.PerNeuron}
    assert named == set(formulas("Activation"))
    graphs = [activations.get(each).as_formula for each in [*ELEMENTWISE, "softmax"]]
    assert {node.op for graph in graphs for node in graph.nodes} >= set(PRIMITIVES) - {"floor"}  # which dates reach


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_activation_agrees_at_every_magnitude(tmp_path, dtype):
    net = copies(ELEMENTWISE, len(ELEMENTWISE), dtype)
    X = np.array([[sign * value] for value in [*EXTREMES, 1e4] for sign in (1, -1)], dtype)
    expected, slopes = net.predict_with_jacobian(X)
    in_c = run_c(net, X, tmp_path, jacobian=True)
    for found in run_onnx(net, X, tmp_path)["prediction"], in_c[:, : net.n_outputs]:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    # One unit's infinite slope, times zero, spoils the whole row.
    rows = np.isfinite(slopes).all(axis=(1, 2))
    assert rows.sum() >= 10
    np.testing.assert_allclose(in_c[rows, net.n_outputs :], slopes[rows, :, 0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "softmax", "gelu"])
def test_a_common_activation_is_one_onnx_operator(tmp_path, name):
    net = rv.Network(1, [rv.Dense(3, name), rv.Dense(1, init=rv.initializers.Uniform(1, 2))], seed=0)
    X = np.array([[sign * value] for value in [*EXTREMES, 1e4, np.nan] for sign in (1, -1)])
    found = run_onnx(net, X, tmp_path)["prediction"]
    np.testing.assert_allclose(found[:-2], net.predict(X[:-2]), rtol=1e-5, atol=1e-6)
    assert np.isnan(found[-2:]).all()
    assert len(onnx.load(tmp_path / "m.onnx").graph.node) == 4


def test_a_small_probability_keeps_its_digits_in_onnx(tmp_path):
    found = run_onnx(copies("sigmoid", 1, "float32"), [[-30]], tmp_path)["prediction"]
    np.testing.assert_allclose(found, np.exp(-30), rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_masks_shortcuts_and_sums_over_a_row_agree_with_their_jacobian(tmp_path, dtype):
    net = mixed_network(dtype)
    X = np.random.default_rng(0).normal(size=(30, 11)) * np.logspace(-3, 6, 30)[:, None]
    tolerance, (expected, slopes) = 1e-5 if dtype == "float32" else 1e-12, net.predict_with_jacobian(X)
    in_c = run_c(net, X, tmp_path, ["-O3", "-march=native"], jacobian=True)
    assert_close(in_c[:, :4], expected, tolerance)
    assert_close(in_c[:, 4:].ravel(), slopes.ravel(), tolerance)
    assert_close(run_onnx(net, X, tmp_path)["prediction"], expected)


@st.composite
def networks(draw):
    names = ["tanh", "sigmoid", "elliott", "gaussian", "softmax", "relu", "gelu", "elu", "mish", "identity"]
    layer = st.builds(
        rv.Dense, st.integers(1, 80), st.sampled_from(names), bias=st.booleans(), shortcut=st.booleans(),
        init=st.just(rv.initializers.Uniform(-0.3, 0.3)),
    )  # fmt: skip
    return rv.Network(
        draw(st.integers(1, 20)),
        draw(st.lists(layer, min_size=1, max_size=4)),
        seed=0,
        dtype=draw(st.sampled_from(DTYPES)),
    )


@settings(max_examples=10)
@given(networks())
def test_any_network_agrees_with_plain_numpy(tmp_path_factory, net):
    X, folder = np.random.default_rng(0).normal(size=(9, net.n_inputs)), tmp_path_factory.mktemp("any")
    for found in run_onnx(net, X, folder)["prediction"], run_c(net, X, folder):
        assert_close(found.ravel(), plain_predict(net, X).ravel())


def test_tables_agree_and_no_position_reaches_outside_them(tmp_path):
    net, random = lookup_network("float64"), np.random.default_rng(0)
    X = random.uniform(-2, 7, (40, 6))
    X[:4, 2:] = np.array([1e30, -1e30, 3, 0])[:, None]
    assert_close(run_onnx(net, X, tmp_path)["prediction"], net.predict(X), 1e-12)
    in_c = run_c(net, [*X, [np.nan] * 6, [np.inf] * 6], tmp_path, SANITIZED, jacobian=True)
    assert_close(in_c[:40, :2], net.predict(X), 1e-12)
    expected = [finite_differences(lambda row: plain_predict(net, row[None])[0], row) for row in X[4:]]
    np.testing.assert_allclose(in_c[4:40, 2:], np.reshape(expected, (36, -1)), atol=1e-7)


@pytest.mark.parametrize("activation", [lambda z: 2.5, ops.row_sum, lambda z: ops.per_unit([1, 2, 3])])
def test_a_layer_that_does_not_vary_by_unit_or_by_row_keeps_its_shape(tmp_path, activation):
    net, X = copies(activation, 3, "float32"), np.array([[1.0], [2.0]])
    assert_close(run_onnx(net, X, tmp_path)["prediction"], net.predict(X))
    assert_close(run_c(net, X, tmp_path, jacobian=True)[:, :3], net.predict(X))


def test_nan_comes_out_as_nan(tmp_path):
    net = copies(["relu", "tanh", "ramp", "step", "sigmoid", "elu"], 6, "float32")
    assert np.isnan(run_c(net, [[np.nan]], tmp_path)).all()
    assert np.isnan(run_onnx(net, [[np.nan]], tmp_path)["prediction"]).all()


def test_the_precision_can_be_chosen(tmp_path):
    X = np.random.default_rng(0).normal(size=(7, 5))
    single, double = small_network(dtype="float32"), small_network(dtype="float64")
    assert_close(run_c(single, X, tmp_path, dtype="float64"), plain_predict(single, X), 1e-12)
    found = run_onnx(rv.Trainer(double), X, tmp_path, dtype="float32")["prediction"]
    assert found.dtype == np.float32
    assert_close(found, double.predict(X))
    with pytest.raises(ValueError, match="dtype must be"):
        rv.export_c(single, tmp_path / "m.h", dtype="float16")


def test_two_models_link_together_from_c_and_from_cpp(tmp_path):
    first, second = small_network(), small_network(hidden="relu", dtype="float32")
    rv.export_c(first, tmp_path / "2nd try.h")
    rv.export_c(second, tmp_path / "b.h", prefix="Other", jacobian=True)
    both = '#include "2nd try.h"\n#include "b.h"\n#include "b.h"\n'
    helper = "double other(void) { float x[5] = {1}, y[2]; Other_predict(x, y); return (double)y[0]; }"
    main = """#include <stdio.h>
        double other(void);
        int main(void) { double x[5] = {1}, y[2]; model_2nd_try_predict(x, y); printf("%f %f", y[0], other()); }"""
    expected = [net.predict(np.eye(5)[0])[0, 0] for net in (first, second)]
    for compiler in ("gcc", "-std=c99"), ("g++", "-std=c++11"):
        printed = run_program(tmp_path, [both + helper, both + main], compiler=compiler)
        np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=2e-6)


def test_what_c_cannot_take_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(ValueError, match="The prefix must be"):
        rv.export_c(small_network(), tmp_path / "m.h", prefix="a; int b")
    with pytest.raises(TypeError, match="dict is not one of Ranvier's models"):
        rv.export_onnx({}, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
