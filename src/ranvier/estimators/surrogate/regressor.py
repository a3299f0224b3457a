"""A smooth and precise stand-in for an expensive function, in that function's own units."""

import copy
import math
from functools import partial
from time import perf_counter
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ranvier.arguments import check_count, check_number, look_up
from ranvier.arrays import Array, as_numbers
from ranvier.data.table import is_labelled
from ranvier.estimators.arguments import generator, read_weights
from ranvier.estimators.immutable import fitted_attribute
from ranvier.estimators.surrogate import fitting, suggestions
from ranvier.estimators.surrogate.arguments import read_bounds, read_inputs, read_samples, read_validation
from ranvier.estimators.surrogate.fitted import FittedSurrogate
from ranvier.estimators.surrogate.layered import LayeredSettings
from ranvier.estimators.tabular.labelled import target_array, target_names
from ranvier.ir.graph import DOUBLE
from ranvier.labels import require_same_order
from ranvier.nn.network import Network
from ranvier.pickling import Storable
from ranvier.training.blas import one_thread

_SOLVERS = {name: name for name in ("auto", "evidence", "lm", "lbfgs")}
_GOALS = {"explore": 0, "minimize": 1, "maximize": -1}


class SurrogateRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, Storable):  # type: ignore[misc]
    """Fits smooth functions precisely, in float64. Inputs and outputs are scaled inside the model.

    With few samples it is a network with a radial-basis unit at each: the mean of Gaussian processes whose length
    scales, noise and transforms of inputs and outputs are chosen by the evidence. Such a model holds its sample
    points. With many samples it is a network of dense layers.

    Parameters
    ----------
    hidden_layer_sizes : "auto" or tuple of int, default="auto"
        Sizes ask for dense layers. Where those are used, "auto" is two, as wide as the data can determine.
    activation : str or callable, default="tanh"
        Of dense hidden layers; any other than the default asks for them. A smooth one gives a smooth Jacobian.
    solver : {"auto", "evidence", "lm", "lbfgs"}, default="auto"
        "evidence" fits radial units; Levenberg-Marquardt and L-BFGS fit dense layers. "auto" is "evidence" up to 500
        rows, the better of the two kinds up to 10,000, and dense layers above: by "lm" up to 3,000 parameters.
    bayesian : bool, default=True
        Whether Levenberg-Marquardt weighs a penalty against the noise that it finds. False asks for dense layers.
    tol : float, default=1e-4
        Dense layers stop training, or are not tried, once each output's error is below this share of its standard
        deviation.
    max_iter : int, default=300
        The most iterations of Levenberg-Marquardt, or of each search for the evidence's maximum. L-BFGS may take 20
        times as many.
    validation_fraction : float, default=0.15
        The share of rows that dense layers hold out, to choose the best weights and to report their error.
    patience : int, default=50
        Dense layers stop after this many iterations, counted likewise, without a better validation error.
    time_limit : float, optional
        Seconds for ``fit``. If they allow too few iterations on all rows, a random sample is used.
    random_state : int, Generator or RandomState, optional
        For dense layers and for `suggest`. Radial units do not depend on it.
    n_threads : int, optional
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    validation_error_ : ndarray of shape (outputs,)
        The root mean square error to expect on new rows. For radial units it comes from leaving out each point in
        turn. For dense layers it is that of the held-out rows, and NaN if there are none.
    training_error_ : ndarray of shape (outputs,)
        The root mean square error on the training rows.
    relative_error_ : ndarray of shape (outputs,)
        ``validation_error_`` as a share of each output's standard deviation.
    input_min_, input_max_ : ndarray of shape (inputs,)
        The range of each input in the samples.
    network_ : Network
        A copy of the one that maps ``X - input_center_`` to ``y - output_center_``.
    solver_ : {"evidence", "lm", "lbfgs"}
    history_ : History
        The losses of the scaled outputs, or the negative log evidence for each observation; and why training stopped.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006, chapter 5.

    Snelson, Rasmussen and Ghahramani, "Warped Gaussian Processes", 2003.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 2, (20, 2))
    >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] / X[:, 1])
    >>> bool(model.relative_error_[0] < 1e-3)
    True
    """

    fitted_: FittedSurrogate
    network_ = fitted_attribute("network", Network.copy)
    history_ = fitted_attribute("history", copy.deepcopy)
    n_iter_ = fitted_attribute("history", len)
    n_features_in_ = fitted_attribute("input_center", len)
    solver_ = fitted_attribute("solver")
    input_center_, output_center_ = fitted_attribute("input_center"), fitted_attribute("output_center")
    input_min_, input_max_ = fitted_attribute("input_min"), fitted_attribute("input_max")
    training_error_, validation_error_ = fitted_attribute("training_error"), fitted_attribute("validation_error")
    relative_error_ = fitted_attribute("relative_error")

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: Any = "tanh",
        *,
        solver: str = "auto",
        bayesian: bool = True,
        tol: float = 1e-4,
        max_iter: int = 300,
        validation_fraction: float = 0.15,
        patience: int = 50,
        time_limit: float | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.bayesian = bayesian
        self.tol = tol
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    @property
    def feature_names_in_(self) -> Array:
        if not (reading := self.fitted_.reading).named or all(map(str.isdecimal, reading.names)):
            raise AttributeError("The model was fitted on a table without column names.")
        return np.array(reading.names, dtype=object)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, jacobian: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Fit the samples. After Ctrl-C the model is the best so far, or is as it was.

        Parameters
        ----------
        X : array-like or table of shape (rows, inputs)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        jacobian : array-like of shape (rows, outputs, inputs), optional
            Derivatives to learn too, in raw units, with NaN where they are unknown. For one output, (rows, inputs)
            will do, or a table with the columns of `X`.
        X_val, y_val : array-like, optional
            Take the place of held-out rows.

        Returns
        -------
        self

        Examples
        --------
        >>> X = np.linspace(0, 3, 5).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, np.sin(X[:, 0]), jacobian=np.cos(X))
        >>> model.predict([[1.0]]).round(3).tolist()
        [0.841]
        """
        limit = math.inf if self.time_limit is None else check_number("time_limit", self.time_limit, at_least=0)
        deadline, random, names = perf_counter() + limit, generator(self.random_state), tuple(target_names(y))
        share = check_number("validation_fraction", self.validation_fraction, at_least=0, below=1)
        settings = LayeredSettings(
            self.hidden_layer_sizes, self.activation, look_up("solver", self.solver, _SOLVERS), bool(self.bayesian),
            check_number("tol", self.tol, at_least=0), check_count("max_iter", self.max_iter),
            check_count("patience", self.patience), self.n_threads, bool(self.verbose),
        )  # fmt: skip
        samples, reading, is_vector = read_samples(self, X, y, names, sample_weight, jacobian)
        validation = read_validation(self, reading, names, X_val, y_val, samples)
        fitting.fit(
            samples, validation, share, settings, deadline, random, partial(setattr, self, "fitted_"),
            reading=reading, target_names=names, is_vector=is_vector,
        )  # fmt: skip
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the outputs, shaped as ``y`` was. The columns of a table are matched by name.

        Parameters
        ----------
        X : array-like or table of shape (rows, inputs)
        return_std : bool, default=False
            Whether to give error bars too.

        Returns
        -------
        mean : ndarray of shape (rows,) or (rows, outputs)
        std : ndarray of the same shape, if `return_std`
            The standard deviation of a new sample around the prediction, noise included.

        Examples
        --------
        >>> X = np.linspace(0, 6, 12).reshape(-1, 1)
        >>> mean, std = rv.SurrogateRegressor().fit(X, np.sin(X[:, 0])).predict([[1.5], [12]], return_std=True)
        >>> mean[0].round(2).item(), bool(std[0] < 0.01 < std[1])
        (1.0, True)
        """
        fitted = self._fitted()
        inputs = read_inputs(self, fitted.reading, X) - fitted.input_center
        values = fitted.network.predict(inputs, n_threads=self.n_threads)
        values += fitted.output_center
        if not return_std:
            return values[:, 0] if fitted.is_vector else values
        with one_thread():
            deviations = fitted.known_uncertainty().deviations(inputs)
        return (values[:, 0], deviations[:, 0]) if fitted.is_vector else (values, deviations)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give R², averaged over the outputs. The arguments are read as in `fit`.

        Examples
        --------
        >>> X = np.linspace(0, 2, 40).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 2)
        >>> round(model.score(X, X[:, 0] ** 2), 3)
        1.0
        """
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight})
        inputs = read_inputs(self, (fitted := self._fitted()).reading, X)
        weights = None if sample_weight is None else read_weights(sample_weight, len(inputs))
        targets = np.ascontiguousarray(target_array(y, fitted.target_names, len(inputs), "y"))  # one order of summing
        return float(super().score(inputs, targets, weights))

    def jacobian(self, X: Any) -> Array:
        """Give the derivative of each output by each input, in their own units, with shape (rows, outputs, inputs).

        The inputs are in the order of training.

        Examples
        --------
        >>> X = np.linspace(0, 2, 40).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 2)
        >>> model.jacobian([[1.5]]).round(1).tolist()
        [[[3.0]]]
        """
        fitted = self._fitted()
        inputs = read_inputs(self, fitted.reading, X) - fitted.input_center
        return fitted.network.jacobian(inputs, n_threads=self.n_threads)

    def hessian(self, X: Any) -> Array:
        """Give the second derivatives, in raw units, with shape (rows, outputs, inputs, inputs).

        Examples
        --------
        >>> X = np.linspace(0, 2, 40).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 2)
        >>> model.hessian([[1.5]]).round(2).tolist()
        [[[[2.0]]]]
        """
        fitted = self._fitted()
        inputs = read_inputs(self, fitted.reading, X) - fitted.input_center
        return fitted.network.hessian(inputs, n_threads=self.n_threads)

    def value_and_jacobian(self, x: Any) -> tuple[Any, Array]:
        """Give both at one point, in the shapes that ``scipy.optimize`` expects.

        Parameters
        ----------
        x : array-like of shape (inputs,)
            A dict or a pandas Series is matched by name.

        Returns
        -------
        value : float, or ndarray of shape (outputs,) if ``y`` was a matrix
        jacobian : ndarray of shape (inputs,), or (outputs, inputs)

        Examples
        --------
        >>> X = np.linspace(0, 2, 40).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 2)
        >>> value, gradient = model.value_and_jacobian([1.5])
        >>> round(value, 2), gradient.round(1).tolist()
        (2.25, [3.0])
        """
        fitted, point = self._fitted(), x
        if type(x) is not np.ndarray or x.dtype != DOUBLE:
            point = read_inputs(self, fitted.reading, [x])[0] if is_labelled([x]) else as_numbers(x, "A point")
        if point.shape != fitted.input_center.shape:
            raise ValueError(f"A point is a vector of {len(fitted.input_center)} inputs, not of shape {point.shape}.")
        values, jacobian = fitted.network.predict_with_jacobian(point - fitted.input_center)
        if fitted.is_vector:
            return values.item() + fitted.output_center.item(), jacobian[0, 0]
        return values[0] + fitted.output_center, jacobian[0]

    def in_range(self, X: Any) -> Array:
        """Say for each row whether every input lies in the range that was trained on. Elsewhere the model guesses.

        Examples
        --------
        >>> X = np.linspace(0, 2, 40).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor().fit(X, X[:, 0] ** 2)
        >>> model.in_range([[1.5], [2.5]]).tolist()
        [True, False]
        """
        inputs = read_inputs(self, (fitted := self._fitted()).reading, X)
        return np.asarray(((fitted.input_min <= inputs) & (inputs <= fitted.input_max)).all(axis=1))

    def suggest(self, n: int = 1, bounds: Any = None, goal: str = "explore") -> Array:
        """Choose the next samples to run. They are a batch: each allows for those before it.

        Parameters
        ----------
        n : int, default=1
            At most 1,000.
        bounds : array-like of shape (inputs, 2), optional
            The least and the greatest value of each input. By default they are those of the samples.
        goal : {"explore", "minimize", "maximize"}, default="explore"
            To lower the error over the whole box the most; or to have the highest expected improvement of the one
            output.

        Returns
        -------
        ndarray of shape (n, inputs)

        Examples
        --------
        >>> X = np.linspace(0, 6, 9).reshape(-1, 1)
        >>> model = rv.SurrogateRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
        >>> model.suggest(1, goal="minimize").round(1).tolist()
        [[4.7]]
        """
        fitted, sign, count = self._fitted(), look_up("goal", goal, _GOALS), check_count("n", n)
        if count > suggestions.MOST_SUGGESTIONS:
            raise ValueError(f"n is {count:,}, but the limit is {suggestions.MOST_SUGGESTIONS:,} suggestions at once.")
        if sign and len(fitted.output_center) > 1:
            raise ValueError(
                f"goal={goal!r} needs one output, but the model has {len(fitted.output_center)}. "
                "Fit a model of the objective alone."
            )
        box = np.column_stack([fitted.input_min, fitted.input_max])
        box = box if bounds is None else read_bounds(bounds, len(box))
        with one_thread():
            return suggestions.suggest(fitted, count, box, sign, generator(self.random_state))

    def _fitted(self) -> FittedSurrogate:
        """Take this once in a call: another thread may be refitting."""
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)
        return self.fitted_
