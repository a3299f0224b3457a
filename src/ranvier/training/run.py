"""One call of `Trainer.fit`: what happens after each epoch, and when to stop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from ranvier.arguments import check_number, refuse_class
from ranvier.arrays import Array
from ranvier.backends.training import Horizon
from ranvier.nn.network import Network
from ranvier.nn.schedules import Schedule
from ranvier.training.early_stopping import Best
from ranvier.training.state import Checkpoint, TrainingState

#: Called with the trainer or the estimator after each epoch. Returning True stops training.
Callback: TypeAlias = Callable[[Any], object]
#: Scores a network. Lower is better.
Validator: TypeAlias = Callable[[Network], float]


class SparingCallback(ABC):
    """A callback that need not be called after every epoch, so that many small ones can run as one."""

    @abstractmethod
    def __call__(self, trainer: Any) -> bool: ...

    @abstractmethod
    def horizon(self, trainer: Any) -> Horizon:
        """When it must next be called."""


def as_callbacks(given: Any) -> list[Callback]:
    """A new list, from one callback, several or None."""
    callbacks = [] if given is None else list(given) if np.iterable(given) and not callable(given) else [given]
    for callback in callbacks:
        refuse_class(callback)
        if not callable(callback):
            raise TypeError(f"callbacks must be a function of one argument, or a list of them; got {given!r:.60}.")
    return callbacks


def asks_to_stop(answer: object) -> bool:
    """Only True does, since a callback such as `lambda t: log.write(...)` returns something by accident."""
    return answer is True or answer is np.True_


@dataclass
class Run:
    """Whatever makes the updates reports finished epochs here, until `is_over`. Callbacks are passed `subject`."""

    state: TrainingState
    epochs: int
    validator: Validator | None
    patience: float | None
    min_delta: float
    target_loss: float
    deadline: float
    callbacks: Sequence[Callback]
    subject: object
    #: Gives the settings' present schedule, and a value that changes whenever any setting or frozen layer does.
    present_settings: Callable[[], tuple[Schedule, object]]

    def __post_init__(self) -> None:
        if self.patience is not None and self.validator is None:
            raise ValueError("Early stopping needs validation=(X, Y). Pass that, or leave patience out.")
        self.first_epoch, self._first_step = len(self.state.history), self.state.steps
        self._schedule, self._settings = self.present_settings()

    def begin(self) -> None:
        state = self.state
        state.history.stopped_by = None
        if self.patience is None:
            state.checkpoint = None
        elif state.checkpoint is not None and self.validator is not None:
            # The validation data may not be the last call's, and scores on different data do not compare.
            network, best = state.checkpoint
            state.checkpoint = Checkpoint(network, best._replace(loss=self.validator(network)))

    def resume(self) -> bool:
        """Tell whether there is more to do, now with the present settings."""
        self._schedule, self._settings = self.present_settings()
        return not self.is_over

    @property
    def epochs_done(self) -> int:
        return len(self.state.history) - self.first_epoch

    @property
    def has_trained(self) -> bool:
        return self.epochs_done > 0 or self.state.steps != self._first_step

    @property
    def seconds_left(self) -> float:
        return self.deadline - perf_counter()

    @property
    def is_over(self) -> bool:
        """Also true, until `resume`, once a callback has changed a setting.

        A time limit waits for one update, so that repeated short calls always get somewhere.
        """
        history = self.state.history
        if self.epochs_done >= self.epochs:
            history.stop("epochs")
        elif self.seconds_left <= 0 and self.has_trained:
            history.stop("time_limit")
        return history.stopped_by is not None or self.present_settings()[1] != self._settings

    @property
    def horizon(self) -> Horizon:
        """How many epochs can run before anything needs to look at one."""
        asked = [each.horizon(self.subject) for each in self.callbacks if isinstance(each, SparingCallback)]
        if self.validator is not None or self._schedule.follows_loss or len(asked) < len(self.callbacks):
            return Horizon(1)
        epochs = max(1, min([self.epochs - self.epochs_done, *(each.epochs for each in asked)]))
        return Horizon(epochs, *asked[0][1:]) if len(asked) == 1 else Horizon(epochs)

    def record(self, epochs: Array) -> None:
        """Enter finished epochs, each a row of its loss and its penalty, and validate the last."""
        state, history, (losses, penalties) = self.state, self.state.history, epochs.T.tolist()
        score = math.nan if self.validator is None else float(self.validator(state.model))
        first, rate, memory = len(history), state.rate, dict(state.schedule_memory)
        factor = self._schedule.after_epoch(losses[-1] if self.validator is None else score, memory)
        checkpoint, is_spent = self._next_checkpoint(score, first + len(losses) - 1)

        def enter() -> None:
            history.penalty[first:] = penalties
            history.validation_loss[first:] = [score] * len(losses)
            history.learning_rate[first:] = [rate] * len(losses)
            history.loss[first:] = losses
            state.rate, state.schedule_memory, state.checkpoint = rate * factor, memory, checkpoint
            if checkpoint is not None and checkpoint.best.epoch >= first:
                checkpoint.network.storage[...] = state.model.storage

        check_number("learning_rate", rate * factor, at_least=0)
        try:
            enter()
        except KeyboardInterrupt:  # half an entry would change all that follows
            enter()
            raise
        if is_spent:
            history.stop("patience")
        if losses[-1] <= self.target_loss:
            history.stop("target_loss")

    def call_back(self) -> None:
        for callback in self.callbacks:
            if asks_to_stop(callback(self.subject)):
                self.state.history.stop("callback")

    def _next_checkpoint(self, score: float, epoch: int) -> tuple[Checkpoint | None, bool]:
        """The checkpoint after this score, whose weights are not yet copied; and whether patience has run out."""
        if self.patience is None:
            return None, False
        if self.state.checkpoint is None:
            return Checkpoint(self.state.model.copy(), Best(score, epoch)), False
        network, best = self.state.checkpoint
        best = best.after(score, epoch, self.min_delta)
        is_spent = best.stale >= self.patience
        # A further call is patient again.
        return Checkpoint(network, best._replace(stale=0) if is_spent else best), is_spent
