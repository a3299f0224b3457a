"""Inputs with their targets and weights, checked against a network and its loss."""

from typing import Any

import numpy as np

from ranvier.arrays import Array, as_numbers, as_rows, require_finite
from ranvier.backends.shortcuts import scan
from ranvier.compiler.data import Data, as_inputs
from ranvier.labels import require_same_order
from ranvier.nn.network import Network
from ranvier.nn.objective import Objective


def as_examples(
    network: Network, objective: Objective, X: Any, Y: Any, sample_weight: Any = None, output_weight: Any = None,
    *, jacobian: Any = None, prefix: str = "", y_name: str = "Y",
) -> Data:  # fmt: skip
    """Check shapes and types. A vector of integers, one for each row, gives the class among several outputs."""
    if type(Y) is not np.ndarray or sample_weight is not None or output_weight is not None:
        require_same_order({"X": X, y_name: Y, "sample_weight": sample_weight, "output_weight": output_weight})
    inputs, outputs = as_inputs(X, network.n_inputs, network.dtype, prefix + "X"), network.n_outputs
    rows, name = len(Data(inputs)), prefix + y_name
    targets, has_labels = _as_targets(objective, Y, name, rows, outputs)
    if output_weight is not None:
        if has_labels and not objective.is_classification:
            raise ValueError(
                f"{name} is a vector of integers, which would be read as class numbers. With output_weight, "
                f"pass a target for each output, of shape ({rows}, {outputs}): "
                f"np.repeat(y[:, None], {outputs}, axis=1)."
            )
        output_weight = as_numbers(output_weight, "output_weight")
        if output_weight.shape == (outputs,):
            output_weight = np.broadcast_to(output_weight, (rows, outputs))
    return Data(
        inputs,
        targets,
        None if sample_weight is None else as_rows(sample_weight, prefix + "sample_weight", rows, 1),
        None if output_weight is None else as_rows(output_weight, "output_weight", rows, outputs),
        None if jacobian is None else _as_jacobian(network, jacobian, rows),
        has_labels,
    )


def check_values(
    data: Data, network: Network, objective: Objective, prefix: str = "", n_threads: int | None = 1, y_name: str = "Y"
) -> None:
    names = {"inputs": "X", "targets": y_name, "weights": "sample_weight", "output_weights": "output_weight"}
    for part, name in names.items():
        if (matrix := data.matrices.get(part)) is not None:
            scan(matrix, prefix + name, network.dtype, n_threads)
            if part.endswith("weights") and matrix.min() < 0:
                raise ValueError(f"{prefix}{name} cannot be negative, but it reaches {matrix.min():g}.")
    targets, classes = data.matrices["targets"], network.n_outputs
    if not data.has_labels:
        objective.check_targets(targets)
    elif targets.min() < 0 or targets.max() >= classes:
        raise ValueError(
            f"The network has {classes} outputs, so the class numbers in {prefix}{y_name} must be from 0 to "
            f"{classes - 1}, but they run from {targets.min()} to {targets.max()}."
        )


def mean_weight(data: Data, prefix: str = "") -> float:
    mean = 1.0 if data.weights is None else float(data.weights.mean(dtype=np.float64))
    if mean == 0:
        raise ValueError(f"{prefix}sample_weight is zero for every row, so there is nothing to learn from.")
    return mean


def is_mapped(array: object) -> bool:
    """Whether the array's memory is a file's."""
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and is_mapped(array.base))


def _as_targets(objective: Objective, Y: Any, name: str, rows: int, outputs: int) -> tuple[Array, bool]:
    """The targets as a matrix, and whether they are class numbers."""
    width, heads = objective.target_width, objective.parts
    if Y is None and not objective.reads_targets:
        return np.broadcast_to(np.float32(0), (rows, 1)), False
    if len(heads) > 1 and isinstance(Y, tuple) and len(Y) == len(heads):
        parts = [
            _for_head(y, f"{name}[{k}]", rows, head.target_width)
            for k, (y, head) in enumerate(zip(Y, heads, strict=True))
        ]
        return np.hstack(parts), False
    targets = as_numbers(Y, name)
    if width == outputs > 1 and len(heads) == 1 and targets.ndim < 2 and targets.size == rows:
        if targets.dtype.kind in "iub":
            return targets.reshape(rows, 1), True
        if rows > 1:
            raise ValueError(
                f"{name} is a vector of {targets.dtype}, but the network has {outputs} outputs. "
                f"Pass class numbers as integers, or targets of shape ({rows}, {outputs})."
            )
    return as_rows(targets, name, rows, width or max(1, targets.size // rows)), False


def _for_head(y: Any, name: str, rows: int, width: int | None) -> Array:
    targets = as_numbers(y, name)
    if width and width > 1 and targets.shape == (rows,) and targets.dtype.kind in "iub":
        if targets.min() < 0 or targets.max() >= width:
            raise ValueError(
                f"That head has {width} outputs, so the class numbers in {name} must be from 0 to {width - 1}."
            )
        one_hot: Array = targets[:, None] == np.arange(width)
        return one_hot
    return as_rows(targets, name, rows, width or max(1, targets.size // rows))


def _as_jacobian(network: Network, given: Any, rows: int) -> Array:
    """The derivatives of each row, input by input."""
    values, shape = as_numbers(given, "jacobian"), (rows, network.n_outputs, network.n_inputs)
    if values.shape != shape and not (network.n_outputs == 1 and values.shape == shape[::2]):
        raise ValueError(f"jacobian must have shape (rows, outputs, inputs), which is {shape}, not {values.shape}.")
    if any(getattr(leaf.layer, "sizes", None) for leaf in network.architecture.model.leaves):
        raise ValueError("A Lookup layer's inputs are positions in tables, so it cannot learn derivatives by them.")
    matrix: Array = values.reshape(shape).swapaxes(1, 2).reshape(rows, -1)
    require_finite(np.where(np.isnan(values), 0, values).reshape(rows, -1), "jacobian", network.dtype)
    return matrix
