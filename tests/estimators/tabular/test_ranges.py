import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import ranvier as rv
from tests.estimators.tabular.recipes import SMALL

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def fit(X, y, **arguments):
    return rv.TabularRegressor(SMALL, random_state=0).fit(X, y, **arguments)


def is_inside(model, X, y, coverage=0.9):
    low, high = model.predict_interval(X, coverage).T
    return np.asarray((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def skewed():
    """The mean is x. The kind decides the size of the noise and which way it leans."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=9000), "kind": random.choice(["calm", "up", "down"], 9000)})
    scale = X.kind.map({"calm": 0.2, "up": 2, "down": -2}).to_numpy()
    y = X.x.to_numpy() + scale * (random.exponential(size=9000) - 1)
    return rv.TabularRegressor("fast", random_state=0).fit(X[:4000], y[:4000]), X[4000:], y[4000:], scale[4000:]


def test_quantiles_follow_each_rows_spread_and_skew(skewed):
    model, X, y, scale = skewed
    true = X.x.to_numpy()[:, None] + np.sort(scale[:, None] * (stats.expon.ppf(LEVELS) - 1))
    misses = y[:, None] - np.stack([model.predict_quantiles(X, LEVELS), true])
    ours, best = np.maximum(misses * LEVELS, misses * np.subtract(LEVELS, 1)).mean(axis=(1, 2))
    assert ours < 1.05 * best
    assert_allclose(X.assign(inside=is_inside(model, X, y)).groupby("kind").inside.mean(), 0.9, atol=0.05)


def test_a_noisy_minority_is_covered_as_often_as_the_rest():
    def coverages(seed):
        random = np.random.default_rng(seed)
        X = pd.DataFrame({"x": random.normal(size=5500), "kind": random.choice(["calm", "wild"], 5500, p=[0.8, 0.2])})
        y = X.x + random.normal(size=5500) * np.where(X.kind == "wild", 5, 0.5)
        return pd.Series(is_inside(fit(X[:500], y[:500]), X[500:], y[500:])).groupby(X.kind[500:].to_numpy()).mean()

    assert_allclose(np.mean([coverages(seed) for seed in range(24)], axis=0), 0.9, atol=0.025)


def test_quantiles_never_cross_and_an_interval_is_two_of_them(skewed):
    model, random = skewed[0], np.random.default_rng(1)
    x = np.r_[random.normal(size=300) * 10 ** random.uniform(0, 9, 300), np.nan, np.inf, -1e300]
    X = {"x": x, "kind": random.choice(["calm", "up", "down"], len(x))}
    quantiles = model.predict_quantiles(X, np.r_[1e-12, np.sort(random.random(50)), 1 - 1e-12])
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    assert_allclose(model.predict_interval(X, 0.8), model.predict_quantiles(X, [0.9, 0.1])[:, ::-1], rtol=1e-9)


def test_intervals_widen_beyond_the_training_rows(skewed):
    widths = np.ptp(skewed[0].predict_interval({"x": [0, 5, 10, 100, -100], "kind": ["calm"] * 5}), axis=1)
    assert (np.diff(widths[:4]) > 0).all()
    assert widths[3:].min() > 100


def test_they_survive_saving(skewed, tmp_path):
    model, X = skewed[:2]
    rv.save(model, tmp_path / "m.rvn")
    for copy in rv.load(tmp_path / "m.rvn"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_quantiles(X), model.predict_quantiles(X))
    assert model.predict_quantiles(X[:0]).shape == (0, 3)


@pytest.mark.parametrize("quantiles", [[], [0.5, 1], [[0.5]], 50, "median", [np.nan]])
def test_bad_levels_are_refused(skewed, quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        skewed[0].predict_quantiles(skewed[1], quantiles)


@pytest.mark.parametrize(
    ("make", "low", "high"),
    [
        (lambda z, random: random.poisson(np.exp(z)), 0, np.inf),
        (lambda z, random: np.clip(z + random.normal(size=len(z)), -1.5, 1.25), -1.5, 1.25),
        (lambda z, random: random.beta(np.exp(z / 2), 2), 0, 1),
        (lambda z, random: -random.lognormal(z), -np.inf, 0),
    ],
    ids=["count", "capped", "share", "negative"],
)
def test_natural_bounds_are_kept_and_tied_targets_are_covered_as_asked(make, low, high):
    X = (random := np.random.default_rng(0)).normal(size=(7000, 2))
    y = make(X[:, 0], random)
    model = fit(X[:2000], y[:2000])
    quantiles = model.predict_quantiles(np.vstack([X, 50 * X]), [0.001, 0.5, 0.999])
    assert low <= quantiles.min() <= quantiles.max() <= high
    assert (quantiles % 1 == 0).all() == (y.dtype.kind == "i")
    assert is_inside(model, X[2000:], y[2000:]).mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("time", [None, "day"])
def test_later_dates_of_a_wandering_series_are_covered(time):
    shares = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1200)})
        y = 100 + np.cumsum(random.normal(size=1200)) + random.normal(size=1200)
        shares.append(is_inside(fit(X[:1000], y[:1000], time=time), X[1000:], y[1000:]).mean())
    assert np.mean(shares) > 0.75


def test_coverage_is_a_share_of_the_weight():
    random = np.random.default_rng(0)
    X, is_heavy = random.normal(size=(8000, 1)), random.random(8000) < 0.3
    y, weights = random.normal(size=8000) * np.where(is_heavy, 3, 1), np.where(is_heavy, 10, 1)
    inside = is_inside(fit(X[:3000], y[:3000], sample_weight=weights[:3000]), X[3000:], y[3000:])
    assert np.average(inside, weights=weights[3000:]) == pytest.approx(0.9, abs=0.025)
    assert inside.mean() > 0.94


def test_new_groups_are_covered():
    random = np.random.default_rng(0)
    group = np.arange(6000) // 20
    X, y = random.normal(size=(300, 12))[group], random.normal(size=300)[group] + random.normal(0, 0.1, 6000)
    assert is_inside(fit(X[:2000], y[:2000], groups=group[:2000]), X[2000:], y[2000:]).mean() > 0.82


def test_a_sparse_matrix_and_several_targets_have_quantiles():
    X = sparse.random_array((400, 1200), density=0.01, rng=0, format="csr")
    Y = np.random.default_rng(0).normal(size=(400, 2)) * [1, 100]
    widths = np.ptp(fit(X, Y).predict_quantiles(X, [0.16, 0.84]), axis=2)
    assert_allclose(widths.mean(axis=0), [2, 200], rtol=0.2)
