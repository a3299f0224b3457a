"""Kernels that move rows between the caller's arrays and a block, that move columns, and that total a column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.kernels.tiles import NonFiniteFlag
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import DOUBLE, INT32, Matrix, Pointer, Type, Value, transposed
from ranvier.compiler.buffers import LINE
from ranvier.compiler.kernels import CopyColumns, GatherRows, ScatterColumns, StoreRows, Total

#: Rows are fetched about this far ahead.
_BYTES_AHEAD = 2048


@emits(GatherRows)
def gather_rows(
    code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value, order: Matrix,
    position: Matrix, order_length: Matrix, non_finite: Matrix, first_column: Value,
) -> None:  # fmt: skip
    source = replace(source, first=source.first.moved(first_column * source.column_stride))
    element, first = out.first.element, position.scalar + span.first
    size, is_ordered, flag = source.first.element.bits // 8, order.first.is_set, NonFiniteFlag(code, element)
    by_vector = source.column_stride.equals(size) & (width >= code.lanes)
    # A short row is loaded as part of a vector, and stored with zeros as its padding.
    takes_parts = element.kind == "f" and size >= 4
    by_part = source.column_stride.equals(size) & (width > 1) & (width < code.lanes * takes_parts)
    by_element = ~by_vector & ~by_part
    last_place, distance = order_length.scalar - 1, code.integer(_BYTES_AHEAD) // (width * size + LINE) + 1

    def each_row(condition: Value, in_any_order: bool = True) -> Iterator[tuple[Pointer, Pointer | None, Pointer]]:
        """Emit the loops over rows: each with a row to prefetch, unless the processor can foresee that."""
        with code.when(condition & is_ordered), code.loop(0, span.size) as row:
            later = order.first[(first + row + distance).at_most(last_place)]
            yield source.row(order.first[first + row]), source.row(later), out.row(row)
        if in_any_order:
            with code.when(condition & ~is_ordered), code.loop(0, span.size) as row:
                yield source.row(first + row), None, out.row(row)

    def copy(values: Value, to: Pointer, ahead: Pointer | None) -> None:
        if ahead is not None:
            code.prefetch(ahead)
        to[0] = _converted(values, element, flag)

    for lanes, condition in ((code.lanes, by_vector), (1, by_element)):
        for values, ahead, to in each_row(condition, in_any_order=lanes > 1):
            with code.loop(0, width, lanes) as column:
                start = column.at_most(width - lanes)  # the last vector overlaps, so as not to overrun
                offset = start * (source.column_stride if lanes == 1 else size)
                copy(values.moved(offset).vector(0, lanes), to + start, ahead and ahead.moved(offset))
    if takes_parts:
        is_real = code.first_lanes(width)
        for values, ahead, to in each_row(by_part):
            copy(code.load_where(is_real, values), to, ahead)
    with code.when(by_element & ~is_ordered):
        copy_strided(code, replace(source, first=source.row(first)), out, span.size, width, flag)
    flag.raise_in(non_finite)


def copy_strided(code: Builder, source: Matrix, out: Matrix, rows: Value, width: Value, flag: NonFiniteFlag) -> None:
    """Copy rows that are not contiguous. If the columns are, as in a DataFrame, squares are transposed in registers."""
    element, size, done = out.first.element, source.first.element.bits // 8, code.integer(0)
    if element.kind == "f" and size >= 4:
        done = (source.row_stride.equals(size) & (width > 1)).choose(rows & -code.lanes, 0)
        with code.when(done > 0), code.loop(0, width, code.lanes) as column:
            start = column.at_most(width - code.lanes).at_least(0)  # the last square overlaps, so as not to overrun
            is_real = code.first_lanes(width - start)
            tops = [
                source.first.moved((start + step).at_most(width - 1) * source.column_stride)
                for step in range(code.lanes)
            ]
            with code.loop(0, done, code.lanes) as row:
                for step, values in enumerate(transposed([_converted(top.vector(row), element, flag) for top in tops])):
                    out.row(row + step)[start] = is_real.choose(values, 0)
    with code.loop(0, width) as column, code.loop(done, rows) as row:
        out.row(row)[column] = _converted(source.row(row).moved(column * source.column_stride)[0], element, flag)


def _converted(values: Value, element: Type, flag: NonFiniteFlag) -> Value:
    flag.note(converted := _widened(values).to(element))
    return converted


@emits(StoreRows)
def store_rows(code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value, position: Matrix) -> None:
    first = position.scalar + span.first
    with code.when(width >= code.lanes), code.loop(0, span.size) as row, code.loop(0, width, code.lanes) as column:
        start = column.at_most(width - code.lanes)
        out.row(first + row)[start] = source.row(row).vector(start)
    with code.when(width < code.lanes):
        # A whole vector may spill into the rows that are written next, but not beyond the current rows.
        spilling = (width > 1).choose(span.size - code.integer(code.lanes) // width, 0).at_least(0)
        with code.loop(0, spilling) as row:
            out.row(first + row)[0] = source.row(row).vector(0)
        with code.loop(0, width) as column, code.loop(spilling, span.size) as row:
            out.row(first + row)[column] = source.row(row)[column]


@emits(CopyColumns)
def copy_columns(code: Builder, span: Span, *, source: Matrix, out: Matrix, runs: Matrix, count: Value) -> None:
    element = out.first.element
    with code.loop(0, count) as run:
        origin, destination, length = (runs.row(run)[index] for index in range(3))
        for lanes, applies in ((code.lanes, length >= code.lanes), (1, length < code.lanes)):
            with code.when(applies), code.loop(0, span.size) as row, code.loop(0, length, lanes) as column:
                start = column.at_most(length - lanes)  # the last vector overlaps, so as not to overrun
                out.row(row)[destination + start] = source.row(row).vector(origin + start, lanes).to(element)


@emits(ScatterColumns)
def scatter_columns(
    code: Builder, span: Span, *, source: Matrix, out: Matrix, runs: Matrix, count: Value, width: Value
) -> None:  # fmt: skip
    with code.loop(0, span.size) as row:
        with code.loop(0, width) as column:
            out.row(row)[column] = 0
        with code.loop(0, count) as run:
            origin, destination, length = (runs.row(run)[index] for index in range(3))
            with code.loop(0, length) as column:
                out.row(row)[destination + column] += source.row(row)[origin + column]


@emits(Total)
def total(code: Builder, span: Span, *, values: Matrix, count: Matrix, factor: Matrix, out: Matrix) -> None:
    length = count.scalar
    sums, whole_vectors = code.variable(code.constant(0, DOUBLE.times(code.lanes))), length & -code.lanes
    with code.loop(0, whole_vectors, code.lanes) as index:
        sums.value += values.first.vector(index).to(DOUBLE)
    total = code.variable(code.across(sums.value, Value.__add__).lane(0))
    with code.loop(whole_vectors, length) as index:
        total.value += values.first[index].to(DOUBLE)
    out.first[0] = out.scalar + factor.scalar * total.value


def _widened(values: Value) -> Value:
    if values.type.kind != "f" or values.type.bits > 16:
        return values
    # Not every processor converts half precision, and LLVM would then call a function that is not there.
    bits = values.as_kind("u").to(INT32)
    size, single = bits & 0x7FFF, Type("f", 32)
    normal = (size < 0x7C00).choose(((size << 13) + (112 << 23)).as_kind("f"), np.nan)
    magnitude = (size < 0x400).choose(size.to(single) * 2.0**-24, normal)
    return (bits < 0x8000).choose(magnitude, -magnitude)
