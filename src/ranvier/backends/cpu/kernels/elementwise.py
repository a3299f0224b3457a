"""The kernel that runs a formula, as every activation, loss and update rule is; and the search for a value's bin."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.rows import ComputedOperand, RowLoops, StoredOperand
from ranvier.backends.cpu.vector.values import INT, INT32, Matrix, Value
from ranvier.compiler.kernels import BucketizeKernel, ElementwiseKernel, ElementwiseVariant, Extent
from ranvier.ir.hashes import NOISE_RANGE, scramble, unit_noise

_SEARCHES = 4


@emits(ElementwiseKernel)
def elementwise(
    code: Builder, span: Span, *, variant: ElementwiseVariant, width: Value, constants: Matrix, **operands: Any
) -> None:  # fmt: skip
    def noise(row: Value) -> Callable[[Value], Value]:
        step_key = scramble(operands["noise_seed"].scalar + operands["noise_stream"], operands["noise_step"].scalar)
        key = scramble(step_key, operands["noise_rows_before"].scalar + span.first + row).to(INT32).broadcast()

        def at(column: Value) -> Value:
            units = (column + span.first_unit).to(INT32).broadcast() + code.lane_numbers(INT32)
            bits: Value = unit_noise(key, units)
            return bits.to(code.real) * (1 / NOISE_RANGE)

        return at

    inputs = {name: StoredOperand(operands[name], extent) for name, extent in variant.inputs}
    leaves: dict[int, StoredOperand | ComputedOperand] = {}
    for index, node in enumerate(variant.template.nodes):
        if node.op == "variable":
            leaves[index] = inputs.get(node.value, noise)
        elif node.op == "constant" and isinstance(node.value, tuple):
            leaves[index] = StoredOperand(replace(constants, first=constants.first + node.value[0]), Extent.SCALAR)
    outputs = [
        StoredOperand(operands[f"out{i}"], extent, i in variant.totals) for i, extent in enumerate(variant.outputs)
    ]
    RowLoops(code, variant.template, leaves, outputs, width, operands.get("spare")).emit(span.size)


@emits(BucketizeKernel)
def bucketize(
    code: Builder, span: Span, *, source: Matrix, out: Matrix, width: Value, columns: Matrix, lows: Matrix,
    scales: Matrix,
) -> None:  # fmt: skip
    """A binary search with no branch on the data, for a few rows side by side, as each waits on its own loads."""
    with code.loop(0, width) as column:
        first, bins = columns.row(column)[0], columns.row(column)[1]
        with code.loop(0, span.size, _SEARCHES) as top:
            rows = [(top + step).at_most(span.size - 1) for step in range(_SEARCHES)]  # past the end, the last repeats
            searches, left = [(source.row(row)[column], code.variable(first)) for row in rows], code.variable(bins)
            with code.repeat_while(lambda: left.value > 1):
                half = left.value >> 1
                for value, found in searches:
                    found.value += half & 0 - (lows.first[found.value + half] <= value).to(INT)
                left.value -= half
            for row, (value, found) in zip(rows, searches, strict=True):
                share = ((value - lows.first[found.value]) * scales.first[found.value]).at_least(0).at_most(1)
                out.row(row)[column] = (found.value - first).to(code.real) + share
