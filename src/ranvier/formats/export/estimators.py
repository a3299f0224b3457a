"""Estimators as plans: what each does before and after its networks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ranvier.engine.buffers import Array
from ranvier.estimators.mlp import MLPClassifier
from ranvier.formats import pipelines
from ranvier.formats.export.networks import through
from ranvier.formats.export.plan import DOUBLE, Field, Input, Largest, Plan, Real, Step, formula, take
from ranvier.formulas import ops


def plan_of_estimator(model: Any, dtype: Real | None) -> Plan:
    scalers, estimator = pipelines.split(model)
    for part in (*scalers, estimator):
        check_is_fitted(part)
    first = [*scalers, estimator][0]
    names = getattr(first, "feature_names_in_", [f"x{index}" for index in range(first.n_features_in_)])
    network = estimator.network_
    dtype = dtype or network.dtype
    row = Input(len(names), DOUBLE if scalers else dtype)
    scaled: Step = row
    for scaler in scalers:
        scaled = formula(partial(pipelines.scaled, scaler), scaled)
    outputs = through(network, scaled, dtype)
    plan = Plan(
        type(estimator).__name__, [Field(name) for name in names], row, outputs, is_flat=outputs.width == 1
    )
    if not isinstance(estimator, MLPClassifier):
        return plan
    if estimator._is_multilabel:
        return replace(
            plan, prediction=formula(lambda p: p > 0.5, outputs), probabilities=outputs, labels=[0, 1]
        )
    labels = _labels(estimator.classes_)
    if outputs.width > 1:
        return replace(
            plan, prediction=Largest(1, DOUBLE, outputs), probabilities=outputs, labels=labels, is_flat=True
        )
    both = formula(lambda p: ops.where(ops.per_unit([0, 1]) > 0, p, 1 - p), take(outputs, [0, 0]))
    chosen = formula(lambda p: p > (0.5 if len(labels) > 1 else 1), outputs)
    return replace(plan, prediction=chosen, probabilities=both, labels=labels)


def _labels(classes: Array) -> list[Any]:
    """All booleans, all whole numbers or all floats; or else the text of each."""
    labels = [label.item() if isinstance(label, np.number | np.bool_) else label for label in classes]
    kinds = set(map(type, labels))
    if kinds in ({bool}, {float}) or (kinds == {int} and -(2**63) < min(labels) <= max(labels) < 2**63):
        return labels
    return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
