"""What a back end is asked to run: a graph, and the scalars and slots through which Python steers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.buffers import scalar
from ranvier.compiler.costs import Blocks, Footprint
from ranvier.compiler.data import Form, InputBinding
from ranvier.compiler.kernels import NoiseKey
from ranvier.compiler.layout import ParameterLayout
from ranvier.compiler.method import Method, OptimizerState, per_step
from ranvier.compiler.program import Slot
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Node, Param

#: The most epochs that one call can report on.
MAX_EPOCHS = 1024
#: What a training call is to do, and where it is. A group is a row, or a query where there are `offsets`.
CURSOR = np.dtype(
    [
        ("groups", "i8"),
        ("batch_size", "i8"),  # in groups
        ("block_size", "i8"),  # in rows
        ("order_epoch", "i8"),  # the epoch that the row order starts with
        ("order_stride", "i8"),  # rows from one epoch's order to the next; 0 if they share one
        ("max_epochs", "i8"),  # the call returns at either limit, or after an epoch that reaches `goal`
        ("max_blocks", "i8"),
        ("goal", "f8"),
        ("horizon", "i8"),  # it also returns at the horizon, whose other fields follow: see `Horizon`
        ("patience", "i8"),
        ("best_loss", "f8"),
        ("min_delta", "f8"),
        ("loss_divisor", "f8"),
        ("blocks_run", "i8"),
        ("first_group", "i8"),  # the current batch
        ("batch_groups", "i8"),
        ("done", "i8"),  # the batch's rows before the current block
        ("position", "i8"),  # the block's place in the row order
        ("rows", "i8"),
    ]
)


class InferenceJob(NamedTuple):
    """Compute `outputs` for `rows` rows (a scalar), into the `results` from the binding's position on."""

    outputs: Sequence[Node]
    layout: ParameterLayout | None
    storage: Array | None
    #: Padded copies of the graph's constants, which all its programs share.
    constants: dict[object, Array]
    binding: InputBinding
    rows: Array
    results: Sequence[Slot]
    threads: int
    grain: int
    reads_in_place: bool
    noise: NoiseKey | None
    #: The scalar in which threads count the rows that they have claimed. It must be zero when they start.
    claimed: Array


@dataclass(eq=False)
class StepGraph:
    """The graph of one training step.

    Attributes:
        loss: Each row's weighted loss. For a ranking loss, each row's pre-activation score.
        gradients: Of the summed loss, by each parameter that learns.
        weights: The input of the rows' weights, if they have any.
        query_loss: A ranking loss, as `RankingLoss.of_scores` gives it. Its derivative by each score reaches the graph
            as the input `seed`.
    """

    loss: Node
    gradients: Mapping[Param, Node]
    layout: ParameterLayout
    weights: Node | None = None
    query_loss: Formula | None = None
    seed: Node | None = None

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of([self.loss])

    def cost(self, rows: int, sparse_values: float) -> float:
        """About how many multiply-adds a step on `rows` rows takes."""
        products = rows * self.footprint.cost(sparse_values)
        return 3 * products + 8 * (self.layout.size - max(0, self._lazy_size - products))

    @cached_property
    def _lazy_size(self) -> int:
        return sum(place.rows * place.stride for node, place in self.layout.placements.items() if node.is_lazy)


@dataclass(eq=False)
class TrainingJob:
    """Train as the `cursor` says. The loop ends early, without counting the step, when the loss is not finite.

    A job that `is_guarded` makes single steps that can be undone, and counts unsound new values as such a loss.
    """

    graph: StepGraph
    state: OptimizerState
    method: Method
    form: Form
    blocks: Blocks
    threads: int
    is_guarded: bool
    cursor: Array = field(default_factory=lambda: np.zeros(1, CURSOR))

    def __post_init__(self) -> None:
        progress, cursor, form, dtype = self.state.progress, self.cursor, self.form, self.graph.loss.dtype
        cursor["block_size"] = self.blocks.size
        # A query's targets and weight are not rows of the graph.
        by_rows = Form(form.parts[:1], form.sparse) if form.longest_query else form
        self.binding = InputBinding(by_rows, cursor["position"], progress["loss"])
        #: `offsets` has the first row of each query in this epoch's order, and the end of the last.
        self.queries = {"offsets": Slot(np.int64), "targets": Slot(dtype), "weights": Slot(dtype)}
        #: Row `epoch % len(records)` receives that epoch's mean loss and mean penalty.
        self.records = np.zeros((1 if self.is_guarded else MAX_EPOCHS, 2))
        #: The number of rows to shuffle in each epoch, or 0; and the epoch that the binding's order belongs to.
        self.shuffled_rows, self.shuffled_epoch = scalar(0), scalar(-1)
        self.seed = scalar(0)
        self.update, self.per_step_names, self.per_step = per_step(
            self.method._replace(seed=0), self.graph.weights is not None
        )
        #: The numbers that `per_step` reads and writes, and the update reads.
        self.scalars = {name: scalar(0.0) for name in (*self.per_step_names, "mean_weight", "clip")}
        self.scalars |= {name: cursor[name] for name in ("groups", "first_group", "batch_groups")}
        self.adopt(self.state, self.method)

    def adopt(self, state: OptimizerState, method: Method) -> None:
        """Train another state of the same layout from now on, by a method that differs in its seed at most."""
        self.state, self.method, self.seed[0], progress = state, method, method.seed, state.progress
        self.scalars |= {name: progress[name] for name in ("step", "epoch", "rate", "factor", "loss")}
        self.binding.non_finite = self.scalars["loss"]
        self.noise = NoiseKey(self.seed, self.scalars["step"], self.cursor["done"])
