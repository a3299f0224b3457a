"""The `fit` that the classifier and the regressor share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.inference import Hints
from ranvier.data.reading import Column
from ranvier.data.remarks import setting
from ranvier.data.table import Table
from ranvier.estimators.arguments import generator, read_weights
from ranvier.estimators.tabular.ensemble import Ensemble, candidates
from ranvier.estimators.tabular.fitted import FitReport, Fitted, HeldOut, Split
from ranvier.estimators.tabular.labelled import Labelled, target_array, target_names
from ranvier.estimators.tabular.learner import EnsembleLearner, Progress
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.recipe import choose_recipe
from ranvier.estimators.tabular.splits import Splitter, affordable, backtest_fold, given_folds, without_copies
from ranvier.estimators.tabular.trend import fit_trend
from ranvier.estimators.tabular.warm_start import WarmStart, aligned
from ranvier.labels import require_same_order


class Targets(ABC):
    """The targets of the training rows followed by those of any validation rows."""

    #: What the folds are stratified by.
    strata: Indices
    weights: Floats
    task: Task
    #: The share of the rows that have the rarest class, or an amount that is not zero, over an even share.
    rarity: float
    #: For each row, its group or its set of copies, once those are known.
    groups: Indices | None = None

    @property
    def fit_options(self) -> dict[str, Any]:
        return {"sample_weight": self.weights} if np.ptp(self.weights) else {}

    @abstractmethod
    def finish(
        self, parts: dict[str, Any], rows: Indices, outputs: Floats, is_fair: bool, ensemble: Ensemble, deadline: float
    ) -> tuple[Fitted, Floats, dict[str, float], float]:
        """From the raw outputs for held-out rows: the fitted model, its predictions, their scores and its skill.

        `is_fair` says whether those rows are a fair sample of the training rows.
        """


class SupervisedLearner(EnsembleLearner, ABC):
    """A learner with a target for each row."""

    warm_start: bool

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
        """Train the ensemble. After Ctrl-C the model holds the best weights so far, or is as it was.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A pandas, Polars or Arrow frame, a dict of columns, a list of dicts, or a dense or sparse matrix.
        y : array-like of shape (rows,), or for a regressor (rows, outputs)
            An index that is that of ``X`` in another order is refused.
        sample_weight : array-like of shape (rows,), optional
            Rows of zero weight are left out altogether.
        validation : tuple, optional
            ``(X, y)`` or ``(X, y, sample_weight)``, in place of folds of the training rows.
        groups : array-like of shape (rows,) or str, optional
            A label for each row, or a column's name. A group is held out whole.
        time : array-like of shape (rows,) or str, optional
            A date or number for each row, or a column's name. The latest rows are held out.
        progress : bool or callable, optional
            True shows a bar. A function is called now and then with the share of training that is done.

        Returns
        -------
        self

        Examples
        --------
        >>> import ranvier as rv
        >>> X = {"size": [30, 45, 52, 61, 70, 88] * 2, "shop": list("aabbccddeeff")}
        >>> rv.TabularRegressor("fast").fit(X, [3, 4, 5, 6, 7, 9, 3, 5, 5, 6, 8, 8], groups="shop").split_
        'groups'
        """
        deadline, random = self._deadline(), generator(self.random_state)
        recipe = choose_recipe(self.quality, self.hidden_layer_sizes)
        require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups, "time": time})
        table, names = Table.of(X), target_names(y)
        by_name = {name for name in (groups, time) if isinstance(name, str)}
        earlier, owner = getattr(self, "fitted_", None) if self.warm_start else None, type(self).__name__
        if earlier:
            table, names = aligned(table, earlier.reading, owner, by_name), [each.name for each in earlier.targets]
        hints = replace(self._hints(table, names), counters=by_name - {groups if isinstance(groups, str) else None})
        columns = tuple(Column(n, "number", markers=hints.markers_of(n), lenient=n in hints.kinds) for n in names)
        data, given = self._screened(self._labelled(table, y, sample_weight, columns), columns, hints), None
        if validation is not None:
            if groups is not None or time is not None:
                raise ValueError("Pass either validation, or groups or time: each decides what is held out.")
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
            other_X, other_y, other_weight = (*validation, None)[:3]
            given = self._labelled(other_X, other_y, other_weight, columns, "The validation ")
            given = self._screened(given, columns, hints, data)
        elif groups is None and time is None:
            data = data.merged()
        targets = self._targets(data, given, earlier, hints)
        if len(data.y) < 2:
            raise ValueError("X has only 1 sample to learn from. At least 2 different rows are needed.")
        recipe = recipe.for_rows(len(data.y)).for_outputs(len(targets.task.start)).for_rarity(targets.rarity)
        if update := earlier and WarmStart.of(earlier, [part.table for part in (data, given) if part], hints, owner):
            recipe, read = update.recipe(recipe), update.table
        else:
            read = self._read(data.table, hints, None if given is None else given.table)
        reading, moments = read.reading, None if time is None else data.moments(time)
        read = read if moments is None else replace(read, times=read.columns_along(moments))
        encoding, inputs = read.encoded(recipe.binning)
        if targets.task.constraints:
            targets.task.constraints.check(reading)

        split: Split = (
            "validation" if given else "time" if time is not None else "folds" if groups is None else "groups"
        )
        codes = None if groups is None else data.group_codes(groups)
        splitter = Splitter(
            encoding, inputs, targets.task.targets, targets.strata, recipe.folds, recipe.members, random
        )
        if split == "folds":
            codes = targets.groups = splitter.copies()
            folds = splitter.dealt(codes)
            n_copies = int(np.count_nonzero(data.places >= 0) - (len(data.y) if codes is None else codes.max() + 1))
        else:
            targets.groups = codes
            if given is not None:
                folds = given_folds(len(data.y), len(given.y), recipe.members, random)
            else:
                folds = splitter.dealt(codes) if moments is None else [backtest_fold(moments, codes, random)]
            folds, n_copies = without_copies(
                folds, splitter.repeats({at for at in reading.used if reading.names[at] in by_name})
            )
        if moments is not None:
            # The members that predict learn as they do without `time`, from rows of all periods.
            codes = splitter.copies() if codes is None else codes
            folds += splitter.dealt(codes)
        folds = affordable(folds, len(targets.task.start), self.time_limit)
        if update:
            ensemble = update.ensemble(recipe, encoding, inputs, targets.task, folds, random)
        else:
            read = read.with_effects(targets.task, codes, None if moments is None else folds[0], random, deadline)
            ensemble = Ensemble(candidates(read, recipe, targets.task), targets.task, folds)

        def finish(report: FitReport, n_threads: int) -> tuple[Fitted, float]:
            if update:
                bags, rows, outputs = update.result(ensemble)
            else:
                bags, rows, outputs = (*ensemble.bags, *fit_trend(read, ensemble, random)), *ensemble.held_outputs()
            parts = {"reading": (update or read).reading, "bags": bags, "targets": columns}
            is_fair = split in ("folds", "groups")
            fitted, held, scores, skill = targets.finish(parts, rows, outputs, is_fair, ensemble, deadline)
            # The spare last place stays -1, for the rows that were left out.
            places = np.full(len((given or data).y) + 1, -1)
            places[rows - (len(data.y) if given else 0)] = np.arange(len(rows))
            held_out = HeldOut(held, places[(given or data).places])
            return replace(fitted, report=replace(report, scores=scores, n_copies=n_copies, held_out=held_out)), skill

        self._train(
            ensemble, split, random, deadline, progress, finish, data.table, data.weights, earlier and earlier.report
        )
        return self

    @abstractmethod
    def _read_y(self, data: Labelled, columns: tuple[Column, ...], title: str) -> tuple[Array, Array]:
        """The checked targets, and which rows lack one."""

    @abstractmethod
    def _screened(
        self, data: Labelled, columns: tuple[Column, ...], hints: Hints, training: Labelled | None = None
    ) -> Labelled:
        """The rows left after a look for targets that are no values. Validation rows come with the `training` ones."""

    @abstractmethod
    def _targets(self, data: Labelled, validation: Labelled | None, earlier: Any, hints: Hints) -> Targets:
        """`earlier` is the fitted value that a warm start goes on from, or None."""

    def _labelled(self, X: Any, y: Any, weights: Any, columns: tuple[Column, ...], prefix: str = "") -> Labelled:
        """The rows that have a weight, and a target that is not among the user's markers of a missing one."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        require_same_order({"X": X, "y": y, "sample_weight": weights})
        if not len(table := Table.of(X)):
            raise ValueError(f"{prefix}X has no rows.")
        names = [column.name for column in columns]
        title = f"{prefix}y" + f" ({names[0]!r})" * (len(names) == 1 and names != ["y"])
        weights = read_weights(weights, len(table), f"{prefix}sample_weight")
        data = Labelled(table, target_array(y, names, len(table), title), weights, np.arange(len(table)))
        data = data.without(weights == 0)
        values, is_missing = self._read_y(data, columns, title)
        if is_missing.all() or (is_missing.any() and not any(any(c.markers) or c.lenient for c in columns)):
            row = np.flatnonzero(data.places >= 0)[is_missing.argmax()]
            what = "missing or infinite" if values.dtype.kind == "f" and np.isinf(values).any() else "missing"
            raise ValueError(
                f"{title} is {what} in {is_missing.sum()} rows, first in row {row} (counting from 0). "
                f"Drop those rows, give them zero weight, or pass {setting('missing_values', names[0], ['NaN'])}."
            )
        return replace(data, y=values).without(is_missing)
