"""Applying many steps at once, so that a short table costs a few NumPy calls in all and not a few for each column."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranvier.encoding.inputs import CLIP, SOFT_LIMIT, Binned, Coded, Input, Missing, Scaled
from ranvier.encoding.table import Floats

#: Up to this many rows, adding up the shares of all bins is quicker than searching each column's.
_FEW_ROWS = 16


class Steps:
    """The steps that read some `columns`, by their places among the network's inputs."""

    def __init__(self, columns: Sequence[int], placed: Mapping[int, Input]) -> None:
        self.columns, row_of = columns, {column: row for row, column in enumerate(columns)}
        places = [at for kind in (Scaled, Binned, Missing, Coded) for at in placed if isinstance(placed[at], kind)]
        steps = [placed[at] for at in places]
        self._places, self._sources = np.array(places), np.array([row_of[step.column] for step in steps])
        scaled, binned = [s for s in steps if isinstance(s, Scaled)], [s for s in steps if isinstance(s, Binned)]
        self._ends = np.cumsum([len(scaled), len(binned), sum(isinstance(s, Missing) for s in steps)]).tolist()
        self._cycles = [(row, cycle) for row, step in enumerate(steps) if (cycle := getattr(step, "cycle", None))]
        self._centres, self._scales = np.array([(s.centre, s.scale) for s in scaled]).reshape(-1, 2).T[..., None]
        self._fills, self._edges = np.array([s.fill for s in binned])[:, None], [np.array(s.edges) for s in binned]

    def apply(self, values: Floats, out: NDArray[np.float32]) -> None:
        """`values` has one row for each of the columns, and `out` is the matrix of all inputs."""
        x, (scaled, binned, flagged) = values.take(self._sources, axis=0), self._ends
        with np.errstate(all="ignore"):
            for row, cycle in self._cycles:
                x[row] = cycle(x[row])
            if scaled:
                x[:scaled] = soften(x[:scaled], self._centres, self._scales)
            if binned > scaled:
                self._locate(x[scaled:binned])
        if flagged > binned:
            x[binned:flagged] = np.isnan(x[binned:flagged])
        out.T[self._places] = x

    def _locate(self, x: Floats) -> None:
        np.copyto(x, self._fills, where=np.isnan(x))
        if x.shape[1] <= _FEW_ROWS:
            lows, slopes = self._bins
            np.add.reduce(np.minimum(np.fmax((x[..., None] - lows) * slopes, 0.0), 1.0), axis=2, out=x)
            return
        for row, edges in zip(x, self._edges, strict=True):
            np.minimum(np.interp(row, edges, np.arange(len(edges), dtype=float)), len(edges) - 1.0, out=row)

    @cached_property
    def _bins(self) -> Floats:
        """Each bin's lower edge and its slope, with the slope 0 past a column's last bin."""
        bins = np.zeros((2, len(self._edges), 1, max(map(len, self._edges)) - 1))
        for row, edges in enumerate(self._edges):
            bins[:, row, 0, : len(edges) - 1] = edges[:-1], 0.5 / np.diff(edges / 2)  # halves cannot overflow
        return bins


def soften(x: Floats, centre: float | Floats, scale: Floats) -> Floats:
    """Standardise, then bend outliers smoothly towards ±SOFT_LIMIT. The caller ignores overflow."""
    z = np.minimum(np.maximum((x - centre) / scale, -CLIP), CLIP)
    z /= np.sqrt(1 + z * z / SOFT_LIMIT**2)
    z[np.isnan(z)] = 0
    return z
