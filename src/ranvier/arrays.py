"""Checks of the arrays that users pass."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]

_SCANNED_AT_ONCE = 1 << 16  # values; few enough to stay in the cache between the two looks at them


def as_numbers(values: object, name: str) -> Array:
    """An array of a type that native code converts from. It is copied only if it is not one already."""
    if hasattr(values, "tocsr"):
        raise ValueError(f"{name} cannot be sparse. Pass its .toarray().")
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "fiub" and array.dtype.isnative and array.dtype.itemsize <= 8:
            return array
        if array.dtype.kind in "fiuOUS":
            with np.errstate(over="ignore"):
                return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")


def has_masked(*parts: object) -> bool:
    """Whether any is a masked array that hides a value."""
    # Asking for the attribute, and not for the class, leaves `numpy.ma` unimported.
    return any(hasattr(kind, "recordmask") for kind in set(map(type, parts))) and any(map(np.ma.is_masked, parts))


def refuse_masked(values: object, name: str) -> None:
    """`np.asarray` drops the mask of an array, or of each row in a list, and leaves the values that it hid."""
    if type(values) is np.ndarray:
        return
    parts = values if isinstance(values, list | tuple) else (values,)
    if has_masked(*parts):
        raise ValueError(f"{name} has masked values. Fill or drop them first.")


def as_rows(values: object, name: str, rows: int, width: int) -> Array:
    """`values` as a matrix of the given shape. A vector will do for one row or for one column."""
    array = as_numbers(values, name)
    if array.ndim < 2 and array.size == rows * width and 1 in (rows, width):
        return array.reshape(rows, width)
    if array.shape != (rows, width):
        wanted = f"({rows},)" if width == 1 else f"({rows}, {width})"
        raise ValueError(f"{name} must have shape {wanted}, to fit the inputs and the network, not {array.shape}.")
    return array


def require_finite(matrix: Array, name: str, dtype: np.dtype[Any]) -> None:
    """Refuse a value that is not a finite number of `dtype`, and say where it is."""
    if matrix.dtype.kind != "f":
        return
    limit, rows = float(np.finfo(dtype).max), max(1, _SCANNED_AT_ONCE // matrix.shape[1])
    for first in range(0, len(matrix), rows):
        part = matrix[first : first + rows]
        if not -limit <= float(part.min()) <= float(part.max()) <= limit:
            row, column = np.argwhere(~(abs(part.astype(np.float64)) <= limit))[0].tolist()
            raise bad_value(name, part[row, column], first + row, column, dtype)


def bad_value(name: str, value: float, row: int, column: int, dtype: np.dtype[Any]) -> ValueError:
    found = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, too large for {dtype},"
    advice = "Scale the data, or use float64." if np.isfinite(value) else "Fill or drop such values first."
    return ValueError(f"{name} contains {found} at row {row}, column {column}. {advice}")
