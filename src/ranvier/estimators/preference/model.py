"""`PreferenceModel`."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from ranvier.arguments import check_count
from ranvier.arrays import Array, Floats
from ranvier.data.remarks import Remarks
from ranvier.data.table import Table
from ranvier.estimators.arguments import generator
from ranvier.estimators.immutable import fitted_attribute
from ranvier.estimators.preference.additive import Additive, Basis, first_variances, fit_additive, posterior_about
from ranvier.estimators.preference.answered_items import AnsweredItems
from ranvier.estimators.preference.comparisons import Comparisons, Observations
from ranvier.estimators.preference.fitted import Answers, FittedPreference
from ranvier.estimators.preference.interactions import Blend, fit_interactions, rehearsed, widened
from ranvier.estimators.preference.items import Items, as_table
from ranvier.estimators.preference.questions import choose_pairs
from ranvier.estimators.preference.uncertainty import members_scatter
from ranvier.estimators.tabular.base import TabularModel
from ranvier.estimators.tabular.fitted import Bag
from ranvier.estimators.tabular.head import Head
from ranvier.training.blas import one_thread

MAX_QUESTIONS = 10_000
#: `suggest` weighs all pairs among this many items, drawn afresh after each answer.
_CANDIDATES = 400
#: `partial_fit` trains the networks anew whenever the comparisons have grown by this factor.
_GROWTH = 1.5


class PreferenceModel(TabularModel):
    """A utility for raw items, learned from which of two is better. Contradictions and cycles are welcome.

    The utility is a sum of one term for each column, which a few comparisons can settle. Networks for
    interactions between columns join it once items that were held out show that they help.

    To go on learning and to choose questions, the model keeps every answer, and every cell of each compared item.
    So does its file: share that only where you would share the answers. An export holds the utility alone.

    Parameters
    ----------
    interactions : bool, default=True
        Whether to try the networks at all.
    categorical, column_types, missing_values : optional
        How to read the columns, as in `TabularRegressor`.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Networks to train at once; by default one for each core. The result is the same for any number.
    n_threads : int, optional
        The most threads to use in all.

    Attributes
    ----------
    columns_ : tuple
        How each column is read: its ``name``, its ``kind`` and the ``reason``.
    shares_ : tuple of two floats
        The factors of the additive utility and of the networks' mean. The second is 0 without them.
    items_ : dict
        The distinct items that were compared, by column.
    pairs_, outcomes_, weights_ : ndarray
        Every pair and tie so far, and then the pairs that the rankings imply. The positions refer to ``items_``.
    rankings_ : list of ndarray
        Every ranking so far.

    Examples
    --------
    >>> import ranvier as rv
    >>> offers = {"salary": [3000, 4000, 3000], "car": ["yes", "no", "no"]}
    >>> model = rv.PreferenceModel(random_state=0).fit(offers, [[1, 2], [0, 2]])
    >>> int(model.predict(offers).argmin())
    2
    """

    fitted_: FittedPreference
    items_ = fitted_attribute("answers.items", Items.as_given)
    pairs_ = fitted_attribute("answers.comparisons.pairs")
    outcomes_ = fitted_attribute("answers.comparisons.outcomes")
    weights_ = fitted_attribute("answers.comparisons.weights")
    rankings_ = fitted_attribute("answers.rankings", lambda rankings: rankings.as_lists())
    shares_ = fitted_attribute("answers.shares")

    def __init__(
        self,
        *,
        interactions: bool = True,
        categorical: Any = None,
        column_types: Any = None,
        missing_values: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.categorical, self.column_types, self.missing_values = categorical, column_types, missing_values
        self.interactions, self.random_state = interactions, random_state
        self.n_jobs, self.n_threads = n_jobs, n_threads

    def fit(
        self, items: Any, pairs: Any = None, sample_weight: Any = None, *, outcomes: Any = None,
        ties: Any = None, rankings: Any = None,
    ) -> Self:  # fmt: skip
        """Learn from these answers alone. Every position is that of a row of ``items``, from 0.

        Parameters
        ----------
        items : table of shape (items, columns)
            A pandas, Polars or Arrow frame, a dict of columns, a list of dicts, or a matrix.
        pairs : array-like of shape (n, 2), optional
            The better item first.
        sample_weight : array-like, optional
            How many answers each pair counts as; then each tie; then each ranking.
        outcomes : array-like of shape (n,), optional
            For each pair, the chance that its first item is better. 1 by default, and 0.5 is a tie.
        ties : array-like of shape (m, 2), optional
            Pairs of equally good items.
        rankings : list of lists, optional
            Positions, with the best item first. Each list is one Plackett-Luce observation.

        Returns
        -------
        self

        Examples
        --------
        >>> import ranvier as rv
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> model.pairs_.shape
        (2, 2)
        """
        table = as_table(items)
        self.fitted_ = self._learn(
            None, table, Observations.of(len(table), pairs, outcomes, ties, rankings, sample_weight)
        )
        return self

    def partial_fit(
        self, items: Any, pairs: Any = None, sample_weight: Any = None, *, outcomes: Any = None,
        ties: Any = None, rankings: Any = None,
    ) -> Self:  # fmt: skip
        """Add these answers to the earlier ones. The arguments are those of `fit`, and ``items`` may be other items.

        Examples
        --------
        >>> import ranvier as rv
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> model.partial_fit({"colour": ["green", "red"]}, [[0, 1]]).pairs_.shape
        (3, 2)
        """
        table, old = as_table(items), getattr(self, "fitted_", None)
        self.fitted_ = self._learn(
            old, table, Observations.of(len(table), pairs, outcomes, ties, rankings, sample_weight)
        )
        return self

    def predict(self, items: Any, return_std: bool = False, *, scaled: bool = False) -> Any:
        """Give each item's utility. A difference of two is the log odds of a preference, were both known exactly.

        Parameters
        ----------
        items : table of shape (items, columns)
        return_std : bool, default=False
            Also give the standard deviation of each item's lead over the mean of the compared items.
        scaled : bool, default=False
            Give 0 to the worst combination of the values that were compared and 1 to the best, and clip to that range.

        Returns
        -------
        utility : ndarray of shape (items,)
        std : ndarray of shape (items,)
            Only with ``return_std``.

        Examples
        --------
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> model.predict(cars, scaled=True).round(2).tolist()
        [1.0, 0.5, 0.0]
        >>> utility, std = model.predict(cars, return_std=True)
        >>> int(std.argmin())
        1
        """
        fitted = self._fitted()
        utility, span = self._values(fitted, items)[:, 0], 1.0
        if scaled:
            low, span = fitted.part_worths.range
            utility = np.clip((utility - low) / span, 0, 1) if span else np.full(len(utility), 0.5)
        if not return_std:
            return utility
        return utility, np.sqrt(fitted.uncertainty.variances(as_table(items))) / (span or 1.0)

    def predict_proba(self, a: Any, b: Any) -> Floats:
        """Give the chance that each row of ``a`` is preferred to that of ``b``, allowing for what is still unknown.

        Parameters
        ----------
        a, b : tables of shape (items, columns)
            Either may be a single item.

        Returns
        -------
        ndarray of shape (items,)

        Examples
        --------
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> (model.predict_proba({"colour": ["blue"]}, cars) > 0.5).tolist()
        [False, False, True]
        """
        fitted = self._fitted()
        first, second = (self._values(fitted, items)[:, 0] for items in (a, b))
        if len(first) != len(second) and 1 not in (len(first), len(second)):
            raise ValueError(f"a has {len(first)} items and b has {len(second)}. Give as many of each, or one.")
        margins = first - second
        if fitted.is_moderated and len(margins):
            # The mean of the logistic curve over a Gaussian margin, in MacKay's approximation.
            margins /= np.sqrt(1 + math.pi / 8 * fitted.uncertainty.variances(as_table(a), as_table(b)))
        chances: Floats = expit(margins)
        return chances

    def utility_table(self, *, scaled: bool = False) -> dict[str, Array]:
        """Give what each value of each column adds to the utility: the part-worths of conjoint analysis.

        Where networks model interactions, a value's utility is its mean effect over compared items.

        Parameters
        ----------
        scaled : bool, default=False
            Give each column's worst value 0, in the units of ``predict(scaled=True)``. A column's best value is then
            its weight, and without interactions the weights sum to 1.

        Returns
        -------
        dict of ndarray
            ``column``, ``value``, ``utility`` and ``std``, as any DataFrame takes them. There is a row for each
            compared category, and for up to 25 compared values of each number or date. ``std`` is that of the value's
            lead over the column's mean among the compared items.

        Examples
        --------
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> table = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]]).utility_table(scaled=True)
        >>> dict(zip(table["value"], table["utility"].round(2).tolist()))
        {'blue': 0.5, 'grey': 0.0, 'red': 1.0}
        """
        table: dict[str, Array] = self._fitted().part_worths.table(scaled)
        return table

    def score(self, items: Any, pairs: Any, sample_weight: Any = None) -> float:
        """Give the share of pairs that the model puts in the given order. Equal utilities count a half.

        The arguments are those of `fit`.

        Examples
        --------
        >>> import ranvier as rv
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> model.score(cars, [[0, 2]])
        1.0
        """
        scores = self.predict(items)
        answers = Observations.of(len(scores), pairs, None, None, None, sample_weight).comparisons
        return float(np.average(np.sign(answers.margins(scores)) + 1, weights=answers.weights) / 2)

    def suggest(self, items: Any, n: int = 1, return_gain: bool = False) -> Any:
        """Choose the comparisons most worth asking for. It works before `fit` too.

        Parameters
        ----------
        items : table of shape (items, columns)
        n : int, default=1
        return_gain : bool, default=False

        Returns
        -------
        pairs : ndarray of shape (n, 2)
            Positions, with the likely winner first. No pair comes twice, or compares equal items, so there may be
            fewer than ``n``. One that was answered already comes only when all others have.
        gains : ndarray of shape (n,)
            Only with ``return_gain``. By how much each answer is expected to lower the root-mean-square uncertainty
            of these items' utilities, as a share of their range. Stop asking when that is below a question's cost.

        Examples
        --------
        >>> import ranvier as rv
        >>> cars = {"colour": ["red", "blue", "grey"]}
        >>> model = rv.PreferenceModel(random_state=0).fit(cars, [[0, 1], [1, 2]])
        >>> model.suggest(cars).tolist()
        [[0, 2]]
        """
        table, count = as_table(items), check_count("n", n)
        if count > MAX_QUESTIONS:
            raise ValueError(f"n is {count:,}; the limit for one call is {MAX_QUESTIONS:,}.")
        if len(table) < 2:
            raise ValueError(f"A comparison needs two items, but items has {len(table)}.")
        known = self._answers(fitted := getattr(self, "fitted_", None), table)
        random = np.random.default_rng([known.seed, len(known.comparisons.pairs), 1])
        rows = random.choice(len(table), min(len(table), _CANDIDATES + math.isqrt(4 * count)), replace=False)
        everything, places = known.items.merged(table.take(rows))
        places, firsts = np.unique(places, return_index=True)
        if len(places) < 2:
            raise ValueError("The items are all alike, so there is nothing to compare.")
        with one_thread():
            pairs, gains = _questions(fitted, known, everything, places, count)
        return (rows[firsts][pairs], gains) if return_gain else rows[firsts][pairs]

    def _answers(self, fitted: FittedPreference | None, table: Table) -> Answers:
        """Those so far, or else none, about such items."""
        if fitted is not None:
            return fitted.answers
        items, seed = Items.like(table, self._hints(table)), int(generator(self.random_state).integers(2**31))
        none = np.empty(0)
        return Answers(items, np.empty((0, 2), np.int64), none, none, none, first_variances(len(table.names)), seed)

    def _learn(self, old: FittedPreference | None, table: Table, new: Observations) -> FittedPreference:
        known, (rows, new) = self._answers(old, table), new.compacted(len(table))
        items, places = known.items.merged(table.take(rows))
        observations = known.observations.joined(new := new.moved(places))
        # The networks learn from pairs alone. Those of a Plackett-Luce ranking follow Bradley and Terry's law.
        comparisons = Comparisons.joined([known.comparisons, latest := new.as_pairs()])
        (reading, encoding, values), count = items.encoded(), len(comparisons.pairs)
        if not encoding.inputs or (comparisons.pairs[:, 0] == comparisons.pairs[:, 1]).all():
            reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in reading.columns[:10])
            raise ValueError(f"There is no usable pair: no column tells two compared items apart ({reasons}).")
        blend, is_due = Blend(old.networks[1:] if old else (), *known.shares), count >= _GROWTH * known.tried_at
        if old and blend.networks and not is_due:
            carried = widened(old.encoding, encoding)
            encoding, is_due = carried or encoding, carried is None
        inputs, random = encoding.apply(values), np.random.default_rng([known.seed, count])
        answered = _, basis, sample = AnsweredItems.of(encoding, inputs, observations, known.seed)
        is_warm = old and encoding.inputs == old.encoding.inputs
        start = known.additive_weights if is_warm else np.zeros(basis.features.shape[1])
        with one_thread():
            additive = fit_additive(basis, sample, Additive(start, known.prior_variances))
            if not self.interactions:
                blend = Blend(())
            elif is_due:
                blend = fit_interactions(
                    encoding, inputs, answered, additive, comparisons, random, self._jobs(), self._threads()
                )
            elif old and blend.networks:
                readings = old.reading, reading
                taught = rehearsed(
                    blend.networks, old.encoding, encoding, readings, inputs, comparisons, len(latest.pairs), random
                )
                blend = blend._replace(networks=taught)
        # A head takes a plain mean, so the additive network is scaled to give that mean the right blend.
        each = blend.network_share / len(blend.networks) if blend.networks else 1
        networks = basis.network(additive.weights * blend.additive_share / each), *blend.networks
        tried_at = count if is_due and self.interactions else known.tried_at
        answers = Answers(
            items, *observations.comparisons, *additive, known.seed, blend[1:], tried_at, observations.rankings
        )
        head = Head((float(each * len(networks)),), (0.0,))
        return FittedPreference(reading=reading, bags=(Bag(encoding, networks),), head=head, answers=answers)


def _questions(
    fitted: FittedPreference | None, known: Answers, items: Items, places: Array, count: int
) -> tuple[Array, Array]:
    """Pairs among the candidates at `places`. They are encoded too, so that a new category shows its doubt."""
    _, encoding, values = items.encoded()
    inputs = encoding.apply(values)
    rows, basis, sample = AnsweredItems.of(encoding, inputs, known.observations, known.seed)
    scored, scores = items.table().take(np.append(places, rows)), np.zeros(len(places) + len(rows))
    if fitted:
        scores = fitted.values_of(read := fitted.reading.read(scored, remarks=Remarks()))[:, 0]
    posterior = posterior_about(basis, sample, scores[len(places) :], known.prior_variances)
    whitened = known.shares[0] * posterior.whitened(Basis(encoding, inputs[places]).features)
    covariance = whitened @ whitened.T
    covariance = covariance.toarray() if sparse.issparse(covariance) else covariance
    if fitted and fitted.networks[2:]:
        inputs = fitted.encoding.apply([column[: len(places)] for column in read])
        disagreement = known.shares[1] * members_scatter(fitted.networks[1:], inputs)
        covariance += disagreement @ disagreement.T
    candidate = np.full(len(items), len(places))
    candidate[places] = np.arange(len(places))
    is_asked = np.zeros((len(places) + 1,) * 2, bool)
    is_asked[tuple(candidate[known.comparisons.pairs].T)] = True
    is_open = ~(is_asked | is_asked.T)[:-1, :-1] & ~np.eye(len(places), dtype=bool)
    return choose_pairs(scores[: len(places)], covariance, is_open if is_open.any() else ~is_open, count)
