"""What the additive utility misses: an ensemble of networks, kept only where held-out items show that it helps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from ranvier.arrays import Array
from ranvier.data.encoding import Encoding
from ranvier.data.reading import Reading
from ranvier.data.steps import Coded, InputStep
from ranvier.estimators.preference.additive import Additive, fit_additive
from ranvier.estimators.preference.answered_items import AnsweredItems
from ranvier.estimators.preference.comparisons import Comparisons
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.member import Candidate, Task
from ranvier.estimators.tabular.recipe import Recipe
from ranvier.estimators.tabular.splits import Fold
from ranvier.nn.network import Network
from ranvier.nn.optimizers import Adam
from ranvier.nn.ranking import Listwise
from ranvier.training.queries import Lists
from ranvier.training.trainer import Trainer

#: Answers are noisier than most targets, so training past the best round soon costs calibration.
_RECIPE = Recipe(hidden=(64, 64), members=6, rounds=16, fewest_steps=1000, epochs=30, tolerances=(0.025, 0.05))
#: With fewer comparisons or items than these, no test could show an interaction.
_FEWEST_COMPARISONS, _FEWEST_ITEMS = 100, 16
#: A column with more categories names items more than it describes them, and is left to the additive utility.
_MOST_LEVELS = 1000
_FOLDS, _MOST_HELD = 12, 10_000
#: The networks are kept if they lower the held-out loss by this many standard errors.
_SIGNIFICANCE = 2.0
#: New answers are rehearsed this often, or until this many comparisons have been seen.
_REHEARSALS, _REHEARSED = 8, 100_000
_OLD_PER_NEW, _REHEARSAL_RATE = 4, 0.002

# The softmax of two scores is the logistic curve of their difference, so this is Bradley and Terry's loss.
_LOSS = Listwise("linear")


class Blend(NamedTuple):
    """The utility is `additive_share` times the additive one, plus `network_share` times the networks' mean."""

    networks: Sequence[Network]
    additive_share: float = 1.0
    network_share: float = 0.0


def fit_interactions(
    encoding: Encoding, inputs: Any, answered: AnsweredItems, additive: Additive,
    comparisons: Comparisons, random: np.random.Generator, n_jobs: int, n_threads: int,
) -> Blend:  # fmt: skip
    """Each member leaves out some items with all their comparisons, since recalling seen items proves nothing."""
    count, items = len(comparisons.pairs), len(inputs)
    described = {step.column for step in encoding.inputs if not _is_name(step)}
    if count < _FEWEST_COMPARISONS or items < _FEWEST_ITEMS or len(described) < 2:
        return Blend([])
    recipe = _RECIPE.for_rows(2 * count)
    buckets = random.permutation(items) % max(_FOLDS, 2 * count // _MOST_HELD)
    masks = {bucket: (buckets == bucket)[comparisons.pairs].any(axis=1) for bucket in range(recipe.members)}
    masks = {bucket: mask for bucket, mask in masks.items() if 0 < mask.mean() < 0.5}
    if not masks:
        return Blend([])
    held = Comparisons.joined(comparisons.take(mask) for mask in masks.values())
    # Held-out comparisons get rows of their own, two by two, so that a row's number tells its comparison.
    rows = items + np.arange(held.pairs.size)
    parts = np.split(rows, 2 * np.cumsum([mask.sum() for mask in masks.values()])[:-1])
    folds = [Fold(np.flatnonzero(~mask), part) for mask, part in zip(masks.values(), parts, strict=True)]
    labels, options = _as_lists(comparisons)
    task = Task(_LOSS, labels, np.zeros(1), partial(_scorer, held, items), options, 2)
    extended = inputs[np.append(np.arange(items), held.pairs)]
    ensemble = Ensemble([Candidate(recipe, _narrowed(encoding), extended)], task, folds)
    ensemble.train(random, np.inf, n_jobs, n_threads)
    ensemble.settle()
    deep = ensemble.held_outputs()[1].reshape(-1, 2) @ [1, -1]
    plain, (sampled, basis, sample) = [], answered
    for bucket, mask in masks.items():
        others = sample.among(buckets[sampled] != bucket)
        weights = fit_additive(basis, others, additive).weights
        scores = basis.network(weights).predict(inputs[comparisons.pairs[mask].ravel()], n_threads=n_threads)
        plain.append(scores.reshape(-1, 2) @ [1, -1])
    margins = np.column_stack([np.concatenate(plain), deep])
    shares, alone = _shares(held, margins), _shares(held, margins[:, :1])
    gains = held.losses(margins[:, :1] @ alone) - held.losses(margins @ shares)
    # Comparisons of one item are not independent, so the error comes from each item's total.
    by_item = np.bincount(held.pairs.ravel(), np.repeat(gains - gains.mean(), 2))
    if gains.sum() <= _SIGNIFICANCE * np.linalg.norm(by_item) + 1:
        return Blend([])
    return Blend(_moved(ensemble.bags[0].networks, ensemble.encoding, encoding), *shares.tolist())


def widened(old: Encoding, new: Encoding) -> Encoding | None:
    """`old` with the categories of `new`, so that its networks can carry on. None if more than those differ."""
    before, after = ([(type(s), s.column, _is_name(s)) for s in each.inputs] for each in (old, new))
    if before != after:
        return None
    tables = tuple(b if isinstance(b, Coded) else a for a, b in zip(old.tables, new.tables, strict=True))
    return replace(old, tables=tables)


def rehearsed(
    networks: Sequence[Network], old: Encoding, encoding: Encoding, readings: tuple[Reading, Reading], inputs: Array,
    comparisons: Comparisons, new: int, random: np.random.Generator,
) -> list[Network]:  # fmt: skip
    """Networks on `old`, moved to `encoding` and taught the last `new` comparisons among some earlier ones."""
    count, networks = len(comparisons.pairs), _moved(networks, old, _narrowed(encoding), readings)
    earlier = random.integers(count, size=min(max(64, _OLD_PER_NEW * new), count))
    chosen = np.append(np.arange(count - new, count), earlier)
    epochs = min(_REHEARSALS, -(-_REHEARSED // len(chosen)))
    labels, options = _as_lists(comparisons.take(chosen))
    for network in networks:
        seed = int(random.integers(2**31))
        trainer = Trainer(network, _LOSS, Adam(_REHEARSAL_RATE), 64, seed=seed, n_threads=1)
        trainer.fit(inputs, labels, epochs, **options)
    return _moved(networks, _narrowed(encoding), encoding)


def _moved(
    networks: Sequence[Network], old: Encoding, new: Encoding, readings: tuple[Reading, ...] = ()
) -> list[Network]:
    """Copies for an encoding with other categories, which the old and new `readings` name unless codes are kept.

    A category that the networks did not know starts with no effect.
    """
    sources = list(range(first := len(old.plain)))  # for each new row of weights, the old one or -1
    for before, after in zip(old.tables, new.tables, strict=True):
        rows = range(first, first := first + before.size)
        if isinstance(before, Coded):
            was, now = (
                (each.columns[before.column].levels for each in readings) if readings else [range(after.size)] * 2
            )
            known = dict(zip(was, rows, strict=False))
            sources += [known.get(level, -1) for level in now[: after.size]]
        else:
            sources += rows
    copies = [_RECIPE.network(new, np.zeros(1), 0) for _ in networks]
    for network, copy in zip(networks, copies, strict=True):
        for index, (weights, biases) in enumerate(zip(network.weights, network.biases, strict=True)):
            copy.weights[index] = weights if index else np.vstack([weights, 0 * weights[:1]])[sources]
            copy.biases[index] = biases
        copy.scales[0] = np.append(network.scales[0], np.median(network.scales[0]))[sources]
    return copies


def _is_name(step: InputStep) -> bool:
    return isinstance(step, Coded) and step.size > _MOST_LEVELS


def _narrowed(encoding: Encoding) -> Encoding:
    """As the networks train on it. A code outside its table counts as none, so a table of one row ignores the rest."""
    return replace(encoding, tables=tuple(Coded(s.column, 1) if _is_name(s) else s for s in encoding.tables))


def _as_lists(comparisons: Comparisons) -> tuple[Array, dict[str, Any]]:
    labels = np.column_stack([comparisons.outcomes, 1 - comparisons.outcomes])
    return labels, {"qid": Lists(comparisons.pairs), "sample_weight": comparisons.weights / comparisons.weights.max()}


def _scorer(held: Comparisons, first_row: int, rows: Array) -> Callable[[Array], float]:
    part = held.take((rows[::2] - first_row) // 2)
    return lambda scores: float(part.losses(scores[::2, 0] - scores[1::2, 0]).sum() / part.weights.sum())


def _shares(held: Comparisons, margins: Array) -> Array:
    """The factors, none negative, with which the columns of `margins` best predict the answers together."""

    def cost(shares: Array) -> tuple[float, Array]:
        margin = margins @ shares
        return held.losses(margin).sum() + shares @ shares / 2, held.errors(margin) @ margins + shares

    start = np.full(margins.shape[1], 1 / margins.shape[1])
    best: Array = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(start)).x
    return best
