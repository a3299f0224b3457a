"""`ranvier predict`."""

import itertools
import pickle
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.dispatch import backend
from ranvier.cli.ahead import ahead
from ranvier.cli.mistakes import UsageError, say
from ranvier.cli.model import Model
from ranvier.cli.options import FileFlags, PredictFlags, levels
from ranvier.cli.paths import check_paths, refusal
from ranvier.cli.roles import find_column
from ranvier.cli.summary import counted
from ranvier.cli.terminal import progress
from ranvier.data.cells import clean, fold
from ranvier.data.files import FileOptions, TableFile, open_table, table_writer
from ranvier.data.files.temporary import naming_the_folder
from ranvier.data.names import find_names
from ranvier.data.remarks import Remarks, shown
from ranvier.estimators.tabular.fitted import FittedRegressor

Batch = dict[str, Array]

_BATCH_VALUES = 1 << 21
_OTHER_FORMAT = re.compile(r"(?i)\.(xlsx?|ods|jsonl?|html?|rvn|zip|parquet(?=\.gz))(\.gz)?$")


def run_predict(
    path: Path, data: Path, flags: PredictFlags, file_flags: FileFlags, output: Path | None, force: bool
) -> None:
    output = None if str(output) == "-" else output
    if output and (ending := _OTHER_FORMAT.search(output.name)):
        raise UsageError(f"Predictions are written as .csv, .tsv, .gz or .parquet, not as {ending[0]}.")
    check_paths([path, data], {"predictions": output}, force)
    model = Model.load(path)
    ahead(backend)
    if output and not force and output.is_file() and output.stat().st_size:
        _refuse_other_tables(model, output)
    if flags.probabilities and not model.summary.classes:
        raise UsageError(f"--probabilities is for classification, and this model is for {model.summary.task}.")
    if (flags.interval or flags.quantiles) and not isinstance(model.predictor, FittedRegressor):
        option = "--interval" if flags.interval else "--quantiles"
        raise UsageError(f"{option} is for regression models from `ranvier train` or TabularRegressor.")
    model.set_threshold(flags.threshold)
    reasons = None
    if flags.explain:
        from ranvier.cli.reasons import Reasons  # it needs SciPy, which is slow to import

        reasons = Reasons(model, flags.explain)
    remarks, written = Remarks(), 0
    with (
        progress("Predicting") if output else nullcontext(),
        open_table(data, model.options(file_flags)) as file,
        table_writer(output) as write,
    ):
        ids = _ranking_ids(model, file)
        kept = list(dict.fromkeys([*ids, *(find_column(file, name, "--keep") for name in flags.keep or ())]))
        batches = _batches(model, file, kept, flags, reasons, remarks)
        for batch in _ranked(batches, file.names[ids[0]]) if ids else batches:
            write(batch)
            written += len(next(iter(batch.values())))
    for note in [*file.notes, *remarks.lines(), *[f"Left out: {counted(file.skipped)}"] * bool(file.skipped)]:
        say(f"{note}.")
    if output:
        say(f"Wrote {written:,} predictions to {output}.")


def _refuse_other_tables(model: Model, output: Path) -> None:
    """Predictions replace only predictions."""
    names: list[str] = []
    with suppress(ValueError), open_table(output, FileOptions(header_row=1)) as file:
        names = file.names
    if model.targets and set(names) >= set(model.summary.columns) and output.name == model.summary.data:
        raise refusal(output, "is the model's training data")
    if not any(re.fullmatch("prediction(_.+)?", name) for name in names):
        raise refusal(output, "holds something other than predictions")


def _batches(
    model: Model,
    file: TableFile,
    kept: list[int],
    flags: PredictFlags,
    reasons: Callable[[Any, Array], Batch] | None,
    remarks: Remarks,
) -> Iterator[Batch]:
    """The kept columns and the results, in pieces that stay small however many classes there are."""
    outputs, inputs = len(model.summary.classes or model.summary.target), len(model.reading.used)
    step = max(_BATCH_VALUES // max(outputs, inputs, 16, outputs * len(model.reading.columns) * bool(reasons)), 1)
    for table in model.batches(file, [(index, None) for index in kept]):
        values, columns = model.read(table, remarks), table.data[: len(kept)]
        texts = [cells.spread(np.array([text or None for text in cells.objects], object)) for cells in columns]
        for part in (slice(start, start + step) for start in range(0, len(table), step)):
            own = values[part] if model.reading.sparse else [column[part] for column in values]
            results = _results(model, scores := model.scores(own), flags.probabilities, _ranges(model, own, flags))
            results |= reasons(own, scores) if reasons else {}
            _check_names(table.names[: len(kept)], results)
            yield {name: cells[part] for name, cells in zip(table.names, texts, strict=False)} | results


def _ranges(model: Model, values: Any, flags: PredictFlags) -> Batch:
    """The bounds and quantiles that were asked for, each with a column for each target."""
    found: Batch = {}
    if flags.interval:
        found["lower"], found["upper"] = np.moveaxis(model.predictor.intervals_of(values, flags.interval), -1, 0)
    if shares := levels(flags.quantiles):
        quantiles = np.moveaxis(model.predictor.quantiles_of(values, shares), -1, 0)
        found |= {f"quantile_{level}": each for level, each in zip(shares, quantiles, strict=True)}
    return found


def _results(model: Model, scores: Any, probabilities: bool, ranges: Batch) -> Batch:
    if classes := model.summary.classes:
        each = {f"probability_{name}": values for name, values in zip(classes, scores.T, strict=True)}
        return {"prediction": np.array(classes, object)[model.decide(scores)]} | (each if probabilities else {})
    results = {}
    for place, name in enumerate(model.summary.target or range(1, scores.shape[1] + 1)):
        ending = f"_{name}" if scores.shape[1] > 1 else ""
        results[f"prediction{ending}"] = scores[:, place]
        results |= {f"{title}{ending}": values[:, place] for title, values in ranges.items()}
    return results


def _check_names(kept: Iterable[str], results: Iterable[str]) -> None:
    if clash := set(map(fold, kept)) & set(map(fold, results)):
        raise UsageError(f"--keep: the output has its own column {shown(clash.pop())}. Rename the one in the file.")


def _ranking_ids(model: Model, file: TableFile) -> list[int]:
    """A ranker's query column, and its document column if the file has that."""
    origin, fixed = model.origin, file.roles if model.summary.task == "ranking" else {}
    if not (queries := [origin.query] if origin.query else fixed.get("query")):
        return []
    documents = find_names([origin.document] if origin.document else fixed.get("document", []), file.names)
    return [*file.find(queries), *(index for index in documents if index is not None)]


def _ranked(batches: Iterator[Batch], query: str) -> Iterator[Batch]:
    """Add each row's rank in its query. A query's rows may lie anywhere, so the batches wait on disk."""
    from ranvier.metrics import Queries

    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    codes, scores = [], []
    with tempfile.TemporaryFile(buffering=0) as waiting:
        for batch in batches:
            _check_names(batch, ["rank"])
            codes.append(np.array([numbers[clean(text or "")] for text in batch[query].tolist()], np.int32))
            scores.append(batch["prediction"])
            with naming_the_folder():
                pickle.dump(batch, waiting)
        queries = Queries(np.concatenate(codes))
        ranks = np.empty(len(queries.codes), np.int32)
        # Unlike `Queries.ranking`, this leaves tied rows in the file's order.
        ranks[np.lexsort((-np.concatenate(scores), queries.codes))] = queries.positions + 1
        waiting.seek(0)
        for part in np.split(ranks, np.cumsum(list(map(len, codes)))[:-1]):
            yield pickle.load(waiting) | {"rank": part}
