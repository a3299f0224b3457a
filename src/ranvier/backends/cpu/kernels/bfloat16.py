"""Products of bfloat16 numbers, summed in float32.

The processor multiplies two terms at once, which share a 32-bit word. Packed matrices are kept in float32
arrays, so to the tiles of `matmul` they are simply matrices with half as many terms.
"""

from dataclasses import replace
from typing import Any

from ranvier.backends.cpu.kernels.matmul import matmul
from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import Matrix, Value
from ranvier.compiler.kernels import BFloat16MatMul, PackAcross, PackAlong


@emits(BFloat16MatMul)
def bfloat16_matmul(
    code: Builder, span: Span, *, left: Matrix, right: Matrix, depth: Matrix, height: Value, **others: Any
) -> None:
    words, sums_rows = replace(depth, known=(depth.scalar + 1) >> 1), height.differs(0)
    skipped = sums_rows.choose(span.first >> 1, 0)
    span = span._replace(size=sums_rows.choose((span.size + 1) >> 1, span.size))
    left = replace(left, first=left.first.moved(skipped * left.column_stride))
    right = replace(right, first=right.row(skipped))
    matmul(
        code, span, left=left, right=right, depth=words, height=height, multiply_add=code.multiply_add_pairs, **others
    )


@emits(PackAlong)
def pack_along(code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value) -> None:
    with code.loop(0, span.size) as row, code.loop(0, width, 2 * code.lanes) as column:
        # Where the row has no second vector the first is read again, for words that nothing reads.
        following = (column + code.lanes < width).choose(column + code.lanes, column)
        a, b = source.row(row).vector(column), source.row(row).vector(following)
        out.row(row)[column >> 1] = _pack(*(a.shuffle(b, range(odd, 2 * code.lanes, 2)) for odd in (0, 1)))


@emits(PackAcross)
def pack_across(code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value) -> None:
    with code.loop(0, span.size, 2) as row:
        is_pair = row + 1 < span.size
        low, high, to = (source.row(row), source.row(is_pair.choose(row + 1, row)), out.row(span.first + row >> 1))
        with code.loop(0, width, code.lanes) as column:
            to[column] = _pack(low.vector(column), is_pair.choose(high.vector(column), 0))


def _pack(low: Value, high: Value) -> Value:
    """Round both to the nearest bfloat16, with halves away from zero. The NaN that arithmetic makes stays NaN."""
    return ((low.as_kind("u") + 0x8000) >> 16 | (high.as_kind("u") + 0x8000) & 0xFFFF0000).as_kind("f")
