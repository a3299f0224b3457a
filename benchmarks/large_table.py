"""Time and peak memory for a default fit on a million rows by 50 columns.

The table is made up: 44 numeric columns, some with missing values, and 6 categorical ones of up to 500 levels.
Peak memory is that of the whole process, so it counts the interpreter, the libraries and the frame itself.
"""

import resource
import sys
from time import perf_counter
from types import SimpleNamespace

import numpy as np
import pandas as pd

import ranvier as rv
from benchmarks.timing import run_parts, timed

NUMBERS, LEVELS = 44, (3, 5, 12, 30, 100, 500)


def make_table(rows, seed):
    """A frame, and a target with smooth terms, thresholds, interactions and noise of size 1."""
    random, truth = np.random.default_rng(seed), np.random.default_rng(0)
    x = random.normal(size=(NUMBERS, rows))
    y = random.normal(size=rows)
    for i in range(0, 24, 6):
        y += np.sin(2 * x[i]) + (x[i + 1] > truth.normal()) * x[i + 2] + x[i + 3] * x[i + 4] / 2 + abs(x[i + 5])
    for i in range(0, NUMBERS, 5):
        x[i] = np.where(random.random(rows) < 0.02, np.nan, np.exp(x[i]))
    columns = {f"number {i}": values for i, values in enumerate(x)}
    for count in LEVELS:
        codes = random.integers(count, size=rows)
        y += truth.normal(0, 0.5, count)[codes]
        columns[f"one of {count}"] = pd.Categorical.from_codes(codes, [f"level {i}" for i in range(count)])
    return pd.DataFrame(columns, copy=False), y


def large_table(rows=1_000_000, quality="default", catboost=0.0):
    """The noise alone has an RMSE of 1. `--catboost` fits CatBoost instead, for up to so many seconds."""
    (X, y), model, options = make_table(rows, seed=1), rv.TabularRegressor(quality, random_state=0), {}
    if catboost:
        from benchmarks.peers.boosting import model_for

        model, end = model_for(X), perf_counter() + catboost
        options["callbacks"] = [SimpleNamespace(after_iteration=lambda _: perf_counter() < end)]
    row = {"Model": type(model).__name__, "Seconds": timed(model.fit, X, y, **options)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    X_test, y_test = make_table(50_000, seed=2)
    row["Test RMSE"] = f"{np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)):.3f}"
    yield row | ({"Trees": model.tree_count_} if catboost else {"Peak / frame": peak / X.memory_usage(deep=True).sum()})


if __name__ == "__main__":
    run_parts(large_table)
