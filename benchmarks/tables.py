"""Accuracy and speed on 13 plain public tables and 23 of other kinds.

    python -m benchmarks.tables accuracy --group plain --quality best
    python -m benchmarks.tables speed --group others

The tables, their splits, the error measure and the peers' errors are those in $RANVIER_DATA/tabular.
"""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import numpy as np
import pandas as pd

import ranvier as rv
from benchmarks.timing import geometric_mean, run_parts, side_by_side, summarised

DATA = Path(os.environ.get("RANVIER_DATA", "."), "tabular")
#: CatBoost is stopped after this many seconds, which can only flatter its times.
PATIENCE = 15
SPEEDS = ("Seconds", "CatBoost's", "Fit", "Predict", "One row", "Fast: fit by LightGBM's", "Fast: predict")


def tables(group):
    """Each table's name, its description in the terms of kinds.py, and its splits."""
    if group == "others":
        return [(name, table, list(table.splits())) for name, table in import_module("kinds").TABLES.items()]
    protocol, found = import_module("protocol"), []
    for name in sorted(protocol.CLASSIFICATION + protocol.REGRESSION):
        X, y, classify = protocol.load(name)
        table = SimpleNamespace(kind="plain", classify=classify, time="", text=(), dates=())
        found.append((name, table, [protocol.split(X, y)]))
    return found


def ranvier(table, X, y, quality="default", seed=0, n_jobs=None):
    kind = rv.TabularClassifier if table.classify else rv.TabularRegressor
    return kind(quality, random_state=seed, n_jobs=n_jobs).fit(X, y, time=table.time or None)


def catboost(table, X, y):
    model, end = import_module("kinds_peers").peer("catboost", table, X), perf_counter() + PATIENCE
    stop = SimpleNamespace(after_iteration=lambda _: perf_counter() < end)
    return model.set_params(thread_count=-1).fit(X, y, callbacks=[stop])


def lightgbm(table, X, y):
    """Five folds, each stopped early."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    for held in (np.arange(len(X)) % 5 == fold for fold in range(5)):
        model = (LGBMClassifier if table.classify else LGBMRegressor)(n_estimators=2000, verbose=-1, random_state=0)
        model.fit(X[~held], y[~held], eval_set=[(X[held], y[held])], callbacks=[early_stopping(50, verbose=False)])


def accuracy(group="plain", quality="default", seeds=3):
    """Error over CatBoost's on the plain tables, and over the best peer's on the others."""
    peers = pd.read_csv(DATA / ("peers.csv" if group == "plain" else "kinds_peers.csv"))
    rivals = ["catboost"] if group == "plain" else ["catboost", "linear", "forest"]
    best, rows = peers[peers.peer.isin(rivals)].groupby("dataset").error.min(), []
    for name, table, splits in tables(group):

        def error(seed, X, y, X_test, y_test, table=table):
            model = ranvier(table, X, y, quality, seed, n_jobs=1)
            return import_module("protocol").error(model, X_test, y_test, table.classify)

        errors = [np.sqrt(np.mean([error(seed, *split) ** 2 for split in splits])) for seed in range(seeds)]
        rows.append((table.kind, geometric_mean(errors) / best[name]))
        yield {"Kind": table.kind, "Table": name, "Error": f"{rows[-1][1]:.3f}"}
    for kind in [*dict.fromkeys(own for own, _ in rows), "all"]:
        mean = geometric_mean(error for own, error in rows if kind in (own, "all"))
        yield {"Kind": kind, "Table": "geometric mean", "Error": f"{mean:.4f}"}


@summarised(*SPEEDS)
def speed(group="plain", quality="default"):
    """Wall time on all cores: one fit of each contestant in turn, and the median of their predictions."""
    for name, table, [(X, y, X_test, _), *_] in tables(group):
        prepared, prepared_test = (import_module("kinds_peers").prepared(each, table) for each in (X, X_test))
        fits = {"ours": partial(ranvier, table, X, y, quality), "catboost": partial(catboost, table, prepared, y)}
        if group == "plain":
            fits |= {"fast": partial(ranvier, table, X, y, "fast"), "lightgbm": partial(lightgbm, table, prepared, y)}
        models, seconds = {}, {}
        for key, fit in fits.items():
            start, models[key] = perf_counter(), fit()
            seconds[key] = perf_counter() - start
        tests = {key: prepared_test if key == "catboost" else X_test for key in models if key != "lightgbm"}
        whole, one = (
            side_by_side({key: partial(models[key].predict, test[:rows]) for key, test in tests.items()}, 3, 0.01)
            for rows in (None, 1)
        )
        ratios = [times["catboost"] / times["ours"] for times in (seconds, whole, one)]
        ratios += [seconds["lightgbm"] / seconds["fast"], whole["catboost"] / whole["fast"]] if "fast" in fits else []
        yield {"Table": name} | dict(zip(SPEEDS, [seconds["ours"], seconds["catboost"], *ratios], strict=False))


if __name__ == "__main__":
    sys.path.insert(0, str(DATA))
    run_parts(accuracy, speed)
