"""The stage that runs a formula: every activation, loss and update rule goes through it."""

import operator
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ranvier.engine.buffers import Array, padded
from ranvier.engine.program import Argument, Span, Stage, Whole
from ranvier.engine.stages.randomness import NOISE_RANGE, scramble, unit_noise
from ranvier.engine.vector.builder import Builder
from ranvier.engine.vector.printer import Printer
from ranvier.engine.vector.values import INT32, Matrix, Value
from ranvier.formulas.graph import Graph, Node
from ranvier.formulas.numeric import REDUCTIONS


class Extent(IntEnum):
    """How many values an operand has: one (a cell), one for each row (a column), or one for each unit."""

    CELL = 0
    ROW = 1
    UNIT = 2

    @classmethod
    def of(cls, array: Array) -> "Extent":
        # Rows of units are padded, so even those of a single unit are longer than 1.
        return cls.UNIT if array.shape[-1] > 1 else cls.ROW if array.ndim > 1 else cls.CELL


class Noise(NamedTuple):
    """What the variable `noise` depends on, besides the unit and the row's place in the block."""

    seed: int
    step: Array
    #: The cell that counts the batch's rows before this block.
    rows_before: Array


class _Variant(NamedTuple):
    template: Graph
    inputs: tuple[tuple[str, Extent], ...]
    outputs: tuple[Extent, ...]


class Apply(Stage):
    """Store each result of `graph` in its output, for `width` units of each row. An output may be an input.

    The padding of an output is left at zero, and that of an input is ignored. The graph's constants are
    passed at run time, so formulas that differ only in them share their code.
    """

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Array], outputs: Sequence[Array], width: int = 1,
        noise: Noise | None = None,
    ) -> None:  # fmt: skip
        template, constants, tables = _lift_constants(graph)
        dtype = outputs[0].dtype
        used = {name: inputs[name] for name in graph.variables if name != "noise"}
        for name, values in tables.items():
            used[name] = np.zeros(padded(width, dtype), dtype)
            used[name][:width] = values
        extents = tuple((name, Extent.of(array)) for name, array in used.items())
        self._variant = _Variant(template, extents, tuple(map(Extent.of, outputs)))
        with np.errstate(over="ignore"):
            self._arguments: dict[str, Argument] = {
                "width": width,
                "constants": Whole(constants.astype(dtype)),
            }
        self._arguments |= used | {f"out{index}": array for index, array in enumerate(outputs)}
        if noise is not None:
            self._arguments |= {f"noise_{name}": value for name, value in noise._asdict().items()}

    @property
    def variant(self) -> _Variant:
        return self._variant

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self._arguments

    @staticmethod
    def compute(span: Span[int], *, variant: _Variant, width: int, constants: Array, **arrays: Any) -> None:
        values = {name: arrays[name][..., :width].astype(constants.dtype) for name, _ in variant.inputs}
        values["shape"] = np.broadcast_to(constants.dtype.type(0), (span.size, width))
        if "noise_seed" in arrays:
            rows = (arrays["noise_rows_before"] + span.first + np.arange(span.size)).astype(np.uint64)
            keys = scramble(scramble(arrays["noise_seed"], arrays["noise_step"].astype(np.uint64)), rows)
            bits = unit_noise(keys.astype(np.uint32)[:, None], np.arange(width, dtype=np.uint32))
            values["noise"] = bits.astype(constants.dtype) / NOISE_RANGE
        nodes = (
            Node("constant", (), constants[n.value]) if _is_lifted(n) else n for n in variant.template.nodes
        )
        for index, result in enumerate(variant.template._replace(nodes=tuple(nodes)).evaluate(values)):
            out = arrays[f"out{index}"][..., :width]
            out[...] = result[:, : out.shape[-1]].reshape(out.shape)

    @staticmethod
    def emit(
        code: Builder,
        span: Span[Value],
        *,
        variant: _Variant,
        width: Value,
        constants: Matrix,
        **operands: Any,
    ) -> None:
        graph, nodes = variant.template, variant.template.nodes
        extents, rounds = _classify(variant)
        outputs = [
            (result, operands[f"out{index}"], variant.outputs[index])
            for index, result in enumerate(graph.results)
        ]
        unit_outputs = [(result, out) for result, out, extent in outputs if extent == Extent.UNIT]
        reductions = [index for index, node in enumerate(nodes) if node.op in REDUCTIONS]
        last_round = max(
            [rounds[i] - 1 for i in reductions] + [rounds[i] for i, _ in unit_outputs], default=-1
        )
        whole_vectors = width & -code.lanes
        in_tail = code.lane_numbers(code.real) < (width - whole_vectors).to(code.real).broadcast()

        def leaves(extent: Extent) -> list[tuple[int, Node]]:
            return [
                (index, node)
                for index, node in enumerate(nodes)
                if not node.args and extents[index] == extent
            ]

        def known_by(extent: Extent, round: int) -> list[int]:
            return [
                index for index in range(len(nodes)) if extents[index] == extent and rounds[index] <= round
            ]

        per_call = Printer(graph)
        for index, node in leaves(Extent.CELL):
            if node.op == "variable":
                per_call.known[index] = operands[node.value].scalar.to(code.real).broadcast()
            else:
                per_call.known[index] = (
                    constants.first[node.value[0]].broadcast() if _is_lifted(node) else code.splat(node.value)
                )
        per_call.emit(known_by(Extent.CELL, 0))
        if "noise_seed" in operands:
            step_key = scramble(operands["noise_seed"], operands["noise_step"].scalar)
            first_row = operands["noise_rows_before"].scalar + span.first

        with code.loop(0, span.size) as row:
            per_row = per_call.nested()
            for index, node in leaves(Extent.ROW):
                per_row.known[index] = operands[node.value].row(row)[0].to(code.real).broadcast()
            if "noise_seed" in operands:
                row_key = scramble(step_key, first_row + row).to(INT32).broadcast()

            def load(name: str, column: Value) -> Value:
                if name != "noise":
                    return operands[name].row(row).vector(column)  # type: ignore[no-any-return]
                bits: Value = unit_noise(row_key, column.to(INT32).broadcast() + code.lane_numbers(INT32))
                return bits.to(code.real) * (1 / NOISE_RANGE)

            # Each round goes along the row once, and completes the reductions that the next one needs.
            for round in range(last_round + 1):
                per_row.emit(known_by(Extent.ROW, round))
                due = {
                    index: _REDUCERS[nodes[index].op] for index in reductions if rounds[index] == round + 1
                }
                totals = {index: code.variable(code.splat(neutral)) for index, (_, neutral) in due.items()}
                stored = unit_outputs if round == last_round else []
                for is_tail in (False, True):
                    with code.loop(
                        whole_vectors if is_tail else 0, width if is_tail else whole_vectors, code.lanes
                    ) as column:
                        per_unit = per_row.nested()
                        per_unit.known.update(
                            (index, load(node.value, column)) for index, node in leaves(Extent.UNIT)
                        )
                        per_unit.emit(
                            [nodes[index].args[0] for index in due] + [result for result, _ in stored]
                        )
                        for index, (combine, neutral) in due.items():
                            term = per_unit.known[nodes[index].args[0]]
                            totals[index].value = combine(
                                totals[index].value, in_tail.choose(term, neutral) if is_tail else term
                            )
                        for result, out in stored:
                            value = per_unit.known[result]
                            out.row(row)[column] = in_tail.choose(value, 0) if is_tail else value
                for index, (combine, _) in due.items():
                    per_row.known[index] = code.across(totals[index].value, combine)
            for result, out, extent in outputs:
                if extent != Extent.UNIT:
                    out.row(row)[0] = per_row.emit([result])[0].lane(0).to(out.first.element)


def _largest(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_least(b))


_REDUCERS = {"row_sum": (operator.add, 0.0), "row_max": (_largest, -np.inf)}


def _classify(variant: _Variant) -> tuple[list[Extent], list[int]]:
    """Each node's extent, and how many rounds along the row must come before it."""
    inputs = dict(variant.inputs)
    extents: list[Extent] = []
    rounds: list[int] = []
    for op, args, value in variant.template.nodes:
        extent = inputs.get(value, Extent.UNIT) if op == "variable" else Extent.CELL
        extents.append(Extent.ROW if op in REDUCTIONS else max([extent, *(extents[arg] for arg in args)]))
        rounds.append(max((rounds[arg] for arg in args), default=0) + (op in REDUCTIONS))
    return extents, rounds


def _is_lifted(node: Node) -> bool:
    return node.op == "constant" and isinstance(node.value, tuple)


@lru_cache(1024)
def _lift_constants(graph: Graph) -> tuple[Graph, Array, dict[str, tuple[float, ...]]]:
    """The graph with each constant but 0 and 1 replaced by `(its position,)`; those; and per-unit tables."""
    nodes, constants, tables = [], list[float](), dict[str, tuple[float, ...]]()
    for node in graph.nodes:
        if node.op == "per_unit":
            nodes.append(Node("variable", value=f"table{len(tables)}"))
            tables[nodes[-1].value] = node.value
        elif node.op == "constant" and node.value not in (0, 1):
            nodes.append(Node("constant", value=(len(constants),)))
            constants.append(node.value)
        else:
            nodes.append(node)
    return graph._replace(nodes=tuple(nodes)), np.array(constants), tables
