"""Racing the candidates, training the members side by side, and choosing their round and their weights."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from ranvier.arrays import Floats, Indices
from ranvier.data.encoding import Encoding
from ranvier.estimators.tabular import linear, rules
from ranvier.estimators.tabular.blend import LEAST_WEIGHT, HeldPart, blend_weights
from ranvier.estimators.tabular.dispatch import BackgroundThread, Dispatch, dispatcher
from ranvier.estimators.tabular.fitted import Bag, LearningCurve
from ranvier.estimators.tabular.inputs import TrainingTable
from ranvier.estimators.tabular.member import Candidate, Job, Member, ProgressMonitor, Solution, Task
from ranvier.estimators.tabular.recipe import Recipe
from ranvier.estimators.tabular.splits import Fold
from ranvier.estimators.tabular.stand_ins import StandIns
from ranvier.nn.network import Network
from ranvier.training.blas import one_thread

#: All candidates train on the first folds, until these hold out this many rows or queries.
_RACE_ROWS = 700
#: A candidate goes on to the other folds if its weight is at least this share of an even one.
_TO_GO_ON = 0.65
_PARTS = 5
#: Held-out rows show single networks, whose mean is better than they are, while a linear model gains nothing by
#: averaging. So the networks' weight is raised by this factor.
_BAGGING_GAIN = 1.2
#: The additive model takes the place of the linear one if it removes this share of the error.
_WORTH_BINS = 0.01
#: Rules with less weight than this add nothing that repays the time they take to predict.
_WORTH_RULES = 0.35


def candidates(table: TrainingTable, recipe: Recipe, task: Task) -> list[Candidate]:
    """The recipe's own kind of member, and its rivals."""
    rivals, solved = recipe.rival_recipes(len(table.tables[0])), list[Candidate]()
    if len(task.start) > linear.MOST_OUTPUTS:
        rivals = {}
    if table.reading.sparse:
        rivals = {name: each for name, each in rivals.items() if name not in ("smooth", "fine")}  # it has no bins
    if task.least_squares and not task.constraints and rivals.pop("additive", None):
        for binning in linear.BINNINGS:
            encoding = table.encoding(binning, with_tables=False)
            if not solved or any(encoding.ordered):
                solved.append(Candidate(None, encoding, table.inputs(encoding, binning), binning.is_clipped))
    recipes = recipe, *rivals.values()
    trained = [Candidate(each, *table.encoded(each.binning), each.binning.is_clipped) for each in recipes]
    if recipe.rules and rules.can_grow(task, trained[0].encoding):
        trained.append(replace(trained[0], recipe=None, has_rules=True))
    return [*trained, *solved]


class Ensemble:
    """An ensemble in training: a member for each candidate and fold, unless the candidate loses the race.

    Once training ends or is interrupted, `settle` makes it usable.
    """

    #: After `settle`: the candidates that have a weight, and the bag of each.
    chosen: list[Candidate]
    bags: tuple[Bag, ...]

    def __init__(self, candidates: list[Candidate], task: Task, folds: list[Fold]) -> None:
        self.candidates, self.task, self.folds = candidates, task, folds
        #: By the number of their job, which counts the candidates within each fold.
        self._started: dict[int, Member] = {}
        #: The candidates that are still in the race, and the jobs that will be run for them.
        self._racing = [place for place, candidate in enumerate(candidates) if candidate.recipe]
        self._planned = len(folds) * len(self._racing)
        #: Any rules, and last any linear model.
        self._solved: dict[int, Solution] = {}
        self.outputs = StandIns()
        self._held: tuple[Indices, Floats]
        self._scored: list[tuple[Fold, list[Network]]]

    @property
    def encoding(self) -> Encoding:
        return self.candidates[0].encoding

    def train(
        self,
        random: np.random.Generator,
        deadline: float,
        n_jobs: int,
        n_threads: int,
        progress: Callable[[float], object] | None = None,
        adopt: Callable[[bool], None] | None = None,
    ) -> None:
        """Train, then call `adopt` with whether that was cut short. Only a second Ctrl-C does not wait for it."""

        def on_change() -> None:
            if progress is not None:
                progress(min(1, sum(member.done for member in monitor.members.values()) / self._planned))

        def work() -> None:
            try:
                # Members in other processes cannot be stopped, and are not waited for.
                training = BackgroundThread(lambda: self._run(dispatch, monitor, seeds, threads))
                training.wait(lambda: bool(monitor.stopped_by) and not monitor.running)
            except Exception as error:
                monitor.stopped_by = monitor.stopped_by or error
            self._started = dict(monitor.members)
            if adopt and self._started and is_wanted and not isinstance(monitor.stopped_by, Exception):
                adopt(bool(monitor.stopped_by) and sum(m.done for m in self._started.values()) < self._planned)

        monitor = ProgressMonitor(deadline, on_change)
        seeds = random.integers(2**31, size=len(self.folds) * len(self.candidates)).tolist()
        threads, background, is_wanted = max(1, n_threads // min(n_jobs, self._planned)), None, True
        with dispatcher(n_jobs) as dispatch, one_thread():
            try:
                (background := BackgroundThread(work)).wait()
            except BaseException as error:
                monitor.stopped_by = monitor.stopped_by or error
                if background:
                    background.wait()
                raise
            finally:
                is_wanted = False
        if monitor.stopped_by:
            raise monitor.stopped_by

    def settle(self) -> tuple[LearningCurve, ...]:
        """Put each member at its candidate's best round over all folds, and blend the candidates.

        One small fold is a noisy judge of its own member, and would flatter that member's score.
        """
        networks, curves = self._networks(), []
        for candidate in networks:
            for member in self._members(candidate).values():
                epochs = tuple(member.epochs_per_round * (i + 1) for i in range(len(member.training)))
                kept = epochs[self._kept_round(candidate, member)]
                curves.append(LearningCurve(epochs, tuple(member.training), tuple(member.validation), kept))
        parts, scored = self._held_parts(networks)
        weights, honest = blend_weights(parts, self.task)
        is_kept = [
            not self.candidates[at].has_rules or w >= _WORTH_RULES for at, w in zip(networks, weights, strict=True)
        ]
        if not all(is_kept):
            networks = dict(compress(networks.items(), is_kept))
            parts = [part._replace(outputs=part.outputs[is_kept]) for part in parts]
            weights, honest = blend_weights(parts, self.task)
        rows = np.concatenate([parts[at].rows for at in scored])
        outputs = np.concatenate([np.tensordot(honest[at], parts[at].outputs, 1) for at in scored])
        self._held = np.sort(rows), outputs[np.argsort(rows)]

        if self.candidates[list(networks)[-1]].is_linear and (trained := weights[:-1].sum()):
            share = _BAGGING_GAIN * trained if _BAGGING_GAIN * trained < 1 - LEAST_WEIGHT else 1
            weights = np.append(weights[:-1] * share / trained, 1 - share)
        chosen = {candidate: weight for candidate, weight in zip(networks, weights.tolist(), strict=True) if weight}
        folds = list(next(iter(networks.values())))
        final = [fold for fold in folds if not self.folds[fold].is_backtest] or folds
        self.chosen, bags = [self.candidates[candidate] for candidate in chosen], []
        for candidate, weight in chosen.items():
            own = [networks[candidate][fold] for fold in final]
            own = [self._solved[candidate].whole] if candidate in self._solved else own
            bags.append(Bag(self.candidates[candidate].encoding, tuple(own), weight))
        self.bags = tuple(bags)
        self._scored = [(self.folds[fold], [networks[candidate][fold] for candidate in chosen]) for fold in folds]
        return tuple(curves)

    def held_outputs(self) -> tuple[Indices, Floats]:
        """The rows that are scored, in order, and their raw scores by members and weights that never saw them."""
        return self._held

    def by_fold(self) -> list[tuple[Fold, list[Network]]]:
        """Each fold, with the member of each chosen candidate that trained on it."""
        return self._scored

    def averaged_away(self, most_rows: int = 1000) -> tuple[Indices, Floats] | None:
        """Some held-out rows, and for each a draw of the part of one member's raw score that the members' mean lacks.

        It comes from two members that both trained on those rows. They differ more on new rows, so it errs low.
        """
        rows, pair = self._scored[0][0].held[:most_rows], self._scored[1:3]
        if len(pair) < 2 or not all(np.isin(rows, fold.train).all() for fold, _ in pair):
            return None
        differences = [
            bag.weight * (self.outputs(a, inputs := candidate.inputs[rows]) - self.outputs(b, inputs))
            for candidate, bag, a, b in zip(self.chosen, self.bags, pair[0][1], pair[1][1], strict=True)
        ]
        return rows, np.sum(differences, axis=0) * np.sqrt((1 - 1 / len(self._scored)) / 2)

    def _run(self, dispatch: Dispatch, monitor: ProgressMonitor, seeds: list[int], threads: int) -> None:
        shared = threads, monitor, self.outputs

        def train(folds: Iterable[int], rounds: dict[int, int], grown: Sequence[int] = ()) -> None:
            growing = [
                partial(rules.fit_rules, self.candidates[at], self.task, self.folds, monitor.deadline) for at in grown
            ]
            jobs = [
                Job(index, self.candidates[at], self.task, self.folds[fold], seeds[index], count, *shared)
                for fold in folds
                for at, count in rounds.items()
                for index in [fold * len(self.candidates) + at]
            ]
            results = dispatch([*jobs, *growing]) if jobs else ()
            for place, result in zip([*(job.index for job in jobs), *grown], results, strict=True):
                if isinstance(result, Member) and not monitor.stopped_by:
                    monitor.report(place, result)
                elif isinstance(result, Solution) and not monitor.stopped_by:
                    self._solved, self._racing = {place: result} | self._solved, [*self._racing, place]

        self._solve_linear(monitor.deadline)
        rounds = {place: each.recipe.rounds for place, each in enumerate(self.candidates) if each.recipe}
        held = np.cumsum([len(fold.held) * (not fold.is_backtest) for fold in self.folds]) / self.task.rows_per_unit
        # Two jobs take no longer than one wherever there is a second core.
        first = max(int(np.searchsorted(held, _RACE_ROWS)) + 1, 2 // len(rounds))
        grown = [place for place, candidate in enumerate(self.candidates) if candidate.has_rules]
        train(range(first := min(first, len(self.folds))), rounds, grown)
        if first == len(self.folds) or not monitor.seconds_left:
            return
        self._started = dict(monitor.members)
        self._race()
        # The others need not go on past the round at which the first members were best.
        rounds = {at: min(rounds[at], self._best_round(at) + 2) for at in self._racing if at in rounds}
        self._planned = len(self._started) + len(rounds) * (len(self.folds) - first)
        train(range(first, len(self.folds)), rounds)

    def _solve_linear(self, deadline: float) -> None:
        """Of the linear and the additive candidate, only one joins the race."""
        least = np.inf
        for place, candidate in enumerate(self.candidates):
            if candidate.is_linear and (not self._solved or time.time() < deadline):
                solution = linear.fit_linear(candidate, self.task, self.folds, deadline)
                if solution.error < (1 - _WORTH_BINS) * least:
                    self._solved, least = {place: solution}, solution.error
        self._racing += self._solved

    def _race(self) -> None:
        """Drop the rivals that add little on the folds so far."""
        networks = self._networks()
        weights = dict(zip(networks, blend_weights(self._held_parts(networks)[0], self.task)[0], strict=True))
        stays = next(iter(weights)), *self._solved
        self._racing = [at for at in weights if at in stays or weights[at] * len(weights) >= _TO_GO_ON]

    def _members(self, candidate: int) -> dict[int, Member]:
        """By fold, those worth keeping: one that was cut off far earlier than the rest would only do harm."""
        count = len(self.candidates)
        most = max(member.done for index, member in self._started.items() if index % count in self._racing)
        own = {index // count: member for index, member in sorted(self._started.items()) if index % count == candidate}
        return {fold: member for fold, member in own.items() if member.done >= 0.6 * most}

    def _networks(self) -> dict[int, dict[int, Network]]:
        """By candidate and fold, each at its best round. A candidate that the deadline left behind is left out."""
        members = {at: self._members(at) for at in self._racing if at not in self._solved}
        folds = max(map(list, members.values()), key=lambda own: len(own))
        members = {at: own for at, own in members.items() if set(folds[:-1] or folds) <= set(own)}
        folds = [fold for fold in folds if all(fold in own for own in members.values())]
        for candidate, own in members.items():
            for member in own.values():
                member.network.storage[...] = member.kept[self._kept_round(candidate, member)]
        trained = {at: {fold: own[fold].network for fold in folds} for at, own in members.items()}
        return trained | {at: {fold: own.by_fold[fold] for fold in folds} for at, own in self._solved.items()}

    def _kept_round(self, candidate: int, member: Member) -> int:
        best = self._best_round(candidate)
        return min(member.kept, key=lambda round_: abs(round_ - best))

    def _best_round(self, candidate: int) -> int:
        members = list(self._members(candidate).values())
        members = [member for member in members if not member.fold.is_backtest] or members
        length = max(len(member.validation) for member in members)
        curves = [member.validation + member.validation[-1:] * (length - len(member.validation)) for member in members]
        sizes = [len(member.fold.held) for member in members]
        pooled = np.nan_to_num(np.average(curves, axis=0, weights=sizes), nan=np.inf)
        best, untrained = pooled.min(), np.average([member.untrained for member in members], weights=sizes)
        recipe = self.candidates[candidate].recipe
        assert recipe is not None
        of_best, of_gain = recipe.tolerances
        return int(np.flatnonzero(pooled <= best + max(0, min(of_best * abs(best), of_gain * (untrained - best))))[-1])

    def _held_parts(self, networks: dict[int, dict[int, Network]]) -> tuple[list[HeldPart], range]:
        """Each candidate's mean output for the rows that its members never saw, and the parts that are scored."""

        def pooled(folds: list[int]) -> HeldPart:
            held = np.concatenate([self.folds[fold].held for fold in folds])
            rows, firsts, places, counts = np.unique(held, True, True, True)
            sums = np.zeros((len(networks), len(rows), len(self.task.start)))
            for own, (candidate, by_fold) in zip(sums, networks.items(), strict=True):
                inputs = self.candidates[candidate].inputs
                outputs = [self.outputs(by_fold[fold], inputs[self.folds[fold].held]) for fold in folds]
                np.add.at(own, places, np.concatenate(outputs))
            # In the folds' own order, which is random and keeps a query's rows together.
            order = np.argsort(firsts)
            return HeldPart(rows[order], (sums / counts[:, None])[:, order])

        folds = list(next(iter(networks.values())))
        backtests = [pooled([fold]) for fold in folds if self.folds[fold].is_backtest]
        parts = []
        if others := [fold for fold in folds if not self.folds[fold].is_backtest]:
            rows, outputs = pooled(others)
            # Parts end where folds do, which keeps groups whole. One set of validation rows is cut evenly.
            cuts = np.cumsum([len(self.folds[fold].held) for fold in others])
            if not len(cuts := cuts[cuts < len(rows)]):
                count = int(np.clip(len(rows) // (4 * self.task.rows_per_unit), 1, _PARTS))
                cuts = np.arange(1, count) * len(rows) // count
            parts = list(map(HeldPart, np.split(rows, cuts), np.split(outputs, cuts, axis=1)))
        return [*backtests, *parts], range(len(backtests) or len(parts))
