"""Cuts long work into calls of about 100 ms, and measures which number of threads is quickest for it."""

from collections.abc import Callable
from time import perf_counter

from ranvier.engine.program import Runnable

_LONGEST_CALL = 0.1
_TRIAL_CALL = 0.003
#: The share of the running time that trials of other thread counts may take.
_TRIAL_SHARE = 0.02
#: Multiply-adds a second, until something has been measured. Too high a guess would delay Ctrl-C.
_GUESSED_SPEED = 5e9
#: A thread with fewer multiply-adds than this between meetings costs more than it saves.
WORK_PER_THREAD = 100_000


class Pace:
    """Paces one program. Its work comes in units (blocks or rows) of about `cost` multiply-adds.

    Results do not depend on the thread count, so it is free to change from call to call. That matters on a
    shared machine, where the best count changes with what else is running.
    """

    def __init__(self, program: Runnable, cost: float, most_threads: int) -> None:
        self._program = program
        #: Units a second. The guesses make the most threads go first.
        self._speeds = {
            count: _GUESSED_SPEED / cost * (1 + count / 1000) for count in _candidates(most_threads)
        }
        self._measured: set[int] = set()
        self._seconds = _TRIAL_CALL
        self._credit = 0.0
        self._trials = 0

    def run(
        self, prepare: Callable[[int], object], finished: Callable[[], int], within: float = _LONGEST_CALL
    ) -> None:
        """Make one call. `prepare` gets the units that it may take, and `finished` tells how many it took."""
        best = threads = max(self._speeds, key=self._speeds.__getitem__)
        seconds = self._seconds
        if self._credit >= _TRIAL_CALL and len(self._speeds) > 1:
            others = [count for count in self._speeds if count != best]
            threads, seconds = others[self._trials % len(others)], _TRIAL_CALL
            self._trials += 1
        prepare(max(1, int(self._speeds[threads] * min(seconds, max(within, 0)))))
        start = perf_counter()
        obtained = self._program.run_on(threads)
        elapsed = perf_counter() - start
        if obtained not in self._speeds:
            return
        speed = max(finished(), 1) / max(elapsed, 1e-7)
        # A trial replaces what was known, which may be stale. Otherwise a call counts by its length.
        trust = min(0.5, elapsed / (4 * _TRIAL_CALL)) if threads == best and obtained in self._measured else 1
        self._speeds[obtained] += trust * (speed - self._speeds[obtained])
        self._measured.add(obtained)
        if threads == best:
            self._credit += elapsed * (_TRIAL_SHARE if len(self._measured) == len(self._speeds) else 0.25)
            self._seconds = min(2 * seconds, _LONGEST_CALL)
        else:
            self._credit = min(0.0, self._credit - elapsed)
            if speed > self._speeds[best]:
                self._seconds = _TRIAL_CALL


def _candidates(most: int) -> list[int]:
    return sorted({1, *(max(1, most >> halvings) for halvings in range(3))})
