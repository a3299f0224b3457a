"""The rows of a call: checked as scikit-learn checks them, split for early stopping, and put in order."""

import math
from numbers import Number
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from sklearn.base import is_regressor
from sklearn.model_selection import train_test_split
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ranvier.arrays import Array, refuse_masked
from ranvier.backends.shortcuts import Reshuffle
from ranvier.estimators.mlp.state import MLPState
from ranvier.training.epochs import Order
from ranvier.training.examples import is_mapped
from ranvier.training.windows import WindowShuffle, is_large
from ranvier.tuning import TUNING

SPARSE_FORMATS = ("csr", "csc")
#: The most cells of a frame that are made dense without a look at whether its columns are sparse.
_SMALL_FRAME = 1 << 16


class Examples(NamedTuple):
    """Checked data. The first three fields are what a `Trainer` takes; a scorer takes `named` and `y`."""

    X: Any
    targets: Array
    weights: Array | None
    #: The caller's own `X` if it has column names, which the estimator then insists on.
    named: Any
    y: Any
    #: The rows to train on, where the held-out ones stay in the same file.
    chosen: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.targets if self.chosen is None else self.chosen)

    def take(self, rows: Array) -> "Examples":
        X, targets, weights, y = (None if x is None else x[rows] for x in (self.X, self.targets, self.weights, self.y))
        named = None if self.named is None else nw.from_native(self.named, eager_only=True)[rows].to_native()
        return Examples(X, targets, weights, named, y)  # type: ignore[arg-type]


def read(mlp: MLPState, X: Any, y: Any, sample_weight: Any, is_first: bool, suffix: str = "") -> Examples:
    """`is_first` records the number and names of the columns, which are otherwise compared with that record."""
    for name, values in (("X", X), ("y", y), ("sample_weight", sample_weight)):
        refuse_masked(values, name + suffix)
    if is_first and _is_well_formed(X, y):
        matrix, mlp.n_features_in_ = X, X.shape[1]
        mlp.__dict__.pop("feature_names_in_", None)
    else:
        # Native code converts a file's rows as it reads them.
        dtype = None if is_mapped(X) and X.dtype.kind in "fiub" else (np.float64, np.float32)
        matrix, y = validate_data(
            mlp, X, y, accept_sparse=SPARSE_FORMATS, dtype=dtype, multi_output=True, y_numeric=is_regressor(mlp),
            ensure_all_finite=False, reset=is_first, skip_check_array=_is_well_formed(X, y),
        )  # fmt: skip
    if y.shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    weights = None if sample_weight is None else _read_weights(sample_weight, matrix.shape[0])
    return Examples(matrix, y, weights, X if hasattr(mlp, "feature_names_in_") else None, y)


def as_plain(mlp: MLPState, X: Any) -> Any:
    """`X` as a matrix of numbers, if that takes no closer look at it; or else None."""
    names = mlp.__dict__.get("feature_names_in_")
    if names is not None:
        is_small_frame = hasattr(X, "to_numpy") and hasattr(X, "columns") and math.prod(X.shape) <= _SMALL_FRAME
        X = X.to_numpy() if is_small_frame and list(X.columns) == names.tolist() else None
    elif type(X) is not np.ndarray:
        if getattr(X, "format", None) == "csr" and X.ndim == 2 and X.dtype.kind in "fiub":
            return X
        refuse_masked(X, "X")
        X = np.asarray(X) if type(X) is list else None
    return X if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub" else None


def refuse_non_finite(mlp: MLPState, *sets: Examples | None) -> None:
    """In scikit-learn's words. The trainer scans the data anyway, so a fit calls this only once that fails."""
    for examples in filter(None, sets):
        assert_all_finite(examples.X, estimator_name=type(mlp).__name__, input_name="X")


def row_order(examples: Examples, shuffles: bool, random: np.random.RandomState, is_shared: bool) -> Order | None:
    """As in scikit-learn, each epoch's order is a shuffle of the one before; but a large file is read in pieces."""
    X, chosen = examples.X, examples.chosen
    if not shuffles:
        return None if chosen is None else lambda epoch: chosen
    if is_mapped(X) and is_large(X):
        return WindowShuffle(X, int(random.randint(2**31)), chosen)
    return Reshuffle(np.arange(examples.rows) if chosen is None else chosen, random, is_shared=is_shared)


def split(
    examples: Examples, fraction: float, strata: Array | None, random: np.random.RandomState, on_disk: bool
) -> tuple[Examples, Examples]:
    """The training and the validation rows, with any `strata` in proportion.

    With `on_disk`, the training rows stay where they are, and the others are copied to a temporary file.
    """
    if on_disk and is_large(examples.X):  # scikit-learn's way takes many times the memory
        is_held = np.zeros(examples.rows, bool)
        is_held[: int(fraction * examples.rows)] = True
        random.shuffle(is_held)
        kept, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    else:
        kept, held = _split_as_scikit_learn(examples.rows, fraction, strata, random)
    if len(held) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of your dataset. "
            f"Early stopping cannot hold out fewer than 2 of {examples.rows} rows."
        )
    if not on_disk:
        return examples._replace(named=None, y=None).take(kept), examples.take(held)
    held.sort()
    held_examples = examples._replace(X=None).take(held)._replace(X=_copy_to_file(examples.X, held))
    return examples._replace(chosen=kept), held_examples


def _split_as_scikit_learn(
    rows: int, fraction: float, strata: Array | None, random: np.random.RandomState
) -> tuple[Array, Array]:
    try:
        kept, held = train_test_split(np.arange(rows), test_size=fraction, stratify=strata, random_state=random)
    except ValueError as error:
        raise ValueError(
            f"{error}\nEarly stopping cannot hold out a share of {fraction} of {rows} rows. "
            "Change validation_fraction, pass X_val and y_val, or set early_stopping=False."
        ) from None
    return kept, held


def _copy_to_file(X: Array, rows: Array) -> Array:
    """Writing, not assigning to a map, makes a full disk an error and not a crash."""
    with TemporaryFile() as file:
        step = 1 + TUNING.run_bytes // X[0].nbytes
        for first in range(0, len(rows), step):
            X[rows[first : first + step]].tofile(file)
        return np.memmap(file, X.dtype, "r", shape=(len(rows), X.shape[1]))


def _read_weights(given: Any, rows: int) -> Array:
    given = np.full(rows, given) if isinstance(given, Number) else given
    weights: Array = check_array(given, ensure_2d=False, dtype=(np.float64, np.float32), input_name="sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got {weights.ndim}D array.")
    if len(weights) != rows:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(rows,)}!")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def _is_well_formed(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which take longer than a small epoch, would pass these through unchanged."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or X.dtype not in (np.float32, np.float64):
        return False
    is_finite = y.dtype.kind in "iubU" or (y.dtype.kind == "f" and np.isfinite(y).all())
    return bool(is_finite and X.ndim == 2 and X.size and y.shape == X.shape[:1])
