"""The caller's arrays, checked and bound. Generated code has no bounds checks, so it reads only what passed here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ranvier.arrays import Array, as_numbers, bad_value
from ranvier.compiler.buffers import scalar
from ranvier.compiler.program import Slot
from ranvier.ir.graph import DType

MAX_ROWS = 1 << 32
OTHER_FORM = "The data does not have the shapes and types that this program was made for."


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
    """What a program must know of data before it is made."""

    #: The name, the element type and the width of each matrix that is there.
    parts: tuple[tuple[str, DType, int], ...]
    #: The type of the inputs' values, if they are sparse.
    sparse: DType | None = None
    has_labels: bool = False
    #: A power of two that no query is longer than; 0 if the rows stand alone.
    longest_query: int = 0

    @property
    def widths(self) -> dict[str, int]:
        return {name: width for name, _, width in self.parts}


@dataclass
class Data:
    """Matrices with one row for each example. A graph's `Input` reads the one of its name.

    With `has_labels`, the targets are one column of class numbers. With `groups`, there is a weight for each query,
    and a target for each entry of `groups.rows`.
    """

    inputs: Inputs
    targets: Array | None = None
    weights: Array | None = None
    output_weights: Array | None = None
    jacobian: Array | None = None
    has_labels: bool = False
    groups: Groups | None = None
    #: The parts that are there. Sparse inputs appear as their bounds.
    matrices: dict[str, Array] = field(init=False)
    form: Form = field(init=False)

    def __post_init__(self) -> None:
        inputs, groups = self.inputs, self.groups
        self.matrices = matrices = {"inputs": inputs.bounds if isinstance(inputs, Sparse) else inputs}
        for name in ("targets", "weights", "output_weights", "jacobian"):
            if (part := getattr(self, name)) is not None:
                matrices[name] = part
        self.form = Form(
            tuple([(name, matrix.dtype, matrix.shape[1]) for name, matrix in matrices.items()]),
            inputs.values.dtype if isinstance(inputs, Sparse) else None,
            self.has_labels,
            0 if groups is None else 1 << int(np.diff(groups.offsets).max() - 1).bit_length(),
        )

    def __len__(self) -> int:
        return len(self.matrices["inputs"])

    @property
    def n_groups(self) -> int:
        """The number of things that batches are counted in: queries, or else rows."""
        return len(self) if self.groups is None else len(self.groups.offsets) - 1

    @property
    def pairs(self) -> Sequence[Array]:
        """The indices and the values of sparse inputs."""
        return self.inputs[1:] if isinstance(self.inputs, Sparse) else ()

    @property
    def sparse_values(self) -> float:
        """The mean number of values in a row, if the inputs are sparse."""
        return len(self.inputs.values) / len(self) if isinstance(self.inputs, Sparse) else 0


class InputBinding:
    """The slots through which a program reads data of one form: the rows `order[position:]`, or from `position` on.

    A value that is not finite makes the scalar `non_finite` NaN.
    """

    def __init__(self, form: Form, position: Array, non_finite: Array) -> None:
        self.form, self.position, self.non_finite = form, position, non_finite
        self.sources = {name: Slot(dtype) for name, dtype, _ in form.parts}
        self.pairs = () if form.sparse is None else (Slot(np.int32), Slot(form.sparse))
        self.order, self.order_length = Slot(np.int64), scalar(0)

    def bind(self, data: Data) -> None:
        if data.form != self.form:
            raise ValueError(OTHER_FORM)
        self.bind_arrays(data.matrices, data.pairs)

    def bind_arrays(self, matrices: Mapping[str, Array], pairs: Sequence[Array]) -> int:
        """Bind the parts of data that is known to have this form, and count its rows."""
        rows = len(matrices["inputs"])
        for name, matrix in matrices.items():
            if len(matrix) != rows:
                raise ValueError(OTHER_FORM)
            self.sources[name].bind(matrix)
        if pairs:
            for slot, array in zip(self.pairs, pairs, strict=True):
                slot.bind(array)
        return rows

    def set_order(self, order: Array | None) -> None:
        self.order.bind(order)
        self.order_length[0] = 0 if order is None else len(order)

    def release(self) -> None:
        """Let go of the caller's arrays."""
        for slot in (self.order, *self.sources.values(), *self.pairs):
            slot.bind(None)


def as_inputs(X: Any, width: int, dtype: DType, name: str = "X") -> Inputs:
    """`X` as rows of `width` inputs. A vector is one row. Dense values are not looked at."""
    array = X if hasattr(X, "tocsr") else as_numbers(X, name)
    shape = tuple(array.shape)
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
    return array if isinstance(array, np.ndarray) else _as_sparse(array.tocsr(), width, dtype, name)


def _as_sparse(matrix: Any, width: int, dtype: DType, name: str) -> Sparse:
    # Indices are copied before they are checked, because another thread could change the caller's afterwards.
    starts = np.array(matrix.indptr, np.int64)
    indices, values = np.array(matrix.indices[: starts[-1]]), as_numbers(matrix.data[: starts[-1]], name)
    is_sound = len(starts) == matrix.shape[0] + 1 and starts[0] == 0 and (np.diff(starts) >= 0).all()
    is_sound = is_sound and len(indices) == len(values) == starts[-1]
    if not is_sound or indices.min(initial=0) < 0 or indices.max(initial=0) >= min(width, 2**31):
        raise ValueError(f"{name} is a damaged sparse matrix: its indices do not fit its shape.")
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(values, dtype)
    if not np.isfinite(converted).all():
        pair = np.argmin(np.isfinite(converted))
        raise bad_value(name, values[pair], int(np.searchsorted(starts, pair, "right")) - 1, indices[pair], dtype)
    return Sparse(sliding_window_view(starts, 2), indices.astype(np.int32, copy=False), converted)
