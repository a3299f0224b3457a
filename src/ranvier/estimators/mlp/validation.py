"""The rows that a fit trains on, and those that it is judged on."""

from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils import _safe_indexing

from ranvier.engine.buffers import Array

#: Bytes that are copied from one file to another at a time.
_COPIED_AT_ONCE = 1 << 24


class Examples(NamedTuple):
    """Checked data: as a `Trainer` takes it, and then as a scorer does."""

    X: Any
    targets: Array
    weights: Array | None
    #: The caller's own `X` if it has column names, which the estimator then insists on.
    named: Any
    y: Any
    #: The rows that count, if not all do.
    chosen: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.targets if self.chosen is None else self.chosen)

    @property
    def dtype(self) -> type:
        """That of a new network for these rows."""
        return np.float32 if self.X.dtype == np.float32 else np.float64

    def take(self, rows: Array) -> "Examples":
        parts: list[Any] = [None if part is None else _safe_indexing(part, rows) for part in self]
        return Examples(*parts)


def split(
    examples: Examples, fraction: float, strata: Array | None, random: np.random.RandomState, on_disk: bool
) -> tuple[Examples, Examples]:
    """The training and validation rows that scikit-learn would choose with this generator.

    With `on_disk`, the training rows stay where they are, and the others are copied to a temporary file.
    """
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
    if not on_disk:
        return examples._replace(named=None, y=None).take(kept), examples.take(held)
    held.sort()
    held_examples = examples._replace(X=None).take(held)._replace(X=_copy_to_file(examples.X, held))
    return examples._replace(chosen=kept), held_examples


def _copy_to_file(X: Array, rows: Array) -> Array:
    """Writing, not assigning to a map, makes a full disk an error and not a crash."""
    with TemporaryFile() as file:
        step = 1 + _COPIED_AT_ONCE // X[0].nbytes
        for first in range(0, len(rows), step):
            X[rows[first : first + step]].tofile(file)
        return np.memmap(file, X.dtype, "r", shape=(len(rows), X.shape[1]))
