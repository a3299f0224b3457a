"""Tables that need more than one network: wide and linear ones, text, identifiers and time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV

import ranvier as rv
from ranvier.estimators.tabular.ridge import fit_ridge
from ranvier.estimators.tabular.splits import Fold
from tests.estimators.tabular.recipes import SMALL

WORDS = [f"word{number}" for number in range(60)]


def regressor(**options):
    return rv.TabularRegressor(SMALL, random_state=0, n_jobs=1, **options)


def rmse(predicted, actual):
    return np.sqrt(np.mean((predicted - np.asarray(actual)) ** 2))


@pytest.mark.parametrize(
    ("rows", "columns", "form"), [(80, 10, np.array), (40, 90, np.array), (80, 10, sparse.csr_array)]
)
def test_ridge_agrees_with_scikit_learn_at_one_of_its_penalties(rows, columns, form):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(rows, columns)), random.uniform(0.5, 2, rows)
    y = X[:, :2] + 3 + random.normal(size=(rows, 2))
    folds = [Fold(np.flatnonzero(np.arange(rows) % 2 != k), np.arange(k, rows, 2)) for k in range(2)]
    ours, train = fit_ridge(form(X), y, weights, folds, np.inf), folds[0].train
    penalties = np.mean(np.sum(X**2, axis=1)) * 30 / 3.0 ** np.arange(18)
    theirs = [Ridge(alpha).fit(X[train], y[train], weights[train]).predict(X) for alpha in penalties]
    assert min(rmse(X @ ours.coefficients[0] + ours.intercepts[0], each) for each in theirs) < 0.05


def test_nearly_equal_columns_whose_differences_matter_are_fitted_as_by_ridge():
    random = np.random.default_rng(0)
    X = 30 * random.normal(size=(600, 1)) + random.normal(size=(600, 40))
    y = X[:, :20].sum(axis=1) - X[:, 20:].sum(axis=1) + random.normal(size=600)
    ours, ridge = regressor().fit(X[:200], y[:200]), RidgeCV().fit(X[:200], y[:200])
    assert rmse(ours.predict(X[200:]), y[200:]) < 1.15 * rmse(ridge.predict(X[200:]), y[200:])


@pytest.mark.parametrize(
    ("rows", "columns", "form"), [(80, 10, np.array), (40, 90, np.array), (80, 10, sparse.csr_array)]
)
def test_a_prior_on_a_coefficient_is_a_scale_on_its_column(rows, columns, form):
    random = np.random.default_rng(0)
    X, priors = random.normal(size=(rows, columns)), random.uniform(0.1, 2, (2, columns))
    y = X[:, :1] + random.normal(size=(rows, 1))
    folds = [Fold(np.flatnonzero(np.arange(rows) % 2 != k), np.arange(k, rows, 2)) for k in range(2)]
    ours, scaled = fit_ridge(form(X), y, np.ones(rows), folds, np.inf, priors), X * np.sqrt(priors[1])
    penalties = np.mean(np.sum(X**2, axis=1)) * 30 / 3.0 ** np.arange(18)
    theirs = [Ridge(alpha).fit(scaled[::2], y[::2]).predict(scaled).reshape(-1, 1) for alpha in penalties]
    assert min(rmse(X @ ours.coefficients[1] + ours.intercepts[1], each) for each in theirs) < 0.03


def test_a_few_telling_columns_among_many_are_found_better_than_by_ridge():
    random = np.random.default_rng(0)
    X = random.normal(size=(1150, 200))
    y = X[:, :5].sum(axis=1) + random.normal(size=1150)
    ours, ridge = regressor().fit(X[:150], y[:150]), RidgeCV([3, 10, 30, 100]).fit(X[:150], y[:150])
    assert rmse(ours.predict(X[150:]), y[150:]) < 0.8 * rmse(ridge.predict(X[150:]), y[150:])


def test_a_candidate_that_loses_the_race_trains_no_further():
    X = np.random.default_rng(0).random((3000, 2))
    model = regressor().fit(X, np.sin(40 * X[:, 0]) * X[:, 1])
    assert len(model.learning_curves_) == SMALL.members
    assert model.oof_scores_["r2"] > 0.9


def reviews(rows, classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=rows)
    texts = [" ".join([*random.choice(WORDS, 5), f"Mood{label}!", *random.choice(WORDS, 2)]) for label in labels]
    return pd.DataFrame({"review": texts, "age": random.normal(size=rows)}), labels


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_free_text_is_learned_by_its_words_and_saved(classes, tmp_path):
    X, y = reviews(600, classes)
    model = rv.TabularClassifier("fast", random_state=0, n_jobs=1).fit(X[:400], y[:400])
    assert [column.kind for column in model.columns_] == ["text", "number"]
    assert model.score(X[400:], y[400:]) > 0.95
    assert model.feature_importances_[0] > 0.9
    odd = {"review": [None, "", "quite unknown", "MOOD1"], "age": [0] * 4}
    assert model.predict(odd)[-1] == 1
    assert np.abs(model.explain(X[:20]).values[:, 0]).mean() > 5 * np.abs(model.explain(X[:20]).values[:, 1]).mean()
    rv.save(model, tmp_path / "model.rvn")
    assert_array_equal(rv.load(tmp_path / "model.rvn").predict_proba(odd), model.predict_proba(odd))
    for export in (rv.export_c, rv.export_onnx):
        with pytest.raises(ValueError, match="'review' is free text"):
            export(model, tmp_path / "exported")


def dishes(rows):
    """A word whose effect depends on the shop, and averages nothing."""
    random = np.random.default_rng(0)
    effects, shops, words = random.normal(size=(6, 12)), random.integers(6, size=rows), random.integers(12, size=rows)
    texts = [" ".join([WORDS[word], *random.choice(WORDS[12:], 2)]) for word in words]
    X = pd.DataFrame({"dish": texts, "shop": np.char.add("shop", shops.astype(str))})
    return X, (effects - effects.mean(axis=0))[shops, words]


def test_a_short_text_is_crossed_with_a_category_where_that_helps(tmp_path):
    X, y = dishes(1300)
    model = rv.TabularRegressor("fast", random_state=0, n_jobs=1)
    model.fit(X[:900], y[:900], validation=(X[900:1100], y[900:1100]))
    assert "crossed with 'shop'" in model.columns_[0].reason
    assert model.score(X[1100:], y[1100:]) > 0.7
    expected = model.predict(X[:30])
    assert_allclose([model.predict(row)[0] for row in X[:30].to_dict("records")], expected, atol=1e-5)
    assert_allclose(model.predict(X[:30][["shop", "dish"]]), expected)
    assert model.predict(X[:0]).shape == (0,)
    assert np.isfinite(model.predict({"dish": [None, "word1", "new"], "shop": ["shop1", "new", None]})).all()
    why = model.explain(X[:30])
    assert_allclose(why.base_values + why.values.sum(axis=1), expected, atol=1e-4)
    rv.save(model, tmp_path / "model.rvn")
    assert_array_equal(rv.load(tmp_path / "model.rvn").predict(X[:30]), expected)
    later = X[1100:].assign(shop=X.shop.replace("shop0", "another"))
    assert model.set_params(warm_start=True).fit(later, y[1100:]).score(later, y[1100:]) > 0.5
    assert "crossed" not in regressor().fit(X, X.dish.str.startswith("word1") + y / 100).columns_[0].reason


def test_rare_crosses_do_not_flatter_the_score():
    random = np.random.default_rng(0)
    effects, shops, words = random.normal(size=(40, 30)), random.integers(40, size=5000), random.integers(30, size=5000)
    texts = [f"w{word} f{random.integers(300)} g{random.integers(300)}" for word in words]
    X, y = pd.DataFrame({"dish": texts, "shop": np.char.add("s", shops.astype(str))}), effects[shops, words]
    model = regressor().fit(X[:1200], y[:1200])
    assert model.oof_scores_["r2"] < model.score(X[1200:], y[1200:]) + 0.04


def test_text_and_identifiers_that_tell_nothing_do_not_flatter_the_score():
    random = np.random.default_rng(1)
    X = reviews(900, 2)[0].assign(shop=random.integers(300, size=900).astype(str))
    assert regressor(categorical=["shop"]).fit(X, random.normal(size=900)).oof_scores_["r2"] < 0.02


def test_thousands_of_identifiers_are_learned_and_the_rare_ones_shrink(tmp_path):
    random = np.random.default_rng(0)
    truth, names = random.normal(size=2100), np.array([f"u{number}" for number in range(2100)])
    users = np.r_[np.arange(2000).repeat(2), np.arange(2000, 2100).repeat(30)]
    model = regressor().fit({"user": names[users]}, truth[users] + random.normal(size=len(users)))
    predicted = model.predict({"user": names})
    assert len(model.columns_[0].levels) == 2100
    assert rmse(predicted, truth) < 0.64  # each user's own mean has 0.69
    assert np.polyfit(truth[:2000], predicted[:2000], 1)[0] < 0.8 < np.polyfit(truth[2000:], predicted[2000:], 1)[0]
    assert abs(model.predict({"user": "new"})[0]) < 0.2
    rv.export_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(str(tmp_path / "model.onnx"))
    assert_allclose(session.run(None, {"user": names[:, None].astype(object)})[0].ravel(), predicted, atol=1e-4)


@pytest.mark.parametrize("time", [None, "day"])
def test_a_trend_and_holidays_go_on_into_the_next_year(time):
    days = pd.date_range("2011-01-01", "2018-12-31")
    is_holiday = ((days.month == 12) & (days.day == 25)) | (
        (days.month == 11) & (days.day_of_week == 3) & ((days.day - 1) // 7 == 3)
    )
    truth = np.arange(len(days)) / 100 + 5 * (days.day_of_week < 5) - 20 * is_holiday
    y, is_past = truth + np.random.default_rng(0).normal(size=len(days)), days.year < 2018
    model = regressor().fit({"day": days[is_past]}, y[is_past], time=time)
    errors = np.abs(model.predict({"day": days}) - truth)[~is_past]
    assert errors.mean() < 0.8
    assert errors[is_holiday[~is_past]].max() < 8


def test_a_line_goes_on_a_plateau_does_not_and_an_amount_stays_positive():
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, (800, 2))
    y = 20 + 3 * X[:, 0] + 10 * np.tanh(X[:, 1]) + random.normal(0, 0.5, 800)
    predicted = regressor().fit(X, y).predict([[15, 5], [5, 20], [-1e9, 5], [np.inf, 5]])
    assert_allclose(predicted[:3], [75, 45, 0], atol=3)
    assert np.isfinite(predicted[3])


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_growth_goes_on_under_a_log_link_for_one_more_range(loss):
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, (1000, 1))
    model = regressor(loss=loss).fit(x, random.poisson(50 * np.exp(0.1 * x[:, 0])))
    assert_allclose(model.predict([[-4], [14], [1e9]]), 50 * np.exp([-0.4, 1.4, 2]), rtol=0.15)


def test_identifiers_with_many_rows_each_get_vectors_that_are_updated_lazily(tmp_path):
    random = np.random.default_rng(0)
    slopes, users = random.choice([-1, 1], 2000), random.permutation(np.arange(2000).repeat(50))
    X = pd.DataFrame({"user": np.char.add("u", users.astype(str)), "x": random.normal(size=len(users))})
    # No user has an effect alone, so only the networks' vectors can learn this.
    truth = slopes[users] * X["x"]
    model = rv.TabularRegressor(replace(SMALL, rivals=(), members=2), random_state=0, n_jobs=1).fit(X, truth)
    assert model.networks_[0].layers[0].sparse
    assert model.oof_scores_["r2"] > 0.9
    assert abs(model.predict({"user": "new", "x": 1})[0]) < 0.9
    rv.save(model.set_params(quality="fast"), tmp_path / "model.rvn")
    assert_array_equal(rv.load(tmp_path / "model.rvn").predict(X[:50]), model.predict(X[:50]))
