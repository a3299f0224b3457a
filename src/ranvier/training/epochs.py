"""Epochs of an update rule: the calls into native code, and the order that they take the rows in."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ranvier.arrays import Array
from ranvier.backends.shortcuts import Reshuffle
from ranvier.backends.training import Horizon, TrainingProgram
from ranvier.compiler.data import Data
from ranvier.training.divergence import UNDEFINED, DivergenceError, SafePoint, data_advice, is_sound
from ranvier.training.examples import is_mapped, mean_weight
from ranvier.training.run import Run
from ranvier.training.setup import Setup
from ranvier.training.state import Checkpoint
from ranvier.training.windows import WindowShuffle, is_large

#: From an epoch's number to its rows, in order.
Order: TypeAlias = Callable[[int], ArrayLike] | WindowShuffle | Reshuffle

#: Row numbers to ask for in advance, so that small epochs can share a call: of a user's function, and of our own.
_ORDERED_AHEAD, _SHUFFLED_AHEAD = 1 << 15, 1 << 18


def descend(setup: Setup, data: Data, run: Run, order: Order | None) -> None:
    """Apply the update rule batch after batch, until the run is over."""
    settings = setup.settings
    batch_size = settings.rows_per_batch(groups := data.n_groups)
    shuffles = order is None and settings.shuffle and batch_size < groups
    if isinstance(inputs := data.inputs, np.ndarray):
        if inputs.strides[1] != inputs.itemsize and not is_mapped(inputs):
            data = replace(data, inputs=np.ascontiguousarray(inputs, setup.state.network.dtype))
        if shuffles and data.groups is None and is_large(inputs):
            shuffles, order = False, WindowShuffle(inputs, settings.seed)
    program = setup.program(data, min(batch_size, groups))
    program.bind(data, batch_size, mean_weight(data))
    if shuffles:
        program.shuffle()
    elif isinstance(order, WindowShuffle):
        program.follow_in_parts(len(order), order.part)
    try:
        _Epochs(program, run, order).run_all(data)
    finally:
        program.release()


def _orders_ahead(order: Callable[[int], ArrayLike] | Reshuffle, epoch: int, most: int) -> Array:
    """A row for `epoch`, and for as many after it as are small enough. `order` may reuse the array that it returns."""
    if isinstance(order, Reshuffle):
        return order.draw(max(1, min(most, _SHUFFLED_AHEAD // len(order))))
    first = np.array(order(epoch))
    later = range(epoch + 1, epoch + min(most, _ORDERED_AHEAD // max(1, first.size)))
    if not later:
        return first[None]
    orders = [first, *(np.array(order(each)) for each in later)]
    if len({each.shape for each in orders}) > 1:
        raise ValueError("The orders of all epochs in one fit must have the same length.")
    return np.array(orders)


class _Epochs:
    def __init__(self, program: TrainingProgram, run: Run, order: Order | None) -> None:
        self._state, self._program, self._run, self._order = run.state, program, run, order
        self._epoch = program.state.progress["epoch"]
        self._ordered_until = self._epoch.item()
        self._first_epoch = self._ordered_until - run.epochs_done
        self._safe_point = SafePoint(run.state)

    def run_all(self, data: Data) -> None:
        run, state, first_step = self._run, self._state, self._state.steps
        try:
            while not run.is_over:
                self._advance(run.horizon)
                if self._program.has_diverged:
                    break
                if self._record():
                    self._safe_point.renew()
                    run.call_back()
        except KeyboardInterrupt:
            self._record()
            raise
        finally:
            has_diverged = self._program.has_diverged
            has_failed = has_diverged or not is_sound(*state.optimizer.arrays, targets=data.targets)
            if has_failed:
                epoch = run.first_epoch + self._epoch.item() - self._first_epoch + has_diverged
                advice = UNDEFINED if state.steps == first_step else ""  # no update can be the cause
                self._go_back()
        if has_failed:
            raise DivergenceError(max(epoch, 1), state.rate, data_advice(data) or advice)

    def _advance(self, horizon: Horizon) -> None:
        epoch, run = self._epoch.item(), self._run
        if (callable(self._order) or isinstance(self._order, Reshuffle)) and epoch >= self._ordered_until:
            orders = _orders_ahead(self._order, epoch, horizon.epochs)
            self._program.follow(orders)
            self._ordered_until = epoch + len(orders)
        self._program.advance(run.epochs - run.epochs_done, horizon, run.seconds_left, run.target_loss)

    def _record(self) -> bool:
        """Enter the epochs that the program has finished and the history lacks, and tell if there were any."""
        first, last, records = self._first_epoch + self._run.epochs_done, self._epoch.item(), self._program.records
        if first < last:
            self._run.record(records[first % len(records) :][: last - first])
        return bool(first < last)

    def _go_back(self) -> None:
        self._safe_point.restore()
        if (state := self._state).checkpoint is not None:
            network, best = state.checkpoint
            if not (math.isfinite(best.loss) and is_sound(network.storage)):
                state.checkpoint = None
            elif best.epoch >= len(state.history):
                state.checkpoint = Checkpoint(network, best._replace(epoch=-1))
