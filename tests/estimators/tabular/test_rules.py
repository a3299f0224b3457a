"""The member whose units are rules."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor

import ranvier as rv
from tests.estimators.tabular.recipes import SMALL

#: The networks hardly train, which leaves the work to the rules.
BRIEF = replace(SMALL, epochs=1, fewest_steps=8)


def claims(rows, seed=0):
    """Two conjunctions, over numbers, a category, a flag and missing cells, among columns of noise."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 12)).round(1), columns=list("abcdefghijkl"))
    X["plan"], X["is_new"] = random.choice(["basic", "plus", "gold"], rows), random.choice([3, 7], rows)
    X.loc[random.random(rows) < 0.3, "c"] = np.nan
    return X, ((X.a > 0.3) & (X.b < 0) & (X.plan != "gold")).to_numpy(), (X.c.isna() & (X.is_new == 7)).to_numpy()


def rule_networks(model):
    return [net for net in model.networks_ if getattr(net.layers[0], "activation", None) == rv.activations.relu]


@pytest.fixture(scope="module")
def regressor():
    X, first, second = claims(600)
    y = 10 + 4.0 * first - 3.0 * second + np.random.default_rng(1).normal(0, 0.5, len(X))
    return rv.TabularRegressor(BRIEF, random_state=0, n_jobs=1).fit(X, y), X, y


def test_thresholds_are_learned_as_well_as_by_boosted_trees(regressor):
    (model, X, y), (new, first, second) = regressor, claims(2000, seed=2)
    truth, coded = 10 + 4.0 * first - 3.0 * second, {"plan": "category"}
    trees = HistGradientBoostingRegressor(max_iter=50).fit(X.astype(coded), y).predict(new.astype(coded))
    assert len(rule_networks(model)) == 1
    assert np.std(model.predict(new) - truth) < 1.2 * np.std(trees - truth)
    assert 0.47 < model.oof_scores_["rmse"] < 0.65
    assert model.feature_importances_[3:6].max() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_rules_lower_a_classifiers_error(classes):
    def labels(first, second):
        return np.where(first, 1, second * (classes - 1))

    (X, *rules), (new, *new_rules) = claims(500), claims(2000, seed=2)
    recipes = SMALL, replace(SMALL, rules=False)
    models = [rv.TabularClassifier(each, random_state=0, n_jobs=1).fit(X, labels(*rules)) for each in recipes]
    ours, without = (np.square(m.predict_proba(new) - np.eye(classes)[labels(*new_rules)]).mean() for m in models)
    assert ours < 0.5 * without


def test_a_smooth_target_gets_no_rules():
    X = np.random.default_rng(0).normal(size=(600, 4))
    assert not rule_networks(rv.TabularRegressor(SMALL, random_state=0, n_jobs=1).fit(X, X.sum(axis=1)))


def test_flags_alone_and_weights_make_rules_too():
    random = np.random.default_rng(0)
    X, is_wrong = random.integers(2, size=(800, 12)), np.arange(800) % 4 == 0
    truth = 5.0 * X[:, 0] * X[:, 1] * (1 - X[:, 2])
    model = rv.TabularRegressor(BRIEF, random_state=0, n_jobs=1)
    model.fit(X, np.where(is_wrong, -truth, truth), sample_weight=np.where(is_wrong, 1e-4, 1))
    assert rule_networks(model)
    assert_allclose(model.predict(X), truth, atol=0.3)


@pytest.mark.parametrize("method", ["permutation", "gradient"])
def test_explanations_credit_the_columns_of_the_rules(regressor, method):
    model, X, _ = regressor
    rows, background = X[:60], X[60:124]
    exact = model.explain(rows, background=background, method="permutation", n_samples=1024).values
    values = model.explain(rows, background=background, method=method).values
    assert np.abs(values[:, 3:12]).mean() < 0.1 * np.abs(values[:, :3]).mean()
    assert np.linalg.norm(values - exact) < 0.25 * np.linalg.norm(exact)


def test_rules_are_saved_and_exported(regressor, tmp_path):
    model, X, _ = regressor
    rv.save(model.set_params(quality="default"), tmp_path / "model.rvn")
    assert_array_equal(rv.load(tmp_path / "model.rvn").predict(X), model.predict(X))
    rv.export_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(str(tmp_path / "model.onnx"))
    inputs = {name: X[[name]].to_numpy(object if name == "plan" else float) for name in X}
    assert_allclose(session.run(None, inputs)[0].ravel(), model.predict(X), atol=1e-4)
