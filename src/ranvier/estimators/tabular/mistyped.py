"""Finding mistyped targets: values that are far out, and that neither their columns nor a long tail explain."""

from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.encoding import Binning, fit_encoding
from ranvier.data.inference import Hints, fit_reading
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import setting, shown, warn
from ranvier.data.table import Table

_FEWEST_ROWS = 20
#: Up to a few targets may be mistyped, or one in so many rows if that is more.
_FEW, _ROWS_PER_MISTAKE = 5, 200
#: A mistyped value exceeds its prediction by at least this many times the factor by which any real value does.
#: Amounts such as claims often have a few real ones of another order, without which their mean would be far too low.
GAP, GAP_FOR_AMOUNTS = 10.0, 200.0
#: A long tail leaves gaps of its own. One counts only if its chance is about this low, judged by the next values.
_CHANCE, _TAIL_ROWS = 0.004, 20
_SAMPLE, _TREES, _MOST_FEATURES = 1000, 24, 50


def mistyped_rows(values: Floats, table: Table, hints: Hints, gap: float = GAP) -> Indices:
    """The rows of `table` whose target, one of `values`, must be a mistake."""
    if 2 * len(varying := np.flatnonzero(_distances(values))) >= len(values):
        return _far_out(values, table, hints, gap)
    # Among mostly zeros, only the other values can tell what is far out.
    return varying[_far_out(values[varying], table.take(varying), hints, gap)]


def _distances(values: Floats) -> Floats:
    """Half of those from the median, which cannot overflow."""
    return np.asarray(np.abs(values / 2 - np.median(values / 2)))


def _far_out(values: Floats, table: Table, hints: Hints, gap: float) -> Indices:
    rows, none = len(values), np.empty(0, np.intp)
    if rows < _FEWEST_ROWS:
        return none
    distances = _distances(values)
    most = min(rows // 6, max(_FEW, rows // _ROWS_PER_MISTAKE))
    is_far = distances / 2 > np.partition(distances, -most - 1)[-most - 1]
    if not is_far.any():
        return none
    farthest = np.argsort(distances)[-is_far.sum() - _FEW - _TAIL_ROWS :]
    others = np.random.default_rng(0).choice(rows, min(rows, max(_SAMPLE, 20 * is_far.sum())), replace=False)
    sample = np.union1d(farthest, others)
    sizes = np.log(distances[sample] + np.median(distances[distances > 0]))
    try:
        reading, cells, _ = fit_reading(table.take(sample), hints)
    except ValueError:  # these rows alone may leave a format open, as of 02/01/2021, that the training table settles
        return none
    excess = sizes - _out_of_bag(sizes, reading, cells)
    found: Indices = sample[np.argsort(-excess)[: _count_above_gap(excess, most, gap)]]
    return np.sort(found[is_far[found]])


def warn_of_mistyped(column: Column, values: Floats, rows: Indices, table: Table) -> None:
    rest, like_it = np.delete(values, rows), f", with {len(rows) - 1:,} like it" * (len(rows) > 1)
    keep = setting("missing_values", column.name, [*column.markers, ""] if column.markers else [])
    warn([
        f"{table.where(int(rows[0]))}: the target {shown(column.name)} is {values[rows[0]]:g}, and otherwise from "
        f"{rest.min():g} to {rest.max():g}. That row is left out{like_it}. If it is real, pass {keep}"
    ])  # fmt: skip


def _out_of_bag(sizes: Floats, reading: Reading, values: Any) -> Array:
    """Each row's size as predicted from its columns by trees that never saw it."""
    # Only targets with far values get here, and the others need not wait for this import.
    from sklearn.ensemble import ExtraTreesRegressor

    if not reading.used:
        return np.full(len(sizes), sizes.mean())
    inputs = fit_encoding(reading, values, Binning(bins=0)).apply(values)
    features = min(inputs.shape[1], _MOST_FEATURES)
    forest = ExtraTreesRegressor(_TREES, max_features=features, bootstrap=True, random_state=0).fit(inputs, sizes)
    is_unseen = np.array([np.bincount(seen, minlength=len(sizes)) == 0 for seen in forest.estimators_samples_])
    predictions = np.array([tree.predict(inputs) for tree in forest.estimators_])
    # The mean counts as one more tree, for a row that every tree saw.
    return np.asarray(((is_unseen * predictions).sum(axis=0) + sizes.mean()) / (is_unseen.sum(axis=0) + 1))


def _count_above_gap(logs: Floats, most: int, gap: float) -> int:
    """How many of the largest values, up to `most`, stand apart from the rest.

    In a Pareto tail the k-th gap between logarithms, times k, is exponential with one mean for all k (Rényi, 1953).
    """
    gaps = -np.diff(np.sort(logs)[::-1][: min(most + _TAIL_ROWS, len(logs) // 2) + 1])
    scaled = gaps * np.arange(1, len(gaps) + 1)
    for count in range(min(most, len(gaps) - 1), 0, -1):
        usual = scaled[count : count + _TAIL_ROWS].mean()
        if gaps[count - 1] > np.log(gap) and scaled[count - 1] > -np.log(_CHANCE) * usual:
            return count
    return 0
