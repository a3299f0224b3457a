"""The penalised linear or additive candidate, which is solved for and not trained."""

from typing import Any

import numpy as np
from scipy import sparse

from ranvier.arrays import Floats
from ranvier.data.encoding import Binning, Encoding
from ranvier.estimators.tabular.member import Candidate, Solution, Task
from ranvier.estimators.tabular.ridge import MOST_DIRECT, Ridge, fit_adaptive_ridge, fit_ridge, one_hot
from ranvier.estimators.tabular.splits import Fold, with_whole
from ranvier.nn.layers import Dense, Lookup
from ranvier.nn.network import Network

#: The linear model, and the additive one.
BINNINGS = Binning(bins=0, is_linear=True, holidays=True), Binning(8, 160, is_clipped=True, holidays=True)
MOST_OUTPUTS = 100
#: A longer table is sampled, to about this many cells.
_MOST_VALUES, _FEWEST_SAMPLED = 1_000_000, 20_000
#: The prior sizes of a bin's rise and of the slope over one standard deviation, beside that of a category's effect.
_BIN_SCALE, _NUMBER_SCALE, _MOST_DEVIATIONS = 0.5, 0.75, 8
#: With this many rows for each coefficient, the kind of penalty hardly matters.
_AMPLE_ROWS = 10
_RAREST = 0.05


def fit_linear(candidate: Candidate, task: Task, folds: list[Fold], deadline: float) -> Solution:
    """Networks of one layer.

    For classes it is least squares on their indicators, with logits scaled to suit the held-out rows. That predicts
    as well as logistic regression does (Dempster, Webb and Schmidt, 2024).
    """
    total, encoding = len(task.targets), candidate.encoding
    count = total if encoding.sparse else max(_FEWEST_SAMPLED, _MOST_VALUES // len(encoding.inputs_of))
    rows = np.sort(np.random.default_rng(0).choice(total, count, replace=False)) if count < total else np.arange(total)
    if count < total:
        folds = [Fold(np.flatnonzero(np.isin(rows, f.train)), np.flatnonzero(np.isin(rows, f.held))) for f in folds]
    weights, rates = task.weights(rows), np.exp(task.start)
    is_classes = task.least_squares == "classes"
    targets = np.eye(len(rates))[task.targets[rows]] - rates if is_classes else task.targets[rows].astype(np.float64)
    ridge = _ridge(encoding, candidate.inputs[rows], targets, weights, with_whole(folds), deadline)
    scale, shift = np.ones(len(rates)), np.zeros(len(rates))
    if is_classes:
        scale, held = 1 / np.maximum(rates, _RAREST), np.concatenate([fold.held for fold in folds])
        # A regression need not wait for SciPy's optimisers to be imported.
        from ranvier.estimators.tabular.calibration import calibrated_head

        head = calibrated_head(scale * ridge.held, task.targets[rows[held]], weights[held], True, deadline, looseness=6)
        scale, shift = scale * head.scale, np.array(head.shift)
    pairs = zip(ridge.coefficients * scale, ridge.intercepts * scale + shift, strict=True)
    *by_fold, whole = (_network(encoding, *pair) for pair in pairs)
    return Solution(by_fold, whole, ridge.error)


def _ridge(
    encoding: Encoding, inputs: Any, targets: Floats, weights: Floats, folds: list[Fold], deadline: float
) -> Ridge:
    """Its coefficients are for the rows of a `Lookup` layer's weights."""
    if encoding.sparse:
        return fit_ridge(inputs.astype(np.float64), targets, weights, folds, deadline)
    plain = len(encoding.plain)
    numbers = inputs[:, :plain].astype(np.float64)
    deviations = np.sqrt(np.average(np.square(numbers - np.average(numbers, 0, weights)), 0, weights))
    # The range keeps a rare flag from growing as large as a common one.
    spreads = np.maximum(deviations, np.ptp(numbers, axis=0) / _MOST_DEVIATIONS)
    number_scales = _NUMBER_SCALE / np.where(spreads > 1e-9, spreads, 1)
    numbers *= number_scales
    blocks = [numbers]
    for positions, size, is_ordered in zip(inputs.T[plain:], encoding.sizes, encoding.ordered, strict=True):
        if is_ordered:
            blocks.append(_BIN_SCALE * np.clip(positions[:, None] - np.arange(size), 0, 1))
        else:
            blocks.append(one_hot(positions, size))
    scales = np.append(number_scales, np.where(encoding.ordered, _BIN_SCALE, 1).repeat(encoding.sizes))
    is_sparse = sum(block.shape[1] for block in blocks if sparse.issparse(block)) > MOST_DIRECT / 2
    blocks = [b.toarray() if sparse.issparse(b) and not is_sparse else b for b in blocks if b.shape[1]]
    centres = [np.zeros(b.shape[1]) if sparse.issparse(b) else np.average(b, 0, weights) for b in blocks]
    blocks = [b if sparse.issparse(b) else b - centre for b, centre in zip(blocks, centres, strict=True)]
    design = sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr") if is_sparse else np.hstack(blocks)
    is_wide = not is_sparse and design.shape[1] * _AMPLE_ROWS > len(inputs)
    fit = fit_adaptive_ridge if is_wide else fit_ridge
    coefficients, intercepts, held, error = fit(design, targets, weights, folds, deadline)
    return Ridge(coefficients * scales[:, None], intercepts - np.concatenate(centres) @ coefficients, held, error)


def _network(encoding: Encoding, weights: Floats, biases: Floats) -> Network:
    layer = (
        Lookup(len(biases), sizes=encoding.sizes, ordered=encoding.ordered) if encoding.tables else Dense(len(biases))
    )
    return Network(len(encoding.inputs), [layer], parameters=np.append(weights, biases))
