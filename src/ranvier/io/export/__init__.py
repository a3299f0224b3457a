"""Models for other runtimes. Each becomes a graph of constants, which the C or the ONNX back end prints."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranvier.atomic import atomic_write
from ranvier.backends.c.float32 import in_float32
from ranvier.backends.c.floating import floating_code
from ranvier.backends.c.header import header
from ranvier.backends.c.integer.code import integer_code
from ranvier.backends.c.integer.products import PRECISIONS
from ranvier.backends.c.learning import with_learning
from ranvier.backends.c.text import Tables
from ranvier.backends.exported import ExportedModel, Field
from ranvier.io.export.learning import plain_trainer
from ranvier.io.export.quantized import QuantizationReport, calibrated
from ranvier.io.stored.registry import check_model
from ranvier.ir.graph import DOUBLE, SINGLE, DType, Input
from ranvier.nn.network import Network
from ranvier.training.trainer import Trainer


def export_c(
    model: object,
    path: str | os.PathLike[str],
    *,
    prefix: str | None = None,
    dtype: DTypeLike | None = None,
    calibration: Any = None,
    input_scale: ArrayLike | None = None,
    jacobian: bool = False,
    learn: bool = False,
    quantiles: Sequence[float] | None = None,
) -> QuantizationReport | None:
    """Write a model as one C99 header, from its raw inputs to its prediction. Its first comment shows the calls.

    Parameters
    ----------
    model : Network, Trainer, fitted estimator or Pipeline
    path : str or path-like
    prefix : str, optional
        Starts every name in the header. By default it is made from the file's name.
    dtype : {"float64", "float32", "int16", "int8"}, optional
        "float32" uses no double. "int16" and "int8" use integers only, with weights of that type. By default the
        layers have the model's own type, and any scaling around them is in float64.
    calibration : array-like or DataFrame of shape (rows, inputs), optional
        For the integer types: rows like those that will come, as `predict` takes them. They set every range.
    input_scale : float or array-like of shape (inputs,), optional
        For the integer types: what the caller multiplies each input by to make it an integer. By default that is 1 for
        a column of whole numbers, and otherwise a power of ten.
    jacobian : bool, default=False
        Whether to add a function for the derivative of each output by each input.
    learn : bool, default=False
        Whether to add a function for one step of backpropagation. A `Trainer` gives its loss, its rule and their state.
        A `Network` learns by the squared error and plain gradient descent.
    quantiles : list of float, optional
        For a `TabularRegressor`: give these quantiles in place of the prediction, one target's after another's.

    Returns
    -------
    QuantizationReport or None
        For the integer types, the error that they add. One that is too large to be of use raises ValueError.

    Examples
    --------
    >>> net = rv.Network(2, [rv.Dense(8, "tanh"), rv.Dense(1)], seed=0)
    >>> rv.export_c(net, "curve.h", learn=True)
    >>> "void curve_predict(" in Path("curve.h").read_text()
    True
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> rv.export_c(net, "curve.h", dtype="int8", calibration=X).relative_error < 0.01
    True
    """
    if prefix is None:
        prefix = "_".join(re.findall(r"[A-Za-z0-9]+", Path(path).stem))
        prefix = prefix if prefix[:1].isalpha() else f"model_{prefix}".rstrip("_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise ValueError(f"The prefix must be an ASCII letter, then letters, digits and underscores; got {prefix!r}.")
    tables, report = Tables(prefix), None
    if (integer := str(chosen := _known(dtype, *PRECISIONS))) in PRECISIONS:
        if jacobian or learn or quantiles is not None:
            asked = "learn" if learn else "jacobian" if jacobian else "quantiles"
            raise ValueError(f'{asked} needs floating point. Use dtype="float32".')
        if calibration is None:
            raise ValueError(
                f"{integer} needs calibration rows, such as those of training, to find each value's range."
            )
        exported = _exported(model, DOUBLE)
        integers, report = calibrated(model, exported, integer, calibration, input_scale)
        code = integer_code(exported, integers, str(report), prefix, tables)
    else:
        if calibration is not None or input_scale is not None:
            raise ValueError('calibration and input_scale are for dtype="int8" and "int16".')
        exported = _exported(model, dtype, quantiles).with_codes_as_nan()
        exported = in_float32(exported) if chosen is not None and chosen == SINGLE else exported
        code = floating_code(exported, prefix, tables, jacobian)
        code = with_learning(code, plain_trainer(model, exported.outputs.dtype), prefix, tables) if learn else code
    text = header(exported, prefix, tables, code)
    with atomic_write(path) as file:
        file.write(text.encode("ascii"))
    return report


def export_onnx(
    model: object,
    path: str | os.PathLike[str],
    *,
    dtype: DTypeLike | None = None,
    quantiles: Sequence[float] | None = None,
) -> None:
    """Write a model as ONNX, from its raw inputs to the outputs "prediction" and, for a classifier, "probabilities".

    The input is one matrix, "X". A tabular model that was fitted on named columns or on categories has
    one input of shape (rows, 1) for each column that it uses.

    Parameters
    ----------
    model : Network, Trainer, fitted estimator or Pipeline
    path : str or path-like
    dtype : {"float32", "float64"}, optional
        For the layers. By default it is the model's own.
    quantiles : list of float, optional
        For a `TabularRegressor`: give these quantiles in place of the prediction, one target's after another's.

    Examples
    --------
    >>> import onnxruntime
    >>> rv.export_onnx(rv.Network(2, [rv.Dense(1)], parameters=[3, 4, 0]), "line.onnx")
    >>> onnxruntime.InferenceSession("line.onnx").run(None, {"X": [[1.0, 1.0]]})
    [array([[7.]], dtype=float32)]
    """
    from ranvier.backends.onnx import OnnxPrinter

    exported = _exported(model, dtype, quantiles).with_codes_as_nan()
    try:
        content = OnnxPrinter(exported).model().SerializeToString()
    except UnicodeEncodeError as error:
        raise ValueError(f"ONNX holds text as UTF-8, which cannot spell {error.object!a:.80}.") from None
    with atomic_write(path) as file:
        file.write(content)


def _known(dtype: DTypeLike | None, *others: str) -> DType | None:
    names = ["float32", "float64", *others]
    if dtype is not None and not any(np.dtype(name) == dtype for name in names):
        raise ValueError(f"dtype must be {', '.join(map(repr, names))} or None, not {dtype!r}.")
    return None if dtype is None else np.dtype(dtype)


def _exported(model: Any, dtype: DTypeLike | None, quantiles: Sequence[float] | None = None) -> ExportedModel:
    """The layers compute in `dtype`, which by default is their own. All scaling around them is in float64."""
    real = _known(dtype)
    check_model(model)
    network = model.network if isinstance(model, Trainer) else model
    last = model[-1] if hasattr(model, "named_steps") else model
    if quantiles is not None and not hasattr(last, "predict_quantiles"):
        raise ValueError("Only a TabularRegressor has quantiles to export.")
    if not isinstance(network, Network):
        from ranvier.io.export.estimators import exported_estimator

        return exported_estimator(model, real, quantiles).lowered()
    row = Input((), network.n_inputs, real or network.dtype, "inputs")
    fields = [Field(f"x{index}") for index in range(row.width)]
    return ExportedModel("Network", fields, row, network.as_graph(row)).lowered()
