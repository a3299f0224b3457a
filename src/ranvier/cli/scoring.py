"""A model's scores beside the baseline's, for `train` and `evaluate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.cli.model import Model
from ranvier.cli.summary import Summary
from ranvier.data.remarks import shown
from ranvier.estimators.tabular.fitted import FittedRegressor
from ranvier.metrics.outcomes import ClassificationOutcome, Outcome, RankingOutcome, RegressionOutcome
from ranvier.metrics.thresholds import Thresholds


def score(
    model: Model,
    actual: Sequence[Array],
    scores: Floats,
    weights: Floats | None = None,
    exposures: Floats | None = None,
) -> Outcome:
    """Put the scores of predictions into the summary. `actual` has each target's values, and then any queries."""
    summary, usual, names = model.summary, model.origin.usual, model.summary.target
    outcome: Outcome
    if summary.task == "ranking":
        outcome = RankingOutcome(actual[0], scores.ravel(), actual[-1])
    elif summary.classes is None:
        truth = np.column_stack(actual[: len(names)])
        mean = np.array(usual) if usual else truth.mean(axis=0)
        if exposures is not None:  # the baseline is one rate for all rows
            mean = exposures[:, None] * model.predictor.head(np.zeros(scores.shape[1]))
        loss = model.predictor.loss if isinstance(model.predictor, FittedRegressor) else None
        outcome = RegressionOutcome(truth, scores, mean, weights, loss)
    else:
        # A class that the model never saw gets a place after the others, and a probability of 0.
        places = {name: place for place, name in enumerate(summary.classes)}
        codes = np.array([places.setdefault(label, len(places)) for label in actual[0].tolist()])
        names, unseen = list(places), len(places) - len(summary.classes)
        if unseen > max(100, len(summary.classes)):
            raise ValueError(f"The target has {unseen:,} classes that the model never saw. Check --target.")
        shares = np.pad(usual, (0, unseen)) if usual else np.bincount(codes, minlength=len(places)) / len(codes)
        positive = None if summary.positive is None else places[summary.positive]
        padded = np.pad(scores, ((0, 0), (0, unseen))) if unseen else scores
        outcome = ClassificationOutcome(codes, model.decide(scores), padded, shares, positive, weights)
        if positive is not None and positive not in outcome.predicted and positive in codes:
            summary.notes.append(_nobody_is_flagged(outcome.thresholds(), names[positive]))
    _record(summary, outcome, names)
    return outcome


def _record(summary: Summary, outcome: Outcome, names: list[str]) -> None:
    """`names` are those of the targets or the classes, for the scores that have a value for each."""

    def plain(value: Any) -> Any:
        if np.size(value) > 1:
            return dict(zip(names, map(plain, value), strict=True))
        return float(np.sum(value)) + 0.0 if np.isfinite(value) else None

    summary.metrics, summary.baseline = (
        {name: plain(value) for name, value in scores.items() if name != "brier"}
        for scores in (outcome.scores(), outcome.baseline())
    )
    summary.scored_rows, summary.baseline_name = len(outcome.actual), outcome.baseline_name


def _nobody_is_flagged(cuts: Thresholds, positive: str) -> str:
    note = f"The threshold flags nobody: no row is predicted to be {shown(positive)}"
    if not cuts.has_both_classes or not (place := cuts.place(better := cuts.rounded(cuts.best("f1")))):
        return note
    return (
        f"{note}. --threshold {better} would flag {cuts.flagged[place] / cuts.flagged[-1]:.1%} of the rows, "
        f"with a precision of {cuts.precision[place]:.0%} and a recall of {cuts.recall[place]:.0%}"
    )
