"""Learn to order search results from graded queries.

python examples/search_ranking.py                     # simulated searches in a shop
python examples/search_ranking.py train.txt test.txt  # LETOR or SVMlight files, plain or gzipped
"""

import sys

import numpy as np

import ranvier as rv


def shop_searches(count, seed):
    """Twenty results for each search, graded 0 to 3. Whether a high price puts people off depends on the search."""
    random, qid = np.random.default_rng(seed), np.repeat(np.arange(count), 20)
    table = {
        "text_match": random.random(len(qid)),
        "intent": random.choice(["bargain", "gift", "replacement"], count)[qid],
        "price": random.lognormal(3.5, 0.8, len(qid)).round(2),
        "rating": np.where(random.random(len(qid)) < 0.2, np.nan, random.uniform(2, 5, len(qid)).round(1)),
        "in_stock": random.random(len(qid)) < 0.9,
    }
    thrift = np.select([table["intent"] == "bargain", table["intent"] == "gift"], [1.0, -0.4], 0.2)
    merit = 2.5 * table["text_match"] - thrift * (np.log(table["price"]) - 3.5) + table["in_stock"]
    merit += 0.5 * np.nan_to_num(table["rating"] - 3.5) + random.normal(0, 0.4, len(qid))
    return table, np.digitize(merit, [2.5, 3.3, 4.0]), qid


def main(paths):
    if paths:
        train = rv.read_letor(paths[0])
        test = rv.read_letor(paths[1], n_features=train.X.shape[1], first_index=train.first_index)
    else:
        train, test = shop_searches(400, seed=0), shop_searches(200, seed=1)

    X, y, qid = train
    model = rv.TabularRanker(random_state=0).fit(X, y, qid=qid)

    X, y, qid = test
    print(f"{'':12}{'NDCG@10':>8}{'MAP':>8}{'MRR':>8}")
    for name, scores in {"Random order": np.zeros(len(y)), "Ranvier": model.predict(X)}.items():
        ndcg, precision = (rv.metrics.ndcg(y, scores, qid, k=10), rv.metrics.mean_average_precision(y, scores, qid))
        print(f"{name:12}{ndcg:8.3f}{precision:8.3f}{rv.metrics.mean_reciprocal_rank(y, scores, qid):8.3f}")
    print("\nThe columns that matter most:")
    for index in np.argsort(-model.feature_importances_)[:5]:
        print(f"  {model.columns_[index].name:12}{model.feature_importances_[index]:5.0%}")


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    main(sys.argv[1:])
