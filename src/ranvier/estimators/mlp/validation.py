"""The rows that a fit trains on, and those that it is judged on."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import _safe_indexing

from ranvier.engine.buffers import Array


class Examples(NamedTuple):
    """Checked data: as a `Trainer` takes it, and then as a scorer does."""

    X: Any
    targets: Array
    weights: Array | None
    #: The caller's own `X` if it has column names, which the estimator then insists on.
    named: Any
    y: Any

    @property
    def rows(self) -> int:
        return len(self.targets)

    def take(self, rows: Array) -> "Examples":
        parts: list[Any] = [None if part is None else _safe_indexing(part, rows) for part in self]
        return Examples(*parts)


def split(
    examples: Examples, fraction: float, strata: Array | None, random: np.random.RandomState
) -> tuple[Examples, Examples]:
    """The training and validation rows that scikit-learn would choose with this generator."""
    try:
        kept, held = train_test_split(
            np.arange(examples.rows), test_size=fraction, stratify=strata, random_state=random
        )
    except ValueError as error:
        raise ValueError(
            f"{error}\nEarly stopping cannot hold out a share of {fraction} of {examples.rows} rows. "
            "Change validation_fraction, pass X_val and y_val, or set early_stopping=False."
        ) from None
    if len(held) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of your dataset. "
            f"Early stopping cannot hold out fewer than 2 of {examples.rows} rows."
        )
    return examples._replace(named=None, y=None).take(kept), examples.take(held)
