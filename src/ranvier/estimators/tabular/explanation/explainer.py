"""From a fitted model and a background to Shapley values that sum to its predictions."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ranvier.arguments import check_count, look_up
from ranvier.arrays import Array, Floats
from ranvier.backends.inference import CompiledGraph
from ranvier.data.encoding import Encoding, row_of_values, run_on_columns
from ranvier.estimators.tabular.explanation.members import Embedder, ExplainedMember
from ranvier.estimators.tabular.explanation.result import Explanation, cells_of
from ranvier.estimators.tabular.explanation.sampling import Gradients, Linear, Permutations
from ranvier.estimators.tabular.fitted import Fitted, FittedClassifier, FittedRegressor
from ranvier.machine import thread_limit
from ranvier.training.blas import one_thread

MOST_VALUES, MOST_SAMPLES, MOST_BACKGROUND_ROWS = 1 << 27, 4096, 1024
#: Each method, and the number of samples that the members share by default.
_METHODS: dict[str, tuple[Any, int]] = {"permutation": (Permutations, 256), "gradient": (Gradients, 96)}
_MOST_PERMUTED_COLUMNS, _FEWEST_SAMPLES = 10, 4
#: A block of rows has about this many values in its embeddings, and in its mixes.
_BLOCK = 1 << 19
#: A Gauss-Legendre rule, for integrals from 0 to 1.
_NODES = 8


class Explainer:
    """`background` is as the reading gives it, and by default the model's own summary of its training rows."""

    def __init__(self, fitted: Fitted, background: Any = None, method: str = "auto", n_samples: int | None = None):
        self._fitted, reading, head = fitted, fitted.reading, fitted.head
        self._background = _background(fitted, background)
        self._players = {column: place for place, column in enumerate(reading.used)}
        self._exposure: Any = fitted.exposure if isinstance(fitted, FittedRegressor) else None
        automatic = _METHODS["permutation" if len(self._players) <= _MOST_PERMUTED_COLUMNS else "gradient"]
        sampler, usual = look_up("method", method, {"auto": automatic} | _METHODS)
        count = usual if n_samples is None else check_count("n_samples", n_samples)
        if count > MOST_SAMPLES:
            raise ValueError(f"n_samples is {count:,}; the limit is {MOST_SAMPLES:,}.")
        self._contrast, self._names = _outputs(fitted)
        directions = np.array(head.scale)[:, None] * self._contrast
        encodings = dict.fromkeys(bag.encoding for bag in fitted.bags)
        self._encoders = {Embedder(each, self._players): self._encoder(each) for each in encodings}
        embedders, members, weights = dict(zip(encodings, self._encoders, strict=True)), [], []
        for bag in fitted.bags:
            for network in bag.networks * (bag.weight > 0):
                weights.append(bag.weight / len(bag.networks))
                members.append(ExplainedMember(network, embedders[bag.encoding], directions * weights[-1]))
        shares, random = self._shares(self._background), np.random.default_rng(0)
        demands = np.array(weights) * [not member.is_linear for member in members]
        self._samplers = []
        for member, rows in zip(members, _dealt(demands, count, _length(self._background)), strict=True):
            usual_rows = member.embeddings(shares[member.embedder], len(self._players))
            self._samplers.append(
                Linear(member, usual_rows) if member.is_linear else sampler(member, usual_rows, rows, random)
            )

    def __call__(self, read: Any, n_threads: int | None = None) -> Explanation:
        """Explain what the reading gave."""
        fitted, rows, outputs = self._fitted, _length(read), self._contrast.shape[1]
        columns = len(fitted.reading.columns)
        if rows * columns * outputs > MOST_VALUES:
            raise ValueError(
                f"{rows:,} rows, {columns:,} columns and {outputs:,} outputs make more than {MOST_VALUES:,} values. "
                "Explain fewer rows at a time."
            )
        scores, values = self._scores(read, n_threads), np.zeros((rows, columns, outputs))
        with one_thread():
            own = self._of_linear_scores(read, n_threads)
            if fitted.head.exp:
                own = self._of_product(read, own, n_threads)
            elif self._exposure is not None:
                own = self._of_total(read, own, n_threads)
        values[:, fitted.reading.used] = _summing_to(own, scores - self._base)
        bases = np.tile(self._base, (rows, 1))
        if outputs == 1 and getattr(fitted, "target_shape", ()) == ():
            values, bases = values[..., 0], bases[:, 0]
        (data, labels), kinds = cells_of(fitted.reading, read), [column.kind for column in fitted.reading.columns]
        return Explanation(values, bases, data, labels, list(fitted.reading.names), self._names, kinds)

    def _scores(self, read: Any, n_threads: int | None) -> Floats:
        """What is explained."""
        if self._fitted.head.softmax:
            return self._linear_scores(read, n_threads)
        return self._fitted.values_of(read, n_threads)

    def _linear_scores(self, read: Any, n_threads: int | None) -> Floats:
        head = self._fitted.head
        scores: Floats = (self._fitted.run(self._raw, read, n_threads) * head.scale + head.shift) @ self._contrast
        return scores

    def _of_linear_scores(self, read: Any, n_threads: int | None) -> Floats:
        count, rows = len(self._players), _length(read)
        values = np.zeros((rows, count, self._contrast.shape[1]))
        step = 1 + _BLOCK // max(max(count, each.n_mixes) * each.member.width for each in self._samplers)

        def explain_block(start: int) -> None:
            block = slice(start, start + step)
            shares = self._shares(read[block] if sparse.issparse(read) else [column[block] for column in read])
            for sampler in self._samplers:
                values[block] += sampler(sampler.member.embeddings(shares[sampler.member.embedder], count))

        with ThreadPoolExecutor(thread_limit(n_threads)) as pool:
            list(pool.map(explain_block, range(0, rows, step)))
        return values

    def _of_product(self, read: Any, logs: Floats, n_threads: int | None) -> Floats:
        """Under a log link, the Shapley values of a product of independent factors, one for each column."""
        factors, (means, level) = self._factors(read, logs, n_threads), self._usual_factors
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        values = np.zeros(factors.shape)
        for share, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            mixed = share * factors + (1 - share) * means
            values += weight * mixed.prod(axis=1, keepdims=True) / mixed
        scaled: Floats = level * (factors - means) * values
        return scaled

    def _factors(self, read: Any, logs: Floats, n_threads: int | None) -> Floats:
        factors: Floats = np.exp(_summing_to(logs, self._linear_scores(read, n_threads) - self._linear_base))
        if self._exposure is not None:
            factors[:, self._players[self._exposure]] = self._exposures(read)
        return factors

    def _of_total(self, read: Any, of_rate: Floats, n_threads: int | None) -> Floats:
        """The Shapley values of a rate times the exposure, which joins before each other column in half the orders."""
        rates, exposures = self._linear_scores(read, n_threads), self._exposures(read)
        usual = self._exposures(self._background).mean()
        values: Floats = _summing_to(of_rate, rates - self._linear_base) * (exposures[:, None] + usual) / 2
        values[:, self._players[self._exposure]] = (exposures - usual) * (rates + self._linear_base) / 2
        return values

    def _exposures(self, read: Any) -> Floats:
        return np.asarray(read[self._fitted.reading.value_places[self._exposure]])[:, None]

    @cached_property
    def _usual_factors(self) -> tuple[Floats, Floats]:
        """Each column's mean factor in the background, and what their product must be multiplied by."""
        factors = self._factors(self._background, self._of_linear_scores(self._background, None), None)
        means = np.maximum(factors.mean(axis=0), np.finfo(float).tiny)
        return means, np.exp(self._linear_base)

    @cached_property
    def _base(self) -> Floats:
        return np.asarray(self._scores(self._background, 1).mean(axis=0))

    @cached_property
    def _linear_base(self) -> Floats:
        return np.asarray(self._linear_scores(self._background, 1).mean(axis=0))

    @cached_property
    def _raw(self) -> CompiledGraph:
        return self._fitted.compiled(lambda raw: raw)

    def _encoder(self, encoding: Encoding) -> Any:
        reading = self._fitted.reading
        if reading.sparse:
            return encoding.apply
        program = CompiledGraph(row := row_of_values(reading.n_values), [encoding.graph(row, reading.value_places)])
        return lambda read: run_on_columns(program, read, 1)

    def _shares(self, read: Any) -> dict[Embedder, Any]:
        return {embedder: embedder.shares(encode(read)) for embedder, encode in self._encoders.items()}


def explainer_of(fitted: Fitted, method: str = "auto", n_samples: int | None = None) -> Explainer:
    """One for the model's own background, which is set up once."""
    key = repr((method, n_samples))
    explainer: Explainer = fitted.explainers.get(key) or Explainer(fitted, None, method, n_samples)
    fitted.explainers.clear()
    fitted.explainers[key] = explainer
    return explainer


def _length(read: Any) -> int:
    return int(read.shape[0]) if sparse.issparse(read) else len(read[0])


def _background(fitted: Fitted, given: Any) -> Any:
    if given is None:
        if fitted.background is None:
            raise ValueError(
                "This model is from a release that kept no summary of the training rows, which an explanation needs. "
                "Train it again, or in Python pass some typical rows as background=."
            )
        return sparse.csr_array(fitted.background.T) if fitted.reading.sparse else fitted.background
    if not 0 < _length(given) <= MOST_BACKGROUND_ROWS:
        raise ValueError(f"background has {_length(given):,} rows. Give from 1 to {MOST_BACKGROUND_ROWS:,}.")
    return given


def _outputs(fitted: Fitted) -> tuple[Floats, list[str]]:
    """The matrix that takes the head's linear scores to those that are explained, and their names."""
    count = len(fitted.head.scale)
    if not isinstance(fitted, FittedClassifier):
        names = [column.name for column in fitted.targets]
        return np.eye(count), names if len(names) == count else [f"y{place}" for place in range(count)]
    names = [f"log odds of {label}" for label in fitted.classes.tolist()]
    if count == 2:
        return np.where(np.arange(2)[:, None] == fitted.positive_index, 1.0, -1.0), [names[fitted.positive_index]]
    return np.eye(count) - 1 / count, names


def _dealt(demands: Floats, count: int, rows: int) -> list[Array]:
    """For each member, some of the background's rows, such that both they and all together are evenly spread."""
    counts = np.maximum(np.round(count * demands / (demands.sum() or 1)), _FEWEST_SAMPLES).astype(int) * (demands > 0)
    quantiles = np.concatenate([(np.arange(each) + 0.5) / max(each, 1) for each in counts])
    places = quantiles.argsort(kind="stable").argsort() * rows // max(len(quantiles), 1)
    return np.split(places, np.cumsum(counts)[:-1])


def _summing_to(values: Floats, totals: Floats) -> Floats:
    """Share out what sampling and clipping left over, by size, so that a column without effect keeps its zero."""
    sizes = abs(values) + 1e-30
    shared: Floats = values + (totals - values.sum(axis=1))[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
    return shared
