"""The caller's arrays, checked. Generated code has no bounds checks, so it reads only what passed here."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ranvier.engine.blueprint import Blueprint
from ranvier.engine.buffers import Array

MAX_ROWS = 1 << 32
_SCANNED_AT_ONCE = 1 << 16  # values; few enough to stay in the cache between the two looks at them


class Sparse(NamedTuple):
    """Compressed rows: the pairs of row `i` lie from `bounds[i, 0]` to `bounds[i, 1]`."""

    bounds: Array
    indices: Array
    values: Array


Inputs: TypeAlias = "Array | Sparse"


class Groups(NamedTuple):
    """Query `q` holds the rows `rows[offsets[q] : offsets[q + 1]]`. It has at least one, and may share them."""

    rows: Array
    offsets: Array

    def places(self, queries: Array) -> tuple[Array, Array]:
        """The offsets of some queries laid end to end, and where in `rows` each of their items is."""
        starts = self.offsets[queries]
        sizes = self.offsets[1:][queries] - starts
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        return offsets, np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


class Form(NamedTuple):
    """What a program must know of data before it is made: the element type of each part that is there."""

    inputs: np.dtype[Any] | None  # None if sparse
    targets: np.dtype[Any] | None
    weights: np.dtype[Any] | None
    output_weights: np.dtype[Any] | None
    has_labels: bool
    #: A power of two that no query is longer than; 0 if the rows stand alone.
    longest_query: int = 0


@dataclass
class Data:
    """Matrices with one row for each example. With `has_labels`, the targets are one column of class numbers.

    With `groups`, there is a weight for each query, and a target for each entry of `groups.rows`.
    """

    inputs: Inputs
    targets: Array | None = None
    weights: Array | None = None
    output_weights: Array | None = None
    has_labels: bool = False
    groups: Groups | None = None
    #: The parts that are there. Sparse inputs appear as their bounds.
    matrices: dict[str, Array] = field(init=False)
    form: Form = field(init=False)

    def __post_init__(self) -> None:
        is_sparse = isinstance(self.inputs, Sparse)
        self.matrices = {"inputs": self.inputs.bounds if isinstance(self.inputs, Sparse) else self.inputs}
        types = [None if is_sparse else self.matrices["inputs"].dtype]
        for name in ("targets", "weights", "output_weights"):
            if (part := getattr(self, name)) is not None:
                self.matrices[name] = part
            types.append(None if part is None else part.dtype)
        longest = 0 if self.groups is None else 1 << int(np.diff(self.groups.offsets).max() - 1).bit_length()
        self.form = Form._make([*types, self.has_labels, longest])

    def __len__(self) -> int:
        return len(self.matrices["inputs"])

    @property
    def n_groups(self) -> int:
        """The number of things that batches are counted in: queries, or else rows."""
        return len(self) if self.groups is None else len(self.groups.offsets) - 1

    @property
    def sparse_values(self) -> float | None:
        """The mean number of values in a row, if the inputs are sparse."""
        return len(self.inputs.values) / len(self) if isinstance(self.inputs, Sparse) else None


def as_numbers(values: object, name: str) -> Array:
    """An array of a type that native code converts from. It is copied only if it is not one already."""
    if hasattr(values, "tocsr"):
        raise ValueError(f"{name} cannot be sparse. Pass its .toarray().")
    if hasattr(values, "recordmask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill or drop them first.")
    try:
        array = np.asarray(values)
        if array.dtype.kind in "fiub" and array.dtype.isnative and array.dtype.itemsize <= 8:
            return array
        if array.dtype.kind in "fiuOUS":
            with np.errstate(over="ignore"):
                return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")


def as_inputs(X: Any, blueprint: Blueprint, name: str = "X") -> Inputs:
    """`X` as rows of the network's inputs. A vector is one row. Dense values are not looked at."""
    array = X if hasattr(X, "tocsr") else as_numbers(X, name)
    shape, width = tuple(array.shape), blueprint.widths[0]
    if len(shape) not in (1, 2) or shape[-1] != width:
        hint = f" For rows of one input, pass {name}.reshape(-1, 1)." if width == 1 and len(shape) == 1 else ""
        raise ValueError(
            f"The network has {width} inputs, so {name} must have shape (rows, {width}), not {shape}.{hint}"
        )
    if len(shape) == 1:
        array = array.reshape(1, width)
    if array.shape[0] == 0:
        raise ValueError(f"{name} has no rows.")
    if array.shape[0] >= MAX_ROWS:
        raise ValueError(f"{name} has {array.shape[0]:,} rows; the limit for one call is {MAX_ROWS - 1:,}.")
    return array if isinstance(array, np.ndarray) else _as_sparse(array.tocsr(), blueprint, name)


def as_rows(values: object, name: str, rows: int, width: int) -> Array:
    """`values` as a matrix of the given shape. A vector will do for one row or for one column."""
    array = as_numbers(values, name)
    if array.ndim < 2 and array.size == rows * width and 1 in (rows, width):
        return array.reshape(rows, width)
    if array.shape != (rows, width):
        wanted = f"({rows},)" if width == 1 else f"({rows}, {width})"
        raise ValueError(f"{name} must have shape {wanted}, to fit the inputs and the network, not {array.shape}.")
    return array


def require_finite(matrix: Inputs, name: str, dtype: np.dtype[Any]) -> None:
    """Refuse a value that is not a finite number of `dtype`, and say where it is."""
    if isinstance(matrix, Sparse) or matrix.dtype.kind != "f":
        return
    limit, rows = float(np.finfo(dtype).max), max(1, _SCANNED_AT_ONCE // matrix.shape[1])
    for first in range(0, len(matrix), rows):
        part = matrix[first : first + rows]
        if not -limit <= float(part.min()) <= float(part.max()) <= limit:
            row, column = np.argwhere(~(abs(part.astype(np.float64)) <= limit))[0].tolist()
            raise _bad_value(name, part[row, column], first + row, column, dtype)


def _bad_value(name: str, value: float, row: int, column: int, dtype: np.dtype[Any]) -> ValueError:
    found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, too large for {dtype},"
    advice = "Scale the data, or use float64." if np.isfinite(value) else "Fill or drop such values first."
    return ValueError(f"{name} contains {found} at row {row}, column {column}. {advice}")


def _as_sparse(matrix: Any, blueprint: Blueprint, name: str) -> Sparse:
    if blueprint.layers[0].sizes:
        raise ValueError(f"A Lookup layer reads dense inputs, but {name} is sparse.")
    starts = np.array(matrix.indptr, np.int64)
    indices, values = matrix.indices[: starts[-1]], as_numbers(matrix.data[: starts[-1]], name)
    is_sound = len(starts) == matrix.shape[0] + 1 and starts[0] == 0 and (np.diff(starts) >= 0).all()
    is_sound = is_sound and len(indices) == len(values) == starts[-1]
    if not is_sound or indices.min(initial=0) < 0 or indices.max(initial=0) >= min(matrix.shape[1], 2**31):
        raise ValueError(f"{name} is a damaged sparse matrix: its indices do not fit its shape.")
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(values, blueprint.dtype)
    if not np.isfinite(converted).all():
        pair = np.argmin(np.isfinite(converted))
        raise _bad_value(
            name, values[pair], int(np.searchsorted(starts, pair, "right")) - 1, indices[pair], blueprint.dtype
        )
    return Sparse(sliding_window_view(starts, 2), np.ascontiguousarray(indices, np.int32), converted)
