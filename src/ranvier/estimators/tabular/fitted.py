"""What `fit` leaves behind. This imports neither scikit-learn nor SciPy, which would delay `ranvier predict`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.backends.inference import CompiledGraph
from ranvier.data.encoding import Encoding, row_of_values, run_on_columns
from ranvier.data.reading import Column, Reading
from ranvier.data.remarks import Remarks, shown
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.tabular.head import Head
from ranvier.estimators.tabular.ranges import PARTS, Ranges
from ranvier.estimators.tabular.rewrites import for_prediction
from ranvier.ir.building import concatenate, constant, formula_of, take
from ranvier.ir.graph import DOUBLE, SINGLE, DType, Input, Node
from ranvier.nn.losses import Loss, SquaredError
from ranvier.nn.network import Network

Split = Literal["folds", "groups", "time", "validation", "queries", "nothing"]


@dataclass(frozen=True)
class LearningCurve:
    """One member's training loss and validation score at each of `epochs`, and the epoch that was kept."""

    epochs: tuple[float, ...]
    training: tuple[float, ...]
    validation: tuple[float, ...]
    kept_epoch: float


@dataclass(frozen=True, eq=False)
class HeldOut(Immutable):
    """Out-of-fold predictions. With the errors they would give the targets away, so no file holds them."""

    values: Floats
    #: For each of the user's rows, its place in `values` or -1.
    places: Indices

    @cached_property
    def by_row(self) -> Floats:
        predictions = np.full((len(self.places), *self.values.shape[1:]), np.nan)
        predictions[self.places >= 0] = self.values[self.places[self.places >= 0]]
        predictions.flags.writeable = False
        return predictions


@dataclass(frozen=True, eq=False)
class FitReport(Immutable):
    """What training found out. Prediction needs none of it."""

    split: Split
    scores: dict[str, float]
    curves: tuple[LearningCurve, ...]
    importances: Floats
    n_copies: int = 0
    was_interrupted: bool = False
    held_out: HeldOut | None = field(default=None, metadata={"stored": False})


@dataclass(frozen=True, eq=False)
class Bag(Immutable):
    """Networks of one kind, which read one encoding. Their mean output, times `weight`, is added to the raw scores."""

    encoding: Encoding
    networks: tuple[Network, ...]
    weight: float = 1.0

    def __post_init__(self) -> None:
        firsts = [network.architecture.model.leaves[0] for network in self.networks]
        shapes = {(first.input.width, getattr(first.layer, "sizes", ())) for first in firsts}
        if shapes != {(len(self.encoding.inputs), tuple(self.encoding.sizes))}:
            raise ValueError("The networks do not fit the columns.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Immutable):
    """A table is read, the bags' weighted outputs add up to raw scores, and the head makes those a prediction.

    All that follows the reading is one graph, and runs as one native call. Nothing changes any part.
    """

    reading: Reading
    bags: tuple[Bag, ...]
    head: Head
    #: Their names, and the user's markers of missing ones.
    targets: tuple[Column, ...] = ()
    report: FitReport | None = None
    #: Made-up rows that stand for the training rows in explanations, as `Reading.read` would give them.
    background: Floats | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if {network.n_outputs for network in self.networks} != {len(self.head.scale)}:
            raise ValueError("The networks do not fit the outputs.")
        if self.background is not None and (self.background.shape[:-1], self.background.dtype) != (
            (self.reading.n_values,),
            DOUBLE,
        ):
            raise ValueError("The background does not fit the columns.")
        widths, is_sparse = {at: self.reading.columns[at].width for at in self.reading.used}, self.reading.sparse
        for encoding in (bag.encoding for bag in self.bags):
            is_whole = not is_sparse or (encoding == self.encoding and list(encoding.inputs_of) == list(widths))
            is_read = all(width <= widths.get(column, 0) for column, width in encoding.widths.items())
            if not (is_read and encoding.sparse == is_sparse and is_whole):
                raise ValueError(f"An encoding reads a column that it does not have, of {len(self.reading.columns)}.")

    @property
    def networks(self) -> tuple[Network, ...]:
        return tuple(network for bag in self.bags for network in bag.networks)

    @property
    def encoding(self) -> Encoding:
        """That of the first bag, which reads every used column."""
        return self.bags[0].encoding

    def raw_scores(self, row: Node, places: Mapping[int, int] | None = None, dtype: DType = SINGLE) -> Node:
        """The graph from a float64 row of read values to float64 raw scores. The layers compute in `dtype`.

        By default the row is as `Reading.read` gives it. Otherwise `places` says where each column lies.
        """
        where = self.reading.value_places if places is None else places
        return self._blended(lambda encoding: encoding.graph(row, where, dtype))

    def graph(self, row: Node, places: Mapping[int, int] | None = None, dtype: DType = SINGLE) -> Node:
        """The same, on to the head's values."""
        return self.head.graph(self.raw_scores(row, places, dtype))

    def values(
        self, X: Any, n_threads: int | None = None, owner: str = "the model", remarks: Remarks | None = None
    ) -> Floats:
        """The head's values for a table, with shape (rows, outputs)."""
        return self.values_of(self.reading.read(X, owner, remarks), n_threads)

    def values_of(self, read: Any, n_threads: int | None = None) -> Floats:
        """The same for what the reading gave."""
        return self.run(self._program, read, n_threads)

    def compiled(self, finish: Callable[[Node], Node]) -> CompiledGraph:
        """A program for `run`, which computes some function of the raw scores."""
        if not self.reading.sparse:
            return self._on_rows(lambda row: finish(self.raw_scores(row)))
        # A sparse matrix stays sparse only if its entries are scaled before the graph.
        inputs = Input((), len(self.encoding.inputs), SINGLE, "inputs")
        return CompiledGraph(inputs, [for_prediction(finish(self._blended(lambda _: inputs)))])

    def run(self, program: CompiledGraph, read: Any, n_threads: int | None = None) -> Floats:
        """The output of a `compiled` program for what the reading gave."""
        if not self.reading.sparse:
            return run_on_columns(program, read, n_threads)  # type: ignore[no-any-return]
        empty = np.empty((0, program.outputs[0].width))
        return program(self.encoding.apply(read), n_threads) if read.shape[0] else empty

    @cached_property
    def explainers(self) -> dict[object, Any]:
        """The one that was last set up for this model, by its settings."""
        return {}

    def _on_rows(self, graph: Callable[[Node], Node]) -> CompiledGraph:
        return CompiledGraph(row := row_of_values(self.reading.n_values), [for_prediction(graph(row))])

    def _blended(self, encode: Callable[[Encoding], Node]) -> Node:
        inputs = {encoding: encode(encoding) for encoding in dict.fromkeys(bag.encoding for bag in self.bags)}
        total: Node = constant(np.zeros(len(self.head.scale)), DOUBLE)
        for bag in self.bags:
            share = constant(bag.weight / len(bag.networks), DOUBLE)
            for network in bag.networks:
                total = formula_of(
                    lambda sum_, w, x: sum_ + w * x, total, share, network.as_graph(inputs[bag.encoding])
                )
        return total

    @cached_property
    def _program(self) -> CompiledGraph:
        return self.compiled(self.head.graph)


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedClassifier(Fitted):
    classes: Array
    #: The predicted class is the one with the greatest probability times this weight.
    decision_weights: Floats
    positive_index: int

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.head.scale)
        if not self.classes.shape == self.decision_weights.shape == (count,) or not 0 <= self.positive_index < count:
            raise ValueError("The classes do not fit the outputs.")

    @property
    def threshold(self) -> float | None:
        weights = self.decision_weights
        return float(weights[1 - self.positive_index] / weights.sum()) if len(weights) == 2 else None

    def with_threshold(self, threshold: float) -> Self:
        """The same model, but predicting the positive one of its two classes above this probability."""
        return replace(self, decision_weights=np.where(np.arange(2) == self.positive_index, 1 - threshold, threshold))

    def decide(self, probabilities: Floats) -> Indices:
        chosen: Indices = np.argmax(probabilities * self.decision_weights, axis=1)
        return chosen


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedRegressor(Fitted):
    ranges: Ranges
    #: The shape of one row's prediction: () if y was a vector.
    target_shape: tuple[int, ...]
    loss: Loss = field(default_factory=SquaredError)
    #: The column that no network reads, and that the head's values are multiplied by.
    exposure: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count, read = len(self.head.scale), self.ranges.columns | {self.exposure} - {None}
        if len(self.ranges.calibrations) != count or self.target_shape not in ((count,), ())[: 1 + (count == 1)]:
            raise ValueError("The targets do not fit the outputs.")
        if not read <= set(() if self.reading.sparse else self.reading.used):
            raise ValueError("The intervals or the exposure read a column that the model does not have.")

    def graph(self, row: Node, places: Mapping[int, int] | None = None, dtype: DType = SINGLE) -> Node:
        values, where = super().graph(row, places, dtype), places or self.reading.value_places
        if self.exposure is None:
            return values
        return formula_of(lambda rate, exposure: rate * exposure, values, take(row, [where[self.exposure]]))

    def distribution(self, row: Node, places: Mapping[int, int] | None = None, dtype: DType = SINGLE) -> list[Node]:
        """The graph on to the parts that `ranges` makes quantiles of."""
        where = places or self.reading.value_places
        return self.ranges.distribution(self.graph(row, where, dtype), row, where, dtype)

    def values_of(self, read: Any, n_threads: int | None = None) -> Floats:
        self.exposures(read)
        return super().values_of(read, n_threads)

    def exposures(self, read: Any) -> Floats | None:
        if self.exposure is None:
            return None
        values: Floats = read[self.reading.value_places[self.exposure]]
        check_exposures(values, self.reading.names[self.exposure])
        return values

    def quantiles_of(self, read: Any, levels: Sequence[float], n_threads: int | None = None) -> Floats:
        """For what the reading gave, an array of shape (rows, outputs, levels)."""
        return self._quantiles(read, [np.array(levels)] * len(self.head.scale), n_threads)

    def intervals_of(self, read: Any, coverage: float, n_threads: int | None = None) -> Floats:
        """Likewise, with a last axis for the lower and the upper bound."""
        return self._quantiles(read, [each.interval(coverage) for each in self.ranges.calibrations], n_threads)

    def intervals_around(self, predicted: Floats, read: Any, coverages: Sequence[float]) -> list[Floats]:
        """`intervals_of` for each coverage, but around other predictions, such as held-out ones."""
        columns = [] if self.reading.sparse else list(read)
        row = row_of_values(len(columns) + predicted.shape[1])
        nodes = self.ranges.distribution(
            take(row, range(len(columns), row.width)), row, self.reading.value_places, SINGLE
        )
        parts = np.hsplit(
            run_on_columns(CompiledGraph(row, [concatenate(nodes)]), [*columns, *predicted.T], None), PARTS
        )
        return [
            self.ranges.quantiles(parts, [each.interval(share) for each in self.ranges.calibrations])
            for share in coverages
        ]

    def _quantiles(self, read: Any, levels: list[Floats], n_threads: int | None) -> Floats:
        self.exposures(read)
        parts = self.run(self._distribution_program, read, n_threads)
        return self.ranges.quantiles(np.hsplit(parts, PARTS), levels)

    @cached_property
    def _program(self) -> CompiledGraph:
        if self.exposure is None:
            return self.compiled(self.head.graph)
        return self._on_rows(self.graph)

    @cached_property
    def _distribution_program(self) -> CompiledGraph:
        if self.reading.sparse:  # its ranges read no column
            return self.compiled(
                lambda raw: concatenate(self.ranges.distribution(self.head.graph(raw), raw, {}, SINGLE))
            )
        return self._on_rows(lambda row: concatenate(self.distribution(row)))


def check_exposures(values: Floats, name: str) -> None:
    if count := np.count_nonzero(~(np.isfinite(values) & (values >= 0))):
        raise ValueError(
            f"The exposure {shown(name)} is missing, negative or infinite in {count:,} rows. "
            "Give each row its exposure, or 1 for a rate."
        )
