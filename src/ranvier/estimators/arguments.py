"""Arguments that several estimators read alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.arrays import as_numbers
from ranvier.data.table import exact_array


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    if type(random_state) is int:  # as below, but `ranvier train` need not wait for scikit-learn
        return np.random.default_rng(np.random.RandomState(random_state).randint(2**31))
    from sklearn.utils import check_random_state

    return np.random.default_rng(check_random_state(random_state).randint(2**31))


@contextmanager
def refusing_huge_integers() -> Iterator[None]:
    try:
        yield
    except OverflowError as error:
        raise ValueError(
            "The data or a parameter holds an integer that is too large for a float: the range of floats ends at "
            "1.8e308. Scale it, or leave it out."
        ) from error


def one_for_each_row(values: Any, rows: int, name: str) -> NDArray[Any]:
    if (array := exact_array(values)).shape[:1] != (rows,):
        raise ValueError(f"{name} must have one entry for each of X's {rows} rows, but has shape {array.shape}.")
    return array


def read_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> NDArray[np.float64]:
    if sample_weight is None:
        return np.broadcast_to(1.0, rows)
    weights = one_for_each_row(as_numbers(sample_weight, name), rows, name).astype(np.float64)
    if weights.size != rows or not np.all((weights >= 0) & np.isfinite(weights)):
        raise ValueError(f"{name} must be one finite number, at least 0, for each row.")
    if not weights.any():
        raise ValueError(f"{name} is zero for every row, so there is nothing to learn from.")
    return weights.ravel()
