"""Turns a program into the tables that the runtime walks, compiling each kind of stage once."""

import ctypes
from array import array
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias

import numpy as np

from ranvier.engine.buffers import address_of
from ranvier.engine.native import runtime
from ranvier.engine.native.compiler import Code
from ranvier.engine.native.helpers import HELPERS
from ranvier.engine.program import Argument, Loop, Pass, Phase, Slot, Span, Stage, Whole
from ranvier.engine.vector.builder import Builder, Target
from ranvier.engine.vector.values import ADDRESS, INT, Matrix, Pointer, Type, Value

#: Kernels kept loaded besides those that living programs use.
MAX_KERNELS = 512

Passing: TypeAlias = Literal["integer", "slot", "whole", "rows"]
#: For each argument: its name, how it is passed, and its element type.
Signature: TypeAlias = tuple[tuple[str, Passing, np.dtype[Any]], ...]
#: All that shapes a stage's code: its class, its variant and its signature.
Kernel: TypeAlias = tuple[type[Stage], Hashable, Signature]

_WORD = np.dtype(np.int64)
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class NativeProgram:
    def __init__(self, work: Sequence[Phase] | Loop, target: Target) -> None:
        self._work, self._target = work, target
        functions = _runtime(target).addresses
        self._main = _ENTRY(functions["train" if isinstance(work, Loop) else "run"])
        self._serve = _ENTRY(functions["serve"])
        # The tables hold bare addresses, so all that they point to must live as long as they do.
        self._kept: list[object] = []
        self._stages: dict[int, int] = {}
        self._entries: dict[int, ctypes.c_void_p] = {}
        self.run = partial(self._main, self._entry(1))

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

    def _entry(self, threads: int) -> ctypes.c_void_p:
        if threads not in self._entries:
            work = self._work
            parts = (work.prepare, work.opening, work.block, work.closing) if isinstance(work, Loop) else (work,)
            words = [threads, HELPERS.address, *(self._phases(part, threads) for part in parts)]
            if isinstance(work, Loop):
                words += [*map(address_of, (work.progress, work.job, work.offsets.words, work.records)), len(work.records)]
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
        return self._table([self._list(map(self._stage, each.stages)), address_of(each.rows), each.align, each.grain])

    def _stage(self, stage: Stage) -> int:
        if id(stage) not in self._stages:
            signature, words = [], []
            for name, argument in stage.arguments.items():
                passing, element, own_words = _pack(argument)
                signature.append((name, passing, element))
                words += own_words
            kernel = _kernel((type(stage), stage.variant, tuple(signature)), self._target)  # type: ignore[arg-type]
            self._kept.append(kernel)
            self._stages[id(stage)] = self._table([kernel.addresses["kernel"], *words])
        return self._stages[id(stage)]

    def _list(self, addresses: Iterable[int]) -> int:
        return self._table([*addresses, 0])

    def _table(self, words: Sequence[int]) -> int:
        table = array("q", words)
        self._kept.append(table)
        return table.buffer_info()[0]


def kernel_source(kernel: Kernel, target: Target) -> str:
    """The function that unpacks what `_pack` packed, and does the stage's work."""
    kind, variant, signature = kernel
    reals = (dtype for _, passing, dtype in signature if dtype.kind == "f" and passing != "slot")
    code = Builder(target, next(reals, np.dtype(np.float64)))
    with code.function("kernel", ADDRESS, INT, INT, INT) as (address, first, size, part):
        words = Pointer(address, INT)
        arguments: dict[str, Value | Matrix | Hashable] = {} if variant is None else {"variant": variant}
        for name, passing, dtype in signature:
            source = words.follow(0, INT) if passing == "slot" else words
            start = source.follow(0, Type.of(dtype))
            if passing == "rows":
                start = start.moved(first * words[3] + part * words[4])
            arguments[name] = words[0] if passing == "integer" else Matrix(start, source[1], source[2])
            words += {"integer": 1, "slot": 1, "whole": 3, "rows": 5}[passing]
        kind.emit(code, Span(first, size), **arguments)
    return str(code)


def _pack(argument: Argument) -> tuple[Passing, np.dtype[Any], tuple[int, ...]]:
    """An array is its address and strides; and for rows, how far its start moves per row and per thread."""
    if isinstance(argument, int):
        return "integer", _WORD, (argument,)
    if isinstance(argument, Slot):
        return "slot", argument.dtype, (address_of(argument.words),)
    values = argument.array if isinstance(argument, Whole) else argument
    thread_stride, row_stride, column_stride = (0, 0, *values.strides)[-3:]
    words = address_of(values), row_stride, column_stride
    if values is not argument or values.shape == (1,):
        return "whole", values.dtype, words
    return "rows", values.dtype, (*words, row_stride if values.ndim == 2 else 0, thread_stride)


@lru_cache(MAX_KERNELS)
def _kernel(kernel: Kernel, target: Target) -> Code:
    return Code(kernel_source(kernel, target), target, "kernel")


_runtimes: dict[Target, Code] = {}


def _runtime(target: Target) -> Code:
    """Loaded for good, since helpers may be inside it at any time. Of two racing threads, the first wins."""
    if target not in _runtimes:
        _runtimes.setdefault(target, Code(runtime.source(target), target, "run", "train", "serve"))
    return _runtimes[target]
