"""`ranvier demo`: training and prediction on the wine data that comes with scikit-learn."""

import csv
from contextlib import chdir
from pathlib import Path

from sklearn.datasets import load_wine

from ranvier.cli.options import FileFlags, PredictFlags, TrainFlags
from ranvier.cli.predict import run_predict
from ranvier.cli.train import run_train
from ranvier.data.files.temporary import temporary_folder

_CULTIVARS = ("Barolo", "Grignolino", "Barbera")
_NEW_ROWS = (10, 80, 160)


def run_demo(report: Path | None) -> None:
    wine, report = load_wine(), report and report.resolve()
    rows = [[*values, _CULTIVARS[code]] for values, code in zip(wine.data.tolist(), wine.target, strict=True)]
    tables = {
        "wines.csv": [row for number, row in enumerate(rows) if number not in _NEW_ROWS],
        "new.csv": [rows[number] for number in _NEW_ROWS],
    }
    print("Which of three Italian wines is this? Real chemical analyses, by M. Forina and others (UCI).")
    with temporary_folder() as folder, chdir(folder):
        for name, table in tables.items():
            with Path(name).open("w", newline="") as file:
                csv.writer(file).writerows([[*wine.feature_names, "wine"], *table])
        print("\n$ ranvier train wines.csv --target wine -o wines.rvn", flush=True)
        run_train(
            Path("wines.csv"), TrainFlags(["wine"]), FileFlags(), Path("wines.rvn"), report, force=False, as_json=False
        )
        print("\n$ ranvier predict wines.rvn new.csv --keep wine", flush=True)
        run_predict(Path("wines.rvn"), Path("new.csv"), PredictFlags(["wine"]), FileFlags(), None, force=False)
    print("\nThose files were temporary. Now try your own: ranvier train FILE --target COLUMN")
