"""A negotiator that learns its own utility: from a partial order of bids, and then from a few questions.

    python examples/negotiator.py                            # the tenant of examples/tenant.json
    python examples/negotiator.py partial.json utility.json  # GeniusWeb profiles, of either kind or both

A partial ordering gives the first comparisons. A utility stands in for the person who answers questions,
and ranks a few random bids if there is no ordering. With no utility, the questions are only printed.
"""

import argparse
from pathlib import Path

import numpy as np
from geniusweb import read_profile
from scipy.stats import kendalltau

import ranvier as rv

RANKED_AT_FIRST, SAMPLE, PIECE, BEST = 8, 20_000, 200_000, 5


def main(paths, questions):
    profiles = [read_profile(path) for path in paths]
    ordering = next((profile for profile in profiles if not profile.utilities), None)
    person = next((profile for profile in profiles if profile.utilities), None)
    space, random, model = profiles[0], np.random.default_rng(0), rv.PreferenceModel(random_state=0)
    bids = space.bids_at(random.choice(space.size, min(space.size, SAMPLE), replace=False))
    print(f"{space.size:,} possible bids over {len(space.issues)} issues.")

    if ordering:
        model.fit(ordering.bids, ordering.better)
    else:
        model.fit(bids, rankings=[np.argsort(-person.utility(bids)[:RANKED_AT_FIRST])])

    if person:
        utility = person.utility(bids)
        print(f"From the partial order, Kendall's tau is {kendalltau(model.predict(bids), utility).statistic:.2f}.")
        for _ in range(questions):
            ((first, second),) = pair = model.suggest(bids)
            model.partial_fit(bids, pair, outcomes=[(np.sign(utility[first] - utility[second]) + 1) / 2])
        print(f"After {questions} questions it is {kendalltau(model.predict(bids), utility).statistic:.2f}.")
    else:
        print("Worth asking:")
        for first, second in model.suggest(bids, 3):
            print(f"  {describe(bids, first)}\n    or {describe(bids, second)}?")

    pieces = np.array_split(np.arange(space.size), -(-space.size // PIECE))
    ranking = np.argsort(-np.concatenate([model.predict(space.bids_at(piece)) for piece in pieces]))
    best = space.bids_at(ranking[:BEST])
    print("The best bids of all:")
    for rank in range(len(ranking[:BEST])):
        truth = f" (true utility {person.utility(best)[rank]:.3f})" if person else ""
        print(f"  {rank + 1}. {describe(best, rank)}{truth}")


def describe(bids, row):
    return ", ".join(f"{issue}: {values[row]}" for issue, values in bids.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("profiles", nargs="*", default=[Path(__file__).with_name("tenant.json")])
    parser.add_argument("--questions", type=int, default=40)
    arguments = parser.parse_args()
    main(arguments.profiles, arguments.questions)
