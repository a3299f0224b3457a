"""A matrix product that skips the zeros of its left operand, such as blank pixels and the outputs of ReLU.

Adding a zero product changes no sum, so it gives the values of the dense kernel, to which it hands any call whose
sample shows too few zeros. Each row's non-zero terms are noted as the bits of a mask, and its sums stay in registers
while those terms are added.
"""

from collections.abc import Iterator
from dataclasses import replace

from ranvier.backends.cpu.kernels.registry import Span
from ranvier.backends.cpu.kernels.tiles import (
    FULL_STRIP,
    NonFiniteFlag,
    Strip,
    StripReader,
    Tile,
    finish,
    is_worth_prefetching,
    partial_sums,
    row_strips,
)
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import INT, Matrix, Pointer, Type, Value
from ranvier.compiler.kernels import Epilogue

#: A row's mask is two words, and covers so few terms that their strip of `right` stays in the first-level cache.
_WORD = Type("u", 32)
_TERMS, _ROWS = 2 * _WORD.bits, 256
_SAMPLED_VECTORS = 16
#: Skipping pays below this percentage of non-zeros. Arm loads fewer vectors for each multiply-add, and so needs less.
_BREAK_EVEN, _BREAK_EVEN_ON_ARM = 68, 40


def skipping_matmul(
    code: Builder, span: Span, terms: Value, rows: Value, left: Matrix, right: Matrix, start: Matrix, out: Matrix,
    factor: Matrix, epilogue: Value, width: Value, non_finite: NonFiniteFlag | None,
) -> None:  # fmt: skip
    assert span.run_dense is not None
    with code.when(~_has_many_zeros(code, left, rows, terms, width)):
        span.run_dense()
    words, prefetches = replace(code.scratch(2 * _ROWS), element=_WORD), is_worth_prefetching(code, span, terms, width)
    with code.loop(0, rows, _ROWS) as top, code.loop(0, terms, _TERMS) as first:
        count, last = (rows - top).at_most(_ROWS), (first + _TERMS).at_most(terms)
        block = replace(left, first=left.row(top).moved(first * left.column_stride))
        with code.loop(0, 2) as half:
            skipped = half * _WORD.bits
            part = replace(block, first=block.first.moved(skipped * left.column_stride))
            length = (last - first - skipped).at_most(_WORD.bits).at_least(0)
            _note_non_zeros(code, part, count, length, words + half * _ROWS)
        so_far, due = partial_sums(start, out, first), last.equals(terms).choose(epilogue, Epilogue.NONE)
        share = (last - first + count - 1) // count * prefetches.to(INT)
        for column, vectors in row_strips(code, width):
            strip = replace(right, first=right.row(first) + column)
            with code.loop(0, count) as row:
                StripReader(code, right).prefetch_terms(Strip(first, last, column, vectors), row * share, share)
                tile, factors = Tile(code, [so_far.row(top + row) + column], vectors), block.row(row)
                for term in _set_bits(code, words[row].to(INT) | words[row + _ROWS].to(INT) << _WORD.bits):
                    tile.add([factors.moved(term * left.column_stride)], strip.row(term))
                tile.check(non_finite)
                finish(code, due, list(tile.elements([factor.row(top + row) + column])))
                for total, place in tile.elements([out.row(top + row) + column]):
                    place[0] = total.value


def _has_many_zeros(code: Builder, left: Matrix, rows: Value, terms: Value, width: Value) -> Value:
    """Judge by vectors that are spread over both axes of `left`. It must be contiguous along one of them."""
    size = code.real.bits // 8
    is_row_major = left.column_stride.equals(size)
    lines, length = is_row_major.choose(rows, terms), is_row_major.choose(terms, rows)
    stride = is_row_major.choose(left.row_stride, left.column_stride)
    non_zeros = code.variable(_SAMPLED_VECTORS * code.lanes)
    with code.when((is_row_major | left.row_stride.equals(size)) & (length >= code.lanes) & (lines > 0)):
        non_zeros.value = 0
        with code.loop(0, _SAMPLED_VECTORS) as sample:
            line = left.first.moved(lines * sample // _SAMPLED_VECTORS * stride)
            flags = line.vector((length - code.lanes) * sample // _SAMPLED_VECTORS).differs(0)
            non_zeros.value += code.intrinsic("ctpop", code.bits_of(flags).to(INT))
    vectors = ((width + (code.lanes - 1)) // code.lanes).at_most(FULL_STRIP)
    break_even = _BREAK_EVEN_ON_ARM if code.target.is_arm else _BREAK_EVEN
    return non_zeros.value * (100 * FULL_STRIP) < vectors * (break_even * _SAMPLED_VECTORS * code.lanes)


def _note_non_zeros(code: Builder, left: Matrix, rows: Value, terms: Value, words: Pointer) -> None:
    """Set bit `term` of `words[row]` where `left` is not zero. Vectors run along whichever axis is contiguous."""
    is_row_major = left.column_stride.equals(code.real.bits // 8)
    across = is_row_major.choose(0, rows & -code.lanes)
    with code.loop(0, across, code.lanes) as row:
        masks = code.variable(code.constant(0, _WORD.times(code.lanes)))
        with code.loop(1, terms + 1) as back:
            values = left.row(row).moved((terms - back) * left.column_stride).vector(0)
            masks.value = masks.value << 1 | values.differs(0).to(_WORD)
        words[row] = masks.value
    is_whole = is_row_major & terms.equals(_WORD.bits)
    with code.when(is_whole), code.loop(0, rows) as row:
        words[row] = code.bits_of(left.row(row).vector(0, _WORD.bits).differs(0))
    along = is_row_major.choose(terms & -code.lanes, 0)
    with code.when(~is_whole), code.loop(across, rows) as row:
        mask = code.variable(0)
        with code.loop(0, along, code.lanes) as term:
            mask.value |= code.bits_of(left.row(row).vector(term).differs(0)).to(INT) << term
        with code.loop(along, terms) as term:
            mask.value |= left.row(row).moved(term * left.column_stride)[0].differs(0).to(INT) << term
        words[row] = mask.value.to(_WORD)


def _set_bits(code: Builder, word: Value) -> Iterator[Value]:
    """Emit the loop over the positions of a word's set bits, from the lowest."""
    rest = code.variable(word)
    with code.repeat_while(lambda: rest.value.differs(0)):
        yield code.lowest_bit(rest.value)
        rest.value &= rest.value - 1
