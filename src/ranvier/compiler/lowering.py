"""From the steps of a schedule to kernels, and the buffers that hold a block of rows between them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler import kernels
from ranvier.compiler.buffers import fixed, padded, padded_zeros, scalar, scratch, zeros
from ranvier.compiler.costs import FEW_ROWS
from ranvier.compiler.data import InputBinding
from ranvier.compiler.fusion import FusedGroup, is_sparse, schedule
from ranvier.compiler.kernels import ElementwiseKernel, MatMulKernel, NoiseKey, units_per_line
from ranvier.compiler.partition import is_wide
from ranvier.compiler.program import Kernel, Slot, Whole
from ranvier.compiler.weights import RightOperand, WeightStore, half, table_rows
from ranvier.ir.building import bins_of, names, offsets
from ranvier.ir.graph import Bucketize, Concatenate, Elementwise, Encode, Input, MatMul, Node, Scatter, Take
from ranvier.ir.primitives import REDUCTIONS
from ranvier.tuning import TUNING

#: Tables are visited in groups only if that leaves each visit this many pairs.
_FEWEST_PAIRS = 8
#: Inputs are read where they lie from this many on.
_WORTH_READING_IN_PLACE = 16
_WORTH_BFLOAT16 = 32
#: One row times more weights than this waits for the cache, and no longer for its own sums.
_MOST_ROW_WEIGHTS = 1 << 14


class Options(NamedTuple):
    #: `(rows,)` for buffers that threads share, or `(threads, rows)` for scratch of their own.
    shape: tuple[int, ...]
    threads: int
    noise: NoiseKey | None = None
    bfloat16: bool = False
    #: Whether rows come in their own order, so that a product may read the inputs without a copy.
    reads_in_place: bool = False


class Pairs(NamedTuple):
    """A sparse node. Each array in `visits` bounds a group of each row's pairs, and is one pass over all the rows."""

    visits: list[Array]
    indices: Slot
    values: Slot


def gains_by_bfloat16(left: Node, right: Node, rows: int) -> bool:
    return not is_sparse(left) and min(left.width, right.width, rows) >= _WORTH_BFLOAT16


class Lowering:
    """Appends to `kernels` what computes `outputs`. `multiplied` are those of them that a later product reads.

    If an input is a `fusion.SEED`, the kernels before it are moved to `forward`.
    """

    def __init__(
        self, outputs: Sequence[Node], binding: InputBinding, weights: WeightStore, options: Options,
        multiplied: Sequence[Node] = (),
    ) -> None:  # fmt: skip
        self.weights, self.options, self._binding = weights, options, binding
        self.kernels: list[Kernel] = []
        self.forward: list[Kernel] = []
        self.pairs: dict[Node, Pairs] = {}
        self._buffers: dict[Node, Array] = {}
        self._packed: dict[tuple[Node, bool], Array] = {}
        self._strips: dict[object, Array] = {}
        steps, inputs, uses, self._last_reader = schedule(outputs)
        self._products = products = [step for step in steps if isinstance(step.nodes[0], MatMul)]
        # Products read whole vectors, so even a single unit of theirs is padded.
        self._padded = {*multiplied, *(node for step in products for node in (*step.operands, *step.results))}
        # Only a buffer whose padding is rewritten with each block can be used again.
        self._reusable: set[Node] = set()
        self._idle: defaultdict[object, list[Array]] = defaultdict(list)
        for node in inputs:
            if not (uses[node] == 1 and any(self._reads_in_place(step, node) for step in products)):
                self._gather(node)
        for step in steps:
            self._lower(step)

    def read(self, node: Node) -> Array:
        """The node's own buffer. Slices, concatenations and sparse rows are copied only when this asks for them."""
        if node not in self._buffers:
            out = self._buffers[node] = self._allocate(node)
            if isinstance(node, Take):
                self.kernels.append(_copy(self.view(node.operands[0]), out, node.columns, np.arange(node.width)))
            elif isinstance(node, Concatenate):
                for part, first in zip(node.operands, offsets(node.operands), strict=False):
                    self.kernels.append(_copy(self.view(part), out, *np.add.outer([0, first], np.arange(part.width))))
            else:
                (bounds,), indices, values = self.pairs[node]
                self.kernels.append(kernels.Densify(bounds, indices, values, out, node.width))
        return self._buffers[node]

    def view(self, node: Node) -> Array:
        """The node's values for a kernel that reads them one by one, and so needs no padding."""
        if isinstance(node, Take) and node.dtype == node.operands[0].dtype and (np.diff(node.columns) == 1).all():
            return self.view(node.operands[0])[..., int(node.columns[0]) :]
        return self.read(node)

    def column(self, node: Node) -> Array:
        """The contiguous values of a node of width 1."""
        if (source := self.view(node)).strides[-2] == source.itemsize:
            return source
        out = scratch((*self.options.shape, 1), node.dtype)
        self.kernels.append(_copy(source, out, np.arange(1), np.arange(1)))
        return out

    def bfloat16(self, node: Node, *, across_rows: bool) -> Array:
        """A copy that is packed in the direction in which a product sums."""
        if (node, across_rows) not in self._packed:
            source, (rows,) = self.read(node), self.options.shape
            if across_rows:
                out = padded_zeros((half(rows),), node.width, node.dtype)
                self.kernels.append(kernels.PackAcross(source, Whole(out), node.width))
            else:
                out = padded_zeros((rows,), half(node.width), node.dtype)
                self.kernels.append(kernels.PackAlong(source, out, node.width))
            self._packed[node, across_rows] = out
        return self._packed[node, across_rows]

    def _lower(self, step: FusedGroup) -> None:
        node = step.nodes[0]
        match node:
            case MatMul():
                self._multiply(step, node)
            case Elementwise():
                self._apply(step, node.span)
            case Encode():
                self._locate(node)
            case Bucketize():
                self.kernels.append(_bucketize(node, self.view(node.operands[0]), self._new(node)))
            case Scatter():
                source = self.view(node.operands[0])
                copy = _copy(source, self._new(node), np.arange(len(node.columns)), node.columns)
                self.kernels.append(kernels.ScatterColumns(**vars(copy), width=node.width))
            case Input():
                self.forward, self.kernels = self.kernels, []
                self._new(node)
            case _:  # it will be read later, where its operands lie
                self._reusable.difference_update(node.operands)
        # Threads that split a layer by units would overwrite what others still read, so only scratch is pooled.
        for operand in self._spent(step) if len(self.options.shape) > 1 else ():
            self._reusable.remove(operand)
            self._idle[operand.width, operand.dtype].append(self._buffers[operand])

    def _gather(self, node: Input) -> None:
        binding = self._binding
        if node.is_sparse != (node.name == "inputs" and bool(binding.pairs)) or (
            not node.is_sparse and binding.form.widths[node.name] != node.width
        ):
            raise ValueError(f"The {node.name} do not have the shape that the model reads.")
        if node.is_sparse:
            out = zeros((*self.options.shape, 2), np.int64)
            self.pairs[node] = Pairs([out], *binding.pairs)
        else:
            out = self._new(node)
        source, width = binding.sources[node.name], 2 if node.is_sparse else node.width
        flag = scalar(0.0) if node.allows_missing else binding.non_finite
        self.kernels.append(
            kernels.GatherRows(source, out, width, binding.order, binding.position, binding.order_length, flag)
        )

    def _reads_in_place(self, step: FusedGroup, node: Input) -> bool:
        product = step.nodes[0]
        is_plain = step.operands[0] is node and not product.is_transposed  # type: ignore[attr-defined]
        is_suitable = self.options.reads_in_place and node.width >= _WORTH_READING_IN_PLACE and not node.allows_missing
        return is_plain and is_suitable and (node.name, node.dtype, node.width) in self._binding.form.parts

    def _apply(self, step: FusedGroup, span: int) -> None:
        noise, formula, key = step.noise, step.formula, None
        if noise and self.options.noise:
            key = self.options.noise._replace(stream=noise.stream)
            self._padded.update(step.results)
        # A single unit would fill one lane, so it is passed as a column, whose rows go in the lanes. Noise is by unit.
        narrow = 0 if span == 1 and noise else 1
        inputs = {}
        for name, node in zip(names(len(step.operands)), step.operands, strict=True):
            if node.rows:
                inputs[name] = self.weights.matrix(node)[0, : 1 if node.width == narrow else None]
            elif node is not noise:
                inputs[name] = self.view(node)[..., :1] if node.width == narrow else self.read(node)
        spent = self._spent(step)
        outputs = [self._new(node, spent)[..., : 1 if node.width == narrow else None] for node in step.results]
        takes_rounds = sum(node.op in REDUCTIONS for node in formula.nodes) > 1
        spare = padded_zeros(self.options.shape, span, outputs[0].dtype) if takes_rounds else None
        self.kernels.append(ElementwiseKernel(formula, inputs, outputs, span, key, spare))

    def _multiply(self, step: FusedGroup, node: MatMul) -> None:
        left, weights, *addend = node.operands
        right, factor = self.weights.operand(weights, node.weight_rows, left), step.operands[len(node.operands) :]
        if not addend:
            start = zeros((padded(node.width, node.dtype),), node.dtype)
        else:
            start = self.weights.matrix(addend[0])[0] if addend[0].rows else self.read(addend[0])
        out = self._new(step.nodes[-1], [x for x in self._spent(step) if x in addend and x not in (left, *factor)])
        if is_sparse(left) and not node.is_transposed:
            visits, indices, values = self.pairs[left]
            for bounds in visits:
                matrix = Whole(right.matrix.T if right.is_transposed else right.matrix)
                self.kernels.append(kernels.SparseMatMul(bounds, indices, values, matrix, start, out, node.width))
                start = out
        elif right.is_transposed and not node.is_transposed:
            self.kernels.append(self._matvec(left, Whole(right.matrix[0]), start, out))
        else:
            scale = self.read(factor[0]) if factor else out
            product = MatMulKernel(
                out, Whole(right.matrix), start, out, scale, step.epilogue, fixed(left.width), node.width
            )
            self.kernels.append(self._choose(product, node, right))

    def _matvec(self, left: Node, weights: Whole, start: Array, out: Array) -> Kernel:
        if not self._lies_in_place(left):
            return kernels.MatVec(self.read(left), weights, start, out, left.width)
        binding, rows = self._binding, self._allocate(left)
        source = binding.sources[left.name]
        return kernels.InputMatVec(rows, weights, start, out, left.width, source, binding.position, binding.non_finite)

    def _lies_in_place(self, node: Node) -> TypeGuard[Input]:
        return isinstance(node, Input) and node not in self._buffers and not node.is_sparse

    def _choose(self, product: MatMulKernel, node: MatMul, right: RightOperand) -> MatMulKernel:
        """The kind of product that suits these shapes, with its left operand."""
        left, rows, binding = node.operands[0], self.options.shape[-1], self._binding
        if self._lies_in_place(left):
            product.left = binding.sources[left.name]
            return kernels.InputMatMul(**vars(product), position=binding.position, non_finite=binding.non_finite)
        if self.options.bfloat16 and gains_by_bfloat16(left, node, rows):
            packed = right.bfloat16_transposed if node.is_transposed else right.bfloat16
            product = replace(product, left=self.bfloat16(left, across_rows=False), right=Whole(packed))
            return kernels.BFloat16MatMul(**vars(product))
        if not node.is_transposed or right.is_transposed:
            product.left = self.view(left)
            # Predictions keep the one order of summing, so that a row gives the same bits in any batch.
            is_one_small_row = self.options.shape == (1,) and left.width * node.width <= _MOST_ROW_WEIGHTS
            return kernels.RowMatMul(**vars(product)) if is_one_small_row and not product.may_skip_zeros else product
        product.left = self.read(left)
        if rows <= FEW_ROWS:
            return kernels.DotProducts(**vars(product))
        if is_wide(left.width, node.width, rows):
            if node.dtype not in self._strips:
                shape = self.options.threads, kernels.STRIP_LINES, units_per_line(node.dtype)
                self._strips[node.dtype] = scratch(shape, node.dtype)
            return kernels.TransposingMatMul(**vars(product), scratch=Whole(self._strips[node.dtype]))
        product.right = Whole(right.transposed)
        return product

    def _locate(self, node: Encode) -> None:
        shape, tables = self.options.shape, table_rows(node)
        pairs = len(tables) + sum(node.ordered)
        indices, values = zeros((*shape, pairs), np.int32), zeros((*shape, pairs), node.dtype)
        # Many short tables are visited a few at a time, so that those few stay in the first-level cache.
        units = next(step.nodes[0].width for step in self._products if step.operands[0] is node)
        row_bytes = padded(units, node.dtype) * node.dtype.itemsize
        count = -(-node.width * row_bytes // TUNING.visited_table_bytes)
        count = count if shape[-1] > FEW_ROWS and pairs >= count * _FEWEST_PAIRS else 1
        starts = np.arange(0, values.size, pairs).reshape(*shape, 1)
        visits = [starts + np.array([visit, visit + 1]) * pairs // count for visit in range(count)]
        self.pairs[node] = Pairs(visits, Slot.holding(indices.ravel()), Slot.holding(values.ravel()))
        self.kernels.append(kernels.Locate(self.view(node.operands[0]), Whole(tables), len(tables), indices, values))

    def _spent(self, step: FusedGroup) -> list[Node]:
        return [x for x in dict.fromkeys(step.operands) if x in self._reusable and self._last_reader.get(x) is step]

    def _new(self, node: Node, spent: list[Node] | None = None) -> Array:
        """A buffer for `node`. It may reuse that of a `spent` operand, one that no later kernel reads.

        Only a kernel that rewrites its output's padding may pass `spent`.
        """
        if spent is None or node.width == 1:
            self._buffers[node] = self._allocate(node)
            return self._buffers[node]
        if old := next((x for x in spent if (x.width, x.dtype) == (node.width, node.dtype)), None):
            spent.remove(old)
            self._reusable.remove(old)
        idle = self._idle[node.width, node.dtype]
        self._buffers[node] = self._buffers[old] if old else idle.pop() if idle else self._allocate(node)
        self._reusable.add(node)
        return self._buffers[node]

    def _allocate(self, node: Node) -> Array:
        if node.width == 1 and node not in self._padded:
            return scratch((*self.options.shape, 1), node.dtype)
        return padded_zeros(self.options.shape, node.width, node.dtype)


def _copy(source: Array, out: Array, origins: Array, destinations: Array) -> kernels.CopyColumns:
    starts = np.flatnonzero((np.diff(origins, prepend=-2) != 1) | (np.diff(destinations, prepend=-2) != 1))
    runs = np.column_stack([origins[starts], destinations[starts], np.diff(starts, append=len(origins))])
    return kernels.CopyColumns(source, out, Whole(runs.astype(np.int64)), len(runs))


def _bucketize(node: Bucketize, source: Array, out: Array) -> Kernel:
    lows, scales = (np.concatenate(each) for each in zip(*map(bins_of, node.edges), strict=True))
    sizes = np.array([len(edges) - 1 for edges in node.edges], np.int64)
    columns = np.column_stack([sizes.cumsum() - sizes, sizes])
    return kernels.BucketizeKernel(source, out, node.width, Whole(columns), Whole(lows), Whole(scales))
