"""Noticing that training has blown up, going back to before it did, and saying what to change."""

import math
from time import perf_counter

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.data import Data, Sparse
from ranvier.training.state import TrainingState

#: The advice where the loss is not finite from the start, and the data is not large.
UNDEFINED = "check that the activations are defined for these pre-activations"
#: Data beyond this size is named as a likely cause.
_LARGE = 100
#: Gradient steps reach weights of this many times the targets' size only by feeding on their own growth.
_RUNAWAY = 1e12
#: The running time between two safe points, in units of the time that it takes to make one.
_SPACING = 100


class DivergenceError(ValueError):
    """Training diverged. The network and its trainer are back at the last point where all was well.

    Attributes
    ----------
    epoch : int or None
        The epoch that failed, from 1; None for a single step.
    learning_rate : float
        The rate in use.
    data_advice : str
        What to scale, if the data looks like the cause; otherwise empty.

    Examples
    --------
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], seed=0), optimizer=rv.SGD(1.0))
    >>> try:
    ...     trainer.fit([[5000.0]], [1.0])
    ... except rv.DivergenceError as error:
    ...     print(error.data_advice)
    scale the inputs (column 0 reaches 5e+03)
    """

    def __init__(self, epoch: int | None, learning_rate: float, data_advice: str) -> None:
        super().__init__(epoch, learning_rate, data_advice)
        self.epoch, self.learning_rate, self.data_advice = epoch, learning_rate, data_advice

    def __str__(self) -> str:
        where = "in this step, so it was not taken" if self.epoch is None else f"in epoch {self.epoch}"
        return (
            f"Training diverged {where}: the loss or the weights grow without bound.\n"
            f"Lower learning_rate (now {self.learning_rate:g}) or {self.data_advice or 'clip the gradient'}."
        )


def data_advice(data: Data) -> str:
    advice = []
    if isinstance(data.inputs, Sparse):
        sizes, columns = abs(data.inputs.values), data.inputs.indices
    else:
        sizes = np.maximum(data.inputs.max(axis=0).astype(float), -data.inputs.min(axis=0).astype(float))
        columns = np.arange(len(sizes))
    if sizes.max(initial=0) > _LARGE:
        advice.append(f"the inputs (column {columns[sizes.argmax()]} reaches {sizes.max():.2g})")
    if not data.has_labels and (size := _size(data.matrices["targets"])) > _LARGE:
        advice.append(f"the targets (they reach {size:.2g})")
    return "scale " + " and ".join(advice) if advice else ""


def is_sound(parameters: Array, *state: Array, targets: Array | None = None) -> bool:
    """Whether the state is finite, and so is the square of each parameter.

    With `targets`, the parameters must not have run away from their size either: a run can end, or its units
    saturate, before anything overflows, and what it leaves is no model.
    """
    size = _size(parameters)
    if targets is not None and size > _RUNAWAY and size > _RUNAWAY * _size(targets):
        return False
    return size < math.sqrt(np.finfo(parameters.dtype).max) and all(np.isfinite(each).all() for each in state)


def _size(values: Array) -> float:
    """The largest magnitude, or NaN if there is one, without a copy of what may be a file."""
    return max(float(values.max()), -float(values.min()))


class SafePoint:
    """A copy of all that training changes, renewed now and then while the loss has not risen."""

    def __init__(self, state: TrainingState) -> None:
        self._state, self._arrays = state, [*state.optimizer.arrays, state.optimizer.progress]
        self._copies = [np.empty_like(array) for array in self._arrays]
        self._loss = math.inf
        self._take()

    def renew(self) -> None:
        """Call this at the end of an epoch."""
        losses = self._state.history.loss
        self._loss = min(self._loss, losses[self._epochs])
        if perf_counter() > self._due and losses[-1] < self._loss and is_sound(*self._arrays[:-1]):
            self._loss = losses[-1]
            self._take()

    def restore(self) -> None:
        for array, copy in zip(self._arrays, self._copies, strict=True):
            array[...] = copy
        self._state.history.truncate(self._epochs)
        self._state.schedule_memory = self._memory

    def _take(self) -> None:
        start = perf_counter()
        for array, copy in zip(self._arrays, self._copies, strict=True):
            copy[...] = array
        self._epochs, self._memory = len(self._state.history), dict(self._state.schedule_memory)
        self._due = start + _SPACING * (perf_counter() - start) + 0.01
