"""Graphs for the derivatives of a network's outputs by its inputs.

A Jacobian or a Hessian is worked out one direction at a time: each row is repeated for each of its `directions`, which
the graph reads in place of targets.
"""

import numpy as np

from ranvier.arrays import Array
from ranvier.ir import building
from ranvier.ir.derivatives import forward, reverse
from ranvier.ir.graph import Input, Node
from ranvier.nn.architecture import Architecture


def vjp(net: Architecture) -> list[Node]:
    return [_pulled_back(net, Input((), net.model.output.width, net.dtype, "targets"))]


def jacobian(net: Architecture) -> list[Node]:
    direction = Input((), 1, net.dtype, "targets")
    if _goes_forward(net):
        return forward([net.model.output], {net.inputs: building.one_hot(direction, net.inputs.width)})
    return [_pulled_back(net, building.one_hot(direction, net.model.output.width))]


def outputs_and_jacobian(net: Architecture) -> list[Node]:
    return [net.model.output, *jacobian(net)]


def jacobian_directions(net: Architecture) -> Array:
    return np.arange(min(net.inputs.width, net.model.output.width), dtype=np.int32)[:, None]


def as_jacobians(net: Architecture, derivatives: Array) -> Array:
    """What the `jacobian` graph gave, in the shape (rows, outputs, inputs)."""
    inputs, outputs = net.inputs.width, net.model.output.width
    if _goes_forward(net):
        return np.ascontiguousarray(derivatives.reshape(-1, inputs, outputs).swapaxes(1, 2))
    return derivatives.reshape(-1, outputs, inputs)


def hessian(net: Architecture) -> list[Node]:
    """Forward over reverse. Each direction is an output and an input, and gives one row of that output's Hessian."""
    direction = Input((), 2, net.dtype, "targets")
    gradient = _pulled_back(net, building.one_hot(building.take(direction, [0]), net.model.output.width))
    return forward([gradient], {net.inputs: building.one_hot(building.take(direction, [1]), net.inputs.width)})


def hessian_directions(net: Architecture) -> Array:
    return np.indices((net.model.output.width, net.inputs.width), np.int32).reshape(2, -1).T.copy()


def _pulled_back(net: Architecture, seed: Node) -> Node:
    found = reverse({net.model.output: seed}, [net.inputs])
    return found.get(net.inputs) or building.full(0, net.inputs.width, net.dtype)


def _goes_forward(net: Architecture) -> bool:
    """Forward mode takes a pass for each input, and reverse mode one for each output."""
    return net.inputs.width < net.model.output.width
