import copy
import datetime as dt
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import kendalltau
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import ranvier as rv

SIZES = {"colour": 5, "shape": 4, "finish": 3, "grade": 4, "extra": 3}
CODES = np.array(list(itertools.product(*map(range, SIZES.values()))))
ITEMS = pd.DataFrame({name: [f"{name} {code}" for code in CODES[:, at]] for at, name in enumerate(SIZES)})
ADDITIVE = sum(np.random.default_rng(at).normal(size=5)[codes] for at, codes in enumerate(CODES.T))
TANGLED = ADDITIVE + 2 * np.random.default_rng(9).normal(size=(5, 4))[CODES[:, 0], CODES[:, 1]]
NAMES = {"name": list("ABCD")}


def answered(pairs, utility):
    return np.where((utility[pairs[:, 0]] > utility[pairs[:, 1]])[:, None], pairs, pairs[:, ::-1])


def random_pairs(count, utility, seed=0, among=None):
    random = np.random.default_rng(seed)
    pairs = random.choice(len(utility) if among is None else np.flatnonzero(among), (count, 2))
    return answered(pairs[pairs[:, 0] != pairs[:, 1]], utility)


def model(**options):
    return rv.PreferenceModel(**{"random_state": 0, "n_threads": 1} | options)


def tau(fitted, utility, items=ITEMS):
    return kendalltau(fitted.predict(items), utility).statistic


@pytest.fixture(scope="module")
def tangled():
    """Fitted without the last colour."""
    return model().fit(ITEMS, random_pairs(1500, TANGLED, among=CODES[:, 0] < 4))


def test_twenty_comparisons_rank_unseen_items():
    assert np.mean([tau(model().fit(ITEMS, random_pairs(20, ADDITIVE, seed)), ADDITIVE) for seed in range(5)]) > 0.5


def test_all_pairs_of_fifty_items_need_no_networks():
    chosen = np.random.default_rng(0).choice(len(ITEMS), 50, replace=False)
    fitted = model().fit(ITEMS, answered(np.array(list(itertools.combinations(chosen, 2))), ADDITIVE))
    assert fitted.shares_ == (1, 0)
    assert tau(fitted, ADDITIVE) > 0.95


def test_networks_join_in_where_columns_interact(tangled):
    known = CODES[:, 0] < 4
    plain = model(interactions=False).fit(ITEMS, random_pairs(1500, TANGLED, among=known))
    assert tau(tangled, TANGLED[known], ITEMS[known]) > max(0.9, tau(plain, TANGLED[known], ITEMS[known]) + 0.1)


def test_any_number_of_jobs_gives_the_same_model(tangled):
    again = model(n_jobs=3, n_threads=2).fit(ITEMS, random_pairs(1500, TANGLED, among=CODES[:, 0] < 4))
    np.testing.assert_array_equal(again.predict(ITEMS), tangled.predict(ITEMS))


@pytest.mark.parametrize("utility", [ADDITIVE, TANGLED], ids=["additive", "tangled"])
def test_probabilities_are_calibrated_on_noisy_answers(utility):
    pairs = random_pairs(3000, utility)
    chances = expit(utility[pairs[:, 0]] - utility[pairs[:, 1]])
    fitted = model().fit(ITEMS, pairs, outcomes=np.random.default_rng(1).random(len(pairs)) < chances)
    assert abs(fitted.predict_proba(ITEMS.iloc[pairs[:, 0]], ITEMS.iloc[pairs[:, 1]]) - chances).mean() < 0.05


def test_numbers_may_have_a_best_value_and_dates_and_gaps_work():
    random = np.random.default_rng(0)
    heat, days = random.uniform(0, 40, 500), random.integers(200, size=500)
    items = {
        "heat": heat,
        "day": np.datetime64("2024-01-01") + days.astype("m8[D]"),
        "gap": np.where(days % 5, 1.0, np.nan),
    }
    utility = -abs(heat - 22) / 10 + days / 200
    assert tau(model(interactions=False).fit(items, random_pairs(600, utility)), utility, items) > 0.88


def test_only_two_unconnected_pairs_give_finite_scores():
    a, b, c, d = model().fit(NAMES, zip([0, 2], [1, 3], strict=True)).predict(NAMES)
    assert 0 < a - b < 10
    assert (a, b) == pytest.approx((c, d))


@pytest.mark.parametrize(
    "answers",
    [{"pairs": [[0, 1], [1, 2], [2, 0]]}, {"pairs": [[0, 1], [1, 0], [1, 2], [2, 1]]}, {"ties": [[0, 1], [1, 2]]}],
    ids=["cycle", "contradictions", "ties"],
)
def test_answers_that_favour_nothing_give_equal_utilities(answers):
    np.testing.assert_allclose(model().fit(NAMES, **answers).predict(NAMES), 0, atol=1e-6)


def test_soft_outcomes_weights_and_repeats_say_the_same():
    ways = [
        model().fit(NAMES, [[0, 1]], [400], outcomes=[0.75]),
        model().fit(NAMES, [[0, 1], [1, 0], [2, 3]], [300, 100, 0]),
        model().fit(NAMES, [[0, 1]] * 200, ties=[[1, 0]] * 200),
    ]
    chances = [each.predict_proba({"name": ["A"]}, NAMES) for each in ways]
    np.testing.assert_allclose(chances[1:], [chances[0]] * 2, atol=1e-3)
    np.testing.assert_allclose(chances[0][:2], [0.5, 0.75], atol=0.005)


def test_many_rankings_give_the_penalised_plackett_luce_estimate():
    random, names = np.random.default_rng(0), {"name": list("ABCDEFGH")}
    strengths, weights = random.normal(size=8), random.uniform(0.5, 2, 120)
    lists = [np.argsort(-strengths - random.gumbel(size=8)) for _ in weights]
    lists = [each[random.random(8) < 0.7] for each in lists]
    fitted = model().fit(names, sample_weight=weights, rankings=lists)
    variance = fitted.fitted_.answers.prior_variances[0, 1]

    choices = [
        (each[at], np.isin(range(8), each[at:]), weight)
        for each, weight in zip(lists, weights, strict=True)
        for at in range(len(each))
    ]
    winners, is_offered, counts = map(np.array, zip(*choices, strict=True))

    def cost(u):
        return counts @ (np.log(is_offered @ np.exp(u)) - u[winners]) + u @ u / (2 * variance)

    np.testing.assert_allclose(fitted.predict(names), minimize(cost, np.zeros(8), tol=1e-3).x, atol=0.01)
    assert len(fitted.rankings_) == sum(len(each) > 1 for each in lists)


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("form", ["pairs", "rankings"])
@pytest.mark.parametrize("count", [6, 12, 25])
def test_momentum_settles_where_plain_rounds_do(form, count, monkeypatch):
    def chances():
        fits = (model().fit(ITEMS, **{form: random_pairs(count, ADDITIVE, seed)}) for seed in range(8))
        return np.array([each.predict_proba(ITEMS, ITEMS[::-1]) for each in fits])

    quick = chances()
    monkeypatch.setattr("ranvier.estimators.preference.additive._MOMENTUM", 0)
    # The two stop at different points of a slow drift, up to 0.1 apart. Momentum that diverges is off by twice that.
    np.testing.assert_allclose(quick, chances(), atol=0.12)


def test_a_ranking_of_two_is_a_pair_and_a_long_one_is_cheap():
    pairs = random_pairs(12, ADDITIVE)
    expected = model().fit(ITEMS, pairs).predict(ITEMS)
    np.testing.assert_allclose(model().fit(ITEMS, rankings=pairs).predict(ITEMS), expected, atol=0.1 * np.ptp(expected))
    fitted = model(interactions=False).fit(ITEMS, rankings=[np.argsort(-ADDITIVE)])
    assert len(fitted.pairs_) < 50 * len(ITEMS)
    assert tau(fitted, ADDITIVE) > 0.99


@pytest.mark.parametrize("kind", ["ranking", "noisy rankings", "pairs"])
def test_probabilities_from_few_answers_come_true_as_often_as_stated(kind):
    stated, happened = [], []
    for seed in range(20):
        random, is_noisy = np.random.default_rng(seed), kind == "noisy rankings"
        utility = sum(2 * random.normal(size=5)[codes] for codes in CODES.T)
        felt = utility + is_noisy * random.gumbel(size=len(ITEMS))
        lists = random.choice(len(ITEMS), (5 if is_noisy else 1, 10), replace=False)
        ranked = {"rankings": [each[np.argsort(-felt[each])] for each in lists]}
        fitted = model(interactions=False).fit(
            ITEMS, **{"pairs": random_pairs(15, felt, seed)} if kind == "pairs" else ranked
        )
        better, worse = random_pairs(400, felt, seed + 100).T
        chances = fitted.predict_proba(ITEMS.iloc[better], ITEMS.iloc[worse])
        stated.append(np.maximum(chances, 1 - chances).mean())
        happened.append(np.mean(chances > 0.5))
    assert np.mean(stated) == pytest.approx(np.mean(happened), abs=0.03)


def test_the_standard_deviation_is_that_of_a_logit_and_is_widest_for_a_new_category():
    fitted = model().fit(NAMES, [[0, 1], [1, 0]], [300, 100])
    utility, std = fitted.predict({"name": ["A", "B", "C"]}, return_std=True)
    assert utility[0] - utility[1] == pytest.approx(np.log(3), abs=0.03)
    np.testing.assert_allclose(2 * std[:2], np.sqrt(1 / 300 + 1 / 100), rtol=0.03)
    assert std[2] > 10 * std[0]
    assert 0.5 < fitted.predict_proba({"name": ["A"]}, {"name": ["C"]})[0] < expit(utility[0] - utility[2]) - 0.01


def test_uncertainty_covers_a_column_that_has_been_constant():
    fitted = model().fit({"size": ["S", "M"], "price": [5, 5]}, [[1, 0]], [50])
    same, other, both = fitted.predict_proba(
        {"size": ["M"] * 3, "price": [5, 9, 9]}, {"size": ["S"] * 3, "price": [5, 5, 9]}
    )
    assert other < same == both


def test_the_table_adds_up_to_the_scaled_utility():
    fitted = model().fit(ITEMS, random_pairs(90, ADDITIVE))
    table, scaled = pd.DataFrame(fitted.utility_table(scaled=True)), fitted.predict(ITEMS, scaled=True)
    worths = table.set_index("value").utility
    np.testing.assert_allclose(sum(ITEMS[name].map(worths) for name in ITEMS), scaled, atol=1e-5)
    assert (scaled.min(), scaled.max(), table.groupby("column").utility.max().sum()) == pytest.approx(
        (0, 1, 1), abs=1e-5
    )
    assert table["std"].between(0.001, 0.2).all()


def test_scaled_utilities_span_their_range_with_interactions_and_numbers(tangled):
    scaled, std = tangled.predict(ITEMS[CODES[:, 0] < 4], return_std=True, scaled=True)
    assert (scaled.min(), scaled.max()) == pytest.approx((0, 1), abs=0.01)
    assert 0 < std.max() < 0.2
    days = {"day": np.datetime64("2024-01-01") + np.arange(40).astype("m8[D]")}
    table = model().fit(days, rankings=[np.arange(40)]).utility_table(scaled=True)
    assert (len(table["value"]), table["value"][0], table["utility"][0]) == (
        25,
        dt.datetime(2024, 1, 1),
        pytest.approx(1),
    )


def test_gains_fall_as_the_utility_settles():
    fitted, gains = model(), []
    for _ in range(8):
        pairs, each = fitted.suggest(ITEMS, 8, return_gain=True)
        assert (np.diff(each) <= 0).all()
        gains.append(each[0])
        fitted.partial_fit(ITEMS, answered(pairs, ADDITIVE))
    assert 0 < 4 * gains[-1] < gains[0] < 0.1


def test_thousands_of_players_get_a_strength_each():
    random = np.random.default_rng(0)
    strength, players = random.normal(size=2000), {"player": np.arange(2000)}
    pairs = random_pairs(60_000, strength)
    wins = random.random(len(pairs)) < expit(strength[pairs[:, 0]] - strength[pairs[:, 1]])
    fitted = model(categorical=["player"]).fit(players, pairs, outcomes=wins)
    assert np.corrcoef(fitted.predict(players), strength)[0, 1] > 0.93
    assert fitted.fitted_.answers.prior_variances[0, 1] == pytest.approx(1, rel=0.2)
    assert fitted.suggest(players, 3).shape == (3, 2)


def test_a_column_of_names_does_little_harm():
    chosen, named = (
        np.random.default_rng(0).choice(len(ITEMS), 50, replace=False),
        ITEMS.assign(name=ITEMS.index.map(hex)),
    )
    fitted = model(interactions=False).fit(named, answered(np.array(list(itertools.combinations(chosen, 2))), ADDITIVE))
    assert tau(fitted, ADDITIVE, named) > 0.95


def test_networks_leave_a_column_of_many_names_to_the_additive_utility():
    items, utility = pd.concat([ITEMS] * 3, ignore_index=True), np.tile(TANGLED, 3)
    items["name"], pairs = items.index.map(hex), random_pairs(1600, utility)
    fitted = model().fit(items, pairs[:1500]).partial_fit(items, pairs[1500:])
    assert {network.layers[0].sizes for network in fitted.networks_} == {tuple(fitted.fitted_.encoding.sizes)}
    assert [network.weights[0][-1000:].any() for network in fitted.networks_[:2]] == [True, False]
    assert tau(fitted, utility, items) > 0.85


def test_the_additive_utility_is_the_penalised_logistic_regression_of_its_own_prior():
    pairs, hot = random_pairs(400, TANGLED), pd.get_dummies(ITEMS).to_numpy(float)
    fitted = model(interactions=False).fit(ITEMS, pairs)
    hot *= np.repeat(np.sqrt(fitted.fitted_.answers.prior_variances[:, 1]), list(SIZES.values()))
    leads = hot[pairs[:, 0]] - hot[pairs[:, 1]]
    regression = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8)
    regression.fit(np.vstack([leads, -leads]), np.repeat([1, 0], len(leads)))
    np.testing.assert_allclose(fitted.predict(ITEMS), hot @ regression.coef_[0], atol=0.02)


@given(
    st.lists(st.tuples(st.permutations(range(4)), st.floats(0, 1), st.sampled_from([1e-9, 1, 1e9])), min_size=1),
    st.lists(st.floats(width=32) | st.sampled_from([0, 1e300]), min_size=4, max_size=4),
)
def test_any_answers_give_finite_utilities_that_mirror_when_reversed(answers, sizes):
    orders, outcomes, weights = map(np.array, zip(*answers, strict=True))
    items = NAMES | {"size": sizes}
    forward, back = (
        model().fit(items, pairs, weights, outcomes=outcomes) for pairs in (orders[:, :2], orders[:, 1::-1])
    )
    assert np.isfinite(forward.predict(items)).all()
    np.testing.assert_allclose(forward.predict(items), -back.predict(items), atol=0.05, rtol=0.05)
    assert forward.suggest(items).shape == (1, 2)


def test_a_loaded_model_carries_on_like_the_original(tangled, tmp_path):
    rv.save(tangled, tmp_path / "model.rvn")
    models = [rv.load(tmp_path / "model.rvn"), copy.deepcopy(tangled)]
    for each in models:
        each.partial_fit(ITEMS, answered(each.suggest(ITEMS, 5), TANGLED))
    np.testing.assert_array_equal(*(each.predict(ITEMS) for each in models))


def test_a_sample_of_very_many_items_keeps_the_rare_category():
    random, pairs = np.random.default_rng(0), np.arange(500_000).reshape(-1, 2)
    items = {"size": random.normal(size=500_000), "kind": np.array(["rare", "plain"] * 5 + ["plain"] * 499_990)}
    wins = (random.random(250_000) < expit(items["size"][pairs] @ [1, -1])) | (pairs[:, 0] < 10)
    fitted = rv.PreferenceModel(interactions=False, random_state=0).fit(items, pairs, outcomes=wins)
    plain, larger, rare = fitted.predict({"size": [0, 1, 0], "kind": ["plain", "plain", "rare"]})
    assert larger - plain == pytest.approx(1, abs=0.25)
    assert rare - plain > 0.5
    assert fitted.suggest(items).shape == (1, 2)


def test_answers_one_by_one_give_the_model_of_them_all():
    pairs, fitted = random_pairs(30, ADDITIVE), model()
    for pair in pairs:
        fitted.partial_fit(ITEMS.iloc[pair, ::-1], [[0, 1]])
    found, expected = (each.predict(ITEMS, scaled=True) for each in (fitted, model().fit(ITEMS, pairs)))
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_new_category_is_learned_even_in_a_column_that_was_constant():
    fitted = model().fit({"size": ["S", "M"], "wrap": ["no", "no"]}, [[1, 0]])
    fitted.partial_fit({"size": ["XL", "M", "M"], "wrap": ["no", "no", "yes"]}, [[0, 1], [2, 1]])
    small, medium, large, wrapped = fitted.predict({"size": ["S", "M", "XL", "M"], "wrap": ["no"] * 3 + ["yes"]})
    assert small < medium < min(large, wrapped)


def test_networks_learn_a_new_category_and_keep_what_they_knew(tangled):
    fitted, is_new = copy.deepcopy(tangled), CODES[:, 0] == 4
    utility = np.where(is_new, ADDITIVE + 8, TANGLED)
    pairs = random_pairs(600, utility, seed=1)
    for part in np.array_split(pairs[is_new[pairs].any(axis=1)], 5):
        fitted.partial_fit(ITEMS, part)
    assert fitted.fitted_.answers.tried_at == tangled.fitted_.answers.tried_at
    assert tau(fitted, utility) > max(0.85, tau(tangled, utility) + 0.15)


def test_a_failed_call_changes_nothing_and_fit_forgets():
    fitted = model().fit(NAMES, [[0, 1]])
    before = fitted.predict(NAMES)
    with pytest.raises(ValueError, match="missing the column 'name'"):
        fitted.partial_fit({"other": [1, 2]}, [[0, 1]])
    np.testing.assert_array_equal(fitted.predict(NAMES), before)
    np.testing.assert_allclose(fitted.fit(NAMES, [[1, 0]]).predict(NAMES), -before)


def test_a_value_that_was_never_compared_makes_its_column_categorical():
    items = {"data": ["1", "5", "unlimited"]}
    assert model().fit(items, [[1, 0]]).predict(items).argsort().tolist() == [0, 2, 1]


@pytest.mark.parametrize("convert", [pl.from_pandas, pd.DataFrame.to_numpy, lambda frame: frame.astype("category")])
def test_every_kind_of_table_gives_the_same_model(convert):
    pairs, items = random_pairs(40, ADDITIVE), convert(ITEMS)
    fitted = model().fit(items, pairs[:20]).partial_fit(items, pairs[20:])
    np.testing.assert_array_equal(
        fitted.predict(items), model().fit(ITEMS, pairs[:20]).partial_fit(ITEMS, pairs[20:]).predict(ITEMS)
    )
    assert fitted.score(items, pairs) > 0.9 > 0.1 > fitted.score(items, pairs[:, ::-1])


def test_suggested_questions_teach_more_than_random_ones():
    fitted = model()
    for _ in range(20):
        fitted.partial_fit(ITEMS, answered(fitted.suggest(ITEMS, 3), ADDITIVE))
    by_chance = [tau(model().fit(ITEMS, random_pairs(80, ADDITIVE, seed)), ADDITIVE) for seed in range(5)]
    assert tau(fitted, ADDITIVE) > np.mean(by_chance)


def test_questions_go_to_what_is_unknown(tangled):
    assert all((CODES[pair, 0] == 4).any() for pair in tangled.suggest(ITEMS, 1))
    fitted = model().fit(NAMES, [[0, 1], [1, 2]], [20, 20])
    assert 3 in fitted.suggest(NAMES)[0]


def test_questions_are_distinct_and_new_while_there_are_any():
    items, fitted = {"name": list("ABCA")}, model().fit(NAMES, [[1, 0]])
    names = np.array(items["name"])
    assert sorted("".join(names[pair]) for pair in fitted.suggest(items, 10)) == ["BC", "CA"]
    assert fitted.suggest({"name": ["A", "B"]}).tolist() == [[1, 0]]
    assert len(np.unique(np.sort(model().suggest(ITEMS, 300)), axis=0)) == 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pairs": [[0, 1], [2, 2]]}, r"pairs\[1\] compares item 2 with itself"),
        ({"ties": [[1, 1]]}, r"ties\[0\] compares item 1 with itself"),
        ({"rankings": [[0, 1], [3, 2, 3]]}, r"rankings\[1\] lists item 3 twice"),
        ({"pairs": [[0, 4]]}, r"pairs\[0\] has position 4, which is out of range"),
        ({"pairs": [[0, 1], [-1, 0]]}, r"pairs\[1\] has position -1"),
        ({"rankings": [[0, 9]]}, "position 9"),
        ({"pairs": [[0, 1.5]]}, "whole numbers"),
        ({"pairs": [[0, np.nan]]}, "whole numbers"),
        ({"pairs": [["0", "1"]]}, "whole numbers"),
        ({"pairs": [["A", "B"]]}, "array of numbers"),
        ({"pairs": [0, 1]}, r"shape \(n, 2\)"),
        ({"rankings": [0, 1]}, "must be a list of positions"),
        ({}, "no usable pair"),
        ({"pairs": []}, "no usable pair"),
        ({"rankings": [[2], []]}, "no usable pair"),
        ({"pairs": [[0, 1]], "sample_weight": [0]}, "no usable pair"),
        ({"items": {"name": list("AABB")}, "pairs": [[0, 1], [2, 3]]}, "no usable pair"),
        ({"pairs": [[0, 1]], "sample_weight": [-1]}, "from 0 to 1,000,000,000"),
        ({"pairs": [[0, 1]], "sample_weight": [1, 1]}, "one number for each"),
        ({"pairs": [[0, 1]], "outcomes": [2]}, "from 0 to 1"),
        ({"items": sparse.eye_array(300), "pairs": [[0, 1]]}, "not one-hot"),
    ],
)
def test_bad_answers_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        model().fit(**{"items": NAMES} | arguments)


def test_bad_questions_are_refused():
    fitted = model().fit(NAMES, [[0, 1]])
    for items, n, message in [
        ({"name": ["A"]}, 1, "two items"),
        ({"name": ["A", "A"]}, 1, "all alike"),
        (NAMES, 0, "at least 1"),
        (NAMES, 10**6, "limit"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.suggest(items, n)
    with pytest.raises(ValueError, match="a has 4 items and b has 2"):
        fitted.predict_proba(NAMES, {"name": ["A", "B"]})
    with pytest.raises(NotFittedError):
        clone(fitted).predict(NAMES)


@pytest.mark.parametrize(
    "column",
    [
        [dt.time(hour) for hour in range(8)],
        [dt.timedelta(days) for days in range(8)],
        np.arange(8).astype("M8[Y]"),
        pd.period_range("2020", periods=8, freq="M"),
    ],
)
def test_times_of_every_type_place_an_unseen_item_between_its_neighbours(column):
    model = rv.PreferenceModel(random_state=0).fit({"when": column}, rankings=[[7, 5, 3, 1, 0]])
    assert (np.diff(model.predict({"when": column})) > 0).all()


def test_a_category_whose_type_changes_stays_one_category():
    model = rv.PreferenceModel(categorical={"zip"}).fit({"zip": ["01234", "99999"]}, [[0, 1]])
    assert model.partial_fit({"zip": [1234, 99999]}, [[0, 1]]).columns_[0].levels == ("01234", "99999")
