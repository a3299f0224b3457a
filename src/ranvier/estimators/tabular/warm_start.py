"""`warm_start`: a fitted model stays as it is, and one more bag learns what it gets wrong on new rows."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.categories import Vocabulary, fit_vocabulary
from ranvier.data.encoding import Encoding
from ranvier.data.inference import Hints
from ranvier.data.names import find_names
from ranvier.data.reading import Column, Reading
from ranvier.data.steps import Coded
from ranvier.data.table import Table
from ranvier.estimators.tabular.constraints import is_obeyed
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.fitted import Bag, Fitted
from ranvier.estimators.tabular.inputs import TrainingTable, joined_values
from ranvier.estimators.tabular.member import Candidate, Task
from ranvier.estimators.tabular.recipe import Recipe
from ranvier.estimators.tabular.splits import Fold
from ranvier.ir.expr import Expr
from ranvier.nn import losses

#: The added bag is small, since a model may be updated many times.
_BINS, _HIDDEN = 12, (64, 32)
#: Rehearsed rows for each real one; and the share of rows that must have a known category to stand for the absent ones.
_REHEARSED, _FEWEST_KNOWN = 0.25, 0.05


def aligned(table: Table, reading: Reading, owner: str, needed: Collection[str]) -> Table:
    """The table with each of the reading's columns in its place. Any column stands in for an absent, ignored one."""
    used = dict(zip(reading.used, reading.places(table.names, table.named, owner), strict=True))
    if table.names == reading.names:
        return table
    found = find_names(reading.names, table.names)
    places = [used.get(at, place) for at, place in enumerate(found)]
    if lost := [name for name, place in zip(reading.names, places, strict=True) if place is None and name in needed]:
        raise ValueError(f"{lost[0]!r} is not a column of X.")
    others = sorted(set(range(len(table.names))) - set(places)) if table.named and reading.named else []
    chosen = table.select([place or 0 for place in places] + others)
    return replace(chosen, names=(*reading.names, *(table.names[at] for at in others)), named=reading.named)


@dataclass(frozen=True, eq=False)
class WarmStart:
    earlier: Fitted
    #: The earlier reading with the new categories, whose codes the earlier bags take for unknown ones.
    reading: Reading
    #: Without the columns that the new rows can teach nothing about.
    table: TrainingTable
    #: The earlier model's raw scores for those rows.
    offsets: Floats

    @classmethod
    def of(cls, earlier: Fitted, tables: list[Table], hints: Hints, owner: str) -> "WarmStart":
        """`tables` are the new rows, aligned with the earlier reading, and then any for validation."""
        columns = [_with_new_levels(*pair, tables[0], hints) for pair in enumerate(earlier.reading.columns)]
        reading = replace(earlier.reading, columns=tuple(columns))
        values = joined_values([reading.read(table, owner) for table in tables])
        offsets = earlier.run(earlier.compiled(lambda raw: raw), values)
        if reading.sparse:
            return cls(earlier, reading, TrainingTable(reading, values, tables), offsets)
        kept = []
        for at, place in reading.value_places.items():
            own = values[place][: len(tables[0])]
            is_constant = columns[at].kind != "category" and len(np.unique(own[np.isfinite(own)])) < 2
            if is_constant or at not in earlier.encoding.inputs_of:
                columns[at] = Column(columns[at].name, "ignored")
            else:
                kept += list(values[place : place + columns[at].width])
        if not kept:
            raise ValueError("No column varies in the new rows, so a warm start has nothing to learn from.")
        return cls(earlier, reading, TrainingTable(replace(reading, columns=tuple(columns)), kept, tables), offsets)

    @staticmethod
    def recipe(recipe: Recipe) -> Recipe:
        binning = replace(recipe.binning, bins=min(recipe.binning.bins, _BINS), gain=min(recipe.binning.gain, 2))
        return replace(recipe, binning=binning, hidden=_HIDDEN if binning.bins else recipe.hidden, rivals=())

    def ensemble(
        self,
        recipe: Recipe,
        encoding: Encoding,
        inputs: Any,
        task: Task,
        folds: list[Fold],
        random: np.random.Generator,
    ) -> Ensemble:
        """Its members learn what to add to the offsets."""
        if not is_obeyed(task.constraints, self.earlier.encoding, self.earlier.networks[0]):
            raise ValueError("A warm start needs the same monotone columns, and positive class, as the first fit had.")
        if self.reading.sparse:  # all bags share one scaling of the entries
            encoding, inputs = self.earlier.encoding, self.earlier.encoding.apply(self.table.values)
        count, weights = len(task.start), task.weights(np.arange(len(task.targets)))
        targets = np.eye(count)[task.targets] if task.targets.ndim == 1 else task.targets
        targets = np.hstack([targets, self.offsets]).astype(np.float32)
        for sources, twins, is_unchanged in list(self._rehearsals(encoding, inputs, random)):
            wanted = np.tile(self._unchanged(), (len(sources), 1)) if is_unchanged else targets[sources]
            own = len(inputs) + np.arange(len(sources))
            folds = [fold._replace(train=np.append(fold.train, own[np.isin(sources, fold.train)])) for fold in folds]
            inputs, targets = np.vstack([inputs, twins]), np.vstack([targets, wanted], dtype=np.float32)
            weights = np.append(weights, weights[sources])
        loss = losses.get(task.loss)

        def with_offsets(output: Expr, target: Expr) -> Expr:
            return loss.formula(output + target[count:], target[:count])

        options = {"sample_weight": weights} if np.ptp(weights) else {}
        scorer = partial(_scorer, task.scorer, self.offsets)
        task = Task(losses.get(with_offsets), targets, np.zeros(count), scorer, options, constraints=task.constraints)
        return Ensemble([Candidate(recipe, encoding, inputs)], task, folds)

    def result(self, ensemble: Ensemble) -> tuple[tuple[Bag, ...], Indices, Floats]:
        """All the bags, the held-out rows and their raw scores. A bag that does not help those rows is left out."""
        rows, outputs = ensemble.held_outputs()
        score = ensemble.task.scorer(rows)
        if score(outputs) < score(np.zeros_like(outputs)):
            return (*self.earlier.bags, *ensemble.bags), rows, self.offsets[rows] + outputs
        return self.earlier.bags, rows, self.offsets[rows]

    def _rehearsals(
        self, encoding: Encoding, inputs: Array, random: np.random.Generator
    ) -> Iterator[tuple[Indices, Array, bool]]:
        """Twins of some rows under the earlier categories that the new rows lack, and whether those are to stay put.

        Without them, a new category's effect would go partly into the biases, and so to every absent category.
        Twins of the rows of earlier categories make the absent ones change as those do, if there are such rows.
        """
        rows = len(self.table.tables[0])
        for place, step in enumerate(encoding.inputs):
            if not isinstance(step, Coded):
                continue
            codes, known = inputs[:rows, place], len(self.earlier.reading.columns[step.column].levels)
            absent, familiar = np.setdiff1d(np.arange(known), codes), np.flatnonzero(codes < known)
            if len(absent):
                is_unchanged = len(familiar) < _FEWEST_KNOWN * rows
                share = 1 if is_unchanged else _REHEARSED / len(encoding.tables) ** 0.5
                sources = random.choice(rows if is_unchanged else familiar, math.ceil(share * rows))
                twins = inputs[sources]
                twins[:, place] = random.choice(absent, len(sources))
                yield sources, twins, is_unchanged

    def _unchanged(self) -> Floats:
        """Targets and offsets for which the best output is zero."""
        head, count = self.earlier.head, self.offsets.shape[1]
        return np.append(np.full(count, 1 / count if head.softmax else float(head.exp)), np.zeros(count))


def _with_new_levels(place: int, column: Column, table: Table, hints: Hints) -> Column:
    if not isinstance(known := column.format, Vocabulary) or column.kind != "category":
        return column
    cells, markers = table.cells(place, typed=False), column.folded_markers
    counts = cells.counts
    codes = known.parse(counts, markers, cells.dialect.is_file)
    unknown = {cell: counts[cell] for cell, code in zip(counts, codes, strict=True) if code is None or code < 0}
    if not unknown:
        return column
    limits = hints.most_levels - len(known.levels), hints.fewest_level_rows
    new = fit_vocabulary(column.name, unknown, markers, *limits, known.exact)[0]
    aliases = known.aliases + tuple((text, code + len(known.levels)) for text, code in new.aliases)
    levels = known.levels + new.levels
    reason = f"{len(levels):,} categories, {len(new.levels):,} of them new"
    return (
        replace(column, reason=reason, format=replace(known, levels=levels, aliases=aliases)) if new.levels else column
    )


def _scorer(scorer: Callable[[Indices], Any], offsets: Floats, rows: Indices) -> Callable[[Array], float]:
    score, own = scorer(rows), offsets[rows]
    return lambda outputs: float(score(outputs + own))
