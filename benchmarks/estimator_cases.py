"""Randomly drawn data for the estimators of estimators.py, and what a peer needs to know of Ranvier's fit."""

from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from scipy.special import expit

import ranvier as rv
from benchmarks.data import as_classes, between, made_up_table, random_pairs
from ranvier.estimators.preference.additive import Basis
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.member import Job

LOSSES = {
    "TabularClassifier": "log_loss", "TabularRegressor": "squared_error", "SurrogateRegressor": None,
    "TabularRanker": "lambdarank", "PreferenceModel": "listwise",
}  # fmt: skip


class Case(NamedTuple):
    model: Any
    #: A pandas or Polars frame, or a matrix. Its numeric columns come first, and `levels` has the others' sizes.
    X: Any
    levels: list[int]
    y: np.ndarray
    #: For a ranker, the rows of each query; for preferences, the pairs.
    queries: np.ndarray | None
    description: str

    def fit(self):
        if isinstance(self.model, rv.PreferenceModel):
            return self.model.fit(self.X, self.queries)
        if isinstance(self.model, rv.TabularRanker):
            return self.model.fit(self.X, self.y.ravel(), qid=np.arange(self.y.size) // self.y.shape[1])
        return self.model.fit(self.X, self.y)

    def fit_and_plan(self):
        """Fit, and give the members of the first kind as a plan for `tabular_jax`; None if there were none."""
        with (
            mock.patch.object(Ensemble, "train", autospec=True, side_effect=Ensemble.train) as trainings,
            mock.patch.object(Job, "__call__", autospec=True, side_effect=Job.__call__) as jobs,
        ):
            self.fit()
        if not trainings.called:
            return None
        ensemble, members = trainings.call_args.args[0], jobs.call_args.args[0].monitor.members
        ran = [len(member.training) for at, member in members.items() if at % len(ensemble.candidates) == 0]
        recipe, task, units = ensemble.candidates[0].recipe, ensemble.task, len(ensemble.folds[0].train)
        return plan_for(recipe, ensemble.encoding, LOSSES[type(self.model).__name__], len(task.start)) | {
            "members": len(ran),
            "rounds": sum(ran) // len(ran),
            "steps": recipe.steps_per_round(round(units * task.rows_per_unit)),
            "batch": min(units, max(1, round(recipe.batch_size / task.rows_per_unit))),
        }

    def additive_features(self):
        """A fitted preference model's features for each item, and the column that each feature is of."""
        encoding, items = self.model.fitted_.encoding, self.model.fitted_.reading.read(self.model.items_)
        columns = np.repeat([step.column for step in encoding.inputs], [1] * len(encoding.plain) + encoding.sizes)
        return sparse.csr_array(Basis(encoding, encoding.apply(items)).features).toarray(), columns


def plan_for(recipe, encoding, loss, outputs):
    plan = {name: getattr(recipe, name) for name in ("hidden", "members", "folds", "rounds", "dropout")}
    return plan | {"loss": loss, "outputs": outputs, "bins": most_bins(encoding), "batch": recipe.batch_size}


def most_bins(encoding):
    return max(
        (size for size, is_ordered in zip(encoding.sizes, encoding.ordered, strict=True) if is_ordered), default=0
    )


def draw(name, random, size):
    """`size`, from 0 to 1, places the number of rows between the least and the most."""

    def table(rows, most_numbers, most_levels):
        levels = [between(2, min(most_levels, rows / 4), random.random()) for _ in range(random.integers(7))]
        numbers = between(2, min(most_numbers, 5e6 / rows), random.random())
        return _table(random, rows, numbers, levels, random.choice([0, 0.05]))

    if name == "SurrogateRegressor":
        X, _, signal, text = _table(random, between(100, 10_000, size), between(1, 12, random.random()), [], 0)
        return Case(rv.SurrogateRegressor(solver="lm", max_iter=30, tol=0, random_state=0), X, [], signal, None, text)
    if name == "PreferenceModel":
        count = between(20, 100_000, size)
        X, levels, signal, text = table(between(10, min(2 * count, 20_000), random.random()), 10, 30)
        pairs, y = random_pairs(random, len(X), count), np.tile([1.0, 0.0], (count, 1))
        pairs = np.where(random.random((count, 1)) < expit(3 * signal[pairs] @ [[1], [-1]]), pairs, pairs[:, ::-1])
        return Case(rv.PreferenceModel(random_state=0), X, levels, y, pairs, f"{count:,} pairs of {text}")
    items = between(3, 150, random.random()) if name == "TabularRanker" else 1
    rows = max(10, between(100, 200_000, size) // items) * items
    X, levels, signal, text = table(rows, 200, 2000)
    # Larger tables are fitted at the quality "fast", so that a fit takes seconds.
    quality = "default" if rows <= (30_000 if items > 1 else 3_000) and random.random() < 0.7 else "fast"
    model, noisy = getattr(rv, name)(quality, random_state=0), signal + random.normal(0, 0.3, rows)
    if name == "TabularRegressor":
        return Case(model, X, levels, noisy, None, f"{text}, {quality}")
    y = as_classes(noisy, classes := between(2, 5 if items > 1 else 20, random.random()))
    if name == "TabularClassifier":
        return Case(model, X, levels, y, None, f"{text}, {classes} classes, {quality}")
    queries = np.arange(rows).reshape(-1, items)
    return Case(model, X, levels, y[queries], queries, f"{text}, {items} a query, {quality}")


def _table(random, rows, numbers, levels, missing):
    """A table in one of the usual containers, its levels, its signal and a description."""
    columns, signal = made_up_table(random, rows, numbers, levels, missing)
    container = random.choice(["pandas", "Polars", "pandas categorical" if levels else "NumPy"])
    if container == "NumPy":
        X = np.column_stack(list(columns.values()))
    elif container == "Polars":
        X = pl.DataFrame(columns)
    else:
        kind = "category" if "categorical" in container else "str"
        X = pd.DataFrame(columns).astype(dict.fromkeys(list(columns)[numbers:], kind))
    return X, levels, signal, f"{rows:,} × {numbers}+{len(levels)}, {container}"
