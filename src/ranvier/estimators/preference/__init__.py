"""Utilities learned from comparisons."""

from ranvier.estimators.preference.model import PreferenceModel

__all__ = ["PreferenceModel"]
