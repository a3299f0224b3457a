"""Fit an ensemble on a Dask cluster, then score a Dask DataFrame one partition at a time."""

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from dask import delayed
from distributed import Client

import ranvier as rv


def read_flats(part, rows=2000):
    """Stands in for reading one file of many."""
    random = np.random.default_rng(part)
    area, district = random.uniform(30, 150, rows), random.choice(["centre", "harbour", "hills"], rows)
    rent = area * np.where(district == "centre", 18, 12) + random.normal(0, 40, rows)
    index = pd.RangeIndex(part * rows, (part + 1) * rows)
    return pd.DataFrame({"area": area, "district": district, "rent": rent}, index)


def predict(partition, model):
    return pd.Series(model.predict(partition), partition.index, name="predicted")


def score(table, model):
    """Each row's prediction, not yet computed. Delayed, the model is sent once and not with every partition."""
    return table.map_partitions(predict, delayed(model), meta=("predicted", float))


def main():
    sample = read_flats(0)
    with joblib.parallel_config(backend="dask"):
        model = rv.TabularRegressor("fast", random_state=0).fit(sample.drop(columns="rent"), sample["rent"])

    flats = dd.from_map(read_flats, range(1, 9))
    errors = score(flats.drop(columns="rent"), model) - flats["rent"]
    print(f"Mean error over {len(flats):,} flats: {errors.abs().mean().compute():.0f}")


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1):  # or Client("scheduler-address:8786")
        main()
