"""Learning each row's spread and skew from held-out errors, and calibrating them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.data.encoding import Encoding
from ranvier.data.reading import Reading
from ranvier.data.remarks import Remarks
from ranvier.data.steps import SOFT_LIMIT, Effect, Scaled
from ranvier.data.table import Table
from ranvier.estimators.tabular.ranges import LEVELS, Calibration, Ranges, TrainingRange, gap, logit, quantile
from ranvier.ir import ops
from ranvier.nn import losses
from ranvier.nn.layers import Dense, Factors, Lookup
from ranvier.nn.network import Network
from ranvier.nn.optimizers import Adam
from ranvier.nn.schedules import Cosine
from ranvier.training.trainer import Trainer

_ROWS_PER_BAND, _MOST_BANDS = 150, 12
#: A warm start with fewer held-out rows keeps its ranges. More rows, or more errors over all outputs, are sampled.
_FEWEST_ROWS, _MOST_ROWS, _MOST_ERRORS = 100, 30_000, 300_000
_UNITS, _FOLDS, _ROUNDS, _MOST_STEPS_PER_ROUND, _MOST_LEVELS = 32, 3, 8, 50, 1000
#: The factors that are tried on the differences between rows' log gaps.
_SHARPENINGS = (1, 1.03, 1.06, 1.1, 1.2)
#: The levels at which the calibration is kept. So few say nothing about any one row.
_TAIL = np.array([1e-6, 0.001, 0.005, 0.01, 0.0175, 0.025, 0.0375])
_KEPT = np.r_[_TAIL, np.linspace(0.05, 0.95, 19).round(2), 1 - _TAIL[::-1]]


@dataclass(frozen=True)
class HeldErrors:
    """The held-out `rows` of a table, with their predictions and targets of shape (rows, outputs)."""

    table: Table
    rows: Indices
    predicted: Floats
    actual: Floats
    weights: Floats
    #: Rows of one group have errors in common, so no network may learn from one of them and be judged on another.
    groups: Indices
    #: Whether the sign of the errors was an accident, as that of one later period is.
    is_biased: bool


def fit_ranges(
    held: HeldErrors, reading: Reading, encoding: Encoding, table: Table, targets: Floats, earlier: Ranges | None
) -> Ranges:
    """`table` and `targets` are those of training, and `encoding` is that of the members.

    A warm start takes in the `earlier` extents and bounds. With too few rows to do better, it keeps the rest too.
    """
    random, outputs = np.random.default_rng(0), targets.shape[1]
    chosen = random.permutation(len(held.rows))[: min(_MOST_ROWS, max(10 * _FEWEST_ROWS, _MOST_ERRORS // outputs))]
    predicted, actual, weights = held.predicted[chosen], held.actual[chosen], held.weights[chosen]
    starts = [_start(*each, weights) for each in zip(predicted.T, actual.T, targets.T, strict=True)]
    extents = _extents(reading, table, targets)
    if earlier:
        extents = _joined_extents(earlier.extents, extents)
        if len(chosen) < _FEWEST_ROWS:
            kept = tuple(map(_admitting, earlier.calibrations, targets.T))
            return replace(earlier, calibrations=kept, extents=extents)
        limits = map(_admitting, earlier.calibrations, targets.T)
        starts = [replace(a, low=b.low, high=b.high, is_whole=b.is_whole) for a, b in zip(starts, limits, strict=True)]
    pairs = list(zip(starts, predicted.T, strict=True))
    size = np.column_stack([np.interp(p, c.knots, c.sizes) for c, p in pairs])
    low, high, is_whole = np.array([(c.low, c.high, c.is_whole) for c in starts]).T
    if held.is_biased:
        actual = np.clip(predicted + random.choice([-1, 1], actual.shape) * (actual - predicted), low, high)
        actual = np.where(is_whole, actual.round(), actual)
    # The rounded quantiles of a whole number plus uniform noise are those of the number (Machado and Santos Silva).
    errors = np.clip((actual + is_whole * random.uniform(-0.5, 0.5, actual.shape) - predicted) / size, -1e6, 1e6)
    is_low, is_high = (actual <= low) & (is_whole == 0), (actual >= high) & (is_whole == 0)

    networks, own, learned = tuple[Network, ...](), None, np.zeros((len(errors), outputs * len(LEVELS)))
    groups = np.unique(held.groups[chosen], return_inverse=True)[1]
    if groups.max() + 1 >= _FOLDS:
        own = _smooth_part(encoding, reading)
        inputs = [np.interp(p, c.knots, np.linspace(-2, 2, len(c.knots))) for c, p in pairs]
        if own:
            inputs.append(own.apply(list(_read(reading, held.table.take(held.rows[chosen]), own.inputs_of))))
        wanted = np.stack([errors, ~is_low, ~is_high], axis=-1).reshape(len(errors), -1)
        folds = random.permutation(groups.max() + 1)[groups] % _FOLDS
        networks, learned = _cross_fitted(own, np.column_stack(inputs), wanted, weights, folds, random)

    calibrations = []
    for output, start in enumerate(starts):
        shift, *logs = learned[:, len(LEVELS) * output : len(LEVELS) * (output + 1)].T
        gaps = gap(np.array(logs))
        positions = _positions(errors[:, output] - shift, gaps)
        positions = _uncensored(positions, is_low[:, output], is_high[:, output], random)
        calibration = replace(start, positions=_calibrated(positions, weights))
        parts = [predicted[:, output] + size[:, output] * shift, *(size[:, output] * gaps), np.zeros(len(shift))]
        calibrations.append(_with_coverages(calibration, parts, actual[:, output], weights))
    return Ranges(tuple(calibrations), networks, own, extents)


def narrowed(ranges: Ranges, noise: Floats, errors: Floats) -> Ranges:
    """Held-out `errors` are those of single members. The members' mean predicts, and lacks this `noise`."""
    own, whole = np.quantile(np.abs([noise, errors]), 0.9, axis=1)
    factors = np.sqrt(1 - (np.minimum(own, 0.6 * whole) / np.where(whole > 0, whole, 1)) ** 2)
    pairs = zip(ranges.calibrations, factors, strict=True)
    return replace(ranges, calibrations=tuple(replace(c, sizes=_rounded(f * np.array(c.sizes))) for c, f in pairs))


def _read(reading: Reading, table: Table, columns: Iterable[int]) -> Iterator[Array]:
    """One column at a time, since a long table's values would double the memory in use."""
    places = dict(zip(reading.used, reading.places(table.names, table.named), strict=True))
    return (reading.columns[column].read(table, places[column], Remarks()) for column in columns)


def _smooth_part(encoding: Encoding, reading: Reading) -> Encoding | None:
    """The spread is learned from few, noisy errors, so it does without bins, text and identifiers."""
    usable = {at for at in reading.used if reading.columns[at].kind in ("number", "date", "category")}
    steps = (step for step in encoding.plain if step.column in usable and not isinstance(step, Effect))
    plain = tuple(replace(s, gain=1.0, limit=SOFT_LIMIT) if isinstance(s, Scaled) else s for s in steps)
    usable -= {step.column for step in plain}
    tables = tuple(step for step in encoding.tables if step.column in usable and step.size <= _MOST_LEVELS)
    return Encoding(plain, tables) if (plain or tables) and not reading.sparse else None


def _extents(reading: Reading, table: Table, targets: Floats) -> tuple[TrainingRange, ...]:
    """Each numeric column's range, and how far the targets' level moves from one fifth of its rows to the next."""
    step, found = -(-len(targets) // _MOST_ROWS), []
    targets = np.clip(targets[::step], *np.quantile(targets[::step], [0.01, 0.99], axis=0, method="nearest"))
    numeric = [at for at in reading.used if reading.columns[at].kind in ("number", "date") and not reading.sparse]
    for index, values in zip(numeric, _read(reading, table, numeric), strict=True):
        finite, sample = values[np.isfinite(values)], np.asarray(values[::step], np.float64)
        order = np.argsort(sample, kind="stable")
        order = order[np.isfinite(sample[order])]
        if not len(order):
            continue
        low, high = float(finite.min()), float(finite.max())
        span = high / 5 - low / 5 or abs(high) or 1.0
        starts = np.unique(np.searchsorted(sample[order], sample[order[np.arange(5) * len(order) // 5]]))
        counts = np.diff(starts, append=len(order))[:, None]
        means = (np.add.reduceat(each[order], starts) / counts for each in (sample[:, None] / span, targets))
        run, rise = (np.hypot.reduce(np.diff(each, axis=0), axis=0, initial=0) for each in means)
        found.append(TrainingRange(index, low, high, span, _rounded(rise / max(run[0], 1))))
    return tuple(found)


def _joined_extents(earlier: Sequence[TrainingRange], later: Sequence[TrainingRange]) -> tuple[TrainingRange, ...]:
    joined = {each.column: each for each in earlier}
    for new in later:
        old = joined.get(new.column, new)
        joined[new.column] = replace(old, low=min(old.low, new.low), high=max(old.high, new.high))
    return tuple(joined.values())


def _admitting(calibration: Calibration, targets: Floats) -> Calibration:
    """Without the limits that new targets break."""
    low, high = calibration.low, calibration.high
    low = low if targets.min() >= low else 0.0 if min(low, targets.min()) >= 0 else -math.inf
    high = high if targets.max() <= high else math.inf
    return replace(calibration, low=low, high=high, is_whole=calibration.is_whole and not (targets % 1).any())


def _start(predicted: Floats, actual: Floats, known: Floats, weights: Floats) -> Calibration:
    """The typical error in bands of the predictions, and what the training targets show of their own limits."""
    errors = np.abs(actual - predicted)
    errors = np.minimum(errors, 10 * np.quantile(errors, 0.9) or np.inf)  # one mistyped target must not set a size
    bands = np.array_split(np.argsort(predicted), np.clip(len(errors) // _ROWS_PER_BAND, 1, _MOST_BANDS))
    knots, firsts = np.unique([predicted[band].mean() for band in bands], return_index=True)
    sizes = _band_sizes(errors, weights, bands)[firsts]
    # Errors that grow with the prediction go on growing past the last band.
    reach = min(1000 * (float(np.ptp(knots)) or abs(float(knots[0])) or 1), 1e307)
    slope = max(0, (sizes[-1] - sizes[0]) / (np.ptp(knots) or 1))
    knots, sizes = np.append(knots, knots[-1] + reach), np.append(sizes, sizes[-1] + slope * reach)
    values, counts = np.unique(known, return_counts=True)
    is_piled = counts[[0, -1]] >= max(5, 0.01 * len(known))
    is_share = values[0] >= 0 and 0.5 < values[-1] <= 1
    low = values[0] if is_piled[0] else 0 if values[0] >= 0 else -math.inf
    high = values[-1] if is_piled[1] else 1 if is_share else 0 if values[-1] <= 0 else math.inf
    is_whole = len(known) >= 10 * len(values) and not (values % 1).any()
    return Calibration(
        tuple(knots.tolist()), _rounded(sizes), tuple(_KEPT.tolist()), (0.0,) * len(_KEPT),
        low=float(low), high=float(high), is_whole=bool(is_whole),
    )  # fmt: skip


def _band_sizes(errors: Floats, weights: Floats, bands: list[Indices]) -> Floats:
    """Each band's mean error, shrunk towards the others' as far as chance explains their differences.

    The members' mean varies less than held-out predictions do, so new rows may all fall in a few bands.
    """
    floor = max(0.01 * errors.mean(), 1e-300)
    sizes = np.array([max(np.average(errors[band], weights=weights[band]), floor) for band in bands])
    deviations = (weights[b] / weights[b].sum() * (errors[b] / size - 1) for b, size in zip(bands, sizes, strict=True))
    logs, chance = np.log(sizes), np.mean([each @ each for each in deviations])
    trust = 1 - chance / logs.var() if logs.var() > chance else 0
    return np.asarray(np.exp(logs.mean() + trust * (logs - logs.mean())))


def _pinball(output: Any, target: Any) -> Any:
    """The sum over LEVELS. A quantile past a bound is clipped to it, so it does not miss a target that lies there."""
    median, *logs = (output[part :: len(LEVELS)] for part in range(len(LEVELS)))
    error, can_be_under, can_be_over = (target[part::3] for part in range(3))
    a, b, c, d = map(gap, logs)
    misses = [error - median - offset for offset in (-a - b, -b, 0, c, c + d)]
    return sum(
        miss * ops.where(miss > 0, level * can_be_under, (level - 1) * can_be_over)
        for miss, level in zip(misses, LEVELS, strict=True)
    )


_PINBALL = losses.get(_pinball)


def _cross_fitted(
    encoding: Encoding | None, inputs: Array, targets: Array, weights: Floats, folds: Indices,
    random: np.random.Generator,
) -> tuple[tuple[Network, ...], Floats]:  # fmt: skip
    """A network for each fold, and each row's outputs from the one that never saw it.

    They start at the quantiles of all the errors together, and are kept at the round that is best over all folds.
    """
    quantiles = np.quantile(targets[:, ::3], LEVELS, axis=0)
    start = np.vstack([quantiles[2], np.log(np.maximum(np.diff(quantiles, axis=0), 0.02))]).T.ravel()
    inputs, targets = inputs.astype(np.float32), targets.astype(np.float32)
    seeds = random.integers(2**31, size=_FOLDS).tolist()
    networks = [_network(encoding, inputs.shape[1], start, seed) for seed in seeds]
    runs = [_train(networks[k], inputs, targets, weights, folds == k, seeds[k]) for k in range(_FOLDS)]
    best = int(np.sum([curve for curve, _ in runs], axis=0).argmin())
    outputs = np.empty((len(inputs), len(start)))
    for fold, (network, (_, parameters)) in enumerate(zip(networks, runs, strict=True)):
        network.set_flat_parameters(parameters[best])
        outputs[folds == fold] = network.predict(inputs[folds == fold], n_threads=1)
    return tuple(networks), _sharpened(networks, outputs, targets, weights)


def _sharpened(networks: Sequence[Network], outputs: Floats, targets: Array, weights: Floats) -> Floats:
    """Scale the networks' log gaps about their mean, by the factor that suits the held-out `outputs`. Return those.

    Weight decay and early stopping draw all rows' spreads together, so the noisiest rows would be covered too seldom.
    """
    center, is_gap = outputs.mean(axis=0), np.arange(outputs.shape[1]) % len(LEVELS) > 0
    deviations, wanted = (outputs - center).T.copy(), targets.T.copy()
    factors = min(
        (np.where(is_gap, factor, 1) for factor in _SHARPENINGS),
        key=lambda each: _pinball(center[:, None] + each[:, None] * deviations, wanted).sum(axis=0) @ weights,
    )
    for network in networks:
        network.weights[-1][...] *= factors
        network.biases[-1] = center + factors * (network.biases[-1] - center)
    return np.asarray(center + factors * deviations.T)


def _network(encoding: Encoding | None, width: int, start: Floats, seed: int) -> Network:
    def options(fan_in: int) -> dict[str, Any]:
        return {"rate": Factors(fan_in**-0.5, 0.1, 10), "decay": Factors(0.1 * fan_in**0.5, 0, 0.1)}

    sizes, ordered = (encoding.sizes, encoding.ordered) if encoding else ([], [])
    fan_in = width - len(sizes) + sum(sizes)
    first = Lookup(_UNITS, "relu", sizes=sizes, ordered=ordered, scaled=True, **options(fan_in))
    network = Network(width, [first, Dense(len(start), **options(_UNITS))], seed=seed)
    network.weights[-1][...] = 0
    network.biases[-1] = start
    return network


def _train(
    network: Network, inputs: Array, targets: Array, weights: Floats, is_held: Array, seed: int
) -> tuple[list[float], list[Array]]:
    """The held-out loss and the parameters, at the start and after each round."""
    curve, parameters, train, random = [], [], np.flatnonzero(~is_held), np.random.default_rng(seed)
    held, wanted, held_weights = inputs[is_held], targets[is_held].T.copy(), weights[is_held]

    def record(model: Network) -> None:
        curve.append(float(_pinball(model.predict(held, n_threads=1).T.copy(), wanted).sum(axis=0) @ held_weights))
        parameters.append(model.flat_parameters())

    record(network)
    batch = min(len(inputs), int(np.clip(len(inputs) // 32, 16, 128)))
    length = min(batch * _MOST_STEPS_PER_ROUND, 2 * len(train))
    optimizer, schedule = Adam(0.1, 0.9, 0.95, weight_decay=1.0), Cosine(_ROUNDS, 1)
    Trainer(network, _PINBALL, optimizer, batch, seed=seed, schedule=schedule, average=0.98, n_threads=1).fit(
        inputs, targets, _ROUNDS, sample_weight=weights if np.ptp(weights) else None,
        order=lambda _: np.resize(random.permutation(train), length), callbacks=lambda trainer: record(trainer.model),
    )  # fmt: skip
    return curve, parameters


def _positions(errors: Floats, gaps: Floats) -> Floats:
    """Where each error, measured from its row's median, lies among the row's quantiles."""
    inner, outer = np.where(errors < 0, gaps[[1, 0]], gaps[[2, 3]])
    size = np.abs(errors)
    return np.sign(errors) * np.where(size < inner, size / inner, 1 + (size - inner) / outer)  # type: ignore[no-any-return]


def _uncensored(positions: Floats, is_low: Array, is_high: Array, random: np.random.Generator) -> Floats:
    """A target at a bound stands for any position past it. It gets one at random, in the nominal distribution."""
    at, logits = [-1e7, -2, -1, 0, 1, 2, 1e7], np.r_[-2e7, logit(np.array(LEVELS)), 2e7]
    sign, is_bound = np.where(is_high, -1, 1), is_low | is_high
    log_level = np.log(random.random(len(positions))) - np.logaddexp(0, -np.interp(sign * positions, at, logits))
    drawn = np.interp(log_level - np.log(-np.expm1(log_level)), logits, at)
    return np.where(is_bound, sign * drawn, positions)


def _calibrated(positions: Floats, weights: Floats) -> tuple[float, ...]:
    """The positions at the _KEPT levels. A new row is equally likely to fall in any gap that the known ones leave."""
    order = np.argsort(positions)
    reached = (np.cumsum(weights[order]) + (weights.mean() - weights[order]) / 2) / (weights.sum() + weights.mean())
    logits, wanted = logit(reached), logit(_KEPT)
    # Past the farthest rows the tails are exponential, as they nominally are.
    beyond = (wanted - np.clip(wanted, logits[0], logits[-1])) / (logit(LEVELS[-1]) - logit(LEVELS[-2]))
    return _rounded(np.interp(wanted, logits, positions[order]) + beyond)


def _with_coverages(calibration: Calibration, parts: Sequence[Floats], actual: Floats, weights: Floats) -> Calibration:
    if not (calibration.is_whole or ((actual <= calibration.low) | (actual >= calibration.high)).any()):
        return calibration
    levels = _KEPT[_KEPT >= 0.5]
    lower, upper = (
        quantile(np.floor, *(p[:, None] for p in parts), *calibration.tables(x)) for x in (1 - levels, levels)
    )
    held = weights @ ((lower <= actual[:, None]) & (actual[:, None] <= upper)) / (weights.sum() + weights.mean())
    coverages, firsts = np.unique(np.r_[0, held.round(3).clip(0, 0.999), 1], return_index=True)
    widths = np.r_[0, 2 * levels - 1, 1][firsts]
    return replace(calibration, coverages=tuple(coverages.tolist()), widths=tuple(widths.round(6).tolist()))


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values)
