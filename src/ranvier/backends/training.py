"""Steering a training program from Python: its data, the order of its rows, and how long each call runs."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.autotuner import Autotuner
from ranvier.backends.dispatch import backend
from ranvier.compiler.buffers import fields_of
from ranvier.compiler.costs import Blocks, useful_threads
from ranvier.compiler.data import OTHER_FORM, Data
from ranvier.compiler.jobs import StepGraph, TrainingJob
from ranvier.compiler.method import Method, OptimizerState
from ranvier.compiler.program import Slot
from ranvier.ir.formula import Formula
from ranvier.machine import thread_limit
from ranvier.tuning import TUNING

#: From an epoch's number, and a first and a last place in it, to the rows that come between these.
OrderPart: TypeAlias = Callable[[int, int, int], Array]

#: Programs that no fit is using. Making one takes longer than many a whole fit, and searches make the same one often.
IDLE_PROGRAMS: deque["TrainingProgram"] = deque(maxlen=16)
#: Only a program with at most this many parameters, and values in a block, is kept there.
_MOST_IDLE_PARAMETERS, _MOST_IDLE_VALUES = 1 << 17, 1 << 19
#: Up to this many multiply-adds, an epoch is over before the autotuner or threads could help.
_SHORT_EPOCH = 2_000_000


class Horizon(NamedTuple):
    """How many `epochs` a program may run before Python must look at their losses.

    For early stopping on the training loss, an epoch that makes progress puts that off until `patience` epochs later.
    Progress is a `loss / loss_divisor + penalty` at least `min_delta` below the best so far.
    """

    epochs: int
    patience: int = 0
    best_loss: float = -math.inf
    min_delta: float = 0.0
    loss_divisor: float = 1.0


_ONE_EPOCH = Horizon(1)


def plan_batches(graph: StepGraph, data: Data, batch_size: int, n_threads: int | None) -> tuple[Blocks, int]:
    """How batches of this size are cut, and how many threads they can keep busy."""
    blocks = Blocks.for_batch(batch_size, graph.footprint, data.form.longest_query)
    useful = useful_threads(graph.cost(blocks.size, data.sparse_values) / 2)
    return blocks, max(1, min(thread_limit(n_threads), useful))


def training_program(
    graph: StepGraph, state: OptimizerState, method: Method, data: Data, blocks: Blocks, threads: int,
    *, is_guarded: bool = False,
) -> "TrainingProgram":  # fmt: skip
    """The program for data of this form. One that `is_guarded` makes single steps that can be undone."""
    if method.bfloat16 and graph.loss.dtype != np.float32:
        raise ValueError(
            f'precision="bfloat16" needs float32 weights, not {graph.loss.dtype}. Convert to float32, or leave it out.'
        )
    if method.weighs_batches and data.groups is not None:
        raise ValueError("weigh_batches does not apply to a ranking loss. Leave it off.")
    key = None
    if graph.layout.size <= _MOST_IDLE_PARAMETERS and blocks.size * graph.footprint.activations <= _MOST_IDLE_VALUES:
        key = graph, blocks, threads, data.form, method._replace(seed=0), backend(), *vars(TUNING).values()
    for program in () if is_guarded else list(IDLE_PROGRAMS):
        if program.key == key:
            with suppress(ValueError, IndexError):  # another thread has taken it, or changed the queue
                IDLE_PROGRAMS.remove(program)
                return program.adopting(state, method)
    job = TrainingJob(graph, state, method, data.form, blocks, threads, is_guarded)
    return (TrainingProgram if data.groups is None else _QueryProgram)(job, None if is_guarded else key)


class TrainingProgram:
    """Gather, forward, loss, backward and update, batch after batch.

    One that has a `key` can be recycled, and then serves the next job with that key.
    """

    _unit = "row"

    def __init__(self, job: TrainingJob, key: object) -> None:
        self._job, self._cursor, self._binding, self.key = job, fields_of(job.cursor), job.binding, key
        self.state, self.progress, self.records = job.state, fields_of(job.state.progress), job.records
        self.executable = backend().training(job)
        self._autotuner: Autotuner | None = None
        self._order_part: OrderPart | None = None
        self._cost = 0.0

    def adopting(self, state: OptimizerState, method: Method) -> "TrainingProgram":
        self._job.adopt(state, method)
        self.executable.follow_job()
        self.state, self.progress = state, fields_of(state.progress)
        return self

    def is_short(self, data: Data) -> bool:
        """Whether an epoch on `data` is best run in one call on one thread."""
        return data.groups is None and self._job.graph.cost(len(data), data.sparse_values) <= _SHORT_EPOCH

    def bind(self, data: Data, batch_size: int, mean_weight: float = 1.0) -> None:
        """Take groups in the order given, `batch_size` at a time. A batch's loss is divided by `mean_weight`."""
        job, cursor, self._groups = self._job, self._cursor, data.n_groups
        if self._most_rows(min(batch_size, self._groups)) > job.blocks.size and not job.blocks.are_many:
            raise ValueError("The batch is larger than the block that this program was made for.")
        self._bind_rows(data)
        cost = job.graph.cost(min(self._most_rows(batch_size), job.blocks.size), data.sparse_values)
        if cost != self._cost:
            self._cost, self._autotuner = cost, None
        job.scalars["mean_weight"][0], job.shuffled_rows[0] = mean_weight, 0
        cursor.groups, cursor.batch_size, cursor.order_stride = self._groups, batch_size, 0
        cursor.max_epochs, cursor.horizon, cursor.max_blocks, cursor.goal = 1, 1, len(data), -math.inf
        self._last_ordered_epoch, self._order_part = math.inf, None
        self.drop_batch()

    def shuffle(self) -> None:
        """Draw a new order for each epoch, from the method's seed and the epoch's number."""
        self._binding.set_order(np.zeros(self._groups, np.int64))
        self._job.shuffled_rows[0], self._job.shuffled_epoch[0] = self._groups, -1

    def follow(self, orders: Array) -> None:
        """Take the rows in the given orders: one for this epoch, and one for each of the next few.

        An order may leave rows out, or repeat them. Nobody else may hold the array, and so change it once checked.
        """
        self._binding.set_order(self._checked(orders).ravel())
        self._job.shuffled_rows[0] = 0
        self._cursor.order_epoch = self.progress.epoch
        self._cursor.groups = self._cursor.order_stride = orders.shape[1]
        self._last_ordered_epoch = self.progress.epoch + len(orders)

    def follow_in_parts(self, length: int, part: OrderPart) -> None:
        """Take `length` rows in each epoch, and ask for only as much of their order as each call can use."""
        self._cursor.groups, self._order_part = length, part

    def advance(self, epochs: int, horizon: Horizon, seconds: float = math.inf, goal: float = -math.inf) -> None:
        """Train for about 100 ms, or less: `epochs`, to the `horizon`, `seconds`, or until an epoch reaches `goal`."""
        cursor, progress = self._cursor, self.progress
        self._autotuner = self._autotuner or Autotuner(self.executable, self._cost, self._job.threads)
        if progress.batch * cursor.batch_size >= cursor.groups:
            self.state.restart_epoch()  # the place that was reached is not in this data
        # A call's records never wrap around.
        free_records = len(self.records) - progress.epoch % len(self.records)
        cursor.max_epochs = min(epochs, free_records, self._last_ordered_epoch - progress.epoch)
        cursor.horizon, cursor.patience, cursor.best_loss, cursor.min_delta, cursor.loss_divisor = horizon
        cursor.goal, last_epoch = goal, progress.epoch + min(epochs, horizon.epochs)
        self._autotuner.run(self._allow, lambda: cursor.blocks_run, seconds)
        is_certain = seconds == math.inf and goal == -math.inf
        batches_left = (last_epoch - progress.epoch) * cursor.groups // cursor.batch_size - progress.batch
        self.executable.count_blocks(cursor.blocks_run, max(0, batches_left) * is_certain)

    def run_epoch(self, is_short: bool = False) -> bool:
        """Train to the end of an epoch, and tell whether that was reached without diverging."""
        epoch = self.progress.epoch
        if is_short:
            self.executable.run()
        while self.progress.epoch == epoch and not self.has_diverged:
            self.advance(1, _ONE_EPOCH)
        return bool(self.progress.epoch != epoch)

    @property
    def has_diverged(self) -> bool:
        """Whether the last batch, which is then complete, left a loss that is not finite."""
        return not math.isfinite(self.progress.loss + self.progress.penalty) and not self._cursor.done

    def release(self) -> None:
        """Let go of the caller's data. A program with a `key` goes to others, and must not be used again."""
        self._binding.release()
        self._order_part = None
        if self.key is not None:
            IDLE_PROGRAMS.append(self)

    def drop_batch(self) -> None:
        """Forget the blocks of a batch that was left half done, so that it starts again."""
        if self._cursor.done or self._job.form.longest_query:
            self.executable.drop_batch()
            self._cursor.done = self._job.scalars["batch_loss"][0] = self._job.scalars["batch_weight"][0] = 0

    def _bind_rows(self, data: Data) -> None:
        self._binding.bind(data)
        self._binding.set_order(None)

    def _most_rows(self, groups: int) -> int:
        return groups * max(self._job.form.longest_query, 1)

    def _allow(self, blocks: int) -> None:
        cursor = self._cursor
        cursor.max_blocks = blocks
        if self._order_part is not None:
            epoch, batch_size = self.progress.epoch, cursor.batch_size
            first = self.progress.batch * batch_size + cursor.done
            rows = self._order_part(epoch, first, first + blocks * min(batch_size, self._job.blocks.size))
            self._binding.set_order(self._checked(rows[None])[0])
            # The order holds only rows[first:], so its index base is shifted back by `first`: the runtime starts
            # epoch `e` at (e - order_epoch) * order_stride.
            cursor.order_epoch, cursor.order_stride, cursor.max_epochs = epoch + 1, first, 1

    def _checked(self, given: Array) -> Array:
        is_matrix = given.dtype.kind in "iu" and given.ndim == 2 and given.size
        # Read as unsigned, a negative number is too large as well.
        if not is_matrix or (orders := np.ascontiguousarray(given, np.int64)).view(np.uint64).max() >= self._groups:
            raise ValueError(f"An epoch's order must be a vector of {self._unit} numbers from 0 to {self._groups - 1}.")
        blocks, batch = self._job.blocks, min(self._cursor.batch_size, orders.shape[1])
        if self._most_rows(batch) > blocks.size and not blocks.are_many:
            raise ValueError("An epoch's order is longer than the data, and the batch with it. Use a smaller batch.")
        return orders


class _QueryProgram(TrainingProgram):
    """Its groups are queries. An epoch's order is of queries too, and a call ends with that epoch."""

    _unit = "query"
    _data: Data | None = None
    _order: Callable[[int], Array] | None = None
    _arranged_epoch = -1

    def shuffle(self) -> None:
        seed, count = self._job.method.seed, self._groups
        self._order = lambda epoch: np.random.default_rng([seed, epoch]).permutation(count)

    def follow(self, orders: Array) -> None:
        checked, first = self._checked(orders), self.progress.epoch
        self._order = lambda epoch: checked[epoch - first]

    def advance(self, epochs: int, horizon: Horizon, seconds: float = math.inf, goal: float = -math.inf) -> None:
        epoch = self.progress.epoch
        if self._order is not None and self._arranged_epoch != epoch:
            self._arrange(self._order(epoch))
            self._arranged_epoch = epoch
        super().advance(epochs if self._order is None else 1, horizon, seconds, goal)

    def release(self) -> None:
        self._data = self._order = None
        for slot in self._job.queries.values():
            slot.bind(None)
        super().release()

    def _bind_rows(self, data: Data) -> None:
        if data.form != self._job.form:
            raise ValueError(OTHER_FORM)
        self._binding.bind(Data(data.inputs))
        self._data, self._order, self._arranged_epoch = data, None, -1
        self._arrange(None)

    def _arrange(self, queries: Array | None) -> None:
        assert self._data is not None
        rows, arrays = _laid_out(self._data, queries)
        self._binding.set_order(rows)
        for name, array in arrays.items():
            self._job.queries[name].bind(array)
        self._cursor.groups = len(arrays["weights"])


def query_losses(loss: Formula, scores: Array, data: Data) -> Array:
    """Each query's weighted loss, from the last layer's pre-activations for all rows."""
    rows, arrays = _laid_out(data, None)
    slots = {name: Slot.holding(array) for name, array in arrays.items()}
    return backend().query_losses(loss, scores[rows], data.form.longest_query, slots)


def _laid_out(data: Data, queries: Array | None) -> tuple[Array, dict[str, Array]]:
    """Some queries, or all, end to end: their rows, and what a ranking loss reads of them."""
    assert data.groups is not None
    (rows, offsets), targets, weights = (data.groups, data.matrices["targets"][:, 0], data.matrices["weights"][:, 0])
    if queries is not None:
        offsets, places = data.groups.places(queries)
        rows, targets, weights = rows[places], targets[places], weights[queries]
    return rows, {"offsets": offsets, "targets": targets, "weights": weights.astype(targets.dtype)}
