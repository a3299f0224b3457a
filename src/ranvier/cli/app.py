"""The commands. Each imports its work when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import click

from ranvier import __version__
from ranvier.cli.ahead import connect_ahead
from ranvier.cli.declaring import Option, as_command
from ranvier.cli.mistakes import reported
from ranvier.cli.options import FileFlags, HeaderFlags, PredictFlags, Threshold, TrainFlags, column, levels

DataFile = Annotated[Path, "Delimited text, xlsx, Parquet, JSON Lines, ARFF, LETOR or FANN data; - for input."]
ModelFile = Annotated[Path, "A model file, such as houses.rvn."]
Json = Annotated[bool, Option(help="Print the result as JSON.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained HTML report.")]
Force = Annotated[bool, Option(help="Replace an output file even if it holds something else.")]


def _output(meaning: str) -> Option:
    return Option("--output", "-o", metavar="FILE", help=meaning)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, and not of the alphabet."""
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="ranvier %(version)s", help="Print the version.")
def app() -> None:
    """From a table to a trained neural network, and from that to predictions.

    \b
      ranvier train houses.csv --target price -o houses.rvn --report houses.html
      ranvier predict houses.rvn new.csv -o predictions.csv
    """


def command(function: Callable[..., None]) -> None:
    app.add_command(as_command(function))


@command
def demo(report: Report = None) -> None:
    """Train on bundled real data, and show the result."""
    from ranvier.cli.demo import run_demo

    run_demo(report)


@command
def train(
    data: DataFile,
    flags: TrainFlags,
    file_flags: FileFlags,
    output: Annotated[Path | None, _output("The model file.  [default: DATA's name, .rvn]")] = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Train a model on a table, and score it on held-out rows."""
    connect_ahead()
    from ranvier.cli.train import run_train

    run_train(data, flags, file_flags, output, report, force, json)


@command
def predict(
    model: ModelFile,
    data: DataFile,
    *,
    output: Annotated[Path | None, _output("A .csv, .tsv, .gz or .parquet file.  [default: print CSV]")] = None,
    flags: PredictFlags,
    force: Force = False,
    file_flags: FileFlags,
) -> None:
    """Write a prediction for each row of a table, in order."""
    connect_ahead()
    from ranvier.cli.predict import run_predict

    run_predict(model, data, flags, file_flags, output, force)


@command
def evaluate(
    model: ModelFile,
    data: DataFile,
    *,
    target: Annotated[
        Sequence[str] | None, column("The true values.  [default: as in training]", "--target", "-t")
    ] = None,
    query: Annotated[str | None, column("A ranker's query ids.  [default: as in training]")] = None,
    threshold: Threshold = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    file_flags: FileFlags,
) -> None:
    """Score a model on a table that has the true values."""
    connect_ahead()
    from ranvier.cli.evaluate import run_evaluate

    run_evaluate(model, data, file_flags, list(target or ()), query, report, force, json, threshold)


@command
def info(model: ModelFile, json: Json = False) -> None:
    """Show what a model expects and how well it scored."""
    from ranvier.cli.model import Model
    from ranvier.cli.paths import check_paths
    from ranvier.cli.terminal import show

    check_paths([model], {})
    show(Model.load(model).summary, json)


@command
def export(
    model: ModelFile,
    output: Annotated[Path, _output("NAME.onnx, or NAME.h for C.")],
    *,
    quantiles: Annotated[str | None, Option(metavar="0.05,0.95", help="Give these in place of the prediction.")] = None,
    header_flags: HeaderFlags,
    force: Force = False,
    file_flags: FileFlags,
) -> None:
    """Write a model as ONNX or as one C header."""
    from ranvier.cli.export import run_export

    run_export(model, output, header_flags, file_flags, force, levels(quantiles) or None)


def main() -> None:
    # Where standard error is closed, `print` would put the remarks among the results.
    sys.stderr = sys.stderr or io.StringIO()
    # Where standard output is closed, only a command that has results to print should fail.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", encoding="utf-8")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Ending by exception removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Most commands spend much of their time on imports. These lose a tenth each to BLAS threads that spin but never
    # get work, to collections that find no garbage, and to taking all the modules apart at exit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)
    codes: list[int] = []
    atexit.register(_leave, codes)  # first, so that it runs after those of the libraries
    try:
        with reported():  # for --help and --version, which print before any command runs
            app(prog_name="ranvier")
    except SystemExit as end:
        codes.append(int(end.code or 0))
        raise


def _leave(codes: list[int]) -> None:
    for code in codes:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):  # the command has reported it
                stream.flush()
        os._exit(code)
