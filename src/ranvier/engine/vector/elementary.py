"""Elementary functions on vectors, from polynomials and bit operations. NaN goes in, NaN comes out.

exp, expm1, log, log1p, tanh and erf are within 4 units in the last place. sin and cos are within 4 units
of the last place of 1, up to |x| = 1e5. Results below twice the smallest normal number become zero.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranvier.engine.vector.values import Value


class _Format(NamedTuple):
    mantissa: int
    bias: int
    #: Constants split into parts that are each exact in this format.
    ln2: tuple[float, ...]
    pi: tuple[float, ...]
    #: How many terms each Taylor series needs.
    log_terms: int
    sin_terms: int
    #: A Chebyshev fit of (exp(r) - 1 - r) / r², up to |r| = ln(2) / 2.
    exp_rest: tuple[float, ...]
    #: Chebyshev fits of erf(x) / x in x², below 1; and of erfc(x) exp(x²) in (x - 2) / (x + 2), above.
    erf_near: tuple[float, ...]
    erf_far: tuple[float, ...]
    #: From here on, erf rounds to 1.
    erf_end: float

    @property
    def rounder(self) -> float:
        """Adding this leaves the nearest whole number in the low bits."""
        return 1.5 * 2.0**self.mantissa


_FORMATS = {
    32: _Format(
        23, 127, (0.693359375, -2.12194440e-4), (3.1415927410125732, -8.742277657347586e-08), 4, 6,
        (0.5000000013462218, 0.16666577003160282, 0.041666464976127526, 0.008363175565468195,
         0.0013933643522487942),
        (1.1283791658483509, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412,
         0.005189087423433974, -0.000801686428716587, 7.875875062685488e-05),
        (0.25539564033045964, -0.4271858882870654, 0.24166402506158718, -0.07897195229375492,
         0.003592670700682327, 0.006837366787588274),
        4.0,
    ),
    64: _Format(
        52, 1023, (0.6931471803691238, 1.9082149292705877e-10), (math.pi, 1.2246467991473532e-16), 10, 10,
        (0.5000000000000001, 0.1666666666666667, 0.04166666666662416, 0.008333333333326141,
         0.0013888888917198588, 0.00019841269874802173, 2.4801521319879672e-05, 2.755725542387984e-06,
         2.762007691611333e-07, 2.510520706464424e-08),
        (1.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792,
         0.0052239776248180145, -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05,
         1.6461000484121368e-06, -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09,
         5.957176147748911e-11),
        (0.25539567631050575, -0.4271858474139579, 0.24165819424246987, -0.07897858101585253,
         0.00373289240349224, 0.006997461747753573, -0.0008471431980760424, -0.0009819773208131022,
         4.3554202452705896e-05, 0.00017436697232946864, 2.754312818566672e-05, -2.7647305443610053e-05,
         -1.4067532694582058e-05, 1.820143195975009e-06, 3.917059299925389e-06),
        6.0,
    ),
}  # fmt: skip


def exp(x: Value) -> Value:
    half_power, rest = _split_exp(_within_range(x), halved=True)
    return rest.fma(2, 2) * half_power


def expm1(x: Value) -> Value:
    half_power, rest = _split_exp(_within_range(x), halved=True)
    result = rest.fma(half_power, half_power - 0.5)
    return result + result


def tanh(x: Value) -> Value:
    size = abs(x).at_most(20)
    power, rest = _split_exp(size + size)
    rise = rest.fma(power, power - 1)
    return x.code.intrinsic("copysign", rise / (rise + 2), x)


def log(x: Value) -> Value:
    return _log(x, 0)


def log1p(x: Value) -> Value:
    return _log(x, 1)


def erf(x: Value) -> Value:
    form = _FORMATS[x.type.bits]
    size, square = abs(x).at_most(form.erf_end), x * x
    far = (-exp(-square)).fma(_polynomial((size - 2) / (size + 2), form.erf_far), 1)
    return (size < 1).choose(x * _polynomial(square, form.erf_near), x.code.intrinsic("copysign", far, x))


def sin(x: Value) -> Value:
    return _sine(x, 0.0)


def cos(x: Value) -> Value:
    return _sine(x, 0.5)


def _sine(x: Value, half_turns: float) -> Value:
    """sin(x + half_turns * pi)."""
    form = _FORMATS[x.type.bits]
    rounded = x.fma(1 / math.pi, half_turns) + form.rounder
    n = (rounded - form.rounder) - half_turns
    # Where x is too large to reduce exactly, the limits keep the result within [-1, 1].
    r = _reduce(x, n, form.pi).at_most(1.6).at_least(-1.6)
    r = (r.as_kind("i") ^ rounded.as_kind("i") << x.type.bits - 1).as_kind("f")
    terms = [(-1) ** (k + 1) / math.factorial(2 * k + 3) for k in range(form.sin_terms)]
    square = r * r
    return (r * square).fma(_polynomial(square, terms), r)


def _log(x: Value, offset: int) -> Value:
    """log(x + offset), without the rounding of that sum."""
    form, total = _FORMATS[x.type.bits], x + offset if offset else x
    # Write the sum as 2^n (1 + rest), with 1 + rest between sqrt(1/2) and sqrt(2).
    one, low, fraction = _bits(x, 1.0), _bits(x, math.sqrt(0.5)), (1 << form.mantissa) - 1
    shifted = total.as_kind("i") + (one - low)
    n = (shifted >> form.mantissa | _bits(x, form.rounder)).as_kind("f") - (form.rounder + form.bias)
    rest = ((shifted & fraction) + low).as_kind("f") - 1
    if offset:
        # Where 2^-n is too small to hold, nothing that matters was lost.
        inverse = (shifted.like(2 * one) - (shifted & ~fraction)).at_least(0).as_kind("f")
        rest = (x - (total - offset)).fma(inverse, rest)
    s = rest / (rest + 2)
    square = s * s
    series = (s * square).fma(_polynomial(square, [2 / (2 * k + 3) for k in range(form.log_terms)]), s + s)
    result = n.fma(form.ln2[0], n.fma(form.ln2[1], series))
    beyond = total.equals(0).choose(-math.inf, (total < 0).choose(math.nan, total))
    return ((total > 0) & (total < math.inf)).choose(result, beyond)


def _within_range(x: Value) -> Value:
    form = _FORMATS[x.type.bits]
    return x.at_least((1 - form.bias) * math.log(2)).at_most((form.bias + 1.4) * math.log(2))


def _split_exp(x: Value, halved: bool = False) -> tuple[Value, Value]:
    """2^n and q such that exp(x) = 2^n (1 + q). Giving the power `halved` lets n reach the top of the range."""
    form = _FORMATS[x.type.bits]
    offset = form.rounder + form.bias - halved
    rounded = x.fma(1 / math.log(2), offset)
    r = _reduce(x, rounded - offset, form.ln2)
    rest = (r * r).fma(_polynomial(r, form.exp_rest), r)
    return (rounded.as_kind("i") << form.mantissa).as_kind("f"), rest


def _reduce(x: Value, n: Value, parts: Sequence[float]) -> Value:
    for part in parts:
        x = n.fma(-part, x)
    return x


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _bits(like: Value, number: float) -> int:
    size = like.type.bits // 8
    return int(np.array(number, f"f{size}").view(f"i{size}"))
