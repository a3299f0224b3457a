"""How far the utility of any item may still be off."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ranvier.arrays import Array, Floats
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table
from ranvier.estimators.preference.additive import Additive, Basis, posterior_about
from ranvier.estimators.preference.answered_items import AnsweredItems
from ranvier.estimators.preference.comparisons import Observations
from ranvier.estimators.preference.items import Items
from ranvier.estimators.tabular.fitted import Fitted
from ranvier.nn.network import Network
from ranvier.training.blas import one_thread

_ROWS_AT_ONCE = 4096


def members_scatter(networks: Sequence[Network], inputs: Array) -> Array:
    """Rows whose inner products are the covariances of the items' scores over the networks."""
    scores = np.hstack([network.predict(inputs) for network in networks]).astype(np.float64)
    scatter: Array = (scores - scores.mean(axis=1, keepdims=True)) / np.sqrt(max(len(networks) - 1, 1))
    return scatter


class Uncertainty:
    """The additive utility's posterior, the networks' disagreement, and the prior for values never compared."""

    def __init__(
        self, fitted: Fitted, items: Items, observations: Observations, additive: Additive,
        shares: tuple[float, float], seed: int,
    ) -> None:  # fmt: skip
        self._reading, self._encoding, self._members = fitted.reading, fitted.encoding, fitted.networks[1:]
        self._items, self._shares, self._priors = items, shares, additive.variances[:, 1]
        inputs = self._inputs(items)
        rows, basis, sample = AnsweredItems.of(self._encoding, inputs, observations, seed)
        with one_thread():
            self._posterior = posterior_about(basis, sample, basis.features @ additive.weights, additive.variances)
        self._mean_features = basis.features.mean(axis=0)[None]
        self._mean_scatter = members_scatter(self._members, inputs[rows]).mean(axis=0) if self._members else 0

    def variances(self, table: Table, others: Table | None = None) -> Floats:
        """Of each item's lead over its row of `others`, or else over the mean compared item. One row is repeated."""
        sides = [self._items.read(each, Remarks()) for each in (table, others) if each is not None]
        count = max(map(len, sides))
        variances = np.empty(count)
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
            variances[rows] = self._of_leads(*(side.take(rows % len(side)) for side in sides))
        return variances

    def of_values(self, items: Items, column: int) -> Floats:
        """The variances of one column's term in the additive utility, less its mean over the compared items."""
        basis = Basis(self._encoding, self._inputs(items))
        is_own = basis.columns == column
        return self._additive(basis.features * is_own, self._mean_features * is_own)

    def _of_leads(self, first: Items, second: Items | None = None) -> Floats:
        inputs = self._inputs(first)
        features, unknown = Basis(self._encoding, inputs).features, self._is_unknown(first, inputs)
        scatter = members_scatter(self._members, inputs) if self._members else np.zeros((len(first), 1))
        if second is None:
            variances, scatter = self._additive(features, self._mean_features), scatter - self._mean_scatter
        else:
            inputs = self._inputs(second)
            variances = self._additive(features - Basis(self._encoding, inputs).features, 0 * self._mean_features)
            scatter = scatter - members_scatter(self._members, inputs) if self._members else scatter
            differs = np.column_stack([first.values[name] != second.values[name] for name in first.values])
            unknown = (unknown + self._is_unknown(second, inputs)) * differs
        total: Floats = variances + unknown @ self._priors + self._shares[1] ** 2 * np.vecdot(scatter, scatter)
        return total

    def _additive(self, features: Any, centre: Array) -> Floats:
        rows, shift = self._posterior.whitened(features), self._posterior.whitened(centre)[0]
        if sparse.issparse(rows):
            squares = (rows * rows).sum(axis=1) - 2 * rows @ shift + shift @ shift
        else:
            squares = np.vecdot(rows - shift, rows - shift)
        variances: Floats = self._shares[0] ** 2 * np.maximum(squares, 0)
        return variances

    def _inputs(self, items: Items) -> Array:
        inputs: Array = self._encoding.apply(self._reading.read(items.table(), remarks=Remarks()))
        return inputs

    def _is_unknown(self, items: Items, inputs: Array) -> Array:
        """1 for each cell that has no weight: a new category, or a new value in a column that has been constant."""
        unknown = np.zeros((len(items), len(items.values)))
        for column, (name, values) in enumerate(items.values.items()):
            if (places := self._encoding.inputs_of.get(column)) is None:
                usual = self._items.values[name][0]
                unknown[:, column] = (values != usual) & (values == values)
            elif values.dtype == object:
                unknown[:, column] = (inputs[:, places[0]] < 0) & (values != "")
        return unknown
