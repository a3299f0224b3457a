"""What each value of each column adds to the utility, and the range that the utility spans."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.data.remarks import Remarks
from ranvier.estimators.preference.items import Items
from ranvier.estimators.preference.uncertainty import Uncertainty
from ranvier.estimators.tabular.fitted import Fitted

_MOST_NUMBERS = 25
#: With interactions, a value's effect is a mean over this many compared items, or fewer if it has many rivals.
_BACKGROUND, _MOST_ROWS = 64, 100_000
#: The best and the worst item are sought from this many compared ones, and for this many rounds.
_STARTS, _ROUNDS = 10_000, 3


class PartWorths:
    """`uncertainty` gives the model's own, which is not worked out until it is needed."""

    def __init__(self, fitted: Fitted, items: Items, uncertainty: Callable[[], Uncertainty]) -> None:
        self._fitted, self._items, self._uncertainty = fitted, items, uncertainty
        self._is_additive = len(fitted.networks) == 1
        self._values = {name: _distinct(values) for name, values in items.values.items()}
        low, high = self._extreme(-1), self._extreme(1)
        #: The utility of the worst combination of values, and the best one's lead over it.
        self.range = low, high - low

    def table(self, scaled: bool) -> dict[str, Array]:
        parts, span = [], (self.range[1] or 1.0) if scaled else 1.0
        for column, (name, values) in enumerate(self._values.items()):
            if not len(values):
                continue
            count = 1 if self._is_additive else min(_BACKGROUND, 1 + _MOST_ROWS // len(values))
            utility = self._scores(self._varied(self._sample(count), name)).reshape(-1, len(values)).mean(axis=0)
            varied = self._varied(self._sample(1), name)
            std = np.sqrt(self._uncertainty().of_values(varied, column))
            utility -= utility.min() if scaled else utility.mean()
            given = varied.as_given()[name].astype(object)
            parts.append((np.full(len(values), name, object), given, utility / span, std / span))
        return dict(
            zip(("column", "value", "utility", "std"), map(np.concatenate, zip(*parts, strict=True)), strict=True)
        )

    def _extreme(self, sign: int) -> float:
        """Coordinate ascent from the best compared item, which is exact for an additive utility."""
        items = self._sample(1 if self._is_additive else _STARTS)
        scores = sign * self._scores(items)
        item, best = items.take(scores.argmax(0, keepdims=True)), scores.max()
        for name in [*self._values] * (1 if self._is_additive else _ROUNDS):
            scores = sign * self._scores(items := self._varied(item, name))
            if scores.max(initial=-np.inf) > best:
                item, best = items.take(scores.argmax(0, keepdims=True)), scores.max()
        return float(sign * best)

    def _sample(self, count: int) -> Items:
        return self._items.take(np.linspace(0, len(self._items) - 1, min(count, len(self._items))).astype(np.int64))

    def _varied(self, items: Items, name: str) -> Items:
        """Each item with each value of one column."""
        values = self._values[name]
        repeated = items.take(np.repeat(np.arange(len(items)), len(values)))
        return replace(repeated, values=repeated.values | {name: np.tile(values, len(items))})

    def _scores(self, items: Items) -> Floats:
        return self._fitted.values(items.table(), 1, remarks=Remarks())[:, 0]


def _distinct(values: Array) -> Array:
    if values.dtype == object:
        return np.array(sorted(set(values) - {""}), object)
    numbers = np.unique(values[np.isfinite(values)])
    return numbers[np.linspace(0, len(numbers) - 1, min(len(numbers), _MOST_NUMBERS)).round().astype(np.int64)]
