import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, links and terminals")


def test_help_and_version_import_nothing_heavy(start, ranvier):
    output, imports = start("train --help", flags=["-X", "importtime"]).communicate()
    assert "--target" in output
    assert not {line.split("|")[-1].strip() for line in imports.splitlines()} & {"numpy", "duckdb", "rich"}
    assert ranvier("--version").stdout == f"ranvier {rv.__version__}\n"


@pytest.mark.parametrize("command", ["predict market.rvn houses.csv", "predict price.rvn houses.csv --interval 0.9"])
def test_prediction_waits_for_no_library_that_only_training_needs(start, command):
    output, imports = start(command, flags=["-X", "importtime"]).communicate()
    assert len(output.splitlines()) == 301
    modules = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert not modules & {"sklearn", "scipy", "joblib", "narwhals", "pandas", "rich", "python_calamine"}
    assert not modules & {"numpy.random", "ranvier.training", "ranvier.nn.optimizers", "ranvier.metrics"}


@pytest.mark.parametrize("target", ["price", "market"])
def test_training_does_not_wait_for_scikit_learn_and_still_saves_an_estimator(start, houses, target):
    command = f"train houses.csv -t {target} --layers 4 --seed 3 -o m.rvn"
    imports = start(command, flags=["-X", "importtime"]).communicate()[1]
    assert not {line.split("|")[-1].strip() for line in imports.splitlines()} & {"sklearn", "scipy.stats", "pandas"}
    model, X = rv.load("m.rvn"), houses.drop(columns=target)
    kind = rv.TabularRegressor if target == "price" else rv.TabularClassifier
    assert (type(model), model.random_state, model.hidden_layer_sizes) == (kind, 3, (4,))
    assert model.score(X, houses[target]) > 0.5


def test_the_demo_predicts_real_wines_and_leaves_only_what_was_asked_for(ranvier):
    before = set(Path().iterdir())
    assert "Barolo,Barolo\nGrignolino,Grignolino\nBarbera,Barbera\n" in ranvier("demo --report demo.html").stdout
    assert set(Path().iterdir()) - before == {Path("demo.html")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train houses.csv", "with --target. It has 'id', 'sold'"),
        ("train houses.csv -t prise", "--target: houses.csv has no column 'prise'. Did you mean 'price'?"),
        ("trian houses.csv", "Did you mean 'train'?"),
        ("train houses.csv --targt price", "'--target'"),
        ("train houses.csv -t price --seed x", "not a valid whole number"),
        ("train houses.csv -t price --task sorting", "'classification', 'regression', 'ranking'"),
        ("export price.rvn", "Missing option '--output'"),
        ("train houses.csv -t price --ignore twon", "Did you mean 'town'?"),
        ("train houses.csv -t price --ignore price", "is the target"),
        ("train houses.csv -t price --type rooms", "COLUMN=category"),
        ("train houses.csv -t price --layers 8,x", "such as 16,16"),
        ("train houses.csv -t price --time-limit nan", "positive number of seconds"),
        ("train houses.csv -t price --time sold --group town", "Give one"),
        ("train houses.csv -t price --task ranking", "needs --query"),
        ("train houses.csv -t price --threshold 0.2", "two classes"),
        ("train houses.csv -t market --positive cheap", "must be 'luxury' or 'ordinary'"),
        ("train houses.csv -t price --encoding klingon", "not a text encoding"),
        ("train houses.csv -t price --separator ::", "one character"),
        ("train houses.csv -t price -o absent/m.rvn", "cannot be written"),
        ("train houses.csv -t price --report .", "cannot be written"),
        ("train houses.csv -t price -o ./houses.csv", "never written over"),
        ("train houses.csv -t price -o m --report m", "two outputs"),
        ("train absent.csv -t price", "does not exist"),
        ("predict price.rvn houses.csv -o price.rvn", "not as .rvn"),
        ("predict price.rvn houses.csv -o houses.csv", "never written over"),
        ("predict price.rvn houses.csv --keep ide", "Did you mean 'id'?"),
        ("predict price.rvn houses.csv --probabilities", "is for classification"),
        ("predict market.rvn houses.csv --interval 0.9", "is for regression"),
        ("predict price.rvn houses.csv --interval 90", "between 0 and 1"),
        ("export price.rvn -o m.txt", ".onnx or .h"),
        ("export price.rvn -o m.onnx --jacobian", "for C headers"),
        ("export price.rvn -o m.h --dtype int8", "needs --calibration"),
        ("export price.rvn -o m.h --calibration houses.csv", "are for --dtype int16"),
        ("export price.rvn -o m.h --dtype int8 --calibration houses.csv --learn", "need floating point"),
        ("export price.rvn -o m.h --dtype int8 --calibration houses.csv --input-scale 0", "positive number"),
    ],
)
def test_bad_usage_exits_2_before_any_work(ranvier, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = ranvier(command, code=2)
    assert message in result.stderr
    assert (result.stdout, "Training" in result.stderr) == ("", False)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("command", "data", "message"),
    [
        ("train - -t y", "", "standard input is empty"),
        ("train - -t y", "x,y\n1,2\n2,\n", "1 row without y"),
        ("train - -t y", "x,y\n" + "1,a\n2,a\n" * 5, "is 'a' in every row"),
        ("train - -t y", "x,y\n" + "1,2\n1,3\n" * 5, "anything to learn from"),
        ("train - -t y", "x,y\n" + "1,2\n2,inf\n3,4\n" * 5, "infinite"),
        ("train - -t y", "y\n" + "1\n2\n" * 5, "no column to learn from"),
        ("train houses.csv -t id", None, "too many to learn as classes"),
        ("train houses.csv -t sold", None, "holds dates"),
        ("train houses.csv -t town --task regression", None, "must hold numbers"),
        ("train houses.csv -t price --time town", None, "needs dates or numbers"),
        ("predict price.rvn -", "sold,town,aera,rooms\n2022-01-01,Basel,1,1\n", "Did you mean 'aera'?"),
        ("predict price.rvn -", "sold,town,area,rooms\n", "no rows of data"),
        ("predict price.rvn price.rvn", None, "price.rvn"),
        ("evaluate price.rvn -", "sold,town,area,rooms\n2022-01-01,Basel,1,1\n", "no column 'price'"),
        ("info houses.csv", None, "houses.csv"),
    ],
)
def test_bad_data_exits_1_with_one_message(ranvier, command, data, message):
    result = ranvier(command, stdin=data, code=1)
    assert (result.stdout, result.stderr.splitlines()[-1][:7]) == ("", "Error: ")
    assert message in result.stderr


@posix
def test_an_input_is_safe_under_another_name_and_on_standard_input(ranvier, start):
    Path("link.csv").symlink_to("houses.csv")
    ranvier("predict price.rvn houses.csv -o link.csv", code=2)
    with Path("houses.csv").open() as file:
        assert "never written over" in start("predict price.rvn - -o houses.csv", stdin=file).communicate()[1]


@posix
def test_ctrl_c_on_a_terminal_saves_the_best_so_far_and_leaves_the_earlier_model(ranvier, start):
    X = np.random.default_rng(0).normal(size=(20_000, 4))
    np.savetxt("long.csv", np.column_stack([X, X.sum(axis=1)]), "%.4f", ",", header="a,b,c,d,y", comments="")
    earlier, (screen, terminal) = Path("price.rvn").read_bytes(), os.openpty()
    process = start("train long.csv -t y --quality best -o price.rvn", environment={"TERM": "xterm"}, stderr=terminal)
    os.close(terminal)
    shown = b""
    while not any(b"%d%%" % share in shown for share in range(2, 60)):
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    while b"Interrupted" not in shown:
        shown += os.read(screen, 4096)
    assert (process.communicate()[0], process.returncode) == ("", 130)
    os.close(screen)
    assert Path("price.rvn").read_bytes() == earlier
    assert ranvier("evaluate price.partial.rvn long.csv --json").json["metrics"]["r2"] > 0.5


@posix
def test_a_closed_pipe_ends_the_command_quietly(start, houses):
    houses.sample(20_000, replace=True, random_state=0).to_csv("many.csv", index=False)
    with start("predict price.rvn many.csv --keep town", environment={"LC_ALL": "C", "PYTHONUTF8": "0"}) as process:
        assert process.stdout.readline() == "town,prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@posix
def test_a_command_runs_with_its_standard_error_closed(start):
    with start("predict price.rvn houses.csv -o out.csv", preexec_fn=lambda: os.close(2)) as process:
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert len(Path("out.csv").read_text("utf-8").splitlines()) == 301


@posix
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("predict price.rvn houses.csv -o out.csv", 0),
        ("predict price.rvn houses.csv", 1),
        ("info price.rvn", 1),
        ("--help", 1),
        ("--version", 1),
    ],
)
def test_a_closed_standard_output_fails_only_a_command_that_needs_it(start, command, code):
    with start(command, preexec_fn=lambda: os.close(1)) as process:
        (line,) = process.stderr.read().splitlines()
        assert (line.startswith("Error: "), process.wait()) == (bool(code), code)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train houses.csv -t price -o test.csv", "a name for data"),
        ("evaluate price.rvn houses.csv --report test.xlsx", "a name for data"),
        ("train houses.csv -t price --validation ./houses.csv", "is the training file"),
        ("train houses.csv -t price --group ''", "has no column ''"),
        ("predict price.rvn houses.csv -o out.html", "not as .html"),
        ("predict price.rvn houses.csv -o out.parquet.gz", "not as .parquet.gz"),
    ],
)
def test_a_mix_up_of_arguments_is_refused(ranvier, command, message):
    assert message in ranvier(command, code=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Links need privileges there.")
def test_a_loop_of_links_cannot_be_written(ranvier):
    Path("loop").symlink_to("loop")
    assert "cannot be written" in ranvier("predict price.rvn houses.csv -o loop", code=2).stderr


def test_an_infinite_target_is_named_by_its_line(ranvier, houses):
    houses.assign(price=["inf", *houses["price"][1:]]).to_csv("odd.csv", index=False)
    for command in ("train odd.csv -t price", "evaluate price.rvn odd.csv"):
        assert "line 2, column 'price': the value is infinite" in ranvier(command, code=1).stderr


def test_a_score_on_the_training_file_says_so(ranvier):
    assert "Scores on training rows are too good" in ranvier("evaluate price.rvn houses.csv").stdout
