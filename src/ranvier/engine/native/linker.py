"""Turns a program into the tables that the runtime walks, compiling each kind of stage once."""

import ctypes
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ranvier.engine.buffers import Array, address_of
from ranvier.engine.native import runtime
from ranvier.engine.native.compiler import Code
from ranvier.engine.native.helpers import HELPERS
from ranvier.engine.program import Argument, Loop, Pass, Phase, Slot, Span, Stage, Whole
from ranvier.engine.vector.builder import Builder, Target
from ranvier.engine.vector.values import ADDRESS, INT, Matrix, Pointer, Type, Value

#: Kernels kept loaded besides those that living programs use.
MAX_KERNELS = 512

#: For each argument: its name, its element type (None for an integer), and whether it comes through a slot.
Signature: TypeAlias = tuple[tuple[str, np.dtype[Any] | None, bool], ...]
#: All that shapes a stage's code: its class, its variant and its signature.
Kernel: TypeAlias = tuple[type[Stage], Hashable, Signature]

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class NativeProgram:
    def __init__(self, work: Sequence[Phase] | Loop, target: Target) -> None:
        self._target = target
        # The tables hold bare addresses, so all that they point to must live as long as they do.
        self._kept: list[object] = [work]
        if isinstance(work, Loop):
            words = [self._phases(part) for part in (work.prepare, work.opening, work.block, work.closing)]
            words += [*map(address_of, (work.progress, work.job, work.offsets.words, work.records))]
            words.append(len(work.records))
        else:
            words = [self._phases(work)]
        functions = _runtime(target).addresses
        self._serve, self._main = (
            _ENTRY(functions["serve"]),
            _ENTRY(functions["train" if isinstance(work, Loop) else "run"]),
        )
        self._words = words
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
            self._entries[threads] = ctypes.c_void_p(self._table([threads, HELPERS.address, *self._words]))
        return self._entries[threads]

    def _phases(self, phases: Sequence[Phase]) -> int:
        return self._list(
            self._table(
                [self._list(self._pass(each) for each in phase.passes if each.stages), phase.parallel]
            )
            for phase in phases
            if any(each.stages for each in phase.passes)
        )

    def _pass(self, each: Pass) -> int:
        return self._table(
            [self._list(map(self._stage, each.stages)), address_of(each.rows), each.align, each.grain]
        )

    def _stage(self, stage: Stage) -> int:
        arguments = stage.arguments
        signature = tuple(
            (name, _element(value), isinstance(value, Slot)) for name, value in arguments.items()
        )
        kernel = _kernel((type(stage), stage.variant, signature), self._target)  # type: ignore[arg-type]
        self._kept.append(kernel)
        return self._table(
            [kernel.addresses["kernel"], *(word for value in arguments.values() for word in _words(value))]
        )

    def _list(self, addresses: Iterable[int]) -> int:
        return self._table([*addresses, 0])

    def _table(self, words: Sequence[int]) -> int:
        table = np.array(words, np.int64)
        self._kept.append(table)
        return address_of(table)


def kernel_source(kernel: Kernel, target: Target) -> str:
    """The function that unpacks what `_words` packed, and does the stage's work."""
    kind, variant, signature = kernel
    reals = (
        dtype for _, dtype, is_slot in signature if dtype is not None and dtype.kind == "f" and not is_slot
    )
    code = Builder(target, next(reals, np.dtype(np.float64)))
    with code.function("kernel", ADDRESS, INT, INT, INT) as (address, first, size, part):
        words = Pointer(address, INT)
        arguments: dict[str, Value | Matrix | Hashable] = {} if variant is None else {"variant": variant}
        for name, element, is_slot in signature:
            if element is None:
                arguments[name] = words[0]
            elif is_slot:
                slot = words.follow(0, INT)
                arguments[name] = Matrix(slot.follow(0, Type.of(element)), slot[1], slot[2])
            else:
                start = words.follow(0, Type.of(element)).moved(first * words[3] + part * words[4])
                arguments[name] = Matrix(start, words[1], words[2])
            words += 1 if element is None or is_slot else 5
        kind.emit(code, Span(first, size), **arguments)
    return str(code)


def _words(argument: Argument) -> tuple[int, ...]:
    """For an array: its address, its strides, and how far its start moves per row in hand and per thread."""
    if isinstance(argument, int):
        return (argument,)
    if isinstance(argument, Slot):
        return (address_of(argument.words),)
    array: Array = argument.array if isinstance(argument, Whole) else argument
    thread_stride, row_stride, column_stride = (0, 0, *array.strides)[-3:]
    advance = row_stride if array is argument and array.ndim == 2 else 0
    return address_of(array), row_stride, column_stride, advance, thread_stride


def _element(argument: Argument) -> np.dtype[Any] | None:
    return (
        None
        if isinstance(argument, int)
        else (argument.array if isinstance(argument, Whole) else argument).dtype
    )


@lru_cache(MAX_KERNELS)
def _kernel(kernel: Kernel, target: Target) -> Code:
    return Code(kernel_source(kernel, target), target, "kernel")


_runtimes: dict[Target, Code] = {}


def _runtime(target: Target) -> Code:
    """Loaded for good, since helpers may be inside it at any time. Of two racing threads, the first wins."""
    if target not in _runtimes:
        _runtimes.setdefault(target, Code(runtime.source(target), target, "run", "train", "serve"))
    return _runtimes[target]
