"""The kernels that programs are made of: what each computes, and from what. `backends.cpu.kernels` emits their code."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.buffers import LINE, padded
from ranvier.compiler.program import Argument, Kernel, Slot, Transposed, VariedKernel, Whole
from ranvier.ir.formula import Formula, Instruction

#: Terms summed per visit to a tile, so that a strip of the right operand stays in the first-level cache.
DEPTH_BLOCK = 128
#: The widths of a tile, in vectors.
TILE_VECTORS = (3, 2, 1)
#: The scratch that a thread needs for one transposed strip, in cache lines.
STRIP_LINES = DEPTH_BLOCK * max(TILE_VECTORS)
#: Among fewer values than this, finding the zeros costs more than skipping them saves.
_FEWEST_TO_SKIP = 768


# Matrix products


class Epilogue(IntEnum):
    """What a product does to its sums while they are in registers. Anything else takes a kernel of its own."""

    NONE = 0
    SCALE = 1  # times `factor`
    RELU = 2
    GATE = 3  # zero unless `factor` is positive


@dataclass(eq=False, repr=False)
class MatMulKernel(Kernel):
    """`out = epilogue(start + left @ right)`. `depth` is a scalar; `start` may be `out`.

    With a `height`, the result has that many rows, and the loop's rows are the terms of its sums.
    """

    left: Array | Transposed | Whole | Slot
    right: Array | Whole
    start: Array | Whole
    out: Array | Whole
    factor: Array
    epilogue: int
    depth: Array
    width: int
    height: int = 0
    #: Rows like those of `out`, which it is by default, that will soon be written. They are prefetched for ownership.
    claim: Array | Whole | None = None

    def __post_init__(self) -> None:
        self.claim = self.out if self.claim is None else self.claim

    @property
    def unit_axes(self) -> Mapping[str, int]:
        return dict.fromkeys(("right", "start", "out", "factor", "claim"), -1)

    @property
    def may_skip_zeros(self) -> bool:
        left = self.left.array if isinstance(self.left, Transposed | Whole) else self.left
        is_large = isinstance(left, Slot) or left.size >= _FEWEST_TO_SKIP
        is_wide = self.width * self.factor.itemsize >= 2 * LINE
        return type(self) in (MatMulKernel, InputMatMul) and is_large and is_wide


@dataclass(kw_only=True)
class InputMatMul(MatMulKernel):
    """Its `left` is the caller's array from row `position` on, which saves copying rows that are read only once.

    An input that is not finite leaves every sum of its row so, and then the scalar `non_finite` is set to NaN.
    """

    position: Array
    non_finite: Array


class RowMatMul(MatMulKernel):
    """For training on one row at a time. Even and odd terms are summed apart, as one chain would wait on itself."""


class DotProducts(MatMulKernel):
    """With `right` transposed, for so few rows that transposing it would not pay."""

    @property
    def unit_axes(self) -> Mapping[str, int]:
        return {**super().unit_axes, "right": 0}


@dataclass(kw_only=True)
class TransposingMatMul(DotProducts):
    """With `right` transposed, for wide matrices: each thread transposes one strip at a time into its `scratch`."""

    scratch: Whole


class BFloat16MatMul(MatMulKernel):
    """Of operands that are packed along their terms, summed in float32. With a `height`, both are `Whole`."""


@dataclass(eq=False, repr=False)
class MatVec(Kernel):
    """`out[:, 0] = start[:, 0] + rows @ weights`, for one unit: the vector lanes take its `depth` inputs."""

    rows: Array
    weights: Whole
    start: Array
    out: Array
    depth: int


@dataclass(eq=False, repr=False)
class InputMatVec(MatVec):
    """It reads the caller's `source` as `InputMatMul` does. Only rows that are not contiguous are copied to `rows`."""

    source: Slot
    position: Array
    non_finite: Array


@dataclass(eq=False, repr=False)
class AddUp(Kernel):
    """`out = start +` the sum of `count` matrices, which lie `distance` bytes apart from `first` on."""

    first: Array
    distance: int
    count: int
    start: Array
    out: Array
    width: int


@dataclass(eq=False, repr=False)
class Transpose(Kernel):
    """Copy the current rows into the columns of `out`. They must start at a multiple of a vector."""

    source: Array
    out: Whole
    width: int


@dataclass(eq=False, repr=False)
class PackAlong(Kernel):
    """Round each two neighbours in a row to bfloat16, as one word of `out`. An odd `width` needs zero padding."""

    source: Array
    out: Array
    width: int


@dataclass(eq=False, repr=False)
class PackAcross(Kernel):
    """The same for each two rows. The current rows start at an even one, and a last odd one is paired with zeros."""

    source: Array
    out: Whole
    width: int


# Formulas


class Extent(IntEnum):
    """How many values an operand has: one, one for each row, or one for each unit of each row."""

    SCALAR = 0
    ROW = 1
    UNIT = 2


class NoiseKey(NamedTuple):
    """What the variable `noise` depends on, besides the unit and the row's place in the block."""

    seed: Array
    step: Array
    #: The scalar that counts the batch's rows before this block.
    rows_before: Array
    stream: int = 0


class ElementwiseVariant(NamedTuple):
    #: The formula, in which the value of each constant but 0 and 1 is `(its position among the constants,)`.
    template: Formula
    inputs: tuple[tuple[str, Extent], ...]
    outputs: tuple[Extent, ...]
    totals: tuple[int, ...]


class ElementwiseKernel(VariedKernel):
    """Store each result of `formula` in its output, for `width` units of each row. An output may be an input.

    An operand is a scalar, a column, or padded rows. The padding of an output is left at zero, and that of an
    input is ignored. Constants are passed at run time, so formulas that differ only in them share their code.
    The outputs at the positions `totals` are added to, so all rows may share one. `spare` is scratch like an output,
    which keeps a costly intermediate value from one reduction to the next.
    """

    def __init__(
        self, formula: Formula, inputs: Mapping[str, Array], outputs: Sequence[Array], width: int = 1,
        noise: NoiseKey | None = None, spare: Array | None = None, totals: tuple[int, ...] = (),
    ) -> None:  # fmt: skip
        dtype = outputs[0].dtype
        template, constants, names, tables = _lift_constants(formula, dtype)
        used = {name: inputs[name] for name in names}
        for name, values in tables.items():
            used[name] = np.zeros(padded(width, dtype), dtype)
            used[name][:width] = values
        extents = tuple(zip(used, map(_extent, used.values()), strict=True))
        self.variant = ElementwiseVariant(template, extents, tuple(map(_extent, outputs)), totals)
        arguments: dict[str, Argument] = {"width": width, "constants": Whole(constants), **used}
        arguments |= {f"out{index}": array for index, array in enumerate(outputs)}
        if spare is not None:
            arguments["spare"] = spare
        if noise is not None:
            arguments |= {f"noise_{name}": value for name, value in noise._asdict().items()}
        self.arguments = arguments

    @property
    def unit_axes(self) -> Mapping[str, int]:
        template, inputs, outputs, _ = self.variant
        if template.has_reductions or min(outputs) < Extent.UNIT:
            return {}
        names = [name for name, extent in inputs if extent == Extent.UNIT]
        return dict.fromkeys([*names, *(f"out{index}" for index in range(len(outputs)))], -1)


@dataclass(eq=False, repr=False)
class BucketizeKernel(Kernel):
    """Each row of `columns` says where a column's bins start in `lows` and `scales`, and how many it has."""

    source: Array
    out: Array
    width: int
    columns: Whole
    lows: Whole
    scales: Whole


@dataclass(eq=False, repr=False)
class Total(Kernel):
    """Add `factor` times the sum of the first `count` values to `out`, in float64. All but `values` are scalars."""

    values: Array | Whole
    count: Array
    factor: Array
    out: Array


# Moving rows and columns


@dataclass(eq=False, repr=False)
class GatherRows(Kernel):
    """Copy and convert the rows `order[position:]` of `source`; with no order, its rows from `position` on.

    Only `width` elements of a source row are read, from its `first_column` on. A value that is not finite sets the
    scalar `non_finite` to NaN.
    """

    source: Slot
    out: Array
    width: int
    order: Slot
    position: Array
    order_length: Array
    non_finite: Array
    first_column: int = 0


@dataclass(eq=False, repr=False)
class StoreRows(Kernel):
    """Copy the current rows to a contiguous array, from its row `position` on."""

    source: Array
    out: Slot
    width: int
    position: Array


@dataclass(eq=False, repr=False)
class CopyColumns(Kernel):
    """Copy and convert `count` runs of columns. Each row of `runs` has a source, a destination and a length."""

    source: Array
    out: Array
    runs: Whole
    count: int


@dataclass(eq=False, repr=False)
class ScatterColumns(CopyColumns):
    """Add the runs to `width` zeros instead."""

    width: int


@dataclass(eq=False, repr=False)
class Shuffle(Kernel):
    """Fill `order` with the permutation that belongs to `seed` and `epoch`, unless it holds that already.

    The scalar `rows` has its length, which is zero where the order is not this kernel's to make.
    """

    order: Slot
    rows: Array
    seed: Array
    epoch: Array
    shuffled_epoch: Array


# Sparse rows: a row's (index, value) pairs lie between its two `bounds`


@dataclass(eq=False, repr=False)
class SparseMatMul(Kernel):
    """`out = start + rows @ weights`."""

    bounds: Array
    indices: Slot
    values: Slot
    weights: Whole
    start: Array
    out: Array
    width: int


@dataclass(eq=False, repr=False)
class SparseGradient(Kernel):
    """`out += rows.T @ deltas`, for the loop's rows counted from row `first` of `out`. `count` has the block's rows."""

    bounds: Whole
    indices: Slot
    values: Slot
    deltas: Whole
    count: Array
    out: Whole
    first: int
    width: int


@dataclass(eq=False, repr=False)
class ListTouched(Kernel):
    """Append to `touched` each row of weights that a block's non-zero pairs name, once, and count them in `length`.

    Rows are counted from `first`, and there are `height` of them. The list starts afresh if `rows_before` is zero.
    """

    bounds: Whole
    indices: Slot
    values: Slot
    count: Array
    rows_before: Array
    first: int
    height: int
    is_listed: Whole
    touched: Whole
    length: Array


@dataclass(eq=False, repr=False)
class Densify(Kernel):
    bounds: Array
    indices: Slot
    values: Slot
    out: Array
    width: int


@dataclass(eq=False, repr=False)
class Locate(Kernel):
    """Turn table positions into pairs: one for a category's code, two for a place between cumulative rows.

    Each row of `tables` describes a column: its table's first row, its size, and whether it is ordered.
    """

    positions: Array
    tables: Whole
    columns: int
    indices: Array
    values: Array


@dataclass(eq=False, repr=False)
class CumulativeSum(Kernel):
    """Replace runs of a matrix's rows by their running sums, in a `direction` of 1 or -1.

    Each row of `runs` has the row that a run starts from, and its length.
    """

    runs: Array
    matrix: Whole
    direction: int
    width: int


# Splitting a kernel by units


class UnitsVariant(NamedTuple):
    kind: Any  # a subclass of Kernel
    variant: Hashable
    unit_axes: tuple[tuple[str, int], ...]


class ByUnits(VariedKernel):
    """Another kernel, on all of a block's `rows`. The loop runs over its units, and is cut at cache lines."""

    def __init__(self, kernel: Kernel, rows: Array) -> None:
        self.variant = UnitsVariant(type(kernel), kernel.variant, tuple(kernel.unit_axes.items()))
        self.may_skip_zeros = kernel.may_skip_zeros
        self.arguments = {
            name: Whole(each) if isinstance(each, np.ndarray) and each.ndim == 2 else each
            for name, each in kernel.arguments.items()
            if name != "width"
        } | {"block_rows": rows}


def units_per_line(dtype: np.dtype[Any]) -> int:
    return LINE // dtype.itemsize


def _extent(array: Array) -> Extent:
    # Rows of units are padded, so even those of a single unit are longer than 1.
    return Extent.UNIT if array.shape[-1] > 1 else Extent.ROW if array.ndim > 1 else Extent.SCALAR


@lru_cache(1024)
def _lift_constants(formula: Formula, dtype: np.dtype[Any]) -> tuple[Formula, Array, list[str], dict[str, Any]]:
    """The template; its constants; its variables but `noise`; and the per-unit tables that become further ones."""
    nodes, constants, tables = [], list[float](), dict[str, Any]()
    for node in formula.nodes:
        if node.op == "per_unit":
            nodes.append(Instruction("variable", value=f"table{len(tables)}"))
            tables[nodes[-1].value] = node.value
        elif node.op == "constant" and node.value not in (0, 1):
            nodes.append(Instruction("constant", value=(len(constants),)))
            constants.append(node.value)
        else:
            nodes.append(node._replace(op="variable") if node.op == "column" else node)
    with np.errstate(over="ignore"):
        values = np.array(constants, dtype)
    return formula._replace(nodes=tuple(nodes)), values, [x for x in formula.variables if x != "noise"], tables
