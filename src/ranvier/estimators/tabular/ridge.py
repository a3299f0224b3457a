"""Ridge regression on several folds at once, with the penalty that is best on their held-out rows."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ranvier.arrays import Floats
from ranvier.estimators.tabular.splits import Fold

#: Up to this many rows or columns the equations are solved exactly, and otherwise by conjugate gradients.
MOST_DIRECT = 500
_MOST_ITERATIONS, _TOLERANCE = 60, 2e-3
#: The penalties, in units of the mean squared length of a row.
_PATH = 30 / 3.0 ** np.arange(18)
#: The intercept is a constant column, so many times as large as a row, that the penalty hardly touches it.
_CONSTANT = 10.0
_MOST_REPEATS, _LEAST_PRIOR = 2, 0.05

#: From a penalty to coefficients of shape (folds, columns, outputs).
_PenaltyPath = Callable[[float], Floats]


class Ridge(NamedTuple):
    #: Of shape (folds, columns, outputs) and (folds, outputs).
    coefficients: Floats
    intercepts: Floats
    #: The predictions for each fold's held-out rows in turn, and the weighted sum of their squared errors.
    held: Floats
    error: float


def one_hot(codes: Any, size: int) -> Any:
    """A CSR design with a column for each category. A negative code has none."""
    known = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(known)), (known, codes[known].astype(np.intp))), (len(codes), size))


def fit_ridge(
    design: Any, targets: Floats, weights: Floats, folds: Sequence[Fold], deadline: float, priors: Floats | None = None
) -> Ridge:
    """`design` is dense or CSR. The penalty falls until it has twice been of no use, or the time is up.

    `priors`, of shape (folds, columns), divide each coefficient's penalty. They should be about 1 on average.
    """
    (rows, columns), is_dense = design.shape, isinstance(design, np.ndarray)
    unit = float((design * design).sum()) / rows or 1.0
    ones = np.full((rows, 1), constant := _CONSTANT * unit**0.5)
    design = np.hstack([design, ones]) if is_dense else sparse.hstack([design, ones], format="csr")
    priors = np.c_[np.ones((len(folds), columns)) if priors is None else priors, np.ones(len(folds))]
    shares = np.zeros((rows, len(folds)))
    for place, fold in enumerate(folds):
        shares[fold.train, place] = weights[fold.train]
    is_direct = is_dense and min(design.shape) <= MOST_DIRECT
    solve = (_iterative if not is_direct else _dual if rows <= columns else _primal)(design, targets, shares, priors)
    parts, held = [design[fold.held] for fold in folds], np.concatenate([fold.held for fold in folds])
    best, kept, least, misses = np.empty(0), np.empty(0), np.inf, 0
    for penalty in unit * _PATH:
        solution = solve(penalty)
        predicted = np.concatenate([part @ each for part, each in zip(parts, solution, strict=True)])
        error = float(weights[held] @ np.square(predicted - targets[held]).sum(axis=1))
        misses = 0 if error < 0.9998 * least else misses + 1
        if error < least or not best.size:
            best, kept, least = solution, predicted, error
        if misses == 2 or time.time() > deadline:
            break
    return Ridge(best[:, :-1], best[:, -1] * constant, kept, least)


def fit_adaptive_ridge(design: Any, targets: Floats, weights: Floats, folds: Sequence[Fold], deadline: float) -> Ridge:
    """Ridge regression, repeated while it helps with each penalty in inverse proportion to the last coefficient.

    Each repeat is a step towards the lasso (Grandvalet, 1998), which does better where few of many columns matter.
    """
    ridge = fit_ridge(design, targets, weights, folds, deadline)
    for _ in range(_MOST_REPEATS):
        sizes = np.linalg.norm(ridge.coefficients, axis=2)
        if time.time() > deadline or not sizes.any(axis=1).all():
            break
        priors = sizes / sizes.mean(axis=1, keepdims=True) + _LEAST_PRIOR
        if (adapted := fit_ridge(design, targets, weights, folds, deadline, priors)).error >= ridge.error:
            break
        ridge = adapted
    return ridge


def _primal(design: Floats, targets: Floats, shares: Floats, priors: Floats) -> _PenaltyPath:
    """An equation for each column."""

    def gram(weights: Floats) -> Floats:
        rows = np.flatnonzero(weights)
        scaled = design[rows] * np.sqrt(weights[rows, None])
        return scaled.T @ scaled

    # A fold leaves out few rows, so it is quicker to take those away from the whole.
    whole = gram(most := shares.max(axis=1))
    systems = [
        (root[:, None] * (whole - gram(most - each)) * root, (design.T @ (targets * each[:, None])) * root[:, None])
        for each, root in zip(shares.T, np.sqrt(priors), strict=True)
    ]
    return lambda penalty: np.array([_solved(*system, penalty) for system in systems]) * np.sqrt(priors)[..., None]


def _dual(design: Floats, targets: Floats, shares: Floats, priors: Floats) -> _PenaltyPath:
    """An equation for each row, since the solution lies in the span of the rows."""
    systems = []
    for each, prior in zip(shares.T, priors, strict=True):
        roots = np.sqrt(each[(rows := np.flatnonzero(each)), None])
        span = (scaled := design[rows] * roots).T * prior[:, None]
        systems.append((span, scaled @ span, targets[rows] * roots))
    return lambda penalty: np.array([span @ _solved(gram, right, penalty) for span, gram, right in systems])


def _solved(gram: Floats, right: Floats, penalty: float) -> Floats:
    rounding = 1e-13 * np.trace(gram)
    factor = linalg.cho_factor(gram + (penalty + rounding) * np.eye(len(gram)), check_finite=False)
    return np.asarray(linalg.cho_solve(factor, right, check_finite=False))


def _iterative(design: Any, targets: Floats, shares: Floats, priors: Floats) -> _PenaltyPath:
    """Preconditioned conjugate gradients for all folds and outputs together, each from its last solution."""
    folds, outputs = shares.shape[1], targets.shape[1]
    shares, precisions = shares.repeat(outputs, axis=1), 1 / priors.T.repeat(outputs, axis=1)
    right, diagonal = design.T @ (shares * np.tile(targets, folds)), (design * design).T @ shares
    x = np.zeros_like(right)

    def solve(penalty: float) -> Floats:
        penalties = penalty * precisions

        def times(v: Floats) -> Floats:
            return np.asarray(design.T @ (shares * (design @ v)) + penalties * v)

        inverse, residual = 1 / (diagonal + penalties), right - times(x)
        enough, direction, last = _TOLERANCE**2 * (right * right * inverse).sum(), np.zeros_like(x), np.ones(x.shape[1])
        for _ in range(_MOST_ITERATIONS):
            size = (residual * (preconditioned := residual * inverse)).sum(axis=0) + 1e-300
            if size.sum() <= enough + 1e-200:
                break
            direction, last = preconditioned + size / last * direction, size
            step = size / ((direction * (product := times(direction))).sum(axis=0) + 1e-290)
            x[...] += step * direction
            residual -= step * product
        return np.array(x.reshape(-1, folds, outputs).transpose(1, 0, 2))

    return solve
