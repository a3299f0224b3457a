"""Running a graph without changing anything: predictions, losses and derivatives."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ranvier.arrays import Array, require_finite
from ranvier.backends.autotuner import Autotuner
from ranvier.backends.dispatch import backend
from ranvier.compiler.buffers import scalar
from ranvier.compiler.costs import FEW_ROWS, Footprint, useful_threads
from ranvier.compiler.data import MAX_ROWS, Data, Form, InputBinding, Sparse, as_inputs
from ranvier.compiler.jobs import InferenceJob
from ranvier.compiler.kernels import NoiseKey
from ranvier.compiler.layout import ParameterLayout
from ranvier.compiler.program import Slot
from ranvier.ir.building import per_example
from ranvier.ir.graph import DOUBLE, SINGLE, Input, Node, replaced
from ranvier.machine import thread_limit

#: Waking a worker takes as long as about this many barriers with one that is awake.
_WAKING = 15
_KEPT_PROGRAMS, _KEPT_PLANS = 16, 4096
#: Reading inputs in place takes another kernel to be compiled, which fewer values than this, in all, do not repay.
_WORTH_READING_IN_PLACE = 1 << 18
#: Up to this many rows, bytes and multiply-adds, copying costs less than binding, and threads cannot help.
_SMALL_ROWS, _SMALL_BYTES, _SMALL_COST = 4096, 1 << 16, 3_000_000
#: A program for up to this many rows is made apart, since transposed copies of wide weights would not repay it.
_SHORT_GRAIN = 128
#: Values that are made in one call where each row is repeated for several directions.
_REPEATED_VALUES = 1 << 22
_ARRAY = np.ndarray


class _Key(NamedTuple):
    threads: int
    form: Form
    grain: int
    reads_in_place: bool = False
    #: If not 0, the program has arrays of its own with this many rows, which stay bound.
    capacity: int = 0


@dataclass(slots=True)
class _Plan:
    """How to run calls of one size. The key has the most threads that they can use."""

    key: _Key
    #: Of one row.
    cost: float
    #: Where the key has a capacity: its idle programs.
    copying: "list[_Program] | None" = None


class CompiledGraph:
    """Computes `outputs` from `inputs`, and keeps a program for each kind of call. Any threads may call it at once.

    Parameters are read from `storage` as they are at each call. With `directions`, a matrix, each row of inputs is
    run once with each of its rows as the input "targets". `dropout` is the seed and the number of earlier steps.
    """

    def __init__(
        self, inputs: Input, outputs: Sequence[Node], layout: ParameterLayout | None = None,
        storage: Array | None = None, *, directions: Array | None = None, dropout: tuple[int, int] | None = None,
    ) -> None:  # fmt: skip
        self.inputs, self.outputs = inputs, [per_example(node) for node in outputs]
        self._layout, self._storage, self._directions, self._dropout = layout, storage, directions, dropout
        self._constants: dict[object, Array] = {}
        #: The programs that no thread is using.
        self._idle: defaultdict[_Key, list[_Program]] = defaultdict(list)
        #: By the shape and type of a plain array, so that a repeated call skips its checks.
        self._plans: dict[object, _Plan] = {}
        self._values_read = 0

    def __call__(self, X: Any, n_threads: int | None = None) -> Any:
        """The output for the user's `X`; or a list, if there are several."""
        plan = type(X) is _ARRAY and (self._plans.get((X.shape, X.dtype)) or self._plan_for_array(X))
        if plan and (copying := plan.copying) is not None:
            try:
                program = copying.pop()
            except IndexError:
                program = self._make(plan.key)
            result = program.run_copy(X)
            copying.append(program)
            return result
        if plan:
            results = self._run(plan, {"inputs": X}, (), n_threads)
        else:
            inputs = as_inputs(X, self.inputs.width, self.inputs.dtype)
            results = self.run(Data(inputs), n_threads) if self._directions is None else self._repeat(inputs, n_threads)
        return results if len(results) > 1 else results[0]

    def run(self, data: Data, n_threads: int | None = None) -> list[Array]:
        """One matrix for each output, with a row for each row of `data`."""
        plan = self._plan(data.form, len(data), data.sparse_values)
        return self._run(plan, data.matrices, data.pairs, n_threads)

    def _run(
        self, plan: _Plan, matrices: Mapping[str, Array], pairs: Sequence[Array], n_threads: int | None
    ) -> list[Array]:
        key = plan.key
        if not key.reads_in_place:
            self._values_read += matrices["inputs"].size
            if self._values_read >= _WORTH_READING_IN_PLACE:
                key = plan.key = key._replace(reads_in_place=True)
        if key.threads > 1 or n_threads is not None:
            threads = thread_limit(n_threads)
            key = key if threads >= key.threads else _Key(threads, *key[1:])
        if len(self._idle) > _KEPT_PROGRAMS:
            self._idle.clear()
        idle = self._idle[key]
        try:
            program = idle.pop()
        except IndexError:
            program = self._make(key)
        results = program.run(matrices, pairs, plan.cost if plan.key.threads > 1 else None)
        idle.append(program)
        return results

    def _plan(self, form: Form, rows: int, sparse_values: float) -> _Plan:
        footprint = self._variant(form)[1]
        cost, in_place = footprint.cost(sparse_values), self._values_read >= _WORTH_READING_IN_PLACE
        threads = max(1, useful_threads(rows * cost / _WAKING))
        grain = min([footprint.grain, *(size for size in (FEW_ROWS, _SHORT_GRAIN) if rows <= size)])
        return _Plan(_Key(threads, form, grain, in_place), cost)

    @cached_property
    def _dense(self) -> tuple[Sequence[Node], Footprint]:
        return self.outputs, Footprint.of(self.outputs)

    @cached_property
    def _sparse(self) -> tuple[Sequence[Node], Footprint]:
        outputs = replaced(self.outputs, {self.inputs: replace(self.inputs, is_sparse=True)})
        return outputs, Footprint.of(outputs)

    def _variant(self, form: Form) -> tuple[Sequence[Node], Footprint]:
        return self._dense if form.sparse is None else self._sparse

    def _make(self, key: _Key) -> "_Program":
        binding, outputs = InputBinding(key.form, scalar(0), scalar(0.0)), self._variant(key.form)[0]
        noise = self._dropout and NoiseKey(scalar(self._dropout[0]), scalar(self._dropout[1]), binding.position)
        job = InferenceJob(
            outputs, self._layout, self._storage, self._constants, binding, scalar(0),
            [Slot(node.dtype) for node in outputs], key.threads, key.grain, key.reads_in_place, noise, scalar(0),
        )  # fmt: skip
        program = _Program(job, self.inputs)
        if key.capacity:
            program.keep(
                self._own_data(key.capacity, key.form.parts[0][1]), self._directions is None and key.capacity > 1
            )
        return program

    def _own_data(self, rows: int, dtype: np.dtype[Any]) -> Data:
        return Data(np.zeros((rows, self.inputs.width), dtype), self._directions)

    def _plan_for_array(self, X: Array) -> _Plan | None:
        """None for an array that needs converting or refusing. A small one is copied into arrays that stay bound."""
        rows, width, footprint = len(X) if X.ndim == 2 else 1, self.inputs.width, self._dense[1]
        most = min(_SMALL_ROWS, _SMALL_BYTES // (width * max(X.itemsize, 1)), int(_SMALL_COST / footprint.cost()))
        if X.dtype not in (SINGLE, DOUBLE) or X.shape not in ((rows, width), (width,)) or not 0 < rows < MAX_ROWS:
            return None
        if self._directions is not None:
            if rows > 1 or len(self._directions) * width > _REPEATED_VALUES:
                return None
            capacity = len(self._directions)
        else:
            capacity = 1 if rows == 1 else 0 if rows > most else FEW_ROWS if rows <= FEW_ROWS else most
        if capacity:
            key = _Key(1, self._own_data(capacity, X.dtype).form, min(capacity, footprint.grain), capacity=capacity)
            plan = _Plan(key, 0, self._idle[key])
        else:
            plan = self._plan(Data(X).form, rows, 0)
        if len(self._plans) > _KEPT_PLANS:
            self._plans.clear()
        return self._plans.setdefault((X.shape, X.dtype), plan)

    def _repeat(self, inputs: Array | Sparse, n_threads: int | None) -> list[Array]:
        assert self._directions is not None
        matrix, count = inputs.bounds if isinstance(inputs, Sparse) else inputs, len(self._directions)
        require_finite(matrix, "X", self.inputs.dtype)
        results = [np.empty((len(matrix) * count, node.width), node.dtype) for node in self.outputs]
        rows = max(1, _REPEATED_VALUES // (count * max(node.width for node in (self.inputs, *self.outputs))))
        for first in range(0, len(matrix), rows):
            part = np.repeat(matrix[first : first + rows], count, axis=0)
            directions = np.tile(self._directions, (len(part) // count, 1))
            data = Data(inputs._replace(bounds=part) if isinstance(inputs, Sparse) else part, directions)
            for result, values in zip(results, self.run(data, n_threads), strict=True):
                result[first * count :][: len(part)] = values
        return results


class _Program:
    """An executable with its bindings, for one thread at a time."""

    def __init__(self, job: InferenceJob, inputs: Input) -> None:
        self._job, self._inputs, self._executable = job, inputs, backend().inference(job)
        # Python reads and writes a scalar much faster through a memoryview.
        self._position, self._rows, self._non_finite = (
            array.data for array in (job.binding.position, job.rows, job.binding.non_finite)
        )
        self._autotuner: Autotuner | None = None
        self._outputs = [(slot, node.width) for slot, node in zip(job.results, job.outputs, strict=True)]
        self._bound = [*job.results, *job.binding.sources.values(), *job.binding.pairs]

    def run(self, matrices: Mapping[str, Array], pairs: Sequence[Array], cost_if_long: float | None) -> list[Array]:
        results = self._bind(matrices, pairs)
        if cost_if_long is None:
            self._executable.run()
        else:
            self._run_in_parts(self._rows[0], cost_if_long)
        for slot in self._bound:
            slot.bind(None)
        if self._non_finite[0]:
            _explain(self._non_finite, self._inputs, matrices)
        return results

    def keep(self, data: Data, rows_vary: bool) -> None:
        """Bind arrays for good, since for few rows binding costs more than copying them in.

        `run_copy(X)` then gives the results. Unless the number of rows varies, one row is copied to all that are kept.
        It is a closure, which reads these variables quicker than a method reads attributes.
        """
        matrices, run, rows, non_finite = data.matrices, self._executable.run, self._rows, self._non_finite
        buffer, results = matrices["inputs"], self._bind(matrices, ())
        only, explain = results[0] if len(results) == 1 else None, partial(_explain, non_finite, self._inputs, matrices)
        is_pair = len(results) == 2

        def run_on_all_rows(X: Array) -> Any:
            buffer[...] = X
            run()
            if non_finite[0]:
                explain()
            if only is not None:
                return only.copy()
            return [results[0].copy(), results[1].copy()] if is_pair else [result.copy() for result in results]

        def run_on_first_rows(X: Array) -> Any:
            count = rows[0] = len(X)
            buffer[:count] = X
            run()
            if non_finite[0]:
                explain()
            return [result[:count].copy() for result in results] if only is None else only[:count].copy()

        self.run_copy = run_on_first_rows if rows_vary else run_on_all_rows

    def _bind(self, matrices: Mapping[str, Array], pairs: Sequence[Array]) -> list[Array]:
        results, rows = [], self._job.binding.bind_arrays(matrices, pairs)
        self._position[0], self._rows[0], self._non_finite[0] = 0, rows, 0
        for slot, width in self._outputs:
            results.append(np.empty((rows, width), slot.dtype))
            slot.bind(results[-1])
        return results

    def _run_in_parts(self, total: int, cost: float) -> None:
        position, rows, job = self._position, self._rows, self._job
        self._autotuner = self._autotuner or Autotuner(self._executable, cost, job.threads)

        def take(most: int) -> None:
            job.claimed[0] = 0
            rows[0] = min(max(most, job.threads * job.grain), total - position[0])

        while position[0] < total:
            self._autotuner.run(take, lambda: rows[0])
            position[0] += rows[0]


def _explain(non_finite: memoryview, inputs: Input, matrices: Mapping[str, Array]) -> None:
    """Raise the error for a value that is not finite. Looking only once the flag is up keeps the usual call quick."""
    non_finite[0] = 0
    for name, matrix in matrices.items():
        if name != "jacobian" and not (name == "inputs" and inputs.allows_missing):
            require_finite(matrix, "X" if name == "inputs" else name, inputs.dtype)
