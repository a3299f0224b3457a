import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern

import ranvier as rv

X, SCALES = np.random.default_rng(0).uniform(-1, 1, (40, 3)), np.array([0.5, 1, 2])
both_kernels = pytest.mark.parametrize("kernel", ["gaussian", "matern"])


def network(kernel, *others):
    net = rv.Network(3, [rv.RadialBasis(7, kernel), *others], seed=0, dtype="float64")
    net.named_parameters()["0.scales"][:] = SCALES
    return net, net.named_parameters()["0.centers"].T.copy()


@pytest.mark.parametrize(("kernel", "peer"), [("gaussian", RBF(1 / SCALES)), ("Matern", Matern(1 / SCALES, nu=2.5))])
def test_the_units_are_scikit_learns_kernels(kernel, peer):
    net, centers = network(kernel)
    points = np.vstack([X, centers])
    np.testing.assert_allclose(net.predict(points), peer(points, centers), atol=1e-13)


@both_kernels
def test_derivatives_by_the_inputs_agree_with_differences_at_the_centres_too(kernel):
    net, centers = network(kernel)
    points, steps = np.vstack([X, centers]), 1e-5 * np.eye(3)
    for function, derivative in [(net.predict, net.jacobian), (net.jacobian, net.hessian)]:
        differences = np.stack([function(points + step) - function(points - step) for step in steps], axis=-1) / 2e-5
        np.testing.assert_allclose(derivative(points), differences, atol=1e-3 if kernel == "matern" else 1e-7)


@both_kernels
def test_centres_and_scales_follow_the_gradient(kernel):
    net, _ = network(kernel, rv.Dense(1))
    start, y = net.flat_parameters(), X[:, :1] ** 2

    def loss(parameters):
        return np.mean((rv.Network(3, net.layers, dtype="float64", parameters=parameters).predict(X) - y) ** 2) / 2

    gradient = [(loss(start + step) - loss(start - step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    rv.Trainer(net, optimizer=rv.SGD(1.0)).step(X, y)
    np.testing.assert_allclose(start - net.flat_parameters(), gradient, atol=1e-8)


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="units"):
        rv.RadialBasis(0)
    with pytest.raises(ValueError, match="Unknown kernel 'cubic'"):
        rv.RadialBasis(3, "cubic")
