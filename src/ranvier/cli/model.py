"""A model as the commands use it: its fitted value or an estimator, and what it remembers of its training file."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.arrays import Floats, Indices
from ranvier.cli.mistakes import UsageError
from ranvier.cli.options import FileFlags
from ranvier.cli.summary import Summary
from ranvier.data.cells import as_text
from ranvier.data.files import FileOptions, TableFile
from ranvier.data.names import positional_name
from ranvier.data.numbers import NumberFormat
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table
from ranvier.estimators.tabular.fitted import Fitted, FittedClassifier, FittedRegressor
from ranvier.io import model_file
from ranvier.nn.network import Network

_NOTES = "command_line"
_ESTIMATORS = {FittedClassifier: "TabularClassifier", FittedRegressor: "TabularRegressor", Fitted: "TabularRanker"}


@dataclass
class Origin:
    """What a model remembers of its training file, beside its reading. The fields are part of the file format."""

    #: Whether the file had a header.
    by_name: bool
    query: str | None = None
    document: str | None = None
    #: LETOR's width and first index.
    features: tuple[int, int] | None = None
    #: The mean of each target, or the share of each class, for the baseline. None if the model is from Python.
    usual: list[float] | None = None
    weight: str | None = None

    def options(self, flags: FileFlags, names: Sequence[str]) -> FileOptions:
        """With which to open a later file that should have these columns."""
        given = asdict(flags)
        # One row of text cannot show that it is no header, so a file is taken to be like the first.
        if flags.header_row is None and not self.by_name and self.usual:
            given["header_row"] = 0
        return FileOptions(**given, names=tuple(names) if self.by_name else (), features=self.features)

    def places(self, file: TableFile, reading: Reading, others: Sequence[int]) -> list[int]:
        """Where a later file has the used columns. `others` are those that the user named for another purpose."""
        if self.by_name:
            return file.find([reading.names[index] for index in reading.used])
        widths = [len(order) for order in (*reading.orders, reading.names)]
        free = [at for at in range(len(file.names)) if len(file.names) in widths or self.usual or at not in others]
        if len(free) not in widths:
            raise ValueError(
                f"{file.name} has {len(file.names)} columns. This model's columns have no names, so it needs "
                f"its {min(widths[:2])} in their first order, and otherwise only the target."
            )
        return [free[place] for place in reading.places([""] * len(free), named=False)]


@dataclass
class Model:
    #: The fitted value of a tabular model, which spares slow imports; or else the estimator or network.
    predictor: Any
    reading: Reading
    origin: Origin
    summary: Summary
    #: In place of the model's own, if the user has set a threshold.
    decision_weights: Floats | None = None

    @classmethod
    def load(cls, path: Path) -> "Model":
        stored, notes = model_file.read(path, bare=True)
        if not isinstance(stored, Fitted) or not isinstance(notes, dict) or _NOTES not in notes:
            return cls._from_python(getattr(stored, "network", stored))
        try:
            known = {"weight": None} | notes[_NOTES]["reading"]
            origin = Origin(**{field.name: known[field.name] for field in fields(Origin)})
            return cls(stored, stored.reading, origin, Summary(**notes[_NOTES]["summary"]))
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} has notes that this release cannot read ({error}). Upgrade.") from None

    @classmethod
    def _from_python(cls, estimator: Any) -> "Model":
        """A model that was saved by `rv.save`, and so knows no file."""
        predictor = estimator.fitted_ if isinstance(getattr(estimator, "fitted_", None), Fitted) else estimator
        if isinstance(predictor, Fitted):
            reading = predictor.reading
        elif width := getattr(estimator, "n_inputs", 0) or getattr(estimator, "n_features_in_", 0):
            names = getattr(estimator, "feature_names_in_", map(positional_name, range(width)))
            reading = Reading(
                tuple(Column(str(name), "number") for name in names), hasattr(estimator, "feature_names_in_")
            )
        else:
            raise ValueError("The model was saved before it was fitted. Call fit, and save it again.")
        columns = reading.columns
        summary = Summary("", columns={c.name: c.kind for c in columns}, readings={c.name: c.reason for c in columns})
        model = cls(predictor, reading, Origin(reading.named), summary)
        model.describe(_last(estimator))
        return model

    @property
    def fitted(self) -> Any:
        """The fitted value of the model's last step, or that step itself."""
        return getattr(last := _last(self.predictor), "fitted_", last)

    @property
    def targets(self) -> tuple[Column, ...]:
        """Those of the training file."""
        return self.predictor.targets if self.origin.usual else ()

    def save(self, estimator: Any, path: Path) -> None:
        notes = {"reading": asdict(self.origin), "summary": asdict(self.summary)}
        model_file.save(estimator, path, notes={_NOTES: notes})

    def describe(self, estimator: Any) -> None:
        """Put what the model knows of itself into the summary. It is named after this estimator or fitted value."""
        name = _ESTIMATORS.get(type(estimator), type(estimator).__name__)
        fitted, summary = self.fitted, self.summary
        single = fitted if isinstance(fitted, Network) else _last(self.predictor)
        networks = fitted.networks if isinstance(fitted, Fitted) else [getattr(single, "network_", single)]
        sizes = "-".join(str(weights.shape[1]) for weights in networks[0].weights)
        count = "one network" if len(networks) == 1 else f"{len(networks)} networks"
        summary.model = f"{name}: {count} with layers {sizes}, {sum(net.n_parameters for net in networks):,} parameters"
        classes = getattr(fitted, "classes", getattr(fitted, "classes_", None))
        is_ranker = name in ("TabularRanker", "PreferenceModel")
        summary.task = "ranking" if is_ranker else "regression" if classes is None else "classification"
        if classes is not None:
            summary.classes = list(map(as_text, classes.tolist()))
            if len(classes) == 2:
                summary.positive = summary.classes[getattr(fitted, "positive_index", 1)]
                summary.threshold = round(getattr(fitted, "threshold", 0.5), 12)

    def set_threshold(self, threshold: float | None) -> None:
        if threshold is None:
            return
        if self.summary.positive is None:
            raise UsageError("--threshold is for a model of two classes.")
        is_positive = np.array(self.summary.classes, object) == self.summary.positive
        self.decision_weights, self.summary.threshold = np.where(is_positive, 1 - threshold, threshold), threshold

    def options(self, flags: FileFlags) -> FileOptions:
        return self.origin.options(flags, [self.reading.names[index] for index in self.reading.used])

    def batches(self, file: TableFile, others: Sequence[tuple[int, object]]) -> Iterator[Table]:
        """Tables of some `others`, each an index with a format or None, and then the used columns."""
        places = self.origin.places(file, self.reading, [index for index, _ in others])
        formats = [self.reading.columns[index].format or NumberFormat() for index in self.reading.used]
        return file.batches([*others, *zip(places, formats, strict=True)])

    def read(self, batch: Table, remarks: Remarks) -> Any:
        width = len(batch.names)
        return self.reading.read(batch, remarks=remarks, places=range(width - len(self.reading.used), width))

    def scores(self, values: Any) -> Floats:
        """Probabilities or predicted values, with a column for each class or target."""
        if isinstance(self.predictor, Fitted):
            return self.predictor.values_of(values)
        for name, column in zip(self.reading.names, values, strict=True):
            if not np.isfinite(column).all():
                raise ValueError(f"Column {name!r} has a missing or infinite value, which this model cannot take.")
        predict = self.predictor.predict_proba if self.summary.classes else self.predictor.predict
        with warnings.catch_warnings():
            # The columns were matched by name when they were read.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return np.reshape(predict(np.column_stack(list(values))), (len(values[0]), -1))

    def decide(self, probabilities: Floats) -> Indices:
        """Each row's predicted class, as a place in the summary's classes."""
        if getattr(self.fitted, "_is_multilabel", False):
            raise UsageError("This model gives several labels a row, which only Python can use.")
        weights = (
            getattr(self.fitted, "decision_weights", 1) if self.decision_weights is None else self.decision_weights
        )
        chosen: Indices = np.argmax(probabilities * weights, axis=1)
        return chosen


def _last(estimator: Any) -> Any:
    """The estimator that ends a Pipeline, or the estimator itself."""
    return estimator[-1] if hasattr(estimator, "steps") else estimator
