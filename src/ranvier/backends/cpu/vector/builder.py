"""The vector builder: the only code that writes LLVM IR. It emits text, which is faster than `llvmlite.ir`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ranvier.backends.cpu.vector.values import ADDRESS, FLAG, INT, INT32, Pointer, Type, Value, ValueLike


class Target(NamedTuple):
    """A processor to emit code for."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def has_bfloat16(self) -> bool:
        return self.vector_bytes == 64 and "+avx512bf16" in self.features.split(",")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def calling_convention(self) -> str:
        return "win64cc" if "-windows-" in self.triple and not self.is_arm else "ccc"


class Variable:
    """A value that can be assigned in loops and branches. It ends up in a register."""

    def __init__(self, slot: Pointer) -> None:
        self._slot = slot

    @property
    def value(self) -> Value:
        return self._slot[0]

    @value.setter
    def value(self, new: ValueLike) -> None:
        self._slot[0] = new


class Builder:
    """Collects the functions of one module. `real` is the type that they compute in."""

    def __init__(self, target: Target, dtype: np.dtype[Any]) -> None:
        self.target = target
        self.compute_in(dtype)
        self._module: dict[str, None] = {}
        self._slots: list[str] = []
        self._body: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        return "\n".join(self._module)

    def compute_in(self, dtype: np.dtype[Any]) -> None:
        self.real, self.lanes = Type.of(dtype), self.target.vector_bytes // dtype.itemsize

    @contextmanager
    def function(self, name: str, *parameters: Type) -> Iterator[list[Value]]:
        values = [Value(self, parameter, "%" + self._fresh()) for parameter in parameters]
        self._slots, self._body = [], []
        yield values
        # A large frame must not step over the stack's guard page, and can call no function to see to that.
        signature = f"{self.target.calling_convention} void @{name}({', '.join(map(str, values))})"
        head = f'define {signature} nounwind "probe-stack"="inline-asm" {{'
        self._module["\n".join([head, *self._slots, *self._body, "ret void", "}"])] = None

    # Values

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def define(self, type: Type, instruction: str) -> Value:
        name = "%" + self._fresh()
        self._body.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def constant(self, number: float | Sequence[float], type: Type) -> Value:
        return Value(self, type, type.literal(number))

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number, INT)

    def splat(self, number: float) -> Value:
        """A vector of reals."""
        return self.constant(number, self.real.times(self.lanes))

    def lane_numbers(self, element: Type) -> Value:
        return self.constant(range(self.lanes), element.times(self.lanes))

    def first_lanes(self, count: Value) -> Value:
        """A flag for each lane, of which the first `count` are set."""
        return self.lane_numbers(INT32) < count.to(INT32).broadcast()

    def variable(self, initial: Value | int) -> Variable:
        first = self.integer(initial)
        slot = Value(self, ADDRESS, "%" + self._fresh())
        self._slots.append(f"{slot.name} = alloca {first.type}")
        variable = Variable(Pointer(slot, first.type))
        variable.value = first
        return variable

    def scratch(self, length: int) -> Pointer:
        """Space for that many reals on the stack."""
        start = Value(self, ADDRESS, "%" + self._fresh())
        self._slots.append(f"{start.name} = alloca [{length} x {self.real}], align {self.target.vector_bytes}")
        return Pointer(start, self.real)

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes of each of the `joined` vectors, always in the same order, and leave the result in all."""
        lanes = vector.type.lanes
        for bit in reversed(range(self.lanes.bit_length() - 1)):
            vector = combine(vector, vector.shuffle(vector, [lane ^ 1 << bit for lane in range(lanes)]))
        return vector

    def any_lane(self, flags: Value) -> Value:
        return self.bits_of(flags).differs(0)

    def bits_of(self, flags: Value) -> Value:
        """An integer with a bit for each lane."""
        packed = Type("u", flags.type.lanes)
        return self.define(packed, f"bitcast {flags} to {packed}")

    def lowest_bit(self, word: Value) -> Value:
        """The position of the lowest bit that is set in `word`, which must not be zero."""
        return self.intrinsic("cttz", word, self.constant(1, FLAG))

    # Control flow

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._fresh(), self._fresh()
        self.emit(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        body, after = self._fresh(), self._fresh()
        self.emit(f"br {condition()}, label %{body}, label %{after}\n{body}:")
        yield
        self.emit(f"br {condition()}, label %{body}, label %{after}\n{after}:")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Like `for index in range(start, stop, step)`, for a positive step."""
        index = self.variable(start)
        with self.repeat_while(lambda: index.value < stop):
            yield index.value
            index.value += step

    # Calls

    def call(self, function: str | Value, *arguments: Value) -> None:
        """Call a function of this module by name, or any other through its address."""
        callee = f"@{function}" if isinstance(function, str) else function.name
        self.emit(f"call {self.target.calling_convention} void {callee}({', '.join(map(str, arguments))})")

    def leave(self) -> None:
        """Return from the function."""
        self.emit(f"ret void\n{self._fresh()}:")

    def intrinsic(self, name: str, *operands: Value) -> Value:
        """One of LLVM's functions that every target can expand in place."""
        return self._external(operands[0].type, f"llvm.{name}.{operands[0].type.suffix}", *operands)

    def multiply_add_pairs(self, a: Value, b: Value, total: Value) -> Value:
        """Add to each lane the two products of the bfloat16 numbers that share it. Needs `Target.has_bfloat16`."""
        halves = Type("b", 16, 2 * self.lanes)
        pairs = (self.define(halves, f"bitcast {words} to {halves}") for words in (a, b))
        return self._external(total.type, f"llvm.x86.avx512bf16.dpbf16ps.{32 * self.lanes}", total, *pairs)

    def load_where(self, flags: Value, pointer: Pointer) -> Value:
        """The lanes that `flags` picks, and zero in the others, whose memory is not touched."""
        loaded = pointer.element.times(self.lanes)
        zero = self.constant(0, loaded)
        return self._external(
            loaded, f"llvm.masked.load.{loaded.suffix}.p0", pointer.address, self.constant(1, INT32), flags, zero
        )

    def prefetch(self, pointer: Pointer, *, to_write: bool = False) -> None:
        """Start to fetch a line of data into all caches. Any address is safe."""
        hints = [self.constant(hint, INT32) for hint in (to_write, 3, 1)]
        self._procedure("llvm.prefetch.p0", pointer.address, *hints)

    # Threads and processor modes

    def acquire(self, word: Pointer) -> Value:
        return self.define(INT, f"load atomic i64, {word.address} acquire, align 8")

    def release(self, word: Pointer, number: int) -> None:
        self.emit(f"store atomic i64 {number}, {word.address} release, align 8")

    def claim(self, word: Pointer, expected: Value | int, new: Value | int) -> Value:
        """Replace `expected` by `new` atomically, and tell whether that happened."""
        pair = self.define(
            INT, f"cmpxchg {word.address}, {self.integer(expected)}, {self.integer(new)} acq_rel acquire"
        )
        return self.define(INT, f"extractvalue {{i64, i1}} {pair.name}, 0").equals(expected)

    def pause(self) -> None:
        if self.target.is_arm:
            self._procedure("llvm.aarch64.isb", self.constant(15, INT32))
        else:
            self._procedure("llvm.x86.sse2.pause")

    @contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """Treat subnormals as zero and round to nearest, then restore the caller's mode."""
        if self.target.is_arm:
            before = self._external(INT, "llvm.aarch64.get.fpcr")
            self._procedure("llvm.aarch64.set.fpcr", self.integer(1 << 24))
            yield
            self._procedure("llvm.aarch64.set.fpcr", before)
        else:
            saved, ours = (self.variable(self.constant(0x9FC0, INT32))._slot.address for _ in range(2))
            self._procedure("llvm.x86.sse.stmxcsr", saved)
            self._procedure("llvm.x86.sse.ldmxcsr", ours)
            yield
            self._procedure("llvm.x86.sse.ldmxcsr", saved)

    def _external(self, result: Type, name: str, *operands: Value) -> Value:
        self._declare(result, name, operands)
        return self.define(result, f"call {result} @{name}({', '.join(map(str, operands))})")

    def _procedure(self, name: str, *operands: Value) -> None:
        self._declare("void", name, operands)
        self.emit(f"call void @{name}({', '.join(map(str, operands))})")

    def _declare(self, result: Type | str, name: str, operands: Sequence[Value]) -> None:
        self._module[f"declare {result} @{name}({', '.join(str(value.type) for value in operands)})"] = None

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"
