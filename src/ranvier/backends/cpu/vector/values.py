"""Typed values and pointers of the code being emitted. Using an operator emits its instruction."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

ValueLike: TypeAlias = "Value | int | float"


class Type(NamedTuple):
    """`kind` is f, i or u as in NumPy, b for bfloat16, or p for an address. One lane is a scalar."""

    kind: str
    bits: int
    lanes: int = 1

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Type:
        return cls("u" if dtype.kind == "b" else dtype.kind, dtype.itemsize * 8)

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def suffix(self) -> str:
        """The type's part in the name of an intrinsic."""
        return f"{f'v{self.lanes}' if self.lanes > 1 else ''}{'f' if self.kind == 'f' else 'i'}{self.bits}"

    def __str__(self) -> str:
        return _spelled(self)

    def literal(self, number: float | Sequence[float]) -> str:
        scalar = self.times(1)
        if isinstance(number, Sequence):
            prefix, spelled = f"{scalar} ", {item: scalar.literal(item) for item in number}
            return f"<{', '.join([prefix + spelled[item] for item in number])}>"
        if self.lanes > 1:
            return f"splat ({scalar} {scalar.literal(number)})"
        if self.kind == "f":
            return "0x" + struct.pack(">d", np.float32(number) if self.bits == 32 else number).hex()
        return "null" if self.kind == "p" else str(int(number))


_NAMES = {("f", 16): "half", ("f", 32): "float", ("f", 64): "double", ("b", 16): "bfloat", ("p", 64): "ptr"}
INT, INT32, DOUBLE, ADDRESS, FLAG = Type("i", 64), Type("i", 32), Type("f", 64), Type("p", 64), Type("u", 1)


@cache
def _spelled(type: Type) -> str:
    name = _NAMES.get(type[:2], f"i{type.bits}")
    return f"<{type.lanes} x {name}>" if type.lanes > 1 else name


class Emitter(Protocol):
    """What values need of the builder that they belong to."""

    lanes: int

    def emit(self, instruction: str) -> None: ...
    def define(self, type: Type, instruction: str) -> Value: ...
    def constant(self, number: float | Sequence[float], type: Type) -> Value: ...
    def integer(self, number: Value | int) -> Value: ...
    def intrinsic(self, name: str, *operands: Value) -> Value: ...


class Value:
    """A scalar or a vector. Floating-point arithmetic is strict: nothing is reordered or assumed finite."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Emitter, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{_spelled(self.type)} {self.name}"

    def like(self, other: ValueLike | Sequence[float]) -> Value:
        """`other` as a value of this one's type."""
        return other if isinstance(other, Value) else self.code.constant(other, self.type)

    def _binary(self, whole: str, real: str, other: ValueLike) -> Value:
        instruction = real if self.type.kind == "f" else whole
        return self.code.define(self.type, f"{instruction} {self}, {self.like(other).name}")

    def _compare(self, whole: str, real: str, other: ValueLike) -> Value:
        instruction = f"fcmp {real}" if self.type.kind == "f" else f"icmp {whole}"
        return self.code.define(FLAG.times(self.type.lanes), f"{instruction} {self}, {self.like(other).name}")

    def __add__(self, other: ValueLike) -> Value:
        return self._binary("add", "fadd", other)

    def __sub__(self, other: ValueLike) -> Value:
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: ValueLike) -> Value:
        return self.like(other) - self

    def __mul__(self, other: ValueLike) -> Value:
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: ValueLike) -> Value:
        return self._binary("", "fdiv", other)

    def __floordiv__(self, other: ValueLike) -> Value:
        """Division of whole numbers that are not negative."""
        return self._binary("udiv", "", other)

    def __mod__(self, other: ValueLike) -> Value:
        return self._binary("urem", "", other)

    def __and__(self, other: ValueLike) -> Value:
        return self._binary("and", "", other)

    def __or__(self, other: ValueLike) -> Value:
        return self._binary("or", "", other)

    def __xor__(self, other: ValueLike) -> Value:
        return self._binary("xor", "", other)

    def __lshift__(self, other: ValueLike) -> Value:
        return self._binary("shl", "", other)

    def __rshift__(self, other: ValueLike) -> Value:
        return self._binary("lshr", "", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.code.define(self.type, f"fneg {self}")

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self)

    def __lt__(self, other: ValueLike) -> Value:
        return self._compare("slt", "olt", other)

    def __le__(self, other: ValueLike) -> Value:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: ValueLike) -> Value:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: ValueLike) -> Value:
        return self._compare("sge", "oge", other)

    def equals(self, other: ValueLike) -> Value:
        return self._compare("eq", "oeq", other)

    def differs(self, other: ValueLike) -> Value:
        """True for NaN, even against itself."""
        return self._compare("ne", "une", other)

    def choose(self, then: ValueLike, otherwise: ValueLike) -> Value:
        """`then` where this condition holds. At least one of the two must be a `Value`."""
        typed = then if isinstance(then, Value) else otherwise
        assert isinstance(typed, Value)
        return self.code.define(typed.type, f"select {self}, {typed.like(then)}, {typed.like(otherwise)}")

    def at_least(self, low: ValueLike) -> Value:
        """The larger of the two. A NaN in `self` stays."""
        return (self < low).choose(low, self)

    def at_most(self, high: ValueLike) -> Value:
        return (self > high).choose(high, self)

    def fma(self, factor: ValueLike, addend: ValueLike) -> Value:
        """`self * factor + addend`, rounded once wherever the processor can."""
        return self.code.intrinsic("fmuladd", self, self.like(factor), self.like(addend))

    def to(self, element: Type) -> Value:
        """The same number in each lane, as another type."""
        old, new = self.type, element.times(self.type.lanes)
        if old.kind == new.kind == "f":
            instruction = "fpext" if new.bits > old.bits else "fptrunc"
        elif "f" in (old.kind, new.kind):
            instruction = {"f": "fptosi", "i": "sitofp", "u": "uitofp"}[old.kind]
        else:
            instruction = "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
        if str(old) == str(new):
            return Value(self.code, new, self.name)
        return self.code.define(new, f"{instruction} {self} to {new}")

    def as_kind(self, kind: str) -> Value:
        """The same bits, read as another kind of number."""
        new = self.type._replace(kind=kind)
        return self.code.define(new, f"bitcast {self} to {new}")

    def broadcast(self, lanes: int | None = None) -> Value:
        vector = self.type.times(lanes or self.code.lanes)
        first = self.code.define(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle(first, [0] * vector.lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """Lanes picked from this vector followed by `other`."""
        mask = self.code.constant(picks, INT32.times(len(picks)))
        return self.code.define(self.type.times(len(picks)), f"shufflevector {self}, {other}, {mask}")

    def lane(self, index: int) -> Value:
        return self.code.define(self.type.times(1), f"extractelement {self}, i32 {index}")

    def split(self, count: int) -> list[Value]:
        """Undo `joined`."""
        lanes = self.type.lanes // count
        return (
            [self.shuffle(self, range(part * lanes, (part + 1) * lanes)) for part in range(count)]
            if count > 1
            else [self]
        )


def joined(vectors: Sequence[Value]) -> Value:
    """A power of two of vectors, end to end. LLVM takes them apart again, and interleaves the work on them."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return low.shuffle(high, range(2 * low.type.lanes))


def exchange(a: Value, b: Value, size: int) -> tuple[Value, Value]:
    """One round of a transposition: `a`'s odd groups of `size` lanes trade places with `b`'s even ones."""
    lanes = a.type.lanes
    low = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
    high = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
    return a.shuffle(b, low), a.shuffle(b, high)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of as many vectors as each has lanes."""
    vectors = list(rows)
    for bit in reversed(range(len(rows).bit_length() - 1)):
        for low in (lane for lane in range(len(rows)) if not lane & 1 << bit):
            high = low | 1 << bit
            vectors[low], vectors[high] = exchange(vectors[low], vectors[high], 1 << bit)
    return vectors


@dataclass(frozen=True)
class Pointer:
    """The address of a run of elements. Nothing is assumed about its alignment."""

    address: Value
    element: Type

    def moved(self, distance: Value | int, unit: Type | str = "i8") -> Pointer:
        """The address `distance` bytes further on."""
        if isinstance(distance, int) and distance == 0:
            return self
        code = self.address.code
        step = code.integer(distance)
        return Pointer(code.define(ADDRESS, f"getelementptr {unit}, {self.address}, {step}"), self.element)

    def __add__(self, elements: Value | int) -> Pointer:
        return self.moved(elements, self.element)

    def __getitem__(self, index: Value | int) -> Value:
        return self.vector(index, self.element.lanes)

    def __setitem__(self, index: Value | int, value: ValueLike) -> None:
        """Store a scalar or a whole vector."""
        code = self.address.code
        stored = value if isinstance(value, Value) else code.constant(value, self.element)
        code.emit(f"store {stored}, {(self + index).address}, align 1")

    def vector(self, index: Value | int, lanes: int | None = None) -> Value:
        code = self.address.code
        loaded = self.element.times(lanes or code.lanes)
        return code.define(loaded, f"load {loaded}, {(self + index).address}, align 1")

    def follow(self, index: Value | int, element: Type) -> Pointer:
        """The pointer that is stored at `index`."""
        return Pointer(replace(self + index, element=ADDRESS)[0], element)

    @property
    def is_set(self) -> Value:
        return self.address.differs(0)


@dataclass(frozen=True)
class Matrix:
    """An array as a kernel receives it. The strides are in bytes."""

    first: Pointer
    row_stride: Value
    column_stride: Value
    #: The value of a scalar, if it is built into the code.
    known: Value | None = None

    def row(self, index: Value | int) -> Pointer:
        return self.first if isinstance(index, int) and not index else self.first.moved(self.row_stride * index)

    @property
    def scalar(self) -> Value:
        """The value of an array of one element."""
        return self.first[0] if self.known is None else self.known
