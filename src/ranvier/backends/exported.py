"""A model as the C and ONNX back ends read it: a graph of constants, and what its inputs and outputs mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.ir import building, ops
from ranvier.ir.expr import lift
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Bucketize, Constant, Elementwise, Encode, Input, MatMul, Node, replaced, topological


@dataclass(frozen=True)
class Field:
    """One column of the raw inputs. `kind` is "number", "date", "category" or "ignored"."""

    name: str
    kind: str = "number"
    #: For each spelling of a category.
    codes: Mapping[str, int] = field(default_factory=dict)
    #: The numbers that stand for a missing one, each with a tolerance.
    no_data_codes: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class ExportedModel:
    title: str
    fields: Sequence[Field]
    #: A category comes as its code, and a missing number as NaN.
    inputs: Input
    #: The predicted values, or a classifier's probabilities.
    outputs: Node
    #: A classifier predicts the label whose score is largest. With labels and no scores it is multilabel, and predicts
    #: 1 for each probability above one half.
    labels: list[Any] = field(default_factory=list)
    scores: Node | None = None
    #: Whether the model's `predict` gives a vector, with one value for each row.
    is_flat: bool = False
    #: Whether users hold the inputs as separate columns, and not as one matrix.
    by_column: bool = False

    @property
    def no_data_codes(self) -> list[Array]:
        """As many arrays as any field has codes. Each has a row of codes and one of tolerances, or NaN for none."""
        codes = zip_longest(*(each.no_data_codes for each in self.fields), fillvalue=(np.nan, np.nan))
        return [np.transpose(pairs) for pairs in codes]

    def with_codes_as_nan(self) -> "ExportedModel":
        """The same model, which first makes NaN of its no-data codes. Integer code has no NaN, and does without."""
        row: Node = self.inputs
        for pair in self.no_data_codes:
            constants = (building.constant(values, row.dtype) for values in pair)
            row = building.formula_of(
                lambda x, code, most: ops.where(abs(x - code) <= most, np.nan, x), row, *constants
            )
        if row is self.inputs:
            return self
        roots = replaced([node for node in (self.outputs, self.scores) if node], {self.inputs: row})
        return replace(self, outputs=roots[0], scores=self.scores and roots[-1])

    def lowered(self) -> "ExportedModel":
        """The same model, in which the only encodings are one-hot ones that a product reads."""
        roots = [building.per_example(node) for node in (self.outputs, self.scores) if node]
        new: dict[Node, Node] = {}
        for node in topological(roots):
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = _lowered(replace(node, operands=operands) if operands else node)
        roots = [new[root] for root in roots]
        while bins := next((node for node in topological(roots) if isinstance(node, Bucketize)), None):
            roots = replaced(roots, {bins: building.expanded(bins)})
        return replace(self, outputs=roots[0], scores=self.scores and roots[-1])


def sources(node: Node) -> Sequence[Node]:
    """The nodes that exported code reads for a node. Fixed weights are tables, and one-hot vectors are not formed."""
    if isinstance(node, MatMul):
        left, weights, *addend = node.operands
        learned = [] if isinstance(weights, Constant) else [weights]
        return [left.operands[0] if isinstance(left, Encode) else left, *learned, *addend]
    return node.operands


def weights_of(node: MatMul) -> Array:
    """The matrix that a product's left operand is multiplied by."""
    weights, rows = node.operands[1], node.weight_rows
    assert isinstance(weights, Constant)
    return weights.values[rows.start : rows.stop].T if node.is_transposed else weights.values[rows.start : rows.stop]


def with_constants(node: Elementwise, derivatives: bool = True) -> Formula:
    """A node's formula with the values of its constant operands written in."""
    named = zip(building.names(len(node.operands)), node.operands, strict=True)
    known = {
        name: lift(x.values[0] if x.width > 1 else x.values.item()) for name, x in named if isinstance(x, Constant)
    }
    return Formula.of(*node.formula.substitute(**known), derivatives=derivatives)


def _lowered(node: Node) -> Node:
    if isinstance(node, MatMul) and isinstance(table := node.operands[0], Encode) and any(table.ordered):
        return _without_ordered_tables(node, table)
    return _by_kind(node) if isinstance(node, Elementwise) else node


def _without_ordered_tables(node: MatMul, table: Encode) -> Node:
    """Ordered positions become ramps, straight from the values where they came from bins."""
    sizes, ordered = np.array(table.sizes), np.array(table.ordered)
    total = node.operands[2] if len(node.operands) > 2 else None
    for is_ordered in np.unique(ordered)[::-1]:
        columns = ordered == is_ordered
        positions = building.take(table.operands[0], np.flatnonzero(columns))
        left = building.encode(positions, sizes[columns].tolist(), ordered[columns].tolist())
        assert isinstance(left, Encode)
        if is_ordered:
            bins = next((x for x in (positions, *positions.operands[:1]) if isinstance(x, Bucketize)), None)
            is_whole = np.array_equal(getattr(positions, "columns", range(positions.width)), range(positions.width))
            is_direct = bins and is_whole and [len(edges) - 1 for edges in bins.edges] == list(left.sizes)
            left = building.ramps(bins) if bins and is_direct else building.expanded(left)
        total = building.matmul(left, building.constant(weights_of(node)[columns.repeat(sizes)], node.dtype), total)
    assert total is not None
    return total


def _by_kind(node: Elementwise) -> Node:
    """Where a table of constants picks each unit's formula, each unit computes its own only."""
    if node.formula.nodes[node.formula.results[0]].op != "where" or node.formula.has_reductions or node.width == 1:
        return node
    formula = with_constants(node)
    args = formula.nodes[formula.results[0]].args
    test = formula.nodes[args[0]]
    sides = [formula.nodes[arg] for arg in test.args]
    if test.op != "less" or [side.op for side in sides] != ["constant", "per_unit"]:
        return node
    is_chosen, parts, places = np.array(sides[1].value) > sides[0].value, [], []
    for result, units in zip(args[1:], map(np.flatnonzero, (is_chosen, ~is_chosen)), strict=True):
        if len(units):
            cut = (
                x._replace(value=tuple(np.take(x.value, units).tolist())) if x.op == "per_unit" else x
                for x in formula.nodes
            )
            own = Formula.of(*Formula(tuple(cut), (result,)).substitute())
            operands = [x if x.width == 1 else building.take(x, units) for x in node.operands]
            parts.append(_lowered(building.elementwise(own, operands, width=len(units), dtype=node.dtype)))
            places.append(units)
    return building.take(building.concatenate(parts), np.argsort(np.concatenate(places)))
