"""Finding a spreadsheet's row of totals by its arithmetic, whatever its label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LAST_ROWS = 4
_FEWEST_TERMS = 5
_TELLING_SIZE = 100
# Cells are often saved as they are displayed, rounded.
_TOLERANCE = 1e-3


class Totals:
    """The running sums of a table's columns."""

    def __init__(self) -> None:
        self._sums: Any = 0.0
        self._terms: Any = 0
        self._rows = 0

    def among(self, columns: Sequence[NDArray[Any]]) -> list[int]:
        """Which of these next rows are totals: one near their end, and any row of means below it."""
        numbers = [values for values in columns if values.dtype == np.float64]
        if not numbers:
            return []
        start, found = max(len(numbers[0]) - _LAST_ROWS, 0), list[int]()
        self._rows += start
        with np.errstate(all="ignore"):
            self._sums += np.array([np.nansum(values[:start]) for values in numbers])
            self._terms += np.array([np.count_nonzero(np.abs(values[:start]) > 0) for values in numbers])
            for place, row in enumerate(np.array([values[start:] for values in numbers]).T, start):
                if self._is_total(row) or (found and _agrees(row, self._sums / self._rows, True)):
                    found.append(place)
                else:
                    self._sums += np.nan_to_num(row)
                    self._terms += np.abs(row) > 0
                    self._rows += 1
        return found

    def _is_total(self, row: NDArray[np.float64]) -> bool:
        return _agrees(row, self._sums, self._terms >= _FEWEST_TERMS)


def _agrees(row: NDArray[np.float64], expected: NDArray[np.float64], telling: Any) -> bool:
    """Whether most of the row's numbers are the expected ones. One small number may be so by chance."""
    filled = np.abs(row) > 0
    same = telling & (np.abs(row - expected) < _TOLERANCE * np.abs(expected))
    return bool(
        same.sum() > filled.sum() / 2 and (same.sum() > 1 or (np.abs(row[same]) >= _TELLING_SIZE).all())
    )
