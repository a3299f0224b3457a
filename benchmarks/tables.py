"""Accuracy and fit time on 13 public tables, beside CatBoost, LightGBM and RealMLP-TD.

    python -m benchmarks.tables                              # everyone
    python -m benchmarks.tables ranvier --results runs.csv   # one, beside those already in the file

The split and the error measure are those of protocol.py in $RANVIER_DATA/tabular. Every contestant
runs on one thread with its defaults.
"""

import argparse
import os
import runpy
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

COVERAGE = 0.9


def text_columns(X):
    return list(X.select_dtypes(exclude="number"))


def unchanged(train, test):
    return train, test


def text_filled(train, test):
    return (X.fillna(dict.fromkeys(text_columns(X), "missing")) for X in (train, test))


def text_as_categories(train, test):
    levels = {name: train[name].dropna().unique() for name in text_columns(train)}
    return (
        X.assign(**{name: pd.Categorical(X[name].where(X[name].isin(v)), v) for name, v in levels.items()})
        for X in (train, test)
    )


def numbers_filled(train, test):
    medians = train.median(numeric_only=True).fillna(0)
    return text_as_categories(*text_filled(train.fillna(medians), test.fillna(medians)))


def ranvier(quality, seed=0):
    def build(X, classification):
        import ranvier as rv

        kind = rv.TabularClassifier if classification else rv.TabularRegressor
        return kind(quality=quality, random_state=seed, n_jobs=1)

    return build


def catboost(X, classification):
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if classification else CatBoostRegressor
    return kind(cat_features=text_columns(X), thread_count=1, verbose=0, allow_writing_files=False)


def lightgbm(X, classification):
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMClassifier if classification else LGBMRegressor)(n_jobs=1, verbose=-1, random_state=0)


def realmlp(X, classification):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    shared = {"n_threads": 1, "random_state": 0, "device": "cpu", "verbosity": 0}
    if classification:
        # Its defaults aim at accuracy; these two settings are its authors' advice for probabilities.
        return RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **shared)
    return RealMLP_TD_Regressor(**shared)


# Each contestant's model, and the least preparation that lets it read the tables.
CONTESTANTS = {
    "catboost": (catboost, text_filled),
    "lightgbm": (lightgbm, text_as_categories),
    "realmlp": (realmlp, numbers_filled),
    "ranvier-fast": (ranvier("fast"), unchanged),
    "ranvier": (ranvier("default"), unchanged),
    "ranvier-best": (ranvier("best"), unchanged),
    **{f"ranvier-seed{seed}": (ranvier("default", seed), unchanged) for seed in (1, 2, 3)},
}


def measure(protocol, table, contestant):
    X, y, classification = protocol["load"](table)
    X_train, y_train, X_test, y_test = protocol["split"](X, y)
    build, prepare = CONTESTANTS[contestant]
    model = build(X_train, classification)
    X_train, X_test = prepare(X_train, X_test)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        wall, cpu = time.perf_counter(), time.process_time()
        model.fit(X_train, y_train)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        error = protocol["error"](model, X_test, y_test, classification)
    covered = np.nan
    if hasattr(model, "predict_interval") and len(y_test) > 1000:
        low, high = model.predict_interval(X_test, COVERAGE).T
        covered = np.mean((low <= y_test) & (y_test <= high))
    return {"table": table, "contestant": contestant, "error": error, "cpu": cpu, "wall": wall, "covered": covered}


def report(results):
    error, cpu, wall, covered = (
        results.pivot(index="table", columns="contestant", values=name) for name in ("error", "cpu", "wall", "covered")
    )
    print("\nError\n", error.to_string(float_format="{:.5g}".format))
    if "catboost" in error:
        ratio = error.div(error["catboost"], axis=0)
        ratio.loc["geometric mean"] = np.exp(np.log(ratio).mean())
        print("\nError relative to CatBoost\n", ratio.round(3).to_string())
    cpu.loc["total"], cpu.loc["total wall time"] = cpu.sum(), wall.sum()
    print("\nProcessor seconds to fit\n", cpu.round(1).to_string())
    covered = covered.dropna(how="all").dropna(how="all", axis=1)
    if covered.size:
        print(f"\nShare of test rows inside {COVERAGE:.0%} intervals\n", covered.round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("contestants", nargs="*", default=list(CONTESTANTS), help=", ".join(CONTESTANTS))
    parser.add_argument("--results", type=Path, help="a CSV file that gathers the results of several runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.contestants) - set(CONTESTANTS):
        parser.error(f"unknown contestants: {', '.join(sorted(unknown))}")
    protocol = runpy.run_path(str(Path(os.environ["RANVIER_DATA"], "tabular", "protocol.py")))
    path = arguments.results
    rows = pd.read_csv(path).to_dict("records") if path and path.exists() else []
    for contestant in arguments.contestants:
        for table in protocol["CLASSIFICATION"] + protocol["REGRESSION"]:
            rows.append(measure(protocol, table, contestant))
            print("{contestant:13} {table:19} error {error:<9.5g} {cpu:6.1f} s".format(**rows[-1]), flush=True)
            results = pd.DataFrame(rows).drop_duplicates(["table", "contestant"], keep="last")
            if path:
                results.to_csv(path, index=False)
    report(results)


if __name__ == "__main__":
    main()
