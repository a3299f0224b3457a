import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.datasets import load_iris

import ranvier as rv
from ranvier.estimators.tabular.calibration import calibrated_head
from ranvier.metrics.thresholds import Thresholds
from tests.estimators.tabular.recipes import SMALL


@pytest.fixture
def fraud(customers):
    """A table, labels of which about 8% are "fraud", and each row's true chance of that."""

    def make(rows, seed=0):
        X, signal = customers(rows, seed)
        chance = expit(signal - 4.5)
        return X, np.where(np.random.default_rng(seed + 9).random(rows) < chance, "fraud", "ok"), chance

    return make


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_near_the_truth_and_keep_the_class_rates(fraud, class_weight):
    (X, y, _), (new, _, chance) = fraud(4000), fraud(4000, seed=1)
    model = rv.TabularClassifier(SMALL, class_weight=class_weight, random_state=0).fit(X, y)
    assert np.abs(model.predict_proba(new)[:, 0] - chance).mean() < 0.03
    assert model.oof_prediction_[:, 0].mean() == pytest.approx(np.mean(y == "fraud"), abs=0.002)


def test_class_weights_and_thresholds_find_more_of_a_rare_class(fraud):
    (X, y, _), (new, truth, _) = fraud(2000), fraud(2000, seed=1)

    def recall(**options):
        model = rv.TabularClassifier(SMALL, random_state=0, **options).fit(X, y)
        predicted = model.predict(new)
        chance = model.predict_proba(new)[:, model.classes_.tolist().index(model.positive_)]
        assert np.array_equal(predicted == model.positive_, chance > model.threshold_)
        return metrics.recall_score(truth, predicted, pos_label="fraud")

    assert recall() < recall(threshold="f1") < recall(threshold=0.05, positive="fraud")
    assert min(recall(class_weight="balanced"), recall(class_weight={"fraud": 12})) > 0.75


def test_out_of_fold_scores_are_those_of_scikit_learn(fraud):
    X, y, _ = fraud(600)
    weights = np.random.default_rng(0).random(600)
    model = rv.TabularClassifier(SMALL, positive="fraud", random_state=0).fit(X, y, weights)
    chance, truth = model.oof_prediction_[:, 0], y == "fraud"
    assert model.oof_scores_ == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, chance > 0.5, sample_weight=weights),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, chance > 0.5, sample_weight=weights),
            "log_loss": metrics.log_loss(truth, chance, sample_weight=weights),
            "brier": metrics.brier_score_loss(truth, chance, sample_weight=weights),
            "roc_auc": metrics.roc_auc_score(truth, chance, sample_weight=weights),
            "average_precision": metrics.average_precision_score(truth, chance, sample_weight=weights),
        }
    )


def test_thirty_rows_work_with_classes_of_two_rows_and_of_one():
    X, y = load_iris(return_X_y=True)
    rows = np.r_[:14, 50:63, 100:103]
    labels = np.append(y[rows[:-1]], 7)
    model = rv.TabularClassifier(SMALL, random_state=0).fit(X[rows], labels)
    assert model.classes_.tolist() == [0, 1, 2, 7]
    assert model.score(X[:100], y[:100]) > 0.9
    assert np.isnan(model.oof_prediction_[:, 0]).tolist() == [False] * 29 + [True]


def test_a_table_of_categories_alone_learns_their_interaction():
    X = pd.DataFrame({"a": list("xxyy") * 25, "b": list("pqpq") * 25})
    y = pd.Series([False, True, True, False] * 25)
    predicted = rv.TabularClassifier(SMALL, random_state=0).fit(X, y).predict(X)
    assert predicted.dtype == bool
    assert np.array_equal(predicted, y)


@pytest.mark.parametrize("classes", [[b"a", "é".encode(), b"\xff"], [-1, 2**63 + 1, 2**63 + 2], [0, 1, 10**400]])
def test_labels_of_any_bytes_or_size_come_back_as_they_were(classes):
    X, y = np.c_[np.arange(90) % 3, np.arange(90)], classes * 30
    assert rv.TabularClassifier(SMALL, random_state=0).fit(X, y).predict(X).tolist() == y


def test_calibration_undoes_a_known_distortion():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20_000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    distorted = 2 * logits + [1, 0, -1]
    head = calibrated_head(distorted, labels, np.ones(len(labels)), shifts=True)
    assert np.abs(head([distorted]) - softmax(logits, axis=1)).max() < 0.03


def test_a_threshold_set_after_fitting_takes_effect_and_is_saved(fraud, tmp_path):
    X, y, _ = fraud(500)
    model = rv.TabularClassifier("fast", random_state=0, positive="fraud").fit(X, y)
    chance = model.predict_proba(X)[:, model.classes_.tolist().index("fraud")]
    for threshold in (0, 1, 0.05):
        model.threshold_ = threshold
        assert np.array_equal(model.predict(X) == "fraud", chance > threshold)
    rv.save(model, tmp_path / "model.rvn")
    assert rv.load(tmp_path / "model.rvn").threshold_ == pytest.approx(0.05)
    for wrong, message in (("f1", "fit with threshold='f1'"), (1.5, "at most 1"), (None, "number")):
        with pytest.raises(ValueError, match=message):
            model.threshold_ = wrong
    with pytest.raises(ValueError, match="two classes"):
        rv.TabularClassifier(SMALL).fit(X, np.arange(500) % 3).threshold_ = 0.2


def test_a_bar_shows_progress_on_request(fraud, capsys):
    X, y, _ = fraud(300)
    rv.TabularClassifier(SMALL).fit(X, y, progress=False)
    assert not capsys.readouterr().err
    rv.TabularClassifier(SMALL).fit(X, y, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("goal", ["f1", "balanced_accuracy"])
def test_no_threshold_beats_the_tuned_one(goal):
    random = np.random.default_rng(0)
    chance = random.beta(1, 4, 120).round(2)
    truth, score = random.random(120) < chance, getattr(metrics, f"{goal}_score")
    tuned = Thresholds.of(truth, chance).best(goal)
    assert score(truth, chance > tuned) == max(score(truth, chance >= cut) for cut in np.unique(chance))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a"] * 6, {}, "only one class, 'a'"),
        (pd.Series([*"ababa", None], name="kind"), {}, r"y \('kind'\) is missing in 1 rows, first in row 5"),
        ([*"ababa", np.nan], {}, "y is missing"),
        ([0, 1, 0, 1, 0, np.nan], {}, "y is missing"),
        (np.array([0, 1, 0, 1, 0, "a"], object), {}, "mixes text"),
        (np.arange(6) / 4, {}, "TabularRegressor"),
        ([0, 1] * 2, {}, "each of X's 6 rows"),
        ([0, 1] * 3, {"positive": "yes"}, "positive='yes' is not one of the classes"),
        ([0, 1] * 3, {"threshold": 1.5}, "threshold must be"),
        ([0, 1, 2] * 2, {"threshold": 0.3}, "two classes"),
        ([0, 1] * 3, {"class_weight": {2: 1}}, "class_weight names 2"),
        ([0, 1] * 3, {"class_weight": "even"}, '"balanced"'),
        ([0, 1] * 3, {"quality": "good"}, "quality"),
        ([0, 1] * 3, {"categorical": ["zip"]}, "categorical has 'zip'"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        rv.TabularClassifier(**options).fit({"x": np.arange(6.0)}, y)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([1, "a"], {}, "mixes text with other labels"),
        ([1, b"a"], {}, "mixes text with other labels"),
        ([object(), object()], {}, "cannot be put in order"),
        ([0, 1], {"class_weight": pd.Series([1, 2])}, "class_weight must be"),
    ],
)
def test_labels_and_class_weights_of_the_wrong_type_are_explained(y, options, message):
    with pytest.raises(ValueError, match=message):
        rv.TabularClassifier(**options).fit(np.arange(8.0)[:, None], y * 4)


@pytest.mark.parametrize("seed", range(4))
def test_with_rare_positives_the_log_odds_do_not_plunge_at_the_end_of_a_column(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (3000, 3))
    model = rv.TabularClassifier("fast", random_state=0, n_jobs=1)
    model.fit(X, random.random(3000) < 1 / (1 + np.exp(3.3 + X[:, 0])))
    top = np.c_[np.ones(200), X[:200, 1:]]
    assert np.log(model.predict_proba(top)[:, 1]).mean() > -4.3 - 1.5
