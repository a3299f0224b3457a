"""How threads share the way through a block: narrow layers by rows, and wide ones by units.

Threads that split a layer's rows each read all its weights, most of which another core has just written.
Threads that split its units exchange the block's activations instead, at the price of a meeting after the layer.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ranvier.engine.buffers import LINE, Array, constant
from ranvier.engine.program import Argument, Pass, Phase, Span, Stage, Whole
from ranvier.engine.stages.products import Product
from ranvier.engine.vector.builder import Builder
from ranvier.engine.vector.values import Matrix, Value

_FEWEST_UNITS, _FEWEST_WEIGHTS = 128, 1 << 15


def is_wide(depth: int, width: int, rows: int) -> bool:
    """Whether a product's weights outweigh its `rows` rows, and give each thread enough to do between meetings."""
    return width >= _FEWEST_UNITS and depth * width >= _FEWEST_WEIGHTS and 2 * width >= 3 * rows


def shared(stages: Iterable[Stage], rows: Array, most_rows: int, grain: int, *, by_units: bool) -> list[Phase]:
    """Phases that take a block through `stages`. The cell `rows` counts its rows."""
    phases: list[Phase] = []
    # The stages of the last phase, and the units that it is split by, if any.
    current: list[Stage] = []
    units = None
    for stage in stages:
        if by_units and isinstance(stage, Product) and is_wide(stage.depth.item(), stage.width, most_rows):
            current, units = [], stage.width
            phases.append(Phase([Pass(current, constant(units), LINE // stage.start.itemsize)]))
        elif not phases or (units and not _follows(stage, units)):
            current, units = [], None
            phases.append(Phase([Pass(current, rows, 4, grain)], parallel=most_rows > 4))
        current.append(ByUnits(stage, rows) if units else stage)
    return phases


def _follows(stage: Stage, units: int) -> bool:
    """Whether a stage needs only the units in hand of what came before it."""
    return bool(stage.unit_axes) and not isinstance(stage, Product) and stage.arguments["width"] == units


class _Variant(NamedTuple):
    kind: Any  # a subclass of Stage
    variant: Hashable
    unit_axes: tuple[tuple[str, int], ...]
    #: The arguments that have a row for each of the block's.
    by_rows: tuple[str, ...]

    @property
    def keywords(self) -> dict[str, Hashable]:
        return {} if self.variant is None else {"variant": self.variant}


class ByUnits(Stage):
    """Another stage, on all of a block's rows. The span is of its units, and must start on a cache line."""

    def __init__(self, stage: Stage, rows: Array) -> None:
        arguments = stage.arguments
        matrices = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray) and each.ndim == 2}
        self._variant = _Variant(type(stage), stage.variant, tuple(stage.unit_axes.items()), tuple(matrices))
        self._arguments = {**arguments, **{name: Whole(each) for name, each in matrices.items()}, "block_rows": rows}
        del self._arguments["width"]

    @property
    def variant(self) -> _Variant:
        return self._variant

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return self._arguments

    @staticmethod
    def compute(span: Span[int], *, variant: _Variant, block_rows: Array, **arguments: Any) -> None:
        for name in variant.by_rows:
            arguments[name] = arguments[name][: block_rows[0]]
        for name, axis in variant.unit_axes:
            arguments[name] = arguments[name][..., span.first :] if axis else arguments[name][span.first :]
        rows = Span(0, block_rows.item(), span.threads, span.first)
        variant.kind.compute(rows, width=span.size, **arguments, **variant.keywords)

    @staticmethod
    def emit(code: Builder, span: Span[Value], *, variant: _Variant, block_rows: Matrix, **arguments: Any) -> None:
        for name, axis in variant.unit_axes:
            matrix = arguments[name]
            arguments[name] = replace(matrix, first=matrix.first + span.first if axis else matrix.row(span.first))
        rows = Span(code.integer(0), block_rows.scalar, span.threads, span.first)
        variant.kind.emit(code, rows, width=span.size, **arguments, **variant.keywords)
