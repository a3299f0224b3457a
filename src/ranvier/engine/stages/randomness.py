"""Random numbers as hashes of counters, so that they depend on nothing that ran before."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.engine.buffers import Array
from ranvier.engine.program import Slot, Span, Stage
from ranvier.engine.vector.builder import Builder
from ranvier.engine.vector.values import Matrix, Value

#: `unit_noise` is uniform below this.
NOISE_RANGE = 1 << 24


def scramble(key: Any, counter: Any) -> Any:
    """64 random bits (SplitMix64). It takes emitted values or arrays of uint64 alike."""
    bits = key + counter * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def unit_noise(row_key: Any, unit: Any) -> Any:
    """24 random bits from 32-bit operands, which vectors multiply quickly."""
    bits = row_key + unit * 0x9E3779B9
    bits = (bits ^ bits >> 16) * 0x7FEB352D
    return (bits ^ bits >> 15) * 0x846CA68B >> 8


@dataclass
class Shuffle(Stage):
    """Fill `order` with the permutation that belongs to `seed` and `epoch`, unless it holds that already.

    The cell `rows` has its length, which is zero where the order is not this stage's to make.
    """

    order: Slot
    rows: Array
    seed: int
    epoch: Array
    shuffled_epoch: Array

    @staticmethod
    def compute(span: Span[int], *, order: Array, rows: Array, seed: int, epoch: Array, shuffled_epoch: Array) -> None:
        if shuffled_epoch[0] != epoch[0]:
            shuffled_epoch[0] = epoch[0]
            index = np.arange(rows[0], dtype=np.uint64)
            for row, other in enumerate(_earlier(scramble(seed, epoch.astype(np.uint64)), index).tolist()):
                order[row] = order[other]
                order[other] = row

    @staticmethod
    def emit(
        code: Builder, span: Span[Value], *, order: Matrix, rows: Matrix, seed: Value, epoch: Matrix,
        shuffled_epoch: Matrix,
    ) -> None:  # fmt: skip
        with code.when(shuffled_epoch.scalar.differs(epoch.scalar)):
            shuffled_epoch.first[0] = epoch.scalar
            key = scramble(seed, epoch.scalar)
            with code.loop(0, rows.scalar) as row:
                other = _earlier(key, row)
                order.first[row] = order.first[other]
                order.first[other] = row


def _earlier(key: Any, row: Any) -> Any:
    """A random place from 0 to `row`, for the Fisher-Yates shuffle."""
    return (scramble(key, row) >> 32) * (row + 1) >> 32
