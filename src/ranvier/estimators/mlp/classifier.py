"""`MLPClassifier`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from ranvier.arrays import Array, refuse_masked
from ranvier.estimators.mlp.base import BaseMLP, has_partial_fit
from ranvier.estimators.mlp.examples import Examples
from ranvier.estimators.mlp.online import Encoder
from ranvier.estimators.mlp.parameters import CALLABLE, NONE, SHARED, AllowedValues, instance, named
from ranvier.nn import losses
from ranvier.nn.activations import Exp
from ranvier.nn.network import Network


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's multi-layer perceptron classifier, compiled to native code.

    It has all the parameters, defaults, methods and attributes of `sklearn.neural_network.MLPClassifier`,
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
    loss : str, Loss or callable, default="log_loss"
        Or another name, an instance, or your own formula of a probability and its 0 or 1 target.
    class_weight : "balanced" or dict, optional
        A weight for each label, which multiplies the sample weights.
    solver : {"adam", "sgd", "lbfgs"} or optimizer, default="adam"
        Also any of Ranvier's optimizers, such as `rv.RMSprop(0.01)`, with its own settings.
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
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> model = rv.MLPClassifier(learning_rate_init=0.02, random_state=0).fit(X, y)
    >>> model.predict([[1, 0]]).tolist(), model.score(X, y)
    (['differ'], 1.0)
    >>> model.partial_fit([[0, 0]], ["same"]).predict_proba([[1, 0]]).round(1)
    array([[1., 0.]])
    >>> model.transform(X).shape, model.jacobian(X).shape
    ((4, 100), (4, 2, 2))
    """

    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    loss: Any = "log_loss"
    class_weight: Any = None

    _constraints: ClassVar[AllowedValues] = {
        **SHARED,
        "loss": [
            named("log_loss", "cross_entropy", *(x for x, loss in losses.NAMED.items() if loss.link is not Exp)),
            instance(losses.Loss),
            CALLABLE,
        ],
        "class_weight": [NONE, named("balanced"), instance(dict)],
    }
    #: Whether the labels came as a sparse matrix, which `predict` then gives too.
    _has_sparse_labels = False

    @available_if(has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like of shape (classes,), optional
            All the labels that will ever come. The first call needs them.
        """
        online = self._online
        if online is not None and self._are_known(classes) and online.try_step(self, X, y, sample_weight):
            return self
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> Any:
        """Each row's most likely label; or for multilabel data, a matrix of 0 and 1."""
        if getattr(self, "out_activation_", None) == "softmax":
            return self.classes_[self._compute(Network.classify, X)]
        outputs = self._compute(Network.predict, X)
        if not self._is_multilabel:
            return self.classes_[self._choose(outputs)]
        chosen = (outputs > 0.5).astype(int)
        if not self._has_sparse_labels:
            return chosen
        wants_array = get_config()["sparse_interface"] == "sparray"
        return (scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix)(chosen)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, of shape (rows, classes)."""
        outputs = self._compute(Network.predict, X)
        return outputs if outputs.shape[1] > 1 else np.concatenate((1 - outputs, outputs), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """The natural logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        np.log(probabilities, out=probabilities)
        return probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`, weighted by any `sample_weight`."""
        refuse_masked(y, "y")
        refuse_masked(sample_weight, "sample_weight")
        return float(super().score(X, y, sample_weight))

    def jacobian(self, X: Any) -> Array:
        derivatives = super().jacobian(X)
        return derivatives if derivatives.shape[1] > 1 else np.concatenate((-derivatives, derivatives), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _choose(self, outputs: Array) -> Array:
        """Each row's position in `classes_`."""
        chosen: Array
        if outputs.shape[1] > 1:
            chosen = outputs.argmax(1)
        else:
            chosen = (outputs[:, 0] > (0.5 if len(self.classes_) > 1 else 1)).astype(np.intp)
        return chosen

    def _are_known(self, classes: Any) -> bool:
        return classes is None or np.asarray(classes).tolist() == self.classes_.tolist()

    def _learn_targets(self, y: Any, is_fresh: bool) -> None:
        labels = _labels_in(y)
        if is_fresh:
            self._set_classes(labels, y)
        elif set(labels) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {labels}"
            )

    def _learn_some_targets(self, y: Any, is_fresh: bool, classes: Any) -> None:
        if getattr(self, "classes_", None) is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_: Array = unique_labels(classes)
        elif not self._are_known(classes) and not np.array_equal(self.classes_, unique_labels(classes)):
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {self.classes_!r}"
            )
        if is_fresh:
            self._set_classes(self.classes_, y)

    def _set_classes(self, classes: Array, y: Any) -> None:
        self.classes_ = classes
        self._has_sparse_labels = scipy.sparse.issparse(y)
        self.n_outputs_ = len(classes) if y.ndim == 2 or len(classes) > 2 else 1
        self.out_activation_ = "softmax" if y.ndim == 1 and len(classes) > 2 else "logistic"

    def _encode(self, examples: Examples, whole: Examples | None) -> Examples:
        y = examples.y
        labels = self.classes_ if examples is whole else _labels_in(y)
        if (y.ndim == 2) != self._is_multilabel or (y.ndim == 2 and y.shape[1] != self.n_outputs_):
            wanted = f"a matrix of {self.n_outputs_} labels" if self._is_multilabel else "one label for each row"
            raise ValueError(f"This classifier takes {wanted}, but `y` has shape {y.shape}.")
        if not set(labels.tolist()) <= set(self.classes_.tolist()):
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. 'y' has {labels}."
            )
        if y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label for each row. Use sample_weight for multilabel data.")
            return examples._replace(targets=(y.toarray() if scipy.sparse.issparse(y) else y) != 0)
        examples = examples._replace(targets=np.searchsorted(self.classes_, y))
        if self.class_weight is None:
            return examples
        if whole is None and self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all the rows, so partial_fit cannot use it. Pass a dict of '
                "weights; sklearn.utils.class_weight.compute_class_weight can estimate them from a sample."
            )
        basis = whole or examples
        factors = compute_class_weight(
            self.class_weight, classes=self.classes_, y=basis.y, sample_weight=basis.weights
        )[examples.targets]
        return examples._replace(weights=factors if examples.weights is None else factors * examples.weights)

    def _quick_encoder(self) -> Encoder | None:
        if self.class_weight is not None:
            return None
        if self._is_multilabel:
            shape = (self.n_outputs_,)
            return lambda y: y != 0 if y.shape[1:] == shape and np.array_equal(y, y != 0) else None
        positions = {label: position for position, label in enumerate(self.classes_.tolist())}

        def encode(y: Array) -> Array | None:
            try:
                return np.array([positions[label] for label in y.tolist()])
            except (KeyError, TypeError):
                return None

        return encode

    def _score_outputs(self, outputs: Array, held: Examples) -> float:
        if self._is_multilabel:
            hits = ((outputs > 0.5) == held.targets).all(axis=1)
        else:
            hits = self._choose(outputs) == held.targets
        return float(np.average(hits, weights=held.weights))

    def _strata(self, examples: Examples) -> Array | None:
        """Only two classes are stratified, under the names that scikit-learn's error messages give them."""
        return np.where(examples.targets, "True", "False") if self.n_outputs_ == 1 else None


def _labels_in(y: Any) -> Array:
    labels: Array
    if y.ndim == 1 and y.dtype.kind in "iubU":  # nothing about these can be wrong
        labels = np.unique(y)
    elif "multioutput" in type_of_target(y, input_name="y"):
        raise ValueError("Multioutput target data is not supported with label binarization")
    else:
        labels = unique_labels(y)
    return labels
