"""The way from the members' blended raw scores to the prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.arrays import Floats
from ranvier.ir import ops
from ranvier.ir.building import constant, formula_of
from ranvier.ir.graph import DOUBLE, Node

_MOST_EXPONENT = 700.0


@dataclass(frozen=True)
class Head:
    """The raw scores times `scale` plus `shift`, then any softmax or exponential, and a clip if there are bounds.

    Each tuple has one number for each output.
    """

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    softmax: bool = False
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    exp: bool = False

    def __post_init__(self) -> None:
        if len(self.shift) != len(self.scale) or not len(self.low) == len(self.high) in (0, len(self.scale)):
            raise ValueError("A head needs a scale and a shift, and both bounds or none, for each output.")

    def __call__(self, raw: Floats) -> Floats:
        """The values for raw scores of shape (rows, outputs)."""
        values: Floats = self._formula(raw, *map(np.array, self._vectors))
        return values

    def graph(self, raw: Node) -> Node:
        """The same as a piece of graph. The numbers are operands, so that all models share one compiled kernel."""
        return formula_of(self._formula, raw, *(constant(each, DOUBLE) for each in self._vectors), dtype=DOUBLE)

    @property
    def _vectors(self) -> list[tuple[float, ...]]:
        return [each for each in (self.scale, self.shift, self.low, self.high) if each]

    def _formula(self, raw: Any, scale: Any, shift: Any, *bounds: Any) -> Any:
        value = raw * scale + shift
        if self.softmax:
            return ops.softmax(value)
        if self.exp:
            value = ops.exp(ops.minimum(value, _MOST_EXPONENT))
        return ops.clip(value, *bounds) if bounds else value
