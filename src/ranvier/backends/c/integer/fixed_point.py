"""Real numbers as scaled integers, and arithmetic on them.

Each unit has its own scale and offset, so shifting and scaling by constants cost nothing: scalers, batch statistics and
the units of the outputs all end up in the weights or in a conversion that was needed anyway.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.c.integer import program as ints
from ranvier.backends.c.integer.program import INT32_MAX, Int

Numbers: TypeAlias = Array | float

#: The largest 16-bit value; and a bound on 32-bit values under which two of them can be added.
SHORT, LONG = 2**15 - 1, 2**30 - 1
#: A value saturates this share of its calibrated range beyond each end of it.
HEADROOM = 0.5
#: The largest divisor. It leaves 13 bits of quotient.
_DIVISOR = 2**18
#: What float64 may have added to a whole number.
_NOISE = 1e-6


@dataclass(frozen=True, eq=False)
class Fixed:
    """`q * scale + offset`, unit by unit."""

    q: Int
    scale: Array
    offset: Array
    #: The exact model's values for the calibration rows, of shape (rows, units).
    values: Array
    #: 1 where the value is NaN.
    missing: Int | None = None

    def __post_init__(self) -> None:
        is_sound = np.isfinite(self.scale)
        for name, part in ("scale", np.where(is_sound, self.scale, 0)), ("offset", np.where(is_sound, self.offset, 0)):
            vars(self)[name] = np.broadcast_to(np.asarray(part, np.float64), self.width)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def is_constant(self) -> bool:
        return not self.scale.any()

    @property
    def is_uniform(self) -> bool:
        """Whether all units have one scale and one offset."""
        return bool((self.scale == self.scale[0]).all() and (self.offset == self.offset[0]).all())

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """What no input can take it beyond."""
        ends = [end * self.scale + self.offset for end in (self.q.low, self.q.high)]
        return np.minimum(*ends), np.maximum(*ends)

    def window(self, headroom: float = HEADROOM) -> tuple[Array, Array]:
        """The range that is worth representing."""
        low, high = padded(*observed(self.values), headroom)
        return np.clip(low, *self.bounds), np.clip(high, *self.bounds)


def constant(values: Numbers, rows: int) -> Fixed:
    offset = np.array(values, np.float64, ndmin=1)
    return Fixed(ints.constant(0), np.zeros(1), offset, np.broadcast_to(offset, (rows, len(offset))))


def whole(q: Int, values: Array) -> Fixed:
    return Fixed(q, np.ones(1), np.zeros(1), values)


def observed(values: Array, is_pooled: bool = False) -> tuple[Array, Array]:
    """The least and the greatest finite value of each unit, or of all. Where there is none, both are zero."""
    options: dict[str, Any] = {"axis": None if is_pooled else 0, "where": np.isfinite(values)}
    low, high = np.atleast_1d(values.min(initial=np.inf, **options), values.max(initial=-np.inf, **options))
    return np.where(low <= high, low, 0), np.where(low <= high, high, 0)


def varies(low: Array, high: Array) -> Array:
    """Whether a range is more than the rounding of float64."""
    return np.asarray(high - low > abs(low) / 2**46)


def padded(low: Array, high: Array, headroom: float = HEADROOM) -> tuple[Array, Array]:
    """A unit that never varied gets its own size as its range, or else that of the others."""
    span = np.where(varies(low, high), high - low, 0)
    span = np.where(span > 0, span, np.where(low != 0, abs(low), span.max() or 1))
    return low - headroom * span, high + headroom * span


def grid(low: Array, high: Array) -> tuple[Array, Array]:
    """The scale and the offset with which 16 bits cover a range. The offset is zero unless that wastes too many."""
    offset = np.where(np.maximum(-low, high) <= 2 * (high - low), 0, low / 2 + high / 2)
    reach = np.maximum(offset - low, high - offset)
    return np.where(reach > 0, reach / SHORT, 1), offset


def convert(
    x: Fixed, scale: Numbers, offset: Numbers, low: Numbers = -SHORT, high: Numbers = SHORT, bits: int = 16
) -> Int:
    """`x` as an integer of another scale and offset, saturated to lie from `low` to `high`.

    That is `((q - centre) >> shift) * multiplier >> point`, which keeps `bits` of `q`. With 16, the product fits in 32.
    """
    q, (low, high) = x.q, np.array(np.broadcast_arrays(low, high), np.float64)
    anchor, size = np.clip(0, low, high), np.maximum(high - low, 1)
    ratio = np.nan_to_num(x.scale / scale, posinf=0, neginf=0)
    at_zero = np.nan_to_num((x.offset - offset) / scale, posinf=1e300, neginf=-1e300)
    centre = np.round(np.nan_to_num((anchor - at_zero) / ratio) * (ratio != 0))
    centre = np.clip(centre, np.minimum(q.low, 0), np.maximum(q.high, 0))
    # Beyond these sizes, a single step of q saturates all the same.
    at_centre = np.clip(at_zero + centre * ratio, anchor - 2 * size, anchor + 2 * size)
    ratio = np.clip(ratio, -4 * size, 4 * size)
    reach = np.minimum(
        np.maximum(high - anchor, anchor - low) / abs(ratio) + 1, np.maximum(q.high - centre, centre - q.low)
    )
    shift = np.maximum(np.floor(_NOISE - np.log2(abs(ratio))), np.ceil(np.log2(reach / (2**bits + 2**10)))) * (
        ratio != 0
    )
    shift = np.clip(np.nan_to_num(shift), 0, np.maximum(np.ceil(np.log2(q.reach + 1)), 0))
    t, ratio = ints.shift_right(_centred(q, centre, 2**shift // 2), shift), ratio * 2**shift
    if (abs(ratio - 1) > _NOISE).any():
        t = _scaled(t, ratio, np.ceil(reach / 2**shift) * (ratio != 0))
    return ints.clip(ints.add(t, np.round(at_centre)), low, high)


def _centred(q: Int, centre: Array, half: Array) -> Int:
    """`q - centre`, plus the `half` that makes the next shift round to nearest, wherever that costs no addition."""
    if centre.any():
        return ints.add(q, half - centre)
    if q.op == "maximum" and not q.args[1].reach.any():  # a rectifier
        return ints.maximum(_centred(q.args[0], centre, half), 0)
    return ints.add(q, half) if q.op == "add" and q.args[1].op == "constant" else q


def _scaled(t: Int, ratio: Array, reach: Array) -> Int:
    """`t * ratio`, for `t` up to `reach`."""
    cap = reach.max()
    largest = min(SHORT, (INT32_MAX - 2**15) // (cap + 1)) if cap < 2**17 else SHORT
    point = np.clip(np.floor(np.log2(largest / abs(ratio))), 1, 15)
    if (abs(ratio - np.round(ratio)) <= _NOISE).all():
        point = np.zeros(1)
    elif point.min() >= 13:
        point = point.min(keepdims=True)
    multiplier = np.round(ratio * 2**point)
    caps = cap if cap * abs(multiplier).max() < INT32_MAX - 2**15 else reach
    product = ints.multiply(ints.clip(t, -caps, caps), multiplier)
    if (point == point[0]).all():
        return ints.shift_right(ints.add(product, 2 ** point[0] // 2), point)
    return ints.shift_right(ints.add(ints.shift_right(product, point - 1), 1), 1)


def on_grid(x: Fixed, scale: Array, offset: Array, limit: float = SHORT) -> Fixed:
    return replace(x, q=convert(x, scale, offset, -limit, limit), scale=scale, offset=offset)


def shifted_to(x: Fixed, wanted: Array, offset: Array, limit: float = SHORT) -> Fixed:
    """On the finest grid, no finer than `wanted`, that a shift can reach."""
    scale = x.scale * 2 ** np.ceil(np.log2(wanted / abs(x.scale)) - _NOISE)
    return on_grid(x, np.where(np.isfinite(scale) & (scale != 0), scale, wanted), offset, limit)


def centre_of(x: Fixed, low: Array, high: Array) -> Array:
    """An offset near a range, that `x` can take without rounding. Its own will do unless that wastes too many bits."""
    if (np.maximum(x.offset - low, high - x.offset) <= 2 * (high - low)).all():
        return x.offset
    return np.asarray(x.offset + np.nan_to_num(np.round((low / 2 + high / 2 - x.offset) / x.scale) * x.scale))


def narrowed(x: Fixed, has_offset: bool = True) -> Fixed:
    """In 16 bits, of which it uses nearly all."""
    is_narrow = x.q.reach.max() <= SHORT
    low, high = x.bounds if is_narrow else x.window()
    offset = centre_of(x, low, high) if has_offset else np.zeros(1)
    if is_narrow and not has_offset and not x.offset.any():
        return x
    reach = np.maximum(offset - low, high - offset)
    return shifted_to(x, np.where(reach > 0, reach, 1) / SHORT, offset)


def pooled(x: Fixed) -> Fixed:
    """In 16 bits, on one grid for all units."""
    if x.is_uniform and x.scale[0] > 0 and x.q.reach.max() <= 2 * SHORT:
        return x
    return on_grid(x, *grid(*padded(*observed(x.values, is_pooled=True))))


def affine(x: Fixed, factor: Numbers, term: Numbers) -> Fixed:
    return Fixed(x.q, x.scale * factor, x.offset * factor + term, x.values * factor + term, x.missing)


def add(a: Fixed, b: Fixed) -> Fixed:
    if a.is_constant or b.is_constant:
        return affine(a, 1, b.offset) if b.is_constant else affine(b, 1, a.offset)
    values = a.values + b.values
    if (scale := _common_step(a, b, values)) is None:
        a, b = narrowed(a), narrowed(b)
        scale = np.maximum(abs(a.scale), abs(b.scale)) / 2**14
    first, second = (np.round(x.scale / scale) for x in (a, b))
    left = ints.multiply(a.q, first)
    q = ints.subtract(left, b.q) if (second == -1).all() else ints.add(left, ints.multiply(b.q, second))
    return Fixed(q, scale, a.offset + b.offset, values, either(a.missing, b.missing))


def _common_step(a: Fixed, b: Fixed, sums: Array) -> Array | None:
    """A scale on which both can be added in 32 bits with none dropped, as a date and its whole weeks must be."""
    scale = np.nan_to_num(np.minimum(*(np.where(x.scale != 0, abs(x.scale), np.inf) for x in (a, b))), posinf=1)
    if all(((x.scale % 1 == 0) & (abs(x.scale) <= LONG)).all() for x in (a, b)):
        scale = np.maximum(np.gcd(a.scale.astype(np.int64), b.scale.astype(np.int64)), 1.0)

    def error(step: Array) -> Array:
        return np.asarray(sum(x.q.reach * abs(x.scale - np.round(x.scale / step) * step) for x in (a, b)))

    spare_bits = np.floor(np.log2(LONG * scale / (a.q.reach * abs(a.scale) + b.q.reach * abs(b.scale))))
    scale = np.where(error(scale) <= _NOISE * scale, scale, scale / 2**spare_bits)
    low, high = padded(*observed(sums))
    return scale if ((spare_bits >= 0) & (error(scale) <= (high - low) / 2**15)).all() else None


def subtract(a: Fixed, b: Fixed) -> Fixed:
    return add(a, affine(b, -1, 0))


def multiply(a: Fixed, b: Fixed) -> Fixed:
    if a.is_constant or b.is_constant:
        return affine(a, b.offset, 0) if b.is_constant else affine(b, a.offset, 0)
    a, b = narrowed(a, has_offset=False), narrowed(b, has_offset=False)
    return Fixed(
        ints.multiply(a.q, b.q), a.scale * b.scale, np.zeros(1), a.values * b.values, either(a.missing, b.missing)
    )


def reciprocal(x: Fixed) -> Fixed:
    """One division, with the smallest divisor that was seen scaled to about 15 bits."""
    if x.is_constant:
        return constant(1 / x.offset, len(x.values))
    smallest, largest = observed(np.where(x.values != 0, abs(x.values), np.nan))
    wanted = np.maximum(smallest / 2**15, 2 * largest / _DIVISOR)
    if x.offset.any() or x.q.reach.max() > LONG or not (abs(np.log2(abs(x.scale) / wanted)) <= 2).all():
        x = shifted_to(x, np.where(wanted > 0, wanted, 1), np.zeros(1), _DIVISOR)
    is_negative = ints.less(x.q, 0)
    q = ints.divide(ints.constant(INT32_MAX), ints.maximum(_negated_if(is_negative, x.q), 1))
    return Fixed(_negated_if(is_negative, q), 1 / (x.scale * INT32_MAX), np.zeros(1), 1 / x.values, x.missing)


def _negated_if(condition: Int, q: Int) -> Int:
    return ints.select(condition, ints.multiply(q, -1), q)


def floor(x: Fixed) -> Fixed:
    """An integer division, which is exact where a whole number of steps make 1."""
    x = _rising(x)
    steps = 1 / np.where(x.scale > 0, x.scale, 1)
    # A divisor with a fraction is multiplied up, as far as 32 bits allow.
    is_whole = (abs(steps - np.round(steps)) <= _NOISE) & (steps > 0.5)
    factor = np.where(is_whole, 1, 2 ** np.ceil(np.log2(np.maximum(2**22 / steps, 1))))
    divisor, least = np.round(steps * factor), np.floor(x.bounds[0])
    start = np.floor((x.offset - least) * divisor + _NOISE * factor)
    numerator = ints.maximum(ints.add(ints.multiply(x.q, factor * (x.scale > 0)), start), 0)
    q = ints.divide(numerator, ints.constant(divisor))
    return Fixed(q, np.ones(1), least, np.floor(x.values), x.missing)


def is_below(a: Fixed, b: Fixed, or_equal: bool) -> Int:
    """Against a constant, the comparison is exact."""
    gap = _rising(subtract(a, b))
    crossing = -gap.offset / gap.scale
    first_false = np.floor(crossing + _NOISE) + 1 if or_equal else np.ceil(crossing - _NOISE)
    first_false = np.where(
        gap.scale > 0, first_false, np.where((gap.offset <= 0) & (or_equal | (gap.offset < 0)), np.inf, -np.inf)
    )
    holds = ints.less(gap.q, np.clip(np.nan_to_num(first_false, nan=-np.inf), gap.q.low, gap.q.high + 1))
    return holds if gap.missing is None else ints.multiply(holds, opposite(gap.missing))


def opposite(condition: Int) -> Int:
    return ints.less(condition, 1)


def either(a: Int | None, b: Int | None) -> Int | None:
    return ints.maximum(a, b) if a and b and a is not b else a or b


def select(condition: Int, a: Fixed, b: Fixed, values: Array) -> Fixed:
    missing = ints.select(condition, *(x.missing or ints.constant(0) for x in (a, b)))
    # `where(x == x, x, fill)` leaves nothing missing, though the bounds cannot show it.
    is_filled = not b.missing and condition.op == "less" and condition.args[0] is a.missing
    if condition.op == "constant":
        first, second = a.q, b.q
        scale, offset = np.where(condition.low, a.scale, b.scale), np.where(condition.low, a.offset, b.offset)
    elif a.is_constant and b.is_constant and np.isfinite(a.offset - b.offset).all():
        first, second, scale, offset = ints.constant(1), ints.constant(0), a.offset - b.offset, b.offset
    else:
        first, second, scale, offset = _on_one_grid(a, b, values)
    kept = missing if missing.high.any() and not is_filled else None
    return Fixed(ints.select(condition, first, second), scale, offset, values, kept)


def extreme(a: Fixed, b: Fixed, is_maximum: bool) -> Fixed:
    values = (np.maximum if is_maximum else np.minimum)(a.values, b.values)
    first, second, scale, offset = _on_one_grid(a, b, values, np.inf * (1 if is_maximum else -1))
    first, second = (second, first) if first.op == "constant" else (first, second)
    q = (ints.maximum if is_maximum else ints.minimum)(first, second)
    return Fixed(q, scale, offset, values, either(a.missing, b.missing))


def clipped(x: Fixed, low: Array, high: Array) -> Fixed:
    """The grid runs from one limit to the other, however narrow they are beside the range of `x`."""
    x = replace(x, values=np.clip(x.values, low, high))
    scale = np.where(high > low, high - low, 1) / 2**14
    return replace(x, q=convert(x, scale, low, 0, 2**14 * (high > low)), scale=scale, offset=low)


def row_sum(x: Fixed) -> Fixed:
    if not ((x.scale == x.scale[0]).all() and x.q.reach.max() <= 2 * SHORT):
        low, high = x.window()
        x = on_grid(x, np.array([((high - low).max() or 1) / 2 / SHORT]), low / 2 + high / 2)
    q = ints.row_sum(ints.spread(x.q, x.width))
    return Fixed(q, x.scale[:1], x.offset.sum(keepdims=True), x.values.sum(axis=1, keepdims=True))


def row_max(x: Fixed) -> Fixed:
    """`x` is `pooled`."""
    return Fixed(
        ints.row_max(ints.spread(x.q, x.width)), x.scale[:1], x.offset[:1], x.values.max(axis=1, keepdims=True)
    )


def take(x: Fixed, columns: Array) -> Fixed:
    missing = x.missing and ints.take(x.missing, columns)
    return Fixed(ints.take(x.q, columns), x.scale[columns], x.offset[columns], x.values[:, columns], missing)


def concatenate(parts: list[Fixed]) -> Fixed:
    q, missing = (
        ints.concatenate([ints.spread(getattr(x, name) or ints.constant(0), x.width) for x in parts])
        for name in ("q", "missing")
    )
    scale, offset, values = (np.hstack([getattr(x, name) for x in parts]) for name in ("scale", "offset", "values"))
    return Fixed(q, scale, offset, values, missing if missing.high.any() else None)


def _rising(x: Fixed) -> Fixed:
    """The same values, with no negative scale."""
    return replace(x, q=ints.multiply(x.q, np.where(x.scale < 0, -1, 1)), scale=abs(x.scale))


def _on_one_grid(a: Fixed, b: Fixed, values: Array, toward: float = 0) -> tuple[Int, Int, Array, Array]:
    """Both as integers, and their scale and offset. Beside a constant, a value keeps all of its resolution.

    `toward` is the direction in which the result lies from both, if it is their maximum or minimum.
    """
    if a.is_constant != b.is_constant:
        x, number = (_rising(b), a.offset) if a.is_constant else (_rising(a), b.offset)
        place = (number - x.offset) / x.scale
        if toward:  # a limit that is never reached may as well lie at the bound
            place = np.maximum(place, x.q.low) if toward > 0 else np.minimum(place, x.q.high)
        if (abs(place) <= LONG).all() or np.array_equal(place, x.q.low) or np.array_equal(place, x.q.high):
            q, factor = x.q, np.ones(1)
            if (abs(place - np.round(place)) > _NOISE).any():
                reach = np.maximum(abs(place), abs((np.array(x.window()) - x.offset) / x.scale).max(axis=0))
                factor = 2 ** np.floor(np.log2(np.maximum(2**24 / (reach + 1), 1)))
                q = ints.multiply(ints.clip(q, -(LONG // factor), LONG // factor), factor) if factor.max() > 1 else q
            pair = q, ints.constant(np.round(place * factor))
            return pair[a.is_constant], pair[b.is_constant], x.scale / factor, x.offset
    low, high = padded(*observed(values))
    for x in filter(lambda x: x.is_constant and not toward, (a, b)):  # a branch that no calibration row took
        low, high = (
            end(edge, np.where(np.isfinite(x.offset), x.offset, edge))
            for end, edge in ((np.minimum, low), (np.maximum, high))
        )
    scale, offset = grid(low, high)
    return convert(a, scale, offset), convert(b, scale, offset), scale, offset
