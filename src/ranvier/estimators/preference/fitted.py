"""A fitted `PreferenceModel`: its utility, and all that it needs to go on learning."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.preference.additive import Additive
from ranvier.estimators.preference.comparisons import Comparisons, Observations
from ranvier.estimators.preference.items import Items
from ranvier.estimators.preference.part_worths import PartWorths
from ranvier.estimators.preference.rankings import Rankings
from ranvier.estimators.preference.uncertainty import Uncertainty
from ranvier.estimators.tabular.fitted import Fitted


@dataclass(frozen=True, eq=False)
class Answers(Immutable):
    """Every answer so far, and where learning from them stands. The positions refer to `items`."""

    items: Items
    pairs: Array
    outcomes: Floats
    weights: Floats
    additive_weights: Floats
    prior_variances: Floats
    seed: int
    #: The factors of the additive utility and of the networks' mean.
    shares: tuple[float, float] = (1.0, 0.0)
    #: The number of comparisons when the networks were last tried.
    tried_at: int = 0
    rankings: Rankings = field(default_factory=Rankings)

    def __post_init__(self) -> None:
        super().__post_init__()
        count, variances = self.weights.shape, (len(self.items.values), 2)
        positions = np.append(self.pairs, self.rankings.positions)
        is_whole = self.pairs.dtype.kind == "i" and bool(np.all((positions >= 0) & (positions < len(self.items))))
        if not is_whole or (self.pairs.shape, self.outcomes.shape, self.prior_variances.shape) != (
            (*count, 2),
            count,
            variances,
        ):
            raise ValueError("The comparisons do not fit the items.")

    @property
    def observations(self) -> Observations:
        return Observations(Comparisons(self.pairs, self.outcomes, self.weights), self.rankings)

    @cached_property
    def comparisons(self) -> Comparisons:
        """Those that were given, and then those that the rankings imply."""
        comparisons = self.observations.as_pairs()
        for part in comparisons:
            part.flags.writeable = False
        return comparisons


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPreference(Fitted):
    """The first of its networks is the additive utility."""

    answers: Answers
    #: Whether probabilities allow for the uncertainty of the utilities.
    is_moderated: bool = True

    @cached_property
    def uncertainty(self) -> Uncertainty:
        answers = self.answers
        additive = Additive(answers.additive_weights, answers.prior_variances)
        return Uncertainty(self, answers.items, answers.observations, additive, answers.shares, answers.seed)

    @cached_property
    def part_worths(self) -> PartWorths:
        return PartWorths(self, self.answers.items, lambda: self.uncertainty)
