"""The classic reasons to stop, as callbacks for `Trainer.fit`. For a target error, see its `target_loss`."""

from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from ranvier.arguments import check_count, check_number
from ranvier.backends.training import Horizon
from ranvier.nn.losses import SquaredError
from ranvier.nn.network import Network
from ranvier.nn.objective import Objective
from ranvier.training.examples import as_examples
from ranvier.training.run import SparingCallback
from ranvier.training.trainer import Trainer


@dataclass(frozen=True)
class SmallChange(SparingCallback):
    """A callback that stops training once the training loss has all but stopped changing.

    Parameters
    ----------
    tolerance : float, default=1e-6
        The largest change from one epoch to the next that counts as small.
    epochs : int, default=10
        How many small changes in a row it takes.

    Examples
    --------
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], seed=0), optimizer=rv.SGD(0.25))
    >>> trainer.fit([[1.0]], [2.0], epochs=1000, callbacks=rv.stopping.SmallChange()).stopped_by
    'small_change'
    """

    tolerance: float = 1e-6
    epochs: int = 10

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, at_least=0)
        check_count("epochs", self.epochs)

    def horizon(self, trainer: Trainer) -> Horizon:
        """The fewest further epochs after which this rule could stop training."""
        pairs = pairwise(reversed(trainer.history.loss[-self.epochs - 1 :]))
        return Horizon(self.epochs - sum(takewhile(bool, (abs(a - b) <= self.tolerance for a, b in pairs))))

    def __call__(self, trainer: Trainer) -> bool:
        return self.horizon(trainer).epochs == 0 and _stop(trainer, "small_change")


class BitFail:
    """A callback that stops training once the outputs are close enough to their targets, as FANN's bit fail limit does.

    Parameters
    ----------
    X : array-like of shape (rows, inputs)
    Y : array-like of shape (rows, outputs) or (rows,)
    limit : float, default=0.35
        An output fails if it misses its target by this much or more.
    allowed : int, default=0
        The most outputs, over all the rows, that may fail.

    Examples
    --------
    >>> X, Y = [[0.0], [1.0]], [1.0, 0.0]
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1, "sigmoid")], seed=0), "log_loss", rv.SGD(1))
    >>> trainer.fit(X, Y, epochs=1000, callbacks=rv.stopping.BitFail(X, Y)).stopped_by
    'bit_fail'
    """

    def __init__(self, X: Any, Y: Any, limit: float = 0.35, allowed: int = 0) -> None:
        self._X, self._Y = X, Y
        self.limit = check_number("limit", limit, above=0)
        self.allowed = check_count("allowed", allowed, at_least=0)

    def count(self, network: Network) -> int:
        """How many outputs fail."""
        data = as_examples(network, Objective.of(network.architecture, SquaredError()), self._X, self._Y)
        targets = data.matrices["targets"]
        if data.has_labels:
            targets = targets == np.arange(network.n_outputs)
        return targets.size - int(np.count_nonzero(abs(network.predict(self._X) - targets) < self.limit))

    def __call__(self, trainer: Trainer) -> bool:
        return self.count(trainer.model) <= self.allowed and _stop(trainer, "bit_fail")


def _stop(trainer: Trainer, reason: str) -> bool:
    trainer.history.stop(reason)
    return True
