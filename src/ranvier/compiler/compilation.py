"""Whole programs: for inference, and for training batch after batch."""

from collections.abc import Mapping

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.buffers import fixed, scalar, zeros
from ranvier.compiler.fusion import is_sparse
from ranvier.compiler.jobs import InferenceJob, TrainingJob
from ranvier.compiler.kernels import ElementwiseKernel, GatherRows, Shuffle, StoreRows, Total, units_per_line
from ranvier.compiler.lowering import Lowering, Options
from ranvier.compiler.partition import Partitioner
from ranvier.compiler.program import Kernel, Loop, Region, Slot, TrainingRegions, Whole, serial
from ranvier.compiler.queries import CutQueries, QueryLoss
from ranvier.compiler.segments import factor_nodes
from ranvier.compiler.updates import Updates
from ranvier.compiler.weights import WeightStore
from ranvier.ir.formula import Formula

#: The rows of a block that make one share of a small network's gradient, and the most shares.
_PIECE, _MOST_PIECES = 64, 8


def inference_program(job: InferenceJob) -> list[Region]:
    """Each thread takes its rows through the whole graph, a few at a time."""
    weights = WeightStore(job.layout, job.storage, job.constants)
    options = Options((job.threads, job.grain), job.threads, job.noise, reads_in_place=job.reads_in_place)
    lowering = Lowering(job.outputs, job.binding, weights, options)
    for node, slot in zip(job.outputs, job.results, strict=True):
        source = lowering.read(node)
        lowering.kernels.append(StoreRows(source, slot, node.width, job.binding.position))
    return [*weights.prepare(), Region([Loop(lowering.kernels, job.rows, 4, job.grain, claimed=job.claimed)])]


def query_losses_program(
    loss: Formula, scores: Array, losses: Array, longest: int, queries: Mapping[str, Slot]
) -> list[Region]:
    kernel = QueryLoss(loss, scores, np.empty_like(scores), losses, scalar(0), 1, longest, queries)
    return [Region([Loop([kernel], scalar(len(losses)))])]


class TrainingCompilation:
    """A job's `regions`: gather, forward, loss and backward for each block, and then the update."""

    def __init__(self, job: TrainingJob) -> None:
        graph, progress = job.graph, job.state.progress
        self._job, factors = job, factor_nodes(graph.gradients)
        self.pieces = 0 if any(map(is_sparse, factors)) else _gradient_pieces(job)
        self.threads = job.threads = min(job.threads, self.pieces or job.threads)
        weights = WeightStore(graph.layout, job.state.parameters)
        options = Options((job.blocks.size,), max(job.threads, self.pieces), job.noise, job.method.bfloat16)
        outputs = [graph.loss, *filter(None, [graph.weights, graph.seed]), *factors]
        self._lowering = Lowering(outputs, job.binding, weights, options, multiplied=factors)
        # Whether the current query has been scored, where it takes several blocks.
        self._is_scored = scalar(0)
        block = self._block_of_rows() if graph.query_loss is None else self._block_of_queries(graph.query_loss)
        per_step = ElementwiseKernel(job.per_step, job.scalars, [job.scalars[name] for name in job.per_step_names])
        closing = [serial(per_step), *self.updates.apply()]
        closing.append(self.updates.total("squares", job.scalars["penalty_factor"], progress["penalty"]))
        closing.append(self.updates.total("checks", scalar(0.0), progress["loss"]))  # zero times infinity is NaN
        shuffle = Shuffle(job.binding.order, job.shuffled_rows, job.seed, progress["epoch"], job.shuffled_epoch)
        self.regions = TrainingRegions(
            weights.prepare(),
            [] if job.is_guarded else [serial(shuffle)],
            [*block, self.updates.accumulate()],
            closing,
        )

    def drop_batch(self) -> None:
        self.updates.clear()
        self._is_scored[0] = 0

    def _block_of_rows(self) -> list[Region]:
        job, lowering = self._job, self._lowering
        rows = fixed(1) if job.blocks.size == 1 else job.cursor["rows"]
        totals = [
            Total(Whole(lowering.column(node)), rows, scalar(1.0), job.scalars[name])
            for name, node in (("batch_loss", job.graph.loss), ("batch_weight", job.graph.weights))
            if node is not None
        ]
        self.updates = Updates(job, lowering, rows, self.pieces)
        return [*self._partition(lowering.kernels, rows, learns=True), serial(*totals)]

    def _block_of_queries(self, loss: Formula) -> list[Region]:
        """One forward and one backward pass for each item, with the loss on the scores between them."""
        job, lowering, cursor, graph = self._job, self._lowering, self._job.cursor, self._job.graph
        assert graph.seed is not None
        cut = {name: scalar(0) for name in ("query", "skipped", "queries", "forward_rows", "backward_rows")}
        place = cursor["first_group"], cursor["done"], cursor["position"], cursor["rows"]
        longest, dtype = job.form.longest_query, graph.loss.dtype
        scores, deltas = (zeros((max(job.blocks.size, longest), 1), dtype) for _ in range(2))
        losses = zeros((job.blocks.size, 1), dtype)
        self.updates = Updates(job, lowering, cut["backward_rows"], self.pieces)
        backward, lowering.kernels = lowering.kernels, lowering.forward
        store = StoreRows(lowering.read(graph.loss), Slot.holding(scores), 1, cut["skipped"])
        query_loss = QueryLoss(loss, scores, deltas, losses, cut["query"], job.threads, longest, job.queries)
        gather = GatherRows(
            Slot.holding(deltas), lowering.read(graph.seed), 1, Slot(np.int64), cut["skipped"], scalar(0),
            job.state.progress["loss"],
        )  # fmt: skip
        return [
            serial(CutQueries(job.queries["offsets"], *place, self._is_scored, **cut)),
            *self._partition([*lowering.kernels, store], cut["forward_rows"], learns=False),
            Region([Loop([query_loss], cut["queries"])]),
            *self._partition([gather, *backward], cut["backward_rows"], learns=True),
            serial(Total(Whole(losses), cut["queries"], scalar(1.0), job.scalars["batch_loss"])),
        ]

    def _partition(self, kernels: list[Kernel], rows: Array, learns: bool) -> list[Region]:
        graph = self._job.graph
        if self.pieces:  # a piece goes all the way on one thread, with no barrier
            loop = (
                Loop([*kernels, *self.updates.share()], rows, 4, pieces=self.pieces)
                if learns
                else Loop(kernels, rows, 4)
            )
            return [Region([loop])]
        line = units_per_line(graph.loss.dtype)
        return Partitioner(rows, self._job.blocks.size, graph.footprint.grain, line).regions(kernels)


def _gradient_pieces(job: TrainingJob) -> int:
    """How many shares a block's gradient is made in, or 0 if threads would exchange fewer bytes as activations."""
    rows = job.blocks.size
    pieces = min(rows // _PIECE, _MOST_PIECES)
    return pieces if pieces > 1 and pieces * job.graph.layout.size <= rows * job.graph.footprint.activations else 0
