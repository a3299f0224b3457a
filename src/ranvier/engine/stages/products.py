"""Matrix products, with a layer's units in the vector lanes.

One kernel serves the forward pass, the backward pass and the weight gradient, which differ only in their
strides. Every element is one chain of multiply-adds in index order, whichever tile it falls in.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ranvier.engine.buffers import LINE, Array
from ranvier.engine.program import Span, Stage, Transposed, Whole
from ranvier.engine.vector.builder import Builder, Variable
from ranvier.engine.vector.values import Matrix, Pointer, Value

MultiplyAdd: TypeAlias = Callable[[Value, Value, Value], Value]

#: Terms summed per visit to a tile, so that a strip of the right operand stays in the first-level cache.
_DEPTH_BLOCK = 128
_WORTH_PREFETCHING = 1 << 13
_TILE_HEIGHTS, _TILE_VECTORS, _ROW_VECTORS = (8, 4), (3, 2, 1), (8, 4, 2, 1)


class Ending(IntEnum):
    """What a product does to its sums while they are in registers. Anything else takes a stage of its own."""

    PLAIN = 0
    SCALE = 1  # times `factor`
    CLAMP = 2  # at least zero
    GATE = 3  # zero unless `factor` is positive


class Tile:
    """A block of the result, held in registers while terms are added to it."""

    def __init__(self, code: Builder, starts: Sequence[Pointer], vectors: int) -> None:
        self.columns = [vector * code.lanes for vector in range(vectors)]
        self._sums = [[code.variable(start.vector(column)) for column in self.columns] for start in starts]

    def add(self, scalars: Sequence[Pointer], right: Pointer, multiply_add: MultiplyAdd = Value.fma) -> None:
        """Add the product of one scalar for each row and one row of vectors."""
        vectors = [right.vector(column) for column in self.columns]
        for sums, scalar in zip(self._sums, scalars, strict=True):
            factor = scalar[0].broadcast()
            for total, vector in zip(sums, vectors, strict=True):
                total.value = multiply_add(factor, vector, total.value)

    def elements(self, rows: Sequence[Pointer]) -> Iterator[tuple[Variable, Pointer]]:
        """Each sum, with its place in the matrix that `rows` point into."""
        for sums, row in zip(self._sums, rows, strict=True):
            yield from zip(sums, (row + column for column in self.columns), strict=True)


def strips(code: Builder, width: Value, sizes: Sequence[int] = _ROW_VECTORS) -> Iterator[tuple[Value, int]]:
    """Emit loops that cover `width` columns with strips of the given numbers of vectors, widest first."""
    column, end = code.variable(0), (width + (code.lanes - 1)) & -code.lanes
    for vectors in sizes:

        def fits(vectors: int = vectors) -> Value:
            left = end - column.value
            # Four vectors are better taken as two and two than as three and a lone one.
            return (left >= vectors * code.lanes) & left.differs(4 * code.lanes if vectors == 3 else -1)

        with code.repeat_while(fits):
            yield column.value, vectors
            column.value += vectors * code.lanes


@dataclass
class Product(Stage):
    """`out = start + left @ right`, with an `Ending`. `depth` is a cell; `start` may be `out`.

    With a `height`, the result has that many rows, and the rows in hand are the terms of its sums.
    """

    left: Array | Transposed
    right: Array | Whole
    start: Array
    out: Array | Whole
    factor: Array
    ending: int
    depth: Array
    width: int
    height: int = 0

    @staticmethod
    def compute(
        span: Span[int], *, left: Array, right: Array, start: Array, out: Array, factor: Array,
        ending: int, depth: Array, width: int, height: int,
    ) -> None:  # fmt: skip
        terms = span.size if height else depth[0]
        total = start[..., :width] + left[:, :terms] @ right[:terms, :width]
        if ending == Ending.SCALE:
            total *= factor[:, :width]
        elif ending == Ending.GATE:
            total = np.where(factor[:, :width] > 0, total, 0)
        out[:, :width] = np.maximum(total, 0) if ending == Ending.CLAMP else total

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, left: Matrix, right: Matrix, start: Matrix, out: Matrix,
        factor: Matrix, ending: Value, depth: Matrix, width: Value, height: Value,
        multiply_add: MultiplyAdd = Value.fma,
    ) -> None:  # fmt: skip
        terms, rows = (height.equals(0).choose(*pair) for pair in ((depth.scalar, span.size), (span.size, height)))
        # In a small product nothing is worth the instructions that asking ahead takes.
        is_shared = (span.threads > 1) & (terms * width >= _WORTH_PREFETCHING)
        tiled_rows = rows & -min(_TILE_HEIGHTS)
        blocks = (terms + (_DEPTH_BLOCK - 1)) // _DEPTH_BLOCK
        block = code.variable(terms.at_least(1))
        with code.when(blocks > 1):
            block.value = (terms + blocks - 1) // blocks
        with code.loop(0, terms.at_least(1), block.value) as first:
            last, is_first = (first + block.value).at_most(terms), first.equals(0)
            address = is_first.choose(start.first.address, out.first.address)
            stride = is_first.choose(start.row_stride, out.row_stride)
            so_far = replace(out, first=replace(out.first, address=address), row_stride=stride)
            due = last.equals(terms).choose(ending, Ending.PLAIN)

            def emit_tile(row: Value, tall: int, column: Value, vectors: int) -> None:
                def corner(matrix: Matrix) -> list[Pointer]:
                    top = matrix.row(row) + column
                    return [top.moved(matrix.row_stride * step) for step in range(tall)]

                tile, top = Tile(code, corner(so_far), vectors), left.row(row)
                if tall > 1:
                    with code.when(is_shared):
                        # Another core holds these lines. Each tile asks for its share of the next strip.
                        share = (block.value * tall + tiled_rows - 1) // tiled_rows
                        low = first + row // tall * share
                        with code.loop(low, (low + share).at_most(last)) as term:
                            _prefetch_next(code, right.row(term) + column, vectors)
                        for place in corner(out):
                            _prefetch_next(code, place, vectors, to_write=True)
                with code.loop(first, last) as term:
                    scalar = top.moved(term * left.column_stride)
                    tile.add(
                        [scalar.moved(left.row_stride * step) for step in range(tall)],
                        right.row(term) + column,
                        multiply_add,
                    )
                _end(code, due, list(tile.elements(corner(factor))))
                for total, place in tile.elements(corner(out)):
                    place[0] = total.value

            with code.when(tiled_rows > 0):
                for column, vectors in strips(code, width, _TILE_VECTORS):
                    row = code.variable(0)
                    for tall in _TILE_HEIGHTS:
                        if (tall + 1) * vectors < code.target.registers:
                            with code.loop(row.value, tiled_rows - (tall - 1), tall) as top:
                                emit_tile(top, tall, column, vectors)
                                row.value = top + tall
            with code.loop(tiled_rows, rows) as lone:
                for column, vectors in strips(code, width):
                    emit_tile(lone, 1, column, vectors)


class DotProducts(Product):
    """`Product` with `right` transposed, for so few rows that making a transposed copy would not pay."""

    @staticmethod
    def compute(span: Span[int], *, right: Array, **others: Array) -> None:  # type: ignore[override]
        Product.compute(span, right=right.T, **others)  # type: ignore[arg-type]

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, left: Matrix, right: Matrix, start: Matrix, out: Matrix,
        factor: Matrix, ending: Value, depth: Matrix, width: Value, **unused: object,
    ) -> None:  # fmt: skip
        terms = depth.scalar
        with code.loop(0, span.size) as row, code.loop(0, width, code.lanes) as column:
            dots = _dots(code, left.row(row), _square(code, right, column, width), terms)
            result = code.variable(start.row(row).vector(column) + dots)
            _end(code, ending, [(result, factor.row(row) + column)])
            out.row(row)[column] = result.value


@dataclass
class RowDots(Stage):
    """`out[:, 0] = start[0] + rows @ weights`, for one unit: the lanes take its `depth` inputs."""

    rows: Array
    weights: Whole
    start: Whole
    out: Array
    depth: int

    @staticmethod
    def compute(span: Span[int], *, rows: Array, weights: Array, start: Array, out: Array, depth: int) -> None:
        out[:, 0] = start[0] + rows[:, :depth] @ weights[:depth]

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, rows: Matrix, weights: Matrix, start: Matrix, out: Matrix, depth: Value
    ) -> None:  # fmt: skip
        bias, whole = start.scalar.broadcast(), span.size & -code.lanes
        with code.loop(0, whole, code.lanes) as row:
            sums = bias + _dots(code, weights.first, [rows.row(row + step) for step in range(code.lanes)], depth)
            for step in range(code.lanes):
                out.row(row + step)[0] = sums.lane(step)
        with code.loop(whole, span.size) as row:
            out.row(row)[0] = (bias + _dots(code, weights.first, [rows.row(row)], depth)).lane(0)


@dataclass
class AddUp(Stage):
    """`out = start +` the sum of `count` matrices, which lie `distance` bytes apart from `first` on."""

    first: Array
    distance: int
    count: int
    start: Array
    out: Array
    width: int

    @staticmethod
    def compute(
        span: Span[int], *, first: Array, distance: int, count: int, start: Array, out: Array, width: int
    ) -> None:
        matrices = as_strided(first, (count, *first.shape), (distance, *first.strides))
        out[:, :width] = start[..., :width] + matrices[..., :width].sum(axis=0)

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, first: Matrix, distance: Value, count: Value, start: Matrix,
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


@dataclass
class Transpose(Stage):
    """Copy the rows in hand into the columns of `out`. They must start at a multiple of a vector."""

    source: Array
    out: Whole
    width: int

    @staticmethod
    def compute(span: Span[int], *, source: Array, out: Array, width: int) -> None:
        out[:width, span.first : span.first + span.size] = source[:, :width].T

    @staticmethod
    def emit(code: Builder, span: Span[Value], *, source: Matrix, out: Matrix, width: Value) -> None:
        with code.loop(0, span.size, code.lanes) as row:
            sources = _square(code, source, row, span.size)
            with code.loop(0, width, code.lanes) as column:
                vectors = [pointer.vector(column) for pointer in sources]
                for bit in reversed(range(code.lanes.bit_length() - 1)):
                    for low in (lane for lane in range(code.lanes) if not lane & 1 << bit):
                        high = low | 1 << bit
                        vectors[low], vectors[high] = _exchange(vectors[low], vectors[high], 1 << bit)
                corner = out.row(column) + (span.first + row)
                for step, vector in enumerate(vectors):
                    corner.moved(out.row_stride * step)[0] = vector


def _dots(code: Builder, vector: Pointer, sources: list[Pointer], terms: Value) -> Value:
    """In each lane, the dot product with one of `sources`: one for each lane, or a single one for all."""
    sums = [code.variable(code.splat(0)) for _ in sources]
    with code.loop(0, terms, code.lanes) as term:
        factors = vector.vector(term)
        for total, source in zip(sums, sources, strict=True):
            total.value = factors.fma(source.vector(term), total.value)
    vectors = [total.value for total in sums]
    for bit in range(code.lanes.bit_length() - 1):
        pairs = (_exchange(a, b, 1 << bit) for a, b in zip(vectors[::2], vectors[1::2] or vectors, strict=True))
        vectors = [low + high for low, high in pairs]
    return vectors[0]


def _end(code: Builder, ending: Value, elements: list[tuple[Variable, Pointer]]) -> None:
    with code.when(ending.equals(Ending.SCALE)):
        for total, factor in elements:
            total.value *= factor.vector(0)
    with code.when(ending.equals(Ending.CLAMP)):
        for total, _ in elements:
            total.value = total.value.at_least(0)
    with code.when(ending.equals(Ending.GATE)):
        for total, factor in elements:
            total.value = (factor.vector(0) > 0).choose(total.value, 0)


def _prefetch_next(code: Builder, strip: Pointer, vectors: int, *, to_write: bool = False) -> None:
    size = vectors * code.target.vector_bytes
    for offset in range(2 * size - 1, size - 1, -LINE):
        code.prefetch(strip.moved(offset), to_write=to_write)


def _square(code: Builder, matrix: Matrix, first: Value, rows: Value) -> list[Pointer]:
    """As many rows as a vector has lanes. Past the end, the last row repeats into lanes that are padding."""
    return [matrix.row((first + step).at_most(rows - 1)) for step in range(code.lanes)]


def _exchange(a: Value, b: Value, size: int) -> tuple[Value, Value]:
    """One round of a transposition: `a`'s odd groups of `size` lanes trade places with `b`'s even ones."""
    lanes = a.type.lanes
    low = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
    high = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
    return a.shuffle(b, low), a.shuffle(b, high)
