"""Native versions of two NumPy jobs, for large arrays: finding non-finite values, and shuffling rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier.arrays import Array, require_finite
from ranvier.backends.dispatch import backend
from ranvier.compiler.buffers import padded, scalar, zeros
from ranvier.compiler.kernels import GatherRows
from ranvier.compiler.program import Loop, Region, Slot
from ranvier.machine import thread_limit

_WORTH_SCANNING, _IN_ONE_CALL, _IN_ONE_BLOCK = 1 << 21, 1 << 23, 1 << 11  # values
#: Native shuffles repay their set-up after this many rows. With a shared generator, one call must have as many.
_WORTH_SHUFFLING = 8_000


def scan(matrix: Array, name: str, dtype: np.dtype[Any], n_threads: int | None = 1) -> None:
    """`require_finite`, but a large matrix is first gathered natively, only to see whether that raises the flag."""
    if matrix.dtype.kind == "f" and matrix.size > _WORTH_SCANNING and (link := getattr(backend(), "link", None)):
        position, rows, non_finite = scalar(0), scalar(0), scalar(0.0)
        threads, width = thread_limit(n_threads), matrix.shape[1]
        block = zeros((threads, 1 + _IN_ONE_BLOCK // width, padded(width, dtype)), dtype)
        gather = GatherRows(Slot.holding(matrix), block, width, Slot(np.int64), position, scalar(0), non_finite)
        program = link([Region([Loop([gather], rows, grain=block.shape[1])])])
        while position[0] < len(matrix) and not non_finite[0]:
            rows[0] = min(1 + _IN_ONE_CALL // width, len(matrix) - position[0])
            program.run_on(threads)
            position += rows
        if not non_finite[0]:
            return
    require_finite(matrix, name, dtype)


class Reshuffle:
    """An order of `rows` for each epoch: the one before, shuffled again as `random.shuffle` would.

    Unless the generator `is_shared` with others who draw from it, it may be left anywhere.
    """

    def __init__(self, rows: Array, random: np.random.RandomState, *, is_shared: bool) -> None:
        self._order, self._random, self._is_shared = rows.astype(np.int64).ravel(), random, is_shared
        self._fill: Callable[[Array], None] | None = None
        self._shuffled = 0

    def __len__(self) -> int:
        return len(self._order)

    def draw(self, epochs: int) -> Array:
        """The next orders, as rows."""
        orders = np.empty((epochs, len(self)), np.int64)
        self._shuffled += orders.size
        is_worth_it = (orders.size if self._is_shared else self._shuffled) >= _WORTH_SHUFFLING
        if self._fill is None and is_worth_it and hasattr(chosen := backend(), "link"):
            from ranvier.backends.cpu.mersenne import Shuffler

            self._fill = Shuffler(chosen, self._order, self._random, self._is_shared).fill  # type: ignore[arg-type]
        if self._fill is not None:
            self._fill(orders)
            return orders
        for order in orders:
            self._random.shuffle(self._order)
            order[:] = self._order
        return orders
