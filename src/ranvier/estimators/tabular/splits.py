"""Which rows each member trains on, and which it is validated on."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.arrays import Floats, Indices
from ranvier.data.copies import copy_groups, repeated_rows
from ranvier.data.encoding import Encoding

#: More held-out rows than this tell little more, and are of more use in training.
MOST_HELD = 20_000
LATEST_SHARE = 0.2
#: With more outputs than this, scoring held-out rows is costly beside training.
MANY_OUTPUTS = 100
#: A member then scores only so many outputs for each second of a time limit.
_OUTPUTS_A_SECOND, _FEWEST_HELD = 200_000, 50


class Fold(NamedTuple):
    """One member's data."""

    train: NDArray[np.integer]
    held: Indices
    #: Whether its members are there only to show how good a forecast is. They alone are scored, and none predicts.
    is_backtest: bool = False


@dataclass(frozen=True)
class Splitter:
    """Deals a table's encoded rows into folds, and finds those that must not lie on both sides of one."""

    encoding: Encoding
    inputs: Any
    targets: NDArray[Any]
    strata: Indices
    folds: int
    members: int
    random: np.random.Generator

    def dealt(self, groups: Indices | None) -> list[Fold]:
        return dealt_folds(self.strata, groups, self.folds, self.members, self.random)

    def copies(self) -> Indices | None:
        """A number for each row that its copies share, if there are any."""
        return copy_groups(self.inputs, self.targets, [places[0] for places in self.encoding.inputs_of.values()])

    def repeats(self, passed_over: Collection[int]) -> Indices | None:
        """The same for a split by some columns: a copy under another date or in another group is still a copy."""
        kept = [places for column, places in self.encoding.inputs_of.items() if column not in passed_over]
        if len(kept) == len(self.encoding.inputs_of):
            return repeated_rows(self.inputs, self.targets, [places[0] for places in kept])
        own = [place for places in kept for place in places]
        return repeated_rows(self.inputs[:, own], self.targets, [own.index(p[0]) for p in kept]) if kept else None


def affordable(folds: list[Fold], outputs: int, time_limit: float | None) -> list[Fold]:
    """With thousands of classes, scoring every held-out row would take longer than the training may."""
    if time_limit is None or outputs <= MANY_OUTPUTS:
        return folds
    most = max(_FEWEST_HELD, int(min(MOST_HELD, _OUTPUTS_A_SECOND * time_limit / outputs)))
    return [fold._replace(held=fold.held[:: -(-len(fold.held) // most)]) for fold in folds]


def with_whole(folds: list[Fold]) -> list[Fold]:
    """The folds, and then one that trains on every row that any of them does, and holds out none."""
    is_trained = np.bincount(np.concatenate([fold.train for fold in folds])) > 0
    return [*folds, Fold(np.flatnonzero(is_trained), np.empty(0, np.intp))]


def dealt_folds(
    strata: Indices, groups: Indices | None, folds: int, members: int, random: np.random.Generator
) -> list[Fold]:
    """Stratified folds that keep each group whole, dealt afresh whenever there are more members than folds.

    The only row or group of a stratum is never held out, or its member could not learn that class.
    """
    # Narrow types matter on a long table, where each member has a list of nearly all rows.
    index: Any = np.int32 if len(strata) < 2**31 else np.intp
    if groups is None:
        groups = np.arange(len(strata), dtype=index)
    sizes, counts = np.bincount(groups).astype(index), np.bincount(strata)
    rarity = np.argsort(np.argsort(counts, kind="stable")).astype(index)
    rarest = np.full(len(sizes), len(counts), index)
    np.minimum.at(rarest, groups, rarity[strata])
    is_spare = np.sort(counts).astype(index)[rarest] > sizes
    if is_spare.sum() < 2:
        is_spare[:] = True
    folds = min(max(folds, len(strata) // MOST_HELD), int(is_spare.sum()))
    magnitudes = np.log2(sizes, dtype=np.float32).astype(np.int8)
    result: list[Fold] = []
    while len(result) < members:
        order = random.permutation(np.flatnonzero(is_spare).astype(index))
        order = order[np.lexsort((magnitudes[order], rarest[order]))]
        fold_of = np.full(len(sizes), -1, index)
        fold_of[order] = np.arange(len(order), dtype=index) % folds
        for fold in range(min(folds, members - len(result))):
            is_held = fold_of[groups] == fold
            train = np.flatnonzero(~is_held).astype(index)
            result.append(Fold(train, random.permutation(np.flatnonzero(is_held))))
    return result


def backtest_fold(time: Floats, groups: Indices | None, random: np.random.Generator) -> Fold:
    """The fold that holds out the latest rows."""
    moments = np.sort(time)
    if moments[0] == moments[-1]:
        raise ValueError("time is the same in every row, so no later rows can be held out.")
    is_held = time >= max(moments[int((1 - LATEST_SHARE) * len(time))], moments[moments > moments[0]][0])
    is_train = ~is_held if groups is None else ~np.isin(groups, groups[is_held])
    if not is_train.any():
        raise ValueError(
            "Every group goes on into the latest rows, so none is left to train on. Pass only time to "
            "predict the future of known groups, or only groups to predict new ones."
        )
    return Fold(np.flatnonzero(is_train), random.permutation(np.flatnonzero(is_held)), is_backtest=True)


def given_folds(training: int, validation: int, members: int, random: np.random.Generator) -> list[Fold]:
    """Every member trains on the first rows, and is validated on those that follow."""
    return [Fold(np.arange(training), training + random.permutation(validation))] * members


def without_copies(folds: list[Fold], copies: Indices | None) -> tuple[list[Fold], int]:
    """The folds without the held-out rows that are copies of their training rows, and how many those are."""
    if copies is None:
        return folds, 0
    kept, dropped = [], set[int]()
    for train, held, is_backtest in folds:
        is_trained = np.zeros(copies.max() + 1, bool)
        is_trained[copies[train]] = True
        is_copy = is_trained[copies[held]]
        dropped.update(held[is_copy].tolist())
        kept += [Fold(train, held[~is_copy], is_backtest)] * (not is_copy.all())
    if not kept:
        raise ValueError("Every held-out row is a copy of a training row, so none can be scored. Hold out other rows.")
    return kept, len(dropped)
