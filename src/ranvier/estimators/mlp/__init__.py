"""Drop-in replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from typing import Any

from sklearn.base import is_classifier

from ranvier.estimators.mlp.classifier import MLPClassifier
from ranvier.estimators.mlp.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor", "from_sklearn"]


def from_sklearn(fitted: Any) -> MLPClassifier | MLPRegressor:
    """Ranvier's equal of a fitted scikit-learn `MLPClassifier` or `MLPRegressor`."""
    return (MLPClassifier if is_classifier(fitted) else MLPRegressor).from_sklearn(fitted)
