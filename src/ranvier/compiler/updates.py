"""The second half of a training step: the gradients of the parameters, and the rule that applies them.

Parameters are updated in segments of rows. Where it can be, a segment's gradient is made one panel at a time, and
used while that is in the cache. The copies of the weights that products read are refreshed in the same loop.
The loops of a lazy segment run over a list of the rows that the batch touched.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.buffers import fixed, padded, scalar, scratch, zeros
from ranvier.compiler.fusion import is_sparse, reads_few_rows
from ranvier.compiler.jobs import TrainingJob
from ranvier.compiler.kernels import (
    AddUp,
    BFloat16MatMul,
    ElementwiseKernel,
    Epilogue,
    ListTouched,
    MatMulKernel,
    SparseGradient,
    Total,
    units_per_line,
)
from ranvier.compiler.lowering import Lowering, gains_by_bfloat16
from ranvier.compiler.program import Kernel, Loop, Region, Transposed, Whole, serial
from ranvier.compiler.segments import DenseTerm, GradientSum, Segment, chain_of, groups_of, leaves_of
from ranvier.compiler.update_formulas import UpdateTraits, norm_formula, update_formula
from ranvier.compiler.weights import cumulate, ordered_tables, running_sums
from ranvier.ir import ops
from ranvier.ir.building import IDENTITY, names
from ranvier.ir.expr import variable
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Elementwise, Node, OuterSum, Param, Term

#: A gradient that is not stored is made in panels of about this size.
_PANEL_BYTES = 1 << 16


class Updates:
    """Builds the regions that take the nodes of `lowering` to new values of the job's state.

    `rows` is the scalar that counts the block's rows. With `pieces`, each piece of those makes its own share of the
    gradient. Threads then exchange the shares, which for a small network are far smaller than its activations.
    """

    def __init__(self, job: TrainingJob, lowering: Lowering, rows: Array, pieces: int) -> None:
        self._job, self._lowering, self._rows, self._pieces = job, lowering, rows, pieces
        self._layout, self._gradients, self._arrays = job.graph.layout, job.graph.gradients, job.state.arrays
        self._dtype = dtype = self._layout.dtype
        self._ones = np.ones((job.blocks.size, 1), dtype)
        self._segments = [segment for group in groups_of(self._gradients) for segment in self._cut(group)]
        self._undo = self._layout.allocate(len(self._arrays) if job.is_guarded else 0)
        widths = [each.width for segment in self._segments for each in segment.sums.values()]
        self._zero = zeros((padded(max(widths, default=1), dtype),), dtype)
        # Sums over the parameters are made row by row and totalled in order, whichever thread made them.
        self._height = sum(len(x.stored_rows) * len(x.parameters) for x in self._segments if x.touched is None)
        self._columns: dict[str, tuple[Array, Array]] = {}

    def share(self) -> Iterator[Kernel]:
        """Kernels over a piece's rows that make its share of each gradient."""
        for segment, total in self._sums():
            start: Array | Whole = self._zero
            for left, right, kind in total.dense:
                out, height = Whole(total.shares), len(segment.stored_rows)
                columns = left[:, :height]
                a, b = (Transposed(columns), right) if kind is MatMulKernel else (Whole(columns.T), Whole(right))
                yield kind(a, b, start, out, self._zero, Epilogue.NONE, self._rows, total.width, height)
                start = out

    def accumulate(self) -> Region:
        """Add a block's share to the gradients that are stored."""
        loops = []
        for segment, total in self._sums():
            if total.stored is not None:
                kernels = [*self._products(segment, total, total.stored, total.stored, total.stored)]
                loops.append(self._over(segment, kernels))
                loops += [self._scatter(segment, total.stored, term) for term in total.sparse]
        loops += [
            Loop([*self._list_touched(segment, *segment.touched)]) for segment in self._segments if segment.touched
        ]
        return Region(loops)

    def apply(self) -> list[Region]:
        """Update every parameter. Unless the job makes single steps, also refresh the copies of the weights."""
        tables = [
            running_sums(total.stored, runs, total.width, -1)
            for _, total in self._sums()
            for term in total.sparse
            if total.stored is not None and len(runs := ordered_tables(term.left))
        ]
        regions = [Region(tables), *(self._clip() if self._job.update.is_clipped else ())]
        operands = self._lowering.weights.operands.values()
        stale = [
            x for x in operands if not self._job.is_guarded and not self._gradients.keys().isdisjoint(leaves_of(x.node))
        ]
        loops, later = [], list(stale)
        for segment in self._segments:
            kernels = list(self._update(segment))
            for operand in (x for x in segment.operands if x in later):
                kernels += operand.refresh
                later.remove(operand)
            loops.append(self._over_updated(segment, kernels, self._grain(segment.sums.values())))
        return [*regions, Region(loops), Region([x.loop(x.refresh) for x in later]), *cumulate(stale)]

    def total(self, name: str, factor: Array, out: Array) -> Region:
        """Add up a sum over the parameters: "squares" of penalised weights, gradient "norms", or a guard's "checks"."""
        loops = [
            self._over_updated(segment, [Total(values, scalar(1), factor, out)], 1)
            for segment in self._segments
            for each, values in segment.columns
            if each == name
        ]
        if name in self._columns:
            values, count = self._columns[name]
            loops.append(Loop([Total(Whole(values), count, factor, out)]))
        return Region(loops, is_parallel=False)

    def clear(self) -> None:
        """Forget the blocks of a batch that was left half done."""
        for _, total in self._sums():
            if total.stored is not None:
                total.stored[...] = 0

    def undo(self) -> None:
        """Take back the last update of a guarded job."""
        for segment in self._segments:
            rows = slice(None) if segment.touched is None else segment.touched[0][: segment.touched[1][0]]
            for parameter in segment.parameters:
                for array, old in zip(self._arrays, self._undo, strict=True):
                    self._part(segment, array, parameter)[rows] = self._part(segment, old, parameter)[rows]

    def _cut(self, group: list[Param]) -> Iterator[Segment]:
        """Cut a group's rows wherever a term of its gradients starts or ends."""
        nodes = {x: None for p in group for x in chain_of(self._gradients[p])[1] if isinstance(x, OuterSum)}
        bounds = {0, group[0].rows or 1, *(end for x in nodes for t in x.terms for end in (t.first, t.rows.stop))}
        is_transposed, dtype = self._layout.placements[group[0]].is_transposed, self._dtype
        for rows in (range(*ends) for ends in pairwise(sorted(bounds))):
            stored_rows, sums = range(1) if is_transposed else rows, dict[Node, GradientSum]()
            for node in nodes:
                terms = [term for term in node.terms if rows.start in term.rows]
                dense = [self._factors(term, rows, is_transposed) for term in terms if not is_sparse(term.left)]
                sparse, width = (
                    [term for term in terms if is_sparse(term.left)],
                    len(rows) if is_transposed else node.width,
                )
                stride = self._layout.placements[group[0]].stride if is_transposed else padded(width, dtype)
                shares = zeros((self._pieces, len(stored_rows), stride), dtype)
                sums[node] = total = GradientSum(width, dense, sparse, shares, None, shares)
                if sparse or not dense or self._job.blocks.are_many or self._job.update.is_clipped:
                    total.values = total.stored = zeros((len(stored_rows), stride), dtype)
            for total in (each for each in sums.values() if each.stored is None):
                height = min(len(stored_rows), self._grain(sums.values()))
                total.values = scratch((self._job.threads, height, total.shares.shape[-1]), dtype)
            operands = [
                operand
                for operand in self._lowering.weights.operands.values()
                if operand.rows == rows and {*group} >= (leaves_of(operand.node) & self._gradients.keys()) > set()
            ]
            is_lazy = self._job.method.allows_lazy and group[0].is_lazy and all(
                not total.dense and all(reads_few_rows(term.left) for term in total.sparse) for total in sums.values()
            )  # fmt: skip
            touched = (np.zeros(len(rows) + 1, np.int64), scalar(0)) if is_lazy else None
            yield Segment(group, rows, stored_rows, sums, operands, touched)

    def _list_touched(self, segment: Segment, touched: Array, length: Array) -> Iterator[Kernel]:
        height, rows_before = len(segment.rows), self._job.cursor["done"]
        is_listed = Whole(np.zeros(height, np.uint8))
        for term in (term for total in segment.sums.values() for term in total.sparse):
            (visits, indices, values), skipped = self._lowering.pairs[term.left], segment.rows.start - term.first
            for bounds in visits:
                yield ListTouched(
                    Whole(bounds), indices, values, self._rows, rows_before, skipped, height, is_listed,
                    Whole(touched), length,
                )  # fmt: skip
                rows_before = scalar(1)

    def _factors(self, term: Term, rows: range, is_transposed: bool) -> DenseTerm:
        lowering, skipped = self._lowering, rows.start - term.first
        if is_transposed:
            return DenseTerm(lowering.view(term.right), lowering.read(term.left))
        if term.left.rows:
            return DenseTerm(self._ones, lowering.read(term.right))
        if self._job.method.bfloat16 and gains_by_bfloat16(term.left, term.right, self._job.blocks.size):
            left, right = (lowering.bfloat16(node, across_rows=True) for node in term[:2])
            return DenseTerm(left[:, skipped:], right, BFloat16MatMul)
        return DenseTerm(lowering.view(term.left)[:, skipped:], lowering.read(term.right))

    def _sums(self) -> Iterator[tuple[Segment, GradientSum]]:
        return ((segment, total) for segment in self._segments for total in segment.sums.values())

    def _products(
        self, segment: Segment, total: GradientSum, start: Array, out: Array, claim: Array
    ) -> Iterator[Kernel]:
        if self._pieces and total.dense:
            yield AddUp(total.shares[0], total.shares.strides[0], self._pieces, start, out, total.width)
            return
        for left, right, kind in total.dense:
            columns = left.T[: len(segment.stored_rows)]
            yield kind(columns, Whole(right), start, out, out, Epilogue.NONE, self._rows, total.width, claim=claim)
            start = out

    def _scatter(self, segment: Segment, stored: Array, term: Term) -> Loop:
        (visits, indices, values), deltas = self._lowering.pairs[term.left], Whole(self._lowering.read(term.right))
        is_transposed, skipped = segment.stored_rows != segment.rows, segment.rows.start - term.first
        out = Whole(stored.T if self._layout.placements[segment.parameters[0]].is_transposed else stored)
        kernels: list[Kernel] = [
            SparseGradient(Whole(bounds), indices, values, deltas, self._rows, out, skipped, term.right.width)
            for bounds in visits
        ]
        # Each vector that is added to a transposed column spills zeros onto its neighbours, so one thread takes it all.
        rows = len(segment.rows)
        return Loop(kernels, scalar(rows), rows) if is_transposed else self._over(segment, kernels)

    def _update(self, segment: Segment) -> Iterator[Kernel]:
        """Each gradient is complete before any parameter of the segment changes."""
        *others, last = sorted(segment.parameters, key=lambda parameter: parameter.width)
        sums = list(segment.sums.values())
        is_outer = self._job.blocks.size == 1 and not others and len(sums) == len(sums[0].dense) == 1
        is_outer = is_outer and sums[0].stored is None and self._span(segment, last) == sums[0].width
        for total in sums:
            if total.stored is None and not is_outer:
                claim = (
                    self._part(segment, self._arrays[0], last) if self._width(segment, last) == total.width else None
                )
                yield from self._products(
                    segment, total, self._zero, total.values, total.values if claim is None else claim
                )
        if self._span(segment, last) != self._width(segment, last):
            others.append(last)
        ready = {}
        for parameter in others:
            traits, inputs = self._gradient(segment, parameter)
            ready[parameter] = zeros(self._part(segment, self._arrays[0], parameter).shape, self._dtype)
            span = self._span(segment, parameter)
            out = ready[parameter] if span == parameter.width else ready[parameter][:, :1]
            yield ElementwiseKernel(Formula.of(*traits.chain.substitute(), derivatives=False), inputs, [out], span)
        stored = [total for total in sums if total.stored is not None]
        if last not in ready:
            traits, inputs = self._gradient(segment, last, is_outer)
            cleared = [total for total in stored if total.width == self._width(segment, last)]
            stored = [total for total in stored if total not in cleared]
            yield self._apply_rule(segment, last, traits, inputs, [total.values for total in cleared])
        for parameter, summed in ready.items():
            traits, inputs = self._gradient(segment, parameter)
            yield self._apply_rule(
                segment, parameter, traits._replace(chain=IDENTITY, own=""), inputs | {"x0": summed}, []
            )
        for total in stored:
            yield ElementwiseKernel(Formula.of(0), {}, [total.values], total.width)

    def _gradient(
        self, segment: Segment, parameter: Param, is_outer: bool = False
    ) -> tuple[UpdateTraits, dict[str, Array]]:
        """The traits of a parameter's gradient, and the arrays that its formula reads."""
        chain, operands = chain_of(self._gradients[parameter])
        weights, span = self._lowering.weights, self._span(segment, parameter)
        traits = UpdateTraits(chain, parameter.is_penalised and self._job.update.has_l2, parameter.mask is not None)
        inputs = dict(self._job.scalars)
        for name, node in zip(names(len(operands)), operands, strict=True):
            if node in segment.sums and is_outer:
                left, right, _ = segment.sums[node].dense[0]
                inputs |= {"source": left.T[: len(segment.stored_rows)], "delta": right[0]}
                traits = traits._replace(outer=name, is_mean="weights" not in self._job.form.widths)
            elif node in segment.sums:
                values = segment.sums[node].values
                inputs[name] = values[..., :1] if self._is_column(parameter, span) and node.width == 1 else values
            else:
                inputs[name] = weights.elementwise_operand(
                    node, 2 if self._is_column(parameter, span) else span, segment.rows
                )
                traits = traits._replace(own=name) if node is parameter else traits
        value = self._part(segment, self._arrays[0], parameter)
        inputs["value"] = value[:, :1] if self._width(segment, parameter) < span else value
        if parameter.mask is not None:
            inputs["mask"] = weights.elementwise_operand(parameter.mask, span, segment.rows)
        return traits, inputs

    def _apply_rule(
        self,
        segment: Segment,
        parameter: Param,
        traits: UpdateTraits,
        inputs: dict[str, Array],
        cleared: Sequence[Array],
    ) -> Kernel:
        job = self._job
        values = [self._part(segment, array, parameter) for array in self._arrays]
        outputs = [*values, *self._part(segment, self._undo, parameter), *cleared]
        if traits.is_penalised:
            outputs.append(self._column(segment, "squares"))
        if job.is_guarded:
            outputs.append(self._column(segment, "checks"))
        inputs |= {"rate_factor": scalar(parameter.rate), "decay": scalar(parameter.decay)}
        if segment.touched:  # an average that moved only on a touch would lag far behind
            inputs["share"] = scalar(1.0)
        inputs |= dict(zip(job.update.names, values, strict=True))
        formula = update_formula(job.update, traits._replace(clears=len(cleared)), job.is_guarded)
        return ElementwiseKernel(formula, inputs, outputs, self._width(segment, parameter))

    def _clip(self) -> list[Region]:
        """Measure the whole gradient, and set the factor that shortens it to the limit."""
        loops = []
        for segment in self._segments:
            kernels: list[Kernel] = []
            for parameter in segment.parameters:
                (traits, inputs), span = self._gradient(segment, parameter), self._span(segment, parameter)
                formula = norm_formula(traits, span == self._width(segment, parameter))
                kernels.append(ElementwiseKernel(formula, inputs, [self._column(segment, "norms")], span))
            loops.append(self._over_updated(segment, kernels, len(segment.stored_rows)))
        square = scalar(0.0)
        shorten = Formula.of(ops.minimum((self._job.method.clip_norm or 0) / ops.sqrt(variable("square")), 1), 0)
        decide = ElementwiseKernel(shorten, {"square": square}, [self._job.scalars["clip"], square])
        return [Region(loops), self.total("norms", scalar(1.0), square), serial(decide)]

    def _width(self, segment: Segment, parameter: Param) -> int:
        return len(segment.rows) if self._layout.placements[parameter].is_transposed else parameter.width

    def _span(self, segment: Segment, parameter: Param) -> int:
        """The width of the rows that the formula of a parameter's gradient runs along."""
        gradient = self._gradients[parameter]
        return gradient.span if isinstance(gradient, Elementwise) else self._width(segment, parameter)

    def _is_column(self, parameter: Param, span: int) -> bool:
        """Whether operands of one unit reach the formula of this parameter's gradient as columns."""
        placement = self._layout.placements[parameter]
        return not placement.is_transposed and (span > 1 or placement.stride == 1)

    def _part(self, segment: Segment, flat: Array, parameter: Param) -> Array:
        return self._layout.stored(flat, parameter)[..., segment.stored_rows.start : segment.stored_rows.stop, :]

    def _over(self, segment: Segment, kernels: list[Kernel]) -> Loop:
        """A loop over a segment's rows. All its loops are cut alike, so each thread keeps to its own weights."""
        height, is_aligned = len(segment.stored_rows), any(operand.needs_alignment for operand in segment.operands)
        return Loop(kernels, fixed(height), units_per_line(self._dtype) if is_aligned else 4, height)

    def _over_updated(self, segment: Segment, kernels: list[Kernel], grain: int) -> Loop:
        """A loop over the rows of a segment that this batch updates."""
        if segment.touched is None:
            return self._over(segment, kernels)._replace(grain=grain)
        return Loop(kernels, segment.touched[1], grain=1, selection=segment.touched[0])

    def _grain(self, sums: Iterable[GradientSum]) -> int:
        line = units_per_line(self._dtype)
        return line * max(
            2, _PANEL_BYTES // (line * sum(each.shares.shape[-1] for each in sums) * self._dtype.itemsize)
        )

    def _column(self, segment: Segment, name: str) -> Array:
        """Where each of a segment's rows puts its term of a sum over the parameters."""
        rows = len(segment.stored_rows)
        if segment.touched:
            segment.columns.append((name, zeros((rows, 1), self._dtype)))
            return segment.columns[-1][1]
        if name not in self._columns:
            self._columns[name] = zeros((self._height, 1), self._dtype), scalar(0)
        values, count = self._columns[name]
        count += rows
        return values[count[0] - rows : count[0]]
