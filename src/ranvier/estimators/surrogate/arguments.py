"""Reading and checking what users pass to a surrogate. `estimator` is named in errors."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, check_X_y

from ranvier.arrays import Array, as_numbers, as_rows, has_masked
from ranvier.data.copies import repeated_rows
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import warn
from ranvier.data.table import Table, exact_array, is_labelled
from ranvier.estimators.arguments import read_weights, refusing_huge_integers
from ranvier.estimators.surrogate.samples import Samples
from ranvier.estimators.tabular.labelled import target_array
from ranvier.ir.graph import DOUBLE
from ranvier.labels import require_same_order


def read_samples(
    estimator: Any, X: Any, y: Any, names: tuple[str, ...], sample_weight: Any, jacobian: Any
) -> tuple[Samples, Reading, bool]:
    """The rows that have a weight, how inputs are read, and whether `y` is a vector."""
    require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "jacobian": jacobian})
    table = Table.of(X) if is_labelled(X) else None
    if table is not None:
        reading = Reading(tuple(Column(name, "number") for name in table.names), named=True)
        X, y = np.transpose(reading.read(table)), y if y is None else target_array(y, names, len(table), "y")
    with refusing_huge_integers():
        X, y = check_X_y(*map(_unmasked, (X, y)), dtype=DOUBLE, multi_output=True, y_numeric=True, estimator=estimator)
    if table is None:
        reading = Reading(tuple(Column(name, "number") for name in Table.of(X).names), named=False)
    Y, weights = as_numbers(y, "y").astype(DOUBLE).reshape(len(X), -1), read_weights(sample_weight, len(X))
    if jacobian is not None:
        jacobian = _read_jacobian(estimator, reading, jacobian, (*Y.shape, X.shape[1]))
    return Samples(X, Y, weights, jacobian).take(weights > 0), reading, y.ndim == 1


def read_validation(
    estimator: Any, reading: Reading, names: tuple[str, ...], X_val: Any, y_val: Any, training: Samples
) -> Samples | None:
    """Without the rows that are copies of training rows."""
    if X_val is None and y_val is None:
        return None
    if X_val is None or y_val is None:
        raise ValueError("Pass both X_val and y_val, or neither.")
    require_same_order({"X_val": X_val, "y_val": y_val})
    X, Y = training.inputs, training.targets
    inputs = check_array(read_inputs(estimator, reading, X_val), dtype=DOUBLE, input_name="X_val")
    targets = target_array(y_val, names, len(inputs), "y_val")
    targets = check_array(targets, dtype=DOUBLE, ensure_2d=False, input_name="y_val")
    targets = as_rows(targets, "y_val", len(inputs), Y.shape[1])
    copies = repeated_rows(np.vstack([X, inputs]), np.vstack([Y, targets]), range(X.shape[1]))
    is_new = np.ones(len(inputs), bool) if copies is None else ~np.isin(copies[len(X) :], copies[: len(X)])
    if not is_new.any():
        raise ValueError("Every row of X_val is a copy of a training row, so none can be scored. Give other rows.")
    warn([f"Copies of training rows in X_val: {np.sum(~is_new):,}. Each is not scored"] * (not is_new.all()))
    return Samples(inputs, targets, np.ones(len(inputs))).take(is_new)


def read_inputs(estimator: Any, reading: Reading, X: Any) -> Array:
    """Plain numbers skip scikit-learn's checks, which cost more than a thousand rows do. The engine finds NaN."""
    plain = X
    if type(X) is not np.ndarray and hasattr(X, "to_numpy") and tuple(getattr(X, "columns", ())) == reading.names:
        plain = X.to_numpy()
    if (
        type(plain) is np.ndarray
        and plain.dtype.kind in "fi"
        and plain.shape[1:] == (len(reading.names),)
        and len(plain)
    ):
        return plain
    with refusing_huge_integers():
        if not is_labelled(X):
            X = check_array(_unmasked(X), dtype=DOUBLE, estimator=estimator, input_name="X")
        return np.asarray(reading.read(X, type(estimator).__name__), DOUBLE).T


def read_bounds(bounds: Any, inputs: int) -> Array:
    box = as_numbers(bounds, "bounds").astype(DOUBLE)
    if box.shape != (inputs, 2):
        raise ValueError(f"bounds needs a (low, high) pair for each input: shape ({inputs}, 2), not {box.shape}.")
    if len(wrong := np.flatnonzero(~(np.isfinite(box).all(axis=1) & (box[:, 0] <= box[:, 1])))):
        raise ValueError(f"bounds must be finite and in order, but those of input {wrong[0]} are {box[wrong[0]]}.")
    return box


def _read_jacobian(estimator: Any, reading: Reading, jacobian: Any, shape: tuple[int, ...]) -> Array:
    if reading.named and is_labelled(jacobian):
        jacobian = read_inputs(estimator, reading, jacobian)
    with refusing_huge_integers():
        values = as_numbers(_unmasked(jacobian), "jacobian").astype(DOUBLE)
    if values.shape != shape and not (shape[1] == 1 and values.shape == shape[::2]):
        raise ValueError(f"jacobian must have the shape (rows, outputs, inputs), here {shape}, not {values.shape}.")
    if np.isinf(values).any():
        row = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"jacobian is infinite in row {row}. Use NaN for a derivative that is unknown.")
    return values.reshape(shape)


def _unmasked(values: Any) -> Any:
    """scikit-learn's checks would drop the mask, and keep what lies under it."""
    return exact_array(values) if has_masked(values) else values
