"""Products with a transposed right operand, whose terms run along the vector lanes; and transposition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ranvier.backends.cpu.kernels.matmul import matmul
from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.kernels.tiles import NonFiniteFlag, Strip, StripReader, either, finish
from ranvier.backends.cpu.kernels.transfer import copy_strided
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import Matrix, Pointer, Value, exchange, transposed
from ranvier.compiler.buffers import LINE
from ranvier.compiler.kernels import DotProducts, InputMatVec, MatVec, Transpose, TransposingMatMul


@emits(TransposingMatMul)
def transposing_matmul(code: Builder, span: Span, **arguments: Any) -> None:
    reader = _TransposingReader(code, arguments["right"], arguments["width"], arguments.pop("scratch").first)
    matmul(code, span, reader=reader, **arguments)


@dataclass
class _TransposingReader(StripReader):
    width: Value
    scratch: Pointer

    def read(self, strip: Strip) -> Matrix:
        code, stride = self.code, self.code.integer(strip.vectors * self.code.target.vector_bytes)
        copy = replace(self.right, first=self.scratch.moved(stride * (0 - strip.first)), row_stride=stride)
        with code.loop(0, strip.vectors * code.lanes, code.lanes) as column:
            sources = _square(code, self.right, strip.column + column, self.width)
            _transpose_square(code, sources, strip.first, strip.last, replace(copy, first=copy.first + column))
        return copy

    def prefetch_next(self, strip: Strip, row: Value, tall: int, rows: Value) -> None:
        code, count = self.code, strip.vectors * self.code.lanes
        share = (rows + (count * tall - 1)) // rows
        low, following = row // tall * share, strip.column + count
        high, line = (low + share).at_most(count), LINE * 8 // code.real.bits
        with code.loop(low, high) as index, code.loop(strip.first, strip.last, line) as term:
            code.prefetch(self.right.row(following + index) + term)


@emits(DotProducts)
def dot_products(
    code: Builder, span: Span, *, left: Matrix, right: Matrix, start: Matrix, out: Matrix,
    factor: Matrix, epilogue: Value, depth: Matrix, width: Value, **unused: object,
) -> None:  # fmt: skip
    terms = depth.scalar
    with code.loop(0, span.size) as row, code.loop(0, width, code.lanes) as column:
        dots = _dots(code, left.row(row), _square(code, right, column, width), terms)
        result = code.variable(start.row(row).vector(column) + dots)
        finish(code, epilogue, [(result, factor.row(row) + column)])
        out.row(row)[column] = result.value


@emits(MatVec)
def matvec(
    code: Builder, span: Span, *, rows: Matrix, weights: Matrix, start: Matrix, out: Matrix, depth: Value,
    non_finite: NonFiniteFlag | None = None,
) -> None:  # fmt: skip
    """With `non_finite`, `rows` may be the caller's, which have no padding."""
    whole = span.size & -code.lanes
    for first, last, count in ((0, whole, code.lanes), (whole, span.size, 1)):
        with code.loop(first, last, count) as row:
            sources = [rows.row(row + step) for step in range(count)]
            sums = _dots(code, weights.first, sources, depth, are_padded=non_finite is None)
            if non_finite is not None:
                non_finite.note(sums)
            for step in range(count):
                out.row(row + step)[0] = start.row(row + step)[0] + sums.lane(step)


@emits(InputMatVec)
def input_matvec(code: Builder, span: Span, *, source: Matrix, position: Matrix, **arguments: Any) -> None:
    rows, flag = arguments.pop("rows"), NonFiniteFlag(code)
    source = replace(source, first=source.row(position.scalar + span.first))
    is_row_major = source.column_stride.equals(code.real.bits // 8)
    with code.when(~is_row_major):
        copy_strided(code, source, rows, span.size, arguments["depth"], flag)
    non_finite = arguments.pop("non_finite")
    matvec(code, span, rows=either(is_row_major, source, rows), non_finite=flag, **arguments)
    flag.raise_in(non_finite)


@emits(Transpose)
def transpose(code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value) -> None:
    with code.loop(0, span.size, code.lanes) as row:
        columns = replace(out, first=out.first + (span.first + row))
        _transpose_square(code, _square(code, source, row, span.size), 0, width, columns)


def _transpose_square(code: Builder, sources: list[Pointer], first: Value | int, last: Value, out: Matrix) -> None:
    """For each place from `first` to `last`, store the sources' values as the vector that starts that row of `out`."""
    with code.loop(first, last, code.lanes) as column:
        corner = out.row(column)
        for step, vector in enumerate(transposed([pointer.vector(column) for pointer in sources])):
            corner.moved(out.row_stride * step)[0] = vector


def _dots(code: Builder, vector: Pointer, sources: list[Pointer], terms: Value, are_padded: bool = True) -> Value:
    """In each lane, the dot product with one of `sources`: one for each lane, or a single one for all."""
    sums = [code.variable(code.splat(0)) for _ in sources]

    def add(term: Value, load: Callable[[Pointer], Value]) -> None:
        factors = vector.vector(term)
        for total, source in zip(sums, sources, strict=True):
            total.value = factors.fma(load(source + term), total.value)

    whole = terms if are_padded else terms & -code.lanes
    with code.loop(0, whole, code.lanes) as term:
        add(term, lambda place: place.vector(0))
    if not are_padded:
        with code.when(whole < terms):
            add(whole, partial(code.load_where, code.first_lanes(terms - whole)))
    vectors = [total.value for total in sums]
    for bit in range(code.lanes.bit_length() - 1):
        pairs = (exchange(a, b, 1 << bit) for a, b in zip(vectors[::2], vectors[1::2] or vectors, strict=True))
        vectors = [low + high for low, high in pairs]
    return vectors[0]


def _square(code: Builder, matrix: Matrix, first: Value, rows: Value) -> list[Pointer]:
    """As many rows as a vector has lanes. Past the end, the last row repeats into lanes that are padding."""
    return [matrix.row((first + step).at_most(rows - 1)) for step in range(code.lanes)]
