import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logit, softmax

import ranvier as rv
from benchmarks.explanations import exact_values, relative_error


def fit(kind, X, y, *arguments, **options):
    return kind("fast", random_state=0, n_threads=1, **options).fit(X, y, *arguments)


def totals(why):
    return why.base_values + why.values.sum(axis=1)


RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=600), "kind": RANDOM.choice(["x", "y", "z"], 600, p=[0.6, 0.3, 0.1])})
X["b"], X["same"] = (X.a + RANDOM.normal(size=600)).mask(RANDOM.random(600) < 0.1), 1
X["day"] = np.datetime64("2024-01-01") + RANDOM.integers(300, size=600).astype("m8[D]")
Y = X.a * X.b.fillna(2) + np.where(X.kind == "y", 2 * X.a, 0) + X.day.dt.month / 4 + RANDOM.normal(0, 0.2, 600)


@pytest.fixture(scope="module")
def regressor():
    return fit(rv.TabularRegressor, X, Y)


def test_values_are_near_the_exact_ones_against_the_training_rows_and_sum_to_the_prediction(regressor):
    why = regressor.explain(X[:8])
    assert relative_error(why.values, exact_values(regressor, X[:8], X)) < 0.1
    np.testing.assert_allclose(totals(why), regressor.predict(X[:8]), atol=1e-9)
    assert why.base_values[0] == pytest.approx(Y.mean(), abs=0.1 * Y.std())
    assert why.feature_names == list(X)
    assert not why[:, "same"].values.any()


@pytest.mark.parametrize(("method", "tolerance"), [("permutation", 0.04), ("gradient", 0.2)])
def test_both_methods_take_a_given_background(regressor, method, tolerance):
    why = regressor.explain(X[:8], background=X[20:30], method=method, n_samples=500)
    assert relative_error(why.values, exact_values(regressor, X[:8], X[20:30])) < tolerance
    assert why.base_values[0] == pytest.approx(regressor.predict(X[20:30]).mean())


@pytest.mark.parametrize("method", ["permutation", "gradient"])
def test_a_rows_values_depend_neither_on_other_rows_nor_on_saving(regressor, method, tmp_path):
    rv.save(regressor, tmp_path / "model.rvn")
    alone = rv.load(tmp_path / "model.rvn").explain(X.iloc[57].to_dict(), method=method)
    np.testing.assert_allclose(alone.values[0], regressor.explain(X[:60], method=method).values[57], atol=1e-4)
    assert regressor.explain(X[:0], method=method).shape == (0, 5)


@pytest.mark.parametrize("rows", [12, 600])
def test_the_background_holds_no_training_number_and_does_not_grow(rows):
    numbers = np.random.default_rng(1).normal(size=(rows, 3))
    background = fit(rv.TabularRegressor, numbers, numbers.sum(axis=1)).fitted_.background
    assert background.shape == (3, 256)
    assert not np.isin(background, numbers).any()
    np.testing.assert_allclose(background.mean(axis=1), numbers.mean(axis=0), atol=0.02)


def test_the_background_follows_the_weights():
    weights = np.where(X.kind == "z", 50, 1)
    model = fit(rv.TabularRegressor, X, Y, weights)
    expected = np.average(model.predict(X), weights=weights)
    assert model.explain(X[:1]).base_values[0] == pytest.approx(expected, abs=0.1 * Y.std())


def test_two_classes_are_explained_in_the_log_odds_of_the_positive_one():
    model = fit(rv.TabularClassifier, X, np.where(Y > 2, "high", "low"), positive="high")
    why = model.explain(X[:8])
    assert (why.shape, why.output_names) == ((8, 5), ["log odds of high"])
    np.testing.assert_allclose(totals(why), logit(model.predict_proba(X[:8])[:, 0]), atol=1e-6)
    assert relative_error(why.values, -exact_values(model, X[:8], X)) < 0.1


@pytest.mark.parametrize("method", ["permutation", "gradient"])
def test_many_classes_and_targets_add_an_axis(method):
    classes = fit(rv.TabularClassifier, X[:200], X.kind[:200])
    why = classes.explain(X[:5], method=method)
    np.testing.assert_allclose(softmax(totals(why), axis=1), classes.predict_proba(X[:5]), atol=1e-9)
    assert why[..., "y"].values[:, 1].tolist() == why.values[:, 1, 1].tolist()
    assert (why[2].shape, why[2, :, 1].base_values, why[:, ["b", "a"]].shape) == (
        (5, 3),
        why.base_values[2, 1],
        (5, 2, 3),
    )
    targets = fit(rv.TabularRegressor, X[:200], np.column_stack([Y, -Y])[:200])
    np.testing.assert_allclose(totals(targets.explain(X[:5], method=method)), targets.predict(X[:5]), atol=1e-9)


def test_counts_are_explained_in_their_own_units_with_the_exposure_as_a_column():
    table = X[["a", "kind"]].assign(years=np.random.default_rng(1).uniform(0.2, 2, 600))
    counts = np.random.default_rng(2).poisson(table.years * np.exp(1 + X.a / 2 + (X.kind == "y")))
    model = fit(rv.TabularRegressor, table, counts, loss="poisson", exposure="years", monotone={"a": 1})
    why = model.explain(table[:20])
    np.testing.assert_allclose(totals(why), model.predict(table[:20]), atol=1e-9)
    assert relative_error(why.values, exact_values(model, table[:20], table)) < 0.1


def test_an_exposure_has_its_share_without_a_log_link_too():
    table = X[["a", "kind"]].assign(years=np.random.default_rng(1).uniform(0.2, 2, 600))
    model = fit(rv.TabularRegressor, table, table.years * (5 + X.a + 2 * (X.kind == "y")), exposure="years")
    why = model.explain(table[:20])
    np.testing.assert_allclose(totals(why), model.predict(table[:20]), atol=1e-9)
    assert relative_error(why.values, exact_values(model, table[:20], table)) < 0.1


def test_categories_that_came_with_a_warm_start_are_explained():
    model = fit(rv.TabularRegressor, X[["a", "kind"]], X.a + 2 * (X.kind == "y"), warm_start=True)
    later = pd.DataFrame({"a": X.a, "kind": np.random.default_rng(1).choice(list("xyzabcdefg"), 600)})
    model.fit(later, later.a + 2 * later.kind.isin(list("yabc")))
    why = model.explain(later[:20], background=later[20:60])
    assert relative_error(why.values, exact_values(model, later[:20], later[20:60])) < 0.05


def test_many_columns_recover_a_linear_function():
    numbers, slopes = np.random.default_rng(1).normal(size=(1500, 16)), np.linspace(-2, 2, 16)
    why = fit(rv.TabularRegressor, numbers, numbers @ slopes).explain(numbers[:50])
    assert relative_error(why.values, (numbers[:50] - numbers.mean(axis=0)) * slopes) < 0.15


def test_a_wide_sparse_row_is_compared_with_an_empty_one():
    words = sparse.random_array((400, 1200), density=0.02, format="csr", rng=0)
    model = fit(rv.TabularRegressor, words, words @ np.linspace(-1, 1, 1200))
    why = model.explain(words[:3])
    np.testing.assert_allclose(totals(why), model.predict(words[:3]), atol=1e-9)
    assert abs(why.values[why.data == 0]).max() < 1e-12


def test_free_text_is_one_column():
    random = np.random.default_rng(1)
    mood, words = random.choice(["good", "fair", "poor"], 300), [f"word{number}" for number in range(30)]
    table = pd.DataFrame({"a": X.a[:300], "note": [" ".join([each, *random.choice(words, 4)]) for each in mood]})
    model = fit(rv.TabularClassifier, table, mood)
    why = model.explain(table)
    assert (why.kinds, why.shape) == (["number", "text"], (300, 2, 3))
    assert abs(why[:, "note"].values).mean() > 5 * abs(why[:, "a"].values).mean()
    assert not np.isin(model.fitted_.background[1:], model.fitted_.reading.read(table)[1:]).any()


def test_a_ranker_explains_its_scores():
    model = rv.TabularRanker("fast", random_state=0).fit(X[:200], (Y[:200] > 2) * 1, qid=np.arange(200) // 10)
    np.testing.assert_allclose(totals(model.explain(X[:5])), model.predict(X[:5]), atol=1e-9)


def test_cells_are_given_as_numbers_and_for_display(regressor):
    why = pickle.loads(pickle.dumps(regressor.explain({"a": 1.5, "kind": "new", "b": None, "day": "2024-02-03"})))[0]
    np.testing.assert_array_equal(why.data, [1.5, np.nan, np.nan, np.nan, 1706918400])
    assert why.display_data[[0, 1, 3, 4]].tolist() == [1.5, "(other)", None, "2024-02-03"]


def test_bad_requests_are_refused(regressor):
    for options, message in [
        ({"method": "exact"}, "method"),
        ({"n_samples": 0}, "at least 1"),
        ({"n_samples": 10**6}, "limit"),
        ({"background": X[:0]}, "from 1 to 1,024"),
        ({"background": pd.concat([X, X])}, "from 1 to 1,024"),
    ]:
        with pytest.raises(ValueError, match=message):
            regressor.explain(X[:1], **options)
    older = rv.TabularRegressor()
    older.fitted_ = replace(regressor.fitted_, background=None)
    with pytest.raises(ValueError, match="background="):
        older.explain(X[:1])
    with pytest.raises(KeyError, match="nowhere"):
        regressor.explain(X[:1])[:, "nowhere"]


def test_shaps_plots_take_an_explanation(regressor):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    why = regressor.explain(X[:50])
    for plot, part in (("waterfall", why[0]), ("bar", why), ("beeswarm", why), ("scatter", why[:, "a"])):
        getattr(shap.plots, plot)(part, show=False)
        assert pyplot.gcf().axes
        pyplot.close("all")
    assert type(pickle.loads(pickle.dumps(why))) is rv.Explanation
