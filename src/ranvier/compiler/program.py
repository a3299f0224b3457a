"""Programs: what the compiler makes of a graph, and the CPU's runtime walks.

A program is a list of barrier regions, a region is a list of parallel loops, and a loop runs a list of kernels over a
range of rows. Threads split each loop's rows and wait for each other at the end of each region. A kernel treats every
row on its own, unless its loop has fixed pieces, so no number of threads can change a result.
"""

import struct
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ranvier.arrays import Array
from ranvier.compiler.buffers import address_of, fixed

_pack_words = struct.Struct("3q").pack_into  # several times as quick as assigning to the array


class Slot:
    """A place for an array that changes from call to call, such as the caller's data."""

    def __init__(self, dtype: np.dtype[Any] | type) -> None:
        self.dtype = np.dtype(dtype)
        self.array: Any = None
        #: What native code reads: the address (zero when empty), and the row and column strides.
        self.words = np.zeros(3, np.int64)
        self._memory = self.words.data

    @classmethod
    def holding(cls, array: Array) -> "Slot":
        slot = cls(array.dtype)
        slot.bind(array)
        return slot

    def bind(self, array: Array | None) -> None:
        if array is None:
            _pack_words(self._memory, 0, 0, 0, 0)
        elif array.dtype == self.dtype:
            strides = array.strides
            _pack_words(self._memory, 0, address_of(array), strides[0], strides[-1])
        else:
            raise TypeError(f"This program reads {self.dtype}, not {array.dtype}.")
        self.array = array


class Whole(NamedTuple):
    """An array that a kernel gets entire, whichever rows it is working on."""

    array: Array


class Transposed(NamedTuple):
    """A matrix that a kernel gets cut to its current rows, with those as its columns."""

    array: Array


#: A plain array is cut to the kernel's current rows. If it has one axis, every row sees all of it. If it has three,
#: it is scratch: the first axis picks the thread's or the piece's own matrix, and the current rows start at its row 0.
Argument: TypeAlias = "Array | Whole | Transposed | Slot | int"


class Kernel:
    """One kind of work on a range of rows. A dataclass's fields are its arguments.

    All kernels with the same class, `variant` and element types share their compiled code, which computes in the
    type of the first floating-point array.
    """

    @property
    def variant(self) -> Hashable | None:
        return None

    @property
    def arguments(self) -> Mapping[str, Argument]:
        return vars(self)

    @property
    def unit_axes(self) -> Mapping[str, int]:
        """If the kernel treats each of its `width` units on its own: the axis that they lie along, by argument."""
        return {}

    @property
    def may_skip_zeros(self) -> bool:
        """Whether it is a product that is large enough to gain by looking for zeros in its left operand."""
        return False


class VariedKernel(Kernel):
    """A kernel that works out its variant and its arguments when it is made."""

    variant: Any = None
    arguments: Mapping[str, Argument] = {}
    may_skip_zeros: bool = False


_ONCE = fixed(1)
_ALL_ROWS = 1 << 60


class Loop(NamedTuple):
    kernels: Sequence[Kernel]
    #: The scalar that holds the number of rows.
    rows: Array = _ONCE
    #: A thread's range starts at a multiple of this.
    align: int = 1
    #: The most rows that go through all the kernels together, while they are in the cache.
    grain: int = _ALL_ROWS
    #: If not 0, the rows are cut into this many pieces, empty ones too, and not into one for each thread.
    pieces: int = 0
    #: This is loop number `part` of so many `parts`, which the threads split as if their rows lay end to end.
    part: int = 0
    parts: int = 1
    #: If given, `rows` counts entries of this list of row numbers, and `grain` must be 1.
    selection: Array | None = None
    #: If given, threads claim rows as they go, and so a slow one takes fewer. This scalar counts them, from zero.
    claimed: Array | None = None


class Region(NamedTuple):
    loops: Sequence[Loop]
    is_parallel: bool = True


def serial(*kernels: Kernel) -> Region:
    """Kernels that the calling thread runs once."""
    return Region([Loop(kernels)], is_parallel=False)


class TrainingRegions(NamedTuple):
    """`prepare` runs once a call. Each batch runs `opening`, then `block` for each of its blocks, then `closing`."""

    prepare: Sequence[Region]
    opening: Sequence[Region]
    block: Sequence[Region]
    closing: Sequence[Region]
