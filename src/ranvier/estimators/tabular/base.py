"""What every tabular estimator shares, whatever its target means."""

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ranvier.arrays import Floats
from ranvier.estimators.immutable import fitted_attribute
from ranvier.estimators.tabular.explanation.explainer import Explainer, explainer_of
from ranvier.estimators.tabular.explanation.result import Explanation
from ranvier.estimators.tabular.fitted import Fitted
from ranvier.estimators.tabular.learner import EnsembleLearner, Learner
from ranvier.pickling import Storable


class TabularModel(Learner, BaseEstimator, Storable):  # type: ignore[misc]
    """An estimator whose fitted value is a reading, an encoding, an ensemble of networks and a head."""

    columns_ = fitted_attribute("reading.columns")
    networks_ = fitted_attribute("networks", lambda networks: [network.copy() for network in networks])
    n_features_in_ = fitted_attribute("reading.columns", len)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not (reading := self.fitted_.reading).named:
            raise AttributeError("The model was fitted on a table without column names.")
        return np.array(reading.names, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _fitted(self) -> Any:
        """Take this once in a call: another thread may be refitting."""
        if not hasattr(self, "fitted_"):  # scikit-learn's own check takes as long as a small network
            check_is_fitted(self, "fitted_")
        return self.fitted_

    def _values(self, fitted: Fitted, X: Any) -> Floats:
        read = fitted.reading.read(X, type(self).__name__)
        return fitted.values_of(read, 1 if isinstance(read, np.ndarray) and read.shape[1] == 1 else self._threads())


class EnsembleModel(EnsembleLearner, TabularModel):
    """A tabular model that holds rows out to train its ensemble, and reports on them."""

    split_ = fitted_attribute("report.split")
    oof_scores_ = fitted_attribute("report.scores", dict)
    learning_curves_ = fitted_attribute("report.curves", list)
    feature_importances_ = fitted_attribute("report.importances")
    n_copies_ = fitted_attribute("report.n_copies")

    @property
    def oof_prediction_(self) -> Floats:
        if (held_out := attrgetter("fitted_.report.held_out")(self)) is None:
            raise AttributeError("oof_prediction_ is not kept in a model file or a pickle: it reveals targets.")
        return held_out.by_row  # type: ignore[no-any-return]

    def explain(
        self, X: Any, *, background: Any = None, method: str = "auto", n_samples: int | None = None
    ) -> Explanation:
        """Give what each column adds to each row's prediction: its Shapley value. A classifier's are in log odds.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for ``predict``.
        background : table of up to 1,024 rows, optional
            What the rows are compared with. By default, the model's summary of its training rows.
        method : {"auto", "permutation", "gradient"}, default="auto"
            "permutation" converges to the exact values. "gradient" approximates them, at a cost that hardly grows
            with the columns, and "auto" takes it for more than 10.
        n_samples : int, optional
            Pairs of permutations, 256 by default; or gradients, 96 by default. At most 4,096.

        Returns
        -------
        Explanation
            Its ``values`` have shape (rows, columns), or (rows, columns, outputs) for more than two classes or a
            matrix of targets. With its ``base_values`` they sum to the prediction.

        Examples
        --------
        >>> X = {"size": [30, 45, 52, 61, 70, 88] * 4, "garden": ["no", "yes", "no"] * 8}
        >>> model = rv.TabularRegressor("fast", random_state=0).fit(X, [3, 5, 5, 6, 8, 9] * 4)
        >>> why = model.explain(X)
        >>> np.allclose(why.base_values + why.values.sum(axis=1), model.predict(X))
        True
        """
        fitted, owner = self._fitted(), type(self).__name__
        if background is None:
            explainer = explainer_of(fitted, method, n_samples)
        else:
            explainer = Explainer(fitted, fitted.reading.read(background, owner), method, n_samples)
        return explainer(fitted.reading.read(X, owner), self._threads())
