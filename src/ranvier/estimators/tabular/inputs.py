"""A training table's values, and the inputs that each candidate makes of them.

Free text and identifiers have too many weights for a network to learn from a few rows each. Ridge regression learns
them first, which shrinks the rare ones, and the networks read the sums. A training row's sums come from a fold that
left it out, so that they are no more telling than a new row's.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ranvier.arrays import Floats, Indices
from ranvier.data.cells import Cells
from ranvier.data.encoding import Binning, Encoding, fit_encoding
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import shown
from ranvier.data.steps import Coded, Effect
from ranvier.data.table import Table
from ranvier.data.words import Words
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.ridge import Ridge, fit_ridge, one_hot
from ranvier.estimators.tabular.splits import Fold, with_whole

#: An identifier gets effects, unless each of its values has so many rows that it needs no shrinking.
_AMPLE_ROWS = 500
#: With fewer rows for each category, the effects replace the networks' own table.
_ROWS_FOR_A_TABLE = 50
_FOLDS, _MOST_VECTORS, _EXACT_IN_HALF = 5, 8, 2048
#: A column of more categories is an identifier, such as a customer's.
_MANY_LEVELS = 100
#: A text of up to this many terms in a row is crossed with a category, if that removes this share of the ridge's error.
_SHORT_TEXT, _WORTH_CROSSES = 30, 0.01
#: A prior variance that holds a coefficient at zero.
_SWITCHED_OFF = 1e-9


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """The values of the rows of `tables`: those for training, and then any for validation."""

    reading: Reading
    values: Any
    tables: Sequence[Table]
    #: Columns along which predictions will be forecasts.
    times: frozenset[int] = frozenset()
    #: For each identifier: its effects, of shape (vectors, categories); and each row's, from a fold that left it out.
    effects: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)
    _encoded: dict[object, tuple[Encoding, Any]] = field(default_factory=dict, init=False)

    def columns_along(self, moments: Floats) -> frozenset[int]:
        """The numbers and dates that rise with the rows' times."""
        places = {} if self.reading.sparse else self.reading.value_places
        order = np.argsort(moments)[:: len(moments) // 1000 + 1]
        numeric = (at for at in places if self.reading.columns[at].kind in ("number", "date"))
        return frozenset(at for at in numeric if (np.diff(self.values[places[at]][order].astype(float)) >= 0).all())

    def encoded(self, binning: Binning) -> tuple[Encoding, Any]:
        """An encoding of the training rows, and the inputs of all rows."""
        key = None if self.reading.sparse else binning
        if key not in self._encoded:
            self._encoded[key] = (encoding := self.encoding(binning)), self.inputs(encoding, binning)[:]
        return self._encoded[key]

    def encoding(self, binning: Binning, with_tables: bool = True) -> Encoding:
        """Unless `with_tables`, an identifier is read only by its effects."""
        rows = len(self.tables[0])
        own = self.values[:rows] if self.reading.sparse else [column[:rows] for column in self.values]
        encoding = fit_encoding(self.reading, own, binning, self.times)
        steps = [
            Effect(at, tuple((binning.gain * v).tolist())) for at, (vectors, _) in self.effects.items() for v in vectors
        ]
        largest = rows / _ROWS_FOR_A_TABLE if with_tables else 0
        tables = tuple(step for step in encoding.tables if step.column not in self.effects or step.size <= largest)
        return replace(encoding, plain=(*encoding.plain, *steps), tables=tables)

    def inputs(self, encoding: Encoding, binning: Binning) -> "LazyInputs":
        # Half precision still places a value to a sixteenth of a bin, and halves the memory that a huge table takes.
        is_compact = not binning.scale_binned and max(encoding.sizes, default=0) <= _EXACT_IN_HALF
        return LazyInputs(self, encoding, binning.gain, np.dtype(np.float16 if is_compact else np.float32))

    def with_effects(
        self, task: Task, groups: Indices | None, late: Fold | None, random: np.random.Generator, deadline: float
    ) -> Self:
        """With the words' vectors and the identifiers' effects learned.

        Each of `groups` is left out whole. The held-out rows of `late` get their sums from its training rows alone.
        """
        designs = {at: design for at in self.reading.used if (design := self._design(at)) is not None}
        if not designs:
            return self
        rows, total = len(self.tables[0]), len(task.targets)
        groups = np.arange(rows) if groups is None else groups[:rows]
        dealt = random.permutation(groups.max() + 1)[groups] % _FOLDS
        folds = [Fold(np.flatnonzero(dealt != k), np.flatnonzero(dealt == k)) for k in np.unique(dealt)]
        folds, responses = with_whole([*folds, late] if late else folds), _responses(task, rows, random)

        def solved(blocks: Iterable[Any]) -> Ridge:
            design = sparse.hstack(list(blocks), format="csr")
            # The model keeps nothing that only one row has. A fold that did would flatter its held-out rows.
            counts = [np.bincount(design[fold.train].indices, minlength=design.shape[1]) for fold in folds]
            priors = np.where(np.array(counts) > 1, 1, _SWITCHED_OFF)
            return fit_ridge(design, responses, task.weights(np.arange(total)), folds, deadline, priors)

        columns, designs, ridge = self._with_crosses(designs, responses, solved)
        effects = {}
        values = {at: [self.values[place]] for at, place in self.reading.value_places.items()}
        ends = np.cumsum([design.shape[1] for design in designs.values()])
        for (at, design), by_fold in zip(designs.items(), np.split(ridge.coefficients, ends, 1)[:-1], strict=True):
            vectors = by_fold[-1]
            sums, usual = design @ vectors, design.mean(axis=0)
            for fold, own in zip(folds, by_fold, strict=True):
                # Folds differ in how they share the mean between the columns and the intercept.
                sums[fold.held] = design[fold.held] @ own - usual @ (own - vectors)
            # As large as the other inputs, unless it is next to nothing beside the targets.
            spread = np.maximum(1.35 * sums.std(axis=0), 0.02)
            vectors, sums = (vectors / spread).T, (sums / spread).T
            if isinstance(words := columns[at].format, Words):
                columns[at] = replace(columns[at], format=replace(words, vectors=tuple(map(tuple, vectors.tolist()))))
                values[at] = list(sums)
            else:
                effects[at] = vectors, sums
        reading = replace(self.reading, columns=tuple(columns))
        return replace(self, reading=reading, values=[v for each in values.values() for v in each], effects=effects)

    def _with_crosses(
        self, designs: dict[int, Any], responses: Floats, solved: Callable[[Iterable[Any]], Ridge]
    ) -> tuple[list[Column], dict[int, Any], Ridge]:
        """The columns, their designs and the solution, with the short texts crossed with a category if that helps."""
        columns, context = list(self.reading.columns), self._context(designs, responses)
        if context is None:
            return columns, designs, solved(designs.values())
        # The networks learn the category's own effect, which is here only so that the words do not take it up.
        own_effect = [] if context in designs else [self._indicators(context)]
        crossed = {at: self._crossed(at, context) for at in designs if self._is_short_text(at, designs[at])}
        wider = designs | {at: self._term_weights(at, words) for at, words in crossed.items()}
        without, ridge = (solved([*each.values(), *own_effect]) for each in (designs, wider))
        if ridge.error >= (1 - _WORTH_CROSSES) * without.error:
            return columns, designs, without
        for at, words in crossed.items():
            reason = f"{columns[at].reason}, crossed with {shown(columns[context].name)}"
            columns[at] = replace(columns[at], format=words, reason=reason)
        return columns, wider, ridge

    def _design(self, at: int) -> Any:
        """For a text or an identifier, a sparse matrix with a column for each term or category."""
        column = self.reading.columns[at]
        if isinstance(column.format, Words):
            return self._term_weights(at, column.format)
        is_identifier = len(column.levels) > max(_MANY_LEVELS, len(self.tables[0]) / _AMPLE_ROWS)
        return self._indicators(at) if is_identifier else None

    def _indicators(self, at: int) -> Any:
        return one_hot(self._codes(at), len(self.reading.columns[at].levels))

    def _codes(self, at: int) -> Any:
        return self.values[self.reading.value_places[at]]

    def _cells(self, at: int, table: Table) -> Cells:
        return table.cells(self.reading.places(table.names, table.named)[self.reading.used.index(at)], typed=False)

    def _term_weights(self, at: int, words: Words) -> Any:
        parts, first = [], 0
        for table in self.tables:
            context = None if words.context is None else self._codes(words.context)[first : first + len(table)]
            parts.append(
                sparse.csr_array(words.entries(self._cells(at, table), context), (len(table), len(words.vectors[0])))
            )
            first += len(table)
        return sparse.vstack(parts, format="csr")

    def _is_short_text(self, at: int, design: Any) -> bool:
        return self.reading.columns[at].kind == "text" and design.nnz <= _SHORT_TEXT * design.shape[0]

    def _context(self, designs: Mapping[int, Any], responses: Floats) -> int | None:
        """If there is a short text to cross it with, the category that tells most of the responses."""

        def explained(at: int) -> float:
            """The sum of squares between its categories, less what chance gives."""
            indicators = self._indicators(at)[:rows]
            sizes, sums = indicators.sum(axis=0), indicators.T @ responses[:rows]
            return float(np.sum(sums * sums / np.maximum(sizes, 1)[:, None]) - sums.size)

        if not any(self._is_short_text(*pair) for pair in designs.items()):
            return None
        rows, columns = len(self.tables[0]), self.reading.columns
        return max((at for at in self.reading.used if columns[at].kind == "category"), key=explained, default=None)

    def _crossed(self, at: int, context: int) -> Words:
        words, table = self.reading.columns[at].format, self.tables[0]
        assert isinstance(words, Words)
        return words.crossed(self._cells(at, table), context, self._codes(context)[: len(table)])


@dataclass(frozen=True, eq=False)
class LazyInputs:
    """Encodes the rows that it is indexed with."""

    table: TrainingTable
    encoding: Encoding
    gain: float
    dtype: np.dtype[Any]

    def __getitem__(self, rows: Any) -> Any:
        values, encoding = self.table.values, self.encoding
        inputs = encoding.apply(values[rows] if encoding.sparse else [column[rows] for column in values], self.dtype)
        for column, (_, sums) in self.table.effects.items():
            places = [at for at in encoding.inputs_of[column] if not isinstance(encoding.inputs[at], Coded)]
            inputs[:, places] = self.gain * sums[:, rows].T
        return inputs


def joined_values(parts: Sequence[Any]) -> Any:
    """What a reading gave for several tables, as for one."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else list(map(np.append, *parts))


def _responses(task: Task, rows: int, random: np.random.Generator) -> Floats:
    """A few standardised columns that stand for the targets. Many outputs are mixed at random."""
    outputs = len(task.start)
    mix = np.eye(outputs) if outputs <= _MOST_VECTORS else random.normal(size=(outputs, _MOST_VECTORS))
    if task.targets.ndim == 1 and outputs > 1:  # the numbers of classes, of which two need only one column
        responses = mix[:, int(outputs == 2) :][task.targets]
    else:
        responses = task.targets.reshape(len(task.targets), -1) @ mix
    spread = responses[:rows].std(axis=0)
    return np.asarray((responses - responses[:rows].mean(axis=0)) / np.where(spread > 0, spread, 1))
