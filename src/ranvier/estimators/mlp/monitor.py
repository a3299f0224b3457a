"""What follows an epoch: the curves, early stopping, the learning-rate modes and the user's callbacks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ranvier.arguments import MAX_COUNT
from ranvier.arrays import Array
from ranvier.backends.training import Horizon
from ranvier.estimators.mlp.state import MLPState, is_stochastic
from ranvier.nn.losses import SquaredError
from ranvier.training.early_stopping import Best
from ranvier.training.lbfgs import LBFGS
from ranvier.training.run import Callback, SparingCallback, asks_to_stop
from ranvier.training.trainer import Trainer

#: The adaptive mode divides the rate by the first number, until it is down to the second.
_SLOWDOWN, _SLOWEST = 5, 1e-6
#: What a warm start carries on, and a new fit forgets.
RECORDS = (
    "t_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "validation_loss_curve_",
    "_stale_epochs",
)  # fmt: skip


@dataclass
class Monitor(SparingCallback):
    """A trainer's callback, which keeps the estimator's attributes up to date and decides when to stop."""

    mlp: MLPState
    #: What an epoch adds to `t_`.
    rows: int
    is_validated: bool
    #: For early stopping: from the validation loss to the score of the present weights.
    score: Callable[[float], float] | None
    callbacks: Sequence[Callback]
    #: The parameters that gave `best_validation_score_`, if this fit has improved on it.
    best: Array | None = None
    has_stopped: bool = False

    def horizon(self, trainer: Trainer) -> Horizon:
        """The epochs that can run unwatched, since patience cannot run out before the last of them."""
        mlp = self.mlp
        if self.callbacks or mlp.verbose or mlp._rate_mode[0] == "invscaling":
            return Horizon(1)
        epochs, patience = (
            int(min(mlp.n_iter_no_change + 1 - stale, mlp.max_iter, MAX_COUNT)) for stale in (mlp._stale_epochs, 0)
        )
        if mlp.best_loss_ is None or not is_stochastic(mlp):
            return Horizon(epochs)
        return Horizon(epochs, patience, mlp.best_loss_, float(mlp.tol), loss_divisor(trainer))

    def __call__(self, trainer: Trainer) -> bool:
        self.catch_up(trainer)
        self.has_stopped |= any([asks_to_stop(each(self.mlp)) for each in self.callbacks])  # noqa: C419
        return self.has_stopped

    def catch_up(self, trainer: Trainer) -> None:
        """Record the epochs that the trainer has finished since the last call. A validated fit has one at a time."""
        mlp, history, divisor = self.mlp, trainer.history, loss_divisor(trainer)
        new = zip(history.loss[mlp.n_iter_ :], history.penalty[mlp.n_iter_ :], strict=False)
        if not (losses := [loss / divisor + penalty for loss, penalty in new]):
            return
        record(mlp, losses, self.rows)
        if self.is_validated and mlp.validation_loss_curve_ is not None:
            mlp.validation_loss_curve_.append(history.validation_loss[-1] / divisor)
        if self.score is None:
            follow_losses(mlp, losses)
            if isinstance(trainer.optimizer, LBFGS):  # it has its own test, on the gradient
                mlp._stale_epochs = 0
        elif _follow_score(mlp, self.score(history.validation_loss[-1] / divisor)):
            self.best = trainer.network.storage.copy()
        self.has_stopped |= adapt(mlp, trainer)


def open_curves(mlp: MLPState, is_validated: bool) -> None:
    """Give the estimator the records that this fit adds to, and keep what earlier fits have put in them."""
    mlp.n_iter_, mlp.loss_ = 0, math.nan
    empty: dict[str, Any] = {"t_": 0, "loss_curve_": [], "_stale_epochs": 0}
    if is_validated:
        empty["validation_loss_curve_"] = []
    if is_validated and mlp.early_stopping:
        empty |= {"validation_scores_": [], "best_validation_score_": -math.inf}
    else:
        empty["best_loss_"] = math.inf
    for name in RECORDS:
        if mlp.__dict__.get(name) is None:
            setattr(mlp, name, empty.get(name))


def loss_divisor(trainer: Trainer) -> int:
    """scikit-learn reports the squared error as a mean over the outputs, though it descends on their sum."""
    return trainer.network.n_outputs if isinstance(trainer.loss, SquaredError) else 1


def record(mlp: MLPState, losses: list[float], rows: int) -> None:
    mlp.n_iter_ += len(losses)
    mlp.t_ += rows * len(losses)
    mlp.loss_ = losses[-1]
    mlp.loss_curve_ += losses
    if mlp.verbose:
        print(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")


def follow_losses(mlp: MLPState, losses: list[float]) -> None:
    """Count the epochs without progress. Whole-set solvers go for tiny losses, so their `tol` is relative."""
    assert mlp.best_loss_ is not None
    best, tol, is_absolute = Best(mlp.best_loss_, 0, mlp._stale_epochs), mlp.tol, is_stochastic(mlp)
    for loss in losses:
        best = best.after(loss, 0, tol if is_absolute else tol * loss, inclusive=True)
    mlp.best_loss_, _, mlp._stale_epochs = best


def adapt(mlp: MLPState, trainer: Trainer) -> bool:
    """Set the rate for the next epoch, and tell whether training should stop."""
    mode, first_rate, power = mlp._rate_mode
    if mode == "invscaling":
        trainer.learning_rate = first_rate / (mlp.t_ + 1) ** power
    if mlp._stale_epochs <= mlp.n_iter_no_change:
        return False
    slows_down = mode == "adaptive" and trainer.learning_rate > _SLOWEST
    if slows_down:
        trainer.learning_rate /= _SLOWDOWN
        mlp._stale_epochs = 0
    if mlp.verbose:
        watched = "Validation score" if mlp.early_stopping else "Training loss"
        ending = "Learning rate too small. Stopping." if mode == "adaptive" else "Stopping."
        print(
            f"{watched} did not improve more than tol={mlp.tol:f} for {mlp.n_iter_no_change:.0f} consecutive epochs.",
            f"Setting learning rate to {trainer.learning_rate:f}" if slows_down else ending,
        )
    return not slows_down


def _follow_score(mlp: MLPState, score: float) -> bool:
    """Count the epochs without progress, and tell whether this score is the best so far."""
    assert mlp.validation_scores_ is not None
    assert mlp.best_validation_score_ is not None
    mlp.validation_scores_.append(score)
    if mlp.verbose:
        print(f"Validation score: {score:f}")
    best = Best(-mlp.best_validation_score_, 0, mlp._stale_epochs).after(-score, mlp.n_iter_, mlp.tol, inclusive=True)
    mlp.best_validation_score_, mlp._stale_epochs = -best.loss, best.stale
    return best.epoch == mlp.n_iter_
