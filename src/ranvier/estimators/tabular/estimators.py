"""`TabularClassifier` and `TabularRegressor`: the two learners, with scikit-learn's interface."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import column_or_1d

from ranvier.arguments import check_levels, check_number
from ranvier.arrays import Array, Floats
from ranvier.data.reading import Column
from ranvier.estimators.immutable import fitted_attribute
from ranvier.estimators.tabular.base import EnsembleModel
from ranvier.estimators.tabular.classifier import ClassifierLearner
from ranvier.estimators.tabular.fitted import FittedClassifier, FittedRegressor
from ranvier.estimators.tabular.labelled import Labelled
from ranvier.estimators.tabular.regressor import RegressorLearner


class TabularClassifier(ClassifierMixin, ClassifierLearner, EnsembleModel):  # type: ignore[misc]
    """Classes and calibrated probabilities from a raw table, with no preprocessing and no tuning.

    Parameters
    ----------
    quality : {"fast", "default", "best"}, default="default"
    time_limit : float, optional
        Seconds for ``fit``. When they run out, the members trained so far are the model.
    class_weight : "balanced" or dict, optional
        ``predict`` gives the class with the greatest probability times weight. The probabilities themselves keep the
        true class rates.
    threshold : float, "f1" or "balanced_accuracy", optional
        For two classes, the probability of ``positive`` above which ``predict`` gives it; or the score by which to
        choose that on held-out rows.
    positive : label, optional
        By default the second of ``classes_``, or the rarer class if the threshold is tuned.
    monotone : dict, optional
        For two classes: for a numeric column's name or position, 1 if the probability of ``positive`` may only rise
        with it, or -1 if it may only fall. This holds for every input.
    warm_start : bool, default=False
        Whether ``fit`` keeps the fitted model, and adds small networks that correct it on the new rows. Give only rows
        that it has not seen. They may have new categories.
    categorical : list of str or int, optional
        Names or positions of columns that are categories whatever their type.
    column_types : dict, optional
        For a column's name, "number", "date", "category" or "text". A cell that cannot be read so is missing.
    missing_values : list or dict, optional
        Further markers of a missing cell, such as -9999: a list for all columns, or one for each name. Rows whose
        target is missing are then left out. An empty list says that no word or code stands for a missing cell.
    hidden_layer_sizes : tuple of int, optional
        Train one plain network of these layers, without bins, in place of the ensemble.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Members to train at once; by default one for each core. The result is the same for any number.
    n_threads : int, optional
        The most threads to use in all.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    positive_, threshold_ : label, float
        The positive one of two classes, and the probability above which it is predicted. None for more classes.
        ``threshold_`` can be set, and then takes effect at once.
    decision_weights_ : ndarray of shape (classes,)
        ``predict`` gives the class with the greatest probability times this weight.
    columns_ : tuple
        How each column is read: its ``name``, its ``kind`` and the ``reason``.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the harm done when it is shuffled in held-out rows.
    split_ : {"folds", "groups", "time", "validation"}
        What was held out.
    n_copies_ : int
        How many rows were found to be copies of others, and so were not scored against their originals.
    networks_ : list of Network
        Copies of the members.
    oof_prediction_ : ndarray of shape (rows, classes)
        Each row's probabilities from members that never saw it, and NaN if there are none. With ``validation``, the
        rows are that set's. A model file does not keep it.
    oof_scores_ : dict
        "accuracy", "balanced_accuracy", "log_loss" and "brier"; for two classes also "roc_auc" and "average_precision".
    learning_curves_ : list
        Each member's log loss in training, and Brier score on its held-out rows.

    Examples
    --------
    >>> import ranvier as rv
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> rv.TabularClassifier("fast", random_state=0).fit(X, y).oof_scores_["accuracy"] > 0.9
    True
    """

    fitted_: FittedClassifier
    classes_ = fitted_attribute("classes")
    decision_weights_ = fitted_attribute("decision_weights")

    @property
    def positive_(self) -> Any:
        fitted = self.fitted_
        return fitted.classes[fitted.positive_index] if len(fitted.classes) == 2 else None

    @property
    def threshold_(self) -> float | None:
        return self.fitted_.threshold

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        fitted = self._fitted()
        if len(fitted.classes) != 2:
            raise ValueError(f"A threshold is for two classes, and this model has {len(fitted.classes):,}.")
        if isinstance(threshold, str):
            raise ValueError(f"threshold_ must be a probability. To tune it, fit with threshold={threshold!r}.")
        self.fitted_ = fitted.with_threshold(check_number("threshold_", threshold, at_least=0, at_most=1))

    def predict_proba(self, X: Any) -> Floats:
        """Give each row's probability of each of ``classes_``.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Or one row, as a dict or a pandas Series. Columns are matched by name where both tables have names.

        Returns
        -------
        ndarray of shape (rows, classes)

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"x": [1, 2, 3, 7, 8, 9]}, ["low"] * 3 + ["high"] * 3
        >>> model = rv.TabularClassifier("fast", random_state=0).fit(X, y)
        >>> model.predict_proba(X).shape
        (6, 2)
        """
        return self._values(self._fitted(), X)

    def predict(self, X: Any) -> Array:
        """Give each row's class, with shape (rows,). ``X`` is as in `predict_proba`.

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"x": [1, 2, 3, 7, 8, 9]}, ["low"] * 3 + ["high"] * 3
        >>> model = rv.TabularClassifier("fast", random_state=0).fit(X, y)
        >>> model.predict({"x": 9}).tolist()
        ['high']
        """
        fitted = self._fitted()
        return np.asarray(fitted.classes[fitted.decide(self._values(fitted, X))])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy. The arguments are read as in `fit`.

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"x": [1, 2, 3, 7, 8, 9]}, ["low"] * 3 + ["high"] * 3
        >>> model = rv.TabularClassifier("fast", random_state=0).fit(X, y)
        >>> model.score(X, y)
        1.0
        """
        data = self._labelled(X, y, sample_weight, self._fitted().targets)
        predicted = self.predict(data.table)
        if predicted.dtype == object and not isinstance(predicted[0], str):  # which scikit-learn takes for no labels
            return float(np.average(predicted == data.y, weights=data.weights))
        return float(accuracy_score(data.y, predicted, sample_weight=data.weights))

    def _read_y(self, data: Labelled, columns: tuple[Column, ...], title: str) -> tuple[Array, Array]:
        return super()._read_y(replace(data, y=column_or_1d(data.y, warn=True)), columns, title)


class TabularRegressor(RegressorMixin, RegressorLearner, EnsembleModel):  # type: ignore[misc]
    """Predictions, intervals and quantiles of quantities from a raw table, with no preprocessing and no tuning.

    Trends go on beyond the training rows. A target that was never negative is never predicted to be.

    Parameters
    ----------
    quality : {"fast", "default", "best"}, default="default"
    time_limit : float, optional
        Seconds for ``fit``. When they run out, the members trained so far are the model.
    loss : {"squared_error", "absolute_error", "poisson", "gamma", "tweedie"} or losses.Tweedie, default="squared_error"
        With "absolute_error" the model predicts the median, and otherwise the mean. "poisson" is for counts, "gamma"
        for positive amounts, and "tweedie" for amounts that are often zero. Its power is 1.5 unless given.
    exposure : str or int, optional
        The name or position of a column that the target is in proportion to, such as the years insured. The model
        learns a rate from the other columns, and predicts that rate times the row's exposure.
    monotone : dict, optional
        For a numeric column's name or position, 1 if the prediction may only rise with it, or -1 if it may only fall.
        This holds for every input.
    warm_start : bool, default=False
        Whether ``fit`` keeps the fitted model, and adds small networks that correct it on the new rows. Give only rows
        that it has not seen. They may have new categories.
    categorical : list of str or int, optional
        Names or positions of columns that are categories whatever their type.
    column_types : dict, optional
        For a column's name, "number", "date", "category" or "text". A cell that cannot be read so is missing.
    missing_values : list or dict, optional
        Further markers of a missing cell, such as -9999: a list for all columns, or one for each name. Rows whose
        target is missing are then left out. An empty list says that no word or code stands for a missing cell.
    hidden_layer_sizes : tuple of int, optional
        Train one plain network of these layers, without bins, in place of the ensemble.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Members to train at once; by default one for each core. The result is the same for any number.
    n_threads : int, optional
        The most threads to use in all.

    Attributes
    ----------
    columns_ : tuple
        How each column is read: its ``name``, its ``kind`` and the ``reason``.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the harm done when it is shuffled in held-out rows.
    split_ : {"folds", "groups", "time", "validation"}
        What was held out.
    n_copies_ : int
        How many rows were found to be copies of others, and so were not scored against their originals.
    networks_ : list of Network
        Copies of the members.
    oof_prediction_ : ndarray shaped as y
        Each row's prediction from members that never saw it, and NaN if there are none. With ``validation``, the
        rows are that set's. A model file does not keep it.
    oof_scores_ : dict
        "rmse", "mae" and "r2" of those predictions, averaged over the outputs; and with a loss of that name
        "poisson_deviance", "gamma_deviance" or "tweedie_deviance".
    learning_curves_ : list
        Each member's loss on standardised targets, in training and held out.

    Examples
    --------
    >>> import numpy as np
    >>> import ranvier as rv
    >>> random = np.random.default_rng(0)
    >>> flats = {"area": random.uniform(30, 150, 200), "town": random.choice(["Bern", "Thun"], 200)}
    >>> rent = flats["area"] * np.where(flats["town"] == "Bern", 20, 10)
    >>> model = rv.TabularRegressor("fast", random_state=0).fit(flats, rent)
    >>> model.oof_scores_["r2"] > 0.95
    True
    """

    fitted_: FittedRegressor

    def predict(self, X: Any) -> Floats:
        """Predict each row's targets.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Or one row, as a dict or a pandas Series. Columns are matched by name where both tables have names.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs), as ``y`` was

        Examples
        --------
        >>> import ranvier as rv
        >>> model = rv.TabularRegressor("fast").fit({"x": [1, 2, 4, 8]}, [2, 4, 8, 16])
        >>> model.predict([{"x": 3}, {"x": None}]).shape
        (2,)
        """
        fitted = self._fitted()
        return self._values(fitted, X).reshape(-1, *fitted.target_shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Give bounds that hold the true value for a share of rows like the held-out ones.

        They follow each row's spread and skew, keep to the target's natural bounds, and widen outside the training
        range. After a fit with ``sample_weight``, the share is of the weight and not of the rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
        coverage : float, default=0.9
            The share, between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, outputs, 2)
            The lower and the upper bound.

        Examples
        --------
        >>> import ranvier as rv
        >>> model = rv.TabularRegressor("fast").fit({"x": [1, 2, 4, 8]}, [2, 4, 8, 16])
        >>> low, high = model.predict_interval({"x": 3}, coverage=0.8)[0]
        >>> bool(low < high)
        True
        """
        fitted, coverage = self._fitted(), check_number("coverage", coverage, above=0, below=1)
        bounds: Floats = fitted.intervals_of(fitted.reading.read(X, type(self).__name__), coverage, self._threads())
        return bounds.reshape(-1, *fitted.target_shape, 2)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Floats:
        """Give, for each row, the values that its target stays below with these probabilities. They never cross.

        Parameters
        ----------
        X : table of shape (rows, columns)
        quantiles : list of float, default=(0.05, 0.5, 0.95)
            Each between 0 and 1, in any order.

        Returns
        -------
        ndarray of shape (rows, quantiles) or (rows, outputs, quantiles)

        Examples
        --------
        >>> import ranvier as rv
        >>> model = rv.TabularRegressor("fast").fit({"x": [1, 2, 4, 8]}, [2, 4, 8, 16])
        >>> model.predict_quantiles({"x": [3, 5]}, [0.1, 0.5, 0.9]).shape
        (2, 3)
        """
        fitted, levels = self._fitted(), check_levels(quantiles)
        values: Floats = fitted.quantiles_of(fitted.reading.read(X, type(self).__name__), levels, self._threads())
        return values.reshape(-1, *fitted.target_shape, len(levels))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give R², averaged over the outputs. The arguments are read as in `fit`.

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"x": [1, 2, 4, 8]}, [2, 4, 8, 16]
        >>> rv.TabularRegressor("fast").fit(X, y).score(X, y) <= 1
        True
        """
        data = self._labelled(X, y, sample_weight, self._fitted().targets)
        return float(r2_score(data.y, self.predict(data.table), sample_weight=data.weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
