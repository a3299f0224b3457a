"""The NumPy back end: the reference in tests, and the fallback where llvmlite has no wheel."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ranvier.engine.program import Argument, Loop, Pass, Phase, Slot, Span, Transposed, Whole


class ReferenceProgram:
    def __init__(self, work: Sequence[Phase] | Loop) -> None:
        self._work = work

    def run(self) -> None:
        with np.errstate(all="ignore"):
            if isinstance(self._work, Loop):
                _train(self._work)
            else:
                _run(self._work)

    def run_on(self, threads: int) -> int:
        self.run()
        return 1

    def note_rounds(self, rounds: int) -> None:
        """There is no code to specialise."""


def _run(phases: Sequence[Phase]) -> None:
    for each in (each for phase in phases for each in phase.passes):
        for piece, span in _spans(each):
            for stage in each.stages:
                arguments = {name: _cut(argument, piece, span) for name, argument in stage.arguments.items()}
                if stage.variant is not None:
                    arguments["variant"] = stage.variant
                type(stage).compute(span, **arguments)


def _spans(each: Pass) -> list[tuple[int, Span[int]]]:
    rows = int(each.rows[0])
    if not each.pieces:
        return [(0, Span(first, min(each.grain, rows - first), 1)) for first in range(0, rows, each.grain)]
    edges = [rows * piece // each.pieces for piece in range(each.pieces + 1)]
    return [(piece, Span(first, last - first, 1)) for piece, (first, last) in enumerate(pairwise(edges))]


def _cut(argument: Argument, piece: int, span: Span[int]) -> Any:
    if isinstance(argument, Whole):
        return argument.array[piece] if argument.array.ndim == 3 else argument.array
    if isinstance(argument, Transposed):
        return _cut(argument.array, piece, span).T
    if isinstance(argument, Slot):
        return argument.array
    if isinstance(argument, int) or argument.ndim == 1:
        return argument
    return argument[piece, : span.size] if argument.ndim == 3 else argument[span.first : span.first + span.size]


def _train(loop: Loop) -> None:
    progress, job, offsets = loop.progress[0], loop.job[0], loop.offsets.array
    last_epoch = progress["epoch"] + job["max_epochs"]
    job["blocks_run"] = 0
    _run(loop.prepare)
    while progress["epoch"] < last_epoch and job["blocks_run"] < job["max_blocks"]:
        first = progress["batch"] * job["batch_size"]
        last = min(first + job["batch_size"], job["groups"])
        begin, end = (first, last) if offsets is None else offsets[[first, last]]
        job["position"] = (progress["epoch"] - job["order_epoch"]) * job["order_stride"] + begin + job["done"]
        if job["done"] == 0:
            job["first_group"], job["batch_groups"], job["batch_rows"] = first, last - first, end - begin
            _run(loop.opening)
        job["rows"] = min(job["block_size"], end - begin - job["done"])
        _run(loop.block)
        job["blocks_run"] += 1
        job["done"] += job["rows"]
        if job["done"] < end - begin:
            continue
        _run(loop.closing)
        job["done"] = 0
        if not math.isfinite(progress["loss"] + progress["penalty"]):
            return
        progress["step"] += 1
        progress["batch"] += 1
        if last == job["groups"]:
            loss = progress["loss"] / last
            loop.records[progress["epoch"] % len(loop.records)] = loss, progress["penalty"] / last
            progress["epoch"] += 1
            progress["batch"] = progress["loss"] = progress["penalty"] = 0
            if loss <= job["goal"]:
                return
