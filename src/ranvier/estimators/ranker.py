"""`TabularRanker`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ranvier.arguments import look_up
from ranvier.arrays import Array, Floats, Indices
from ranvier.data.cells import as_text
from ranvier.data.copies import copied_sets
from ranvier.data.encoding import Binning
from ranvier.data.reading import Column
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table
from ranvier.data.targets import refuse_no_data_codes
from ranvier.estimators.arguments import generator
from ranvier.estimators.tabular.base import EnsembleModel
from ranvier.estimators.tabular.ensemble import Ensemble, candidates
from ranvier.estimators.tabular.fitted import FitReport, Fitted, HeldOut, Split
from ranvier.estimators.tabular.head import Head
from ranvier.estimators.tabular.labelled import read_quantities, target_array, target_names
from ranvier.estimators.tabular.learner import Progress
from ranvier.estimators.tabular.member import Task
from ranvier.estimators.tabular.recipe import Recipe, choose_recipe
from ranvier.estimators.tabular.splits import Fold, dealt_folds, without_copies
from ranvier.labels import require_same_order
from ranvier.metrics import Empty, Gain, Judgements, Queries
from ranvier.nn.ranking import LambdaRank, Listwise, RankingLoss, RankNet
from ranvier.training.queries import NO_USABLE_PAIR

# Graded labels are noisy, and a table of them repays less training than one of classes or quantities.
_DEFAULT = Recipe(
    Binning(gain=5.0, holidays=True), (64, 64), dropout=0.1, rivals=("additive",), rounds=10, epochs=10,
    fewest_steps=300, average=0.99,
)  # fmt: skip
_RECIPES = {
    "fast": replace(
        _DEFAULT, dropout=0.0, rivals=(), members=4, folds=4, rounds=8, epochs=8, fewest_steps=200, average=0.98
    ),
    "default": _DEFAULT,
    "best": replace(
        _DEFAULT,
        hidden=(128, 128, 128),
        rivals=("smooth", "additive"),
        members=16,
        rounds=24,
        epochs=24,
        fewest_steps=600,
    ),
}
_QUERIES_PER_BATCH = 8


class TabularRanker(EnsembleModel):
    """Scores that put each query's rows in order, from a raw table, with no preprocessing and no tuning.

    The parameters that are not listed here are those of `TabularRegressor`.

    Parameters
    ----------
    loss : {"lambdarank", "ranknet", "listwise"}, default="lambdarank"
    k : int or None, default=10
        The top positions that NDCG counts, in the loss, in stopping and in ``score``. None is all of them.
    gain : {"exponential", "linear"}, default="exponential"
        NDCG's gain in the same three places: 2^label − 1, or the label.
    empty : {"skip", "zero", "one"}, default="skip"
        In scores, a query with nothing relevant is left out, or counts as 0 or 1.

    Attributes
    ----------
    columns_ : tuple
        How each column is read: its ``name``, its ``kind`` and the ``reason``.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the NDCG lost when it is shuffled in held-out queries.
    split_ : {"queries", "validation", "nothing"}
        What was held out: nothing if only one query was usable.
    oof_prediction_ : ndarray of shape (rows,)
        Each row's score from members that never saw its query, and NaN if there are none. With ``validation``, the
        rows are that set's. A model file does not keep it.
    oof_scores_ : dict
        "ndcg", "map", "mrr" and "pairwise_accuracy" of those scores.
    learning_curves_ : list
        Each member's training loss, and 1 − NDCG on its held-out queries.

    Examples
    --------
    >>> import numpy as np
    >>> import ranvier as rv
    >>> X, qid = np.random.default_rng(0).random((300, 2)), np.arange(300) // 10
    >>> y = (X.sum(axis=1) > 1.2).astype(int)
    >>> rv.TabularRanker("fast", random_state=0).fit(X, y, qid).oof_scores_["ndcg"] > 0.9
    True
    """

    __metadata_request__fit = {"qid": True}  # noqa: RUF012
    __metadata_request__score = {"qid": True}  # noqa: RUF012

    def __init__(
        self,
        quality: str = "default",
        *,
        loss: str = "lambdarank",
        k: int | None = 10,
        gain: Gain = "exponential",
        empty: Empty = "skip",
        time_limit: float | None = None,
        categorical: Any = None,
        column_types: Any = None,
        missing_values: Any = None,
        hidden_layer_sizes: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__(
            quality, time_limit=time_limit, categorical=categorical, column_types=column_types,
            missing_values=missing_values, hidden_layer_sizes=hidden_layer_sizes, random_state=random_state,
            n_jobs=n_jobs, n_threads=n_threads,
        )  # fmt: skip
        self.loss, self.k, self.gain, self.empty = loss, k, gain, empty

    def fit(
        self,
        X: Any,
        y: Any,
        qid: Any = None,
        sample_weight: Any = None,
        *,
        validation: tuple[Any, ...] | None = None,
        qid_val: Any = None,
        progress: Progress | None = None,
    ) -> Self:
        """Train the ensemble, holding whole queries out. After Ctrl-C the model holds the best weights so far.

        Parameters
        ----------
        X : table of shape (rows, columns)
        y : array-like of shape (rows,)
            Labels of 0 or more. Higher is better, and 0 is not relevant.
        qid : array-like of shape (rows,) or str
            Each row's query id, of any type and in any order; or the name of X's column of them.
        sample_weight : array-like or dict, optional
            One for each query, one for each row, or a mapping from query id.
        validation : tuple, optional
            ``(X, y)`` or ``(X, y, sample_weight)``, in place of folds of the training queries.
        qid_val : array-like, optional
            The validation set's query ids. By default the column that ``qid`` names.
        progress : bool or callable, optional
            Called now and then with the share of training that is done.

        Returns
        -------
        self

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"query": list("aaabbb"), "match": [0.1, 0.9, 0.5, 0.8, 0.2, 0.3]}, [0, 2, 1, 1, 0, 0]
        >>> ranker = rv.TabularRanker("fast", random_state=0).fit(X, y, qid="query")
        >>> ranker.split_
        'queries'
        """
        deadline, random, loss = self._deadline(), generator(self.random_state), self._loss()
        recipe = choose_recipe(self.quality, self.hidden_layer_sizes, _RECIPES)
        # Positions in the hints are those of X, which may still hold the query ids.
        hints = self._hints(Table.of(X), names := target_names(y)[:1])
        target = Column(names[0], "number", markers=hints.markers_of(names[0]))
        sets = [self._judged(X, y, qid, sample_weight, target)]
        if validation is not None or qid_val is not None:
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise ValueError("validation must be (X, y) or (X, y, sample_weight), with its ids as qid_val.")
            ids = qid if qid_val is None and isinstance(qid, str) else qid_val
            weights = validation[2] if len(validation) == 3 else None
            sets.append(self._judged(validation[0], validation[1], ids, weights, target, is_validation=True))
        for each in sets:
            refuse_no_data_codes(target, each.judgements.labels)
        usable = [each.usable() for each in sets]
        own, whole = usable[0].judgements, _joined([each.judgements for each in usable])
        rows_per_query = len(own.labels) / len(own.queries)
        recipe = recipe.for_rows(len(own.labels))
        recipe = replace(recipe, batch_size=_batch_rows(recipe, own.queries))
        read = self._read(usable[0].table, hints, *(each.table for each in usable[1:]))
        inputs = read.encoded(recipe.binning)[1]
        split, folds, n_copies = _split(whole.queries, len(own.queries), inputs, recipe, random)
        scorer = partial(_scorer, whole, self.k, self.gain)
        options = {"qid": whole.queries, "sample_weight": whole.weights}
        task = Task(loss, whole.labels, np.zeros(1), scorer, options, rows_per_query)
        read = read.with_effects(task, whole.queries.codes, None, random, deadline)
        ensemble = Ensemble(candidates(read, recipe, task), task, folds)

        def finish(report: FitReport, n_threads: int) -> tuple[Fitted, float]:
            head, judged, targets = Head((1.0,), (0.0,)), sets[-1], (target,)
            fitted = Fitted(reading=read.reading, bags=ensemble.bags, head=head, targets=targets)
            held, scores, skill = np.full(len(judged.table), np.nan), dict[str, float](), np.nan
            if split != "nothing":
                rows, outputs = ensemble.held_outputs()
                # `rows` lie among those of all usable queries, of which this set's come last.
                is_usable = judged.is_usable
                held[np.flatnonzero(is_usable)[rows - len(whole.labels)]] = outputs[:, 0]
                # No member saw the other queries either. Taking the same share of them keeps the mean fair.
                queries = judged.judgements.queries
                is_drawn = (random.random(len(queries)) < len(rows) / is_usable.sum())[queries.codes]
                if len(others := np.flatnonzero(is_drawn & ~is_usable)):
                    held[others] = fitted.values(judged.table.take(others), n_threads, remarks=Remarks())[:, 0]
                scores, skill = self._scores(judged.judgements, held)
            held_out = HeldOut(held, judged.places)
            return replace(fitted, report=replace(report, scores=scores, n_copies=n_copies, held_out=held_out)), skill

        self._train(ensemble, split, random, deadline, progress, finish, sets[0].table, None)
        return self

    def predict(self, X: Any) -> Floats:
        """Give a score for each row, with shape (rows,). Within a query, higher is better.

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"query": list("aaabbb"), "match": [0.1, 0.9, 0.5, 0.8, 0.2, 0.3]}, [0, 2, 1, 1, 0, 0]
        >>> ranker = rv.TabularRanker("fast", random_state=0).fit(X, y, qid="query")
        >>> ranker.predict({"match": [0.4, 0.7]}).shape
        (2,)
        """
        return self._values(self._fitted(), X)[:, 0]

    def score(self, X: Any, y: Any, qid: Any = None, sample_weight: Any = None) -> float:
        """Give the mean NDCG@k over the queries. The arguments are those of `fit`.

        Examples
        --------
        >>> import ranvier as rv
        >>> X, y = {"query": list("aaabbb"), "match": [0.1, 0.9, 0.5, 0.8, 0.2, 0.3]}, [0, 2, 1, 1, 0, 0]
        >>> ranker = rv.TabularRanker("fast", random_state=0).fit(X, y, qid="query")
        >>> 0 < ranker.score(X, y, qid="query") <= 1
        True
        """
        judged = self._judged(X, y, qid, sample_weight, self._fitted().targets[0])
        return judged.judgements.mean(judged.judgements.ndcg(self.predict(judged.table)))

    def _loss(self) -> RankingLoss:
        losses = {"lambdarank": LambdaRank(self.k, self.gain), "ranknet": RankNet(), "listwise": Listwise(self.gain)}
        return look_up("loss", self.loss, losses)

    def _judged(self, X: Any, y: Any, qid: Any, weights: Any, target: Column, is_validation: bool = False) -> "_Judged":
        prefix, name = ("The validation ", "qid_val") if is_validation else ("", "qid")
        if qid is None:
            raise ValueError(
                f"Rows are ranked within queries, so pass each row's query id as {name}=. In GridSearchCV or "
                "cross_validate, first call sklearn.set_config(enable_metadata_routing=True) so that it is passed on."
            )
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = Table.of(X)
        require_same_order(
            {"X": X, "y": y, name: qid, "sample_weight": weights if np.size(weights) == len(table) else None}
        )
        if isinstance(qid, str):
            table, qid = _without_column(table, qid, name)
        queries, places = Queries(qid), np.arange(len(table))
        if len(queries.codes) != len(table):
            raise ValueError(f"{prefix}X has {len(table)} rows, but {name} has {len(queries.codes)}.")
        labels = target_array(y, [target.name], len(table), f"{prefix}y")
        labels = read_quantities(target, labels.ravel(), table) if labels.size == len(table) else labels
        weights = queries.weights(weights)
        if any(target.markers) and labels.ndim == 1 and 0 < len(rows := np.flatnonzero(~np.isnan(labels))) < len(table):
            places = np.where(np.isnan(labels), -1, np.cumsum(~np.isnan(labels)) - 1)
            table, labels, queries = table.take(rows), labels[rows], Queries(queries.codes[rows])
            weights = weights[queries.ids]
        labels = queries.column(labels, f"{prefix}y")
        if labels.min() < 0:
            refuse_no_data_codes(target, labels)
        judgements = Judgements(labels, queries, k=self.k, gain=self.gain, empty=self.empty, weights=weights)
        judgements.ndcg(labels)  # refuses negative labels while their rows still have the user's numbers
        return _Judged(table, judgements, prefix, places)

    def _scores(self, given: Judgements, predictions: Floats) -> tuple[dict[str, float], float]:
        """Of the rows that have a prediction; and the share of a random order's lost NDCG that is regained."""
        known = np.flatnonzero(~np.isnan(predictions))
        held = _part(given, known, k=self.k, gain=self.gain, empty=self.empty)
        metrics = {"ndcg": held.ndcg, "map": held.average_precision, "mrr": held.reciprocal_rank}
        metrics["pairwise_accuracy"] = held.pairwise_accuracy
        scores = {name: held.mean(metric(predictions[known])) for name, metric in metrics.items()}
        trivial = held.mean(held.ndcg(np.zeros(len(known))))
        return scores, (scores["ndcg"] - trivial) / (1 - trivial)


@dataclass(frozen=True)
class _Judged:
    table: Table
    judgements: Judgements
    prefix: str
    #: For each of the user's rows, its place here or -1.
    places: Indices

    @property
    def is_usable(self) -> Array:
        """For each row, whether its query has any weight and two different labels."""
        queries, labels = self.judgements.queries, self.judgements.labels
        differs = labels != labels[queries.order[queries.offsets[:-1]]][queries.codes]
        teaches: Array = (np.bincount(queries.codes, differs) > 0) & (self.judgements.weights > 0)
        return teaches[queries.codes]

    def usable(self) -> "_Judged":
        if not len(rows := np.flatnonzero(self.is_usable)):
            raise ValueError(f"{self.prefix}set: " * bool(self.prefix) + NO_USABLE_PAIR)
        if len(rows) == len(self.table):
            return self
        return replace(self, table=self.table.take(rows), judgements=_part(self.judgements, rows))


def _without_column(table: Table, column: str, argument: str) -> tuple[Table, Array]:
    """The rest of the table, and that column's cells."""
    if not table.named or column not in table.names:
        raise ValueError(f"{argument}={column!r} is not a column of X.")
    index = table.names.index(column)
    cells = table.cells(index, typed=False)
    if (is_empty := cells.spread(np.array([not as_text(cell) for cell in cells.objects]))).any():
        raise ValueError(f"{column!r} is missing in row {is_empty.argmax()}. Every row needs a query id.")
    rest = table.select([at for at in range(len(table.names)) if at != index])
    return rest, cells.spread(np.fromiter(cells.objects, object))


def _part(whole: Judgements, rows: Indices, **options: Any) -> Judgements:
    codes = whole.queries.codes[rows]
    queries = Queries(codes)
    return Judgements(whole.labels[rows], queries, weights=whole.weights[queries.ids], **options)


def _joined(parts: list[Judgements]) -> Judgements:
    """The training queries and then any validation queries, each part with a mean weight of 1."""
    codes = [part.queries.codes + len(parts[0].queries) * index for index, part in enumerate(parts)]
    weights = [part.weights / part.weights.max() for part in parts]
    return Judgements(
        np.concatenate([part.labels for part in parts]),
        np.concatenate(codes),
        weights=np.concatenate([each / each.mean() for each in weights]),
    )


def _batch_rows(recipe: Recipe, queries: Queries) -> int:
    count = min(_QUERIES_PER_BATCH, max(1, len(queries) // 8))
    return max(recipe.batch_size, round(count * float(queries.sizes.mean())))


def _split(
    queries: Queries, training: int, inputs: Any, recipe: Recipe, random: np.random.Generator
) -> tuple[Split, list[Fold], int]:
    """Folds that train on query numbers, and the number of rows in copied queries.

    The held-out rows come query by query, in a random order of queries.
    """
    split: Split = "validation" if training < len(queries) else "nothing" if training == 1 else "queries"
    copies = copied_sets(inputs, queries.order, queries.offsets[:-1], is_given=split == "validation")
    if split == "queries":
        folds = dealt_folds(np.zeros(training, np.intp), copies, recipe.folds, recipe.members, random)
        originals = np.arange(training) if copies is None else np.unique(copies, return_index=True)[1]
    else:
        held = training + random.permutation(len(queries) - training) if split == "validation" else np.arange(1)
        folds = without_copies([Fold(np.arange(training), held)], copies)[0] * recipe.members
        originals = np.union1d(*folds[0][:2])
    rows = np.split(queries.order, queries.offsets[1:-1])
    folds = [Fold(train, np.concatenate([rows[query] for query in held.tolist()])) for train, held, _ in folds]
    return split, folds, int(len(queries.codes) - queries.sizes[originals].sum())


def _scorer(whole: Judgements, k: int | None, gain: Gain, rows: Indices) -> Callable[[Array], float]:
    held = _part(whole, rows, k=k, gain=gain, empty="zero")
    return lambda outputs: 1 - held.mean(held.ndcg(outputs))
