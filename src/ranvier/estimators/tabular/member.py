"""Training one member of an ensemble, for any task."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.encoding import Encoding
from ranvier.estimators.tabular.constraints import Constraints
from ranvier.estimators.tabular.recipe import Recipe
from ranvier.estimators.tabular.splits import Fold
from ranvier.estimators.tabular.stand_ins import StandIns
from ranvier.nn.losses import LossLike
from ranvier.nn.network import Network
from ranvier.training.trainer import Trainer

#: Bytes of earlier weights that a member keeps, from which the ensemble later picks.
_KEPT_BYTES = 16 << 20
#: With this many held-out rows a member can judge for itself, and keeps only its best weights.
_SURE_ROWS = 10_000
#: With this many it can tell that it has begun to overfit, when its score is this much worse than its best.
_ENOUGH_TO_STOP, _CLEARLY_WORSE = 300, 0.1
#: Weights of fixed sign learn more slowly, so a constrained member takes this many times the steps.
_CONSTRAINED_STEPS = 2


@dataclass(frozen=True)
class Task:
    """What the members learn. All of it must pickle."""

    #: Of the raw outputs.
    loss: LossLike
    targets: Array
    #: The outputs before training, one for each output unit.
    start: Floats
    #: From some held-out rows to a function that scores outputs for them. Lower is better.
    scorer: Callable[[Indices], Callable[[Array], float]]
    #: Further arguments of `Trainer.fit`, such as `sample_weight` or `qid`.
    fit_options: Mapping[str, Any] = field(default_factory=dict)
    #: The mean number of rows in each unit that a fold's `train` lists, such as a query.
    rows_per_unit: float = 1.0
    #: What every member must obey.
    constraints: Constraints | None = None
    #: What the targets are, if least squares can fit a linear model to them. Otherwise that model is trained too.
    least_squares: Literal["values", "classes"] | None = None
    #: How far trends go on beyond the training rows, as a share of the distance that the rows support.
    trend_reach: float = 0.0

    def weights(self, rows: Indices) -> Floats:
        """Those of some rows. Where the weights are of queries, rows have none."""
        given = None if "qid" in self.fit_options else self.fit_options.get("sample_weight")
        return np.ones(len(rows)) if given is None else np.asarray(given[rows])


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """One kind of member, and the inputs that it reads. Without a recipe it is solved for, and not trained."""

    recipe: Recipe | None
    encoding: Encoding
    #: A matrix, or anything that gives one for the rows that it is indexed with.
    inputs: Any
    #: Whether its outputs are level beyond the training rows.
    is_level: bool = False
    has_rules: bool = False

    @property
    def is_linear(self) -> bool:
        return self.recipe is None and not self.has_rules


class Solution(NamedTuple):
    """A candidate that was solved for. Its folds' networks are only scored, and the one for all rows predicts."""

    by_fold: list[Network]
    whole: Network
    #: The weighted sum of squared errors on the held-out rows.
    error: float


@dataclass
class Member:
    """A member in training: its losses after each round, and the parameters of its better rounds."""

    fold: Fold
    network: Network
    epochs_per_round: float
    #: Its held-out score before training.
    untrained: float
    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    kept: dict[int, Array] = field(default_factory=dict)
    #: The share of its training that is done.
    done: float = 0.0


class ProgressMonitor:
    """Links the members to the caller. A copy in another process knows only the deadline."""

    def __init__(self, deadline: float, on_change: Callable[[], None] = lambda: None) -> None:
        self.deadline, self._on_change, self._lock = deadline, on_change, Lock()
        self.members: dict[int, Member] = {}
        #: The members that are training in this process.
        self.running: set[int] = set()
        #: What ended training early: Ctrl-C, or an error.
        self.stopped_by: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgressMonitor, (self.deadline,)

    @property
    def seconds_left(self) -> float:
        return 0.0 if self.stopped_by else max(0.0, self.deadline - time.time())

    def report(self, index: int, member: Member) -> None:
        with self._lock:
            self.members[index] = member
            try:
                self._on_change()
            except BaseException as error:
                self.stopped_by = self.stopped_by or error


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """One member's work. Its data travels inside it, so a cluster can run it again if a worker is lost."""

    index: int
    candidate: Candidate
    task: Task
    fold: Fold
    seed: int
    #: How many of its recipe's rounds to train for.
    rounds: int
    n_threads: int
    monitor: ProgressMonitor
    outputs: StandIns

    def __call__(self) -> Member | None:
        self.monitor.running.add(self.index)
        try:
            # The first member always trains a little, so that any time limit leaves a model.
            is_too_late = self.monitor.stopped_by or (self.index and not self.monitor.seconds_left)
            return None if is_too_late else self._train()
        finally:
            self.monitor.running.discard(self.index)

    def _train(self) -> Member:
        recipe, encoding, inputs = self.candidate.recipe, self.candidate.encoding, self.candidate.inputs
        task, fold, monitor = self.task, self.fold, self.monitor
        assert recipe is not None
        batch = min(len(fold.train), max(1, round(recipe.batch_size / task.rows_per_unit)))
        units = batch * recipe.steps_per_round(round(len(fold.train) * task.rows_per_unit))
        units *= _CONSTRAINED_STEPS if task.constraints else 1
        network = recipe.network(encoding, task.start, self.seed)
        network = task.constraints.imposed_on(network, encoding) if task.constraints else network
        trainer = recipe.trainer(network, task.loss, batch, self.seed, self.n_threads)
        held, score = inputs[fold.held], task.scorer(fold.held)
        member = Member(fold, network, units / len(fold.train), score(np.tile(task.start, (len(fold.held), 1))))
        most_kept = max(1, _KEPT_BYTES // network.storage.nbytes) if len(fold.held) < _SURE_ROWS else 1
        # A constrained member's score is unsteady while the rate is high, which would pass for overfitting.
        can_stop = len(fold.held) >= _ENOUGH_TO_STOP * task.rows_per_unit and not task.constraints
        allowed = monitor.seconds_left

        def after_round(trainer: Trainer) -> bool:
            now = len(member.training)
            member.training.append(trainer.history.loss[-1] if len(trainer.history) > now else math.nan)
            member.validation.append(score(self.outputs(trainer.model, held, self.n_threads)))
            member.kept[now] = trainer.model.storage.copy()
            if len(member.kept) > most_kept:
                del member.kept[max(member.kept, key=member.validation.__getitem__)]
            best = min(member.validation)
            is_overfitting = can_stop and min(member.validation[-2:]) - best > _CLEARLY_WORSE * abs(best)
            member.done = 1 if is_overfitting else (now + 1) / self.rounds
            monitor.report(self.index, member)
            if 2 * monitor.seconds_left < allowed:
                # A run that the deadline will cut short still ends at a low rate.
                trainer.learning_rate = recipe.learning_rate * 2 * monitor.seconds_left / allowed
            return is_overfitting or not monitor.seconds_left

        stream = _shuffled_stream(fold.train, units, np.random.default_rng(self.seed))
        history = trainer.fit(
            inputs,
            task.targets,
            self.rounds,
            order=lambda _: next(stream),
            callbacks=after_round,
            time_limit=allowed if math.isfinite(allowed) else None,
            **task.fit_options,
        )
        if history.stopped_by == "time_limit":
            after_round(trainer)
        return member


def _shuffled_stream(units: Array, length: int, random: np.random.Generator) -> Iterator[Array]:
    """Pieces of one length, cut from one shuffled epoch after another."""
    pending = units[:0]
    while True:
        epochs = math.ceil((length - len(pending)) / len(units))
        if epochs > 0:
            pending = np.concatenate([pending, *(random.permutation(units) for _ in range(epochs))])
        yield pending[:length]
        pending = pending[length:]
