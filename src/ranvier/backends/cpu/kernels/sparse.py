"""Kernels for inputs given as (index, value) pairs. A row's pairs lie between its two `bounds`."""

from dataclasses import replace

from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.kernels.tiles import Tile, row_strips, strips
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import INT, INT32, Matrix, Value
from ranvier.compiler.kernels import CumulativeSum, Densify, ListTouched, Locate, SparseGradient, SparseMatMul


@emits(SparseMatMul)
def sparse_matmul(
    code: Builder, span: Span, *, bounds: Matrix, indices: Matrix, values: Matrix, weights: Matrix,
    start: Matrix, out: Matrix, width: Value,
) -> None:  # fmt: skip
    with code.loop(0, span.size) as row:
        low, high = bounds.row(row)[0], bounds.row(row)[1]
        for column, vectors in row_strips(code, width):
            tile, strip = Tile(code, [start.row(row) + column], vectors), replace(weights, first=weights.first + column)
            with code.loop(low, high) as pair:
                tile.add([values.first + pair], strip.row(indices.first[pair].to(INT)))
            for total, place in tile.elements([out.row(row) + column]):
                place[0] = total.value


@emits(SparseGradient)
def sparse_gradient(
    code: Builder, span: Span, *, bounds: Matrix, indices: Matrix, values: Matrix, deltas: Matrix,
    count: Matrix, out: Matrix, first: Value, width: Value,
) -> None:  # fmt: skip
    end = span.first + span.size
    with code.loop(0, count.scalar) as row:
        low, high = bounds.row(row)[0], bounds.row(row)[1]
        for column, vectors in strips(code, width):
            delta = [(deltas.row(row) + column).vector(vector * code.lanes) for vector in range(vectors)]
            with code.loop(low, high) as pair:
                index = indices.first[pair].to(INT) - first
                # A zero must not pass a NaN to a row that a lazy update will not visit, and so not clear.
                with code.when((index >= span.first) & (index < end) & values.first[pair].differs(0)):
                    value, sums = values.first[pair].broadcast(), out.row(index) + column
                    for vector, part in enumerate(delta):
                        sums[vector * code.lanes] = value.fma(part, sums.vector(vector * code.lanes))


@emits(ListTouched)
def list_touched(
    code: Builder, span: Span, *, bounds: Matrix, indices: Matrix, values: Matrix, count: Matrix, rows_before: Matrix,
    first: Value, height: Value, is_listed: Matrix, touched: Matrix, length: Matrix,
) -> None:  # fmt: skip
    listed = code.variable(length.scalar)
    with code.when(rows_before.scalar.equals(0)):
        with code.loop(0, listed.value) as place:
            is_listed.first[touched.first[place]] = 0
        listed.value = 0
    with code.loop(0, count.scalar) as row, code.loop(bounds.row(row)[0], bounds.row(row)[1]) as pair:
        index = indices.first[pair].to(INT) - first
        with code.when((index >= 0) & (index < height) & values.first[pair].differs(0)):
            touched.first[listed.value] = index  # overwritten by the next one, if it is a repeat
            listed.value += is_listed.first[index].equals(0).to(INT)
            is_listed.first[index] = 1
    length.first[0] = listed.value


@emits(Densify)
def densify(
    code: Builder, span: Span, *, bounds: Matrix, indices: Matrix, values: Matrix, out: Matrix, width: Value
) -> None:  # fmt: skip
    with code.loop(0, span.size) as row:
        with code.loop(0, width) as column:
            out.row(row)[column] = 0
        with code.loop(bounds.row(row)[0], bounds.row(row)[1]) as pair:
            out.row(row)[indices.first[pair].to(INT)] += values.first[pair]


@emits(Locate)
def locate(
    code: Builder, span: Span, *, positions: Matrix, tables: Matrix, columns: Value, indices: Matrix,
    values: Matrix,
) -> None:  # fmt: skip
    with code.loop(0, span.size) as row:
        pair, to_index, to_value = code.variable(0), indices.row(row), values.row(row)
        with code.loop(0, columns) as column:
            position = positions.row(row)[column]
            first, size, ordered = (tables.row(column)[i] for i in range(3))
            # Written so that it needs no branch on the data. NaN too becomes a safe index.
            limit = size.to(code.real)
            inside = (position > 0).choose(position, 0).at_most(limit)
            entry = inside.to(INT).at_most(size - 1)
            to_index[pair.value] = (first + entry).to(INT32)
            with code.when(ordered.equals(0)):
                to_value[pair.value] = ((position >= 0) & (position < limit)).to(INT).to(code.real)
            with code.when(ordered.differs(0)):
                back = entry.at_most(1)
                to_index[pair.value + 1] = (first + entry - back).to(INT32)
                to_value[pair.value] = fraction = inside - entry.to(code.real)
                to_value[pair.value + 1] = (1 - fraction) * back.to(code.real)
            pair.value += ordered + 1


@emits(CumulativeSum)
def cumulative_sum(code: Builder, span: Span, *, runs: Matrix, matrix: Matrix, direction: Value, width: Value) -> None:
    with code.loop(0, span.size) as run:
        start, size = runs.row(run)[0], runs.row(run)[1]
        for column, vectors in strips(code, width):
            tile = Tile(code, [matrix.row(start) + column], vectors)
            with code.loop(1, size) as step:
                for total, place in tile.elements([matrix.row(start + step * direction) + column]):
                    place[0] = total.value = total.value + place.vector(0)
