"""Which parameters are updated together, and what their gradients are made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ranvier.arrays import Array
from ranvier.compiler.kernels import MatMulKernel
from ranvier.compiler.weights import RightOperand
from ranvier.ir.building import IDENTITY
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Elementwise, Node, OuterSum, Param, Term


class DenseTerm(NamedTuple):
    """A term of a gradient, cut to a segment: `left.T @ right` over the rows of a block."""

    left: Array
    right: Array
    kind: type[MatMulKernel] = MatMulKernel


@dataclass(eq=False)
class GradientSum:
    """An `OuterSum`'s part of a segment."""

    width: int
    dense: list[DenseTerm]
    sparse: list[Term]
    #: What the update reads: the stored sum, or each thread's panel.
    values: Array
    #: The rows of the stored sum. It is zero between batches.
    stored: Array | None
    #: With pieces, each piece's share.
    shares: Array


@dataclass(eq=False)
class Segment:
    """Rows of some parameters whose gradients depend on each other, such as weights and their scales."""

    parameters: list[Param]
    rows: range
    #: The rows as they are stored, which for a transposed column is one.
    stored_rows: range
    sums: dict[Node, GradientSum]
    operands: list[RightOperand]
    #: If it is lazy: the rows that the batch touched, and the scalar that counts them.
    touched: tuple[Array, Array] | None = None
    #: If it is lazy: its rows' terms of each sum over the parameters.
    columns: list[tuple[str, Array]] = field(default_factory=list)


def factor_nodes(gradients: Mapping[Param, Node]) -> list[Node]:
    """The nodes that the block must compute for these gradients."""
    sums = dict.fromkeys(node for gradient in gradients.values() for node in chain_of(gradient)[1])
    return [x for node in sums if isinstance(node, OuterSum) for x in node.operands if x.rows is None]


def chain_of(gradient: Node) -> tuple[Formula, tuple[Node, ...]]:
    return (gradient.formula, gradient.operands) if isinstance(gradient, Elementwise) else (IDENTITY, (gradient,))


def leaves_of(node: Node) -> set[Node]:
    return set(node.operands or [node])


def groups_of(gradients: Mapping[Param, Node]) -> list[list[Param]]:
    """The parameters, joined wherever their gradients share a sum or one reads another parameter that learns."""
    group_of: dict[Node, list[Node]] = {}
    for parameter, gradient in gradients.items():
        members = [parameter, *(x for x in chain_of(gradient)[1] if isinstance(x, OuterSum) or x in gradients)]
        joined = list(dict.fromkeys(each for member in members for each in group_of.get(member, [member])))
        group_of |= dict.fromkeys(joined, joined)
    groups = {id(group_of[parameter]): group_of[parameter] for parameter in gradients}
    return [[node for node in group if isinstance(node, Param)] for group in groups.values()]
