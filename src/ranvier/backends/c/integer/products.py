"""Products with quantised weights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.c.integer import fixed_point as fixed
from ranvier.backends.c.integer import program as ints
from ranvier.backends.c.integer.fixed_point import LONG, SHORT, Fixed

#: Rounding errors are passed on within blocks of this many inputs, which bounds the time and the memory.
_BLOCK = 512
#: A product carries an outlier on in full, so its inputs get more headroom than other values.
_HEADROOM = 1.0
_TINY = 1e-200


class Precision(NamedTuple):
    largest_weight: int
    #: From 0 to 1: how far an input with small weights gives up its own bits, so that those weights get more.
    smoothing: float
    #: The error allowed to an activation's table, as a share of its values' spread; and the table's longest length.
    tolerance: float
    most_segments: int
    #: The bits of a graded table's argument. More than 16 take a 64-bit product.
    graded_bits: int


PRECISIONS = {"int8": Precision(127, 1.0, 2**-9, 1024, 16), "int16": Precision(SHORT, 0.4, 2**-12, 2048, 21)}


def product(left: Fixed, weights: Array, biases: Array, precision: Precision) -> Fixed:
    """`left @ weights + biases`, with 16-bit inputs and a scale for each column of the weights."""
    values = left.values @ weights + biases
    # Sums of 8-bit weights stay within 32 bits, unless that would leave the inputs fewer than 12.
    limit = (
        np.clip(LONG // (precision.largest_weight * left.width), 2**11, SHORT)
        if precision.largest_weight < SHORT
        else SHORT
    )
    left = _balanced(left, weights, precision.smoothing, limit)
    steps = weights * left.scale[:, None]
    scale = _scale(steps, precision, biases)
    seen = np.nan_to_num((left.values - left.offset) / left.scale).clip(-limit, limit)
    rounded = _rounded(steps / scale, seen, precision.largest_weight)
    # The biases make up for the mean of what rounding did.
    start = biases + left.offset @ weights + seen.mean(axis=0) @ (steps - rounded * scale)
    bias = np.round(start / scale)
    bias = np.where(abs(bias) <= LONG // 2, bias, 0)
    offset = np.where(abs(start / scale - bias) <= 0.5, 0, start)
    return Fixed(ints.add(ints.dot(ints.spread(left.q, left.width), rounded), bias), scale, offset, values)


def look_up(codes: Fixed, sizes: Array, weights: Array, values: Array, precision: Precision) -> Fixed:
    """The sum of a row of `weights` for each code. One that lies outside its table reads an added row of zeros."""
    firsts, whole = np.cumsum(sizes) - sizes, fixed.floor(codes)
    code = ints.add(whole.q, whole.offset)
    is_inside = ints.multiply(fixed.opposite(ints.less(code, 0)), ints.less(code, sizes))
    is_inside = ints.multiply(is_inside, fixed.opposite(codes.missing)) if codes.missing else is_inside
    rows = ints.select(is_inside, ints.add(ints.clip(code, 0, sizes - 1), firsts), ints.constant(len(weights)))
    scale = _scale(weights, precision, np.zeros(1))
    table = np.round(np.vstack([weights, 0 * weights[:1]]) / scale)
    return Fixed(ints.look_up(ints.spread(rows, len(sizes)), table), scale, np.zeros(1), values)


def scatter(x: Fixed, columns: Array, values: Array) -> Fixed:
    x, ones = fixed.pooled(x), 1.0 * (columns[:, None] == np.arange(values.shape[1]))
    return Fixed(ints.dot(ints.spread(x.q, x.width), ones), x.scale[:1], x.offset @ ones, values)


def _scale(weights: Array, precision: Precision, biases: Array) -> Array:
    """A column of zeros takes its scale from its bias, or else from the other columns."""
    largest = abs(weights).max(axis=0)
    largest = np.where(largest > _TINY, largest, abs(biases) / SHORT)
    return np.where(largest > _TINY, largest, max(largest.max(), _TINY)) / precision.largest_weight


def _balanced(left: Fixed, weights: Array, smoothing: float, limit: float) -> Fixed:
    """Inputs on grids such that every row of weights is about as large, as in SmoothQuant (Xiao et al., 2023)."""
    # A unit that never varied has no say in the grids of the others, and gets as much range as its weights allow.
    varies = fixed.varies(*(seen := fixed.observed(left.values)))
    low, high = np.where(varies, left.window(_HEADROOM), seen)
    offset = fixed.centre_of(left, low, high)
    reach = np.maximum(offset - low, high - offset)
    effects = (abs(weights) * (reach * varies)[:, None]).max(axis=0)
    gain = (abs(weights) / np.where(effects > 0, effects, np.inf)).max(axis=1)
    share = np.where(varies, np.clip(gain * reach, 2**-8, 1), 1)
    wanted = np.maximum(np.where(gain > 0, share ** (1 - smoothing) / gain, reach + (reach == 0)), reach) / limit
    return fixed.shifted_to(replace(left, missing=None), wanted, offset, limit)


def _rounded(weights: Array, inputs: Array, largest: int) -> Array:
    """Round row by row, and let later rows make up for each error on these inputs: GPTQ (Frantar et al., 2023)."""
    weights, order = weights.copy(), np.argsort(-inputs.var(axis=0), kind="stable")
    for rows in np.split(order, range(_BLOCK, len(order), _BLOCK)):
        covariance = np.atleast_2d(np.cov(inputs[:, rows], rowvar=False, bias=True))
        # With few calibration rows for the inputs, the covariance is mostly chance.
        damping = (1e-5 + 0.1 * len(rows) / len(inputs)) * np.trace(covariance) / len(rows) + 1e-6
        factor = np.linalg.cholesky(np.linalg.inv(covariance + damping * np.eye(len(rows)))).T
        part = weights[rows]
        for row in range(len(rows)):
            nearest = np.clip(np.round(part[row]), -largest, largest)
            part[row + 1 :] -= np.outer(factor[row, row + 1 :] / factor[row, row], part[row] - nearest)
            part[row] = nearest
        weights[rows] = part
    return weights
