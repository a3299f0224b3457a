"""Training as one program: gather, forward, loss, backward and update, batch after batch."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ranvier.engine import backend
from ranvier.engine.blueprint import Blueprint
from ranvier.engine.buffers import Array, cell, zeros
from ranvier.engine.circuit import FEW_ROWS, Circuit
from ranvier.engine.data import Data, Form
from ranvier.engine.feed import Feed, Limits
from ranvier.engine.pace import WORK_PER_THREAD, Pace
from ranvier.engine.program import JOB, PROGRESS, Loop, Pass, Phase, Slot, Stage, Whole, serial
from ranvier.engine.stages.apply import Apply, Noise
from ranvier.engine.stages.randomness import Shuffle
from ranvier.engine.stages.transfer import Total
from ranvier.engine.sweep import grain_of
from ranvier.engine.updates import Recipe, Updates
from ranvier.formulas import ops
from ranvier.formulas.expr import Operand, variable
from ranvier.formulas.graph import Graph, Node

#: From an epoch's number, and a first and a last place in it, to the rows that come between these.
OrderPart: TypeAlias = Callable[[int, int, int], Array]

#: The most epochs that one call can report on.
MAX_EPOCHS = 1024
#: A batch up to the first size is one block, and a larger one is cut into blocks of the second.
_LARGEST_BLOCK, _BLOCK = 512, 256
#: The rows of a block that make one share of a small network's gradient.
_PIECE = 64
#: Blocks grow up to this size to hold whole queries. A longer query goes forward twice.
_LARGEST_QUERY_BLOCK = 2048


class Method(NamedTuple):
    """How to train, as plain data."""

    #: As given by `Loss.of_sums` and `Optimizer.graph`; and the rate's factor, over `epoch` and `step`.
    loss: Graph
    rule: Graph
    schedule: Graph = Graph.of(1)
    l2: float = 0.0
    clip_norm: float | None = None
    #: The decay of an exponential average of the parameters.
    average: float | None = None
    #: Whether each batch is divided by its own weight, penalty included, as scikit-learn does.
    weighs_batches: bool = False
    seed: int = 0
    #: Whether large products multiply in bfloat16.
    packs: bool = False


class State:
    """All that training remembers besides the parameters."""

    def __init__(self, parameters: Array, initial: tuple[float, ...] = ()) -> None:
        self._parameters = parameters
        self.progress = np.zeros(1, PROGRESS)
        #: Where the method averages the parameters, the array that it does so in.
        self.average: Array | None = None
        self.start_rule(initial)

    def start_rule(self, initial: tuple[float, ...]) -> None:
        #: For each number that the rule keeps per parameter, an array laid out like the parameters.
        self.slots = zeros((len(initial), len(self._parameters)), self._parameters.dtype)
        for slot, value in zip(self.slots, initial, strict=True):
            if value:
                slot[...] = value
        self.progress["step"] = 0

    @property
    def arrays(self) -> list[Array]:
        return [*self.slots, *([] if self.average is None else [self.average])]


class Blocks(NamedTuple):
    """How batches of some size are run. It depends on that size alone, and so does the order of sums."""

    size: int
    #: Whether a batch may take several.
    are_many: bool

    @classmethod
    def for_batch(cls, groups: int, longest_query: int = 0) -> "Blocks":
        rows = groups * max(longest_query, 1)
        if rows > _LARGEST_BLOCK:
            return cls(max(_BLOCK, min(longest_query, _LARGEST_QUERY_BLOCK)), True)
        return cls(1 if rows == 1 else FEW_ROWS if rows <= FEW_ROWS else 1 << (rows - 1).bit_length(), False)


class Descent:
    """The training program for one network, method, form of data and size of block.

    With a `guard`, it makes single steps that can be undone, and tests the targets and the result itself.
    """

    def __init__(
        self, blueprint: Blueprint, parameters: Array, state: State, method: Method, form: Form,
        blocks: Blocks, threads: int, *, guard: Limits | None = None,
    ) -> None:  # fmt: skip
        if method.packs:
            backend.require_bfloat16(blueprint.dtype)
        is_guarded, pieces = guard is not None, 0 if method.packs else _pieces(blueprint, form, blocks.size)
        threads = min(threads, pieces or threads)
        self._blueprint, self._form, self._blocks, self._threads = blueprint, form, blocks, threads
        self._arrays, self.progress = [parameters, *state.arrays], state.progress
        self.job = job = np.zeros(1, JOB)
        job["block_size"] = blocks.size
        self.records = np.zeros((1 if is_guarded else MAX_EPOCHS, 2))
        self._offsets = Slot(np.int64)
        self._pace: Pace | None = None
        self._order_part: OrderPart | None = None
        self._cells = {name: cell(0.0) for name in ("batch_loss", "batch_weight", "mean_weight", "clip")}

        noise = Noise(method.seed, self.progress["step"], job["done"])
        circuit = Circuit(
            blueprint,
            parameters,
            (blocks.size,),
            is_sparse=form.inputs is None,
            noise=noise,
            packs=method.packs,
        )
        fed = form._replace(targets=None, weights=None, longest_query=0) if form.longest_query else form
        self._feed = Feed(circuit, fed, job["position"], alarm=self.progress["loss"])
        self._shuffle = Shuffle(self._feed.order, cell(0), method.seed, self.progress["epoch"], cell(-1))
        back_to = next(
            (i + 1 for i, layer in enumerate(blueprint.layers) if not layer.frozen), len(circuit.sums)
        )
        rows, learning_rows = self._through_rows(circuit, method, back_to, guard)

        rule, bookkeeping = self._bookkeeping(method, is_weighted=form.weights is not None)
        recipe = Recipe(
            rule, method.l2 > 0, method.clip_norm is not None, method.average is not None, is_guarded
        )
        self._updates = Updates(
            circuit, recipe, self._arrays, self._cells, learning_rows, threads,
            spans_blocks=blocks.are_many, pieces=pieces,
        )  # fmt: skip
        if pieces:
            (backward,) = rows[-2].passes  # the last phase only makes totals
            rows[-2] = Phase(
                [Pass([*backward.stages, *self._updates.share()], learning_rows, 4, pieces=pieces)]
            )
        block = [*rows, self._updates.accumulate()]
        closing = [serial(bookkeeping), *self._updates.apply(method.clip_norm, derive=not is_guarded)]
        if recipe.has_l2:
            closing.append(
                serial(
                    self._updates.total("squares", self._cells["penalty_factor"], self.progress["penalty"])
                )
            )
        if is_guarded:  # zero times a sum that is not finite is NaN
            closing.append(serial(self._updates.total("checks", cell(0.0), self.progress["loss"])))
        opening = [] if is_guarded else [serial(self._shuffle)]
        prepare = circuit.prepare(len(blueprint.layers))
        self.program = backend.link(
            Loop(prepare, opening, block, closing, self.progress, job, self._offsets, self.records)
        )

    def bind(self, data: Data, batch_size: int, mean_weight: float = 1.0) -> None:
        """Take groups in the order given, `batch_size` at a time. A batch's loss is divided by `mean_weight`."""
        self._groups = groups = data.n_groups
        if self._most_rows(min(batch_size, groups)) > self._blocks.size and not self._blocks.are_many:
            raise ValueError("The batch is larger than the block that this program was made for.")
        self._bind_rows(data)
        self._cost = training_cost(self._blueprint, data, min(self._most_rows(batch_size), self._blocks.size))
        self._cells["mean_weight"][0], self._shuffle.rows[0] = mean_weight, 0
        self.job[["groups", "batch_size", "order_stride", "max_epochs", "max_blocks", "goal"]] = (
            groups, batch_size, 0, 1, len(data), -np.inf,
        )  # fmt: skip
        self._last_ordered_epoch, self._order_part = np.inf, None
        self.drop_batch()

    def shuffle(self) -> None:
        """Draw a new order for each epoch, from the method's seed and the epoch's number."""
        self._feed.set_order(np.zeros(self._groups, np.int64))
        self._shuffle.rows[0], self._shuffle.shuffled_epoch[0] = self._groups, -1

    def follow(self, orders: Array) -> None:
        """Take the rows in the given orders: one for this epoch, and one for each of the next few.

        An order may leave rows out, or repeat them.
        """
        self._check_orders(orders, "row")
        self._feed.set_order(orders.astype(np.int64).ravel())
        self._shuffle.rows[0] = 0
        self.job["order_epoch"] = self.progress["epoch"]
        self.job["groups"] = self.job["order_stride"] = orders.shape[1]
        self._last_ordered_epoch = self.progress["epoch"][0] + len(orders)

    def follow_in_parts(self, length: int, part: OrderPart) -> None:
        """Take `length` rows in each epoch, and ask for only as much of their order as each call can use."""
        self.job["groups"], self._order_part = length, part

    def advance(self, epochs: int, seconds: float = np.inf, goal: float = -np.inf) -> None:
        """Train for about 100 ms, or less: `epochs`, `seconds`, or until an epoch's loss is `goal` or lower."""
        if self._pace is None:
            self._pace = Pace(self.program, self._cost, self._threads)
        if self.progress["batch"].item() * self.job["batch_size"].item() >= self.job["groups"].item():
            self.restart_epoch()  # the place that was reached is not in this data
        self.job["max_epochs"] = min(
            epochs, len(self.records), self._last_ordered_epoch - self.progress["epoch"][0]
        )
        self.job["goal"] = goal
        self._pace.run(self._allow, self.job["blocks_run"].item, seconds)
        self.program.note_rounds(self.job["blocks_run"].item())

    def run_epoch(self, is_short: bool = False) -> bool:
        """Train to the end of an epoch, and tell whether that was reached without diverging."""
        epoch = self.progress["epoch"].item()
        if is_short:
            self.program.run()
        while self.progress["epoch"].item() == epoch and not self.has_diverged:
            self.advance(1)
        return not self.has_diverged

    @property
    def has_diverged(self) -> bool:
        """Whether the last batch, which is then complete, left a loss that is not finite."""
        _, _, _, loss, penalty, _ = self.progress.item()
        return not math.isfinite(loss + penalty) and not self.job["done"][0]

    def release(self) -> None:
        self._feed.release()
        self._order_part = None

    def drop_batch(self) -> None:
        """Forget the blocks of a batch that was left half done, so that it starts again."""
        if self.job["done"][0]:
            self._updates.stored[...] = self._cells["batch_loss"][0] = self._cells["batch_weight"][0] = 0
            self.job["done"] = 0

    def restart_epoch(self) -> None:
        self.progress[["batch", "loss", "penalty"]] = 0, 0, 0

    def undo(self) -> None:
        """Take back the last step of a guarded program."""
        self._updates.undo()

    def _bind_rows(self, data: Data) -> None:
        self._feed.bind(data)
        self._feed.set_order(None)

    def _most_rows(self, groups: int) -> int:
        return groups * max(self._form.longest_query, 1)

    def _allow(self, blocks: int) -> None:
        self.job["max_blocks"].fill(blocks)
        if self._order_part is not None:
            epoch, batch_size = self.progress["epoch"].item(), self.job["batch_size"].item()
            first = self.progress["batch"].item() * batch_size + self.job["done"].item()
            rows = self._order_part(epoch, first, first + blocks * min(batch_size, self._blocks.size))
            self._check_orders(rows[None], "row")
            self._feed.set_order(rows.astype(np.int64, copy=False))
            # With the next epoch's order said to begin at 0, this epoch's begins at `-first`.
            self.job[["order_epoch", "order_stride", "max_epochs"]] = epoch + 1, first, 1

    def _check_orders(self, orders: Array, kind: str) -> None:
        is_matrix = orders.dtype.kind in "iu" and orders.ndim == 2 and orders.size
        if not is_matrix or orders.min() < 0 or orders.max() >= self._groups:
            raise ValueError(
                f"An epoch's order must be a vector of {kind} numbers from 0 to {self._groups - 1}."
            )
        batch = min(self.job["batch_size"].item(), orders.shape[1])
        if self._most_rows(batch) > self._blocks.size and not self._blocks.are_many:
            raise ValueError(
                "An epoch's order is longer than the data, and the batch with it. Use a smaller batch."
            )

    def _through_rows(
        self, circuit: Circuit, method: Method, back_to: int, guard: Limits | None
    ) -> tuple[list[Phase], Array]:
        """Forward, loss and backward for a block, with its totals; and the cell that counts the deltas' rows."""
        layers, rows = self._blueprint.layers, self.job["rows"]
        losses, deltas = circuit.column(), circuit.buffer(layers[-1].units)
        stages = [
            *self._feed.stages,
            *circuit.forward(len(layers), back_to),
            self._feed.loss(method.loss, losses, deltas, guard),
        ]
        stages += circuit.backward(deltas, back_to)
        totals = [Total(Whole(losses), rows, cell(1.0), self._cells["batch_loss"])]
        if "weights" in self._feed.blocks:
            totals.append(
                Total(Whole(self._feed.blocks["weights"]), rows, cell(1.0), self._cells["batch_weight"])
            )
        work = Phase([Pass(stages, rows, 4, grain_of(self._blueprint))], parallel=self._blocks.size > 4)
        return [work, serial(*totals)], rows

    def _bookkeeping(self, method: Method, is_weighted: bool) -> tuple[Graph, Stage]:
        """The rule without its parts that are the same for all parameters, and the stage that computes those."""
        rule, names, graph = _once_per_step(method._replace(seed=0), is_weighted)
        known = {name: self.progress[name] for name in ("step", "epoch", "rate", "loss")}
        known |= {name: self.job[name] for name in ("groups", "first_group", "batch_groups")}
        outputs = [
            known[name] if name in known else self._cells.setdefault(name, cell(0.0)) for name in names
        ]
        return rule, Apply(graph, known | self._cells, outputs)


def training_cost(blueprint: Blueprint, data: Data, rows: int) -> float:
    """About how many multiply-adds a step on `rows` rows takes."""
    return 3 * rows * blueprint.cost(data.sparse_values) + 8 * blueprint.size


def _pieces(blueprint: Blueprint, form: Form, rows: int) -> int:
    """How many shares a block's gradient is made in, or 0 if the activations are the less to exchange."""
    pieces = rows // _PIECE
    is_plain = form.inputs is not None and not blueprint.layers[0].sizes
    return (
        pieces
        if is_plain and pieces > 1 and pieces * blueprint.size <= 2 * rows * sum(blueprint.widths)
        else 0
    )


def useful_threads(blueprint: Blueprint, data: Data, blocks: Blocks, n_threads: int | None) -> int:
    return max(
        1,
        min(
            backend.thread_limit(n_threads),
            int(training_cost(blueprint, data, blocks.size) / WORK_PER_THREAD / 2),
        ),
    )


@lru_cache(256)
def _once_per_step(method: Method, is_weighted: bool) -> tuple[Graph, tuple[str, ...], Graph]:
    """The rule, and the names and formulas of the numbers that are worked out once a step, in float64."""
    step, groups = variable("step") + 1, variable("batch_groups")
    weight = (
        variable("batch_weight")
        if method.weighs_batches and is_weighted
        else groups * variable("mean_weight")
    )
    mean = ops.where(weight > 0, 1 / weight, 0)
    l2 = method.l2 * (mean if method.weighs_batches else 1)
    epoch = variable("epoch") + (variable("first_group") + groups * 0.5) / variable("groups")
    values: dict[str, Operand] = {
        "mean": mean,
        "l2": l2,
        "penalty_factor": 0.5 * l2 * groups,
        "step_rate": variable("rate") * method.schedule.substitute(epoch=epoch, step=step)[0],
        "loss": variable("loss") + variable("batch_loss") * mean * groups,
        "batch_loss": 0,
        "batch_weight": 0,
    }
    if method.average is not None:
        values["share"] = (1 - method.average) / (1 - method.average**step)
    rule, hoisted = _hoist(method.rule)
    values |= {f"step{index}": value for index, value in enumerate(hoisted.substitute(step=step))}
    return rule, tuple(values), Graph.of(*values.values(), slopes=False)


def _hoist(rule: Graph) -> tuple[Graph, Graph]:
    """Split off the largest parts of `rule` that depend on `step` alone. It reads them as `step0`, `step1`..."""
    reads: list[frozenset[str]] = []
    for node in rule.nodes:
        own = {node.value} if node.op == "variable" else {node.op} if node.op in _PER_PARAMETER else set()
        reads.append(frozenset(own).union(*(reads[arg] for arg in node.args)))
    used = {
        arg for node, names in zip(rule.nodes, reads, strict=True) if names != {"step"} for arg in node.args
    }
    parts = sorted(index for index in used | set(rule.results) if reads[index] == {"step"})
    nodes = list(rule.nodes)
    for number, index in enumerate(parts):
        nodes[index] = Node("variable", value=f"step{number}")
    return Graph.of(*rule._replace(nodes=tuple(nodes)).substitute()), rule._replace(results=tuple(parts))


_PER_PARAMETER = ("per_unit", "row_sum", "row_max")
