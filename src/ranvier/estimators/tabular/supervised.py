"""The `fit` that the classifier and the regressor share: rows, weights and the split."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.encoding import Table
from ranvier.encoding.cells import as_number, infer_kind, read_floats, read_texts
from ranvier.encoding.copies import copy_groups
from ranvier.encoding.fitting import SPARSE_WIDTH
from ranvier.encoding.table import Floats, Rows
from ranvier.estimators.tabular.base import Progress, TabularModel
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.recipe import Recipe, choose_recipe
from ranvier.estimators.tabular.splits import Fold, dealt_folds, given_folds, latest_folds

_MOST_ROWS_TO_MERGE = 200


@dataclass(frozen=True)
class Labelled:
    """The rows of a table that have any weight. `places` gives each of the user's rows its place, or -1."""

    table: Table
    y: NDArray[Any]
    weights: Floats
    places: Rows


class Targets:
    """The targets of the training rows followed by those of any validation rows."""

    #: What the folds are stratified by.
    strata: Rows
    weights: Floats
    task: Task

    @property
    def fit_options(self) -> dict[str, Any]:
        return {"sample_weight": self.weights} if np.ptp(self.weights) else {}


class SupervisedModel(TabularModel, ABC):
    """A tabular model with a target for each row."""

    split_: str
    oof_prediction_: Floats
    oof_scores_: dict[str, float]
    n_copies_: int = 0

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, ...] | None = None,
        groups: Any = None,
        time: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Train the ensemble. After Ctrl-C the model holds the best weights so far.

        Args:
            X: A pandas, Polars or Arrow frame, a mapping of names to columns, or a dense or sparse matrix.
            sample_weight: Rows of zero weight are left out altogether.
            validation: `(X, y)` or `(X, y, sample_weight)`, in place of folds of the training rows.
            groups: A label for each row, or a column's name. A group is held out whole.
            time: A date or number for each row, or a column's name. The latest rows are held out.
            progress: Called now and then with the share of training that is done.
        """
        deadline, random = self._deadline(), self._random()
        recipe = choose_recipe(self.quality, self.hidden_layer_sizes)
        table = Table.of(X)
        data = self._labelled(table, y, sample_weight)
        given = None
        if validation is not None:
            if groups is not None or time is not None:
                raise ValueError("Pass either validation, or groups or time: each decides what is held out.")
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
            other_X, other_y, other_weight = (*validation, None)[:3]
            given = self._labelled(Table.of(other_X), other_y, other_weight, "The validation ")
        if groups is None and time is None:
            data = _merge_copies(data)
        targets = self._targets(data, given)
        if len(data.y) < 2:
            raise ValueError("X has only 1 sample to learn from. At least 2 different rows are needed.")
        recipe = recipe.for_rows(len(data.y))
        encoding, inputs = self._encode(data.table, recipe, self.categorical, None if given is None else given.table)
        copies = None
        if given is not None:
            split, folds = "validation", given_folds(len(data.y), len(given.y), recipe.members, random)
        elif groups is not None or time is not None:
            split, folds = _split(table, data, targets.strata, groups, time, recipe, random)
        else:
            firsts = [places[0] for places in encoding.inputs_of.values()]
            copies = copy_groups(inputs, targets.task.targets, firsts)
            split, folds = "folds", dealt_folds(targets.strata, copies, recipe.folds, recipe.members, random)
        ensemble = Ensemble(inputs, encoding, targets.task, recipe, folds)
        with self._trained(ensemble, random, deadline, progress):
            rows, outputs = ensemble.held_outputs(self._threads())
            held = self._finish(targets, rows, outputs, ensemble)
            # The spare last row stays NaN, for the places that are -1.
            predictions = np.full((len(data.y if given is None else given.y) + 1, *held.shape[1:]), np.nan)
            predictions[rows if given is None else rows - len(data.y)] = held
            self.split_, self.oof_prediction_ = split, predictions[(given or data).places]
            originals = len(data.y) if copies is None else copies.max() + 1
            self.n_copies_ = int(np.count_nonzero(data.places >= 0) - originals)
        return self

    @abstractmethod
    def _read_y(self, y: NDArray[Any], rows: Rows, name: str) -> NDArray[Any]:
        """The checked targets of these rows."""

    @abstractmethod
    def _targets(self, data: Labelled, validation: Labelled | None) -> Targets: ...

    @abstractmethod
    def _finish(self, targets: Any, rows: Rows, outputs: Floats, ensemble: Ensemble) -> Floats:
        """Set the head and the scores from the raw outputs of held-out rows, and return their predictions."""

    def _labelled(self, table: Table, y: Any, sample_weight: Any, prefix: str = "") -> Labelled:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not len(table):
            raise ValueError(f"{prefix}X has no rows.")
        name = f"{prefix}y" + (f" ({y.name!r})" if isinstance(getattr(y, "name", 0), str) else "")
        weights = _read_weights(sample_weight, len(table), prefix)
        rows = np.flatnonzero(weights)
        values = self._read_y(_one_for_each_row(y, len(table), name), rows, name)
        if len(rows) == len(table):
            return Labelled(table, values, weights, rows)
        places = np.where(weights > 0, np.cumsum(weights > 0) - 1, -1)
        return Labelled(table.take(rows), values, weights[rows], places)


def training_weights(data: Labelled, validation: Labelled | None) -> Floats:
    """The weights of the training rows and then any validation rows, each part with a mean of 1."""
    parts = [part.weights for part in (data, validation) if part is not None]
    if not any(np.ptp(part) for part in parts):
        return np.broadcast_to(1.0, sum(map(len, parts)))
    parts = [part / part.max() for part in parts]
    return np.concatenate([part / part.mean() for part in parts])


def _one_for_each_row(values: Any, rows: int, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    # NumPy spells the numbers of a mixed list as text, NaN among them.
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        cells = np.array(values, dtype=object)
        array = array if all(isinstance(cell, str | bytes) for cell in cells.flat) else cells
    if array.shape[:1] != (rows,):
        raise ValueError(f"{name} must have one entry for each of X's {rows} rows, but has shape {array.shape}.")
    return array


def _read_weights(sample_weight: Any, rows: int, prefix: str) -> Floats:
    if sample_weight is None:
        return np.broadcast_to(1.0, rows)
    weights = _one_for_each_row(sample_weight, rows, f"{prefix}sample_weight").astype(np.float64)
    if weights.ndim > 1 or not np.all((weights >= 0) & np.isfinite(weights)):
        raise ValueError(f"{prefix}sample_weight must be one finite number, at least 0, for each row.")
    if not weights.any():
        raise ValueError(f"{prefix}sample_weight is zero for every row, so there is nothing to learn from.")
    return weights


def _merge_copies(data: Labelled) -> Labelled:
    """In a small table with more columns than distinct rows, make equal rows into one of greater weight.

    Repeating a row then gives the very model that weighing it does, as scikit-learn's conventions ask.
    """
    table = data.table
    if len(table) > _MOST_ROWS_TO_MERGE or (table.is_sparse and len(table.names) > SPARSE_WIDTH):
        return data
    targets = Table.of(data.y.reshape(len(table), -1))
    ranks = [_ranks(part, index) for part in (table, targets) for index in range(len(part.names))]
    _, rows, places = np.unique(np.column_stack(ranks), axis=0, return_index=True, return_inverse=True)
    if len(rows) >= len(table.names):
        return data
    weights = np.bincount(places, data.weights).astype(np.float64)
    places = np.where(data.places < 0, -1, places[data.places])
    return replace(data, table=table.take(rows), y=data.y[rows], weights=weights, places=places)


def _ranks(table: Table, index: int) -> Rows:
    """Each row's place among the column's sorted values."""
    if table.storage(index) == "number":
        return np.unique(table.floats(index), return_inverse=True)[1]
    texts, places = read_texts(table, index)
    return np.argsort(np.argsort(texts))[places]


def _split(
    table: Table, data: Labelled, strata: Rows, groups: Any, time: Any, recipe: Recipe, random: np.random.Generator
) -> tuple[str, list[Fold]]:  # fmt: skip
    def column(values: Any, name: str) -> tuple[Table, int]:
        if not isinstance(values, str):
            cells = np.fromiter(values, object) if isinstance(values, list | tuple) else values
            if (cells := _one_for_each_row(cells, len(table), name)).size != len(table):
                raise ValueError(f"{name} must be one column, but has shape {cells.shape}.")
            alone = Table.of({name: cells.ravel()})
            return alone.take(np.flatnonzero(data.places >= 0)), 0
        if values not in table.names:
            raise ValueError(f"{name}={values!r} is not a column of X.")
        return data.table, table.names.index(values)

    codes = None
    if groups is not None:
        labels, codes = read_texts(*column(groups, "groups"))
        if len(labels) < 2:
            raise ValueError("groups has only one group, so none can be held out. Leave it out, or use time.")
    if time is None:
        return "groups", dealt_folds(strata, codes, recipe.folds, recipe.members, random)
    source, index = column(time, "time")
    if (kind := infer_kind(source, index)) == "category":
        kind = "date" if None in map(as_number, source.distinct(index)[0]) else "number"
    moments = read_floats(source, index, kind)
    if missing := np.isnan(moments).sum():
        raise ValueError(f"time is missing in {missing} rows. Fill it in, or drop those rows.")
    return "time", latest_folds(moments, codes, recipe.members, random)
