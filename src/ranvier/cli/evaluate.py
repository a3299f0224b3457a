"""`ranvier evaluate`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ranvier.backends.dispatch import backend
from ranvier.cli.ahead import ahead
from ranvier.cli.mistakes import UsageError, say
from ranvier.cli.model import Model
from ranvier.cli.options import FileFlags
from ranvier.cli.paths import check_paths
from ranvier.cli.report import Sample, write_report
from ranvier.cli.roles import find_column
from ranvier.cli.scoring import score
from ranvier.cli.summary import counted
from ranvier.cli.terminal import progress, show
from ranvier.cli.truth import checked_weights, complete_rows, identifier
from ranvier.data.categories import Vocabulary
from ranvier.data.cells import fold
from ranvier.data.files import TableFile, open_table
from ranvier.data.names import find_names
from ranvier.data.numbers import NumberFormat
from ranvier.data.reading import Column
from ranvier.data.remarks import Remarks, shown
from ranvier.estimators.tabular.fitted import FittedRegressor


def run_evaluate(
    path: Path, data: Path, flags: FileFlags, targets: list[str], query: str | None, report: Path | None, force: bool,
    as_json: bool, threshold: float | None = None,
) -> None:  # fmt: skip
    check_paths([path, data], {"report": report}, force)
    model = Model.load(path)
    ahead(backend)
    model.set_threshold(threshold)
    sample = Sample(model.reading)
    summary, remarks, scores, known, exposures = model.summary, Remarks(), [], [], []
    has_exposure = isinstance(model.predictor, FittedRegressor) and model.predictor.exposure is not None
    with progress("Scoring"), open_table(data, model.options(flags)) as file:
        truth = _truth_columns(model, file, targets)
        summary.target = [column.name for _, column in truth]
        if weight := _weight_column(model, file):
            truth.append(weight)
        if summary.task == "ranking":
            truth.append((index := _query_column(model, file, query), identifier(file.names[index])))
        for batch in model.batches(file, [(index, column.format) for index, column in truth]):
            rows, values = complete_rows(file, batch, [column for _, column in truth], remarks, len(summary.target))
            if len(rows):
                scores.append(model.scores(read := model.read(rows, remarks)))
                exposures += [model.predictor.exposures(read)] if has_exposure else []
                known.append(values)
                if report:
                    sample.add(read)
    if not scores:
        raise ValueError(f"{file.name} has no rows to score (left out: {counted(file.skipped)}).")
    if summary.task == "regression" and scores[0].shape[1] != len(summary.target):
        raise UsageError(f"The model predicts {scores[0].shape[1]} values a row. Give a --target for each.")
    actual = [np.concatenate(parts) for parts in zip(*known, strict=True)]
    weights = checked_weights(weight[1], actual[-1]) if weight else None
    if (summary.data, summary.rows) == (Path(file.name).name, len(actual[0])) and str(data) != "-":
        file.notes.append("This has the training file's name and length. Scores on training rows are too good")
    summary.data, summary.rows, summary.skipped = Path(file.name).name, len(actual[0]), dict(file.skipped)
    summary.notes, summary.split, summary.scored_on = file.notes + remarks.lines(), None, None
    outcome = score(model, actual, np.concatenate(scores), weights, np.concatenate(exposures) if exposures else None)
    if report:
        write_report(report, model, outcome, sample)
        say(f"Saved {report}.")
    show(summary, as_json, columns=False)


def _truth_columns(model: Model, file: TableFile, names: list[str]) -> list[tuple[int, Column]]:
    stored, classes = model.targets, model.summary.classes
    names = names or ([] if stored else file.roles.get("target", []))
    if not names and not stored:
        raise UsageError("This model was not trained from a file, so say which column is true with --target.")
    if (stored or model.summary.task != "regression") and names and len(names) != max(len(stored), 1):
        raise UsageError(f"The model has {max(len(stored), 1)} targets, but {len(names)} are given.")
    # The model's own names, in whatever order they are given, go with its own outputs.
    own = [column.name for column in stored or getattr(model.predictor, "targets", ())]
    is_own = not names or sorted(map(fold, names)) == sorted(map(fold, own))
    indexes = file.find(own) if is_own else [find_column(file, name, "--target") for name in names]
    columns = stored or [Column("", "number", format=NumberFormat())] * len(names)
    if classes and columns[0].kind != "category":
        columns = [Column("", "category", format=Vocabulary(tuple(classes)))]
    return [(index, replace(column, name=file.names[index])) for index, column in zip(indexes, columns, strict=True)]


def _weight_column(model: Model, file: TableFile) -> tuple[int, Column] | None:
    """The column that weighed the training rows, if this file has it."""
    if (name := model.origin.weight) is None:
        return None
    (index,) = find_names([name], file.names)
    file.notes.append(
        f"The scores are weighted by {shown(name)}"
        if index is not None
        else f"There is no column {shown(name)}, so the scores are not weighted"
    )
    return None if index is None else (index, Column(name, "number", format=NumberFormat()))


def _query_column(model: Model, file: TableFile, name: str | None) -> int:
    if name is not None:
        return find_column(file, name, "--query")
    if known := model.origin.query or next(iter(file.roles.get("query", ())), None):
        return file.find([known])[0]
    raise UsageError("This model was not trained from a file, so say which column holds the queries with --query.")
