"""What the kernels of matrix products share: tiles of sums in registers, strips of columns, and epilogues."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ranvier.backends.cpu.kernels.registry import Span
from ranvier.backends.cpu.vector.builder import Builder, Variable
from ranvier.backends.cpu.vector.values import Matrix, Pointer, Type, Value
from ranvier.compiler.buffers import LINE
from ranvier.compiler.kernels import Epilogue

MultiplyAdd: TypeAlias = Callable[[Value, Value, Value], Value]

_ROW_VECTORS = (8, 4, 2, 1)
#: One row's strip of this many vectors keeps the multiply-add units busy. A narrower one takes just as long.
FULL_STRIP = 8
#: A right operand of this many numbers is worth prefetching: if threads share it, and in any case.
_SHARED, _FAR = 1 << 9, 1 << 17


class NonFiniteFlag:
    """Notes whether any of the caller's values, or of the sums that they enter, is infinite or NaN."""

    def __init__(self, code: Builder, element: Type | None = None) -> None:
        self._code, size = code, (element or code.real).bits
        self._bits = {lanes: code.variable(code.constant(0, Type("i", size, lanes))) for lanes in (1, code.lanes)}

    def note(self, values: Value) -> None:
        """`x - x` has no bit set unless `x` is not finite."""
        self._bits[values.type.lanes].value |= (values - values).as_kind("i")

    def raise_in(self, scalar: Matrix) -> None:
        """Make `scalar` NaN if any was."""
        code = self._code
        with code.when(self._bits[1].value.differs(0) | code.any_lane(self._bits[code.lanes].value.differs(0))):
            scalar.first[0] = math.nan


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

    def check(self, non_finite: NonFiniteFlag | None) -> None:
        """Note each row's sums, before an epilogue can hide an infinity."""
        if non_finite is not None:
            for first, *_ in self._sums:
                non_finite.note(first.value)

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


def row_strips(code: Builder, width: Value) -> Iterator[tuple[Value, int]]:
    """Emit the loop over one row's strips, of whole cache lines. The last takes all that the registers can hold."""
    line = LINE // code.target.vector_bytes
    sizes = sorted({line, *range(0, 2 * FULL_STRIP, max(line, 2))} - {0})
    column, end = code.variable(0), (width + (line * code.lanes - 1)) & -(line * code.lanes)
    with code.repeat_while(lambda: column.value < end):
        left = (end - column.value) // code.lanes
        chosen = (left >= 2 * FULL_STRIP).choose(FULL_STRIP, (left > 1).choose(left & -2, left))
        for vectors in sizes:
            with code.when(chosen.equals(vectors)):
                yield column.value, vectors
        column.value += chosen * code.lanes


class Strip(NamedTuple):
    """The part of a product's right operand that one column of tiles reads: some terms of a few vectors."""

    first: Value
    last: Value
    column: Value
    vectors: int


@dataclass
class StripReader:
    """Reads the strips of a right operand where they lie."""

    code: Builder
    right: Matrix

    def read(self, strip: Strip) -> Matrix:
        """A matrix that has the strip's vectors for each term at the start of that row."""
        return replace(self.right, first=self.right.first + strip.column)

    def prefetch_next(self, strip: Strip, row: Value, tall: int, rows: Value) -> None:
        """Prefetch the share of the next strip that falls to the tile at `row`."""
        share = ((strip.last - strip.first) * tall + rows - 1) // rows
        self.prefetch_terms(strip, row // tall * share, share)

    def prefetch_terms(self, strip: Strip, skipped: Value, count: Value) -> None:
        low = strip.first + skipped
        with self.code.loop(low, (low + count).at_most(strip.last)) as term:
            prefetch_next_strip(self.code, self.right.row(term) + strip.column, strip.vectors)


def partial_sums(start: Matrix, out: Matrix, first_term: Value) -> Matrix:
    """What the terms from `first_term` on are added to."""
    return either(first_term.equals(0), start, out)


def either(condition: Value, then: Matrix, otherwise: Matrix) -> Matrix:
    """One of two matrices whose rows are contiguous."""
    first = replace(otherwise.first, address=condition.choose(then.first.address, otherwise.first.address))
    return replace(otherwise, first=first, row_stride=condition.choose(then.row_stride, otherwise.row_stride))


def finish(code: Builder, epilogue: Value, elements: list[tuple[Variable, Pointer]]) -> None:
    with code.when(epilogue.equals(Epilogue.SCALE)):
        for total, factor in elements:
            total.value *= factor.vector(0)
    with code.when(epilogue.equals(Epilogue.RELU)):
        for total, _ in elements:
            total.value = total.value.at_least(0)
    with code.when(epilogue.equals(Epilogue.GATE)):
        for total, factor in elements:
            total.value = (factor.vector(0) > 0).choose(total.value, 0)


def is_worth_prefetching(code: Builder, span: Span, terms: Value, width: Value) -> Value:
    """What another core or a far cache holds is prefetched, unless the product is too small to repay that."""
    return terms * width >= (span.threads > 1).choose(code.integer(_SHARED), _FAR)


def prefetch_next_strip(code: Builder, strip: Pointer, vectors: int, *, to_write: bool = False) -> None:
    size = vectors * code.target.vector_bytes
    for offset in range(2 * size - 1, size - 1, -LINE):
        code.prefetch(strip.moved(offset), to_write=to_write)
