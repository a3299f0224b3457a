"""Matrix products, with a layer's units in the vector lanes.

One kernel serves the forward pass, the backward pass and the weight gradient, which differ only in their
strides. Every element is one chain of multiply-adds in index order, whichever tile it falls in.
"""

import math
from dataclasses import replace
from typing import Any

from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.kernels.skipping import skipping_matmul
from ranvier.backends.cpu.kernels.tiles import (
    MultiplyAdd,
    NonFiniteFlag,
    Strip,
    StripReader,
    Tile,
    finish,
    is_worth_prefetching,
    partial_sums,
    prefetch_next_strip,
    strips,
)
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import Matrix, Pointer, Value
from ranvier.compiler.kernels import DEPTH_BLOCK, TILE_VECTORS, AddUp, Epilogue, InputMatMul, MatMulKernel, RowMatMul

_LONG_STRIDE, _SPREAD_BLOCK = 1024, 64
#: A lone row's sums wait on themselves, so a narrow strip takes as long as a wide one, and few strips are best.
_LONE_ROW_VECTORS = (8, 5, 4, 3, 2, 1)
_TILE_HEIGHTS, _LOWEST_TILE, _SHORT_SUM = (8, 6, 4), 4, 48


@emits(MatMulKernel)
def matmul(
    code: Builder, span: Span, *, left: Matrix, right: Matrix, start: Matrix, out: Matrix,
    factor: Matrix, epilogue: Value, depth: Matrix, width: Value, height: Value, claim: Matrix,
    multiply_add: MultiplyAdd = Value.fma, reader: StripReader | None = None, non_finite: NonFiniteFlag | None = None,
) -> None:  # fmt: skip
    """With `non_finite`, `left` is the caller's: its sums are checked, and narrow strips prefetch the next rows."""
    terms, rows = (height.equals(0).choose(*pair) for pair in ((depth.scalar, span.size), (span.size, height)))
    if span.run_dense is not None:
        skipping_matmul(code, span, terms, rows, left, right, start, out, factor, epilogue, width, non_finite)
        return
    prefetches = is_worth_prefetching(code, span, terms, width)
    # A strip that was costly to read serves all rows. Otherwise the odd ones take wider strips of their own.
    tiled_rows = rows if reader else rows & -_LOWEST_TILE
    source, block = reader or StripReader(code, right), _terms_at_once(code, terms, left)
    with code.loop(0, terms.at_least(1), block) as first:
        last, is_first = (first + block).at_most(terms), first.equals(0)
        so_far, due = partial_sums(start, out, first), last.equals(terms).choose(epilogue, Epilogue.NONE)

        def emit_tile(row: Value, tall: int, strip: Strip, values: Matrix) -> None:
            # Past the end, the last row repeats.
            may_overrun = reader is not None and tall == _LOWEST_TILE
            steps = [(rows - row - 1).at_most(step) if may_overrun and step else step for step in range(tall)]

            def corner(matrix: Matrix) -> list[Pointer]:
                top = matrix.row(row) + strip.column
                return [top.moved(matrix.row_stride * step) for step in steps]

            tile, top = Tile(code, corner(so_far), strip.vectors), left.row(row)
            if tall > 1:
                with code.when(prefetches):
                    source.prefetch_next(strip, row, tall, tiled_rows)
                with code.when(prefetches & is_first):
                    for place in corner(claim):
                        prefetch_next_strip(code, place, strip.vectors, to_write=True)
            with code.loop(first, last) as term:
                if non_finite is not None and strip.vectors < max(TILE_VECTORS):
                    _prefetch_in_step(code, left, row + rows, tall, term)
                scalar = top.moved(term * left.column_stride)
                tile.add([scalar.moved(left.row_stride * step) for step in steps], values.row(term), multiply_add)
            tile.check(non_finite)
            finish(code, due, list(tile.elements(corner(factor))))
            for total, place in tile.elements(corner(out)):
                place[0] = total.value

        with code.when(tiled_rows > 0):
            for column, vectors in strips(code, width, TILE_VECTORS):
                strip, done = Strip(first, last, column, vectors), code.integer(0)
                values = source.read(strip)
                tall = next(tall for tall in _TILE_HEIGHTS if (tall + 1) * vectors < code.target.registers)
                if tall > _LOWEST_TILE:
                    done = tiled_rows - tiled_rows % math.lcm(tall, _LOWEST_TILE)
                    if tall % _LOWEST_TILE:  # it leaves a second loop to run, which short sums do not repay
                        done = (terms < _SHORT_SUM).choose(0, done)
                    with code.loop(0, done, tall) as row:
                        emit_tile(row, tall, strip, values)
                with code.loop(done, tiled_rows, _LOWEST_TILE) as row:
                    emit_tile(row, _LOWEST_TILE, strip, values)
        if reader is None:
            with code.loop(tiled_rows, rows) as lone:
                for column, vectors in strips(code, width, _LONE_ROW_VECTORS):
                    strip = Strip(first, last, column, vectors)
                    emit_tile(lone, 1, strip, source.read(strip))


@emits(InputMatMul)
def input_matmul(code: Builder, span: Span, **arguments: Any) -> None:
    left, position, non_finite = map(arguments.pop, ("left", "position", "non_finite"))
    flag = NonFiniteFlag(code)
    matmul(code, span, left=replace(left, first=left.row(position.scalar + span.first)), non_finite=flag, **arguments)
    flag.raise_in(non_finite)


@emits(RowMatMul)
def row_matmul(
    code: Builder, span: Span, *, left: Matrix, right: Matrix, start: Matrix, out: Matrix, factor: Matrix,
    epilogue: Value, depth: Matrix, width: Value, **unused: object,
) -> None:  # fmt: skip
    terms = depth.scalar
    for column, vectors in strips(code, width, (4, 2, 1)):
        even, odd = (Tile(code, [start.first + column], vectors) for _ in range(2))
        for total, _ in odd.elements([out.first]):
            total.value = 0
        with code.loop(1, terms, 2) as term:
            even.add([left.first + (term - 1)], right.row(term - 1) + column)
            odd.add([left.first + term], right.row(term) + column)
        with code.loop(terms & -2, terms) as term:
            even.add([left.first + term], right.row(term) + column)
        sums = list(even.elements([factor.first + column]))
        for (total, _), (other, _) in zip(sums, odd.elements([out.first]), strict=True):
            total.value += other.value
        finish(code, epilogue, sums)
        for total, place in even.elements([out.first + column]):
            place[0] = total.value


@emits(AddUp)
def add_up(
    code: Builder, span: Span, *, first: Matrix, distance: Value, count: Value, start: Matrix,
    out: Matrix, width: Value,
) -> None:  # fmt: skip
    with code.loop(0, span.size) as row:
        for column, vectors in strips(code, width, (4, 1)):
            tile = Tile(code, [start.row(row) + column], vectors)
            with code.loop(0, count * distance, distance) as offset:
                for total, place in tile.elements([first.row(row).moved(offset) + column]):
                    total.value += place.vector(0)
            for total, place in tile.elements([out.row(row) + column]):
                place[0] = total.value


def _terms_at_once(code: Builder, terms: Value, left: Matrix) -> Value:
    """The length of the runs, as even as whole vectors allow, that a sum is taken in."""
    block = code.variable(terms.at_least(1))
    with code.when(terms > _SPREAD_BLOCK):
        # Each term of a long transposed `left` lies in a line of its own, and these must stay in the cache too.
        is_spread = left.column_stride >= _LONG_STRIDE
        blocks = is_spread.choose(*((terms + (most - 1)) // most for most in (_SPREAD_BLOCK, DEPTH_BLOCK)))
        block.value = ((terms + blocks - 1) // blocks + (code.lanes - 1)) & -code.lanes
    return block.value


def _prefetch_in_step(code: Builder, matrix: Matrix, row: Value, tall: int, term: Value) -> None:
    """Prefetch a share of `tall` rows, such that all the terms together cover them in either memory order."""
    size = code.real.bits // 8
    step = matrix.column_stride.equals(size).choose(tall * size, matrix.column_stride)
    code.prefetch(matrix.row(row).moved(term * step))
