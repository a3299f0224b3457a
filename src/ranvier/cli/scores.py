"""Predictions beside the truth, and the scores that follow from them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.metrics import Judgements

Scores = dict[str, Any]

TITLES = {
    "rmse": "RMSE",
    "mae": "Mean absolute error",
    "r2": "R²",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "ndcg@10": "NDCG@10",
    "map": "MAP",
    "mrr": "MRR",
    "pairwise_accuracy": "Pairwise accuracy",
}
LOWER_IS_BETTER = ("rmse", "mae", "log_loss")


@dataclass(frozen=True)
class Values:
    """A regression's outcome. `actual` and `predicted` have a column per target; `usual` is its mean."""

    names: list[str]
    actual: NDArray[np.float64]
    predicted: NDArray[np.float64]
    usual: NDArray[np.float64]

    baseline_name = "always the mean"

    def scores(self) -> Scores:
        errors = self.predicted - self.actual
        # Dividing first keeps the squares of huge and tiny values in range.
        scale = np.abs(self.actual).max(axis=0)
        scale[scale == 0] = 1
        squared, spread = np.mean((errors / scale) ** 2, axis=0), (self.actual / scale).var(axis=0)
        explained = 1 - squared / np.where(spread > 0, spread, np.nan)
        scores = {"rmse": np.sqrt(squared) * scale, "mae": np.abs(errors).mean(axis=0), "r2": explained}
        if len(self.names) == 1:
            return {name: _plain(values[0]) for name, values in scores.items()}
        return {name: dict(zip(self.names, map(_plain, values), strict=True)) for name, values in scores.items()}

    def baseline(self) -> Scores:
        usual = np.broadcast_to(self.usual, self.actual.shape)
        return Values(self.names, self.actual, usual, self.usual).scores()


@dataclass(frozen=True)
class Classes:
    """A classification's outcome. Classes are places in `names`; `usual` holds their training shares."""

    names: list[str]
    actual: NDArray[np.intp]
    predicted: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    usual: NDArray[np.float64]
    positive: int | None

    baseline_name = "always the commonest class"

    def confusion(self) -> NDArray[np.intp]:
        """How many rows of each actual class (down) got each prediction (across)."""
        count = len(self.names)
        return np.bincount(self.actual * count + self.predicted, minlength=count * count).reshape(count, count)

    def scores(self) -> Scores:
        from sklearn.metrics import average_precision_score, roc_auc_score

        confusion = self.confusion()
        right, present, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        recall = right / np.where(present, present, np.nan)
        given = self.probabilities[np.arange(len(self.actual)), self.actual]
        scores: Scores = {
            "accuracy": _plain(right.sum() / present.sum()),
            "balanced_accuracy": _plain(np.nanmean(recall)),
            "log_loss": _plain(-np.log(given.clip(1e-15)).mean()),
        }
        # With more than two classes: the mean, over classes, of one against the rest.
        judged = range(len(self.names)) if self.positive is None else [self.positive]
        judged = [code for code in judged if 0 < present[code] < present.sum()]
        for name, score in (("roc_auc", roc_auc_score), ("average_precision", average_precision_score)):
            values = [score(self.actual == code, self.probabilities[:, code]) for code in judged]
            scores[name] = _plain(np.mean(values)) if values else None
        if (code := self.positive) is not None:
            scores["precision"] = _plain(right[code] / called[code]) if called[code] else None
        return scores | {"recall": dict(zip(self.names, map(_plain, recall), strict=True))}

    def baseline(self) -> Scores:
        commonest = np.full(len(self.actual), self.usual.argmax())
        shares = np.broadcast_to(self.usual, self.probabilities.shape)
        return Classes(self.names, self.actual, commonest, shares, self.usual, self.positive).scores()


@dataclass(frozen=True)
class Rankings:
    """A ranking's outcome. Queries with nothing relevant are left out of its scores."""

    actual: NDArray[np.float64]
    predicted: NDArray[np.float64]
    queries: NDArray[Any]

    baseline_name = "a random order"

    def scores(self) -> Scores:
        top = Judgements(self.actual, self.queries, k=10)
        whole = Judgements(self.actual, top.queries)
        metrics = {
            "ndcg@10": top.ndcg,
            "map": whole.average_precision,
            "mrr": whole.reciprocal_rank,
            "pairwise_accuracy": whole.pairwise_accuracy,
        }
        values = {name: metric(self.predicted) for name, metric in metrics.items()}
        return {name: None if np.isnan(each).all() else whole.mean(each) for name, each in values.items()}

    def baseline(self) -> Scores:
        return Rankings(self.actual, np.zeros(len(self.actual)), self.queries).scores()


Outcome = Values | Classes | Rankings


def score_rows(scores: Scores, baseline: Scores) -> list[tuple[str, str, str, str]]:
    """Each score's title, value, baseline and better direction, as text."""
    rows = []
    for name, value in scores.items():
        better = "lower" if name in LOWER_IS_BETTER else "higher"
        figure = partial(_figure, any_scale=name in ("rmse", "mae"))
        if isinstance(value, dict):
            rows += [
                (f"{TITLES[name]}: {key}", figure(value[key]), figure(baseline[name][key]), better) for key in value
            ]
        else:
            rows.append((TITLES[name], figure(value), figure(baseline[name]), better))
    return rows


def _figure(value: float | None, any_scale: bool) -> str:
    """A number to about four digits. Only a score in the target's units is of interest when it is tiny."""
    if value is None:
        return "n/a"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    tiny = any_scale and 0 < abs(value) < 0.1
    return f"{value:z.4f}" if abs(value) < 10 and not tiny else f"{value:#.4g}"


def _plain(value: Any) -> float | None:
    return float(value) + 0.0 if np.isfinite(value) else None
