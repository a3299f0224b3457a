"""`exposure=`: a column that the target is in proportion to, and that no network reads."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ranvier.arrays import Floats
from ranvier.data.inference import SPARSE_WIDTH, Hints, column_named, infer_column
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import Remarks, shown
from ranvier.estimators.tabular.fitted import check_exposures
from ranvier.estimators.tabular.labelled import Labelled

REASON = "the exposure, which the prediction is in proportion to"


@dataclass(frozen=True)
class Exposure:
    column: Column
    place: int
    #: Those of the training rows, followed by those of any validation rows.
    values: Floats

    @classmethod
    def of(cls, key: Any, data: Labelled, validation: Labelled | None, hints: Hints) -> Self:
        table = data.table
        place = table.names.index(name := column_named(key, table.names, "exposure"))
        if table.is_sparse and len(table.names) > SPARSE_WIDTH:
            raise ValueError(
                f"A sparse matrix of over {SPARSE_WIDTH} columns cannot have an exposure. "
                "Divide y by it, and pass it as sample_weight."
            )
        column = replace(infer_column(table, place, hints)[0], reason=REASON)
        if column.kind != "number":
            raise ValueError(f"The exposure {shown(name)} must hold numbers, but it is read as a {column.kind}.")
        others = (column if at == place else Column(each, "ignored") for at, each in enumerate(table.names))
        alone = Reading(tuple(others), table.named, orders=table.orders)
        parts = [alone.read(part.table, remarks=Remarks())[0] for part in (data, validation) if part is not None]
        check_exposures(values := np.concatenate(parts, dtype=np.float64), name)
        return cls(column, place, values)

    def as_rates(self, totals: Floats, weights: Floats, degree: float) -> tuple[Floats, Floats]:
        """The targets and the weights, with a mean of 1, under which a rate has the loss of its total."""
        is_exposed = self.values > 0
        if (count := np.count_nonzero(totals[~is_exposed].any(axis=1))) or not is_exposed.any():
            raise ValueError(
                f"The exposure {shown(self.column.name)} is 0 in {count or len(totals):,} rows"
                f"{' whose target is not' * bool(count)}. Correct those rows, or leave them out."
            )
        weights = weights * is_exposed * (self.values / self.values.max()) ** degree
        return totals / np.where(is_exposed, self.values, 1)[:, None], weights / weights.mean()

    def added_to(self, reading: Reading) -> Reading:
        """The reading of the networks' columns, with this one in use too."""
        return replace(
            reading, columns=(*reading.columns[: self.place], self.column, *reading.columns[self.place + 1 :])
        )
