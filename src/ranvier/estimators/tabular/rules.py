"""The candidate whose hidden units are rules, such as "age is over 60 and the plan is not gold".

Gradient descent finds a sharp threshold slowly, and bends every other bin on the way. Here the units are grown, as
boosting grows the nodes of small trees, and each split becomes one rectified unit that is 1 where all its conditions
hold (compare Sethi, "Entropy Nets", 1990). A condition on a number rises across one bin, so the network is continuous.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.encoding import Encoding
from ranvier.estimators.tabular.member import Candidate, Solution, Task
from ranvier.estimators.tabular.splits import Fold, with_whole
from ranvier.nn.layers import Dense, Layer, Lookup
from ranvier.nn.network import Network

#: With fewer rows, held-out ones cannot show that rules are better. With more, trained networks find the thresholds.
_FEWEST_ROWS, _MOST_ROWS, _MOST_OUTPUTS = 300, 50_000, 8
_MOST_UNITS, _MOST_TREES, _DEPTH, _PATIENCE = 256, 50, 4, 5
_RATE, _PENALTY = 0.2, 2.0
#: A split must gain this many times what one does by chance, and leave this many rows' worth on each side.
_SIGNIFICANCE, _FEWEST_IN_LEAF = 4.0, 3.0
#: A tree's splits are chosen from these shares of the rows and of the columns, within these limits.
_ROW_SHARE, _COLUMN_SHARE, _MOST_SAMPLED, _MOST_CELLS = 0.7, 0.6, 1500, 16_000
#: Each gain is multiplied at random by 1 plus up to this, so that the trees differ.
_JITTER = 1.5
_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class _Conditions:
    """The inputs that a rule can test, as codes from 0 to their size.

    Condition `k` of an input, from 1 on, is that its code is `k`, or if it is ordered, at least `k`.
    That is the first layer's expanded input `first + k - 1`, times `factor`.
    """

    #: Of shape (inputs, rows). The others have an entry for each input.
    codes: Indices
    sizes: Indices
    is_ordered: Array
    firsts: Indices
    factors: Floats

    @classmethod
    def of(cls, encoding: Encoding, inputs: Array) -> Self:
        plain, positions = np.split(inputs.T, [len(encoding.plain)])
        # A flag, or a column of two values, is encoded as zero and one other value.
        others = plain.min(axis=1) + plain.max(axis=1)
        flags = np.flatnonzero((others != 0) & ((plain == 0) | (plain == others[:, None])).all(axis=1))
        sizes, is_ordered = np.array(encoding.sizes, np.intp), np.array(encoding.ordered, bool)
        tables = np.flatnonzero(is_ordered | (sizes <= _MOST_CATEGORIES))
        codes = np.rint(positions[tables]) + ~is_ordered[tables, None]
        return cls(
            np.ascontiguousarray(np.vstack([plain[flags] != 0, codes]), np.intp),
            np.append(np.ones_like(flags), sizes[tables]),
            np.append(np.ones(len(flags), bool), is_ordered[tables]),
            np.append(flags, (len(plain) + np.cumsum(sizes) - sizes)[tables]),
            np.append(1 / others[flags], np.ones(len(tables))),
        )


class _Splits(NamedTuple):
    """For each node of one level, over all folds: an input, and its condition or 0 if the node stays whole."""

    inputs: Indices
    conditions: Indices


class _Tree(NamedTuple):
    """One tree for each fold. Node `i` has the children `2i`, and `2i + 1` where its condition holds."""

    levels: list[_Splits]
    #: Of shape (scores, leaves).
    values: Floats


def can_grow(task: Task, encoding: Encoding) -> bool:
    is_sized = _FEWEST_ROWS <= len(task.targets) <= _MOST_ROWS and len(task.start) <= _MOST_OUTPUTS
    return is_sized and bool(task.least_squares) and not (task.constraints or encoding.sparse)


def fit_rules(candidate: Candidate, task: Task, folds: list[Fold], deadline: float) -> Solution | None:
    """Networks of one hidden layer, with the number of trees that is best on the held-out rows, unless that is none."""
    conditions, rows = _Conditions.of(candidate.encoding, candidate.inputs), len(task.targets)
    if not len(conditions.codes):
        return None
    folds, random, weights = with_whole(folds), np.random.default_rng(0), task.weights(np.arange(rows))
    in_training, in_held = np.zeros((2, len(folds), rows), np.float32)
    for place, fold in enumerate(folds):
        in_training[place, fold.train], in_held[place, fold.held] = weights[fold.train], weights[fold.held]
    is_classes, outputs = task.least_squares == "classes", len(task.start)
    targets = (np.eye(outputs)[task.targets] if is_classes else task.targets).T[:, None].astype(np.float32)
    start, to_outputs = task.start, np.eye(outputs)
    if is_classes and outputs == 2:  # one score will do: the log odds
        targets, start, to_outputs = targets[1:], np.diff(start), np.array([[-0.5, 0.5]])
    scores = np.tile(start.astype(np.float32)[:, None, None], (1, len(folds), rows))
    trees, errors, units = list[_Tree](), list[float](), 0
    while True:
        predicted = _probabilities(scores) if is_classes else scores
        residuals = targets - predicted
        errors.append(float(np.sum(residuals * residuals * in_held)))
        best = int(np.argmin(errors))
        if len(trees) in (best + _PATIENCE, _MOST_TREES) or units + 2**_DEPTH > _MOST_UNITS or time.time() > deadline:
            break
        # Four times the variance is 1 at even odds, so a row weighs about as much as it does in a regression.
        curvatures = in_training * (4 * predicted * (1 - predicted) if is_classes else np.ones_like(scores))
        gradients = in_training * residuals * (4 if is_classes else 1)
        turn = len(trees) % len(scores)
        levels, leaves = _grow(conditions, gradients[turn], curvatures[turn], random)
        trees.append(_Tree(levels, _RATE * _by_leaf(leaves, gradients) / (_by_leaf(leaves, curvatures) + _PENALTY)))
        scores += trees[-1].values.astype(np.float32).take(leaves, axis=1)
        units += sum(int(np.count_nonzero(level.conditions.reshape(len(folds), -1)[-1])) for level in levels)
    if not best:
        return None
    *by_fold, whole = _networks(trees[:best], conditions, candidate.encoding, to_outputs, task.start)
    return Solution(by_fold, whole, errors[best])


def _probabilities(scores: Array) -> Array:
    """Along the first axis. A lone score is the log odds."""
    if len(scores) == 1:
        return np.asarray((1 + np.tanh(scores / 2)) / 2)
    return np.asarray(softmax(scores, axis=0))


def _by_leaf(leaves: Indices, values: Array) -> Floats:
    """Sums of shape (scores, leaves), from values of shape (scores, folds, rows)."""
    return np.array([np.bincount(leaves.ravel(), each.ravel(), len(leaves) << _DEPTH) for each in values])


def _grow(
    conditions: _Conditions, gradients: Array, curvatures: Array, random: np.random.Generator
) -> tuple[list[_Splits], Indices]:
    """A tree's levels for all folds at once, and each fold's leaf for each row. Both arrays are (folds, rows)."""
    (folds, rows), inputs = gradients.shape, len(conditions.codes)
    sample = random.choice(rows, min(_MOST_SAMPLED, int(_ROW_SHARE * rows)), replace=False)
    count = min(int(np.ceil(_COLUMN_SHARE * inputs)), _MOST_CELLS // len(sample))
    summands = [np.tile(each[:, sample].ravel().astype(float), count) for each in (gradients, curvatures)]
    chance = (gradients * gradients).sum(axis=1) / (curvatures.sum(axis=1) + _PENALTY)
    nodes, levels = np.arange(folds)[:, None].repeat(rows, axis=1), []
    for depth in range(_DEPTH):
        chosen = random.choice(inputs, count, replace=False)
        splits = _best_splits(
            conditions, chosen, sample, nodes, summands, _SIGNIFICANCE * chance.repeat(1 << depth), random
        )
        lowest = np.where(splits.conditions, splits.conditions, np.iinfo(np.intp).max)
        highest = np.where(conditions.is_ordered[splits.inputs], np.iinfo(np.intp).max, lowest)
        codes = conditions.codes.take((splits.inputs * rows).take(nodes) + np.arange(rows))
        nodes = 2 * nodes + ((codes >= lowest.take(nodes)) & (codes <= highest.take(nodes)))
        levels.append(splits)
    return levels, nodes


def _best_splits(
    conditions: _Conditions, chosen: Indices, sample: Indices, nodes: Indices, summands: list[Floats], least: Floats,
    random: np.random.Generator,
) -> _Splits:  # fmt: skip
    """For each node, the condition on a `chosen` input that gains most on the `sample`, if that is over its `least`."""
    # A node's histogram has a slot for each code of each input, with the highest code first.
    lengths = conditions.sizes[chosen] + 1
    ends, owners = np.cumsum(lengths), np.arange(len(chosen)).repeat(lengths)
    slot_codes = ends[owners] - 1 - np.arange(width := ends[-1])
    slots = ends[:, None] - 1 - conditions.codes[np.ix_(chosen, sample)]
    places = (slots[:, None] + width * nodes[:, sample]).ravel()
    sums = np.array([np.bincount(places, each, len(least) * width) for each in summands]).reshape(2, -1, width)
    running = sums.cumsum(axis=2)
    totals = running[..., lengths[0] - 1 : lengths[0]]
    holds = np.where(conditions.is_ordered[chosen[owners]], running - owners * totals, sums).astype(np.float32)
    fails = totals.astype(np.float32) - holds
    gains = holds[0] ** 2 / (holds[1] + _PENALTY) + fails[0] ** 2 / (fails[1] + _PENALTY)
    gains -= totals[0] ** 2 / (totals[1] + _PENALTY)
    gains *= (np.minimum(holds[1], fails[1]) >= _FEWEST_IN_LEAF) & (slot_codes > 0)
    best = (gains * (1 + _JITTER * random.random(width, np.float32))).argmax(axis=1)
    return _Splits(chosen[owners[best]], slot_codes[best] * (gains[np.arange(len(best)), best] > least))


def _networks(
    trees: list[_Tree], conditions: _Conditions, encoding: Encoding, to_outputs: Floats, start: Floats
) -> list[Network]:
    """One for each fold. A split's unit adds the difference between the first leaves of its two sides."""
    folds, fan_in = len(trees[0].levels[0].inputs), len(encoding.plain) + sum(encoding.sizes)
    biases, owners, ingoing, outgoing = np.tile(start, (folds, 1)), [], [], []
    for levels, values in trees:
        leaves = values.T @ to_outputs
        biases += leaves[:: 1 << _DEPTH]
        # For each node, weights and then a bias that give 1 less the number of its conditions that fail.
        paths = np.tile(np.eye(1, fan_in + 1, fan_in, np.float32), (folds, 1))
        for depth, (inputs, chosen) in enumerate(levels):
            split, step = np.flatnonzero(chosen), 1 << (_DEPTH - depth - 1)
            rows, factors = conditions.firsts[inputs[split]] + chosen[split] - 1, conditions.factors[inputs[split]]
            paths = paths.repeat(2, axis=0)
            paths[2 * split, rows] -= factors
            paths[2 * split + 1, rows] += factors
            paths[2 * split + 1, -1] -= 1
            owners.append(split >> depth)
            ingoing.append(paths[2 * split + 1])
            outgoing.append(leaves[(2 * split + 1) * step] - leaves[2 * split * step])
    owner, weights, effects = np.concatenate(owners), np.concatenate(ingoing), np.concatenate(outgoing)
    *counts, whole = np.maximum(np.bincount(owner, minlength=folds), 1).tolist()
    # The folds' networks are padded to one width, so that they share a program.
    widths = [max(counts)] * len(counts) + [whole]
    return [
        _network(encoding, width, weights[owner == fold], effects[owner == fold], biases[fold])
        for fold, width in enumerate(widths)
    ]


def _network(encoding: Encoding, width: int, weights: Array, effects: Floats, biases: Floats) -> Network:
    """`weights` and `effects` have a row for each unit in use."""
    hidden: Layer = Dense(width, "relu")
    if encoding.tables:
        hidden = Lookup(width, "relu", sizes=encoding.sizes, ordered=encoding.ordered)
    padding = (0, width - len(weights)), (0, 0)
    parameters = np.concatenate([np.pad(weights, padding).T.ravel(), np.pad(effects, padding).ravel(), biases])
    return Network(len(encoding.inputs), [hidden, Dense(len(biases))], parameters=parameters)
