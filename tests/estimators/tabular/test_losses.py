import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_tweedie_deviance

import ranvier as rv
from tests.estimators.tabular.recipes import SMALL


def policies(rows=3000):
    """A table, each row's true claim rate, and a generator."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.normal(size=rows), "years": random.uniform(0.1, 3, rows)})
    X["car"] = random.choice(["van", "coupe"], rows)
    return X, np.exp(-0.5 * X.age + 0.7 * (X.car == "coupe")).to_numpy(), random


@pytest.mark.parametrize(
    ("loss", "name", "power", "draw"),
    [
        ("poisson", "poisson", 1, lambda mean, random: random.poisson(mean)),
        ("gamma", "gamma", 2, lambda mean, random: random.gamma(3, mean / 3)),
        (rv.losses.Tweedie(1.3), "tweedie", 1.3, lambda mean, random: random.gamma(4 * random.poisson(mean), 0.25)),
    ],
)
def test_a_rate_is_learned_and_its_deviance_reported(loss, name, power, draw):
    X, rate, random = policies()
    y, weights = draw(rate * X.years, random), random.uniform(1, 2, len(X))
    model = rv.TabularRegressor(SMALL, loss=loss, exposure="years", random_state=0).fit(X, y, weights)
    assert np.abs(np.log(model.predict(X.assign(years=1)) / rate)).mean() < 0.07
    assert_allclose(model.predict(X.assign(years=7 * X.years)), 7 * model.predict(X))
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.025)
    expected = mean_tweedie_deviance(y, model.oof_prediction_, sample_weight=weights, power=power)
    assert model.oof_scores_[f"{name}_deviance"] == pytest.approx(expected)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.03)


def test_absolute_error_predicts_the_median():
    X, rate, random = policies()
    model = rv.TabularRegressor(SMALL, loss="absolute_error", random_state=0).fit(X, rate * random.lognormal(size=3000))
    assert np.median(model.predict(X) / rate) == pytest.approx(1, abs=0.08)


def test_an_exposure_is_saved_exported_and_checked(tmp_path):
    X, rate, random = policies(400)
    X.loc[:5, "years"] = 0
    y = random.poisson(rate * X.years)
    model = rv.TabularRegressor("fast", loss="poisson", exposure="years", random_state=0)
    model.fit(X[:300], y[:300], validation=(X[300:][["car", "years", "age"]], y[300:]))
    assert model.feature_importances_[1] == 0
    assert not model.predict(X[:5]).any()
    rv.save(model, tmp_path / "m.rvn")
    assert_array_equal(rv.load(tmp_path / "m.rvn").predict(X), model.predict(X))
    rv.export_onnx(model, tmp_path / "m.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {c: X[[c]].to_numpy() for c in X})
    assert_allclose(exported, model.predict(X), rtol=1e-4)
    for method in model.predict, model.predict_interval:
        with pytest.raises(ValueError, match="exposure 'years' is missing"):
            method({"age": 0, "car": "van", "years": None})


def test_a_no_data_code_is_no_exposure():
    X = {"years": [1, 2, 9999, 3, 1, 2], "age": [20, 30, 40, 50, 60, 70]}
    with pytest.raises(ValueError, match="exposure 'years' is missing"):
        rv.TabularRegressor(SMALL, exposure="years", missing_values=[9999]).fit(X, [1, 2, 2, 4, 1, 3])


def test_an_exposure_that_never_varied_still_scales():
    X, rate, random = policies(300)
    model = rv.TabularRegressor(SMALL, exposure=1, random_state=0).fit(X.assign(years=1), random.poisson(rate))
    assert_allclose(model.predict(X), X.years * model.predict(X.assign(years=1)))


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "poison"}, [1, 2, 3], "Did you mean 'poisson'"),
        ({"loss": "poisson"}, [1, -2, 3], "never negative"),
        ({"loss": "gamma"}, [1, 0, 3], "positive.*'tweedie'"),
        ({"loss": "tweedie"}, [0, 0, 0], "0 in every row"),
        ({"exposure": "yeers"}, [1, 2, 3], "Did you mean 'years'"),
        ({"exposure": "years"}, [1, 2, 3], "is 0 in 1 rows whose target is not"),
        ({"exposure": "x"}, [1, 2, 3], "negative"),
        ({"exposure": "car"}, [1, 2, 3], "must hold numbers"),
    ],
)
def test_what_a_loss_cannot_learn_is_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        rv.TabularRegressor(SMALL, **settings).fit({"x": [-1, 5, 2], "years": [0, 1, 2], "car": list("aab")}, y)
