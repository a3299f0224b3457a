"""The formulas that take a parameter's summed gradient to its new value, or to its share of the gradient's norm."""

from functools import lru_cache
from typing import NamedTuple

from ranvier.compiler.method import Update, masked, mean_gradient, soundness
from ranvier.ir import ops
from ranvier.ir.expr import Expr, Operand, variable
from ranvier.ir.formula import Formula


class UpdateTraits(NamedTuple):
    """What sets the update of one parameter apart."""

    #: Its summed gradient, over x0, x1 and so on.
    chain: Formula
    is_penalised: bool
    is_masked: bool
    #: The variable of `chain` that is the parameter itself, and the one that is the product `source * delta`.
    own: str = ""
    outer: str = ""
    #: The number of stored sums to set to zero.
    clears: int = 0
    #: Whether the batch is one row of weight 1, so that its sum is its mean.
    is_mean: bool = False


def _mean_gradient(traits: UpdateTraits) -> Expr:
    known = {traits.own: variable("value"), traits.outer: variable("source") * variable("delta")}
    (summed,) = traits.chain.substitute(**known)
    return mean_gradient(summed, variable("value"), traits.is_penalised, traits.is_masked, traits.is_mean)


@lru_cache(256)
def norm_formula(traits: UpdateTraits, is_per_unit: bool) -> Formula:
    gradient = _mean_gradient(traits if is_per_unit else traits._replace(own=""))
    return Formula.of(ops.row_sum(gradient * gradient) if is_per_unit else gradient * gradient, derivatives=False)


@lru_cache(256)
def update_formula(update: Update, traits: UpdateTraits, is_guarded: bool) -> Formula:
    """The results come in the order of the outputs in `Updates._apply_rule`."""
    old, new = [variable(name) for name in update.names], update.new_values(_mean_gradient(traits), traits.is_masked)
    results: list[Operand] = [*new, *(old if is_guarded else ()), *[0] * traits.clears]
    if traits.is_penalised:
        results.append(ops.row_sum(masked(old[0] * old[0], traits.is_masked)))
    if is_guarded:
        results.append(ops.row_sum(soundness(new)))
    return Formula.of(*results, derivatives=False)
