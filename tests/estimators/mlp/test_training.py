"""Carrying on, failing and refusing."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import ranvier as rv
from tests.estimators.mlp.problems import declared, flat, make, pair, problem
from tests.support import peak_bytes


def test_each_warm_fit_runs_max_iter_epochs_and_warns():
    X, y = problem("binary")
    mlp = make("binary", warm_start=True, max_iter=4)
    for fits in (1, 2):
        with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(4\) reached"):
            mlp.fit(X, y)
        assert (mlp.n_iter_, len(mlp.loss_curve_)) == (4, 4 * fits)


@pytest.mark.parametrize("rows", [50, 230])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_twenty_partial_fits_equal_one_fit_of_twenty_epochs(solver, rows):
    X, y = problem("multiclass", rows)
    whole, parts = (make("multiclass", solver=solver, shuffle=False, max_iter=20, tol=0) for _ in range(2))
    for _ in range(20):
        parts.partial_fit(X, y, classes=[0, 10, 20])
    assert_array_equal(flat(parts), flat(whole.fit(X, y)))
    assert_allclose(parts.loss_curve_, whole.loss_curve_)


@pytest.mark.parametrize("warm_start", [False, True])
def test_one_row_teaches_a_model_of_three_declared_classes(warm_start):
    mlp = rv.MLPClassifier(random_state=0, warm_start=warm_start)
    seen = [mlp.partial_fit([[1, 2]], ["b"], classes=["c", "a", "b"]).predict_proba([[1, 2]]) for _ in range(5)]
    assert seen[0].shape == (1, 3)
    assert (np.diff([each[0, 1] for each in seen]) > 0).all()


def test_training_goes_on_when_early_stopping_is_switched_off_or_on():
    X, y = problem("binary")
    mlp = make("binary", early_stopping=True, warm_start=True).fit(X, y)
    stopped = flat(mlp)
    mlp.set_params(early_stopping=False).partial_fit(X, y)
    assert 0 < abs(flat(mlp) - stopped).max() < 0.003
    mlp = make("binary", warm_start=True).fit(X, y).set_params(early_stopping=True).fit(X, y)
    assert len(mlp.validation_scores_) == mlp.n_iter_


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_early_stopping_on_five_rows_names_the_cause(kind):
    X, y = problem(kind, 5, seed=2)
    with pytest.raises(ValueError, match=r"Early stopping cannot hold out .* of 5 rows"):
        make(kind, early_stopping=True).fit(X, y)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("rows", [50, 1000])
@pytest.mark.parametrize("kind", ["regression", "binary", "multiclass"])
def test_divergence_says_what_to_change_and_leaves_no_model(kind, rows, early_stopping):
    X, y = problem(kind, rows)
    mlp = make(kind, solver="sgd", learning_rate_init=10, early_stopping=early_stopping, max_iter=200)
    mlp.set_params(hidden_layer_sizes=100)
    advice = r"^Solver produced non-finite.*\nTraining diverged.*\nLower learning_rate_init \(now 10\) or scale"
    with pytest.raises(rv.DivergenceError, match=advice) as raised:
        mlp.fit(X * 1e6, y)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    with pytest.raises(NotFittedError):
        mlp.predict(X)


@pytest.mark.parametrize(("method", "rows"), [("fit", 230), ("partial_fit", 230), ("partial_fit", 4)])
@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("poison", [1e200, np.nan])
def test_a_call_that_fails_changes_nothing(method, rows, warm_start, poison):
    X, y = problem("regression")
    harmed, spared = (make("regression", solver="sgd", warm_start=warm_start) for _ in range(2))
    for mlp in (harmed, spared):
        mlp.fit(X, y).partial_fit(X[:4], y[:4])
    with pytest.raises(ValueError, match=r"diverged|Input X contains NaN"):
        getattr(harmed, method)(X[:rows] * poison, y[:rows])
    for mlp in (harmed, spared):
        mlp.partial_fit(X[:4], y[:4]).partial_fit(X, y)
    assert_array_equal(flat(harmed), flat(spared))
    assert (harmed.loss_curve_, harmed.t_) == (spared.loss_curve_, spared.t_)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_an_interrupt_warns_and_keeps_what_was_learned(solver):
    def interrupt(mlp):
        if mlp.n_iter_ == 3:
            raise KeyboardInterrupt

    X, y = problem("binary")
    with pytest.warns(UserWarning, match="Training interrupted by user"):
        mlp = make("binary", solver=solver).fit(X, y, callbacks=interrupt)
    assert_array_equal(flat(mlp), flat(make("binary", solver=solver, max_iter=3).fit(X, y)))


@pytest.mark.parametrize("patience", [2, 5, np.inf])
def test_the_fit_stops_once_patience_has_run_out(patience):
    mlp = make("binary", tol=1e9, n_iter_no_change=patience, max_iter=1500).fit(*problem("binary", 20))
    assert mlp.n_iter_ == min(patience + 2, 1500)


@pytest.mark.parametrize("kind", ["multiclass", "multioutput"])
@pytest.mark.parametrize("rate", ["constant", "adaptive"])
@pytest.mark.parametrize(("patience", "tol"), [(1, 0), (2, 1e-3), (7, 1e-2)])
@pytest.mark.parametrize("batch_size", [60, 7])
def test_a_fit_that_nobody_watches_stops_at_the_same_epoch(kind, rate, patience, tol, batch_size):
    options = {"solver": "sgd", "learning_rate": rate, "learning_rate_init": 0.1, "alpha": 0.5, "max_iter": 300}
    options |= {"n_iter_no_change": patience, "tol": tol, "batch_size": batch_size}
    watched = make(kind, **options).fit(*problem(kind, 60), callbacks=lambda mlp: None)
    assert make(kind, **options).fit(*problem(kind, 60)).loss_curve_ == watched.loss_curve_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_largest_integer_means_no_limit(solver):
    mlp = make("binary", solver=solver, tol=0.1, max_iter=sys.maxsize, max_fun=sys.maxsize)
    assert 0 < mlp.fit(*problem("binary")).n_iter_ < 100


X3, LABELS, VALUES, HUGE = np.ones((3, 6)), np.array([0, 10, 20]), np.array([0.0, 1.0, 2.0]), 10**400


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("multiclass", (X3 * np.inf, LABELS)),
        ("multiclass", (X3[:, :5], LABELS)),
        ("multiclass", (X3[0], LABELS[:1])),
        ("multiclass", (X3[:0], LABELS[:0])),
        ("multiclass", (X3, LABELS[:2])),
        ("multiclass", (X3, LABELS + 1)),
        ("multiclass", (X3, LABELS + 0.5)),
        ("multiclass", (X3, LABELS, np.ones(2))),
        ("multiclass", (X3, LABELS, np.zeros(3))),
        ("multiclass", (X3, LABELS, None, [0, 10])),
        ("multiclass", (X3 * 1j, LABELS)),
        ("multiclass", ([[1.0] * 6, [1.0]], LABELS[:2])),
        ("regression", (X3, VALUES * np.nan)),
        ("regression", (X3, VALUES, VALUES * np.nan)),
        ("regression", (X3, None)),
    ],
)
def test_the_short_path_refuses_what_scikit_learn_does_in_the_same_words(kind, arguments):
    messages, good = [], LABELS if kind == "multiclass" else VALUES
    for mlp in pair(kind):
        mlp.partial_fit(X3, good, **declared(kind, good)).partial_fit(X3, good)
        with pytest.raises(ValueError, match=r"\w") as raised:
            mlp.partial_fit(*arguments)
        messages.append(str(raised.value)[:40])
    assert messages[0] == messages[1]


@pytest.mark.parametrize("X", [X3[:1] * np.nan, X3 * np.inf, X3[:1, :5], X3[0], X3[:0], X3[None], [["a"] * 6]], ids=str)
def test_predict_refuses_what_scikit_learn_does_in_the_same_words(X):
    messages = []
    for mlp in pair("regression", max_iter=1):
        with pytest.raises(ValueError, match=r"\w") as raised:
            mlp.fit(X3, VALUES).predict(X)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("kind", "options", "call", "message"),
    [
        ("binary", {}, lambda mlp, X, y: mlp.fit(X, y, X_val=X), "needs both X_val and y_val"),
        ("binary", {}, lambda mlp, X, y: mlp.fit(X, y, X_val=X[:, :2], y_val=y), "X has 2 features"),
        ("binary", {}, lambda mlp, X, y: mlp.fit(X, y, X_val=X[:1], y_val=["perhaps"]), "classes not in"),
        ("binary", {}, lambda mlp, X, y: mlp.fit(X, y, -X[:, 0]), "sample_weight cannot be negative"),
        ("binary", {"class_weight": "balanced"}, lambda mlp, X, y: mlp.partial_fit(X, y, classes=y), "all the rows"),
        ("binary", {"class_weight": {"Yes": 2}}, None, "not in class_weight"),
        ("binary", {"dropout": 0.1, "solver": "lbfgs"}, None, "cannot train with dropout"),
        ("binary", {"hidden_layer_sizes": (3, 0)}, None, "must be > 0"),
        ("binary", {"hidden_layer_sizes": ()}, lambda mlp, X, y: mlp.fit(X, y).transform(X), "no hidden layer"),
        ("multilabel", {"class_weight": "balanced"}, None, "one label for each row"),
        ("multilabel", {}, lambda mlp, X, y: mlp.fit(X, y).partial_fit(X, y[:, 0]), "a matrix of 3 labels"),
        ("multioutput", {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}, None, "just one target"),
        ("multioutput", {}, lambda mlp, X, y: mlp.fit(X, y).partial_fit(X, y[:, :2]), "fitted with 3 outputs"),
        ("regression", {"loss": "poisson"}, None, "needs targets from 0"),
        ("regression", {}, lambda mlp, X, y: mlp.fit(X[:1], [HUGE]), "too large for a float"),
        ("regression", {}, lambda mlp, X, y: mlp.fit(X, y).predict(np.full((1, 6), HUGE)), "too large for a float"),
        (
            "regression",
            {},
            lambda mlp, *_: mlp.partial_fit(X3, VALUES).partial_fit(X3, VALUES, [HUGE] * 3),
            "too large",
        ),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_the_reason(kind, options, call, message):
    with pytest.raises(ValueError, match=message):
        (call or (lambda mlp, X, y: mlp.fit(X, y)))(make(kind, **options), *problem(kind))


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
@pytest.mark.parametrize("container", [np.ma.asarray, list], ids=["array", "list"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_cells_are_refused_by_every_method(kind, container, name):
    X, y = problem(kind, 20)
    good = {"X": X, "y": y, "sample_weight": np.ones(20)}
    masked = np.ma.array(good[name], mask=False)
    mlp = make(kind).fit(**good | {name: masked}).partial_fit(**good).partial_fit(**good)
    masked[(3, 0)[: masked.ndim]] = np.ma.masked
    bad, before = good | {name: container(masked)}, flat(mlp)
    calls = [partial(method, **bad) for method in (mlp.partial_fit, mlp.fit, mlp.score)]
    calls.append(partial(mlp.fit, X, y, **{f"{key}_val": value for key, value in bad.items()}))
    calls += [partial(method, bad["X"]) for method in (mlp.predict, mlp.transform, mlp.jacobian) if name == "X"]
    for call in calls:
        with pytest.raises(ValueError, match=f"{name}(_val)? has masked values"):
            call()
    assert_array_equal(flat(mlp), before)


def test_a_network_too_large_for_memory_is_refused_before_it_is_drawn():
    with pytest.raises(MemoryError, match="This network"):
        rv.MLPRegressor(hidden_layer_sizes=(10**6, 10**6)).fit(X3, VALUES)


def test_wide_sparse_input_is_never_made_dense():
    X = scipy.sparse.random_array((2000, 50_000), density=2e-4, rng=0, format="csr")
    mlp, y = rv.MLPClassifier(8, max_iter=1, early_stopping=True), np.arange(2000) % 3
    assert peak_bytes(lambda: mlp.fit(X, y).predict(X)) < 0.05 * 8 * np.prod(X.shape)


def test_predicting_many_rows_keeps_no_hidden_layer_whole():
    X = np.ones((100_000, 2), np.float32)
    mlp = rv.MLPRegressor(hidden_layer_sizes=512, max_iter=1).fit(X[:9], X[:9, 0])
    assert peak_bytes(lambda: mlp.predict(X)) < 0.02 * 4 * 512 * len(X)


def test_small_calls_keep_nothing_but_the_loss_curve():
    X, y = problem("multiclass", 1)
    mlp = make("multiclass").partial_fit(X, y, classes=[0, 10, 20])
    mlp.predict(X)

    def stream():
        for _ in range(5000):
            mlp.partial_fit(X, y).predict(X)
            mlp.loss_curve_.clear()

    assert peak_bytes(stream) < 20_000


@pytest.mark.parametrize("rows", [1, 230])
def test_threads_that_share_an_estimator_take_turns(rows):
    X, y = (part[:rows] for part in problem("regression"))
    shared, alone = (make("regression", n_threads=-1).partial_fit(X, y) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: shared.partial_fit(X, y), range(50)))
    for _ in range(50):
        alone.partial_fit(X, y)
    assert_array_equal(flat(shared), flat(alone))


def test_a_callback_cannot_train_the_estimator_and_stops_it_only_with_true():
    X, y = problem("regression")
    assert make("regression").fit(X, y, callbacks=lambda mlp: mlp.n_iter_).n_iter_ == 10
    with pytest.raises(TypeError, match="callbacks must be a function"):
        make("regression").fit(X, y, callbacks=[3])
    with pytest.raises(RuntimeError, match="middle of a fit"):
        make("regression").fit(X, y, callbacks=lambda mlp: mlp.partial_fit(X, y))
