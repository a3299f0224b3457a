"""Estimators as graphs: what each does before and after its networks."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ranvier.arguments import check_levels
from ranvier.arrays import Array
from ranvier.backends.exported import ExportedModel, Field
from ranvier.data.cells import as_text
from ranvier.data.reading import Column
from ranvier.data.remarks import setting
from ranvier.estimators.mlp import MLPClassifier
from ranvier.estimators.surrogate import SurrogateRegressor
from ranvier.estimators.tabular.base import TabularModel
from ranvier.io import pipelines
from ranvier.ir.building import cast, concatenate, formula_of
from ranvier.ir.graph import DOUBLE, DType, Input, Node


def exported_estimator(model: Any, dtype: DType | None, quantiles: Any = None) -> ExportedModel:
    scalers, estimator = pipelines.split(model)
    for part in (*scalers, estimator):
        check_is_fitted(part)
    first, is_tabular = [*scalers, estimator][0], isinstance(estimator, TabularModel)
    dtype = dtype or (estimator.fitted_.networks[0] if is_tabular else estimator.network_).dtype
    is_surrogate = isinstance(estimator, SurrogateRegressor)
    real = DOUBLE if scalers or is_tabular or is_surrogate else dtype
    row = Input((), first.n_features_in_, real, "inputs", allows_missing=is_tabular)
    scaled: Node = row
    for scaler in scalers:
        scaled = formula_of(partial(pipelines.scaled, scaler), scaled)
    names = getattr(first, "feature_names_in_", (f"x{index}" for index in range(row.width)))
    exported = ExportedModel(type(estimator).__name__, [Field(name) for name in names], row, scaled)
    if is_tabular:
        return _tabular(exported, estimator, dtype, quantiles)
    return (_surrogate if is_surrogate else _mlp)(exported, estimator, dtype)


# Each of these takes a model whose outputs are the estimator's inputs, and completes it.


def _mlp(exported: ExportedModel, mlp: Any, dtype: DType) -> ExportedModel:
    outputs = mlp.network_.as_graph(cast(exported.outputs, dtype))
    if not isinstance(mlp, MLPClassifier):
        return replace(exported, outputs=outputs, is_flat=outputs.width == 1)
    if mlp._is_multilabel:
        return replace(exported, outputs=outputs, labels=[0, 1])
    both = outputs if outputs.width > 1 else concatenate([formula_of(lambda p: 1 - p, outputs), outputs])
    return _classes(exported, mlp.classes_, both, both if len(mlp.classes_) > 1 else outputs)


def _surrogate(exported: ExportedModel, model: Any, dtype: DType) -> ExportedModel:
    fitted = model.fitted_
    if dtype != DOUBLE and not fitted.survives_float32():
        warnings.warn(
            "This surrogate is exported in float64: its radial units have large weights that cancel, and float32 would "
            'spoil its precision. For float32, fit dense layers with solver="lm".',
            stacklevel=5,
        )
        dtype = DOUBLE
    inputs = formula_of(lambda x: x - fitted.input_center, exported.outputs)
    values = formula_of(lambda y: y + fitted.output_center, fitted.network.as_graph(cast(inputs, dtype)), dtype=DOUBLE)
    return replace(exported, outputs=values, is_flat=fitted.is_vector)


def _tabular(exported: ExportedModel, estimator: Any, dtype: DType, quantiles: Any) -> ExportedModel:
    model = estimator.fitted_
    reading = model.reading
    for column in (column for column in reading.columns if column.kind == "text"):
        raise ValueError(
            f"The column {column.name!r} is free text, and an exported model cannot split text into words. "
            f"Fit without it, or pass {setting('column_types', column.name, 'category')}."
        )
    categories = [column.name for column in reading.columns if column.kind == "category"]
    if exported.outputs is exported.inputs:
        fields = list(map(_field, reading.columns))
        exported = replace(exported, fields=fields, by_column=reading.named or bool(categories))
    elif categories:
        raise ValueError(
            f"The column {categories[0]!r} is scaled and then read as categories, which cannot be exported."
        )
    places = {column: column for column in reading.used}
    if quantiles is not None:
        levels = [np.array(check_levels(quantiles))] * len(model.head.scale)
        values = model.ranges.quantile_graph(model.distribution(exported.outputs, places, dtype), levels)
        return replace(exported, title=f"{exported.title}'s quantiles at {levels[0].tolist()}", outputs=values)
    values = model.graph(exported.outputs, places, dtype)
    exported = replace(exported, outputs=values, is_flat=not getattr(model, "target_shape", ()))
    if not hasattr(model, "classes"):
        return exported
    return _classes(exported, model.classes, values, formula_of(lambda p: p * model.decision_weights, values))


def _field(column: Column) -> Field:
    no_data_codes = column.no_data_codes if column.kind in ("number", "date") else ()
    return Field(column.name, column.kind, getattr(column.format, "codes", {}), no_data_codes)


def _classes(exported: ExportedModel, classes: Array, probabilities: Node, scores: Node) -> ExportedModel:
    """The labels are all booleans, all whole numbers or all floats; or else the text of each."""
    labels = [label.item() if isinstance(label, np.number | np.bool_) else label for label in classes]
    kinds = set(map(type, labels))
    if not (kinds in ({bool}, {float}) or (kinds == {int} and -(2**63) < min(labels) <= max(labels) < 2**63)):
        labels = [as_text(label) if isinstance(label, bytes) else str(label) for label in labels]
    return replace(exported, outputs=probabilities, scores=scores, labels=labels, is_flat=True)
