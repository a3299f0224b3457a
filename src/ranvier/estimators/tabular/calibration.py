"""Probabilities that mean what they say."""

import math
import time

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ranvier.arrays import Floats, Indices
from ranvier.estimators.tabular.head import Head

# Normal priors that keep a few rows from moving the probabilities far, as standard deviations.
_LOG_SCALE_PRIOR, _SHIFT_PRIOR = 0.3, 0.5
_MOST_LOGITS = 2_000_000


def calibrated_head(
    logits: Floats, labels: Indices, weights: Floats, shifts: bool, deadline: float = math.inf, looseness: float = 1
) -> Head:
    """The temperature and, if `shifts`, the shift for each class that best fit held-out logits.

    At the best shifts, each class's mean probability is its rate. `looseness` widens the priors.
    """
    step = -(-logits.size // _MOST_LOGITS)
    logits, labels, weights = logits[::step], labels[::step], weights[::step]
    classes, rows = logits.shape[1], np.arange(len(labels))
    precision = (looseness * np.array([_LOG_SCALE_PRIOR, *[_SHIFT_PRIOR] * classes])) ** -2 / len(labels)
    weights = weights / weights.sum()

    def objective(point: Floats) -> tuple[float, Floats]:
        scaled = logits * np.exp(point[0])
        logs = log_softmax(scaled + point[1:], axis=1)
        errors = np.exp(logs)
        errors[rows, labels] -= 1
        errors *= weights[:, None]
        gradient = np.append((errors * scaled).sum(), errors.sum(axis=0) * shifts)
        loss = (precision * point**2).sum() / 2 - (weights * logs[rows, labels]).sum()
        return loss, gradient + precision * point

    def stop_in_time(point: Floats) -> None:
        if logits.size > _MOST_LOGITS / 10 and time.time() > deadline:
            raise StopIteration

    point = minimize(objective, np.zeros(classes + 1), jac=True, method="L-BFGS-B", callback=stop_in_time).x
    return Head((float(np.exp(point[0])),) * classes, tuple(point[1:].tolist()), softmax=True)
