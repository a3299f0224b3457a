"""The answers that the additive utility is fitted to: all of them, or a weighted sample of very many pairs."""

from typing import NamedTuple, Self

import numpy as np

from ranvier.arrays import Array
from ranvier.data.encoding import Encoding
from ranvier.data.steps import Coded
from ranvier.estimators.preference.additive import Basis
from ranvier.estimators.preference.comparisons import Observations

#: The work grows with the distinct items. Beyond this many, more of them hardly move the few weights.
_MOST_ITEMS = 200_000
#: A sample keeps at least about this many of each category's comparisons.
_PER_CATEGORY = 1000


class AnsweredItems(NamedTuple):
    """`basis` and `observations` know only the items at `rows`, and number them in that order."""

    rows: Array
    basis: Basis
    observations: Observations

    @classmethod
    def of(cls, encoding: Encoding, inputs: Array, observations: Observations, seed: int) -> Self:
        comparisons = observations.comparisons
        pairs, weights = comparisons.pairs, comparisons.weights
        if len(inputs) <= _MOST_ITEMS or not len(pairs):
            return cls(np.arange(len(inputs)), Basis(encoding, inputs), observations)
        chances = _MOST_ITEMS / len(inputs) * weights / weights.mean()
        for place, step in enumerate(encoding.inputs):
            if isinstance(step, Coded):
                codes = inputs[:, place].astype(np.int64)[pairs] + 1
                chances = np.maximum(chances, _PER_CATEGORY / np.bincount(codes.ravel())[codes].min(axis=1))
        # Each comparison meets the same draw in every call, so the sample hardly changes as answers arrive.
        is_kept = np.random.default_rng(seed).random(len(pairs)) < chances
        sample = comparisons._replace(weights=weights / np.minimum(chances, 1)).take(is_kept)
        rows, observations = observations._replace(comparisons=sample).compacted(len(inputs))
        return cls(rows, Basis(encoding, inputs[rows]), observations)
