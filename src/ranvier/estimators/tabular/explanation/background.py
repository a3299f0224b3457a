"""Made-up rows that stand for the training table when a column is left out of a prediction.

Like rows are put in groups. Within a group each column is summarised by evenly spaced quantiles, and the columns are
shuffled apart. That keeps each column's distribution and the main dependencies between columns, but no row.
"""

import numpy as np

from ranvier.arrays import Array, Floats
from ranvier.data.reading import Reading
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table

#: A wide table gets fewer rows, to keep its file small.
_ROWS, _ROWS_IF_WIDE, _WIDE = 256, 64, 64
_MOST_SAMPLED = 4096
#: A group has at least this many training rows, and gives at least this many background rows.
_SMALLEST_GROUP, _FEWEST_QUANTILES = 32, 8
#: A number that fewer rows than this share is replaced by a mean over at least as many.
_CROWD = 4
_GROUPING_COLUMNS, _GROUPING_LEVELS, _POWER_STEPS = 16, 3, 5


def summarise(reading: Reading, table: Table, weights: Floats | None, importances: Floats) -> Floats:
    """The background's values, as `Reading.read` gives them. `importances` has one number for each column."""
    if reading.sparse:
        return np.zeros((reading.n_values, 1))
    random, count = np.random.default_rng(0), _ROWS if reading.n_values <= _WIDE else _ROWS_IF_WIDE
    shares = np.ones(len(table)) if weights is None else weights / weights.max()
    effective_rows, size = shares.sum() ** 2 / (shares @ shares), count * min(_MOST_SAMPLED // count, len(table))
    # Systematic sampling by weight, in an order that no pattern in the table can fall in step with.
    order, spacing = random.permutation(len(table)), shares.sum() / size
    shares = shares[order]
    chosen = order[np.searchsorted(np.cumsum(shares, out=shares), (np.arange(size) + 0.5) * spacing)]
    del order, shares  # on a long table, a fit's memory peaks here
    rows, repeats = np.unique(chosen, return_inverse=True)
    distinct = np.array(reading.read(table.take(rows), remarks=Remarks()), np.float64)
    owners = np.repeat(reading.used, [reading.columns[at].width for at in reading.used])
    kinds = np.array([reading.columns[owner].kind for owner in owners])
    splits = int(np.log2(np.clip(effective_rows / _SMALLEST_GROUP, 1, count / _FEWEST_QUANTILES)))
    main = np.argsort(-importances[owners], kind="stable")[:_GROUPING_COLUMNS]
    features = _features(distinct[main], kinds[main] == "category", importances[owners[main]])
    groups = repeats[_halved(features[repeats], splits)]
    quantiles = count // len(groups)
    slices = 2 ** int(np.log2(np.clip(effective_rows / len(groups) / _CROWD, 1, quantiles)))
    background = np.empty((reading.n_values, len(groups), quantiles))
    for values, kind, summary in zip(distinct, kinds, background, strict=True):
        summary[...] = random.permuted(
            _quantiles(values, groups, quantiles, slices, kind in ("number", "text"), random), axis=1
        )
    return background.reshape(reading.n_values, count)


def _features(columns: Floats, is_category: Array, importances: Floats) -> Floats:
    """Ranks, and indicators of the commonest categories, each column scaled by its importance."""
    parts = []
    for values, is_coded, importance in zip(columns, is_category, importances, strict=True):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if is_coded:
            part = 1.0 * (codes[:, None] == np.argsort(-counts)[:_GROUPING_LEVELS])
        else:
            part = (np.cumsum(counts) - counts / 2)[codes, None]
        part -= part.mean(axis=0)
        parts.append(part * (importance + 1e-3) ** 0.25 / (np.linalg.norm(part) or 1))
    return np.hstack(parts)


def _halved(features: Floats, splits: int) -> Array:
    """Groups of rows, of shape (2 ** splits, rows): each is halved along its first principal component."""
    groups = np.arange(len(features))[None]
    for _ in range(splits):
        own = features[groups]
        own -= own.mean(axis=1, keepdims=True)
        covariance = own.mT @ own
        for _ in range(_POWER_STEPS):
            covariance = covariance @ (covariance / (abs(covariance).max(axis=(1, 2), keepdims=True) + 1e-300))
        axis = covariance[np.arange(len(groups)), covariance.diagonal(0, 1, 2).argmax(axis=1)]
        order = np.argsort(np.matvec(own, axis), axis=1, kind="stable")
        groups = np.take_along_axis(groups, order, axis=1).reshape(2 * len(groups), -1)
    return groups


def _quantiles(
    values: Floats, groups: Array, count: int, slices: int, is_number: bool, random: np.random.Generator
) -> Floats:
    """`count` values for each group. Each group starts at its own offset, so that rare values get their share."""
    ordered = np.sort(values[groups], axis=1)
    offsets = (random.permutation(len(groups))[:, None] + 0.5) / len(groups)
    picks = np.take_along_axis(ordered, ((np.arange(count) + offsets) * (groups.shape[1] // count)).astype(int), axis=1)
    if not is_number:
        return picks
    parts = ordered.reshape(len(groups), slices, -1)
    is_finite = np.isfinite(parts)
    means = np.sum(parts / np.maximum(is_finite.sum(axis=2, keepdims=True), 1), axis=2, where=is_finite)
    levels, counts = np.unique(values, return_counts=True)
    is_kept = ~np.isfinite(picks) | np.isin(picks, levels[counts >= _CROWD])
    return np.where(is_kept, picks, means.repeat(count // slices, axis=1))
