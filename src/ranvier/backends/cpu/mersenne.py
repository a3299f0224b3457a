"""`RandomState.shuffle` in native code: the same orders from the same draws, several times as fast."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.cpu.backend import CpuBackend
from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import INT, Matrix, Pointer, Value
from ranvier.compiler.buffers import scalar
from ranvier.compiler.program import Kernel, Slot, serial

#: The words of a Mersenne Twister's state, and how many of them are renewed at once.
_WORDS, _LANES = 624, 8


def shuffler(
    backend: CpuBackend, order: Array, random: np.random.RandomState, is_shared: bool
) -> Callable[[Array], None]:
    """What shuffles `order` once for each row of a matrix, and copies it there.

    A Mersenne Twister that is not shared is copied, and the copy goes its own way. Any other generator is asked for
    words in rounds, each of as many as are sure to be needed.
    """
    out, twister, draws = Slot(np.int64), Slot(np.uint32), Slot(np.uint32)
    orders_left, last, used, drawn = scalar(0), scalar(len(order) - 1), scalar(0), scalar(0)
    run = backend.link([serial(_Shuffles(order, len(order), out, orders_left, last, twister, draws, used, drawn))]).run
    if not is_shared and (state := random.get_state(legacy=False))["bit_generator"] == "MT19937":
        twister.bind(np.tile(state["state"]["key"], 2))
        draws.bind(np.empty(_WORDS, np.uint32))
        used[0], drawn[0] = state["state"]["pos"], _WORDS
        draws.array[used[0] :] = random.randint(0, 2**32, _WORDS - used[0], dtype=np.uint32)

    def fill(orders: Array) -> None:
        out.bind(orders[::-1])
        orders_left[0] = len(orders)
        while left := orders_left.item():
            if twister.array is None:
                used[0], drawn[0] = 0, (left - 1) * (len(order) - 1) + last.item()
                draws.bind(random.randint(0, 2**32, drawn.item(), dtype=np.uint32))
            run()

    return fill


@dataclass
class _Shuffles(Kernel):
    """NumPy's Fisher-Yates shuffle, which fills places from the last down. It returns early if the draws run out."""

    order: Array
    rows: int
    #: Finished orders go to its rows, from the last up.
    out: Slot
    orders_left: Array
    #: The next place to fill.
    last: Array
    #: If bound: the twister's words, and as many again of scratch. It then renews the draws.
    twister: Slot
    draws: Slot
    used: Array
    drawn: Array


@emits(_Shuffles)
def _shuffles(
    code: Builder, span: Span, *, order: Matrix, rows: Value, out: Matrix, orders_left: Matrix, last: Matrix,
    twister: Matrix, draws: Matrix, used: Matrix, drawn: Matrix,
) -> None:  # fmt: skip
    words, places = draws.first, order.first
    with code.repeat_while(lambda: orders_left.scalar > 0):
        start = last.scalar
        with code.when(used.scalar.equals(drawn.scalar) & (start > 0)):
            with code.when(~twister.first.is_set):
                code.leave()
            _twist(code, twister.first, words)
            used.first[0] = 0
        picks = words + used.scalar
        taken, last.first[0] = _pick(code, picks, drawn.scalar - used.scalar, start)
        used.first[0] = used.scalar + taken
        with code.loop(0, start - last.scalar) as step:
            place, other = start - step, picks[step].to(INT)
            places[place], places[other] = places[other], places[place]
        with code.when(last.scalar.equals(0)):
            orders_left.first[0], last.first[0] = orders_left.scalar - 1, rows - 1
            finished = out.row(orders_left.scalar)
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
        word ^= word >> 11
        word ^= word << 7 & 0x9D2C5680
        word ^= word << 15 & 0xEFC60000
        draws[k] = word ^ word >> 18
