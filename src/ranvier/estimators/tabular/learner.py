"""A learner is an estimator's parameters and its `fit`, without scikit-learn's interface.

Importing scikit-learn takes as long as a small training, so `ranvier train` uses the learner alone.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend

from ranvier.arguments import check_number
from ranvier.arrays import Floats
from ranvier.data.inference import Hints, fit_reading
from ranvier.data.reading import Reading
from ranvier.data.remarks import Remarks, shown, warn
from ranvier.data.table import Table
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.explanation.background import summarise
from ranvier.estimators.tabular.fitted import FitReport, Fitted, Split
from ranvier.estimators.tabular.importance import column_importance
from ranvier.estimators.tabular.inputs import TrainingTable, joined_values
from ranvier.machine import thread_limit
from ranvier.training.progress_bar import share_bar

#: Called with the share of training that is done, from 0 to 1, by one thread at a time; or True for a bar.
Progress = Callable[[float], object] | bool


class Learner:
    """Reads tables by its parameters, and keeps what it learns as `fitted_`."""

    fitted_: Fitted
    categorical: Any
    column_types: Any
    missing_values: Any
    n_jobs: int | None
    n_threads: int | None

    def _hints(self, table: Table, targets: Sequence[str] = ()) -> Hints:
        return Hints.of(table.names, self.categorical, self.column_types, self.missing_values, targets)

    def _jobs(self) -> int:
        asked = get_active_backend()[1] if self.n_jobs is None else self.n_jobs
        return thread_limit(self.n_threads) if asked is None else max(1, int(effective_n_jobs(asked)))

    def _threads(self) -> int:
        """How many threads all the jobs may use together."""
        return thread_limit(self._jobs() if self.n_threads is None else self.n_threads)


class EnsembleLearner(Learner):
    """Holds rows out to train an ensemble."""

    def __init__(
        self,
        quality: str = "default",
        *,
        time_limit: float | None = None,
        categorical: Any = None,
        column_types: Any = None,
        missing_values: Any = None,
        hidden_layer_sizes: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.quality, self.time_limit, self.hidden_layer_sizes = quality, time_limit, hidden_layer_sizes
        self.categorical, self.column_types, self.missing_values = categorical, column_types, missing_values
        self.random_state, self.n_jobs, self.n_threads = random_state, n_jobs, n_threads

    def _deadline(self) -> float:
        """When training must end, if `fit` starts now. The rest of the time is for what follows it."""
        if self.time_limit is None:
            return math.inf
        return time.time() + 0.9 * check_number("time_limit", self.time_limit, above=0)

    def _read(self, table: Table, hints: Hints, validation: Table | None = None) -> TrainingTable:
        """A reading of `table`, and the values of its rows followed by those of `validation`."""
        reading, values, warnings = fit_reading(table, replace(hints, reads_words=True))
        if not reading.used:
            reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in reading.columns[:10])
            raise ValueError(f"No column of X has anything to learn from ({reasons}).")
        remarks = Remarks()
        if validation is not None:
            values = joined_values([values, reading.read(validation, type(self).__name__, remarks)])
        warn([*warnings, *(f"{line}, in the validation rows" for line in remarks.lines())])
        return TrainingTable(reading, values, [table] if validation is None else [table, validation])

    def _train(
        self,
        ensemble: Ensemble,
        split: Split,
        random: np.random.Generator,
        deadline: float,
        progress: Progress | None,
        finish: Callable[[FitReport, int], tuple[Fitted, float]],
        table: Table,
        weights: Floats | None,
        earlier: FitReport | None = None,
    ) -> None:
        """Train the ensemble, and adopt what `finish` makes of it from a report and a number of threads.

        `finish` also gives the share of a trivial model's error that is gone. After Ctrl-C all of this is still done,
        with the best weights so far, before the interrupt goes on. `table` and `weights` are the training rows'.
        An ensemble that only corrects an `earlier` model keeps that one's importances.
        """
        if not (progress is None or callable(progress) or isinstance(progress, bool)):
            raise TypeError(f"progress must be True or a function of the share that is done, not {progress!r}.")
        threads, warnings = self._threads(), list[str]()

        def adopt(was_interrupted: bool) -> None:
            curves = ensemble.settle()
            importances = earlier.importances if earlier else column_importance(ensemble, random, threads, deadline)
            fitted, skill = finish(FitReport(split, {}, curves, importances), threads)
            assert fitted.report is not None
            shares = np.zeros(len(fitted.reading.columns))
            shares[slice(None) if earlier else list(ensemble.encoding.inputs_of)] = importances
            report = replace(fitted.report, importances=shares, was_interrupted=was_interrupted)
            self.fitted_ = replace(fitted, report=report, background=summarise(fitted.reading, table, weights, shares))
            warnings.extend(_warnings(fitted.reading, report, skill))

        with share_bar("Training") if progress is True else nullcontext(progress or None) as show:
            ensemble.train(random, deadline, self._jobs(), threads, show, adopt)
            if show is not None:
                show(1.0)
        warn(warnings)


def _warnings(reading: Reading, report: FitReport, skill: float) -> list[str]:
    fate = "is held out together with its original" if report.split in ("folds", "queries") else "is not scored"
    warnings = [f"Copies of other rows: {report.n_copies:,}. Each {fate}"] * bool(report.n_copies)
    if skill < 0.02:  # the held-out rows also chose the epoch, which gains that much on noise
        warnings.append("The model does no better than the baseline")
    if skill > 0.995 and report.importances.max() > 0.9 and len(reading.used) > 1:
        name = shown(reading.names[report.importances.argmax()])
        warnings.append(f"{name} alone nearly gives the answer. If it is not known in advance, leave it out")
    return warnings
