"""Carrying a regressor's trends on beyond the training rows, where its networks are level."""

import numpy as np

from ranvier.arrays import Floats
from ranvier.data.encoding import Encoding, reaches
from ranvier.data.steps import NO_LIMIT, Binned, Scaled
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.fitted import Bag
from ranvier.estimators.tabular.inputs import TrainingTable
from ranvier.nn.layers import Dense
from ranvier.nn.network import Network

#: In a wider table most new rows lie outside the range of some column, and no one column has a trend of its own.
_MOST_COLUMNS = 64
_POINTS, _ROWS = 7, 16


def fit_trend(table: TrainingTable, ensemble: Ensemble, random: np.random.Generator) -> list[Bag]:
    """A linear bag of each value's excess over its range, if any column has a trend.

    The slope at an end is that of the networks' partial dependence over that half of the range or over the whole,
    whichever is less, and none if they disagree. So a curve that levels off or turns round is not carried on.
    """
    reading, rows = table.reading, len(table.tables[0])
    columns = [at for at in reading.used if reading.columns[at].kind in ("number", "date")]
    task, pairs = ensemble.task, zip(ensemble.bags, ensemble.chosen, strict=True)
    bags = [(bag, candidate.inputs) for bag, candidate in pairs if candidate.is_level]
    directions = task.constraints.directions if task.constraints else {}
    if not (bags and task.trend_reach) or reading.sparse or len(columns) > _MOST_COLUMNS:
        return []
    grid, ranges = np.zeros((reading.n_values, _POINTS)), {}
    for column in columns:
        values = table.values[place := reading.value_places[column]][:rows]
        known = values[np.isfinite(values)]
        low, high = float(known.min()), float(known.max())
        # Two values, as of a flag, show no shape.
        if high - low < np.inf and ((known > low) & (known < high)).any():
            ranges[column] = low, high, *(task.trend_reach * reach for reach in reaches(known))
            grid[place] = np.linspace(low, high, _POINTS)
    if not ranges:
        return []
    sample = random.choice(rows, _ROWS)
    curves = sum(_partial_dependence(ensemble, bag, inputs[sample], grid, list(ranges)) for bag, inputs in bags)
    steps, slopes, middle = [], [], _POINTS // 2
    for (column, (low, high, below, above)), curve in zip(ranges.items(), np.asarray(curves), strict=True):
        overall, direction = _slope(curve), directions.get(column, 0)
        for edge, half, bounds in ((low, curve[: middle + 1], (-below, 0.0)), (high, curve[middle:], (0.0, above))):
            local = _slope(half)
            slope = np.where(local * overall > 0, np.sign(local) * np.minimum(abs(local), abs(overall)), 0)
            steps.append(Scaled(column, edge, high - low, None, *bounds, NO_LIMIT))
            slopes.append(np.where(slope * direction < 0, 0, slope))
    outputs = len(slopes[0])
    network = Network(len(steps), [Dense(outputs, bias=False)], parameters=np.ravel(slopes))
    return [Bag(Encoding(tuple(steps), ()), (network,))] if np.any(slopes) else []


def _partial_dependence(ensemble: Ensemble, bag: Bag, inputs: Floats, grid: Floats, columns: list[int]) -> Floats:
    """The bag's mean output with each column in turn set to each point, of shape (columns, points, outputs)."""
    steps, points = bag.encoding.inputs, bag.encoding.apply(grid)
    varied = np.tile(inputs, (len(columns), _POINTS, 1, 1))
    for own, column in zip(varied, columns, strict=True):
        # A date keeps its place in the week and the year.
        places = [
            at for at in bag.encoding.inputs_of[column] if isinstance(s := steps[at], Scaled | Binned) and not s.cycle
        ]
        own[..., places] = points[:, None, places]
    outputs = np.mean([ensemble.outputs(network, varied.reshape(-1, len(steps))) for network in bag.networks], axis=0)
    return np.asarray(bag.weight * outputs.reshape(len(columns), _POINTS, len(inputs), -1).mean(axis=2, dtype=float))


def _slope(curve: Floats) -> Floats:
    """By least squares, as the rise over the whole range."""
    positions = (np.arange(len(curve)) - (len(curve) - 1) / 2) / (_POINTS - 1)
    return np.asarray(positions @ curve / (positions @ positions))
