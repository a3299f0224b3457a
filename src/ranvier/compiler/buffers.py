"""Arrays laid out for vector code."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ranvier import machine
from ranvier.arrays import Array
from ranvier.ir.graph import DType

#: The bytes in a cache line, which holds a whole number of any processor's vectors.
LINE = 64
_PAGE, _UNUSED_ROWS = 4096, 64


def padded(width: int, dtype: DType) -> int:
    """The length of a stored row that holds `width` values.

    Rows are whole cache lines, so vector loops need no remainder. Long rows are an odd number of lines, so that
    a column of them spreads over all the sets of a cache.
    """
    lines = -(-width * dtype.itemsize // LINE)
    return (lines | 1 if lines > 4 else lines) * LINE // dtype.itemsize


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    machine.require_memory(size, "This network")
    raw = np.zeros(size + LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address_of(raw) % LINE)


def padded_zeros(rows: tuple[int, ...], width: int, dtype: DType) -> Array:
    """A matrix of padded rows. `rows` is their number, or the number of threads and then that."""
    return scratch((*rows, padded(width, dtype)), dtype)


def padded_copy(matrix: Array) -> Array:
    copy = padded_zeros((len(matrix),), matrix.shape[1], matrix.dtype)
    copy[:, : matrix.shape[1]] = matrix
    return copy


def scratch(shape: tuple[int, ...], dtype: DType) -> Array:
    """A matrix; or with three axes, one for each thread.

    These lie far apart, because the processor prefetches many rows past the last, which would be false sharing.
    """
    if len(shape) < 3 or shape[0] == 1:
        return zeros(shape, dtype)
    threads, rows, width = shape
    return zeros((threads, rows + _UNUSED_ROWS + _PAGE // (width * dtype.itemsize), width), dtype)[:, :rows]


def scalar(value: int | float) -> Array:
    """An array of one number, which kernels read each time they run."""
    return np.array([value], np.float64 if isinstance(value, float) else np.int64)


def fixed(value: int) -> Array:
    """A scalar that never changes, so that specialised code may have its value built in."""
    array = scalar(value)
    array.flags.writeable = False
    return array


def fixed_value(array: Array) -> int | None:
    """The value of a scalar from `fixed`, and None for any other array."""
    return array.item() if not array.flags.writeable and array.shape == (1,) and array.dtype == np.int64 else None


def address_of(array: Array) -> int:
    if array.flags.carray and array.size:  # several times as quick, but for contiguous and writable arrays only
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def fields_of(record: Array) -> Any:
    """A structured array of one element, with its fields as attributes. These are far quicker to read and write."""
    return _structure(record.dtype).from_buffer(record)


@cache
def _structure(dtype: np.dtype[Any]) -> Any:
    """For fields of one size. NumPy's own conversion packs the structure in a way that Python 3.14 deprecates."""
    fields = [(name, np.ctypeslib.as_ctypes_type(dtype[name])) for name in dtype.names or ()]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})
