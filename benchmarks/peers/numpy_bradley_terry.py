"""A Bayesian Bradley-Terry model in dense NumPy: Newton's method, with MacKay's rule for each column's prior."""

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit


def fit(features, columns, pairs):
    """`features` has a row for each item, and `columns` says which column each feature is of. Winners come first."""
    signs, starts = np.tile([1.0, -1.0], len(pairs)), np.arange(0, pairs.size + 1, 2)
    compare = sparse.csr_array((signs, pairs.ravel(), starts), (len(pairs), len(features)))
    leads = compare @ features if len(pairs) < 4 * len(features) else None
    weights, variances = np.zeros(len(columns)), np.full(len(columns), 4.0)
    for _ in range(60):
        chances = expit(compare @ (features @ weights))
        spread = np.sqrt(chances * (1 - chances))[:, None]
        if leads is None:
            curvature = features.T @ ((compare * spread).T @ (compare * spread) @ features)
        else:
            curvature = (scaled := leads * spread).T @ scaled
        root = linalg.lapack.dtrtri(linalg.cholesky(curvature + np.diag(1 / variances), lower=True), lower=True)[0]
        gradient = (chances - 1) @ compare @ features + weights / variances
        weights = weights - (step := root.T @ (root @ gradient))
        squares, counts = np.bincount(columns, weights**2), np.bincount(columns, 1 - (root**2).sum(axis=0) / variances)
        variances, before = ((squares + (squares.sum() + 4) / (counts.sum() + 1)) / (counts + 1))[columns], variances
        if gradient @ step < 0.02 and abs(variances / before - 1).max() < 0.02:
            break
    return weights
