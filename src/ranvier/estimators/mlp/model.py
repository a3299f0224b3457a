"""A fitted estimator: its attributes, what it computes from rows, and its state."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ranvier.engine.buffers import Array
from ranvier.estimators.mlp.options import MLPOptions
from ranvier.estimators.mlp.weights import Link, assemble
from ranvier.network import Network
from ranvier.training.trainer import Trainer

SPARSE_FORMATS = ("csr", "csc")
#: Attributes that only save time, and are no part of the state.
_CACHES = ("_link", "_spare", "_online")


class MLPModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MLPOptions):  # type: ignore[misc]
    """The public attributes define the model, whoever set them. The network behind them is only a cache."""

    coefs_: list[Array]
    intercepts_: list[Array]
    out_activation_: str
    n_features_in_: int
    n_layers_: int
    n_outputs_: int
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    best_loss_: float | None
    validation_scores_: list[float] | None
    best_validation_score_: float | None
    validation_loss_curve_: list[float] | None

    #: What `partial_fit` carries on from: the trainer; the mode, start and power of its rate; the idle epochs.
    _trainer: Trainer | None = None
    _rate_mode: tuple[str, float, float] = ("constant", 0.0, 0.0)
    _stale_epochs = 0

    _link: Link | None = None
    _spare: Network | None = None

    @property
    def network_(self) -> Network:
        """The fitted model as a `Network`."""
        link = self._link
        if link is not None and link.holds(self):
            return link.network
        check_is_fitted(self, "coefs_")
        # Arrays that were assigned stay the user's, who may edit them again or put the old ones back.
        self._spare = assemble(self, spare=self._spare)
        return self._spare

    def transform(self, X: Any) -> Array:
        """The outputs of the last hidden layer, with shape (rows, units)."""
        if len(self.network_.layers) == 1:
            raise ValueError(
                "transform gives the last hidden layer's outputs, but this model has no hidden layer."
            )
        return self._compute(Network.activations, X)

    def jacobian(self, X: Any) -> Array:
        """The derivative of each output by each input, with shape (rows, outputs, inputs).

        The outputs are the columns of `predict_proba` for a classifier, and of `predict` for a regressor.
        """
        return self._compute(Network.jacobian, X)

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """A copy of a fitted scikit-learn MLP, which predicts the same. Its optimizer starts afresh."""
        kind = neural_network.MLPClassifier if is_classifier(cls()) else neural_network.MLPRegressor
        if not isinstance(fitted, kind):
            raise TypeError(f"Pass a fitted sklearn.neural_network.{kind.__name__}, not {type(fitted)}.")
        check_is_fitted(fitted)
        model = cls()
        model.__dict__.update(
            deepcopy({name: value for name, value in vars(fitted).items() if name[0] != "_"})
        )
        model._link = Link(model, assemble(model))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """The parameters and fitted attributes as plain data, and under "_trainer" a `Trainer`.

        `coefs_` and `intercepts_` are left out when they are the arrays of that trainer's network.
        """
        state = {name: value for name, value in vars(self).items() if name not in _CACHES}
        if self._trainer and self._link and hasattr(self, "coefs_") and self._link.holds(self):
            del state["coefs_"], state["intercepts_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._trainer is not None and "coefs_" not in state:
            self._link = Link(self, self._trainer.network)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"] if self._is_stochastic else ["float64"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.coefs_[-1])

    def _compute(self, function: Any, X: Any) -> Array:
        """Apply a method of the network to `X`.

        The network tests shapes and values as it goes, so scikit-learn's slower checks run only to convert
        unusual input, and to refuse bad input in the words that its users know.
        """
        network = self.network_
        rows = np.asarray(X) if type(X) is list else X
        if not is_plain(rows) or "feature_names_in_" in self.__dict__:
            rows = validate_data(self, X, accept_sparse=SPARSE_FORMATS, reset=False, ensure_all_finite=False)
        try:
            outputs: Array = function(network, rows, n_threads=self.n_threads)
        except ValueError as error:
            refusal = error
        else:
            if rows.dtype is outputs.dtype:
                return outputs
            return outputs.astype(np.result_type(rows.dtype, outputs), copy=False)
        validate_data(self, X, accept_sparse=SPARSE_FORMATS, reset=False)
        raise refusal


def is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
