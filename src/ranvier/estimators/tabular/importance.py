"""How much each column of the table matters to an ensemble."""

import time

import numpy as np

from ranvier.arrays import Floats
from ranvier.estimators.tabular.ensemble import Ensemble
from ranvier.estimators.tabular.splits import MANY_OUTPUTS

#: The rows to predict, over all columns; and the bounds for each column.
_BUDGET, _FEWEST_ROWS, _MOST_ROWS = 20_000, 100, 2_000
_MOST_SHUFFLED_COLUMNS = 200


def column_importance(ensemble: Ensemble, random: np.random.Generator, n_threads: int, deadline: float) -> Floats:
    """Each used column's share of the harm done to the held-out score when its values are shuffled.

    That takes too long on a very wide table, or with many classes past the deadline.
    The share of the first layers' activity then stands in.
    """
    encoding = ensemble.encoding
    is_wide = encoding.sparse or len(encoding.inputs_of) > _MOST_SHUFFLED_COLUMNS
    is_late = time.time() > deadline and len(ensemble.task.start) > MANY_OUTPUTS
    importance = _activity(ensemble) if is_wide or is_late else np.maximum(_harm(ensemble, random, n_threads), 0)
    return importance / (importance.sum() or 1)


def _harm(ensemble: Ensemble, random: np.random.Generator, n_threads: int) -> Floats:
    task, columns = ensemble.task, list(ensemble.encoding.inputs_of)
    # A score over queries needs more rows to be steady.
    wanted = np.clip(_BUDGET // len(columns), _FEWEST_ROWS, _MOST_ROWS) * task.rows_per_unit**0.5
    wanted, harm = max(20, int(wanted / max(1, len(task.start) / MANY_OUTPUTS))), np.zeros(len(columns))
    for fold, networks in sorted(ensemble.by_fold(), key=lambda pair: pair[0].is_backtest):
        rows = fold.held[:wanted]
        both = np.append(rows, random.choice(len(task.targets), len(rows)))
        outputs = np.zeros((1 + len(columns), len(rows), len(task.start)))
        for candidate, bag, network in zip(ensemble.chosen, ensemble.bags, networks, strict=True):
            own, donors = np.split(candidate.inputs[both], 2)
            shuffled = np.tile(own, (len(outputs), 1, 1))
            for each, places in zip(shuffled[1:], map(bag.encoding.inputs_of.__getitem__, columns), strict=True):
                each[:, places] = donors[:, places]
            outputs += bag.weight * ensemble.outputs(network, np.concatenate(shuffled), n_threads).reshape(
                outputs.shape
            )
        intact, *scores = map(task.scorer(rows), outputs)
        harm += len(rows) * (np.array(scores) - intact)
        if (wanted := wanted - len(rows)) < 20:
            break
    return harm


def _activity(ensemble: Ensemble) -> Floats:
    total, rows = np.zeros(len(ensemble.encoding.inputs_of)), len(ensemble.task.targets)
    for candidate, bag in zip(ensemble.chosen, ensemble.bags, strict=True):
        encoding = bag.encoding
        plain = candidate.inputs[:: -(-rows // _BUDGET)][:, : len(encoding.plain)].astype(np.float32)
        # A table's rows are taken to be in use equally often.
        usage = np.concatenate([(plain * plain).mean(axis=0), *(np.full(n, 1 / n) for n in encoding.sizes)])
        strength = sum(
            np.square(network.weights[0]).sum(axis=1) * (np.square(network.scales[0]) if network.scales else 1)
            for network in bag.networks
        )
        columns = np.repeat([step.column for step in encoding.inputs], [1] * len(encoding.plain) + encoding.sizes)
        activity = np.bincount(columns, usage * strength)[list(encoding.inputs_of)]
        total += bag.weight * activity / (activity.sum() or 1)
    return total
