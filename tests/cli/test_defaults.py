"""The command reads as Python does, never learns from what is no value, and never loses a file or a model."""

import errno
import gzip
import os
import re
import signal
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ranvier as rv
from ranvier.estimators.tabular.regressor import RegressorLearner

QUICK = "--layers 4 --quality fast -o m.rvn --json"
RANDOM = np.random.default_rng(0)
KIND, AMOUNT = RANDOM.integers(4, size=120), RANDOM.uniform(100, 9000, 120)
MOMENTS = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(AMOUNT.round(), "h")
TABLE = pd.DataFrame(
    {
        " grouped ": [f"{each:,.0f}" for each in AMOUNT],
        "money": [f"${each:,.2f}" if each > 500 else "#DIV/0!" for each in AMOUNT],
        "share": [f"{each / 100:.1f}%" for each in AMOUNT],
        "job": np.array(["Clerk", "clerk ", "None", ""])[KIND],
        "zip": np.array(["02134", "10001", "00501", "NA"])[KIND],
        "flag": np.array([True, False, None, True])[KIND],
        "grade": np.array(["0", "1", "x", ""])[KIND],
        "day": MOMENTS.strftime("%d/%m/%Y"),
        "at": MOMENTS,
        "wait": pd.to_timedelta(AMOUNT.round() * 20, "s"),
        "time": MOMENTS.time,
        "y": AMOUNT / 1000 + KIND,
    }
)


def advice(result, which):
    """The options that an error offers."""
    return re.findall(r"(?:--missing (?:'[^']*'|\S+) ?)+", result.stderr)[which]


@pytest.mark.parametrize("trainer", ["csv", "parquet", "frame", "read_csv"])
def test_files_and_frames_give_one_prediction_whichever_trained_the_model(ranvier, trainer):
    TABLE.to_csv("t.csv", index=False)
    TABLE.to_parquet("t.parquet")
    if trainer in ("csv", "parquet"):
        ranvier(f"train t.{trainer} -t y {QUICK}")
    else:
        frame = TABLE if trainer == "frame" else pd.read_csv("t.csv")
        rv.save(rv.TabularRegressor("fast", hidden_layer_sizes=4).fit(frame.drop(columns="y"), frame["y"]), "m.rvn")
    model = rv.load("m.rvn")
    assert [column.kind[0] for column in model.columns_] == list(
        "nnncnncddnn" if trainer == "read_csv" else "nnnccncddnn"
    )
    expected = model.predict(TABLE)
    assert_allclose(model.predict(pd.read_csv("t.csv")), expected, rtol=1e-5)
    assert_allclose(model.predict(TABLE.iloc[7]), expected[7], rtol=1e-5)
    for name in ("t.csv", "t.parquet"):
        result = ranvier("predict m.rvn", name)
        assert_allclose(result.frame["prediction"], expected, rtol=1e-5)
        assert result.stderr == ""


def test_python_finds_the_columns_of_a_file_without_a_header(ranvier, houses):
    houses[["town", "price", "area"]].to_csv("t.csv", header=False, index=False)
    ranvier(f"train t.csv -t 2 {QUICK}")
    frame, expected = pd.read_csv("t.csv", header=None), ranvier("predict m.rvn t.csv").frame["prediction"]
    for X in (frame, frame[[2, 0]], frame.to_numpy()):
        assert_allclose(rv.load("m.rvn").predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
@pytest.mark.parametrize(("count", "option"), [(2, ""), (4, "--task classification")])
def test_long_codes_stay_apart_as_classes(ranvier, write, count, option):
    write(pd.DataFrame({"account": 2**62 + KIND % count, "x": KIND % count}), "t", index=False)
    assert ranvier(f"train t -t account {QUICK} {option}").json["classes"] == [str(2**62 + k) for k in range(count)]
    assert ranvier("evaluate m.rvn t --json").json["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("target", "rows"),
    [
        (np.array(["NA", "EU", "AS", "?"])[KIND], ((KIND % 3 > 0).sum(), 120)),
        (np.where(KIND, AMOUNT, -9999), ((KIND > 0).sum(), 120)),
    ],
)
def test_a_doubtful_target_stops_training_and_either_advice_works(ranvier, target, rows):
    pd.DataFrame({"x": AMOUNT, "my y": target}).to_csv("t.csv", index=False)
    refusal = ranvier(f"train t.csv -t 'my y' {QUICK}", code=1)
    assert str(target[KIND == 0][0]).removesuffix(".0") in refusal.stderr
    for which, expected in enumerate(rows):
        assert ranvier(f"train t.csv -t 'my y' {QUICK} {advice(refusal, which)}").json["rows"] == expected
        assert ranvier("evaluate m.rvn t.csv --json").json["rows"] == expected


@pytest.mark.parametrize("end", [",435,870", "Razem,435,870\nMean,14.5,29", "n1,999,\nAll,1434,870"])
def test_a_row_of_totals_is_never_learned_from_whatever_its_label(ranvier, end):
    table = "name,area,price\n" + "".join(f"n{row % 5},{row},{2 * row}\n" for row in range(30)) + end
    assert ranvier(f"train - -t price {QUICK}", stdin=table).json["rows"] == 30


def test_a_validation_file_is_scored_without_its_copies_of_training_rows(ranvier, houses):
    houses[:250].to_csv("early.csv", index=False)
    houses[200:].to_csv("late.csv", index=False)
    assert ranvier(f"train early.csv -t price --validation late.csv {QUICK}").json["scored_rows"] == 50


@pytest.mark.parametrize(
    "command",
    [
        "train houses.csv -t price --layers 4 -o other.gz",
        "train houses.csv -t price --layers 4 -o price.html",
        "train houses.csv -t price --layers 4 --report market.rvn",
        "evaluate price.rvn houses.csv --report other.gz",
        "predict price.rvn new.csv -o other.gz",
        "predict price.rvn new.csv -o houses.csv",
        "export price.rvn -o own.h",
        "export price.rvn -o own.onnx",
    ],
)
def test_a_file_of_another_kind_is_replaced_only_when_told(ranvier, houses, command):
    houses.to_csv("new.csv", index=False)
    Path("other.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    for name in ("own.h", "own.onnx"):
        Path(name).write_text("/* mine */")
    before = (path := Path(command.split()[-1])).read_bytes()
    assert "--force" in ranvier(command, code=2).stderr
    assert path.read_bytes() == before
    ranvier(command, "--force")
    assert path.read_bytes() != before
    ranvier(command)


def test_training_data_is_safe_even_with_a_column_called_prediction(ranvier, houses):
    houses.assign(prediction=houses["area"]).to_csv("t.csv", index=False)
    ranvier(f"train t.csv -t price {QUICK} --ignore prediction")
    assert "training data" in ranvier("predict m.rvn houses.csv -o t.csv", code=2).stderr


def test_ctrl_c_between_training_and_saving_loses_nothing(ranvier, monkeypatch):
    def fit_and_press(self, *given, fit=RegressorLearner.fit, **options):
        fit(self, *given, **options)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(RegressorLearner, "fit", fit_and_press)
    assert "Saved m.rvn" in ranvier(f"train houses.csv -t price {QUICK}", code=130).stderr
    assert ranvier("info m.rvn --json").json["metrics"]["r2"] > 0.5


def test_a_model_whose_folder_vanished_is_saved_elsewhere(ranvier, monkeypatch):
    def fit_and_remove(self, *given, fit=RegressorLearner.fit, **options):
        fit(self, *given, **options)
        Path("models").rmdir()

    Path("models").mkdir()
    monkeypatch.setattr(RegressorLearner, "fit", fit_and_remove)
    assert "m-rescued.rvn" in ranvier("train houses.csv -t price --layers 4 -o models/m.rvn", code=1).stderr
    assert rv.load("m-rescued.rvn").n_features_in_ == 6


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("data", ["houses.csv", "-", "t.parquet"])
def test_a_full_temporary_folder_is_named(start, houses, data):
    import resource

    houses.to_parquet("t.parquet")
    with Path("houses.csv").open() as file:
        limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)), "stdin": file}
        said = start(f"predict price.rvn {data} -o out.csv", **limit).communicate()[1]
    assert f"The temporary folder {tempfile.gettempdir()} cannot be written: {os.strerror(errno.EFBIG)}" in said


def test_a_bad_date_format_is_refused_at_once(ranvier):
    assert "not a date format" in ranvier("train houses.csv -t price --date-format %Q", code=2).stderr
