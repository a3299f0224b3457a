"""Kernels as native functions: how their arguments are packed into words, and the code that unpacks them."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ranvier.backends.cpu.kernels.registry import EMITTERS, Span
from ranvier.backends.cpu.vector.builder import Builder, Target
from ranvier.backends.cpu.vector.values import ADDRESS, INT, Matrix, Pointer, Type, Value
from ranvier.compiler.buffers import address_of, fixed_value
from ranvier.compiler.program import Argument, Kernel, Slot, Transposed, Whole

Passing: TypeAlias = Literal["integer", "slot", "whole", "rows"]

_WORD, _DOUBLE = np.dtype(np.int64), np.dtype(np.float64)
_WORDS_PASSED = {"integer": 1, "slot": 1, "whole": 3, "rows": 5}


class KernelKey(NamedTuple):
    """All that shapes a kernel's code."""

    kind: Any  # a subclass of Kernel
    variant: Hashable
    #: For each argument: its name, how it is passed, and its element type.
    signature: tuple[tuple[str, Passing, np.dtype[Any]], ...]
    #: For specialised code, each argument's words that are not addresses, and the value of a fixed scalar.
    shapes: tuple[tuple[int, ...], ...] | None = None
    #: Whether a product skips zeros. The address of its dense code then follows its arguments.
    skips_zeros: bool = False


class LoopKey(NamedTuple):
    """A loop that is inlined. Its words are the address of its number of rows, and then its kernels' arguments."""

    kernels: tuple[KernelKey, ...]
    #: None unless it is fixed.
    rows: int | None
    grain: int


class InlinedKey(NamedTuple):
    """Some loops as one function, which one thread runs in place of the runtime's walk and a call for each kernel."""

    loops: tuple[LoopKey, ...]


def pack(kernel: Kernel) -> tuple[KernelKey, list[int], list[int]]:
    """The key of a kernel's specialised code, the words of its arguments, and the places of the addresses in them."""
    signature, shapes, words, addresses = [], [], list[int](), []
    for name, argument in kernel.arguments.items():
        passing, dtype, own_words, shape = _pack(argument)
        signature.append((name, passing, dtype))
        shapes.append(shape)
        if passing != "integer":
            addresses.append(len(words))
        words += own_words
    return KernelKey(type(kernel), kernel.variant, tuple(signature), tuple(shapes)), words, addresses


def kernel_source(key: KernelKey | InlinedKey, target: Target) -> str:
    code = Builder(target, _DOUBLE)
    with code.function("kernel", ADDRESS, INT, INT, INT, INT) as (address, first, size, piece, threads):
        words = Pointer(address, INT)
        if isinstance(key, KernelKey):
            _emit_kernel(code, key, words, Span(first, size, threads), piece)
        else:
            for loop in key.loops:
                words = _emit_loop(code, loop, words)
    return str(code)


def _emit_loop(code: Builder, loop: LoopKey, words: Pointer) -> Pointer:
    rows = words.follow(0, INT)[0] if loop.rows is None else code.integer(loop.rows)
    starts = [words + 1]
    for kernel in loop.kernels:
        starts.append(starts[-1] + sum(_WORDS_PASSED[passing] for _, passing, _ in kernel.signature))
    with code.loop(0, rows, loop.grain) as row:
        span = Span(row, (rows - row).at_most(loop.grain), code.integer(1))
        for kernel, start in zip(loop.kernels, starts, strict=False):
            _emit_kernel(code, kernel, start, span, code.integer(0))
    return starts[-1]


def _emit_kernel(code: Builder, kernel: KernelKey, words: Pointer, span: Span, piece: Value) -> None:
    """Unpack what `pack` packed, and do the kernel's work."""
    reals = (dtype for _, passing, dtype in kernel.signature if dtype.kind == "f" and passing != "slot")
    code.compute_in(next(reals, _DOUBLE))
    address = words.address
    arguments: dict[str, Value | Matrix | Hashable] = {} if kernel.variant is None else {"variant": kernel.variant}
    for index, (name, passing, dtype) in enumerate(kernel.signature):
        count = _WORDS_PASSED[passing]
        source = words.follow(0, INT) if passing == "slot" else words
        if kernel.shapes is None or passing == "slot":
            shape = [words[0]] if passing == "integer" else [source[i] for i in range(1, max(count, 3))]
        else:
            shape = [code.integer(number) for number in kernel.shapes[index]]
        start = source.follow(0, Type.of(dtype))
        if passing == "rows":
            start = start.moved(span.first * shape.pop(2) + piece * shape.pop(2))
        arguments[name] = shape[0] if passing == "integer" else Matrix(start, *shape)
        words += count

    def run_dense() -> None:
        code.call(words.follow(0, INT).address, address, span.first, span.size, piece, span.threads)
        code.leave()

    EMITTERS[kernel.kind](code, span._replace(run_dense=run_dense if kernel.skips_zeros else None), **arguments)


def _pack(argument: Argument) -> tuple[Passing, np.dtype[Any], tuple[int, ...], tuple[int, ...]]:
    """How an argument is passed, its element type, its words, and those that specialised code has built in.

    An array is its address and strides; and for rows, how far its start moves per row and per piece.
    """
    if isinstance(argument, int):
        return "integer", _WORD, (argument,), (argument,)
    if isinstance(argument, Slot):
        return "slot", argument.dtype, (address_of(argument.words),), ()
    values = argument if isinstance(argument, np.ndarray) else argument.array
    piece_stride, *strides = (0, 0, *values.strides)[-3:]
    if values.shape == (1,) or (isinstance(argument, Whole) and values.ndim == 1):
        known = () if (value := fixed_value(values)) is None else (value,)
        return "whole", values.dtype, (address_of(values), *strides), (*strides, *known)
    advance = strides[0] if values.ndim == 2 and not isinstance(argument, Whole) else 0
    shape = (*(strides[::-1] if isinstance(argument, Transposed) else strides), advance, piece_stride)
    return "rows", values.dtype, (address_of(values), *shape), shape
