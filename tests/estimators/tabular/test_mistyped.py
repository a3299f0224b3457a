"""A mistyped target is left out, and a real one that is far out is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import ranvier as rv
from ranvier.data.inference import Hints
from ranvier.data.table import Table
from ranvier.estimators.tabular.mistyped import mistyped_rows
from tests.estimators.tabular.recipes import SMALL


def regressor(**options):
    return rv.TabularRegressor(SMALL, random_state=0, n_jobs=1, **options)


def found(X, y):
    return mistyped_rows(y, Table.of(X), Hints({}, {})).tolist()


@pytest.mark.parametrize(
    ("loss", "factors"),
    [
        ("squared_error", [1000]),
        ("squared_error", [10, -100, 1e300]),
        ("absolute_error", [1000, 1000]),
        ("poisson", [100, -1000]),
        ("gamma", [1000, 1000, 1000]),
    ],
)
def test_mistyped_targets_do_not_spoil_the_model(loss, factors):
    random = np.random.default_rng(0)
    X = random.normal(size=(150, 2))
    truth = 10 + X[:, 0]
    y = truth + random.normal(0, 0.2, 150)
    y[7 : 7 + len(factors)] *= factors
    with pytest.warns(rv.DataWarning, match="That row is left out"):
        model = regressor(loss=loss).fit(X, y)
    assert_array_equal(np.flatnonzero(np.isnan(model.oof_prediction_)), 7 + np.arange(len(factors)))
    assert np.median(np.abs(model.predict(X) - truth)) < 0.15


@pytest.mark.parametrize("seed", range(5))
def test_within_a_long_tail_the_columns_show_a_mistake(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(1000, 4))
    y = np.exp(1.5 * X[:, 0] + random.normal(0, 0.3, 1000))
    assert found(X, y) == []
    y[rows := np.sort(np.argsort(y)[[480, 520]])] *= 1000
    assert found(X, y) == rows.tolist()


@pytest.mark.parametrize("tail", ["lognormal", "pareto", "claims"])
def test_long_tails_that_nothing_explains_are_real(tail):
    random = np.random.default_rng(0)
    draw = {
        "lognormal": lambda: random.lognormal(0, 2, 200),
        "pareto": lambda: random.pareto(1, 200),
        "claims": lambda: random.lognormal(7, 1.5, 200) * (random.random(200) < 0.1),
    }[tail]
    assert sum(bool(found(random.normal(size=(200, 2)), draw())) for _ in range(20)) <= 1


@pytest.mark.parametrize("form", [np.array, lambda X: sparse.csr_array(np.hstack([X, np.eye(300)]))])
def test_a_few_large_values_that_a_column_explains_are_real(form):
    random = np.random.default_rng(0)
    X, y = np.c_[random.normal(size=300), np.arange(300) < 4], random.normal(10, 1, 300)
    y[:4] *= 20
    y[50] *= 1000
    assert found(form(X), y) == [50]


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_a_few_large_claims_stay_in_the_mean(loss):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 3)), np.r_[random.lognormal(12, 0.5, 4), random.gamma(4, 250, 996)]
    assert regressor(loss=loss).fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


def test_among_zeros_only_the_other_amounts_tell_what_is_far_out():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(500, 2)), np.zeros(500)
    y[:5] = 10, 20, 15, 30, 9000
    assert found(X, y) == []
    y[5:60] = random.uniform(10, 30, 55)
    assert found(X, y) == [4]


def test_an_exposure_explains_a_large_total_and_the_user_has_the_last_word():
    random = np.random.default_rng(0)
    X = {"x": random.normal(size=200), "people": np.r_[1e6, 1e-3, random.uniform(50, 150, 198)]}
    y = random.poisson(0.2 * X["people"]) + np.eye(200)[1]
    y[9] *= 1000
    with pytest.warns(rv.DataWarning, match="That row is left out"):
        model = regressor(loss="poisson", exposure="people").fit(X, y)
    assert_array_equal(np.flatnonzero(np.isnan(model.oof_prediction_)), [9])
    assert np.isfinite(regressor(missing_values={"y": []}).fit(X, y).oof_prediction_).all()


def test_a_mistake_is_found_among_counts_that_are_mostly_zero_and_otherwise_mostly_one():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 2)), random.poisson(0.1, 1000).astype(float)
    assert found(X, y) == found(X, 0 * y) == []
    y[5] = 5000
    assert found(X, y) == [5]


@pytest.mark.parametrize(("exposure", "form"), [("years", np.asarray), (0, lambda X: X[["car", "years"]])])
def test_the_exposure_of_validation_rows_is_where_the_training_table_says(exposure, form):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"years": np.r_[random.uniform(1, 2, 199), 1e5], "car": random.choice(["van", "bus"], 200)})
    y = random.poisson(5 * X.years)
    model = regressor(exposure=exposure).fit(X[:100], y[:100], validation=(form(X[100:]), y[100:]))
    assert model.oof_prediction_[-1] == pytest.approx(y[-1], rel=0.2)


def test_validation_rows_need_not_settle_a_format_on_their_own():
    random, days = np.random.default_rng(0), pd.date_range("2020-10-01", "2021-01-11").repeat(3)
    X = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "x": random.normal(size=len(days))})
    y = np.r_[random.uniform(1, 2, len(X) - 1), 5]
    model = regressor().fit(X[:-33], y[:-33], validation=(X[-33:], y[-33:]))
    assert np.isfinite(model.oof_prediction_).all()
