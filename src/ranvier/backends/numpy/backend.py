"""The jobs of inference and training, run on the graph itself with no compiler between."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.numpy.evaluation import Evaluation
from ranvier.compiler.data import InputBinding
from ranvier.compiler.fusion import reads_few_rows
from ranvier.compiler.jobs import InferenceJob, TrainingJob
from ranvier.compiler.layout import ParameterLayout
from ranvier.compiler.lowering import gains_by_bfloat16
from ranvier.compiler.method import mean_gradient, soundness
from ranvier.compiler.program import Slot
from ranvier.compiler.queries import OTHER, query_passes
from ranvier.ir.expr import variable
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Input, OuterSum, Param
from ranvier.ir.hashes import MOST_SWAPPED, earlier_place, mixed_number, scramble


class NumpyBackend:
    def inference(self, job: InferenceJob) -> "_Inference":
        return _Inference(job)

    def training(self, job: TrainingJob) -> "_Training":
        return _Training(job)

    def query_losses(self, loss: Formula, scores: Array, longest: int, queries: Mapping[str, Slot]) -> Array:
        return _rank(loss, scores, queries, range(len(queries["weights"].array)))[0]


class _OnOneThread:
    def run(self) -> None: ...

    def run_on(self, threads: int) -> int:
        self.run()
        return 1

    def count_blocks(self, blocks: int, ahead: int) -> None:
        """There is no code to specialise."""


class _Inference(_OnOneThread):
    def __init__(self, job: InferenceJob) -> None:
        self._job = job

    def run(self) -> None:
        job, start = self._job, self._job.binding.position.item()
        for first in range(start, end := start + job.rows.item(), job.grain):
            rows = slice(first, min(first + job.grain, end))
            noise = job.noise and job.noise._replace(rows_before=np.array([first]))
            evaluate = Evaluation(rows.stop - first, partial(_leaf, job.binding, rows, job.layout, job.storage), noise)
            for slot, values in zip(job.results, evaluate(job.outputs), strict=True):
                slot.array[rows] = values


class _Training(_OnOneThread):
    def __init__(self, job: TrainingJob) -> None:
        self._job, self._layout = job, job.graph.layout
        self._gradient, self._before = self._layout.allocate(), list[Array]()
        #: For each lazy parameter: the rows that this batch has looked up, and those that it updates in any case.
        self._lazy = {
            parameter: np.zeros((2, parameter.rows or 1, 1), bool)
            for parameter in job.graph.gradients
            if parameter.is_lazy and job.method.allows_lazy
        }

    def run(self) -> None:
        job, progress, cursor = self._job, self._job.state.progress[0], self._job.cursor[0]
        # Putting the horizon off would only save a return to Python.
        last_epoch = progress["epoch"] + min(cursor["max_epochs"], cursor["horizon"])
        offsets = job.queries["offsets"].array
        cursor["blocks_run"] = 0
        while progress["epoch"] < last_epoch and cursor["blocks_run"] < cursor["max_blocks"]:
            first = progress["batch"] * cursor["batch_size"]
            last = min(first + cursor["batch_size"], cursor["groups"])
            begin, end = (first, last) if offsets is None else offsets[[first, last]]
            cursor["first_group"], cursor["batch_groups"] = first, last - first
            start = (progress["epoch"] - cursor["order_epoch"]) * cursor["order_stride"] + begin + cursor["done"]
            rows = min(job.blocks.size, end - begin - cursor["done"]) if offsets is None else end - begin
            with np.errstate(all="ignore"):
                self._shuffle()
                self._accumulate(slice(start, start + rows), range(first, last))
                cursor["blocks_run"] += 1
                cursor["done"] += rows
                if cursor["done"] < end - begin:
                    continue
                self._update()
            cursor["done"] = 0
            if not math.isfinite(progress["loss"] + progress["penalty"]):
                return
            progress["step"] += 1
            progress["batch"] += 1
            if last == cursor["groups"]:
                loss = progress["loss"] / last
                job.records[progress["epoch"] % len(job.records)] = loss, progress["penalty"] / last
                progress["epoch"] += 1
                job.state.restart_epoch()
                if loss <= cursor["goal"]:
                    return

    def follow_job(self) -> None:
        """Each run reads the job afresh."""

    def drop_batch(self) -> None:
        self._gradient[...] = 0
        for flags in self._lazy.values():
            flags[...] = False

    def undo(self) -> None:
        for array, old in zip(self._job.state.arrays, self._before, strict=True):
            array[...] = old

    def _shuffle(self) -> None:
        job, epoch = self._job, self._job.state.progress["epoch"]
        if (count := job.shuffled_rows.item()) and job.shuffled_epoch != epoch:
            job.shuffled_epoch[...], order = epoch, job.binding.order.array
            key, bits = scramble(job.method.seed, epoch.astype(np.uint64)), count.bit_length()
            if count > MOST_SWAPPED:
                mixed = mixed_number(key, np.arange(1 << bits, dtype=np.uint64), (1 << bits) - 1, bits)
                order[:] = mixed[mixed < count]
                return
            for row, other in enumerate(earlier_place(key, np.arange(count, dtype=np.uint64)).tolist()):
                order[row] = order[other]
                order[other] = row

    def _accumulate(self, places: slice, groups: range) -> None:
        job, graph = self._job, self._job.graph
        rows = places if job.binding.order.array is None else job.binding.order.array[places]
        leaf = partial(_leaf, job.binding, rows, self._layout, job.state.parameters)
        evaluate = Evaluation(places.stop - places.start, leaf, job.noise)
        if job.method.bfloat16:
            evaluate.rounds = partial(gains_by_bfloat16, rows=job.blocks.size)
        (losses,) = evaluate([graph.loss])
        if graph.query_loss is not None and graph.seed is not None:
            losses, evaluate.values[graph.seed] = _rank(graph.query_loss, losses, job.queries, groups)
        job.scalars["batch_loss"] += losses.sum(dtype=np.float64)
        if graph.weights is not None:
            job.scalars["batch_weight"] += evaluate([graph.weights])[0].sum(dtype=np.float64)
        for parameter, values in zip(graph.gradients, evaluate(list(graph.gradients.values())), strict=True):
            self._layout.view(self._gradient, parameter)[...] += values
        for parameter, (touched, is_eager) in self._lazy.items():
            gradient = graph.gradients[parameter]
            for term in (t for x in (gradient, *gradient.operands) if isinstance(x, OuterSum) for t in x.terms):
                touched[term.first : term.rows.stop, 0] |= evaluate.values[term.left].any(axis=0)
                is_eager[term.first : term.rows.stop] |= not reads_few_rows(term.left)

    def _update(self) -> None:
        job, update, scalars, progress = self._job, self._job.update, self._job.scalars, self._job.state.progress
        known = {name: value.astype(np.float64) for name, value in scalars.items()}
        for name, value in zip(job.per_step_names, job.per_step.evaluate(known), strict=True):
            scalars[name][...] = value
        self._before = [array.copy() for array in job.state.arrays] if job.is_guarded else []
        operands = {parameter: self._operands(parameter) for parameter in job.graph.gradients}
        if job.method.clip_norm is not None:
            norm = np.sqrt(sum(np.sum(each["gradient"] ** 2, dtype=np.float64) for each in operands.values()))
            scalars["clip"][...] = np.minimum(job.method.clip_norm / norm, 1)
        for parameter, values in operands.items():
            if parameter.is_penalised and update.has_l2:
                squares = (values["value"] * values["mask"]) ** 2
                progress["penalty"] += scalars["penalty_factor"] * np.sum(squares, where=values["is_updated"])
            new = update.new_values(variable("gradient"), parameter.mask is not None)
            *results, check = Formula.of(*new, soundness(new)).evaluate(values | {"clip": self._real("clip")})
            for name, result in zip(update.names, results, strict=True):
                np.copyto(values[name], result, where=values["is_updated"])
            if job.is_guarded:
                progress["loss"] += 0 * check.sum()
        self.drop_batch()

    def _operands(self, parameter: Param) -> dict[str, Any]:
        """All that the update of a parameter reads."""
        job, real = self._job, self._layout.dtype.type
        arrays = zip([*job.update.names, "summed"], [*job.state.arrays, self._gradient], strict=True)
        values: dict[str, Any] = {name: self._real(name) for name in job.scalars}
        values |= {name: self._layout.view(array, parameter) for name, array in arrays}
        values |= {"rate_factor": real(parameter.rate), "decay": real(parameter.decay)}
        values["mask"] = real(1) if parameter.mask is None else parameter.mask.values
        is_penalised = parameter.is_penalised and job.update.has_l2
        gradient = mean_gradient(variable("summed"), variable("value"), is_penalised, parameter.mask is not None)
        touched, is_eager = self._lazy.get(parameter, (True, True))
        values["is_updated"] = touched | is_eager
        if job.update.is_averaged:
            values["share"] = np.where(is_eager, values["share"], real(1))
        return values | {"gradient": Formula.of(gradient).evaluate(values)[0] * values["is_updated"]}

    def _real(self, name: str) -> Array:
        return self._job.scalars[name].astype(self._layout.dtype)


def _leaf(
    binding: InputBinding, rows: slice | Array, layout: ParameterLayout | None, storage: Any, node: Input | Param
) -> Array:
    if isinstance(node, Param):
        assert layout is not None
        return layout.view(storage, node)
    values: Array = binding.sources[node.name].array[rows]
    if node.is_sparse:
        bounds, values = values, np.zeros((len(values), node.width), node.dtype)
        for row, (low, high) in zip(values, bounds.tolist(), strict=True):
            np.add.at(row, *(slot.array[low:high] for slot in binding.pairs))
    if not node.allows_missing and not np.isfinite(values.astype(node.dtype)).all():
        binding.non_finite[0] = np.nan
    return values


def _rank(loss: Formula, scores: Array, queries: Mapping[str, Slot], numbers: range) -> tuple[Array, Array]:
    """The weighted losses of some consecutive queries, and their derivatives by the `scores` of the items."""
    offsets, targets, weights = (queries[name].array for name in ("offsets", "targets", "weights"))
    losses, deltas, base = [], np.zeros_like(scores), offsets[numbers.start]
    for query, (begin, end) in zip(numbers, pairwise(offsets[numbers.start :]), strict=False):
        fields = {name: np.zeros(end - begin, scores.dtype) for name in ("standing", "delta", "loss")}
        fields |= {"z": scores[begin - base : end - base, 0], "target": targets[begin:end]}
        fields["place"] = np.arange(end - begin, dtype=scores.dtype)
        for each in query_passes(loss):
            for item in range(end - begin if each.others else 1):
                rest = slice(np.sum(fields["target"] >= fields["target"][item]) * (each.others == "worse"), None)
                if len(fields["z"][rest]):
                    views = {
                        name: fields[name.removeprefix(OTHER)][slice(item, item + 1) if each.is_column(name) else rest]
                        for name in each.inputs + each.outputs
                    }
                    for name, result in zip(each.outputs, each.formula.evaluate(views), strict=True):
                        views[name][...] = result[: len(views[name])] + (views[name] if name.startswith(OTHER) else 0)
        losses.append(weights[query] * fields["loss"].sum(dtype=np.float64))
        deltas[begin - base : end - base, 0] = weights[query] * fields["delta"]
    return np.array(losses, scores.dtype)[:, None], deltas
