"""From the values that a reading gives to the matrix that a network reads, and choosing the steps that do so."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from ranvier.arrays import Floats
from ranvier.backends.inference import CompiledGraph
from ranvier.data.calendars import CALENDARS, quotient
from ranvier.data.reading import Reading
from ranvier.data.steps import (
    CYCLES,
    DAY,
    NO_LIMIT,
    Binned,
    CalendarDay,
    Coded,
    Cycle,
    Effect,
    InputStep,
    Missing,
    Scaled,
    place_in_cycle,
)
from ranvier.ir import building, ops
from ranvier.ir.building import constant, formula_of, take
from ranvier.ir.expr import Expr
from ranvier.ir.graph import DOUBLE, SINGLE, DType, Input, Node

#: A long table's columns are put side by side this many values at a time.
_BLOCK = 1 << 20
#: Quantiles of more rows than this are taken from a sample.
_SAMPLE = 100_000
_FEWEST_BINS = 4
#: A trend goes on for this many times the range of the training values, if the outer fifth of that range holds this
#: share of them.
_REACH, _FULL_SUPPORT = 3.0, 0.12
#: A column with values this many interquartile ranges from its median is softened even for a linear model.
_FAR_OUT = 6.0
#: Holidays are learned from at least this many days, in dates that go twice round the year.
_FEWEST_DAYS = 500
#: Finer bins along the time of a forecast would make its level that of the last few rows.
_TIME_BINS = 6


@dataclass(frozen=True)
class Binning:
    """A numeric column gets at most `bins` bins, and fewer if all together would exceed `total_bins`.

    Without `scale_binned` the bins stand in for its scaled value, which halves the size of the inputs.
    """

    bins: int = 64
    total_bins: int = 600
    scale_binned: bool = True
    #: The factor on the scaled values, which otherwise count for little beside their many bins.
    gain: float = 1.0
    #: Whether a value outside the training range counts as the nearest end of it.
    is_clipped: bool = False
    #: Whether columns without outliers are left straight, as far as their `reaches`.
    is_linear: bool = False
    #: Whether dates get the calendars that holidays follow.
    holidays: bool = False


@dataclass(frozen=True)
class Encoding:
    """The steps that give the network's inputs, in order. A step's `column` is a place in the reading's columns.

    The `plain` inputs come first, then the positions in the tables of a `Lookup` layer. A `sparse`
    encoding has only `Scaled` steps centred on zero, so it keeps a sparse matrix sparse.
    """

    plain: tuple[Scaled | Missing | Effect, ...]
    tables: tuple[Binned | Coded | CalendarDay, ...]
    sparse: bool = False

    @cached_property
    def inputs(self) -> tuple[InputStep, ...]:
        return self.plain + self.tables

    @property
    def sizes(self) -> list[int]:
        return [step.size for step in self.tables]

    @property
    def ordered(self) -> list[bool]:
        return [isinstance(step, Binned) for step in self.tables]

    @cached_property
    def inputs_of(self) -> dict[int, list[int]]:
        """For each column in use, in rising order, the inputs that are made from it."""
        places: dict[int, list[int]] = {}
        for place, step in enumerate(self.inputs):
            places.setdefault(step.column, []).append(place)
        return dict(sorted(places.items()))

    @cached_property
    def widths(self) -> dict[int, int]:
        """For each column in use, how many values it reads as."""
        parts = {
            at: [getattr(self.inputs[place], "part", 0) for place in places] for at, places in self.inputs_of.items()
        }
        return {column: 1 + max(own) for column, own in parts.items()}

    def graph(self, row: Node, places: Mapping[int, int], dtype: DType = SINGLE) -> Node:
        """The inputs, from a float64 row of read values in which each column has one of `places`."""
        parts, order = [], []
        for kind, piece in _PIECES.items():
            if own := [at for at, step in enumerate(self.inputs) if type(step) is kind]:
                steps = [self.inputs[at] for at in own]
                parts.append(
                    piece(take(row, [places[step.column] + getattr(step, "part", 0) for step in steps]), steps)
                )
                order += own
        return take(building.concatenate(parts, dtype), np.argsort(order))

    def apply(self, values: Any, dtype: DType = SINGLE) -> Any:
        """The inputs for what `Reading.read` gives: a dense matrix of `dtype`, or a float32 CSR array if `sparse`."""
        if self.sparse:
            matrix = values.copy()
            with np.errstate(over="ignore"):
                matrix.data = _soften(matrix.data, 0.0, self._sparse_scales[matrix.indices]).astype(np.float32)
            return matrix
        return run_on_columns(self._program, values, 1, dtype)

    def __getstate__(self) -> dict[str, Any]:
        """Without the compiled program."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _program(self) -> CompiledGraph:
        *firsts, count = accumulate(self.widths.values(), initial=0)
        return CompiledGraph(
            row := row_of_values(count), [self.graph(row, dict(zip(self.widths, firsts, strict=True)))]
        )

    @cached_property
    def _sparse_scales(self) -> Floats:
        return np.array([step.scale for step in self.plain if isinstance(step, Scaled)])


def row_of_values(width: int) -> Input:
    """The input of a graph that takes what a reading gives."""
    return Input((), width, DOUBLE, "inputs", allows_missing=True)


def run_on_columns(program: CompiledGraph, values: Any, n_threads: int | None, dtype: DType | None = None) -> Any:
    """A graph's one output for what a reading gives: an array for each of its inputs."""
    rows, (output,) = len(values[0]), program.outputs
    if 0 < rows * len(values) <= _BLOCK:
        return np.asarray(program(np.asarray(values, np.float64).T, n_threads), dtype)
    result = np.empty((rows, output.width), dtype or output.dtype)
    for block in _blocks(rows, max(1, _BLOCK // len(values))):
        columns = np.array([column[block] for column in values], np.float64)
        result[block] = program(columns.T, n_threads)
    return result


def _blocks(rows: int, length: int) -> Iterator[slice]:
    return (slice(first, first + length) for first in range(0, rows, length))


def _soften(
    x: Any, centre: Any, scale: Any, low: Any = Scaled.low, high: Any = Scaled.high, limit: Any = Scaled.limit,
    gain: Any = 1,
) -> Any:  # fmt: skip
    """Standardise, then bend outliers smoothly towards the limit."""
    z = ops.clip((x - centre) / scale, low, high)
    return ops.where(z == z, gain * z / ops.sqrt(1 + z * z / (limit * limit)), 0)


def _constants(steps: Sequence[Any], *names: str) -> list[Node]:
    return [constant([getattr(step, name) for step in steps], DOUBLE) for name in names]


def _in_cycles(columns: Node, steps: Sequence[Scaled | Binned]) -> Node:
    """Each step's column, or that date's place in the step's cycle."""

    def read(x: Expr, unit: Expr, period: Expr, shift: Expr) -> Expr:
        return ops.where(period > 0, place_in_cycle(x, unit, period, shift), x)

    if not any(step.cycle for step in steps):
        return columns
    cycles = [step.cycle or Cycle("", 1, 0) for step in steps]
    return formula_of(read, columns, *_constants(cycles, "unit", "period", "shift"))


def _scaled(columns: Node, steps: Sequence[Scaled]) -> Node:
    return formula_of(
        _soften, _in_cycles(columns, steps), *_constants(steps, "centre", "scale", "low", "high", "limit", "gain")
    )


def _binned(columns: Node, steps: Sequence[Binned]) -> Node:
    filled = formula_of(
        lambda x, fill: ops.where(x == x, x, fill), _in_cycles(columns, steps), *_constants(steps, "fill")
    )
    return building.bucketize(filled, [step.edges for step in steps])


def _effects(columns: Node, steps: Sequence[Effect]) -> Node:
    def looked_up(place: int, values: tuple[float, ...]) -> Node:
        one_hot = building.encode(take(columns, [place]), [len(values)], [False])
        return building.matmul(one_hot, constant(np.array(values)[:, None], DOUBLE))

    return building.concatenate([looked_up(place, step.values) for place, step in enumerate(steps)])


def _calendar_days(columns: Node, steps: Sequence[CalendarDay]) -> Node:
    def coded(place: int, step: CalendarDay) -> Node:
        def code(seconds: Expr) -> Expr:
            return ops.where(abs(seconds) < 1e13, CALENDARS[step.calendar].code(quotient(seconds, DAY)), -1)

        return formula_of(code, take(columns, [place]))

    return building.concatenate([coded(*pair) for pair in enumerate(steps)])


#: For each kind of step, the inputs that some steps make from their columns.
_PIECES: dict[type, Any] = {
    Scaled: _scaled,
    Missing: lambda columns, steps: formula_of(lambda x: x != x, columns),
    Effect: _effects,
    Binned: _binned,
    Coded: lambda columns, steps: columns,
    CalendarDay: _calendar_days,
}


def fit_encoding(reading: Reading, values: Any, binning: Binning, times: Collection[int] = ()) -> Encoding:
    """Choose each used column's steps from its training values. Predictions will be forecasts along `times`."""
    if reading.sparse:
        sizes = abs(values)
        sizes.data[~np.isfinite(sizes.data)] = 0
        scales = zip(reading.used, sizes.max(axis=0).toarray().tolist() if reading.used else (), strict=True)
        return Encoding(tuple(Scaled(index, 0.0, scale) for index, scale in scales), (), sparse=True)
    kinds = [reading.columns[index].kind for index in reading.used]
    share = binning.total_bins // max(1, kinds.count("number") + kinds.count("date"))
    binning = replace(binning, bins=min(binning.bins, share) if share >= _FEWEST_BINS else 0)
    steps: list[InputStep] = []
    for (index, place), kind in zip(reading.value_places.items(), kinds, strict=True):
        if kind == "category":
            steps.append(Coded(index, len(reading.columns[index].levels)))
        elif kind == "text":
            parts = range(reading.columns[index].width)
            steps += [Scaled(index, 0.0, 1.0, gain=binning.gain, part=part) for part in parts]
        else:
            own = replace(binning, bins=min(binning.bins, _TIME_BINS)) if index in times else binning
            known = np.asarray((column := values[place])[np.isfinite(column)], np.float64)
            steps += _fit_scale(index, known, own)
            steps += _fit_calendar(index, known, binning) if kind == "date" else []
            steps += [Missing(index)] * bool(len(known) < len(column) and np.isnan(column).any())
    plain = tuple(step for step in steps if isinstance(step, Scaled | Missing))
    tables = [step for step in steps if isinstance(step, Binned | Coded | CalendarDay)]
    return Encoding(plain, tuple(tables))


def reaches(values: Floats) -> tuple[float, float]:
    """How far below and above their range some values support a trend, in multiples of that range.

    Past a thin tail a value is more often a slip than a step along the trend, so there the reach is short.
    """
    low, high = float(values.min()), float(values.max())
    fifth = high / 5 - low / 5
    below, above = (float(np.mean(is_outer)) for is_outer in (values <= low + fifth, values >= high - fifth))
    return _REACH * min(1, below / _FULL_SUPPORT), _REACH * min(1, above / _FULL_SUPPORT)


def _fit_calendar(index: int, seconds: Floats, binning: Binning) -> list[InputStep]:
    # A cycle that the data goes through less than once adds nothing to the date itself.
    cycles = [cycle for cycle in CYCLES if np.ptp(seconds) > cycle.unit * cycle.period]
    steps = [step for cycle in cycles for step in _fit_scale(index, cycle(seconds), binning, cycle)]
    if binning.holidays and np.ptp(seconds) > 2 * 365 * DAY and len(np.unique(seconds // DAY)) >= _FEWEST_DAYS:
        steps += [CalendarDay(index, name) for name in CALENDARS]
    return steps


def _fit_scale(index: int, values: Floats, binning: Binning, cycle: Cycle | None = None) -> list[InputStep]:
    low, high = float(values.min()), float(values.max())
    if low == high:
        return []
    if len(values) > _SAMPLE:
        values = np.append(np.random.default_rng(0).choice(values, _SAMPLE), (low, high))
    values = np.sort(values)
    first, centre, third = (float(values[round(q * (len(values) - 1))]) for q in (0.25, 0.5, 0.75))
    # Halving first keeps the widest ranges finite.
    scale = float(min(third - first, np.finfo(float).max) or high / 2 - low / 2 or high - low)
    scaled = Scaled(index, centre, scale, cycle, gain=binning.gain)
    least, most = max((low - centre) / scale, scaled.low), min((high - centre) / scale, scaled.high)
    if binning.is_linear and max(-least, most) <= _FAR_OUT:
        below, above = (reach * (most - least) for reach in reaches(values))
        scaled = replace(scaled, low=least - below, high=most + above, limit=NO_LIMIT)
    elif binning.is_clipped or binning.is_linear:
        scaled = replace(scaled, low=least, high=most)
    if not binning.bins or len(edges := _edges(values, binning.bins)) < 3:
        return [scaled]
    binned = Binned(index, tuple(edges.tolist()), centre, cycle)
    return [scaled, binned] if binning.scale_binned else [binned]


def _edges(values: Floats, bins: int) -> Floats:
    """Edges among the values, with about as many rows between each two."""
    edges, counts = np.unique(values, return_counts=True)
    if len(edges) > bins + 1:
        # A very common value, such as zero, must not use up the bins of the others.
        ranks = np.cumsum(np.minimum(counts, -(-len(values) // bins)))
        edges = np.unique(edges[np.searchsorted(ranks, np.linspace(0, ranks[-1], bins + 1))])
    # The slope across a narrower bin would be infinite.
    return np.delete(edges, 1 + np.flatnonzero(edges[1:] < edges[:-1] + np.finfo(float).tiny))
