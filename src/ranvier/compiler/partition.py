"""How threads share the work on a block, so that little passes between their cores.

Threads that split a layer's rows each read all its weights, most of which another core has just updated. For few
rows or many weights it is cheaper to exchange activations, at the price of a barrier after the layer. So a wide layer
is split by units. A deep one is also summed in two halves, each by the threads that update that half of the weights.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from ranvier.arrays import Array
from ranvier.compiler.buffers import fixed, zeros
from ranvier.compiler.kernels import ByUnits, ElementwiseKernel, Epilogue, GatherRows, MatMulKernel, units_per_line
from ranvier.compiler.program import Kernel, Loop, Region, Whole
from ranvier.ir import ops
from ranvier.ir.expr import variable
from ranvier.ir.formula import Formula
from ranvier.tuning import TUNING

_FEWEST_ROWS, _FEWEST_WEIGHTS = 4, 1 << 15
_SUM = variable("low") + variable("high")
_SUMS: dict[int, Formula] = {Epilogue.NONE: Formula.of(_SUM), Epilogue.RELU: Formula.of(ops.maximum(_SUM, 0))}


def is_wide(depth: int, width: int, rows: int) -> bool:
    """Whether a product's weights outweigh its `rows` rows, and give each thread enough to do between barriers."""
    return width >= TUNING.fewest_units_to_split and depth * width >= _FEWEST_WEIGHTS and 2 * width >= 3 * rows


class Partitioner:
    """Makes the regions for blocks of up to `most_rows` rows. The scalar `rows` counts those of the current block."""

    def __init__(self, rows: Array, most_rows: int, grain: int, units_per_line: int) -> None:
        self._rows, self._most_rows, self._grain, self._line = rows, most_rows, grain, units_per_line

    def regions(self, kernels: Iterable[Kernel]) -> list[Region]:
        regions: list[Region] = []
        # The kernels of the next region, and the units that it is split by; 0 if by rows.
        waiting: list[Kernel] = []
        units = 0
        for kernel in kernels:
            wide, deep = self._kind(kernel)
            gather = waiting.pop() if deep and waiting and _gathers_left(waiting[-1], kernel) else None
            if wide or deep or (units and not _can_follow(kernel, waiting[0], units)):
                regions.append(self._region(waiting, units))
                waiting, units = [], cast(MatMulKernel, kernel).width if wide else 0
            if deep:
                halves, kernel = _halved(cast(MatMulKernel, kernel))
                if isinstance(gather, GatherRows):
                    copies = self._side_by_side(_halved_gather(gather, halves[0].depth.item()), 0)
                    regions[-1] = Region([*regions[-1].loops, *copies], regions[-1].is_parallel)
                regions.append(Region(self._side_by_side(halves, units)))
            waiting.append(kernel)
        return [*regions, self._region(waiting, units)]

    def _side_by_side(self, halves: Sequence[Kernel], units: int) -> list[Loop]:
        """Loops of which the first half of the threads runs one, and the second half the other."""
        return [self._loop([half], units)._replace(part=part, parts=2) for part, half in enumerate(halves)]

    def _region(self, kernels: list[Kernel], units: int) -> Region:
        return Region([self._loop(kernels, units)], is_parallel=units > 0 or self._most_rows > _FEWEST_ROWS)

    def _loop(self, kernels: list[Kernel], units: int) -> Loop:
        if units:
            return Loop([ByUnits(kernel, self._rows) for kernel in kernels], fixed(units), self._line)
        return Loop(kernels, self._rows, _FEWEST_ROWS, self._grain)

    def _kind(self, kernel: Kernel) -> tuple[bool, bool]:
        """Whether a kernel is wide, and whether deep. Halving reorders a sum, so it must not depend on the threads."""
        if not isinstance(kernel, MatMulKernel):
            return False, False
        depth, width, rows = kernel.depth.item(), kernel.width, self._most_rows
        is_deep = depth >= max(TUNING.fewest_terms_to_halve, 2 * rows) and depth * width >= _FEWEST_WEIGHTS
        return is_wide(depth, width, rows), is_deep and type(kernel) is MatMulKernel and kernel.epilogue in _SUMS


def _can_follow(kernel: Kernel, first: Kernel, units: int) -> bool:
    """Whether a kernel can join a region that is split by units. Other threads may still read the left operand."""
    if not (isinstance(kernel, ElementwiseKernel) and kernel.unit_axes and kernel.arguments["width"] == units):
        return False
    left = getattr(getattr(first, "left", None), "base", None)
    return not any(name.startswith("out") and cast(Array, out).base is left for name, out in kernel.arguments.items())


def _halved(product: MatMulKernel) -> tuple[list[MatMulKernel], Kernel]:
    """The products for the two halves of its sums, and the kernel that adds them."""
    left, right, out = cast("tuple[Array, Whole, Array]", (product.left, product.right, product.out))
    depth = product.depth.item()
    middle, spare = (depth + 7) // 8 * 4, zeros(out.shape, out.dtype)
    low = replace(product, depth=fixed(middle), epilogue=Epilogue.NONE)
    high = MatMulKernel(
        left[:, middle:], Whole(right.array[middle:]), zeros(out.shape[1:], out.dtype), spare, spare, Epilogue.NONE,
        fixed(depth - middle), product.width,
    )  # fmt: skip
    return [low, high], ElementwiseKernel(_SUMS[product.epilogue], {"low": out, "high": spare}, [out], product.width)


def _gathers_left(earlier: Kernel, product: Kernel) -> bool:
    """Each half must fill a vector, since a narrower one is stored with zeros after it."""
    is_long = isinstance(earlier, GatherRows) and earlier.width >= 4 * units_per_line(earlier.out.dtype)
    return is_long and cast(GatherRows, earlier).out is cast(MatMulKernel, product).left


def _halved_gather(gather: GatherRows, middle: int) -> list[GatherRows]:
    """Each half of the columns is copied by the threads that multiply it, and so never passes between cores."""
    high = replace(gather, out=gather.out[:, middle:], width=gather.width - middle, first_column=middle)
    return [replace(gather, width=middle), high]
