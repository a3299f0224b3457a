"""The methods that both estimators have: scikit-learn's conventions around one `Trainer`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ranvier.arguments import MAX_COUNT
from ranvier.arrays import Array, refuse_masked
from ranvier.estimators.arguments import refusing_huge_integers
from ranvier.estimators.mlp import trainers, weights
from ranvier.estimators.mlp.examples import (
    SPARSE_FORMATS,
    Examples,
    as_plain,
    read,
    refuse_non_finite,
    row_order,
    split,
)
from ranvier.estimators.mlp.monitor import RECORDS, Monitor, loss_divisor, open_curves
from ranvier.estimators.mlp.online import Encoder, Online
from ranvier.estimators.mlp.parameters import AllowedValues, batch_rows, check_parameters, hidden_widths
from ranvier.estimators.mlp.state import MLPState, is_stochastic
from ranvier.estimators.mlp.weights import CopiedWeights, SharedWeights
from ranvier.nn.losses import LossLike
from ranvier.nn.network import Network
from ranvier.pickling import Storable
from ranvier.training.divergence import DivergenceError, SafePoint
from ranvier.training.examples import is_mapped
from ranvier.training.history import History
from ranvier.training.locks import TrainingLock
from ranvier.training.run import Callback, as_callbacks
from ranvier.training.trainer import Trainer

_UNFINISHED = {
    "epochs": "it reached max_iter. Increase max_iter, or scale the data",
    "max_evaluations": "it reached max_fun. Increase max_fun, or scale the data",
    "line_search": "no step lowers the loss any further. Raise tol, or scale the data",
}
#: Attributes that only save time, and are never stored.
_CACHES = ("_shared", "_copied", "_online", "_seeded")


class MLPDivergenceError(DivergenceError):
    """Divergence, in scikit-learn's words and then in the names of its parameters."""

    def __str__(self) -> str:
        where = "in this batch" if self.epoch is None else f"by epoch {self.epoch}"
        return (
            "Solver produced non-finite parameter weights. The input data may contain large values and need to "
            f"be preprocessed.\nTraining diverged {where}: the weights grow without bound.\n"
            f"Lower learning_rate_init (now {self.learning_rate:g}) or {self.data_advice or 'scale the data'}."
        )


class BaseMLP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MLPState, BaseEstimator, Storable, ABC):  # type: ignore[misc]
    _constraints: ClassVar[AllowedValues]

    _shared: SharedWeights | None = None
    _copied: CopiedWeights | None = None
    _online: Online | None = None
    _seeded: np.random.RandomState | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None,
        sample_weight_val: Any = None, callbacks: Sequence[Callback] | Callback | None = None,
    ) -> Self:  # fmt: skip
        """Train on these rows. A call that raises changes nothing.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        X_val, y_val, sample_weight_val : optional
            Rows to record `validation_loss_curve_` on. Early stopping then watches these, and holds out none of `X`.
        callbacks : callable or list of them, optional
            Each is called with this estimator after every epoch, and stops training by returning True.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("A validation set needs both X_val and y_val.")
        is_fresh = not (self.warm_start and hasattr(self, "coefs_"))
        with self._transaction(is_fresh):
            examples, held = read(self, X, y, sample_weight, is_fresh), None
            self._learn_targets(examples.y, is_fresh)
            examples = self._encode(examples, examples)
            if X_val is not None:
                held = self._encode(read(self, X_val, y_val, sample_weight_val, False, "_val"), examples)
            random = self._generator()
            trainer = self._prepare(random, examples if is_fresh else None)
            if self.early_stopping and held is None and self.solver != "lbfgs":
                on_disk = is_stochastic(self) and is_mapped(examples.X)
                examples, held = split(examples, self.validation_fraction, self._strata(examples), random, on_disk)
            monitor = self._train(trainer, examples, random, self.max_iter, held, as_callbacks(callbacks))
            if monitor.best is not None:
                trainer.network.storage[...] = monitor.best
        if trainer.history.stopped_by in _UNFINISHED and not monitor.has_stopped:
            message = (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the optimization "
                "hasn't converged yet."
                if is_stochastic(self)
                else f"{self.solver} failed to converge after {self.n_iter_} iteration(s): "
                f"{_UNFINISHED[trainer.history.stopped_by]}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def network_(self) -> Network:
        """The fitted model as a `Network`."""
        shared = self._shared
        if shared is not None and shared.predicts_for(self):
            return shared.network
        if not hasattr(self, "coefs_"):
            check_is_fitted(self, "coefs_")
        copied = self._copied
        if copied is None or not copied.follow(self):
            copied = self._copied = CopiedWeights(self)
        return copied.network

    def transform(self, X: Any) -> Array:
        """The outputs of the last hidden layer, of shape (rows, units)."""
        if len(self.network_.layers) == 1:
            raise ValueError("transform gives the last hidden layer's outputs, but this model has no hidden layer.")
        return self._compute(Network.activations, X)

    def jacobian(self, X: Any) -> Array:
        """The derivative of each output by each input, of shape (rows, outputs, inputs).

        The outputs are the columns of `predict_proba` for a classifier, and of `predict` for a regressor.
        """
        return self._compute(Network.jacobian, X)

    def __copy__(self) -> Self:
        return deepcopy(self)  # two estimators cannot share a trainer

    def __getstate__(self) -> dict[str, Any]:
        """`coefs_` and `intercepts_` are left out when they are the arrays of the trainer's network."""
        state = {name: value for name, value in vars(self).items() if name not in _CACHES}
        if self._shared is not None and hasattr(self, "coefs_") and self._shared.trains(self):
            del state["coefs_"], state["intercepts_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._trainer is not None and "coefs_" not in state:
            self._shared = SharedWeights(self, self._trainer.network)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"] if is_stochastic(self) else ["float64"]
        return tags

    @property
    def _n_features_out(self) -> int:
        """What `ClassNamePrefixFeaturesOutMixin` documents that a subclass provides."""
        return len(self.coefs_[-1])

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

    # The steps of a call

    def _compute(self, method: Any, X: Any) -> Array:
        """Apply a method of the network to `X`.

        The network tests shapes and values as it goes, so scikit-learn's slower checks run only to convert
        unusual input, and to refuse bad input in the words that its users know.
        """
        network, rows = self.network_, as_plain(self, X)
        if rows is None:
            refuse_masked(X, "X")
            with refusing_huge_integers():
                rows = validate_data(self, X, accept_sparse=SPARSE_FORMATS, reset=False, ensure_all_finite=False)
        try:
            outputs: Array = method(network, rows, n_threads=self.n_threads)
        except ValueError as error:
            refusal = error
        else:
            if rows.dtype is outputs.dtype or outputs.dtype.kind == "i":
                return outputs
            return outputs.astype(np.result_type(rows.dtype, outputs), copy=False)
        validate_data(self, X, accept_sparse=SPARSE_FORMATS, reset=False)
        raise refusal

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        is_fresh = not hasattr(self, "coefs_")
        with self._transaction(is_fresh, is_partial=True):
            if self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True")
            examples = read(self, X, y, sample_weight, is_fresh)
            self._learn_some_targets(examples.y, is_fresh, classes)
            examples = self._encode(examples, None)
            random = self._generator()
            trainer = self._prepare(random, examples if is_fresh else None, resumes=not is_fresh)
            if not is_stochastic(self) or batch_rows(self, examples.rows) < examples.rows:
                self._train(trainer, examples, random, 1 if is_stochastic(self) else self.max_iter)
                return self
            refuse_non_finite(self, examples)
            open_curves(self, is_validated=False)
            if self._online is None or not self._online.is_current(self):
                assert self._shared is not None
                self._online = Online(self, trainer, self._shared, self._constraints, self._quick_encoder())
            self._online.step(self, *examples[:3])
        return self

    @contextmanager
    def _transaction(self, is_fresh: bool, is_partial: bool = False) -> Iterator[None]:
        """Wait for other threads' calls, check the parameters, and put everything back if the call then fails."""
        lock = TrainingLock() if self._trainer is None else self._trainer.lock
        with lock.lock:
            lock.refuse_nesting()
            if (is_fresh or not is_partial) and not get_config()["skip_parameter_validation"]:
                check_parameters(self, self._constraints)
            before, trainer = dict(vars(self)), self._trainer
            # A failed `partial_fit` needs no copy of the weights: its trainer rolls back by itself.
            safe_point = None if is_fresh or is_partial or trainer is None else SafePoint(trainer.state)
            lengths = {name: len(value) for name, value in before.items() if isinstance(value, list)}
            try:
                with config_context(skip_parameter_validation=True), refusing_huge_integers():
                    yield
            except BaseException as error:
                self.__dict__.clear()
                self.__dict__.update(before, _online=None)
                for name, length in lengths.items():
                    del before[name][length:]
                if safe_point is not None:
                    safe_point.restore()
                if isinstance(error, DivergenceError):
                    raise MLPDivergenceError(*error.args) from None
                raise

    def _generator(self) -> np.random.RandomState:
        if self._seeded is not None and isinstance(self.random_state, int | np.integer):
            self._seeded.seed(self.random_state)  # many times quicker than making a new one
            return self._seeded
        random: np.random.RandomState = check_random_state(self.random_state)
        self._seeded = random if isinstance(self.random_state, int | np.integer) else None
        return random

    def _prepare(self, random: np.random.RandomState, fresh: Examples | None = None, resumes: bool = False) -> Trainer:
        """The trainer for this call: on new weights for the `fresh` rows, or else on the present ones.

        Whole-set solvers work in float64.
        """
        if fresh is not None:
            dtype = np.float32 if fresh.X.dtype == np.float32 and is_stochastic(self) else np.float64
            network = weights.draw(self, [self.n_features_in_, *hidden_widths(self), self.n_outputs_], dtype, random)
            self.__dict__.update(dict.fromkeys(RECORDS))
        elif self._shared is not None and self._shared.trains(self) and is_stochastic(self):
            network = self._shared.network
        else:
            network = weights.assemble(self, None if is_stochastic(self) else np.float64)
        loss = self._make_loss()
        trainer = (resumes and trainers.resume(self, network, loss)) or trainers.start(self, network, loss, random)
        if trainer is not self._trainer:
            self._trainer, self._shared = trainer, SharedWeights(self, trainer.network)
            self._online = self._copied = None
            self.n_layers_ = len(self.coefs_) + 1
        return trainer

    def _train(
        self, trainer: Trainer, examples: Examples, random: np.random.RandomState, epochs: int,
        held: Examples | None = None, callbacks: Sequence[Callback] = (),
    ) -> Monitor:  # fmt: skip
        open_curves(self, is_validated=held is not None)
        score = partial(self._validation_score, held) if held and self.early_stopping else None
        monitor = Monitor(self, examples.rows if is_stochastic(self) else 0, held is not None, score, callbacks)
        self._online, trainer.state.history = None, History()
        batch = batch_rows(self, examples.rows) if is_stochastic(self) else examples.rows
        if trainer.batch_size != batch:
            trainer.batch_size = batch
        try:
            trainer.fit(
                examples.X, examples.targets, min(epochs, MAX_COUNT), sample_weight=examples.weights,
                validation=held and held[:3], time_limit=self.time_limit, callbacks=monitor,
                order=row_order(examples, self.shuffle and batch < examples.rows, random, random is not self._seeded),
            )  # fmt: skip
        except KeyboardInterrupt:
            monitor.catch_up(trainer)
            warnings.warn("Training interrupted by user.", stacklevel=3)
        except ValueError:
            refuse_non_finite(self, examples, held)
            raise
        finally:  # the next call has other rows, so it starts an epoch of its own, and a solver starts afresh
            trainer.state.optimizer.restart_epoch()
            trainer.state.solver_memory = []
        if is_stochastic(self) and batch == examples.rows:
            trainers.skip_shuffles(self, batch, self.n_iter_)
        if not self.n_iter_ and trainer.history.stopped_by == "converged":
            self.loss_ = trainer.evaluate(*examples[:3]) / loss_divisor(trainer)
        return monitor

    def _validation_score(self, held: Examples, loss: float) -> float:
        if self.scoring is None:
            return self._score_outputs(self.network_.predict(held.X, n_threads=self.n_threads), held)
        if self.scoring == "loss":
            return -loss
        options = {} if held.weights is None else {"sample_weight": held.weights}
        return float(get_scorer(self.scoring)(self, held.X if held.named is None else held.named, held.y, **options))


def has_partial_fit(mlp: BaseMLP) -> bool:
    if not is_stochastic(mlp):
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers. {mlp.solver} is not stochastic."
        )
    return True
