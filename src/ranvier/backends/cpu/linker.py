"""Turns a program into the tables that the runtime walks, compiling each kind of kernel once."""

import ctypes
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from time import perf_counter

from ranvier.arrays import Array
from ranvier.backends.cpu import runtime
from ranvier.backends.cpu.functions import InlinedKey, KernelKey, LoopKey, kernel_source, pack
from ranvier.backends.cpu.jit import Code
from ranvier.backends.cpu.thread_pool import POOL
from ranvier.backends.cpu.vector.builder import Target
from ranvier.compiler.buffers import address_of, fixed_value
from ranvier.compiler.program import Kernel, Loop, Region
from ranvier.tuning import TUNING

#: Kernels kept loaded besides those that living programs use.
MAX_KERNELS = 512
_BLOCKS_WORTH_COUNTING = 100
#: Compile time grows faster than a function's length.
_MOST_INLINED = 32

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class LinkedProgram:
    """Calls the runtime's `function` with an entry table: the lists of regions in `parts`, and then `words`.

    The `movable` arrays, which are contiguous, can later be exchanged for others of their shapes.
    """

    #: The seconds that this process has spent in long calls of programs that could have skipped zeros.
    _dense_seconds = 0.0

    def __init__(
        self, target: Target, function: str, parts: Sequence[Sequence[Region]], words: Sequence[int] = (),
        movable: Sequence[Array] = (),
    ) -> None:  # fmt: skip
        self._target, self._parts, self._words = target, parts, words
        functions = _runtime(target).addresses
        self._main, self._serve = _ENTRY(functions[function]), _ENTRY(functions["serve"])
        # The tables hold bare addresses, so all that they point to must live as long as they do.
        self._kept: list[object] = [movable, parts, movable]
        self._bases = [address_of(each) for each in movable]
        self._linked_ranges = [range(base, base + each.nbytes) for base, each in zip(self._bases, movable, strict=True)]
        #: For each address in a movable array: its table and its place there, the array's number and the offset.
        self._relocations: list[tuple[array[int], int, int, int]] = []
        self._blocks: list[int] | None = None
        self._link(is_specialised=False)

    def relocate(self, arrays: Sequence[Array]) -> None:
        """Use these in place of the movable arrays."""
        self._kept[0], self._bases = arrays, [address_of(each) for each in arrays]
        for table, place, number, offset in self._relocations:
            table[place] = self._bases[number] + offset

    def count_blocks(self, blocks: int, ahead: int) -> None:
        if self._is_specialised or blocks < min(_BLOCKS_WORTH_COUNTING, TUNING.blocks_to_specialise):
            return
        self._blocks = self._blocks or _counter_of(tuple(self.keys))
        self._blocks[0] += blocks
        if self._blocks[0] + ahead > TUNING.blocks_to_specialise:
            self._link(is_specialised=True)

    def run_on(self, threads: int) -> int:
        if not self._could_skip:
            return self._run_on(threads)
        start, obtained = perf_counter(), self._run_on(threads)
        LinkedProgram._dense_seconds += perf_counter() - start
        if LinkedProgram._dense_seconds >= TUNING.seconds_to_skip_zeros:
            self._link(self._is_specialised)
        return obtained

    def _run_on(self, threads: int) -> int:
        if threads == 1:
            self.run()
            return 1

        def work(workers: int) -> None:
            nonlocal threads
            threads = 1 + workers
            self._main(self._entry(threads))

        POOL.lend(threads - 1, self._serve, work)
        return threads

    def _link(self, is_specialised: bool) -> None:
        """All kinds of code add the same terms in the same order, so a run can change from one to another."""
        self._is_specialised, self._could_skip = is_specialised, False
        self._skips_zeros = LinkedProgram._dense_seconds >= TUNING.seconds_to_skip_zeros
        self.keys: list[KernelKey] = []
        self._loops: dict[int, int] = {}
        self._entries: dict[int, ctypes.c_void_p] = {}
        self.run = partial(self._main, self._entry(1))
        vars(self.run)["kept"] = self._kept  # `run` may outlive this object

    def _entry(self, threads: int) -> ctypes.c_void_p:
        if threads not in self._entries:
            words = [threads, POOL.address, *(self._regions(part, threads) for part in self._parts), *self._words]
            self._entries[threads] = ctypes.c_void_p(
                self._table(words, range(len(words) - len(self._words), len(words)))
            )
        return self._entries[threads]

    def _regions(self, regions: Sequence[Region], threads: int) -> int:
        """Regions that one thread runs need no barrier between them, so they become one."""
        joined: list[tuple[list[Loop], bool]] = []
        for region in regions:
            loops, is_shared = [loop for loop in region.loops if loop.kernels], region.is_parallel and threads > 1
            if loops and (is_shared or not joined or joined[-1][1]):
                joined.append(([], is_shared))
            if loops:
                joined[-1][0].extend(loops)
        tables = []
        for loops, is_shared in joined:
            is_inlined = self._is_specialised and not is_shared and _can_inline(loops)
            listed = [self._inlined(loops)] if is_inlined else map(self._loop, loops)
            tables.append(self._table([self._list(listed), is_shared]))
        return self._list(tables)

    def _loop(self, loop: Loop) -> int:
        if id(loop) not in self._loops:
            self._loops[id(loop)] = self._loop_table(loop, map(self._kernel, loop.kernels))
        return self._loops[id(loop)]

    def _loop_table(self, loop: Loop, kernels: Iterable[int]) -> int:
        arrays = (0 if each is None else address_of(each) for each in (loop.selection, loop.claimed))
        return self._table([self._list(kernels), address_of(loop.rows), *loop[2:-2], *arrays])

    def _inlined(self, loops: Sequence[Loop]) -> int:
        """One loop, of one kernel, that does all that these do."""
        keys, words, addresses = [], [0], list[int]()
        for loop in loops:
            words.append(address_of(loop.rows))
            packed = [pack(kernel) for kernel in loop.kernels]
            for _, own_words, own_addresses in packed:
                addresses += [len(words) + place for place in own_addresses]
                words += own_words
            keys.append(LoopKey(tuple(key for key, *_ in packed), fixed_value(loop.rows), loop.grain))
        words[0] = self._load(InlinedKey(tuple(keys)))
        return self._loop_table(Loop(()), [self._table(words, addresses)])

    def _kernel(self, kernel: Kernel) -> int:
        key, words, addresses = pack(kernel)
        self.keys.append(key)
        key = key if self._is_specialised else KernelKey(*key[:3])
        code = self._load(key)
        if kernel.may_skip_zeros and self._skips_zeros:
            code, words = self._load(key._replace(skips_zeros=True)), [*words, code]
        elif kernel.may_skip_zeros:
            self._could_skip = True
        return self._table([code, *words], [1 + place for place in addresses])

    def _load(self, key: KernelKey | InlinedKey) -> int:
        code = load_kernel(key, self._target)
        self._kept.append(code)
        return code.addresses["kernel"]

    def _list(self, addresses: Iterable[int]) -> int:
        return self._table([*addresses, 0])

    def _table(self, words: Sequence[int], addresses: Sequence[int] = ()) -> int:
        """`addresses` are the places of the words that may point into a movable array."""
        table = array("q", words)
        for number, linked in enumerate(self._linked_ranges):
            for place in addresses:
                if words[place] in linked:
                    self._relocations.append((table, place, number, offset := words[place] - linked.start))
                    table[place] = self._bases[number] + offset
        self._kept.append(table)
        return table.buffer_info()[0]


def _can_inline(loops: Sequence[Loop]) -> bool:
    """Whether the loops are plain, and their kernels so small and few that the calls between them count."""
    kernels = [kernel for loop in loops for kernel in loop.kernels]
    are_plain = all(not loop.pieces and loop.selection is None for loop in loops)
    return are_plain and 1 < len(kernels) <= _MOST_INLINED and not any(kernel.may_skip_zeros for kernel in kernels)


@lru_cache(MAX_KERNELS)
def load_kernel(key: KernelKey | InlinedKey, target: Target) -> Code:
    # Specialised code is not cached on disk: each shape has its own, and only long runs ask for it.
    is_kept = isinstance(key, KernelKey) and key.shapes is None and key.kind.__module__.startswith("ranvier.")
    return Code(partial(kernel_source, key, target), repr(key) if is_kept else None, target, "kernel")


@lru_cache(64)
def _counter_of(keys: tuple[KernelKey, ...]) -> list[int]:
    """The blocks run by all programs of these shapes, since they can share specialised code."""
    return [0]


_runtimes: dict[Target, Code] = {}


def _runtime(target: Target) -> Code:
    """Loaded for good, since workers may be inside it at any time. Of two racing threads, the first wins."""
    if target not in _runtimes:
        _runtimes.setdefault(target, Code(partial(runtime.source, target), "runtime", target, "run", "train", "serve"))
    return _runtimes[target]
