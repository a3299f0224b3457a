"""Rewrites that make an ensemble's graph quicker to predict with. They change its values by rounding at most."""

from collections.abc import Hashable
from dataclasses import replace

from ranvier.ir import ops
from ranvier.ir.expr import Expr, variable
from ranvier.ir.formula import Formula
from ranvier.ir.graph import SINGLE, Concatenate, Elementwise, Encode, Node, Take, topological
from ranvier.nn.activations import GELU

#: A minimax fit of Φ(-x) ** (-1 / 8), from the highest power down. It gives x Φ(-x) to within 6e-8 min(x, 1).
_TAIL = (
    2.9469936180248624e-06, -1.5079758668434806e-05, 9.024057362694293e-05, 0.00016367928765248507,
    0.0010089275892823935, 0.009415845386683941, 0.048825137317180634, 0.10876136273145676, 1.0905077457427979,
)  # fmt: skip


def quick_gelu(z: Expr) -> Expr:
    """z Φ(z) = max(z, 0) - |z| Φ(-|z|), to float32's precision, in half the operations that erf takes.

    The form of the tail is that of Abramowitz and Stegun's 7.1.28.
    """
    size = abs(z)
    root = _TAIL[0] * size + _TAIL[1]
    for coefficient in _TAIL[2:]:
        root = root * size + coefficient
    for _ in range(3):
        root = root * root
    return ops.maximum(z, 0) - size / root


_GELU, _QUICK_GELU = (Formula.of(formula(variable("x0"))) for formula in (GELU().formula, quick_gelu))


def for_prediction(output: Node) -> Node:
    """The same output, with `quick_gelu`, and with the members' equal slices and look-ups of their inputs made once."""
    new: dict[Node, Node] = {}
    distinct: dict[Hashable, Node] = {}
    for node in topological([output]):
        operands = tuple(map(new.__getitem__, node.operands))
        if isinstance(node, Elementwise) and node.dtype == SINGLE and node.formula == _GELU:
            new[node] = replace(node, operands=operands, formula=_QUICK_GELU)
        else:
            own = node if operands == node.operands else replace(node, operands=operands)
            new[node] = distinct.setdefault(_identity(own), own)
    return new[output]


def _identity(node: Node) -> Hashable:
    """What equal nodes share. Those that hold weights are never equal."""
    match node:
        case Take():
            return Take, node.operands, node.dtype, node.columns.tobytes()
        case Encode():
            return Encode, node.operands, node.sizes, node.ordered
        case Concatenate():
            return Concatenate, node.operands, node.dtype
    return node
