"""`Trainer`: the one training loop, which every estimator goes through."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from ranvier.arguments import check_count, check_number
from ranvier.arrays import as_numbers
from ranvier.backends.shortcuts import Reshuffle
from ranvier.compiler.data import Data
from ranvier.nn import losses
from ranvier.nn.losses import LossLike
from ranvier.nn.network import Network
from ranvier.nn.optimizers import Optimizer, Rule
from ranvier.nn.schedules import Schedule
from ranvier.pickling import Storable
from ranvier.training.epochs import Order, descend
from ranvier.training.examples import mean_weight
from ranvier.training.history import History
from ranvier.training.inspection import Inspection, inspect
from ranvier.training.locks import TrainingLock
from ranvier.training.progress_bar import progress_bar
from ranvier.training.queries import require_usable_pair
from ranvier.training.run import Callback, Run, Validator, as_callbacks
from ranvier.training.settings import Settings, check_trainable, checked
from ranvier.training.setup import Setup
from ranvier.training.solver import Solver
from ranvier.training.state import Checkpoint, TrainingState
from ranvier.training.stepper import Stepper
from ranvier.training.windows import WindowShuffle

# The gradient of this "loss" by the output is the target itself.
_GIVEN_GRADIENT = losses.get(lambda output, target: output * target)


class _Setting:
    """An attribute of a trainer that is one of its `Settings`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, trainer: "Trainer | None", owner: type) -> Any:
        return self if trainer is None else getattr(trainer.setup.settings, self._name)

    def __set__(self, trainer: "Trainer", given: Any) -> None:
        trainer._change(self._name, checked(self._name, given, trainer.network))


class Trainer(Storable):
    """Trains a network in place, and remembers enough to carry on exactly where it stopped.

    Each parameter but the network is also an attribute, which can be changed between calls or by a callback.

    Parameters
    ----------
    network : Network
    loss : str, Loss, callable or list of these, default="squared_error"
        A name, an instance, or your own formula of `(output, target)` or `(output, target, inputs)`; or one for
        each head.
    optimizer : str, Optimizer or solver, default="adam"
        A name, an update rule such as `Adam`, or a whole-set solver such as `LBFGS`.
    batch_size : int or None, default=32
        Rows, or queries, for each update. None is the whole set, as solvers, Rprop and Quickprop take.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    seed : int, optional
        Decides that order, and dropout. By default one is drawn.
    schedule : str or Schedule, default="constant"
        Changes the learning rate as training goes on.
    l2 : float, default=0
        Adds `l2 / 2` times the sum of the squared weights, but not biases, to the loss.
    clip_norm : float, optional
        Shortens the whole gradient to this length whenever it is longer.
    average : float, optional
        The decay, such as 0.99, of a running average of the weights, which `fit` then delivers.
    weigh_batches : bool, default=False
        Divide each batch's loss, and the penalty, by that batch's total sample weight, as scikit-learn does.
        Otherwise sample weights are scaled once, to a mean of 1 over the set.
    precision : {None, "bfloat16"}, default=None
        "bfloat16" trains with products of that type, where the processor has them. Weights, sums and
        predictions stay float32.
    n_threads : int, optional
        The most threads to use. The result is the same for any number.

    Attributes
    ----------
    history : History
        Of all calls of `fit` so far.
    steps : int
        The number of updates made.
    learning_rate : float
        The rate before the factor of a schedule that follows the clock. It can be set at any time.
    effective_learning_rate : float
        The rate in force: that, times the schedule's factor in the last update.

    Examples
    --------
    >>> net = rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1, "sigmoid")], seed=0)
    >>> trainer = rv.Trainer(net, "log_loss", rv.Adam(0.1), seed=0)
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> history = trainer.fit(X, [0, 1, 1, 0], epochs=200)
    >>> net.predict(X).round().ravel()
    array([0., 1., 1., 0.], dtype=float32)
    """

    loss, optimizer, batch_size, shuffle, seed, schedule = (_Setting() for _ in range(6))
    l2, clip_norm, average, weigh_batches, precision, n_threads = (_Setting() for _ in range(6))

    def __init__(
        self,
        network: Network,
        loss: LossLike = "squared_error",
        optimizer: str | Optimizer | Solver = "adam",
        batch_size: int | None = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        schedule: str | Schedule = "constant",
        l2: float = 0.0,
        clip_norm: float | None = None,
        average: float | None = None,
        weigh_batches: bool = False,
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"A Trainer trains an rv.Network, not {type(network).__name__}.")
        given = loss, optimizer, batch_size, shuffle, seed, schedule, l2, clip_norm, average, weigh_batches, precision
        settings = Settings._make(
            checked(*pair, network) for pair in zip(Settings._fields, (*given, n_threads), strict=True)
        )
        # These three are for Ranvier's own estimators, which drive a trainer epoch by epoch.
        self.state, self.lock = TrainingState(network), TrainingLock()
        self.setup = Setup(self.state, settings)
        #: For `step` and for `backward`.
        self._steppers: list[Stepper | None] = [None, None]
        self._start_optimizer(None)
        self.state.keep_average(settings.average is not None)

    @property
    def network(self) -> Network:
        return self.state.network

    @network.setter
    def network(self, network: Network) -> None:
        raise AttributeError("A trainer belongs to its network. Make a new Trainer for another one.")

    @property
    def model(self) -> Network:
        """The network that is validated: the running average of the weights if there is one, or else `network`."""
        return self.state.model

    @property
    def history(self) -> History:
        return self.state.history

    @property
    def schedule_memory(self) -> dict[str, float]:
        return self.state.schedule_memory

    @property
    def steps(self) -> int:
        return self.state.steps

    @property
    def learning_rate(self) -> float:
        return self.state.rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.state.rate = check_number("learning_rate", rate, at_least=0)

    @property
    def effective_learning_rate(self) -> float:
        if self.steps and not isinstance(self.optimizer, Solver):
            return self.state.rate * float(self.state.optimizer.progress["factor"][0])
        (factor,) = self.setup.method.schedule.evaluate({"epoch": np.float64(0), "step": np.float64(1)})
        return self.state.rate * (1.0 if isinstance(self.optimizer, Solver) else float(factor))

    def fit(
        self,
        X: Any,
        Y: Any,
        epochs: int = 100,
        *,
        qid: Any = None,
        sample_weight: Any = None,
        jacobian: Any = None,
        validation: Sequence[Any] | Validator | None = None,
        patience: float | None = None,
        min_delta: float = 0.0,
        target_loss: float | None = None,
        time_limit: float | None = None,
        callbacks: Sequence[Callback] | Callback | None = None,
        progress: bool = False,
        order: Order | None = None,
    ) -> History:
        """Train for up to `epochs` more epochs.

        A call that stopped inside an epoch leaves the rest of it as the next call's first epoch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, inputs)
        Y : array-like of shape (rows, outputs) or (rows,)
            A vector has the one output's targets, or class numbers. With several heads it may be a tuple with an
            array for each. None will do for a loss that reads no target.
        epochs : int, default=100
        qid : array-like of shape (rows,), optional
            Each row's query id, for a ranking loss. Weights and `order` are then of queries.
        sample_weight : array-like of shape (rows,), optional
        jacobian : array-like of shape (rows, outputs, inputs), optional
            Derivatives to learn too, with NaN where they are unknown. Half the square of each error is added to its
            row's loss.
        validation : tuple or callable, optional
            `(X, Y)` or `(X, y, qid)`, then any weights; or a function that gives a network's loss.
        patience : float, optional
            Stop after this many epochs without a validation loss that is better by `min_delta`, and leave the best
            weights in the network. `math.inf` restores them without stopping early.
        min_delta : float, default=0
        target_loss : float, optional
            Stop after the first epoch whose training loss is this or lower.
        time_limit : float, optional
            In seconds.
        callbacks : callable or list of them, optional
            Each is called with the trainer after every epoch, and stops training by returning True. Settings that it
            changes, and layers that it freezes, count from the next epoch.
        progress : bool, default=False
            Whether to show a progress bar.
        order : callable, optional
            Gives the row numbers for an epoch, from its number, in place of shuffling. Without callbacks or
            validation, it may be asked several epochs ahead.

        Returns
        -------
        History
            Of this call's epochs.
        """
        start, state = perf_counter(), self.state
        data = self.setup.examples(X, Y, sample_weight, qid=qid, jacobian=jacobian)
        require_usable_pair(data)
        if not (order is None or callable(order) or isinstance(order, WindowShuffle | Reshuffle)):
            raise TypeError("order must be a function from an epoch's number to its rows, such as lambda epoch: rows.")
        with self.lock.lock, ExitStack() as stack:
            self.lock.refuse_nesting()
            callbacks = as_callbacks(callbacks)
            run = Run(
                state,
                check_count("epochs", epochs, at_least=0),
                self.setup.validator(validation),
                None if patience is None else _limit("patience", patience, at_least=1),
                check_number("min_delta", min_delta, at_least=0),
                -math.inf if target_loss is None else check_number("target_loss", target_loss),
                math.inf if time_limit is None else start + _limit("time_limit", time_limit, at_least=0),
                callbacks,
                self,
                lambda: (self.setup.settings.schedule, (self.setup, state.network.architecture)),
            )
            if progress:
                callbacks.append(stack.enter_context(progress_bar(epochs, run.first_epoch)))
            self._forget_buffers()
            state.return_to_last_weights()
            stack.callback(self._finish, run, state.checkpoint)
            with self.lock.fitting:
                run.begin()
                self._train(data, run, order)
                while run.resume():
                    self._train(self.setup.examples(X, Y, sample_weight, qid=qid, jacobian=jacobian), run, order)
        history = state.history.since(run.first_epoch)
        history.seconds = perf_counter() - start
        state.history.seconds += history.seconds
        return history

    def step(self, X: Any, Y: Any, sample_weight: Any = None, output_weight: Any = None) -> float:
        """Make one update from these rows, and return their loss before it. A step that fails changes nothing.

        For schedules, a step counts as an epoch. For a ranking loss, the rows are one query.

        Parameters
        ----------
        X, Y
            As for `fit`.
        sample_weight : array-like of shape (rows,), optional
        output_weight : array-like of shape (outputs,) or (rows, outputs), optional
            Both multiply the losses as they are.

        Examples
        --------
        >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0]), optimizer=rv.SGD(0.25))
        >>> [trainer.step([1.0], [2.0]) for _ in range(3)]
        [2.0, 0.5, 0.125]
        """
        stepper = self._steppers[0] or self._stepper(0, self.loss, "Y")
        if sample_weight is None and output_weight is None:
            return stepper.step(X, Y)
        return stepper.step(X, Y, sample_weight, output_weight)

    def backward(self, X: Any, output_gradient: Any) -> None:
        """Make one update from your own ∂loss/∂output, of shape (rows, outputs). Rows are averaged, as in `step`.

        Examples
        --------
        >>> net = rv.Network(1, [rv.Dense(1)], parameters=[0, 0])
        >>> rv.Trainer(net, optimizer=rv.SGD(0.5)).backward([[2.0]], [[1.0]])
        >>> net.flat_parameters()
        array([-1. , -0.5], dtype=float32)
        """
        stepper = self._steppers[1] or self._stepper(1, _GIVEN_GRADIENT, "output_gradient")
        gradient = (
            output_gradient if type(output_gradient) is np.ndarray else as_numbers(output_gradient, "output_gradient")
        )
        # Integers would be read as class numbers.
        stepper.step(X, gradient.astype(float) if gradient.dtype.kind in "iub" else gradient)

    def inspect(self, X: Any, Y: Any, sample_weight: Any = None) -> Inspection:
        """Each layer's sums, outputs, deltas, gradients and changes in an update from these rows, which is not made.

        Parameters
        ----------
        X, Y, sample_weight
            As for `fit`.

        Examples
        --------
        >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[1, 0]), optimizer=rv.SGD(0.5))
        >>> trainer.inspect([2.0], [1.0])[0].weight_changes
        array([[-1.]], dtype=float32)
        """
        if self.setup.objective.is_ranking:
            raise ValueError(f"inspect shows rows that stand alone, but {self.loss!r} compares those of a query.")
        data = self.setup.examples(X, Y, sample_weight)
        if data.weights is not None:
            data = replace(data, weights=data.weights / mean_weight(data))
        trial = self.copy_onto(self.network.copy())
        trial.state.adopt_shown_weights()
        trial.average = None
        if isinstance(trial.optimizer, Solver):
            trial.fit(X, Y, 1, sample_weight=data.weights)
        else:
            trial.step(X, Y, data.weights)
        return inspect(self.setup, data, trial.network.storage - self.network.storage)

    def evaluate(self, X: Any, Y: Any, sample_weight: Any = None, *, qid: Any = None, jacobian: Any = None) -> float:
        """The network's mean loss on these rows or queries, without dropout or penalty.

        Parameters
        ----------
        X, Y, sample_weight, qid, jacobian
            As for `fit`.

        Examples
        --------
        >>> rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0])).evaluate([[0], [1]], [1, 3])
        2.5
        """
        return self.setup.mean_loss(self.setup.examples(X, Y, sample_weight, qid=qid, jacobian=jacobian))(self.network)

    def copy_onto(self, network: Network) -> "Trainer":
        """A trainer with these settings and this state, for another network of the same shape."""
        twin = object.__new__(Trainer)
        twin.__setstate__(self.__getstate__() | {"network": network})
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {"network": self.network, "settings": self.setup.settings._asdict(), **self.state.snapshot()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Trainer.__init__(self, state["network"], **state["settings"])
        self.state.restore(state)

    def __repr__(self) -> str:
        return f"Trainer({self.network!r}, {self.loss!r}, {self.optimizer!r}, batch_size={self.batch_size})"

    def _train(self, data: Data, run: Run, order: Order | None) -> None:
        """Train with the present settings, until the run is over or a callback changes them."""
        self.state.average_follows_frozen()
        if not isinstance(self.optimizer, Solver):
            return descend(self.setup, data, run, order)
        if order is not None:
            raise ValueError(f"{self.optimizer!r} takes all the rows at once. Pass those to train on, and no order.")
        check_trainable(self.network, self.setup.settings)
        return self.optimizer.minimize(self.setup.problem(data), run)

    def _finish(self, run: Run, earlier: Checkpoint | None) -> None:
        if not run.has_trained:  # a call that was refused, or taken back, must not cost the best weights
            self.state.checkpoint = self.state.checkpoint or earlier
        self._forget_buffers()
        self.state.show_final_weights()

    def _stepper(self, index: int, loss: losses.Loss, y_name: str) -> Stepper:
        with self.lock.lock:
            stepper = self._steppers[index] = self._steppers[index] or Stepper(self.setup, self.lock, loss, y_name)
        return stepper

    def _forget_buffers(self) -> None:
        for stepper in filter(None, self._steppers):
            stepper.forget_buffers()

    def _change(self, name: str, value: Any) -> None:
        before = getattr(self, name)
        self.setup, self._steppers = Setup(self.state, self.setup.settings._replace(**{name: value})), [None, None]
        if name in ("loss", "schedule") and before != value:
            self.state.schedule_memory = {}
        if name == "optimizer":
            self._start_optimizer(before)
        self.state.keep_average(self.average is not None)

    def _start_optimizer(self, before: object) -> None:
        """A rule of the same kind as the one `before` it keeps that one's state."""
        rule, state = self.optimizer, self.state
        initial = rule.initial_state if isinstance(rule, Optimizer) else ()
        both_traced = isinstance(before, Rule) and isinstance(rule, Rule)
        is_other = before.traced != rule.traced if both_traced else type(before) is not type(rule)  # type: ignore[attr-defined]
        if is_other or len(initial) != len(state.optimizer.slots):
            state.optimizer.start_rule(initial)
            state.solver_memory = []
        self.learning_rate = getattr(rule, "learning_rate", 0.0)


def _limit(name: str, value: float, at_least: float) -> float:
    return math.inf if value == math.inf else check_number(name, value, at_least=at_least)
