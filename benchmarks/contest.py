"""Contests in which each entry has a process that is held to its number of cores."""

from functools import partial
from importlib import import_module
from time import sleep

from benchmarks.timing import Median, in_turns, on_cores, ratio, seconds_per_call, timed
from ranvier.machine import cpu_allowance

_PEERS = {
    "scikit-learn": "scikit_learn", "PyTorch": "pytorch", "JAX": "jax_scan", "FANN": "fann",
    "ONNX Runtime": "onnx_runtime",
}  # fmt: skip
#: A peer whose first turn takes this many times the fastest peer's takes no more.
_OUTCLASSED = 1.5
#: Seconds before a turn, for the threads of the last contestant to stop spinning.
_PAUSE = 0.02
#: In each process, the contestants of the present contest.
_prepared = {}


class Contest:
    """`ours` and `peers` map names to functions that prepare a contestant, or give None if it cannot take part.

    Ours have all cores, and a peer gets the better of one core and all.
    """

    def __init__(self, ours, peers):
        self._ours = {(name, cpu_allowance()): prepare for name, prepare in ours.items()}
        self._peers = {(name, cores): peers[name] for cores in sorted({1, cpu_allowance()}) for name in peers}
        self._running = [*self._ours, *self._peers]
        for cores in {1, cpu_allowance()}:
            on_cores(cores, _forget)

    def run(self, measure, turns, times_every_peer=True):
        """Each contestant's median of `measure(contestant)`, in seconds. It also finds the `fastest` peer."""
        first = {}
        for name, cores in self._peers:
            # A peer that would be outclassed even if it scaled perfectly need not try more cores.
            is_hopeless = (name, 1) in first and first[name, 1] / cores > _OUTCLASSED * min(first.values())
            if (times_every_peer or not is_hopeless) and (seconds := self._ask((name, cores), measure)):
                first[name, cores] = seconds
        rivals = [entry for entry in first if first[entry] < _OUTCLASSED * min(first.values())]
        self._running = [entry for entry in self._ours if self._ask(entry, measure)] + rivals
        times = {entry: Median([seconds]) for entry, seconds in first.items()}
        times |= in_turns({entry: partial(self._ask, entry, measure) for entry in self._running}, turns)
        self.times = {name: times[name, cores] for name, cores in sorted(times, key=times.get, reverse=True)}
        self.fastest = (best := min(rivals, key=times.get))[0]
        self.times[self.fastest] = times[best]
        return self.times

    def ratio(self, name):
        """One of ours against the fastest peer; None if it could not take part."""
        return ratio(self.times[self.fastest], self.times[name]) if name in self.times else None

    def ask(self, question):
        """`question(contestant)`, for all but those that a `run` found outclassed."""
        return {entry[0]: self._ask(entry, question) for entry in self._running}

    def require_learning(self, most_error_left=0.95):
        shares = self.ask(Runner.error_left)
        assert all(share < most_error_left for share in shares.values()), f"A contestant did not learn: {shares}"

    def _ask(self, entry, question):
        sleep(_PAUSE)
        return on_cores(entry[1], _answer, entry[0], (self._ours | self._peers)[entry], question)


class Runner:
    """A library's model of a workload, with what it takes to time it. Compiling is done before any turn."""

    def __init__(self, workload, model, epochs=None):
        self._workload, self._model, self._epochs, self._X = workload, model, epochs, workload.data()[0]
        self._untrained = workload.error(model.predict_untrained or model.predict)
        self._seconds_per_epoch, self._has_predicted = None, False

    def seconds_per_epoch(self, seconds):
        """A turn lasts about `seconds`, in calls of `epochs`; by default, in one call."""
        if not self._model.train:
            return None
        if self._seconds_per_epoch is None:
            self._model.train(1)
            if self._time(1) > seconds and not self._epochs:
                return self._seconds_per_epoch / self._model.share_of_rows
        if self._epochs:
            return seconds_per_call(partial(self._model.train, self._epochs), seconds) / self._epochs
        if self._seconds_per_epoch < seconds / 20:  # an estimate from one short epoch includes a call's fixed cost
            self._time(int(seconds / 10 / self._seconds_per_epoch))
        return self._time(max(1, round(seconds / self._seconds_per_epoch))) / self._model.share_of_rows

    def seconds_to_predict(self, seconds):
        if not self._has_predicted:
            if self._model.predict_untrained and self._seconds_per_epoch is None:
                self._model.train(1)
            self._model.predict(self._X)
            self._has_predicted = True
        return seconds_per_call(partial(self._model.predict, self._X), seconds)

    def error_left(self):
        """Its present error over that of an untrained model."""
        return self._workload.error(self._model.predict) / self._untrained

    def _time(self, epochs):
        self._seconds_per_epoch = timed(self._model.train, epochs) / epochs
        return self._seconds_per_epoch


def ours_on(workload, epochs=None, **options):
    """Prepares a `Runner` for Ranvier."""
    return partial(_runner, "ours", workload, epochs, options)


def peers_on(workload, *names):
    return {name: partial(_runner, f"peers.{_PEERS[name]}", workload, None, {}) for name in names}


def training_for(seconds):
    return partial(Runner.seconds_per_epoch, seconds=seconds)


def _runner(module, workload, epochs, options):
    model = import_module(f"benchmarks.{module}").prepare(workload, **options)
    return model and Runner(workload, model, epochs)


def _forget():
    _prepared.clear()


def _answer(name, prepare, question):
    if name not in _prepared:
        _prepared[name] = prepare()
    return _prepared[name] and question(_prepared[name])
