"""The solver "evidence", against known functions and scikit-learn's Gaussian process."""

import itertools
import warnings

import numpy as np
import pytest
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import ranvier as rv
from ranvier.estimators.surrogate.covariance import Design
from ranvier.estimators.surrogate.evidence import HYPOTHESES, Evidence, Responses
from ranvier.estimators.surrogate.process import LinearPath, Process

FUNCTIONS = {
    "power law": lambda a, b, c: (1 + 9 * a) ** 2 / (0.2 + b) * np.sqrt(1 + c),
    "negative": lambda a, b, c: -np.exp(5 * a - 3 * b * c),
    "additive": lambda a, b, c: np.sin(9 * a) + (2 * b - 1) ** 4 + c,
    "kinked": lambda a, b, c: np.maximum(a, b) - abs(c - 0.4),
    "wavy": lambda a, b, c: np.sin(4 * a * b + 2 * c),
}


def plan(rows, inputs=3, seed=0):
    return qmc.LatinHypercube(inputs, seed=seed).random(rows)


NEW = plan(1000, seed=99)


def error(model, function, inputs=NEW):
    return np.sqrt(np.mean((model.predict(inputs) - function(*inputs.T)) ** 2))


def observations(outputs, with_derivatives):
    random = np.random.default_rng(0)
    owners, axes = np.argwhere(random.random((12, 3)) < 0.5 * with_derivatives).T
    design = Design(0.1 + 0.8 * plan(12), random.uniform(0.5, 2, 12), owners, axes, np.full(len(axes), 5e-3))
    values, derivatives = random.random((12, outputs)), random.normal(size=(len(axes), outputs))
    return Responses(design, values, derivatives, np.array([2.0, 0, -1]), 1.5 if outputs == 1 else None)


@pytest.mark.parametrize("with_derivatives", [False, True])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("hypothesis", HYPOTHESES)
def test_the_gradient_of_the_evidence_agrees_with_differences(hypothesis, outputs, with_derivatives):
    evidence = Evidence(hypothesis, observations(outputs, with_derivatives))
    vector = evidence.start + 0.5 * np.random.default_rng(1).normal(size=len(evidence.start))
    steps = 1e-3 * np.eye(len(vector))
    differences = [(evidence(vector + step)[0] - evidence(vector - step)[0]) / 2e-3 for step in steps]
    np.testing.assert_allclose(evidence(vector)[1], differences, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("with_derivatives", [False, True])
@pytest.mark.parametrize("hypothesis", HYPOTHESES)
def test_the_layers_compute_the_posterior_mean_and_leaving_out_agrees_with_a_refit(hypothesis, with_derivatives):
    evidence = Evidence(hypothesis, seen := observations(1, with_derivatives))
    process, estimates = Process.given(seen, *evidence.hyperparameters(evidence.start))
    branch, points = process.branch(LinearPath(np.eye(3), np.zeros(3))), 3 * NEW[:50] - 1
    flat = np.concatenate([each.ravel() for each in branch.parameters])
    found = rv.Network(3, branch.layers, dtype="float64", parameters=flat).predict(points) * branch.scale + branch.shift
    np.testing.assert_allclose(found, process.moments(points)[0], rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(estimates.fitted, process.moments(seen.design.points)[0], atol=1e-7)
    others, _ = Process.given(seen.first(11, 999), process.covariance, process.bend)
    np.testing.assert_allclose(estimates.left_out[11], others.moments(seen.design.points[11:])[0][0], atol=0.02)


@pytest.mark.parametrize(("name", "most"), list(zip(FUNCTIONS, [0.4, 0.4, 0.4, 1.2, 1.5], strict=True)))
def test_the_error_is_below_or_near_that_of_a_gaussian_process(name, most):
    X, function = plan(40), FUNCTIONS[name]
    kernel = kernels.ConstantKernel() * kernels.RBF([0.5] * 3) + kernels.WhiteKernel(1e-3, (1e-9, 1))
    with warnings.catch_warnings(action="ignore"):
        peer = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, function(*X.T))
    assert error(rv.SurrogateRegressor().fit(X, function(*X.T)), function) < most * error(peer, function)


@pytest.mark.parametrize(
    ("rows", "noise", "solver", "plans"), [(30, 0, "auto", 8), (60, 0.1, "auto", 3), (300, 0.1, "lm", 1)]
)
def test_bands_cover_and_the_reported_error_is_near_the_true_one(rows, noise, solver, plans):
    """Small samples take several plans, since one fit's optimum can turn on the processor's rounding."""
    random, covered, ratios = np.random.default_rng(0), [], []
    for seed, function in itertools.product(range(plans), FUNCTIONS.values()):
        X, truth = plan(rows, seed=seed), function(*NEW.T)
        y, fresh = (each + noise * truth.std() * random.normal(size=len(each)) for each in (function(*X.T), truth))
        model = rv.SurrogateRegressor(solver=solver, max_iter=60, random_state=0).fit(X, y)
        mean, std = model.predict(NEW, return_std=True)
        covered.append(np.mean(abs(mean - fresh) < 1.96 * std))
        ratios.append(model.validation_error_[0] / np.sqrt(np.mean((mean - fresh) ** 2)))
    assert 0.88 < np.mean(covered) < 0.99
    assert np.mean(abs(np.log(ratios)) > np.log(3)) <= 0.25
    assert np.mean(np.less(ratios, 1 / 3)) <= 0.1


def test_far_beyond_the_samples_predictions_are_finite_and_the_bands_wide():
    X = 0.1 + plan(30)
    model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 3 / X[:, 1] + np.sin(5 * X[:, 2]) + 1)
    far = np.array([[0, 0, 0], [-5, 1, 1], [1e6, -1e6, 0]])
    mean, std = model.predict(far, return_std=True)
    assert all(np.isfinite(each).all() for each in (mean, std, model.jacobian(far), model.hessian(far)))
    assert (std > 3 * np.median(model.predict(X + 0.01, return_std=True)[1])).all()


def test_neither_copies_nor_the_order_of_rows_nor_a_seed_change_the_model():
    X, function = plan(30), FUNCTIONS["kinked"]
    once = rv.SurrogateRegressor(random_state=0).fit(X, function(*X.T))
    twice = rv.SurrogateRegressor(random_state=1).fit(many := np.vstack([X, X])[::-1], function(*many.T))
    np.testing.assert_allclose(twice.predict(NEW), once.predict(NEW), atol=1e-3)
    np.testing.assert_allclose(twice.validation_error_, once.validation_error_, rtol=0.01)


def test_repeated_measurements_are_averaged_by_weight_and_their_scatter_is_reported():
    X = np.tile(plan(20), (2, 1))
    model = rv.SurrogateRegressor().fit(X, X[:, 0] + np.repeat([0, 1], 20), np.repeat([1, 3], 20))
    np.testing.assert_allclose(model.predict(NEW), NEW[:, 0] + 0.75, atol=1e-3)
    np.testing.assert_allclose(model.validation_error_, np.sqrt(3) / 4, rtol=0.01)


def test_a_field_shares_a_small_basis():
    def field(X):
        places = np.linspace(0, 1, 150)  # the first never varies
        return X[:, :1] * np.sin(places * (2 + X[:, 1:2])) + X[:, 2:] * places**2

    model = rv.SurrogateRegressor().fit(X := plan(60), field(X))
    mean, std = model.predict(NEW, return_std=True)
    assert np.std(mean - field(NEW)) < 1e-3
    assert np.mean(abs(mean - field(NEW))[:, 1:] < 1.96 * std[:, 1:]) > 0.85
    assert not mean[:, 0].any()
    assert model.network_.weights[-1].shape[0] < 40


@pytest.mark.parametrize(
    ("options", "solver"),
    [({}, "evidence"), ({"activation": "silu"}, "lm"), ({"bayesian": False}, "lm"), ({"hidden_layer_sizes": 4}, "lm")],
)
def test_a_setting_of_dense_layers_asks_for_them(options, solver):
    assert rv.SurrogateRegressor(max_iter=2, **options).fit(NEW[:30], NEW[:30, 0]).solver_ == solver


@pytest.mark.parametrize(
    ("function", "solver"), [(FUNCTIONS["additive"], "evidence"), (lambda a, b, c: np.tanh(12 * (a - b + c)), "lm")]
)
def test_with_more_rows_the_better_kind_of_model_wins(function, solver):
    model = rv.SurrogateRegressor(max_iter=40, random_state=0).fit(X := plan(520), function(*X.T))
    assert model.solver_ == solver
    assert error(model, function) < 2e-3


def test_with_no_time_there_is_still_a_model_and_its_error_is_honest():
    model = rv.SurrogateRegressor(time_limit=0).fit(X := plan(900), FUNCTIONS["wavy"](*X.T))
    assert model.history_.stopped_by == "time_limit"
    assert model.validation_error_[0] == pytest.approx(error(model, FUNCTIONS["wavy"]), rel=0.5)
    assert model.relative_error_[0] < 0.3


def test_ctrl_c_leaves_the_best_model_so_far(monkeypatch):
    calls, evaluate = itertools.count(), Evidence.__call__

    def interrupted(evidence, vector):
        if next(calls) == 12:
            raise KeyboardInterrupt
        return evaluate(evidence, vector)

    monkeypatch.setattr(Evidence, "__call__", interrupted)
    model, X = rv.SurrogateRegressor(), plan(40)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, FUNCTIONS["power law"](*X.T))
    assert 0 < model.n_iter_ < 12
    assert model.score(NEW, FUNCTIONS["power law"](*NEW.T)) > 0.9
