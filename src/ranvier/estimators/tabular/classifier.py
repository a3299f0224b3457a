"""Learning classes from a table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from ranvier.arguments import check_number
from ranvier.arrays import Array, Floats, Indices
from ranvier.data.cells import Cells, as_text, fold, is_null
from ranvier.data.inference import Hints
from ranvier.data.reading import Column
from ranvier.data.remarks import warn
from ranvier.data.table import exact_array
from ranvier.data.targets import doubtful_labels
from ranvier.estimators.tabular.calibration import calibrated_head
from ranvier.estimators.tabular.constraints import Constraints
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.fitted import Fitted, FittedClassifier
from ranvier.estimators.tabular.labelled import Labelled, training_weights
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.supervised import SupervisedLearner, Targets
from ranvier.ir import ops
from ranvier.ir.expr import Expr
from ranvier.metrics.outcomes import ClassificationOutcome, brier_score
from ranvier.metrics.thresholds import GOALS, Thresholds

MOST_CLASSES = 10_000


class ClassifierLearner(SupervisedLearner):
    """The parameters and the `fit` of `TabularClassifier`."""

    def __init__(
        self,
        quality: str = "default",
        *,
        time_limit: float | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        threshold: float | str | None = None,
        positive: Any = None,
        monotone: Mapping[Any, int] | None = None,
        warm_start: bool = False,
        categorical: Any = None,
        column_types: Any = None,
        missing_values: Any = None,
        hidden_layer_sizes: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__(
            quality, time_limit=time_limit, categorical=categorical, column_types=column_types,
            missing_values=missing_values, hidden_layer_sizes=hidden_layer_sizes, random_state=random_state,
            n_jobs=n_jobs, n_threads=n_threads,
        )  # fmt: skip
        self.class_weight, self.threshold, self.positive = class_weight, threshold, positive
        self.monotone, self.warm_start = monotone, warm_start

    def _read_y(self, data: Labelled, columns: tuple[Column, ...], title: str) -> tuple[Array, Array]:
        labels, markers = data.y, columns[0].folded_markers - {""}
        is_missing = labels != labels if labels.dtype != object else np.array([*map(is_null, labels)])
        if markers:
            cells = Cells.of_objects(labels.tolist())
            is_missing |= cells.spread(np.array([fold(as_text(label)) in markers for label in cells.objects]))
        present = labels[~is_missing] if is_missing.any() else labels
        if labels.dtype == object and len({isinstance(label, str | bytes) for label in present}) > 1:
            raise ValueError(f"{title} mixes text with other labels. Give them all one type.")
        if labels.dtype == object and len(present) and not isinstance(present[0], str) and not np.ndim(present[0]):
            labels = exact_array(np.where(is_missing, present[:1], labels).tolist())
        present = labels[~is_missing]
        if labels.dtype.kind == "f" and not np.all(np.isfinite(present) & (present == np.round(present))):
            raise ValueError(
                f"Unknown label type: {title} is continuous or infinite. Use TabularRegressor to predict a "
                "quantity, or turn the labels into text."
            )
        return labels, is_missing

    def _screened(
        self, data: Labelled, columns: tuple[Column, ...], hints: Hints, training: Labelled | None = None
    ) -> Labelled:
        warn(doubtful_labels(columns[0], _classes_of(data.y)[0].tolist()))
        return data

    def _targets(self, data: Labelled, validation: Labelled | None, earlier: Any, hints: Hints) -> Targets:
        targets = _Classes(data, validation, self.threshold, earlier.classes if earlier else None)
        classes = targets.classes.tolist()
        if self.positive is not None and self.positive not in classes:
            raise ValueError(f"positive={self.positive!r} is not one of the classes, {classes!r:.200}.")
        if self.threshold is not None:
            if len(classes) > 2 or self.class_weight is not None:
                raise ValueError("threshold is for two classes and no class_weight. Use class_weight alone.")
            if self.threshold not in GOALS:
                check_number(f"Unless it is one of {GOALS}, threshold", self.threshold, above=0, below=1)
        targets.class_weights = self._class_weights(classes, targets.rates)
        rarer = int(self.threshold not in GOALS or targets.rates[1] <= targets.rates[0])
        rarer = earlier.positive_index if earlier else rarer
        targets.positive = rarer if self.positive is None else classes.index(self.positive)
        if constraints := Constraints.of(self.monotone, data.table.names, (-1, 1) if targets.positive else (1, -1)):
            if len(classes) > 2:
                raise ValueError(f"monotone is for a quantity or two classes, but y has {len(classes)} classes.")
            targets.task = replace(targets.task, constraints=constraints)
        return targets

    def _class_weights(self, classes: list[Any], rates: Floats) -> Floats:
        given = {} if self.class_weight is None else self.class_weight
        if isinstance(given, str) and given == "balanced":
            return 1 / (len(classes) * rates)
        if not isinstance(given, Mapping):
            raise ValueError(f'class_weight must be "balanced" or a mapping from class to weight, not {given!r}.')
        if unknown := [label for label in given if label not in classes]:
            raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {classes!r:.200}.")
        weights = [check_number(f"class_weight[{c!r}]", given.get(c, 1), at_least=0) for c in classes]
        if not any(weights):
            raise ValueError("class_weight is zero for every class.")
        return np.array(weights)


class _Classes(Targets):
    class_weights: Floats
    positive: int

    def __init__(
        self, data: Labelled, validation: Labelled | None, threshold: float | str | None, known: Array | None
    ) -> None:
        (self.classes, labels), self.threshold = _classes_of(data.y), threshold
        if known is not None:
            self.classes, labels = known, _places(self.classes, known, "y", "the fitted model")[labels]
        if len(self.classes) == 1:
            raise ValueError(f"y has only one class, {self.classes.tolist()[0]!r}. A classifier needs two or more.")
        if len(self.classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes):,} classes; the limit is {MOST_CLASSES:,}. "
                "Use TabularRegressor to predict a quantity."
            )
        self.weights = training_weights(data, validation)
        self.rates: Floats = np.bincount(labels, self.weights[: len(labels)], len(self.classes)) / len(labels)
        self.rates[self.rates == 0] = 0.5 / len(labels)  # the rows of a warm start may lack a class
        if validation is not None:
            labels = np.append(labels, _places(validation.y, self.classes, "The validation y", "the training y"))
        self.strata, self.rarity = labels, float(self.rates.min()) * len(self.rates)
        scorer = partial(_scorer, labels, self.weights)
        start = np.log(np.maximum(self.rates, 1e-9))
        self.task = Task(_log_loss, labels, start, scorer, self.fit_options, least_squares="classes")

    def finish(
        self, parts: dict[str, Any], rows: Indices, outputs: Floats, is_fair: bool, ensemble: Ensemble, deadline: float
    ) -> tuple[Fitted, Floats, dict[str, float], float]:
        labels, weights, positive, threshold = self.strata[rows], self.weights[rows], self.positive, self.threshold
        # Only a fair sample has the class rates that the model should keep.
        head = calibrated_head(outputs, labels, weights, is_fair, deadline)
        probabilities: Floats = head(outputs)
        fitted = FittedClassifier(
            **parts, head=head, classes=self.classes, decision_weights=self.class_weights, positive_index=positive
        )
        if isinstance(threshold, str):
            threshold = Thresholds.of(labels == positive, probabilities[:, positive], weights).best(threshold)
        if threshold is not None:
            fitted = fitted.with_threshold(threshold)
        binary = positive if len(self.classes) == 2 else None
        outcome = ClassificationOutcome(
            labels, fitted.decide(probabilities), probabilities, self.rates, binary, weights
        )
        scores = {name: float(score) for name, score in outcome.scores(by_class=False).items() if not np.isnan(score)}
        # A rare class leaves the log loss little to gain, so two classes are judged by their order.
        trivial = np.average(-np.log(self.rates[labels]), weights=weights)
        skill = 2 * scores["roc_auc"] - 1 if "roc_auc" in scores else 1 - (scores["log_loss"] / trivial) ** 2
        return fitted, probabilities, scores, skill


def _places(labels: Array, classes: Array, title: str, owner: str) -> Indices:
    places = {label: place for place, label in enumerate(classes.tolist())}
    if unknown := set(labels.tolist()) - set(places):
        raise ValueError(f"{title} has the class {min(unknown)!r}, which {owner} lacks.")
    return np.array([places[label] for label in labels.tolist()], np.intp)


def _classes_of(y: Array) -> tuple[Array, Indices]:
    if y.dtype != object:
        return np.unique(y, return_inverse=True)
    # Sorting a million Python strings takes seconds.
    try:
        places = {label: place for place, label in enumerate(sorted(set(y)))}
    except TypeError as error:
        raise ValueError(f"y's labels cannot be put in order ({error}). Give them as text or numbers.") from None
    return np.fromiter(places, object), np.fromiter(map(places.__getitem__, y), np.intp, len(y))


def _log_loss(output: Expr, target: Expr) -> Expr:
    """On logits, because members are averaged before the softmax."""
    return -target * ops.log_softmax(output)


def _scorer(labels: Indices, weights: Floats, rows: Indices) -> Callable[[Array], float]:
    """Log loss would stop a member early for a few confident errors that the ensemble averages away."""
    labels, weights = labels[rows], weights[rows]
    return lambda logits: brier_score(softmax(logits.astype(np.float64), axis=1), labels, weights)
