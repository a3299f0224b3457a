"""`RandomState.shuffle` in native code: the same orders from the same draws, several times as fast."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.cpu.backend import CpuBackend
from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import INT, Matrix, Pointer, Value
from ranvier.compiler.program import Kernel, Slot, serial
from ranvier.pool import Pool

#: The words of a Mersenne Twister's state, and how many of them are renewed at once.
_WORDS, _LANES = 624, 8
#: The places of a shuffle's counters: its rows, the orders still to make, the next place to fill, and its draws.
_ROWS, _ORDERS_LEFT, _LAST, _USED, _DRAWN = range(5)


class Shuffler:
    """Shuffles `order` in place, as `random.shuffle` would.

    A Mersenne Twister that is not shared is copied, and the copy goes its own way. Any other generator is asked for
    words in rounds, each of as many as are sure to be needed.
    """

    def __init__(self, backend: CpuBackend, order: Array, random: np.random.RandomState, is_shared: bool) -> None:
        self._backend, self._order, self._random = backend, order, random
        self._counters = np.array([len(order), 0, len(order) - 1, 0, 0], np.int64)
        self._twister: Array | None = None
        self._draws = np.empty(_WORDS, np.uint32)
        if not is_shared and (state := random.get_state(legacy=False))["bit_generator"] == "MT19937":
            words, position = state["state"]["key"], state["state"]["pos"]
            self._twister, self._counters[_USED:] = np.concatenate([words, words]), (position, _WORDS)
            self._draws[...] = _tempered(words)

    def fill(self, orders: Array) -> None:
        """Shuffle once for each row of `orders`, and copy the order there."""
        counters = self._counters
        counters[_ORDERS_LEFT] = len(orders)
        with _LINKED.borrow(self._backend) as (kernel, run):
            slots, arrays = vars(kernel).values(), (counters, self._order, orders[::-1], self._twister, self._draws)
            for slot, array in zip(slots, arrays, strict=True):
                slot.bind(array)
            while counters[_ORDERS_LEFT]:
                if self._twister is None:
                    counters[_USED:] = 0, (counters[_ORDERS_LEFT] - 1) * (counters[_ROWS] - 1) + counters[_LAST]
                    kernel.draws.bind(self._random.randint(0, 2**32, counters[_DRAWN], dtype=np.uint32))
                run()
            for slot in slots:
                slot.bind(None)


@dataclass
class _Shuffles(Kernel):
    """NumPy's Fisher-Yates shuffle, which fills places from the last down. It returns early if the draws run out."""

    counters: Slot
    order: Slot
    #: Finished orders go to its rows, from the last up.
    out: Slot
    #: If bound: the twister's words, and as many again of scratch. It then renews the draws.
    twister: Slot
    draws: Slot


def _link(backend: CpuBackend) -> tuple[_Shuffles, Callable[[], object]]:
    kernel = _Shuffles(*map(Slot, (np.int64, np.int64, np.int64, np.uint32, np.uint32)))
    return kernel, backend.link([serial(kernel)]).run


#: Linking takes as long as 50,000 swaps.
_LINKED = Pool(_link)


@emits(_Shuffles)
def _shuffles(
    code: Builder, span: Span, *, counters: Matrix, order: Matrix, out: Matrix, twister: Matrix, draws: Matrix
) -> None:  # fmt: skip
    count, places = counters.first, order.first
    rows = count[_ROWS]
    with code.repeat_while(lambda: count[_ORDERS_LEFT] > 0):
        start = count[_LAST]
        with code.when(count[_USED].equals(count[_DRAWN]) & (start > 0)):
            with code.when(~twister.first.is_set):
                code.leave()
            _twist(code, twister.first, draws.first)
            count[_USED] = 0
        picks = draws.first + count[_USED]
        taken, last = _pick(code, picks, count[_DRAWN] - count[_USED], start)
        count[_USED] += taken
        with code.loop(0, start - last) as step:
            place, other = start - step, picks[step].to(INT)
            places[place], places[other] = places[other], places[place]
        count[_LAST] = last.equals(0).choose(rows - 1, last)
        with code.when(last.equals(0)):
            count[_ORDERS_LEFT] -= 1
            finished = out.row(count[_ORDERS_LEFT])
            with code.loop(0, rows) as row:
                finished[row] = places[row]


def _pick(code: Builder, words: Pointer, count: Value, start: Value) -> tuple[Value, Value]:
    """Overwrite draws with the partners of the places from `start` down. Give the draws used, and the next place.

    A draw is cut to the bits that its place needs, and skipped if it points beyond the place. NumPy spends most of its
    time in mispredicting those skips, so here they are no branch, and the swaps come in a loop of their own.
    """
    index, place, mask = code.variable(0), code.variable(start), code.variable(2**32 - 1)
    with code.repeat_while(lambda: (index.value < count) & (place.value > 0)):
        with code.repeat_while(lambda: place.value <= mask.value >> 1):
            mask.value >>= 1
        # So many draws can neither run out nor reach a place that needs a bit less.
        stop = (index.value + place.value - (mask.value >> 1)).at_most(count)
        with code.loop(index.value, stop) as draw:
            partner = words[draw].to(INT) & mask.value
            words[start - place.value] = partner.to(words.element)
            place.value -= (partner <= place.value).to(INT)
        index.value = stop
    return index.value, place.value


def _twist(code: Builder, words: Pointer, draws: Pointer) -> None:
    """Replace the words by the next ones of Matsumoto and Nishimura's recurrence, and temper those into `draws`."""
    with code.loop(0, _WORDS, _LANES) as k:
        own, following, far = (words.vector(k + distance, _LANES) for distance in (0, 1, 397))
        joined = own & 0x80000000 | following & 0x7FFFFFFF
        words[k + _WORDS] = far ^ joined >> 1 ^ (0 - (joined & 1)) & 0x9908B0DF
    with code.loop(0, _WORDS, _LANES) as k:
        words[k] = word = words.vector(k + _WORDS, _LANES)
        draws[k] = _tempered(word)


def _tempered(word: Any) -> Any:
    """Of an array, or of a value in code."""
    word = word ^ word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18
