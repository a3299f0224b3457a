"""Turns a program into the tables that the runtime walks, compiling each kind of stage once."""

import ctypes
from array import array
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ranvier.engine.buffers import address_of
from ranvier.engine.native import runtime
from ranvier.engine.native.compiler import Code
from ranvier.engine.native.helpers import HELPERS
from ranvier.engine.program import Argument, Loop, Pass, Phase, Slot, Span, Stage, Transposed, Whole
from ranvier.engine.vector.builder import Builder, Target
from ranvier.engine.vector.values import ADDRESS, INT, Matrix, Pointer, Type, Value

#: Kernels kept loaded besides those that living programs use.
MAX_KERNELS = 512
#: Building widths and strides into a stage saves some 25 ns each time it runs, and takes some 10 ms.
_ROUNDS_TO_REPAY = 400_000
_ROUNDS_WORTH_COUNTING = 100

Passing: TypeAlias = Literal["integer", "slot", "whole", "rows"]


class Kernel(NamedTuple):
    """All that shapes a stage's code."""

    kind: Any  # a subclass of Stage
    variant: Hashable
    #: For each argument: its name, how it is passed, and its element type.
    signature: tuple[tuple[str, Passing, np.dtype[Any]], ...]
    #: For specialised code, each argument's `_Packed.shape`.
    shapes: tuple[tuple[int, ...], ...] | None = None


class _Packed(NamedTuple):
    passing: Passing
    dtype: np.dtype[Any]
    words: tuple[int, ...]
    #: The words that are not addresses, and the value of a constant cell.
    shape: tuple[int, ...]


_WORD = np.dtype(np.int64)
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class NativeProgram:
    def __init__(self, work: Sequence[Phase] | Loop, target: Target) -> None:
        self._work, self._target = work, target
        functions = _runtime(target).addresses
        self._main = _ENTRY(functions["train" if isinstance(work, Loop) else "run"])
        self._serve = _ENTRY(functions["serve"])
        # The tables hold bare addresses, so all that they point to must live as long as they do.
        self._kept: list[object] = [work]
        self._rounds: list[int] | None = None
        self._link(is_specialised=False)

    def note_rounds(self, rounds: int) -> None:
        if self._is_specialised or rounds < _ROUNDS_WORTH_COUNTING:
            return
        self._rounds = self._rounds or _rounds_of(tuple(self._specialised))
        self._rounds[0] += rounds
        if self._rounds[0] > _ROUNDS_TO_REPAY:
            self._link(is_specialised=True)

    def run_on(self, threads: int) -> int:
        if threads == 1:
            self.run()
            return 1

        def work(helpers: int) -> None:
            nonlocal threads
            threads = 1 + helpers
            self._main(self._entry(threads))

        HELPERS.lend(threads - 1, self._serve, work)
        return threads

    def _link(self, is_specialised: bool) -> None:
        """Both kinds of code do the same arithmetic in the same order, so a run can change from one to the other."""
        self._is_specialised = is_specialised
        self._specialised: list[Kernel] = []
        self._stages: dict[int, int] = {}
        self._entries: dict[int, ctypes.c_void_p] = {}
        self.run = partial(self._main, self._entry(1))
        vars(self.run)["kept"] = self._kept  # `run` may outlive this object

    def _entry(self, threads: int) -> ctypes.c_void_p:
        if threads not in self._entries:
            work = self._work
            parts = (work.prepare, work.opening, work.block, work.closing) if isinstance(work, Loop) else (work,)
            words = [threads, HELPERS.address, *(self._phases(part, threads) for part in parts)]
            if isinstance(work, Loop):
                words += [
                    *map(address_of, (work.progress, work.job, work.offsets.words, work.records)),
                    len(work.records),
                ]
            self._entries[threads] = ctypes.c_void_p(self._table(words))
        return self._entries[threads]

    def _phases(self, phases: Sequence[Phase], threads: int) -> int:
        """Phases that one thread runs need no meeting between them, so they become one."""
        joined: list[tuple[list[Pass], bool]] = []
        for phase in phases:
            passes, is_shared = [each for each in phase.passes if each.stages], phase.parallel and threads > 1
            if passes and (is_shared or not joined or joined[-1][1]):
                joined.append(([], is_shared))
            if passes:
                joined[-1][0].extend(passes)
        return self._list(self._table([self._list(map(self._pass, passes)), is_shared]) for passes, is_shared in joined)

    def _pass(self, each: Pass) -> int:
        return self._table([self._list(map(self._stage, each.stages)), address_of(each.rows), *each[2:]])

    def _stage(self, stage: Stage) -> int:
        if id(stage) not in self._stages:
            packed = {name: _pack(argument) for name, argument in stage.arguments.items()}
            signature = tuple((name, each.passing, each.dtype) for name, each in packed.items())
            general = Kernel(type(stage), stage.variant, signature)
            self._specialised.append(general._replace(shapes=tuple(each.shape for each in packed.values())))
            code = _kernel(self._specialised[-1] if self._is_specialised else general, self._target)
            self._kept.append(code)
            words = (word for each in packed.values() for word in each.words)
            self._stages[id(stage)] = self._table([code.addresses["kernel"], *words])
        return self._stages[id(stage)]

    def _list(self, addresses: Iterable[int]) -> int:
        return self._table([*addresses, 0])

    def _table(self, words: Sequence[int]) -> int:
        table = array("q", words)
        self._kept.append(table)
        return table.buffer_info()[0]


def kernel_source(kernel: Kernel, target: Target) -> str:
    """The function that unpacks what `_pack` packed, and does the stage's work."""
    reals = (dtype for _, passing, dtype in kernel.signature if dtype.kind == "f" and passing != "slot")
    code = Builder(target, next(reals, np.dtype(np.float64)))
    with code.function("kernel", ADDRESS, INT, INT, INT, INT) as (address, first, size, piece, threads):
        words = Pointer(address, INT)
        arguments: dict[str, Value | Matrix | Hashable] = {} if kernel.variant is None else {"variant": kernel.variant}
        for index, (name, passing, dtype) in enumerate(kernel.signature):
            count = {"integer": 1, "slot": 1, "whole": 3, "rows": 5}[passing]
            source = words.follow(0, INT) if passing == "slot" else words
            if kernel.shapes is None or passing == "slot":
                shape = [words[0]] if passing == "integer" else [source[i] for i in range(1, max(count, 3))]
            else:
                shape = [code.integer(number) for number in kernel.shapes[index]]
            start = source.follow(0, Type.of(dtype))
            if passing == "rows":
                start = start.moved(first * shape.pop(2) + piece * shape.pop(2))
            arguments[name] = shape[0] if passing == "integer" else Matrix(start, *shape)
            words += count
        kernel.kind.emit(code, Span(first, size, threads), **arguments)
    return str(code)


def _pack(argument: Argument) -> _Packed:
    """An array is its address and strides; and for rows, how far its start moves per row and per piece."""
    if isinstance(argument, int):
        return _Packed("integer", _WORD, (argument,), (argument,))
    if isinstance(argument, Slot):
        return _Packed("slot", argument.dtype, (address_of(argument.words),), ())
    values = argument if isinstance(argument, np.ndarray) else argument.array
    piece_stride, *strides = (0, 0, *values.strides)[-3:]
    if values.shape == (1,) or (isinstance(argument, Whole) and values.ndim == 1):
        known = values.tolist() if values.shape == (1,) and values.dtype == _WORD and not values.flags.writeable else []
        return _Packed("whole", values.dtype, (address_of(values), *strides), (*strides, *known))
    advance = strides[0] if values.ndim == 2 and not isinstance(argument, Whole) else 0
    shape = (*(strides[::-1] if isinstance(argument, Transposed) else strides), advance, piece_stride)
    return _Packed("rows", values.dtype, (address_of(values), *shape), shape)


@lru_cache(MAX_KERNELS)
def _kernel(kernel: Kernel, target: Target) -> Code:
    # Specialised code would crowd the disk, and only a run that can afford to compile it asks for it.
    is_kept = kernel.shapes is None and kernel.kind.__module__.startswith("ranvier.engine.")
    return Code(partial(kernel_source, kernel, target), repr(kernel) if is_kept else None, target, "kernel")


@lru_cache(64)
def _rounds_of(kernels: tuple[Kernel, ...]) -> list[int]:
    """A counter that all programs of these shapes share, since they can share specialised code too."""
    return [0]


_runtimes: dict[Target, Code] = {}


def _runtime(target: Target) -> Code:
    """Loaded for good, since helpers may be inside it at any time. Of two racing threads, the first wins."""
    if target not in _runtimes:
        _runtimes.setdefault(target, Code(partial(runtime.source, target), "runtime", target, "run", "train", "serve"))
    return _runtimes[target]
