"""`fit` and `partial_fit` for both estimators: scikit-learn's conventions around one `Trainer`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn import config_context, get_config, neural_network
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_random_state, column_or_1d
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from ranvier.engine.buffers import Array
from ranvier.estimators.mlp import weights
from ranvier.estimators.mlp.model import SPARSE_FORMATS, MLPModel
from ranvier.estimators.mlp.monitor import RECORDS, Monitor, loss_divisor, open_curves
from ranvier.estimators.mlp.online import Online
from ranvier.estimators.mlp.validation import Examples, split
from ranvier.formulas import losses
from ranvier.formulas.losses import LossLike
from ranvier.formulas.optimizers import Optimizer
from ranvier.training.divergence import DivergenceError
from ranvier.training.epochs import Order
from ranvier.training.history import History
from ranvier.training.trainer import Trainer

Callback: TypeAlias = Callable[[Any], object]
#: From a plain `y` to a trainer's targets; or to None, if `y` needs a closer look.
Encoder: TypeAlias = Callable[[Array], Array | None]

_UNFINISHED = {
    "epochs": "it reached max_iter. Increase max_iter, or scale the data",
    "max_evaluations": "it reached max_fun. Increase max_fun, or scale the data",
    "line_search": "no step lowers the loss any further. Raise tol, or scale the data",
}


class MLPDivergenceError(DivergenceError):
    def __str__(self) -> str:
        return (
            "Solver produced non-finite parameter weights. The input data may contain large values and need to "
            f"be preprocessed.\n{self.explain('learning_rate_init')}"
        )


class BaseMLP(MLPModel, ABC):
    _online: Online | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None,
        sample_weight_val: Any = None, callbacks: Sequence[Callback] | Callback = (),
    ) -> Self:  # fmt: skip
        """Train on `X`, dense or sparse, and the targets `y`. A call that raises changes nothing.

        Args:
            X_val: With `y_val` and perhaps `sample_weight_val`: rows to record `validation_loss_curve_` on.
                Early stopping then watches these, and holds out none of `X`.
            callbacks: Each is called with this estimator after every epoch, and stops training by returning True.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        is_fresh = not (self.warm_start and hasattr(self, "coefs_"))
        with self._attempt(is_fresh):
            examples, held = self._read(X, y, sample_weight, is_fresh), None
            self._learn_targets(examples.y, is_fresh)
            examples = self._encode(examples, examples)
            if X_val is not None:
                held = self._encode(self._read(X_val, y_val, sample_weight_val, is_first=False), examples)
            random = self._generator()
            trainer = self._start(random, examples.X.dtype if is_fresh else None)
            if self.early_stopping and held is None and self.solver != "lbfgs":
                examples, held = split(examples, self.validation_fraction, self._strata(examples), random)
            callbacks = [callbacks] if callable(callbacks) else callbacks
            limit = self._train(trainer, examples, random, self.max_iter, held, callbacks)
        if limit:
            self._warn_unfinished(limit)
        return self

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """A copy of a fitted scikit-learn MLP, which predicts the same. Its optimizer starts afresh."""
        mlp = cls()
        kind = neural_network.MLPRegressor if is_regressor(mlp) else neural_network.MLPClassifier
        if not isinstance(fitted, kind):
            raise TypeError(f"Pass a fitted sklearn.neural_network.{kind.__name__}, not {type(fitted)}.")
        check_is_fitted(fitted)
        mlp.__dict__.update(deepcopy({name: value for name, value in vars(fitted).items() if name[0] != "_"}))
        mlp._start(mlp._generator())
        return mlp

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        is_fresh = not hasattr(self, "coefs_")
        with self._attempt(is_fresh, is_partial=True):
            if self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True")
            examples = self._read(X, y, sample_weight, is_fresh)
            self._learn_some_targets(examples.y, is_fresh, classes)
            examples = self._encode(examples, None)
            is_one_batch = self._is_stochastic and self._batch_rows(examples.rows) == examples.rows
            random = self._generator()
            trainer = self._start(random, examples.X.dtype) if is_fresh else self._resume(random)
            if is_one_batch and isinstance(examples.X, np.ndarray):
                self._refuse_non_finite(examples)
                open_curves(self, is_validated=False)
                self._online = self._online or Online(self, trainer)
                self._online.step(self, examples.X, examples.targets, examples.weights)
            else:
                self._train(trainer, examples, random, 1 if self._is_stochastic else self.max_iter)
        return self

    # What a classifier and a regressor do differently

    @abstractmethod
    def _learn_targets(self, y: Any, is_fresh: bool) -> None:
        """Set `n_outputs_`, `out_activation_` and whatever else `y` decides; or check `y` against them."""

    def _learn_some_targets(self, y: Any, is_fresh: bool, classes: Any) -> None:
        """The same for `partial_fit`, whose `y` may be a small part of the whole."""
        self._learn_targets(y, is_fresh)

    @abstractmethod
    def _encode(self, examples: Examples, whole: Examples | None) -> Examples:
        """Fill in the targets and weights. `whole` is the training set, if there is one."""

    @abstractmethod
    def _quick_encoder(self) -> Encoder | None: ...

    @abstractmethod
    def _score_outputs(self, outputs: Array, held: Examples) -> float:
        """What `score` would give, from the network's outputs."""

    def _make_loss(self) -> LossLike:
        loss: LossLike = self.loss
        return loss

    def _strata(self, examples: Examples) -> Array | None:
        return None

    # The steps of a fit

    @contextmanager
    def _attempt(self, is_fresh: bool, is_partial: bool = False) -> Iterator[None]:
        """Check the parameters, and put the estimator back as it was if the fit then fails."""
        before, link = dict(vars(self)), self._link
        # A failed `partial_fit` needs no copies: its trainer goes back by itself, and no epoch is entered.
        stored = None if is_fresh or is_partial or link is None else link.network.storage.copy()
        lengths = {name: len(value) for name, value in before.items() if isinstance(value, list)}
        try:
            if not get_config()["skip_parameter_validation"]:
                self._validate_params()
            with config_context(skip_parameter_validation=True):
                yield
        except BaseException as error:
            self.__dict__.clear()
            self.__dict__.update(before, _online=None)
            for name, length in lengths.items():
                del before[name][length:]
            if link is not None and stored is not None:
                link.network.storage[...] = stored
            if isinstance(error, DivergenceError):
                raise MLPDivergenceError(*error.args) from None
            raise

    def _read(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Examples:
        matrix, y = validate_data(
            self, X, y, accept_sparse=SPARSE_FORMATS, dtype=(np.float64, np.float32), multi_output=True,
            y_numeric=is_regressor(self), ensure_all_finite=False, reset=is_first,
        )  # fmt: skip
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, matrix)
        return Examples(matrix, y, sample_weight, X if hasattr(self, "feature_names_in_") else None, y)

    def _refuse_non_finite(self, *sets: Examples | None) -> None:
        """In scikit-learn's words. The trainer scans the data anyway, so a fit calls this only once that fails."""
        for examples in sets:
            if examples is not None:
                assert_all_finite(examples.X, estimator_name=type(self).__name__, input_name="X")

    def _generator(self) -> np.random.RandomState:
        random: np.random.RandomState = check_random_state(self.random_state)
        return random

    def _skip_shuffles(self, rows: int, epochs: int) -> None:
        """The order within a single batch changes nothing, but others may draw from the same generator next."""
        if self.shuffle and not isinstance(self.random_state, int | np.integer):
            random, order = self._generator(), np.arange(rows)
            for _ in range(epochs):
                random.shuffle(order)

    def _start(self, random: np.random.RandomState, fresh_dtype: DTypeLike | None = None) -> Trainer:
        """A new trainer: on new weights if their dtype is given. Whole-set solvers work in float64."""
        link, dtype = self._link, fresh_dtype if self._is_stochastic else np.float64
        if fresh_dtype is not None:
            widths = [self.n_features_in_, *self._hidden_widths(), self.n_outputs_]
            network = weights.draw(self, widths, np.dtype(dtype), random)
            self.__dict__.update(dict.fromkeys(RECORDS))
        elif link is not None and link.holds(self) and self._is_stochastic:
            network = link.network
        else:
            network = weights.assemble(self, dtype)
        mode = self.learning_rate if self.solver == "sgd" else "constant"
        self._rate_mode = mode, float(self.learning_rate_init), float(self.power_t)
        # A warm start seeds the generator anew, and must not drop the same units again.
        seed = int(random.randint(2**31)) + (self.__dict__.get("t_") or 0) if self.dropout else 0
        trainer = Trainer(
            network, self._make_loss(), self._make_optimizer(), shuffle=False, seed=seed,
            l2=float(self.alpha), weigh_batches=True, n_threads=self.n_threads,
        )  # fmt: skip
        return self._adopt(trainer)

    def _resume(self, random: np.random.RandomState) -> Trainer:
        """The last trainer, with its optimizer as it was, moved to a new network if the weights were assigned."""
        trainer, link = self._trainer, self._link
        if trainer is None or not self._is_stochastic or not isinstance(trainer.optimizer, Optimizer):
            return self._start(random)
        if link is None or not link.holds(self):
            network = weights.assemble(self, trainer.network.dtype)
            if network.blueprint.widths != trainer.network.blueprint.widths:
                return self._start(random)
            state = trainer.__getstate__() | {"network": network}
            trainer = Trainer.__new__(Trainer)
            trainer.__setstate__(state)
            self._adopt(trainer)
        if self._online is not None and not self._online.is_current(self):
            self._online = None
        wanted = {
            "loss": losses.get(self._make_loss(), trainer.network.layers[-1].activation),
            "l2": float(self.alpha),
            "n_threads": self.n_threads,
        }
        for name, value in wanted.items():
            if getattr(trainer, name) != value:  # setting one makes the trainer drop its programs
                setattr(trainer, name, value)
        return trainer

    def _adopt(self, trainer: Trainer) -> Trainer:
        self._trainer, self._link = trainer, weights.Link(self, trainer.network)
        self._online = self._mirror = None
        self.n_layers_ = len(self.coefs_) + 1
        return trainer

    def _train(
        self, trainer: Trainer, examples: Examples, random: np.random.RandomState, epochs: int,
        held: Examples | None = None, callbacks: Sequence[Callback] = (),
    ) -> str | None:  # fmt: skip
        """Run the trainer. If a limit ended that before it converged, return the limit's name."""
        open_curves(self, is_validated=held is not None)
        monitor = Monitor(self, examples.rows if self._is_stochastic else 0, held, callbacks)
        self._online, trainer.history = None, History()
        batch = self._batch_rows(examples.rows) if self._is_stochastic else examples.rows
        if trainer.batch_size != batch:
            trainer.batch_size = batch
        try:
            trainer.fit(
                examples.X, examples.targets, epochs, sample_weight=examples.weights,
                validation=held and held[:3], time_limit=self.time_limit, callbacks=monitor,
                order=_shuffled(examples.rows, random) if self.shuffle and batch < examples.rows else None,
            )  # fmt: skip
        except KeyboardInterrupt:
            monitor.catch_up(trainer)
            warnings.warn("Training interrupted by user.", stacklevel=3)
        except ValueError:
            self._refuse_non_finite(examples, held)
            raise
        finally:  # the next call has other rows, so it starts an epoch of its own
            trainer.state.progress[["batch", "loss", "penalty"]] = 0, 0, 0
        reason = trainer.history.stopped_by
        if self._is_stochastic and batch == examples.rows:
            self._skip_shuffles(batch, self.n_iter_)
        if monitor.best is not None:
            trainer.network.storage[...] = monitor.best
        if not self.n_iter_ and reason == "converged":
            self.loss_ = trainer.evaluate(*examples[:3]) / loss_divisor(trainer)
        return reason if reason in _UNFINISHED and not monitor.has_stopped else None

    def _warn_unfinished(self, reason: str) -> None:
        message = (
            f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the optimization "
            "hasn't converged yet."
            if self._is_stochastic
            else f"{self.solver} failed to converge after {self.n_iter_} iteration(s): {_UNFINISHED[reason]}."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _shuffled(rows: int, random: np.random.RandomState) -> Order:
    """Each epoch's order is a shuffle of the one before."""
    order = np.arange(rows)

    def shuffle(epoch: int) -> Array:
        random.shuffle(order)
        return order

    return shuffle
