"""`MLPRegressor`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils.metaestimators import available_if

from ranvier.arrays import Array, as_numbers, refuse_masked
from ranvier.estimators.mlp.base import BaseMLP, has_partial_fit
from ranvier.estimators.mlp.examples import Examples
from ranvier.estimators.mlp.online import Encoder
from ranvier.estimators.mlp.parameters import ARRAY, CALLABLE, SHARED, AllowedValues, instance, named, real
from ranvier.nn import activations, losses
from ranvier.nn.network import Network

_LINKS: dict[type | None, str] = {
    None: "identity",
    activations.Exp: "exp",
    activations.Sigmoid: "logistic",
    activations.Softmax: "softmax",
}

# True of scikit-learn before 1.10.
_ANY_SOLVER_HAS_PARTIAL_FIT = hasattr(neural_network.MLPRegressor(solver="lbfgs"), "partial_fit")


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's multi-layer perceptron regressor, compiled to native code.

    It has all the parameters, defaults, methods and attributes of `sklearn.neural_network.MLPRegressor`,
    and gives the same model for the same `random_state`. Only what it adds is described here.

    Parameters
    ----------
    hidden_layer_sizes, alpha, batch_size, learning_rate, learning_rate_init, power_t, max_iter, shuffle, random_state
        As in scikit-learn.
    tol, verbose, warm_start, momentum, nesterovs_momentum, early_stopping, validation_fraction, n_iter_no_change
        Likewise.
    beta_1, beta_2, epsilon, max_fun
        Likewise.
    activation : str, Activation or callable, default="relu"
        Also any of Ranvier's names, an instance, or your own formula of `z`.
    loss : str, Loss or callable, default="squared_error"
        Also any of Ranvier's names, an instance, or your own formula of `(output, target)`.
    quantile : float or list of float, default=0.5
        For `loss="quantile"`: one level, or several, each of which gets a column of `predict`.
    solver : {"adam", "sgd", "lbfgs", "lm"} or optimizer, default="adam"
        "lm" is Levenberg-Marquardt, for precise fits of small networks. Any of Ranvier's optimizers will do too,
        with its own settings, such as `rv.LevenbergMarquardt(bayesian=True)`.
    dropout : float, default=0
        The share of each hidden layer's outputs that are set to zero in training.
    scoring : str or callable, optional
        What early stopping maximises: by default `score`; "loss" for the negated validation loss; or a scorer.
    time_limit : float, optional
        The most seconds that a call may train for.
    precision : {None, "bfloat16"}, default=None
        "bfloat16" trains float32 data with products of that type, where the processor has them.
    n_threads : int, optional
        The most threads to use. The result is the same for any number.

    Attributes
    ----------
    validation_loss_curve_ : list of float or None
        The loss on the validation rows after each epoch, if there are such rows.
    network_ : Network
        The fitted model.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> y = X[:, 0] ** 2
    >>> model = rv.MLPRegressor(hidden_layer_sizes=8, activation="tanh", solver="lm", random_state=0).fit(X, y)
    >>> model.predict([[0.5]]).round(2), model.jacobian([[0.5]]).round(1), round(model.score(X, y), 3)
    (array([0.25]), array([[[1.]]]), 1.0)
    >>> rv.MLPRegressor().partial_fit(X, y).transform(X).shape
    (50, 100)
    """

    loss: Any = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    quantile: Any = 0.5

    _constraints: ClassVar[AllowedValues] = {
        **SHARED,
        "loss": [named(*losses.NAMED), instance(losses.Loss), CALLABLE],
        "solver": [named("lm"), *SHARED["solver"]],
        "quantile": [real("(0.0, 1.0)", lambda x: 0 < x < 1), ARRAY],
    }

    @available_if(lambda mlp: _ANY_SOLVER_HAS_PARTIAL_FIT or has_partial_fit(mlp))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows, with any `sample_weight`."""
        online = self._online
        if online is not None and online.try_step(self, X, y, sample_weight):
            return self
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """A vector if there is one output; otherwise a column for each target, or for each quantile."""
        outputs = self._compute(Network.predict, X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², weighted by any `sample_weight`. For the quantile loss, D²: its share explained, averaged over levels."""
        refuse_masked(y, "y")
        refuse_masked(sample_weight, "sample_weight")
        if not isinstance(loss := self._make_loss(), losses.Quantile):
            return float(super().score(X, y, sample_weight))
        return _pinball_score(loss, self._as_targets(y), self._compute(Network.predict, X), sample_weight)

    def _make_loss(self) -> losses.Loss:
        return losses.Quantile(self.quantile) if self.loss == "quantile" else losses.get(self.loss)

    def _learn_targets(self, y: Any, is_fresh: bool) -> None:
        loss, columns = self._make_loss(), y.shape[1] if y.ndim == 2 else 1
        if isinstance(loss, losses.Quantile) and isinstance(loss.quantile, tuple):
            if columns > 1 or not loss.quantile:
                raise ValueError(
                    f"A list of quantiles needs at least one level and just one target, but it has "
                    f"{len(loss.quantile)} and `y` has {columns}. Fit a model for each target."
                )
            columns = len(loss.quantile)
        if is_fresh:
            self.n_outputs_, self.out_activation_ = columns, _LINKS[loss.link]
        elif columns != self.n_outputs_:
            raise ValueError(f"This regressor was fitted with {self.n_outputs_} outputs, but now needs {columns}.")

    def _as_targets(self, y: Any) -> Array:
        targets = as_numbers(y.toarray() if scipy.sparse.issparse(y) else y, "y")
        targets = targets.reshape(len(targets), -1)
        if targets.shape[1] == 1 and isinstance(self._make_loss(), losses.Quantile):
            return np.broadcast_to(targets, (len(targets), self.n_outputs_))
        return targets

    def _encode(self, examples: Examples, whole: Examples | None) -> Examples:
        return examples._replace(targets=self._as_targets(examples.y))

    def _quick_encoder(self) -> Encoder | None:
        loss, outputs = self._make_loss(), self.n_outputs_
        if outputs > 1 and isinstance(loss, losses.Quantile) and isinstance(loss.quantile, tuple):
            return lambda y: y[:, None].repeat(outputs, 1) if y.ndim == 1 and y.dtype.kind in "fiu" else None
        shape = () if outputs == 1 else (outputs,)
        return lambda y: y if y.shape[1:] == shape and y.dtype.kind in "fiu" else None

    def _score_outputs(self, outputs: Array, held: Examples) -> float:
        if isinstance(loss := self._make_loss(), losses.Quantile):
            return _pinball_score(loss, held.targets, outputs, held.weights)
        # `r2_score` takes longer to check its arguments than a small epoch takes to run.
        targets = held.targets.astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            error = np.average((targets - outputs) ** 2, 0, held.weights)
            spread = np.average((targets - np.average(targets, 0, held.weights)) ** 2, 0, held.weights)
            return float(np.where(spread > 0, 1 - error / spread, error == 0).mean())


def _pinball_score(loss: losses.Quantile, targets: Array, outputs: Array, weights: Any) -> float:
    columns = zip(targets.T, outputs.T, np.broadcast_to(loss.quantile, outputs.shape[1]), strict=True)
    scores = [d2_pinball_score(y, guess, sample_weight=weights, alpha=level) for y, guess, level in columns]
    return float(np.mean(scores))
