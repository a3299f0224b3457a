import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from ranvier import metrics
from ranvier.metrics import Judgements, Queries

ALL = [metrics.ndcg, metrics.mean_average_precision, metrics.mean_reciprocal_rank, metrics.pairwise_accuracy]


def by_enumeration(labels, scores, k):
    """Each metric from its definition, averaged over every order that the scores allow."""
    if max(labels) == 0:
        return [np.nan] * 3
    found = []
    discount = 1 / np.log2(np.arange(len(labels)) + 2)[:k]
    for order in itertools.permutations(range(len(labels))):
        if (np.diff(scores[list(order)]) <= 0).all():
            top = labels[list(order)][:k]
            hits = np.flatnonzero(top > 0) + 1
            found.append([
                (2.0**top - 1) @ discount / ((2.0 ** np.sort(labels)[::-1][:k] - 1) @ discount),
                np.sum(np.arange(1, len(hits) + 1) / hits) / min(np.sum(labels > 0), len(top)),
                1 / hits[0] if len(hits) else 0,
            ])  # fmt: skip
    return np.mean(found, axis=0)


def by_pairs(labels, scores):
    pairs = [(a, b) for a, b in itertools.permutations(range(len(labels)), 2) if labels[a] > labels[b]]
    return np.mean([(np.sign(scores[a] - scores[b]) + 1) / 2 for a, b in pairs]) if pairs else np.nan


query = st.lists(st.tuples(st.sampled_from([0, 0, 0.5, 1, 2, 3, 7]), st.integers(0, 2)), min_size=1, max_size=5)


@given(st.lists(query, min_size=1, max_size=5), st.sampled_from([None, 1, 2, 4]), st.integers(0, 99))
def test_every_metric_is_the_mean_over_the_orders_of_ties(queries, k, seed):
    rows = np.array([(number, *row) for number, rows in enumerate(queries) for row in rows], float)
    qid, y, scores = np.random.default_rng(seed).permutation(rows).T
    judged = Judgements(y, qid, k=k)
    parts = [(y[qid == key], scores[qid == key]) for key in judged.queries.ids]
    found = [judged.ndcg(scores), judged.average_precision(scores), judged.reciprocal_rank(scores)]
    np.testing.assert_allclose(np.transpose(found), [by_enumeration(*part, k) for part in parts], atol=1e-12)
    np.testing.assert_allclose(judged.pairwise_accuracy(scores), [by_pairs(*part) for part in parts])


@pytest.mark.parametrize("k", [None, 1, 10])
@pytest.mark.parametrize("gain", ["exponential", "linear"])
def test_ndcg_agrees_with_scikit_learn(k, gain):
    rng = np.random.default_rng(0)
    y, scores = rng.poisson(0.15, (60, 15)), rng.normal(size=(60, 15)).round(1)
    weights, qid = rng.random(60), np.repeat(np.arange(60), 15)
    expected = ndcg_score(2**y - 1 if gain == "exponential" else y, scores, k=k, sample_weight=weights)
    found = metrics.ndcg(y.ravel(), scores.ravel(), qid, k=k, gain=gain, empty="zero", weights=weights)
    assert found == pytest.approx(expected)


def test_one_long_query_agrees_with_average_precision_and_roc_auc():
    rng = np.random.default_rng(0)
    y, qid = rng.integers(0, 2, 200_000), np.zeros(200_000)
    scores = y + rng.normal(size=len(y))
    assert metrics.mean_average_precision(y, scores, qid) == pytest.approx(average_precision_score(y, scores))
    assert metrics.pairwise_accuracy(y, scores.round(), qid) == pytest.approx(roc_auc_score(y, scores.round()))


@pytest.mark.parametrize("y", [[1, 0, 0], [0, 1, 0], [0, 0, 1]])
def test_equal_scores_give_one_ndcg_in_every_row_order(y):
    assert metrics.ndcg(y, [0, 0, 0], ["q"] * 3) == pytest.approx(0.710, abs=5e-4)


@pytest.mark.parametrize("metric", ALL[:3])
@pytest.mark.parametrize(("empty", "expected"), [("skip", 1), ("zero", 2 / 3), ("one", 1)])
def test_a_query_with_nothing_relevant_follows_the_chosen_rule(metric, empty, expected):
    assert metric([1, 0, 0, 2, 0], [0, 0, 1, 1, 0], list("abbcc"), empty=empty) == pytest.approx(expected)


@pytest.mark.parametrize("y", [[0, 40, 200], [0, 4000, 1e300], [0, 0.2, 0.7], [0, 1e-20, 3e-20]])
def test_huge_and_fractional_labels_work(y):
    assert metrics.ndcg(y, [0, 1, 2], [0, 0, 0]) == 1
    assert 0.5 <= metrics.ndcg(y, [2, 1, 0], [0, 0, 0]) < 0.6


def test_only_ndcg_refuses_negative_labels():
    with pytest.raises(ValueError, match="row 0 is -1"):
        metrics.ndcg([-1, 1], [0, 1], [0, 0])
    assert [metric([-1, 1], [0, 1], [0, 0]) for metric in ALL[1:]] == [1, 1, 1]


@pytest.mark.parametrize(
    "qid",
    [
        [1, "1", 1],
        [(2, "a"), (1, "b"), (2, "a")],
        np.array(["z", "a", "z"]),
        pd.Series(["z", "a", "z"], dtype="category"),
        np.array(["2024-05-02", "2024-05-01", "2024-05-02"], "datetime64[D]"),
        np.array([2**63 + 1, 2**63, 2**63 + 1], np.uint64),
    ],
)
def test_query_ids_of_any_type_are_numbered_by_first_appearance(qid):
    queries = Queries(qid)
    assert queries.codes.tolist() == [0, 1, 0]
    assert (queries.order.tolist(), queries.offsets.tolist()) == ([0, 2, 1], [0, 2, 3])
    assert list(queries.ids) == list(qid)[:2]


@pytest.mark.parametrize(
    "weights", [[3, 1], [3, 1, 3, 1], {"a": 1, "b": 3}, pd.Series({"a": 1, "b": 3}), pd.Series([3, 1])]
)
def test_weights_come_per_query_per_row_or_by_id(weights):
    assert metrics.pairwise_accuracy([1, 1, 0, 0], [1, 0, 0, 1], list("baba"), weights=weights) == 0.75


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qid": ["a", None, "a"]}, "missing in row 1"),
        ({"qid": np.array([1, 1, np.nan])}, "missing in row 2"),
        ({"qid": pd.array(["a", pd.NA, "a"], "string")}, "missing in row 1"),
        ({"qid": []}, "one query id per row"),
        ({"scores": [0, np.nan, 1]}, "scores must be finite, but row 1"),
        ({"y": [0, 1]}, "each of the 3 rows"),
        ({"y": [0, 0, 0]}, "no query to score"),
        ({"y": [0, 1, 10**400]}, "y must be .* too large"),
        ({"k": 0}, "k must be"),
        ({"gain": "square"}, "gain must be"),
        ({"empty": "drop"}, "empty must be"),
        ({"weights": [1, 2, 1]}, "query 'a' differ in weight"),
        ({"weights": [-1]}, "not negative"),
        ({"weights": [1, 1]}, "one weight per query"),
        ({"weights": {"b": 1}}, "no entry for query 'a'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        metrics.ndcg(**{"y": [0, 1, 2], "scores": [0, 1, 2], "qid": list("aaa")} | change)


@pytest.mark.parametrize("qid", [[1, 1, 0], pd.to_datetime([1, 1, 0]), [(1, "a"), (1, "a"), (0, "a")]])
def test_weights_from_groupby_go_to_their_own_queries(qid):
    frame = pd.DataFrame({"qid": qid, "weight": [3, 3, 1]})
    assert Queries(frame[["qid"]]).weights(frame.groupby("qid")["weight"].first()).tolist() == [3, 1]
