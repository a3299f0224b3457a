"""The same calls give the same model as scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

from tests.estimators.mlp.problems import CLASSIFICATION, KINDS, declared, flat, make, pair, problem

OPTIONS = [
    {},
    {"activation": "logistic", "alpha": 2.0, "batch_size": 17},
    {"activation": "tanh", "shuffle": False, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3},
    {"activation": "identity", "hidden_layer_sizes": (), "batch_size": 1},
    {"solver": "sgd", "hidden_layer_sizes": 4, "learning_rate_init": 0.05},
    {"solver": "sgd", "nesterovs_momentum": False, "learning_rate": "invscaling", "power_t": 0.1},
    {"solver": "sgd", "momentum": 0, "learning_rate": "adaptive", "n_iter_no_change": 1, "tol": 0.1, "max_iter": 50},
    {"n_iter_no_change": 2, "tol": 0.01, "max_iter": 50, "learning_rate_init": 0.01},
    {"early_stopping": True, "n_iter_no_change": 2, "learning_rate_init": 0.05, "max_iter": 30},
]


def assert_same_model(ours, theirs, X):
    assert_allclose(flat(ours), flat(theirs), atol=1e-6, rtol=0)
    for name, expected in vars(theirs).items():
        if name.endswith("_") and name not in ("coefs_", "intercepts_"):
            is_number = np.asarray(expected).dtype.kind == "f"
            (assert_allclose if is_number else assert_array_equal)(getattr(ours, name), expected, err_msg=name)
    if hasattr(theirs, "predict_proba"):
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6, strict=True)
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6, strict=True)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_ends_at_the_same_weights_and_attributes(kind, options):
    X, y = problem(kind)
    assert_same_model(*(mlp.fit(X, y) for mlp in pair(kind, **options)), X)


@given(
    kind=st.sampled_from(KINDS),
    options=st.sampled_from(OPTIONS[:3] + OPTIONS[4:]),
    rows=st.integers(40, 420),
    is_weighted=st.booleans(),
    is_sparse=st.booleans(),
)
def test_options_combine_with_weights_sparse_input_and_a_warm_start(kind, options, rows, is_weighted, is_sparse):
    X, y = problem(kind, rows)
    X = scipy.sparse.csc_array(X * (X > 0)) if is_sparse else X
    weights = np.random.default_rng(1).uniform(0.1, 3, rows) if is_weighted else None
    models = pair(kind, warm_start=True, **options)
    for _ in range(2):
        assert_same_model(*(mlp.fit(X, y, sample_weight=weights) for mlp in models), X)


@pytest.mark.parametrize("options", [OPTIONS[0], *OPTIONS[4:7]], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_partial_fit_agrees_on_batches_of_every_size(kind, options):
    X, y = problem(kind, 500)
    models = pair(kind, **options)
    for call, rows in enumerate([30, 2, 2, 2, 450, 450, 7, 7, 200, 201]):
        part = slice(call, call + rows)
        weights = np.linspace(0.5, 2, rows) if call % 3 == 2 else None
        for mlp in models:
            mlp.set_params(alpha=0.1 * (call // 4))
            mlp.partial_fit(X[part], y[part], sample_weight=weights, **declared(kind, y))
    assert_same_model(*models, X)


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_a_shared_generator_is_drawn_from_alike(kind):
    X, y = problem(kind)
    generators = np.random.RandomState(5), np.random.RandomState(5)
    models = make(kind, random_state=generators[0]), make(kind, neural_network, random_state=generators[1])
    for mlp in models:
        mlp.set_params(tol=0.02, max_iter=99).fit(X, y)
        for rows in (1, 1, 20, 20, 230):
            mlp.partial_fit(X[:rows], y[:rows])
    assert_same_model(*models, X)
    assert generators[0].rand() == generators[1].rand()


@pytest.mark.parametrize("kind", [*CLASSIFICATION, "regression", "poisson"])
def test_lbfgs_takes_the_same_path(kind):
    X, y = problem(kind)
    ours, theirs = (mlp.fit(X, y) for mlp in pair(kind, solver="lbfgs", activation="tanh", alpha=0.5))
    assert_same_model(ours, theirs, X)


@pytest.mark.parametrize("options", OPTIONS[6:], ids=str)
def test_verbose_prints_the_same_lines(options, capsys):
    printed = []
    for mlp in pair("binary", verbose=True, **options):
        mlp.fit(*problem("binary"))
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert "Stopping." in printed[0]


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("fitted", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("asked", [np.float32, np.float64, np.uint8, np.int64])
def test_results_have_the_same_dtypes(solver, fitted, asked):
    X, y = problem("regression")
    ours, theirs = (mlp.fit(X.astype(fitted), y) for mlp in pair("regression", solver=solver, max_iter=2))
    assert flat(ours).dtype == flat(theirs).dtype
    rows = abs(X).astype(asked)
    assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-4, strict=True)


def test_sparse_labels_give_sparse_predictions():
    X, y = problem("multilabel")
    ours, theirs = (mlp.fit(X, scipy.sparse.csr_array(y)).predict(X) for mlp in pair("multilabel"))
    assert type(ours) is type(theirs)
    assert_array_equal(ours.toarray(), theirs.toarray(), strict=True)


def test_a_single_class_is_always_predicted():
    X, _ = problem("binary")
    assert_same_model(*(mlp.fit(X, ["only"] * len(X)) for mlp in pair("binary", max_iter=1)), X)


@pytest.mark.parametrize("rows", [3000, 40_000])
def test_a_set_that_is_shuffled_natively_is_taken_in_the_same_order(rows):
    X, y = problem("regression", rows)
    assert_same_model(*(mlp.fit(X, y) for mlp in pair("regression", max_iter=3)), X)
