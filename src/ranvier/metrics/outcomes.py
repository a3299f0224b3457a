"""Predictions beside the truth, and the scores that follow. Those with scikit-learn's names have its definitions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.metrics.ranking import Judgements
from ranvier.metrics.thresholds import Thresholds
from ranvier.nn.losses import Loss


@dataclass(frozen=True)
class RegressionOutcome:
    """`actual` and `predicted` have a column for each target, whose mean in training is `usual`.

    With an exposure, `usual` has a row for each row. A `loss` with a log link adds its mean deviance to the scores.
    """

    actual: Floats
    predicted: Floats
    usual: Floats
    weights: Floats | None = None
    loss: Loss | None = None

    baseline_name = "always the mean"

    def scores(self) -> dict[str, Any]:
        """Each has one value for each target."""
        actual, weights = self.actual, self.weights
        rmse = root_mean_square(actual - self.predicted, weights)
        spread = root_mean_square(actual - np.average(actual, axis=0, weights=weights), weights)
        unexplained = np.divide(rmse, spread, out=np.sign(rmse), where=np.ptp(actual, axis=0) > 0) ** 2
        mae = np.average(np.abs(actual - self.predicted), axis=0, weights=weights)
        scores = {"rmse": rmse, "mae": mae, "r2": 1 - unexplained}
        if self.loss is not None and self.loss.link is not None:
            each = deviance(self.loss, actual, self.predicted)
            scores[f"{type(self.loss).__name__.lower()}_deviance"] = np.average(each, axis=0, weights=weights)
        return scores

    def baseline(self) -> dict[str, Any]:
        return replace(self, predicted=np.broadcast_to(self.usual, self.actual.shape)).scores()


@dataclass(frozen=True)
class ClassificationOutcome:
    """Classes are places among the columns of `probabilities`, and `usual` holds their shares in training."""

    actual: Indices
    predicted: Indices
    probabilities: Floats
    usual: Floats
    positive: int | None
    weights: Floats | None = None

    baseline_name = "always the commonest class"

    def scores(self, by_class: bool = True) -> dict[str, Any]:
        """With more than two classes, `by_class` adds means of one class against the rest. NaN is undefined."""
        actual, count = self.actual, len(self.usual)
        weights = np.ones(len(actual)) if self.weights is None else self.weights
        present, right = (np.bincount(actual, each, count) for each in (weights, weights * (self.predicted == actual)))
        recall = right / np.where(present, present, np.nan)
        given = self.probabilities[np.arange(len(actual)), actual]
        scores = {
            "accuracy": right.sum() / present.sum(),
            "balanced_accuracy": np.nanmean(recall),
            "log_loss": np.average(-np.log(given.clip(np.finfo(float).eps)), weights=weights),
            "brier": brier_score(self.probabilities, actual, weights),
        }
        judged = range(count * by_class) if self.positive is None else [self.positive]
        judged = [code for code in judged if 0 < present[code] < present.sum()]
        areas = [Thresholds.of(actual == code, self.probabilities[:, code], weights).areas() for code in judged]
        scores["roc_auc"], scores["average_precision"] = np.mean(areas, axis=0) if areas else (np.nan, np.nan)
        if by_class and self.positive is not None:
            scores["precision"] = right[self.positive] / (weights[self.predicted == self.positive].sum() or np.nan)
        return scores | ({"recall": recall} if by_class else {})

    def thresholds(self) -> Thresholds:
        """Of two classes."""
        return Thresholds.of(self.actual == self.positive, self.probabilities[:, self.positive], self.weights)

    def baseline(self) -> dict[str, Any]:
        commonest, shares = np.full(len(self.actual), self.usual.argmax()), self.usual
        return replace(
            self, predicted=commonest, probabilities=np.broadcast_to(shares, self.probabilities.shape)
        ).scores()


@dataclass(frozen=True)
class RankingOutcome:
    """Queries with nothing relevant are left out of the scores."""

    actual: Floats
    predicted: Floats
    queries: Array

    baseline_name = "a random order"

    def scores(self) -> dict[str, Any]:
        top = Judgements(self.actual, self.queries, k=10)
        whole = Judgements(self.actual, top.queries)
        metrics = {"ndcg@10": top.ndcg, "map": whole.average_precision, "mrr": whole.reciprocal_rank}
        values = {name: metric(self.predicted) for name, metric in metrics.items()}
        values["pairwise_accuracy"] = whole.pairwise_accuracy(self.predicted)
        return {name: np.nan if np.isnan(each).all() else whole.mean(each) for name, each in values.items()}

    def baseline(self) -> dict[str, Any]:
        return replace(self, predicted=np.zeros(len(self.actual))).scores()


Outcome = RegressionOutcome | ClassificationOutcome | RankingOutcome


def root_mean_square(values: Floats, weights: Floats | None) -> Floats:
    """For each column, and without overflow."""
    largest = np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    result: Floats = largest * np.sqrt(np.average((values / largest) ** 2, axis=0, weights=weights))
    return result


def deviance(loss: Loss, actual: Floats, predicted: Floats) -> Floats:
    """Each value's Poisson, gamma or Tweedie deviance. It is NaN for a target that the loss cannot take."""
    half = loss.of_arrays(np.log(np.maximum(predicted, np.finfo(float).tiny)), actual)
    return np.where(actual < 0, np.nan, 2 * half)


def brier_score(probabilities: Floats, labels: Indices, weights: Floats) -> float:
    """The squared error summed over the classes; for two classes, that of one of them."""
    errors = np.vecdot(probabilities, probabilities) - 2 * probabilities[np.arange(len(labels)), labels] + 1
    return float(np.average(errors, weights=weights)) / (2 if probabilities.shape[1] == 2 else 1)
