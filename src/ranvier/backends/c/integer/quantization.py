"""A model's graph as an integer program, with ranges taken from calibration rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.c.integer import fixed_point as fixed
from ranvier.backends.c.integer import products
from ranvier.backends.c.integer import program as ints
from ranvier.backends.c.integer.fixed_point import LONG, Fixed
from ranvier.backends.c.integer.formulas import fixed_formula
from ranvier.backends.c.integer.products import PRECISIONS, Precision
from ranvier.backends.c.integer.program import INT32_MAX, INT32_MIN, Int
from ranvier.backends.exported import ExportedModel, sources, weights_of, with_constants
from ranvier.backends.numpy.evaluation import Evaluation
from ranvier.ir import graph
from ranvier.ir.expr import in_order
from ranvier.ir.graph import Node

#: A probability of 1.
CERTAIN = 10_000
#: The fewest steps across the middle half of an input's values, and across an output's range.
_INPUT_STEPS, _OUTPUT_STEPS = 10_000, 30_000
#: Calibration keeps about this many values at most, over all nodes; and at least the first count of rows.
_MOST_VALUES, _ROWS = 20_000_000, (1_000, 20_000)


class Units(NamedTuple):
    """The integer for a value is `(value - offset) * scale`, rounded."""

    scale: Array
    offset: Array

    def integers(self, values: Array) -> Array:
        """As the header's own conversion gives them."""
        with np.errstate(over="ignore"):
            exact = np.clip((values - self.offset) * self.scale, -INT32_MAX, INT32_MAX)
        return np.where(np.isnan(exact), INT32_MIN, np.trunc(exact + np.copysign(0.5, exact))).astype(np.int32)

    def values(self, integers: Array) -> Array:
        return np.asarray(integers / self.scale + self.offset)


@dataclass(frozen=True)
class IntegerModel:
    dtype: str
    input_units: Units
    output_units: Units
    outputs: Int
    #: A classifier predicts the class whose score is largest.
    scores: Int | None
    #: Whether the outputs are on one scale, as those of a softmax are.
    are_alike: bool
    #: The calibration rows that were used, and the exact model's outputs and scores for them.
    rows: Array
    exact: list[Array]

    def run(self, x: Array) -> list[Array]:
        """The integer outputs, and any scores."""
        return ints.run([node for node in (self.outputs, self.scores) if node], x)


def quantize(model: ExportedModel, dtype: str, rows: Array, input_scale: Array | None) -> IntegerModel:
    """`model` has been lowered, and `rows` are its float64 inputs."""
    roots = [node for node in (model.outputs, model.scores) if node]
    order = in_order(roots, sources)
    with np.errstate(all="ignore"):
        units = _input_units(model, rows, input_scale)
        rows = _sample(
            rows, int(np.clip(_MOST_VALUES // sum(x.width for x in graph.topological(roots) if not x.rows), *_ROWS))
        )
        evaluate, known, hidden = Evaluation(len(rows), lambda _: rows), dict[Node, Fixed](), set[Node]()
        known[model.inputs] = _inputs(model, units, rows)
        for node in filter(lambda node: node is not model.inputs, order):
            if isinstance(node, graph.MatMul) or not hidden.isdisjoint(node.operands):
                hidden.add(node)
            values = evaluate([node])[0].astype(np.float64)
            try:
                known[node] = _node(node, known, values, PRECISIONS[dtype], node in hidden)
            except ValueError as error:
                raise ValueError(f"The model's {node!r} cannot be exported as {dtype}: {error}.") from None
        exact, last = [known[root].values for root in roots], known[model.outputs]
        if not np.isfinite(exact[0]).all():
            raise ValueError("The model's own outputs are not finite for some calibration rows. Leave those rows out.")
        are_alike = bool(model.labels) or (last.width > 1 and last.is_uniform)
        output_units, low, high = _output_units(last, bool(model.labels), are_alike)
        outputs = ints.spread(fixed.convert(last, 1 / output_units.scale, output_units.offset, low, high), last.width)
        scores = outputs if model.scores else None
        if model.scores not in (None, model.outputs):
            scores = ints.spread(fixed.pooled(known[roots[-1]]).q, roots[-1].width)
    return IntegerModel(dtype, units, output_units, outputs, scores, are_alike, rows, exact)


def _node(node: Node, known: dict[Node, Fixed], values: Array, precision: Precision, is_hidden: bool) -> Fixed:
    operands = [known[source] for source in sources(node)]
    rows = len(next(iter(known.values())).values)
    match node:
        case graph.Constant():
            return fixed.constant(node.values[0], rows)
        case graph.Take():
            return fixed.take(operands[0], node.columns)
        case graph.Concatenate():
            return fixed.concatenate(operands)
        case graph.Scatter():
            return products.scatter(operands[0], node.columns, values)
        case graph.Elementwise():
            result = fixed_formula(
                with_constants(node, derivatives=False), operands, (rows, node.span), precision, is_hidden
            )
            result = result if result.width <= node.width else fixed.take(result, np.arange(node.width))
            return replace(result, values=np.broadcast_to(values, (rows, node.width)))
        case graph.MatMul():
            weights, addend = weights_of(node).astype(np.float64), [*operands, fixed.constant(0, rows)][1]
            if not np.isfinite(weights).all():
                raise ValueError("its weights are not finite")
            if isinstance(table := node.operands[0], graph.Encode):
                total = products.look_up(operands[0], np.array(table.sizes), weights, values - addend.values, precision)
            elif addend.is_constant:
                return products.product(operands[0], weights, addend.offset, precision)
            else:
                total = products.product(operands[0], weights, np.zeros(1), precision)
            return fixed.add(total, addend)
    raise ValueError("this operation has no integer form")


def _sample(rows: Array, most: int) -> Array:
    """Rows at random, with those in which a column is least or greatest."""
    if len(rows) <= most:
        return rows
    filled = np.where(np.isfinite(rows), rows, sum(fixed.observed(rows)) / 2)
    chosen = np.random.default_rng(0).choice(len(rows), most, replace=False)
    return rows[np.union1d(chosen, np.concatenate([filled.argmin(axis=0), filled.argmax(axis=0)])[:most])]


def _input_units(model: ExportedModel, rows: Array, given: Array | None) -> Units:
    """Powers of ten. Whole numbers, such as a converter's counts or a category's code, are taken as they are."""
    low, high = fixed.observed(rows)
    scale = np.ones(len(low))
    for place, column in enumerate(rows.T):
        if ((seen := np.unique(column[np.isfinite(column)])) % 1).any():
            spread = np.ptp(np.percentile(seen, [25, 75])) or abs(seen).max()
            scale[place] = 10 ** np.ceil(np.log10(_INPUT_STEPS / spread))
    scale = np.minimum(scale, 10 ** np.floor(np.log10(LONG / (high - low)))) if given is None else given
    is_free = np.array([field.kind in ("number", "date") for field in model.fields])
    units = Units(np.where(is_free, scale, 1), _offset(low, high, scale) * is_free)
    for place in np.flatnonzero(is_free & ~(np.maximum(high - units.offset, units.offset - low) * scale <= LONG))[:1]:
        raise ValueError(
            f"The values of {model.fields[place].name!r}, from {low[place]:.3g} to {high[place]:.3g}, "
            f"do not fit in 31 bits at the scale {scale[place]:g}."
        )
    return units


def _offset(low: Array, high: Array, scale: Array) -> Array:
    """Zero where the integers fit without one, and otherwise a round number."""
    step = 10 ** np.floor(np.log10(LONG / 16 / scale))
    return np.where(np.maximum(-low, high) * scale <= LONG // 2, 0, np.round((low / 2 + high / 2) / step) * step)


def _inputs(model: ExportedModel, units: Units, rows: Array) -> Fixed:
    x = ints.inputs(model.inputs.width)
    missing = ints.less(x, INT32_MIN + 1) if model.inputs.allows_missing else None
    for codes, _ in model.no_data_codes:
        code = units.integers(codes).astype(np.int64)
        missing = fixed.either(missing, ints.multiply(ints.less(x, code + 1), fixed.opposite(ints.less(x, code))))
    return Fixed(ints.clip(x, -LONG, LONG), 1 / units.scale, units.offset, rows, missing)


def _output_units(x: Fixed, are_probabilities: bool, are_alike: bool) -> tuple[Units, Array, Array]:
    """The units, and the integers at which the outputs saturate."""
    if are_probabilities:
        return Units(np.full(x.width, float(CERTAIN)), np.zeros(x.width)), np.zeros(1), np.full(1, CERTAIN)
    low, high = (
        np.broadcast_to(end, x.width) for end in fixed.padded(*fixed.observed(x.values, are_alike), headroom=1)
    )
    scale = 10 ** np.ceil(np.log10(3 * _OUTPUT_STEPS / (high - low)))
    offset = _offset(low, high, scale)
    low, high = (np.clip(end, *x.bounds) for end in (low, high))
    return Units(scale, offset), np.floor((low - offset) * scale), np.ceil((high - offset) * scale)
