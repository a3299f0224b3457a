import functools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import ranvier as rv
from ranvier import ops

Z = np.linspace(-6, 6, 48)
TEXTBOOK = {
    "identity": Z,
    "relu": np.maximum(Z, 0),
    "leaky_relu": np.maximum(Z, Z / 100),
    "sigmoid": special.expit(Z),
    "logistic": special.expit(Z),
    "tanh": np.tanh(Z),
    "softmax": special.softmax(Z),
    "elu": np.where(Z > 0, Z, np.expm1(Z)),
    "selu": 1.0507009873554805 * np.where(Z > 0, Z, 1.6732632423543772 * np.expm1(Z)),
    "gelu": Z * special.ndtr(Z),
    "silu": Z * special.expit(Z),
    "mish": Z * np.tanh(np.logaddexp(0, Z)),
    "softplus": np.logaddexp(0, Z),
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_an_activation_and_its_derivative_work_on_arrays(name):
    activation = getattr(rv.activations, name)
    np.testing.assert_allclose(activation(Z), TEXTBOOK[name], atol=1e-14)
    moves = np.eye(len(Z)) * 1e-6
    expected = np.diag(activation(Z + moves) - activation(Z - moves)) / 2e-6
    np.testing.assert_allclose(activation.derivative(Z), expected, atol=1e-8)
    assert activation(Z.astype("float32")).dtype == np.float32


@pytest.mark.parametrize("name", TEXTBOOK)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations_and_their_slopes_stay_finite_far_out(name, dtype):
    net = rv.Network(2, [rv.Dense(2, name)], dtype=dtype, parameters=[1, 0, 0, 1, 0, 0])
    far = np.array([[1e30, -1e30], [100, -100], [0, 0], [800, -800]])
    outputs, jacobian = net.predict_with_jacobian(far)
    np.testing.assert_allclose(outputs, net.layers[0].activation(far), rtol=1e-6, atol=1e-30)
    assert np.isfinite(jacobian).all()


SAFE_STEPS = [
    ops.tanh, ops.sin, ops.cos, ops.erf, ops.sigmoid, ops.softplus, ops.softmax, ops.log_softmax,
    lambda x: -x, lambda x: x**3 / 9, lambda x: 2.0 ** ops.tanh(x), lambda x: (x * x + 1) ** -0.3,
    lambda x: ops.log(1 + x * x), lambda x: ops.expm1(ops.sin(x)), lambda x: ops.sqrt(2 + ops.cos(x)),
    lambda x: x / ops.row_sum(1 + x * x), lambda x: x - ops.row_max(x) / 2, lambda x: x * (x > 0.123),
]  # fmt: skip


@given(st.lists(st.tuples(st.sampled_from(SAFE_STEPS), st.sampled_from([np.add, np.multiply])), min_size=1, max_size=4))
def test_random_formulas_compile_to_their_value_and_derivative(steps):
    def formula(z):
        result = z
        for step, join in steps:
            result = join(step(result), z) / 2
        return result

    point, moves = np.array([-0.7, 0.31, 0.9]), np.eye(3) * 1e-6
    net = rv.Network(3, [rv.Dense(3, formula, bias=False)], dtype="float64", parameters=np.eye(3).ravel())
    value, jacobian = net.predict_with_jacobian(point)
    np.testing.assert_allclose(value[0], formula(point), atol=1e-13)
    np.testing.assert_allclose(jacobian[0].T, (formula(point + moves) - formula(point - moves)) / 2e-6, atol=1e-7)


def test_the_untaken_side_of_where_does_not_poison_the_slope():
    activation = rv.activations.get(lambda z: ops.where(z > 0, z, ops.exp(z) - 1))
    assert activation.derivative(1000.0) == 1


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        (lambda z: 2 * z if z > 0 else 0, "rv.ops.where"),
        (lambda z: 1 if z == 0 else z, "rv.ops.where"),
        (lambda z: max(z, 0), "rv.ops.maximum"),
        (math.exp, "rv.ops"),
        (np.arctan, "numpy.arctan"),
        (lambda z: "z", "not on str"),
        (rv.activations.Tanh, r"Tanh\(\)"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_advice(formula, advice):
    with pytest.raises(TypeError, match=advice):
        rv.Dense(3, formula)


def test_numpy_functions_trace_like_their_namesakes():
    ours, theirs = (
        rv.Dense(1, lambda z: 2 * ops.maximum(ops.tanh(z), 0)),
        rv.Dense(1, lambda z: np.float64(2) * np.maximum(np.tanh(z), 0)),
    )
    assert ours.activation == theirs.activation


def test_a_lambda_pickles_as_data():
    layer = pickle.loads(pickle.dumps(rv.Dense(1, lambda z: z * ops.tanh(z))))
    np.testing.assert_array_equal(layer.activation(Z), Z * np.tanh(Z))


def test_the_limit_counts_the_operations_that_were_written_and_not_their_derivatives():
    def chain(length):
        return lambda z: functools.reduce(lambda total, _: ops.sin(total), range(length), z)

    net = rv.Network(1, [rv.Dense(1, chain(4990))], dtype="float64", parameters=[1, 0])
    assert 0 < net.layers[0].activation.derivative(0.5) < 1
    with pytest.raises(ValueError, match="5,001 operations; the limit is 5,000"):
        rv.Dense(1, chain(5001))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rv.Dense(3, "rellu"), "Did you mean 'relu'"),
        (lambda: rv.Dense(0), "units must be a whole number"),
        (lambda: rv.Dense(3, init="zeros"), "Unknown initializer"),
        (lambda: rv.Dense(3, dropout=1), "below 1"),
        (lambda: rv.Dense(3, ["tanh", "relu"]), "needs 3 activations"),
        (lambda: rv.Dense(2, ["tanh", "softmax"]), "whole layer"),
        (lambda: rv.Dense(3, rate=(1, 2)), r"rv.Factors\(weights"),
        (lambda: rv.LambdaRank(gain="Linear"), "gain must be"),
        (lambda: rv.Adam(math.nan), "learning_rate must be a finite number"),
        (lambda: rv.losses.Quantile(1.0), "below 1"),
        (lambda: rv.losses.Quantile([]), "empty"),
        (lambda: rv.schedules.Cosine(10, warmup=10), "warmup"),
        (lambda: rv.Rule.of(lambda p: p.value, state=[0]), "must return 2"),
        (lambda: rv.Rule.of(lambda p: ops.row_max(p.gradient)), "one weight at a time"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(("init", "variance"), [("glorot", 2 / 500), ("he", 2 / 300), ("uniform", 1 / 12)])
def test_starting_weights_have_their_published_variance(init, variance):
    weights = rv.Network(300, [rv.Dense(200, init=init)], seed=0).weights[0]
    assert weights.var() == pytest.approx(variance, rel=0.03)
