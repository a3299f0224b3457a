"""The functions that make nodes. They check shapes, and simplify as they go, so that back ends meet few cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ranvier.ir import ops
from ranvier.ir.expr import Expr, Operand, column, lift, variable
from ranvier.ir.formula import Formula, Instruction
from ranvier.ir.graph import (
    Bucketize,
    Concatenate,
    Constant,
    DType,
    Elementwise,
    Encode,
    Input,
    MatMul,
    Node,
    OuterSum,
    Scatter,
    Take,
)
from ranvier.ir.primitives import REDUCTIONS, VARIABLES

IDENTITY = Formula.of(variable("x0"))
SUM, PRODUCT = Formula.of(variable("x0") + variable("x1")), Formula.of(variable("x0") * variable("x1"))
_EQUAL = Formula.of(variable("x0") == variable("x1"))
#: Up to this many instructions, a formula of inputs and constants is inlined: recomputing beats storing it.
_MOST_INLINED = 6
_MOST_COLUMNS, _MOST_PARTS = 1 << 26, 100_000


def constant(values: ArrayLike, dtype: DType) -> Constant:
    """A matrix, or a vector as its one row."""
    with np.errstate(over="ignore"):
        matrix = np.array(values, dtype, ndmin=2)
    return Constant((), matrix.shape[1], dtype, matrix, rows=len(matrix))


def full(value: float, width: int, dtype: DType) -> Node:
    """The same number for each example and each unit."""
    return Elementwise((), width, dtype, Formula.of(value), width)


def formula_of(function: Callable[..., Operand], *operands: Node, dtype: DType | None = None) -> Node:
    """`elementwise`, for a Python function of one expression for each operand."""
    return elementwise(Formula.of(function(*map(variable, names(len(operands))))), operands, dtype=dtype)


def elementwise(
    formula: Formula, operands: dict[str, Node] | Sequence[Node], *, width: int | None = None, span: int = 1,
    dtype: DType | None = None,
) -> Node:  # fmt: skip
    """A formula of named operands, or of x0, x1 and so on. By default it computes in the first one's dtype.

    A result that is the same for all units of a row has the width 1, unless `width` asks for more. `span` is the
    width that row sums run over, where no operand is that wide.
    """
    named = operands if isinstance(operands, dict) else dict(zip(names(len(operands)), operands, strict=True))
    given = list(named.values())
    dtype = dtype or given[0].dtype
    span = _broadcast([span, width or 1, *(node.width for node in given), *_table_lengths(formula)])
    rows = _rows_of(given)
    # Formulas of weights are inlined, so that each weight matrix is a parameter or one formula of parameters.
    inlined = [node if isinstance(node, Elementwise) and _is_inlined(node, dtype, span) else None for node in given]
    whole_span = max([span, *(node.span for node in inlined if node)])
    leaves: dict[Node, int] = {}
    bindings = tuple(
        _Binding(name, inner.formula if inner else IDENTITY, tuple(leaves.setdefault(x, len(leaves)) for x in parts))
        for name, node, inner in zip(named, given, inlined, strict=True)
        for parts in [inner.operands if inner else (node,)]
    )
    columns = tuple(leaf.width < whole_span for leaf in leaves)
    composed, used, varies = _compose(formula, bindings, columns, span == 1)
    kept = tuple(map(list(leaves).__getitem__, used))
    width = width or (span if varies else 1)
    if varies and width < span:
        raise ValueError(f"A formula gives {span} values for each row, where {width} is needed.")
    if composed == IDENTITY and (kept[0].width, kept[0].dtype) == (width, dtype):
        return kept[0]
    # Only single columns are left, so the node need not span the row.
    if width == 1 and not composed.has_reductions and whole_span > 1:
        return elementwise(composed, kept, dtype=dtype) if kept else Elementwise((), 1, dtype, composed, 1, rows=rows)
    if kept and all(isinstance(x, Constant) for x in kept):  # constant folding
        values = dict(zip(names(len(kept)), (x.values.astype(dtype) for x in kept), strict=True))  # type: ignore[attr-defined]
        return constant(composed.evaluate(values | {"": np.zeros(whole_span, dtype)})[0][:, :width], dtype)
    if rows is None:
        kept = tuple(cast(x, dtype) if x.dtype.itemsize > dtype.itemsize else x for x in kept)
        rows = _rows_of(kept) if kept and width == span else None
    return Elementwise(kept, width, dtype, composed, whole_span, rows=rows)


def add(a: Node | None, b: Node, *, is_shared: bool = False) -> Node:
    """`a + b`, where None is zero. `a` is fused into a matmul `b` as its addend, unless `b` has other users too."""
    if a is None:
        return b
    if isinstance(a, OuterSum) and isinstance(b, OuterSum):
        return replace(a, operands=a.operands + b.operands, firsts=a.firsts + b.firsts)
    if isinstance(b, MatMul) and len(b.operands) == 2 and a.width in (1, b.width) and not is_shared:
        return replace(b, operands=(*b.operands, _as_addend(cast(a, b.dtype), b.width)))
    return elementwise(SUM, (a, b))


def matmul(left: Node, weights: Node, addend: Node | None = None) -> Node:
    """`left @ weights + addend`. A concatenation is never formed: each part is multiplied by its own rows."""
    if weights.rows is None:
        raise ValueError("The right operand of @ must be weights, or a formula of weights alone.")
    if weights.rows != left.width:
        raise ValueError(
            f"A row of {left.width} cannot be multiplied by weights of shape {weights.rows, weights.width}."
        )
    first, total = 0, addend and _as_addend(addend, weights.width)
    for part in left.operands if isinstance(left, Concatenate) else [left]:
        operands = cast(per_example(part), weights.dtype), weights, *([total] if total else [])
        total = MatMul(operands, weights.width, weights.dtype, first)
        first += part.width
    assert total is not None
    return total


def concatenate(parts: Sequence[Node], dtype: DType | None = None) -> Node:
    flat = [each for part in parts for each in (part.operands if isinstance(part, Concatenate) else [part])]
    if len(flat) > _MOST_PARTS:
        raise ValueError(f"A row is concatenated from {len(flat):,} parts; the limit is {_MOST_PARTS:,}.")
    if len(flat) == 1:
        return cast(flat[0], dtype or parts[0].dtype)
    return Concatenate(tuple(map(per_example, flat)), sum(part.width for part in flat), dtype or parts[0].dtype)


def take(source: Node, columns: ArrayLike, dtype: DType | None = None) -> Node:
    if isinstance(columns, range):
        if len(columns) > _MOST_COLUMNS:
            raise ValueError(f"A slice of a row has {len(columns):,} units; the limit is {_MOST_COLUMNS:,}.")
        if columns == range(source.width) and dtype in (None, source.dtype):
            return source
        columns = np.arange(columns.start, columns.stop, columns.step)
    chosen, dtype = np.asarray(columns, np.int64), dtype or source.dtype
    if not (chosen.size and 0 <= chosen.min() <= chosen.max() < source.width):
        raise ValueError(f"A formula or a model reads a unit that is not among the {source.width} of its row.")
    if isinstance(source, Take) and source.dtype in (dtype, source.operands[0].dtype):
        return take(source.operands[0], source.columns[chosen], dtype)
    if len(chosen) == source.width and dtype == source.dtype and (np.diff(chosen) == 1).all():
        return source
    if isinstance(source, Concatenate) and dtype == source.dtype:
        starts = offsets(source.operands)
        if (np.diff(owners := np.searchsorted(starts, chosen, "right") - 1) >= 0).all():
            parts = [take(source.operands[k], chosen[owners == k] - starts[k]) for k in sorted({*owners.tolist()})]
            return concatenate(parts, dtype)
    return Take((per_example(source),), len(chosen), dtype, chosen)


def scatter(source: Node, columns: ArrayLike, width: int) -> Node:
    return Scatter((per_example(source),), width, source.dtype, np.asarray(columns, np.int64))


def cast(source: Node, dtype: DType) -> Node:
    return source if source.dtype == dtype else take(source, range(source.width), dtype)


def bucketize(source: Node, edges: Sequence[ArrayLike]) -> Node:
    return Bucketize((source,), source.width, source.dtype, tuple(np.asarray(each, source.dtype) for each in edges))


def encode(positions: Node, sizes: Sequence[int], ordered: Sequence[bool]) -> Node:
    return Encode((positions,), sum(sizes), positions.dtype, tuple(sizes), tuple(ordered))


def one_hot(codes: Node, width: int) -> Node:
    """`encode` for one column of whole numbers, as a formula that fuses with its users."""
    return elementwise(_EQUAL, (codes, constant(np.arange(width), codes.dtype)), width=width)


def argmax(scores: Node) -> Node:
    """The first position of each row's largest value. It is a valid one even among NaNs."""
    from_end = constant(np.arange(scores.width)[::-1], scores.dtype)
    return formula_of(
        lambda x, k: scores.width - 1 - ops.row_max(ops.where(x >= ops.row_max(x), k, 0)), scores, from_end
    )


def per_example(node: Node, width: int | None = None) -> Node:
    """Broadcast a vector of weights over the examples, and a single column over `width` units."""
    if node.rows not in (None, 1):
        raise ValueError(f"Weights of shape {node.rows, node.width} can only be the right operand of @.")
    if node.rows is None and width in (None, node.width):
        return node
    spread = elementwise(IDENTITY, (node,), width=width or node.width)
    if isinstance(spread, Elementwise):
        return replace(spread, rows=None)
    return Elementwise((spread,), spread.width, spread.dtype, IDENTITY, spread.width)


def expanded(node: Encode | Bucketize) -> Node:
    """The definition of an encoding in terms of the other operations. It is wide, so the CPU never computes it."""
    (source,), dtype = node.operands, node.dtype
    if isinstance(node, Bucketize):
        return scatter(ramps(node), _owners([len(edges) - 1 for edges in node.edges]), node.width)

    def entry(position: Expr, low: Expr, is_ordered: Expr) -> Expr:
        return ops.where(is_ordered > 0, _ramp(position - low), (position >= low) & (position < low + 1))

    lows, owners = np.concatenate([np.arange(size) for size in node.sizes]), _owners(node.sizes)
    return formula_of(
        entry, take(source, owners), constant(lows, dtype), constant(np.take(node.ordered, owners), dtype)
    )


def ramps(node: Bucketize) -> Node:
    """For each bin, the share of it that lies below the value: the piecewise-linear encoding of the positions."""
    lows, scales = (constant(np.concatenate(each), node.dtype) for each in zip(*map(bins_of, node.edges), strict=True))
    values = take(node.operands[0], _owners([len(edges) - 1 for edges in node.edges]))
    return formula_of(lambda x, low, scale: _ramp((x - low) * scale), values, lows, scales)


def bins_of(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's lower edge, and one over its width. Halving first keeps the widest ranges finite."""
    return edges[:-1], 0.5 / np.diff(edges / 2)


def offsets(parts: Sequence[Node]) -> list[int]:
    """Where each part starts in their concatenation, and where the last ends."""
    return [0, *accumulate(part.width for part in parts)]


@lru_cache(64)
def names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def _ramp(x: Expr) -> Expr:
    """`clip(x, 0, 1)`, with derivative 1 at 0 and 0 at 1, so that a bin's edge counts for exactly one bin."""
    return ops.with_slope(ops.clip(x, 0, 1), x, ops.where((x >= 0) & (x < 1), 1, 0))


def _owners(sizes: Sequence[int]) -> np.ndarray:
    """For each expanded column, the index of the column that it comes from."""
    return np.arange(len(sizes)).repeat(sizes)


def _as_addend(node: Node, width: int) -> Node:
    return node if node.rows == 1 and node.width == width and not node.operands else per_example(node, width)


def _broadcast(widths: Sequence[int]) -> int:
    if len(wide := set(widths) - {1}) > 1:
        raise ValueError(f"A formula combines rows of {min(wide)} and of {max(wide)} units, which do not broadcast.")
    return wide.pop() if wide else 1


def _rows_of(operands: Sequence[Node]) -> int | None:
    counts = {node.rows for node in operands}
    if len(many := counts - {1}) > 1:
        shapes = " and ".join(f"({node.rows or 'examples'}, {node.width})" for node in operands if node.rows != 1)
        raise ValueError(f"A formula combines the shapes {shapes}. Multiply by a matrix of weights with @.")
    return many.pop() if many else 1 if counts else None


def _is_inlined(node: Elementwise, dtype: DType, span: int) -> bool:
    if node.dtype != dtype:
        return False
    if node.rows is None:
        is_cheap = len(node.formula.nodes) <= _MOST_INLINED and all(
            isinstance(x, Input | Constant) for x in node.operands
        )
        return is_cheap and node.span in (1, span) and not node.formula.has_reductions
    if node.span not in (1, span) and span > 1:
        raise ValueError("A formula reduces weights of one width and combines the result with rows of another.")
    return True


class _Binding(NamedTuple):
    """The variable `name` stands for `formula`, whose operands are the leaves with those `numbers`."""

    name: str
    formula: Formula
    numbers: tuple[int, ...]


@lru_cache(1024)
def _table_lengths(formula: Formula) -> tuple[int, ...]:
    return tuple(len(node.value) for node in formula.nodes if node.op == "per_unit")


@lru_cache(4096)
def _compose(
    formula: Formula, bindings: tuple[_Binding, ...], columns: tuple[bool, ...], is_one_unit: bool
) -> tuple[Formula, tuple[int, ...], bool]:
    """Inline the bindings into `formula`. `columns` tells which leaves have one value for the whole row.

    Returns the result over x0, x1 and so on; the number of the leaf that each of those names; and whether the result
    differs from unit to unit.
    """
    leaves = [(column if is_column else variable)(str(number)) for number, is_column in enumerate(columns)]
    values = {
        name: inner.substitute(**dict(zip(names(len(numbers)), map(leaves.__getitem__, numbers), strict=True)))[0]
        for name, inner, numbers in bindings
    }
    if is_one_unit:
        nodes = (Instruction("constant", (), n.value[0]) if n.op == "per_unit" else n for n in formula.nodes)
        formula = formula._replace(nodes=tuple(nodes))
    (result,) = formula.rewrite(dict.fromkeys(REDUCTIONS, lift) if is_one_unit else {}, values)
    composed = Formula.of(result)
    renamed = dict(zip(composed.variables, names(len(columns)), strict=False))
    nodes = (node._replace(value=renamed[node.value]) if node.op in VARIABLES else node for node in composed.nodes)
    return composed._replace(nodes=tuple(nodes)), tuple(map(int, renamed)), result.varies
