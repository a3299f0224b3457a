"""Ranking losses. Their formulas see a query as one row, with an item's score in each column.

A formula of one item is summed over the query's items. One that also reads `other(...)` is summed over the pairs with
different targets, with the more relevant item as "this" one and the less relevant as the other.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, final, get_args

from ranvier.arguments import check_count
from ranvier.ir import ops
from ranvier.ir.expr import Expr, Operand, variable
from ranvier.ir.formula import Formula, traced_once
from ranvier.nn.activations import Activation
from ranvier.nn.losses import Loss

Gain = Literal["exponential", "linear"]

#: An item's index in its query, from 0, when that is sorted by label with the best first.
PLACE = variable("place")
#: The value of `RankingLoss.standing` for an item.
STANDING = variable("standing")


def other(value: Expr) -> Expr:
    """The same value, for the other item of a pair."""
    formula = Formula.of(value)
    return formula.substitute(**{name: variable(f"other_{name}") for name in formula.variables})[0]


@dataclass(frozen=True)
class RankingLoss(Loss):
    """A loss of a whole query. `formula` gets an item's score and its target."""

    #: How labels become targets: as their rank among the distinct labels ("grade"), or as their gain over
    #: the query's total gain ("share") or over its best DCG ("ndcg").
    target: ClassVar[Literal["grade", "share", "ndcg"]] = "grade"

    def standing(self, score: Expr) -> Operand:
        """A statistic of an item within its query, such as its rank's discount, that is constant to derivatives.

        In this formula, `row_sum` adds over all the `other` items.
        """
        return 0

    @traced_once
    def of_scores(self, activation: Activation) -> Formula:
        score = activation.formula(variable("z"))
        formula = Formula.checked(self.formula(score, variable("target")), self.standing(score))
        if not formula.is_elementwise:
            raise ValueError("Queries differ in length, so a ranking loss cannot index one.")
        return formula

    def target_width(self, outputs: int) -> int:
        return 1


@final
class RankNet(RankingLoss):
    """The log loss of each pair's order, summed over a query's pairs (Burges et al., 2005). Named "ranknet".

    Examples
    --------
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0]), rv.RankNet())
    >>> round(trainer.evaluate([[1.0], [2.0]], [0, 1], qid=[7, 7]), 4)
    0.6931
    """

    def formula(self, output: Expr, target: Expr) -> Expr:
        return _pairwise_log_loss(output)


@final
@dataclass(frozen=True)
class LambdaRank(RankingLoss):
    """RankNet, with each pair weighted by the change in NDCG@k if its two items were swapped. Named "lambdarank".

    Parameters
    ----------
    k : int, optional
        How many top positions count. By default all do.
    gain : {"exponential", "linear"}, default="exponential"
        What a label is worth: 2^label − 1, or the label itself.

    Examples
    --------
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0]), rv.LambdaRank(k=10))
    >>> round(trainer.evaluate([[1.0], [2.0]], [0, 1], qid=[7, 7]), 4)
    0.2558
    """

    k: int | None = None
    gain: Gain = "exponential"
    target = "ndcg"

    def __post_init__(self) -> None:
        check_gain(self.gain)
        if self.k is not None:
            check_count("k", self.k)

    def standing(self, score: Expr) -> Operand:
        # The item's DCG discount. Without breaking ties, equal scores would give every pair a weight of zero.
        is_above = (other(score) > score) | ((other(score) == score) & (other(PLACE) > PLACE))
        rank = ops.row_sum(is_above)
        return ops.where(rank < (self.k or math.inf), math.log(2) / ops.log(rank + 2), 0)

    def formula(self, output: Expr, target: Expr) -> Expr:
        return (target - other(target)) * abs(STANDING - other(STANDING)) * _pairwise_log_loss(output)


@final
@dataclass(frozen=True)
class Listwise(RankingLoss):
    """Cross-entropy between the softmax of a query's scores and each item's share of its gain. Named "listwise".

    Parameters
    ----------
    gain : {"exponential", "linear"}, default="exponential"
        What a label is worth: 2^label − 1, or the label itself.

    Examples
    --------
    >>> trainer = rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0]), rv.Listwise())
    >>> round(trainer.evaluate([[1.0], [2.0]], [0, 1], qid=[7, 7]), 4)
    0.6931
    """

    gain: Gain = "exponential"
    target = "share"

    def __post_init__(self) -> None:
        check_gain(self.gain)

    def formula(self, output: Expr, target: Expr) -> Expr:
        return -target * ops.log_softmax(output)


def _pairwise_log_loss(score: Expr) -> Expr:
    return ops.softplus(other(score) - score)


def check_gain(gain: object) -> None:
    if gain not in get_args(Gain):
        raise ValueError(f"gain must be 'exponential' or 'linear', not {gain!r}.")


NAMED: dict[str, RankingLoss] = {"ranknet": RankNet(), "lambdarank": LambdaRank(), "listwise": Listwise()}
