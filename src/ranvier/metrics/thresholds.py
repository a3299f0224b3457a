"""What each threshold on a score would flag."""

from typing import NamedTuple, Self

import numpy as np

from ranvier.arrays import Array, Floats

#: The scores by which a threshold can be tuned.
GOALS = ("f1", "balanced_accuracy")


class Thresholds(NamedTuple):
    """The distinct scores, falling. Entry k of the rest is for flagging the top k of them, so the first is for none."""

    scores: Floats
    #: The weight of the flagged rows, and of the positive ones among them.
    flagged: Floats
    found: Floats

    @classmethod
    def of(cls, is_positive: Array, scores: Floats, weights: Floats | None = None) -> Self:
        order, weights = np.argsort(-scores), np.ones(len(scores)) if weights is None else weights
        ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
        flagged, found = (np.append(0, np.cumsum(each[order])[ends]) for each in (weights, weights * is_positive))
        return cls(scores[order[ends]], flagged, found)

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.found[-1] < self.flagged[-1])

    @property
    def recall(self) -> Floats:
        return np.asarray(self.found / self.found[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return np.asarray((self.flagged - self.found) / (self.flagged[-1] - self.found[-1]))

    @property
    def precision(self) -> Floats:
        """NaN where nothing is flagged."""
        return self.found / np.where(self.flagged > 0, self.flagged, np.nan)

    @property
    def f1(self) -> Floats:
        return np.asarray(2 * self.found / (self.flagged + self.found[-1]))

    def areas(self) -> tuple[float, float]:
        """ROC AUC and average precision. scikit-learn's checks would take seconds over thousands of classes."""
        recall = self.recall
        average_precision = np.nansum(np.diff(recall) * self.precision[1:])
        return float(np.trapezoid(recall, self.false_positive_rate)), float(average_precision)

    def place(self, threshold: float) -> int:
        """The entry for flagging the scores above this."""
        return int(np.count_nonzero(self.scores > threshold))

    def best(self, goal: str) -> float:
        """The threshold on probabilities that is best by one of `GOALS`, halfway between two of them."""
        if not self.has_both_classes:
            return 0.5
        merit = self.f1 if goal == "f1" else self.recall - self.false_positive_rate
        last = int(merit[1:].argmax())
        return float(np.append(self.scores, 0)[last : last + 2].mean())

    def rounded(self, threshold: float) -> float:
        """The threshold in the fewest digits, from two, that flag within 2% of as many rows."""
        wanted = self.flagged[self.place(threshold)]
        candidates = (float(f"{threshold:.{digits}g}") for digits in range(2, 18))
        return next(each for each in candidates if abs(self.flagged[self.place(each)] - wanted) <= 0.02 * wanted)
