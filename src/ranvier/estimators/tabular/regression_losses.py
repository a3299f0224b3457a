"""`loss=` and `exposure=`: what a regressor's members learn, and the head that undoes the scaling."""

from dataclasses import replace
from typing import Any

import numpy as np

from ranvier.arguments import look_up
from ranvier.arrays import Floats
from ranvier.estimators.tabular.head import Head
from ranvier.metrics.outcomes import root_mean_square
from ranvier.nn import losses
from ranvier.nn.losses import AbsoluteError, Gamma, Loss, Poisson, SquaredError, Tweedie

_LOSSES = {name: losses.NAMED[name] for name in ("squared_error", "absolute_error", "poisson", "gamma", "tweedie")}


def regression_loss(given: Any) -> Loss:
    is_instance = type(given) in map(type, _LOSSES.values())
    return given if is_instance else look_up("loss", given, _LOSSES)


def degree(loss: Loss) -> float:
    """Scaling a target and its prediction by `c` scales their loss by `c ** degree`.

    So a total with an exposure is learned exactly as its rate, weighted by the exposure to this power.
    """
    return 2 - loss.power if isinstance(loss, Tweedie) else {SquaredError: 2, Poisson: 1, Gamma: 0}.get(type(loss), 1)


def check_targets(loss: Loss, values: Floats, name: str) -> None:
    if loss.link is None:
        return
    is_gamma, title = isinstance(loss, Gamma), type(loss).__name__
    if count := np.count_nonzero(values <= 0 if is_gamma else values < 0):
        instead = "tweedie" if values.min() == 0 else "squared_error"
        raise ValueError(
            f"The {title} loss needs a target that is {'positive' if is_gamma else 'never negative'}, but {name} goes "
            f"down to {values.min():g}. Leave out those {count:,} rows, or use the loss {instead!r}."
        )


def standardising_head(loss: Loss, rates: Floats, weights: Floats) -> Head:
    """The head under which a raw score of zero is the best constant, and the targets' spread is about 1."""
    mean = np.average(rates, axis=0, weights=weights)
    if loss.link is not None:
        if not mean.all():
            raise ValueError(f"The target is 0 in every row, so the {type(loss).__name__} loss has nothing to learn.")
        return Head((1.0,) * len(mean), tuple(np.log(mean).tolist()), exp=True)
    centre, spread = mean, root_mean_square(rates - mean, weights)
    if isinstance(loss, AbsoluteError):
        centre = np.quantile(rates, 0.5, axis=0, weights=weights, method="inverted_cdf")
        spread = np.average(np.abs(rates - centre), axis=0, weights=weights)
    least, most, largest = rates.min(axis=0), rates.max(axis=0), np.finfo(float).max
    bounds = np.where(least >= 0, 0, -largest), np.where((most <= 0) & (least < 0), 0, largest)
    scale, shift, low, high = (tuple(v.tolist()) for v in (spread, centre, *bounds))
    return Head(scale, shift, low=low, high=high)


def widened(head: Head, rates: Floats) -> Head:
    """Without the bounds that new targets break."""
    if not head.low:
        return head
    largest = np.finfo(float).max
    low = np.where(rates.min(axis=0) < head.low, -largest, head.low)
    high = np.where(rates.max(axis=0) > head.high, largest, head.high)
    scale = np.where(np.greater(head.scale, 0), head.scale, root_mean_square(rates - head.shift, None))
    return replace(head, scale=tuple(scale.tolist()), low=tuple(low.tolist()), high=tuple(high.tolist()))


def standardised(head: Head, rates: Floats) -> Floats:
    """The targets on the scale of the raw scores, or of their exponentials."""
    if head.exp:
        return np.where(rates > 0, np.maximum(rates / np.exp(head.shift), 1e-30), 0)
    return (rates - head.shift) / np.where(np.greater(head.scale, 0), head.scale, 1)


def balanced(head: Head, loss: Loss, raw: Floats, rates: Floats, weights: Floats) -> Head:
    """With the intercept that suits held-out rows best. Averaging logarithms and stopping early both bias the total."""
    if not head.exp:
        return head
    mean, actual = np.exp(raw), standardised(head, rates)
    shares = weights[:, None] * mean ** degree(loss)
    # One more average row, predicted exactly, keeps a few rows from moving it far.
    ratio = ((shares * actual / mean).sum(axis=0) + 1) / (shares.sum(axis=0) + 1)
    return replace(head, shift=tuple((head.shift + np.log(ratio)).tolist()))
