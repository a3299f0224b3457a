"""PreferenceModel on GeniusWeb profiles and made-up utilities. Every τ is Kendall's, over the whole bid space."""

from itertools import combinations

import numpy as np
from scipy.stats import kendalltau
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import ranvier as rv
from benchmarks.data import public, random_pairs
from benchmarks.timing import run_parts, summarised
from examples.geniusweb import Profile, read_profile

PROFILES = [*(f"anl2023_domain{number}_profileA" for number in ("09", "27", "00", "01")), "jobs1", "party1"]
MODELS, GOAL = ("PreferenceModel", "Linear Bradley-Terry"), 0.85


@summarised(*MODELS, label="mean", statistic=np.mean)
def profiles(draws=5):
    """τ from all pairs among 50 random bids, as a mean of draws."""
    for name, bids, utility in real_spaces():
        taus = np.mean([from_fifty_bids(bids, utility, seed) for seed in range(draws)], axis=0)
        yield {"Profile": name} | dict(zip(MODELS, taus, strict=True))


def calibration(draws=40):
    """The chance that the favourite of two random bids is given, after one ranking of 10 random bids."""
    stated, happened, taus = [], [], []
    for _, bids, utility in real_spaces():
        for seed in range(draws):
            random = np.random.default_rng(seed)
            chosen, pairs = random.choice(len(utility), 10, replace=False), random_pairs(random, len(utility), 1000)
            model = rv.PreferenceModel(random_state=seed).fit(bids, rankings=[chosen[np.argsort(-utility[chosen])]])
            chances = model.predict_proba(*({issue: each[side] for issue, each in bids.items()} for side in pairs.T))
            stated.append(np.maximum(chances, 1 - chances))
            happened.append(0.5 + np.sign(chances - 0.5) * (_outcomes(utility, pairs) - 0.5))
            taus.append(kendalltau(model.predict(bids), utility).statistic)
    stated, happened = np.concatenate(stated), np.concatenate(happened)
    tenths = np.minimum(stated * 10 // 1, 9)
    for name, each in ({f"From {tenth}0%": tenths == tenth for tenth in range(5, 10)} | {"All": tenths > 0}).items():
        yield {"Chance": name, "Stated": stated[each].mean(), "Came true": happened[each].mean()}
    yield f"τ is {np.mean(taus):.3f}."


def interactions(draws=5):
    """τ from 2,000 comparisons, where pairs of issues make half of the utility's variance."""
    taus = []
    for seed in range(draws):
        bids, utility = tangled_space(seed)
        taus.append(_both(bids, utility, random_pairs(np.random.default_rng(seed), len(utility), 2000), seed))
    yield dict(zip(MODELS, np.mean(taus, axis=0), strict=True))


@summarised("Suggested", "Random", label="mean", statistic=np.mean)
def questions(draws=5):
    """Comparisons until τ reaches 0.85, asked four at a time from none, as a mean of draws."""
    for name, bids, utility in real_spaces():
        needed = [[_answers_needed(bids, utility, seed, asks) for seed in range(draws)] for asks in (True, False)]
        yield {"Profile": name, "Suggested": np.mean(needed[0]), "Random": np.mean(needed[1])}


def from_fifty_bids(bids, utility, seed):
    chosen = np.random.default_rng(seed).choice(len(utility), 50, replace=False)
    return _both(bids, utility, np.array(list(combinations(chosen, 2))), seed)


def tangled_space(seed, issues=6, values=5):
    """Every bid, and a utility in which a term for each issue and terms for three pairs of them vary alike."""
    random = np.random.default_rng([seed, 1])
    space = Profile({f"issue {i}": np.array([f"value {v}" for v in range(values)], object) for i in range(issues)})
    codes = np.indices([values] * issues).reshape(issues, -1)
    alone = sum(random.normal(size=values)[each] for each in codes)
    joint = sum(random.normal(size=(values, values))[a, b] for a, b in codes.reshape(-1, 2, space.size))
    return space.bids_at(np.arange(space.size)), alone / alone.std() + joint / joint.std()


def real_spaces():
    for name in PROFILES:
        profile = read_profile(public("negotiation", f"{name}.json"))
        bids = profile.bids_at(np.arange(profile.size))
        yield name.removeprefix("anl2023_").removesuffix("_profileA"), bids, profile.utility(bids).round(12)


def _outcomes(utility, pairs):
    return (np.sign(utility[pairs[:, 0]] - utility[pairs[:, 1]]) + 1) / 2


def _both(bids, utility, pairs, seed):
    """The τ of PreferenceModel and of logistic regression on one-hot bids, from the pairs that are not ties."""
    pairs = pairs[_outcomes(utility, pairs) != 0.5]
    outcomes, hot = (_outcomes(utility, pairs), OneHotEncoder().fit_transform(np.column_stack(list(bids.values()))))
    model = rv.PreferenceModel(random_state=seed).fit(bids, pairs, outcomes=outcomes)
    linear = LogisticRegression(C=100, fit_intercept=False, max_iter=5000)
    linear.fit(hot[pairs[:, 0]] - hot[pairs[:, 1]], outcomes)
    return [kendalltau(scores, utility).statistic for scores in (model.predict(bids), hot @ linear.coef_[0])]


def _answers_needed(bids, utility, seed, asks):
    model, random = rv.PreferenceModel(random_state=seed), np.random.default_rng(seed)
    while True:
        pairs = model.suggest(bids, 4) if asks else random_pairs(random, len(utility), 4)
        model.partial_fit(bids, pairs, outcomes=_outcomes(utility, pairs))
        if kendalltau(model.predict(bids), utility).statistic >= GOAL:
            return len(model.pairs_)


if __name__ == "__main__":
    run_parts(profiles, calibration, interactions, questions)
