"""The user's own classes in a model file, each as a built-in one that holds its formula."""

from dataclasses import dataclass, field
from typing import Any, final

from ranvier.ir.expr import Expr, Operand
from ranvier.ir.formula import Formula
from ranvier.nn import activations, losses, optimizers
from ranvier.nn.ranking import RankingLoss
from ranvier.nn.schedules import Schedule


@final
@dataclass(frozen=True)
class TracedLoss(losses.Loss):
    """Stands for the user's own subclass of `Loss`."""

    traced: Formula = field(repr=False)
    name: str
    #: The activation that the loss is fused with, by name.
    fused_with: str | None
    target_range: tuple[float, float]

    def __post_init__(self) -> None:
        link = self.fused_with and type(activations.get(self.fused_with))
        vars(self).update(link=link, targets=self.target_range)

    @property
    def as_formula(self) -> Formula:
        return self.traced

    def formula(self, output: Expr, target: Expr) -> Expr:
        return self.traced.substitute(output=output, target=target)[0]


@final
@dataclass(frozen=True)
class TracedSchedule(Schedule):
    """Stands for the user's own subclass of `Schedule`."""

    traced: Formula = field(repr=False)
    name: str

    def factor(self, epoch: Expr, step: Expr) -> Operand:
        return self.traced.substitute(epoch=epoch, step=step)[0]


@final
@dataclass(frozen=True)
class TracedOptimizer(optimizers.Optimizer):
    """Stands for the user's own subclass of `Optimizer`."""

    rule: optimizers.Rule = field(repr=False)
    name: str
    whole_set: bool

    def __post_init__(self) -> None:
        vars(self).update(learning_rate=self.rule.learning_rate, needs_whole_set=self.whole_set)

    @property
    def initial_state(self) -> tuple[float, ...]:
        return self.rule.state

    def update(self, p: optimizers.Parameter) -> optimizers.Updated:
        return self.rule.update(p)


def traced(value: object, place: str) -> object:
    """A built-in object that computes what an instance of the user's own class does."""
    name = type(value).__name__
    match value:
        case activations.Activation():
            return activations.get(value)
        case losses.Loss() if not isinstance(value, RankingLoss):
            links = {type(activation): name for name, activation in activations.NAMED.items()}
            low, high = value.targets
            return TracedLoss(value.as_formula, name, None if value.link is None else links[value.link], (low, high))
        case optimizers.Optimizer():
            rule = optimizers.Rule(value.as_formula, value.learning_rate, tuple(value.initial_state))
            return TracedOptimizer(rule, name, value.needs_whole_set)
        case Schedule() if not value.follows_loss:
            return TracedSchedule(value.as_formula, name)
        case Schedule():
            raise TypeError(
                f"{place} is a {name}, whose after_epoch is Python code, and a model file holds none. "
                "Save the network alone, or set another schedule first."
            )
    advice = " Give the labels as text, with y.astype(str), and fit again." if ".classes" in place else ""
    raise TypeError(f"{place} is a {name}, which a model file cannot hold.{advice}")


def check_traced(owner: Any) -> None:
    """Refuse a formula that reads what its owner will not give it."""
    graph: Formula = owner.traced
    count, has_units = 1, isinstance(owner, activations.Activation | losses.Loss)
    if isinstance(owner, optimizers.Rule):
        count += len(owner.state)
        known = {*optimizers.Parameter._fields, *(f"state{slot}" for slot in range(count - 1))} - {"state"}
    elif has_units:
        known = {"output", "target", "inputs"} if isinstance(owner, losses.Loss) else {"z"}
    else:
        known = {"epoch", "step"}
    if unknown := set(graph.variables) - known:
        raise ValueError(f"The formula of a {type(owner).__name__} reads {min(unknown)!r:.40}, which is unknown.")
    spans_units = not graph.is_elementwise or any(node.op == "per_unit" for node in graph.nodes)
    if len(graph.results) != count or (spans_units and not has_units):
        raise ValueError(f"The formula of a {type(owner).__name__} does not have the right shape.")
