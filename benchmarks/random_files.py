"""`ranvier train` and `ranvier predict` on randomly drawn files, as whole processes, beside peers/table_script.py.

That script fits only the first kind of member, for all its rounds, and does not score, calibrate or describe the model.
It predicts with Ranvier's own model, and the outputs must agree. It takes a file to be clean, and holds it whole.
"""

import json
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

import ranvier as rv
from benchmarks.data import as_classes, between, made_up_table, scratch
from benchmarks.estimator_cases import plan_for
from benchmarks.timing import geometric_mean, in_turns, python, ratio, run_parts, timed
from ranvier.estimators.tabular.recipe import choose_recipe
from ranvier.machine import cpu_allowance

#: The most rows, and the most cells, of a file.
TRAINING_ROWS, PREDICTED_ROWS, CELLS = 500_000, 2_000_000, 1e7
#: The most multiplications by a weight in one training, and in one prediction.
TRAINING_WORK, PREDICTION_WORK = 3.5e11, 1e11
time_ranvier, time_peer = (partial(timed, python, "-m", name) for name in ("ranvier", "benchmarks.peers.table_script"))


class Case(NamedTuple):
    rows: int
    numbers: int
    #: The number of levels of each category column.
    levels: list[int]
    missing: float
    has_id: bool
    #: 0 for regression.
    classes: int
    suffix: str
    quality: str
    layers: tuple[int, ...] | None = None

    @property
    def recipe(self):
        return choose_recipe(self.quality, self.layers).for_rows(self.rows)

    @property
    def steps(self):
        """The updates in each round of a member."""
        return self.recipe.steps_per_round(self.rows - min(self.rows // self.recipe.folds, 20_000))

    @property
    def weights(self):
        """About how many the whole ensemble has."""
        bins = min(self.recipe.binning.bins * self.numbers, self.recipe.binning.total_bins)
        widths = self.numbers + bins + sum(self.levels), *self.recipe.hidden, self.classes or 1
        return self.recipe.members * sum(a * b for a, b in pairwise(widths))

    @property
    def options(self):
        return ["--layers", ",".join(map(str, self.layers))] if self.layers else ["--quality", self.quality]

    def plan(self, model):
        task = ("log_loss", self.classes) if self.classes else ("squared_error", 1)
        return plan_for(self.recipe, model.fitted_.encoding, *task) | {"steps": self.steps}

    def describe(self, command, rows, ours, theirs):
        task = f"{self.classes} classes" if self.classes else "regression"
        row = {"Command": command, "Rows": rows, "Numbers + categories": f"{self.numbers}+{len(self.levels)}"}
        row["File"] = ", ".join([self.suffix, task, *["missing"] * bool(self.missing), *["id"] * self.has_id])
        return row | {
            "Model": " ".join(self.options),
            "Ranvier, s": ours,
            "Peer, s": theirs,
            "Ratio": ratio(theirs, ours),
        }


def draw(random, size):
    """`size`, from 0 to 1, places the number of rows. The first model that is quick enough to train is taken."""
    rows = between(100, TRAINING_ROWS, size)
    columns = between(3, min(400, CELLS / rows), random.random())
    categories = int(columns * max(0, random.uniform(-0.2, 0.5)))
    levels = [between(2, min(200, rows / 10), random.random()) for _ in range(categories)]
    table = rows, columns - categories, levels, random.choice([0, 0.05]), bool(random.integers(2))
    table += int(random.choice([0, between(2, 10, random.random())])), str(random.choice(["csv", "csv", "parquet"]))
    layers = (between(8, 64, random.random()),) * random.integers(1, 4)
    for case in Case(*table, "default"), Case(*table, "fast"), Case(*table, "default", layers):
        # An update costs about as much as 32 rows more.
        if 3 * case.weights * case.recipe.rounds * case.steps * (case.recipe.batch_size + 32) < TRAINING_WORK:
            return case
    return draw(random, size)


def write(case, rows, random):
    """Every third column of numbers is whole, and the others have from 2 to 6 decimals."""
    columns, signal = made_up_table(random, rows, case.numbers, case.levels, case.missing)
    for i, name in enumerate(list(columns)[: case.numbers]):
        columns[name] = (100 * columns[name]).astype(int) if i % 3 == 2 else columns[name].round(2 + i % 5)
    y = signal + random.normal(0, 0.3, rows)
    columns["y"] = "class " + pl.Series(as_classes(y, case.classes)).cast(pl.String) if case.classes else y.round(4)
    ids = {"id": "K" + pl.Series(np.arange(rows)).cast(pl.String)} if case.has_id else {}
    frame, path = pl.DataFrame(ids | columns, nan_to_null=True), scratch(f"table.{case.suffix}")
    getattr(frame, f"write_{case.suffix}")(path)
    return path


def compare(case, random, turns):
    """The rows for one training, and for predicting two new files."""
    data, model, exported = write(case, case.rows, random), scratch("model.rvn"), scratch("model.onnx")
    timers = {
        "ours": partial(time_ranvier, "train", data, "-t", "y", "-o", model, *case.options),
        "peer": lambda: time_peer("train", data, json.dumps(case.plan(rv.load(model))), scratch("w"), cpu_allowance()),
    }
    yield case.describe("train", case.rows, *in_turns(timers, turns).values())
    rv.export_onnx(rv.load(model), exported)
    most = min(PREDICTED_ROWS, CELLS / (case.numbers + len(case.levels)), PREDICTION_WORK / case.weights)
    for share in (np.arange(2) + random.random(2)) / 2:
        data, outputs = write(case, rows := between(100, most, share), random), [*map(scratch, ("a.csv", "b.csv"))]
        timers = {
            "ours": partial(time_ranvier, "predict", model, data, "-o", outputs[0], *["--keep", "id"] * case.has_id),
            "peer": partial(time_peer, "predict", exported, data, outputs[1], cpu_allowance()),
        }
        yield case.describe("predict", rows, *in_turns(timers, turns).values())
        ours, theirs = (pl.read_csv(path)["prediction"].to_numpy() for path in outputs)
        assert np.mean(ours == theirs if case.classes else abs(ours - theirs) < 1e-3) > 0.99


def random_files(seed=1, count=5, turns=3):
    """Medians of whole processes, with the quartiles of their ratios."""
    rows = []
    time_ranvier("demo")  # fills the code cache
    for number in range(count):
        random = np.random.default_rng([seed, number])
        for row in compare(draw(random, (number + random.random()) / count), random, turns):
            rows.append(row)
            yield row
    for command in ("train", "predict"):
        seconds, ratios = ([row[key] for row in rows if row["Command"] == command] for key in ("Ranvier, s", "Ratio"))
        row = {"Command": f"`ranvier {command}`", "Cases": len(ratios)}
        row["Ranvier, s"] = f"{min(seconds):.2g} to {max(seconds):.2g}"
        yield row | {"Geometric mean": geometric_mean(ratios), "Worst": min(ratios), "Best": max(ratios)}


if __name__ == "__main__":
    run_parts(random_files)
