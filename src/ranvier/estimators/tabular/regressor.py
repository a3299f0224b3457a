"""Learning quantities from a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.inference import Hints, column_named
from ranvier.data.reading import Column
from ranvier.data.remarks import shown, warn
from ranvier.data.table import Table
from ranvier.data.targets import refuse_no_data_codes, total_rows
from ranvier.estimators.tabular import regression_losses
from ranvier.estimators.tabular.constraints import Constraints
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.exposure import REASON, Exposure
from ranvier.estimators.tabular.fitted import Fitted, FittedRegressor
from ranvier.estimators.tabular.labelled import Labelled, read_quantities, training_weights
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.mistyped import GAP, GAP_FOR_AMOUNTS, mistyped_rows, warn_of_mistyped
from ranvier.estimators.tabular.spread import HeldErrors, fit_ranges, narrowed
from ranvier.estimators.tabular.supervised import SupervisedLearner, Targets
from ranvier.metrics.outcomes import RegressionOutcome
from ranvier.nn import losses
from ranvier.nn.losses import Gamma, Loss, SquaredError, Tweedie

_STRATA, _ENOUGH_TO_NARROW = 10, 100
#: Under a log link a trend is exponential, so it goes on for only this share of the usual distance.
_EXPONENTIAL_REACH = 1 / 3


class RegressorLearner(SupervisedLearner):
    """The parameters and the `fit` of `TabularRegressor`."""

    def __init__(
        self,
        quality: str = "default",
        *,
        time_limit: float | None = None,
        loss: str | Loss = "squared_error",
        exposure: str | int | None = None,
        monotone: Mapping[Any, int] | None = None,
        warm_start: bool = False,
        categorical: Any = None,
        column_types: Any = None,
        missing_values: Any = None,
        hidden_layer_sizes: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__(
            quality, time_limit=time_limit, categorical=categorical, column_types=column_types,
            missing_values=missing_values, hidden_layer_sizes=hidden_layer_sizes, random_state=random_state,
            n_jobs=n_jobs, n_threads=n_threads,
        )  # fmt: skip
        self.loss, self.exposure, self.monotone, self.warm_start = loss, exposure, monotone, warm_start

    def _hints(self, table: Table, targets: Sequence[str] = ()) -> Hints:
        hints = super()._hints(table, targets)
        if self.exposure is None:
            return hints
        return replace(hints, ignored={column_named(self.exposure, table.names, "exposure"): REASON})

    def _read_y(self, data: Labelled, columns: tuple[Column, ...], title: str) -> tuple[Array, Array]:
        if data.y.ndim > 2 or not data.y.size:
            raise ValueError(f"{title} must be a vector or a matrix, but its shape is {data.y.shape}.")
        values = np.column_stack([read_quantities(*pair, data.table) for pair in _each(columns, data.y)])
        return values.reshape(data.y.shape), np.asarray(~np.isfinite(values).all(axis=1))

    def _screened(
        self, data: Labelled, columns: tuple[Column, ...], hints: Hints, training: Labelled | None = None
    ) -> Labelled:
        if totals := total_rows(data.table, list(data.y.reshape(len(data.y), -1).T)):
            warn([f"{data.table.where(totals[0])} holds the totals of the rows above it, and is left out"])
            data = data.without(np.isin(np.arange(len(data.y)), totals))
        loss, is_mistyped = regression_losses.regression_loss(self.loss), np.zeros(len(data.y), bool)
        exposures, gap = np.ones(len(data.y)), GAP_FOR_AMOUNTS if isinstance(loss, Gamma | Tweedie) else GAP
        if self.exposure is not None:
            # A large exposure explains a large total, and a small one must not make a rate look large.
            exposures = Exposure.of(self.exposure, training or data, training and data, hints).values[-len(data.y) :]
            exposures = np.maximum(exposures, np.median(exposures) or exposures.max() or 1)
        for column, values in _each(columns, data.y):
            refuse_no_data_codes(column, values)
            # To say that no code stands for a missing target is to say that every value is real.
            if "" not in column.markers and len(rows := mistyped_rows(values / exposures, data.table, hints, gap)):
                warn_of_mistyped(column, values, rows, data.table)
                is_mistyped[rows] = True
            regression_losses.check_targets(loss, values[~is_mistyped], shown(column.name))
        return data.without(is_mistyped)

    def _targets(self, data: Labelled, validation: Labelled | None, earlier: Any, hints: Hints) -> Targets:
        loss = regression_losses.regression_loss(self.loss)
        constraints = Constraints.of(self.monotone, data.table.names)
        exposure = None if self.exposure is None else Exposure.of(self.exposure, data, validation, hints)
        own = loss, exposure and exposure.place, data.y[0].size
        if earlier and own != (earlier.loss, earlier.exposure, len(earlier.head.scale)):
            raise ValueError("A warm start needs the same loss, exposure and number of targets as the first fit had.")
        return _Quantities(data, validation, loss, exposure, constraints, earlier)


def _each(columns: tuple[Column, ...], y: Array) -> list[tuple[Column, Array]]:
    """The columns of a matrix without names are all "y"."""
    return [(columns[place % len(columns)], values) for place, values in enumerate(y.reshape(len(y), -1).T)]


class _Quantities(Targets):
    """The members learn `rates`: the `values` over their `exposures`, which are 1 unless a column gives them."""

    def __init__(
        self, data: Labelled, validation: Labelled | None, loss: Loss, exposure: Exposure | None,
        constraints: Constraints | None, earlier: FittedRegressor | None,
    ) -> None:  # fmt: skip
        self.data, self.validation, self.loss, self.exposure = data, validation, loss, exposure
        self.shape, self.row_weights = data.y.shape[1:], training_weights(data, validation)
        self.values, count = data.y.reshape(len(data.y), -1), len(data.y)
        if validation is not None:
            other = validation.y.reshape(len(validation.y), -1)
            if other.shape[1] != self.values.shape[1]:
                raise ValueError(f"The validation y has {other.shape[1]} columns, and y has {self.values.shape[1]}.")
            self.values = np.concatenate([self.values, other])
        self.rates, self.weights = self.values, self.row_weights
        if exposure is not None:
            self.rates, self.weights = exposure.as_rates(self.values, self.weights, regression_losses.degree(loss))
        self.earlier = earlier
        if earlier:
            self.head, self.shape = regression_losses.widened(earlier.head, self.rates[:count]), earlier.target_shape
        else:
            self.head = regression_losses.standardising_head(loss, self.rates[:count], self.weights[:count])
        standard = regression_losses.standardised(self.head, self.rates).astype(np.float32)
        self.rarity = 2 * float(np.count_nonzero(self.rates[:count], axis=0).min()) / count
        ranks = np.argsort(np.argsort(self.rates[:count, 0], kind="stable"))
        self.strata = ranks * min(_STRATA, max(1, count // _STRATA)) // count
        scorer, start = partial(_scorer, loss, standard, self.weights), np.zeros(standard.shape[1])
        # The head applies any link, so the members' own last layer has none.
        of_raw_scores = losses.get(loss.formula) if loss.link else loss
        self.task = Task(
            of_raw_scores, standard, start, scorer, self.fit_options, constraints=constraints,
            least_squares="values" if isinstance(loss, SquaredError) else None,
            trend_reach=1.0 if loss.link is None else _EXPONENTIAL_REACH,
        )  # fmt: skip

    def finish(
        self, parts: dict[str, Any], rows: Indices, outputs: Floats, is_fair: bool, ensemble: Ensemble, deadline: float
    ) -> tuple[Fitted, Floats, dict[str, float], float]:
        head, actual, weights, count = self.head, self.values[rows], self.row_weights[rows], len(self.data.y)
        if is_fair:
            head = regression_losses.balanced(head, self.loss, outputs, self.rates[rows], self.weights[rows])
        predicted, usual, place = head(outputs), self.head(np.zeros(outputs.shape[1])), None
        if self.exposure is not None:
            predicted, usual = (each * self.exposure.values[rows, None] for each in (predicted, usual))
            parts, place = parts | {"reading": self.exposure.added_to(parts["reading"])}, self.exposure.place
        table, first = (self.validation.table, count) if self.validation else (self.data.table, 0)
        groups = rows if self.groups is None else self.groups[rows]
        held = HeldErrors(table, rows - first, predicted, actual, weights, groups, not (is_fair or self.validation))
        # A warm start's own bag, if it kept one, is the only one that knows the new categories.
        bags, earlier = parts["bags"], self.earlier.ranges if self.earlier else None
        encoding = (bags[len(self.earlier.bags) :] or bags if self.earlier else bags)[0].encoding
        ranges = fit_ranges(held, parts["reading"], encoding, self.data.table, self.values[:count], earlier)
        if is_fair and len(rows) >= _ENOUGH_TO_NARROW and (noise := ensemble.averaged_away()):
            at = np.searchsorted(rows, noise[0])
            change = head(outputs[at] + noise[1]) - head(outputs[at])
            change *= 1 if self.exposure is None else self.exposure.values[noise[0], None]
            ranges = narrowed(ranges, change, actual[at] - predicted[at])
        fitted = FittedRegressor(
            **parts, head=head, ranges=ranges, target_shape=self.shape, loss=self.loss, exposure=place
        )
        outcome = RegressionOutcome(actual, predicted, usual, weights, self.loss)
        scores = {name: float(each.mean()) for name, each in outcome.scores().items()}
        score = self.task.scorer(rows)
        skill = 1 - score(outputs) / (score(np.zeros_like(outputs)) or 1)
        return fitted, predicted.reshape(-1, *self.shape), scores, skill


def _scorer(loss: Loss, targets: Array, weights: Floats, rows: Indices) -> Callable[[Array], float]:
    targets, shares = targets[rows].astype(np.float64), weights[rows, None] / weights[rows].sum()
    return lambda outputs: float((loss.of_arrays(outputs, targets) * shares).sum())
