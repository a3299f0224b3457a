"""`ranvier train`."""

import signal
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import ranvier as rv
from ranvier.arrays import Array
from ranvier.cli.mistakes import UsageError, as_options, say
from ranvier.cli.model import Model, Origin
from ranvier.cli.options import FileFlags, TrainFlags, threshold_of
from ranvier.cli.paths import check_paths, free_name, holds
from ranvier.cli.report import Sample, write_report
from ranvier.cli.roles import Roles, choose_task, positive_class
from ranvier.cli.scoring import score
from ranvier.cli.summary import Summary, counted
from ranvier.cli.terminal import progress, show
from ranvier.cli.truth import as_classes, checked_weights, class_labels, complete_rows, identifier, infer_target
from ranvier.cli.warm_start import continued_estimator, inherited_flags, read_as_before
from ranvier.data.files import FileOptions, TableFile, open_table
from ranvier.data.files.layout import is_year
from ranvier.data.inference import infer_column
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import DataWarning, Remarks, shown
from ranvier.data.table import Table
from ranvier.estimators.tabular.regressor import RegressorLearner
from ranvier.metrics.outcomes import Outcome

_FEWEST_ROWS = 5
_SPLITS = {
    "folds": "folds held out at random",
    "groups": "whole groups of {column}, held out",
    "queries": "whole queries, held out",
    "time": "the latest rows by {column}, held out",
    "validation": "the validation file {file}, which also chose the epoch to keep",
}


def run_train(
    data: Path, flags: TrainFlags, file_flags: FileFlags, output: Path | None, report: Path | None, force: bool,
    as_json: bool,
) -> None:  # fmt: skip
    output = output or free_name("model" if str(data) == "-" else Path(data.name.removesuffix(".gz")).stem)
    check_paths([data, flags.validation, flags.warm_start], {"model": output, "report": report}, force)
    if flags.validation and data.exists() and flags.validation.exists() and data.samefile(flags.validation):
        raise UsageError("--validation is the training file, so no row would be held out. Give another file.")
    earlier = Model.load(flags.warm_start) if flags.warm_start else None
    flags = inherited_flags(earlier, flags) if earlier else flags
    named = tuple(name for name in flags.target or () if not name.isdecimal() or is_year(name))
    options = earlier.options(file_flags) if earlier else FileOptions(**asdict(file_flags), names=named)
    # The files stay open, since an error about a cell looks up its line.
    with ExitStack() as stack:
        with progress("Reading"):
            training = _Training(stack.enter_context(open_table(data, options)), flags, earlier)
            if flags.validation:
                options = training.origin.options(file_flags, training.X.names)
                training.validate_on(stack.enter_context(open_table(flags.validation, options)))
        summary, estimator = training.summary, training.estimator
        say(f"Training on {summary.rows:,} rows: {summary.task} of {', '.join(summary.target)}.")
        before = getattr(estimator, "fitted_", None)

        def is_trained() -> bool:
            return getattr(estimator, "fitted_", None) is not before

        with _unbroken_once(is_trained):
            try:
                training.fit()
            finally:
                if is_trained():
                    outcome = training.save(output)
        if report and outcome:
            write_report(report, training.model, outcome, training.sample(), is_training=True)
            say(f"Saved {report}.")
    show(summary, as_json)


class _Training:
    """A file's rows, and the estimator that is to learn from them."""

    def __init__(self, file: TableFile, flags: TrainFlags, earlier: Model | None) -> None:
        self.file, self.flags, remarks = file, flags, Remarks()
        table = self._read(earlier, remarks)
        task, reason = self._choose_task(table, remarks)
        roles, targets = self.roles, [column.name for column in self.required[: len(self.roles.targets)]]
        self.X = replace(table.select(range(len(roles.required), len(table.names))), orders=roles.orders(file))
        self.scored, self.arguments = self.X, self._arguments()
        labels = self.arguments["y"][targets[0]]
        counts = dict(sorted(Counter(labels.tolist()).items())) if task == "classification" else {}
        self.origin = self._origin(labels, list(counts), earlier)
        self.summary = Summary(task, targets, reason, data=Path(file.name).name, rows=len(table))
        self.summary.skipped, self.summary.notes = dict(file.skipped), file.notes + remarks.lines()
        if earlier:
            self.estimator = continued_estimator(flags)
            self.summary.notes.append(f"Goes on from {Path(flags.warm_start or '').name}")
        else:
            self.estimator = self._estimator(task, positive_class(flags, counts))

    def _read(self, earlier: Model | None, remarks: Remarks) -> Table:
        """The usable rows. This also settles the columns' `roles`, the `required` ones, and their values, `truth`."""
        file, roles = self.file, Roles.of(self.file, self.flags)
        names, count = file.names, len(roles.targets)
        if earlier:
            (roles, table), self.required = read_as_before(earlier, file, roles), list(earlier.targets)
        else:
            table = file.read([*roles.required, *roles.inputs], roles.hints, roles.texts)
            self.required = [infer_target(table, place, roles.hints) for place in range(count)]
        self.roles = roles
        for place, index in enumerate(roles.required[count:], count):
            is_read = index in (roles.time, roles.weight)
            self.required.append(infer_column(table, place, roles.hints)[0] if is_read else identifier(names[index]))
        if roles.weight is not None and (kind := self.required[count].kind) != "number":
            raise ValueError(f"--weight needs numbers, but {shown(names[roles.weight])} is read as a {kind}.")
        if roles.time is not None and self.required[-1].kind == "category":
            raise ValueError(f"--time needs dates or numbers, but {shown(names[roles.time])} holds categories.")
        table, self.truth = complete_rows(file, table, self.required, remarks, count, is_training=True)
        if len(table) < _FEWEST_ROWS:
            left_out = f" (left out: {counted(file.skipped)})" * bool(file.skipped)
            raise ValueError(f"{file.name} has {len(table)} usable rows{left_out}. Training needs {_FEWEST_ROWS}.")
        return table

    def _choose_task(self, table: Table, remarks: Remarks) -> tuple[str, str]:
        """The task and the reason for it. A target of numbers that turn out to be classes is read again as such."""
        roles, flags, first, cells = self.roles, self.flags, self.required[0], table.cells(0)
        classes = as_classes(first, cells) if first.kind == "number" and roles.targets[0] in roles.texts else first
        asked = "ranking" if roles.query is not None else "regression" if flags.means_regression else flags.task
        task, reason = choose_task(asked, self.required[: len(roles.targets)], self.truth[0], classes)
        if task == "classification" and classes is not first:
            self.required[0], self.truth[0] = classes, complete_rows(self.file, table, [classes], remarks, 0)[1][0]
        return task, reason

    def _arguments(self) -> dict[str, Any]:
        """Those of `fit`, but for X."""
        roles, arguments = self.roles, dict[str, Any](y=self._y(self.truth))
        if (weights := self._weights()) is not None:
            arguments["sample_weight"] = weights
        for argument, at in (("qid", roles.query), ("groups", roles.group), ("time", roles.time)):
            if at is not None:
                arguments[argument] = self.file.names[at] if at in roles.inputs else self.truth[-1]
        return arguments

    def _origin(self, labels: Array, classes: list[Any], earlier: Model | None) -> Origin:
        file, roles, weights = self.file, self.roles, self.arguments.get("sample_weight")
        usual = _shares(labels, classes, weights) if classes else []
        usual = usual or [float(np.average(values, weights=weights)) for values in self.truth[: len(roles.targets)]]
        places = roles.query, roles.document, roles.weight
        query, document, weight = (None if at is None else file.names[at] for at in places)
        if not earlier:
            return Origin(file.has_header, query, document, file.features, usual, weight)
        is_whole = len(usual) == len(earlier.origin.usual or ())  # the new rows may lack a class
        return replace(earlier.origin, usual=usual if is_whole else earlier.origin.usual, weight=weight)

    def validate_on(self, file: TableFile) -> None:
        """Score this file's rows in place of held-out ones."""
        indexes, remarks = file.find([column.name for column in self.required]), Remarks()
        inputs = Reading(tuple(Column(name, "number") for name in self.X.names), True, orders=self.X.orders)
        formats = [column.format for column in self.required] + [cells.format for cells in self.X.data]
        requests = zip([*indexes, *self.origin.places(file, inputs, indexes)], formats, strict=True)
        table, self.truth = complete_rows(
            file, file.joined(file.batches(list(requests))), self.required, remarks, len(self.roles.targets)
        )
        if not len(table):
            raise ValueError(f"{file.name} has no usable rows (left out: {counted(file.skipped)}).")
        left_out = [f"Left out of {file.name}: {counted(file.skipped)}"] if file.skipped else []
        self.summary.notes += left_out + remarks.lines()
        self.scored = replace(table.select(range(len(indexes), len(table.names))), names=self.X.names)
        weights = [] if self.roles.weight is None else [self._weights()]
        self.arguments["validation"] = self.scored, self._y(self.truth), *weights
        if self.origin.query:
            self.arguments["qid_val"] = self.truth[-1]

    def fit(self) -> None:
        with progress("Training") as update, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            try:
                self.estimator.fit(self.X, progress=update, **self.arguments)
            finally:
                self.summary.notes += [as_options(str(each.message)).removesuffix(".") for each in caught]

    def save(self, output: Path) -> Outcome | None:
        """Save the model, even if it cannot be scored or `output` cannot be written. Gives the held-out predictions."""
        fitted = replace(self.estimator.fitted_, targets=tuple(self.required[: len(self.roles.targets)]))
        self.estimator.fitted_, model = fitted, Model(fitted, fitted.reading, self.origin, self.summary)
        self.model = model
        if self.flags.warm_start:  # once loaded, it fits afresh like any other
            self.estimator.set_params(warm_start=False)
        if is_partial := fitted.report.was_interrupted:
            self.summary.notes.append("Training was interrupted")
            output = output.with_name(f"{output.name.removesuffix('.rvn')}.partial.rvn")
            output = output if holds(output, "model") else free_name(str(output.with_suffix("")))
        try:
            self._describe(model)
            return self._score(model)
        finally:
            self._write(model, output)
            say(f"Saved {'the best model so far as ' * is_partial}{output}.")

    def sample(self) -> Sample:
        """Of the rows that `save` scored."""
        sample = Sample(reading := self.model.reading)
        for start in range(0, len(self._held_rows), sample.size):
            sample.add(reading.read(self.scored.take(self._held_rows[start : start + sample.size]), remarks=Remarks()))
        return sample

    def _write(self, model: Model, output: Path) -> None:
        try:
            model.save(self.estimator, output)
        except OSError as error:
            for folder in (Path(), Path(tempfile.gettempdir()), Path.home()):
                with suppress(OSError):
                    model.save(self.estimator, spare := free_name(str(folder / f"{output.stem}-rescued")))
                    raise ValueError(f"{output}: {error.strerror}. The model was saved as {spare} instead.") from None
            raise

    def _y(self, truth: list[Array]) -> dict[str, Array]:
        pairs = zip(self.required[: len(self.roles.targets)], truth, strict=False)
        return {c.name: class_labels(c, values) if c.kind == "category" else values for c, values in pairs}

    def _weights(self) -> Array | None:
        place = len(self.roles.targets)
        return None if self.roles.weight is None else checked_weights(self.required[place], self.truth[place])

    def _estimator(self, task: str, positive: Any) -> Any:
        flags, hints, names = self.flags, self.roles.hints, [*self.X.names, *self.summary.target]
        settings: dict[str, Any] = {
            "time_limit": flags.time_limit,
            "hidden_layer_sizes": flags.layers and tuple(map(int, flags.layers.split(","))),
            "column_types": {name: kind for name, kind in hints.kinds.items() if name in self.X.names} or None,
            "missing_values": {name: list(markers) for name in names if (markers := hints.markers_of(name))} or None,
            "random_state": flags.seed,
        }
        if self.roles.directions:
            settings["monotone"] = {self.file.names[index]: each for index, each in self.roles.directions.items()}
        if flags.means_regression:
            settings["loss"] = rv.losses.Tweedie(flags.power) if flags.power else flags.loss or "squared_error"
            settings["exposure"] = None if self.roles.exposure is None else self.file.names[self.roles.exposure]
        if task == "classification":
            from ranvier.estimators.tabular.classifier import ClassifierLearner  # only it needs SciPy's optimisers

            return ClassifierLearner(
                flags.quality, positive=positive, threshold=threshold_of(flags.threshold), **settings
            )
        return (rv.TabularRanker if task == "ranking" else RegressorLearner)(flags.quality, **settings)

    def _describe(self, model: Model) -> None:
        """Record what was made of each column of the file."""
        roles, inputs = self.roles, {column.name: column for column in model.reading.columns}
        others = {getattr(roles, role): (role, "") for role in ("time", "group", "query", "document", "weight")}
        for index, column in zip(roles.targets, self.required, strict=False):
            details: list[str] = getattr(column.format, "details", list)()
            others[index] = "target", column.reason or "; ".join(filter(None, details))
        for index, name in enumerate(self.file.names):
            why = "it has no name, and numbers the rows" if index in roles.row_numbers else "as asked"
            kind, reason = (
                (inputs[name].kind, inputs[name].reason) if name in inputs else others.get(index, ("ignored", why))
            )
            if kind != "ignored" or not roles.is_margin(self.file, index):
                self.summary.columns[name], self.summary.readings[name] = kind, reason
        model.describe(model.predictor)

    def _score(self, model: Model) -> Outcome | None:
        report, summary = model.predictor.report, self.summary
        if report.split == "nothing":
            summary.notes.append("Only one query has different labels, so none was held out. Check --query")
            return None
        column = self.file.names[self.roles.group or self.roles.time or 0]
        summary.split = report.split
        summary.scored_on = _SPLITS[report.split].format(column=column, file=Path(self.flags.validation or "").name)
        rows = np.flatnonzero(report.held_out.places >= 0)
        scores = report.held_out.values[report.held_out.places[rows]].reshape(len(rows), -1)
        is_held = ~np.isnan(scores[:, 0])
        rows, weights, exposures = rows[is_held], self._weights(), None
        if self.roles.exposure is not None:
            exposures = model.predictor.exposures(model.reading.read(self.scored.take(rows), remarks=Remarks()))
        truth, self._held_rows = [values[rows] for values in self.truth], rows
        return score(model, truth, scores[is_held], None if weights is None else weights[rows], exposures)


def _shares(labels: Array, classes: list[Any], weights: Array | None) -> list[float]:
    """Those of the classes that have any weight."""
    places = {label: place for place, label in enumerate(classes)}
    totals = np.bincount([places[label] for label in labels.tolist()], weights)
    return [total / totals.sum() for total in totals.tolist() if total]


@contextmanager
def _unbroken_once(is_trained: Callable[[], bool]) -> Iterator[None]:
    """From the moment that there is a model, Ctrl-C and SIGTERM wait until the block has ended."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual: dict[int, Any] = {
        number: signal.getsignal(number) for number in numbers if callable(signal.getsignal(number))
    }
    waiting: list[int] = []
    for number in usual:
        signal.signal(number, lambda at, frame: waiting.append(at) if is_trained() else usual[at](at, frame))
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    for number in waiting:
        usual[number](number, None)
