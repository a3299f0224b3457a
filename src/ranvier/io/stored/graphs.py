"""Formulas in a model file: graphs over the closed set of operations."""

from typing import Any

from ranvier.ir.formula import MAX_INSTRUCTIONS, MAX_OPERATIONS, Formula, Instruction
from ranvier.ir.primitives import ARRAY_OPERATIONS, PRIMITIVES

_OPERANDS = {op: each.signature.index("-") for op, each in PRIMITIVES.items()}
_OPERANDS |= {op: count for op, count in ARRAY_OPERATIONS.items() if op != "take"}


def graph_state(graph: Formula) -> dict[str, Any]:
    nodes = tuple((op, *args) if args and value is None else (op, *args, value) for op, args, value in graph.nodes)
    return {"nodes": nodes, "results": graph.results}


def rebuild_graph(nodes: tuple[Any, ...], results: tuple[Any, ...]) -> Formula:
    if max(len(nodes), len(results)) > MAX_INSTRUCTIONS:
        raise ValueError(f"A formula has more than {MAX_OPERATIONS:,} operations.")
    if not results or not _are_positions(results, len(nodes)):
        raise ValueError("A formula's results are not among its operations.")
    graph = Formula(tuple(_node(node, index) for index, node in enumerate(nodes)), tuple(results))
    # Building it again gives every operand the kind that its operation expects.
    return Formula.checked(*graph.substitute())


def _node(data: Any, index: int) -> Instruction:
    match data:
        case ("variable", str(name)):
            return Instruction("variable", value=name)
        case ("constant", float(number)):
            return Instruction("constant", value=number)
        case ("per_unit", tuple(numbers)) if set(map(type, numbers)) == {float}:
            return Instruction("per_unit", value=numbers)
        case ("take", row, (int() | None, int() | None, int() | None) as bounds) if bounds[2] != 0:
            if _are_positions([row], index):
                return Instruction("take", (row,), tuple(bounds))
        case (str(op), *args) if len(args) == _OPERANDS.get(op):
            if _are_positions(args, index):
                return Instruction(op, tuple(args))
    raise ValueError(f"Step {index} of a formula is not a known operation on earlier steps.")


def _are_positions(values: Any, end: int) -> bool:
    return all(type(value) is int and 0 <= value < end for value in values)
