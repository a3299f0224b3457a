"""Stages that move rows between the caller's arrays and a block, and that total a column."""

from dataclasses import dataclass, replace

import numpy as np

from ranvier.engine.buffers import LINE, Array
from ranvier.engine.program import Slot, Span, Stage, Whole
from ranvier.engine.vector.builder import Builder
from ranvier.engine.vector.values import DOUBLE, INT32, Matrix, Pointer, Type, Value

#: Shuffled rows are fetched this far ahead, and at most this many bytes of each.
_ROWS_AHEAD, _BYTES_AHEAD = 8, 4 * LINE


@dataclass
class Gather(Stage):
    """Copy and convert the rows `order[position:]` of `source`; with no order, its rows from `position` on.

    Only `width` elements of a source row are read. A value that is not finite sets the cell `alarm` to NaN.
    """

    source: Slot
    out: Array
    width: int
    order: Slot
    position: Array
    #: The cell with the length of `order`.
    end: Array
    alarm: Array

    @staticmethod
    def compute(
        span: Span[int], *, source: Array, out: Array, width: int, order: Array | None, position: Array,
        end: Array, alarm: Array,
    ) -> None:  # fmt: skip
        places = slice(position[0] + span.first, position[0] + span.first + span.size)
        out[:, :width] = source[places if order is None else order[places]]
        if not np.isfinite(out[:, :width]).all():
            alarm[0] = np.nan

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, source: Matrix, out: Matrix, width: Value, order: Matrix,
        position: Matrix, end: Matrix, alarm: Matrix,
    ) -> None:  # fmt: skip
        element, first = out.first.element, position.scalar + span.first
        size, last_place = source.first.element.bits // 8, end.scalar - 1
        by_vector = source.column_stride.equals(size) & (width >= code.lanes)
        # x - x has no bit set unless x is infinite or NaN.
        flaws = {
            lanes: code.variable(code.constant(0, Type("i", element.bits, lanes)))
            for lanes in (1, code.lanes)
        }

        def copy(values: Pointer, to: Pointer, lanes: int) -> None:
            to[0] = value = _load(values, lanes).to(element)
            flaws[lanes].value |= (value - value).as_kind("i")

        with code.loop(0, span.size) as row:
            index = code.variable(first + row)
            with code.when(order.first.is_set):
                index.value = order.first[first + row]
                ahead = source.row(order.first[(first + row + _ROWS_AHEAD).at_most(last_place)])
                with code.loop(0, (width * size).at_most(_BYTES_AHEAD), LINE) as offset:
                    code.prefetch(ahead.moved(offset))
            values, to = source.row(index.value), out.row(row)
            with code.when(by_vector), code.loop(0, width, code.lanes) as column:
                start = column.at_most(width - code.lanes)  # the last vector overlaps, so as not to overrun
                copy(values + start, to + start, code.lanes)
            with code.when(~by_vector), code.loop(0, width) as column:
                copy(values.moved(column * source.column_stride), to + column, 1)
        with code.when(flaws[1].value.differs(0) | code.any_lane(flaws[code.lanes].value.differs(0))):
            alarm.first[0] = np.nan


@dataclass
class Scatter(Stage):
    """Copy the rows in hand to the caller's array, from its row `position` on."""

    source: Array
    out: Slot
    width: int
    position: Array

    @staticmethod
    def compute(span: Span[int], *, source: Array, out: Array, width: int, position: Array) -> None:
        out[position[0] + span.first :][: span.size] = source[:, :width]

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, source: Matrix, out: Matrix, width: Value, position: Matrix
    ) -> None:
        first = position.scalar + span.first
        with code.loop(0, span.size) as row:
            values, to = source.row(row), out.row(first + row)
            with code.when(width >= code.lanes), code.loop(0, width, code.lanes) as column:
                start = column.at_most(width - code.lanes)
                to[start] = values.vector(start)
            with code.when(width < code.lanes), code.loop(0, width) as column:
                to[column] = values[column]


@dataclass
class Total(Stage):
    """Add `factor` times the sum of the first `count` values to `out`, in float64. All but `values` are cells."""

    values: Whole
    count: Array
    factor: Array
    out: Array

    @staticmethod
    def compute(span: Span[int], *, values: Array, count: Array, factor: Array, out: Array) -> None:
        out += factor * values[: count[0]].sum(dtype=np.float64)

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, values: Matrix, count: Matrix, factor: Matrix, out: Matrix
    ) -> None:
        length = count.scalar
        sums, whole_vectors = code.variable(code.constant(0, DOUBLE.times(code.lanes))), length & -code.lanes
        with code.loop(0, whole_vectors, code.lanes) as index:
            sums.value += values.first.vector(index).to(DOUBLE)
        total = code.variable(code.across(sums.value, Value.__add__).lane(0))
        with code.loop(whole_vectors, length) as index:
            total.value += values.first[index].to(DOUBLE)
        out.first[0] = out.scalar + factor.scalar * total.value


def _load(values: Pointer, lanes: int) -> Value:
    if values.element != Type("f", 16):
        return values.vector(0, lanes)
    # Not every processor converts half precision, and LLVM would then call a function that is not there.
    bits = replace(values, element=Type("u", 16)).vector(0, lanes).to(INT32)
    size, single = bits & 0x7FFF, Type("f", 32)
    normal = (size < 0x7C00).choose(((size << 13) + (112 << 23)).as_kind("f"), np.nan)
    magnitude = (size < 0x400).choose(size.to(single) * 2.0**-24, normal)
    return (bits < 0x8000).choose(magnitude, -magnitude)
