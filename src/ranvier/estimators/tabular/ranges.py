"""Quantiles and intervals around a regressor's predictions, as a piece of its graph. `spread` fits them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.arrays import Floats
from ranvier.data.encoding import Encoding
from ranvier.ir import building, ops
from ranvier.ir.building import constant, formula_of, take
from ranvier.ir.expr import Expr, build
from ranvier.ir.graph import DOUBLE, DType, Node
from ranvier.nn.network import Network

#: The levels of the quantiles that the networks learn, which lie at the positions -2 to 2.
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
#: A row's distribution is its median, the gaps between those quantiles from the lowest up, and its widening.
PARTS = 6
#: The networks' log gaps stay within this, and a row counts as at most this many spans outside the training range.
_MOST_LOG_GAP, _FARTHEST = 12.0, 1e9
#: One span outside the range, the gaps are wider by this share, even along a column that showed no drift.
_STRETCH = 0.15


@dataclass(frozen=True)
class Calibration:
    """A coarse summary of one output's held-out errors, and the values that its target can take."""

    #: An error's typical size is `sizes` at the rising predictions `knots`, and linear between.
    knots: tuple[float, ...]
    sizes: tuple[float, ...]
    #: The share `levels` of the held-out targets lay below each of these positions among their rows' own quantiles.
    levels: tuple[float, ...]
    positions: tuple[float, ...]
    #: Where targets are tied, an interval holds more than its quantiles say. These `widths` gave these `coverages`.
    coverages: tuple[float, ...] = (0.0, 1.0)
    widths: tuple[float, ...] = (0.0, 1.0)
    low: float = -np.inf
    high: float = np.inf
    is_whole: bool = False

    def __post_init__(self) -> None:
        pairs = (self.knots, self.sizes), (self.levels, self.positions), (self.coverages, self.widths)
        if not all(len(x) == len(y) > 1 and (np.diff(x) > 0).all() for x, y in pairs):
            raise ValueError("Each table of a calibration needs rising entries, and a value for each.")

    def tables(self, levels: Floats) -> Floats:
        """For each level, the operands of `quantile` that follow the PARTS: factors that rise with it, and limits."""
        at, largest = np.interp(levels, self.levels, self.positions), np.finfo(float).max
        gaps = np.minimum(at + 1, 0), np.clip(at, -1, 0), np.clip(at, 0, 1), np.maximum(at - 1, 0)
        limits = np.outer([max(self.low, -largest), min(self.high, largest), self.is_whole], np.ones(len(at)))
        return np.vstack([*gaps, logit(levels) / logit(LEVELS[-1]), limits])

    def interval(self, coverage: float) -> Floats:
        """The levels of the bounds that hold this share of the targets."""
        width = np.interp(coverage, self.coverages, self.widths)
        return np.clip([0.5 - width / 2, 0.5 + width / 2], 1e-15, 1 - 1e-15)


@dataclass(frozen=True)
class TrainingRange:
    """The training range of a column. Over each `span` of it, the targets' level moved by about `drifts`."""

    column: int
    low: float
    high: float
    span: float
    drifts: tuple[float, ...]


@dataclass(frozen=True)
class Ranges:
    """The networks read each prediction's place among its knots, and then the inputs of the `encoding`.

    For each output they give the median error and the logarithms of the four gaps, in units of the typical error.
    """

    calibrations: tuple[Calibration, ...]
    networks: tuple[Network, ...] = ()
    encoding: Encoding | None = None
    extents: tuple[TrainingRange, ...] = ()

    def __post_init__(self) -> None:
        count, encoded = len(self.calibrations), len(self.encoding.inputs) if self.encoding else 0
        shapes = {(network.n_inputs - encoded, network.n_outputs) for network in self.networks}
        if shapes - {(count, len(LEVELS) * count)} or any(len(each.drifts) != count for each in self.extents):
            raise ValueError("The parts of the intervals do not fit the outputs.")

    @property
    def columns(self) -> set[int]:
        """Those of the table that are read."""
        return {each.column for each in self.extents} | set(self.encoding.inputs_of if self.encoding else ())

    def distribution(self, predicted: Node, row: Node, places: Mapping[int, int], dtype: DType) -> list[Node]:
        """The PARTS, each with a column for each output. The `row` of read values has each column at its place."""
        size, place = typical_size(self.calibrations, predicted)
        learned = building.full(0, len(LEVELS) * predicted.width, DOUBLE)
        if self.networks:
            encoded = [self.encoding.graph(row, places, dtype)] if self.encoding else []
            features = building.concatenate([building.cast(place, dtype), *encoded])
            members = [network.as_graph(features) for network in self.networks]
            learned = formula_of(lambda *each: sum(each) / len(each), *members, dtype=DOUBLE)
        shift, *logs = (take(learned, range(part, learned.width, len(LEVELS))) for part in range(len(LEVELS)))
        stretch, widening = self._beyond(row, places)
        gaps = [formula_of(lambda s, log, more: s * gap(log) * more, size, log, stretch) for log in logs]
        return [formula_of(lambda p, s, shift: p + s * shift, predicted, size, shift), *gaps, widening]

    def quantiles(self, parts: Sequence[Floats], levels: Sequence[Floats]) -> Floats:
        """From the values of `distribution` and each output's levels, an array of shape (rows, outputs, levels)."""
        spread = [part[..., None] for part in parts]
        with np.errstate(over="ignore"):
            return quantile(np.floor, *spread, *self._tables(levels))  # type: ignore[no-any-return]

    def quantile_graph(self, parts: Sequence[Node], levels: Sequence[Floats]) -> Node:
        """The same as a node, with one output's quantiles after another's."""
        owners = np.arange(len(levels)).repeat(len(levels[0]))
        operands = [take(part, owners) for part in parts] + [constant(x.ravel(), DOUBLE) for x in self._tables(levels)]
        return formula_of(lambda *each: quantile(lambda x: build("floor", x), *each), *operands)

    def _tables(self, levels: Sequence[Floats]) -> Floats:
        return np.stack([each.tables(own) for each, own in zip(self.calibrations, levels, strict=True)], axis=1)

    def _beyond(self, row: Node, places: Mapping[int, int]) -> tuple[Node, Node]:
        """For a row outside the training range: the factor on its gaps, and what is added to its 90% half-width."""
        if not self.extents:
            return building.full(1, 1, DOUBLE), building.full(0, len(self.calibrations), DOUBLE)

        def growth(x: Expr, low: Expr, high: Expr, span: Expr) -> Expr:
            # A level wanders as the square root of the distance, and a trend runs on in proportion to it.
            spans = ops.where(x == x, ops.clip(ops.maximum(low - x, x - high) / span, 0, _FARTHEST), 0)
            return ops.maximum(spans, 1.5 * ops.sqrt(spans))

        limits = np.array([(each.low, each.high, each.span) for each in self.extents]).T
        values = take(row, [places[each.column] for each in self.extents])
        grown = formula_of(growth, values, *(constant(each, DOUBLE) for each in limits))
        drifts = np.array([each.drifts for each in self.extents]).T
        widening = [formula_of(lambda g, d: ops.row_max(g * d), grown, constant(each, DOUBLE)) for each in drifts]
        return formula_of(lambda g: 1 + _STRETCH * ops.sqrt(ops.row_max(g)), grown), building.concatenate(widening)


def logit(level: Any) -> Any:
    return np.log(level / (1 - level))


def gap(log: Any) -> Any:
    return ops.exp(ops.clip(log, -_MOST_LOG_GAP, _MOST_LOG_GAP))


def quantile(floor: Callable[[Any], Any], *operands: Any) -> Any:
    """Of arrays or of expressions. No part but the median is negative, so quantiles cannot cross."""
    (median, *parts), factors, (low, high, is_whole) = operands[:PARTS], operands[PARTS:-3], operands[-3:]
    value = median + sum(part * factor for part, factor in zip(parts, factors, strict=True))
    return ops.clip(ops.where(is_whole > 0, floor(value + 0.5), value), low, high)


def typical_size(calibrations: Sequence[Calibration], predicted: Node) -> tuple[Node, Node]:
    """The typical error at each prediction, and the prediction's place among the knots, from -2 to 2."""
    bins = building.bucketize(predicted, [each.knots for each in calibrations])
    counts = np.array([len(each.knots) - 1 for each in calibrations])
    rises = constant(np.concatenate([np.diff(each.sizes) for each in calibrations]), DOUBLE)
    steps = formula_of(lambda share, rise: share * rise, building.ramps(bins), rises)  # type: ignore[arg-type]
    total = building.scatter(steps, np.arange(len(counts)).repeat(counts), len(counts))
    firsts, least = np.array([(each.sizes[0], min(each.sizes)) for each in calibrations]).T
    size = formula_of(lambda t, a, b: ops.maximum(t + a, b), total, constant(firsts, DOUBLE), constant(least, DOUBLE))
    return size, formula_of(lambda at, count: 4 * at / count - 2, bins, constant(counts, DOUBLE))
