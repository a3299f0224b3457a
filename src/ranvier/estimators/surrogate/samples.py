"""A function's samples, and their scaling."""

from typing import NamedTuple, Self

import numpy as np

from ranvier.arrays import Array
from ranvier.metrics.outcomes import root_mean_square


class Samples(NamedTuple):
    inputs: Array
    targets: Array
    weights: Array
    #: Of shape (rows, outputs, inputs), with NaN where a derivative is unknown.
    jacobian: Array | None = None

    def take(self, rows: Array) -> Self:
        return type(self)._make(None if part is None else part[rows] for part in self)

    def root_mean_square(self, errors: Array) -> Array:
        """Of each output's errors on these rows; NaN if there are no rows."""
        return root_mean_square(errors, self.weights) if len(errors) else np.full(errors.shape[1], np.nan)

    def merged(self) -> tuple[Self, Array]:
        """One weighted mean for each distinct point; and the place of each row among those."""
        points, places = np.unique(self.inputs, axis=0, return_inverse=True)
        places = places.ravel()

        def total(values: Array) -> Array:
            sums = np.zeros((len(points), *values.shape[1:]))
            np.add.at(sums, places, (values.T * self.weights).T)
            return sums

        def mean(values: Array) -> Array:
            with np.errstate(invalid="ignore"):  # unknown in every copy
                return np.asarray(total(np.nan_to_num(values)) / total(~np.isnan(values)))

        jacobian = None if self.jacobian is None else mean(self.jacobian)
        return type(self)(points, mean(self.targets), total(np.ones(len(places))), jacobian), places


class Scaling(NamedTuple):
    """The mean and the standard deviation of each column. One that varies by no more than rounding has no spread."""

    center: Array
    spread: Array

    @classmethod
    def of(cls, columns: Array) -> Self:
        low, size = columns.min(axis=0), abs(columns).max(axis=0)
        reach = columns.max(axis=0) - low
        shares = (columns - low) / divisor(reach)  # whose squares neither overflow nor vanish
        return cls(low + shares.mean(axis=0) * reach, shares.std(axis=0) * reach * (reach > 4 * np.spacing(size)))

    def standardized(self, columns: Array) -> Array:
        return np.asarray((columns - self.center) / divisor(self.spread))


def divisor(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1.0)
