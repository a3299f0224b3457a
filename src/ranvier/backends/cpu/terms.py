"""Splitting text into words and phrases and hashing them, in one native pass over the bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.cpu.backend import CpuBackend
from ranvier.backends.cpu.kernels.registry import Span, emits
from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.values import INT, Matrix, Value
from ranvier.compiler.program import Kernel, Slot, serial
from ranvier.pool import Pool

#: CRC-32 keeps its state inverted.
_ONES = 0xFFFFFFFF
_CRC_TABLE = np.array([crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.int64)
#: Each byte as it counts in a word, or 0 if it lies between words.
_LETTERS = np.array(
    [letter if letter > 127 or chr(letter).isalnum() else 0 for letter in bytes(range(256)).lower()], np.int64
)
_HASH_BITS, _MIXER = 33, 0x2545F4914F6CDD1D


def hash_terms(backend: CpuBackend, texts: Sequence[bytes], most_words: int) -> tuple[Array, Array]:
    """The hashes of each text's distinct terms, end to end; and where each text's start and the last one's end.

    Words are runs of ASCII letters and digits, in lower case, and of other bytes from 128 on. A word's hash is twice
    its CRC-32. A phrase's is one more than that: of two neighbours with a space between them, and of "=" followed by
    all the words so spaced if there are at most `most_words`. No text may hold a zero byte.
    """
    text = np.frombuffer(bytearray(b"\0").join([*texts, b""]), np.uint8)
    # A text has no more terms than bytes, counting its final zero. So the set is never more than half full.
    seen = np.zeros(2 << max(map(len, texts), default=0).bit_length(), np.int64)
    hashes, offsets = np.empty(len(text), np.int64), np.zeros(len(texts) + 1, np.int64)
    with _HASHERS.borrow(backend) as hasher:
        hasher.run((len(texts), most_words, len(seen)), text, seen, hashes, offsets)
    return hashes[: offsets[-1]], offsets


class _Hasher:
    """The linked kernel, for one thread at a time."""

    def __init__(self, backend: CpuBackend) -> None:
        self._sizes, self._slots = np.zeros(3, np.int64), [Slot(np.uint8), *(Slot(np.int64) for _ in range(3))]
        self._run = backend.link([serial(_HashTerms(_LETTERS, _CRC_TABLE, self._sizes, *self._slots))]).run

    def run(self, sizes: tuple[int, int, int], *arrays: Array) -> None:
        self._sizes[:] = sizes
        for slot, array in zip(self._slots, arrays, strict=True):
            slot.bind(array)
        self._run()
        for slot in self._slots:
            slot.bind(None)


_HASHERS = Pool(_Hasher)


@dataclass
class _HashTerms(Kernel):
    letters: Array
    crc_table: Array
    #: The number of texts, the most words of a whole phrase, and the length of `seen`, which is a power of two.
    sizes: Array
    text: Slot
    #: A set of hashes with open addressing. Each entry holds its text's number too, so none needs clearing.
    seen: Slot
    hashes: Slot
    offsets: Slot


@emits(_HashTerms)
def _hash_terms(
    code: Builder, span: Span, *, letters: Matrix, crc_table: Matrix, sizes: Matrix, text: Matrix, seen: Matrix,
    hashes: Matrix, offsets: Matrix,
) -> None:  # fmt: skip
    count, most_words, mask = sizes.first[0], sizes.first[1], sizes.first[2] - 1
    position, found = code.variable(0), code.variable(0)

    def letter() -> Value:
        return letters.first[text.first[position.value].to(INT)]

    def extended(state: Value, byte: Value | int) -> Value:
        return crc_table.first[(state ^ byte) & 255] ^ state >> 8

    def keep(number: Value, state: Value, *, is_phrase: bool) -> None:
        term = (state ^ _ONES) << 1 | int(is_phrase)
        entry, place = number << _HASH_BITS | term, code.variable(term * _MIXER >> 32 & mask)
        with code.repeat_while(
            lambda: ((there := seen.first[place.value]) >> _HASH_BITS).equals(number) & there.differs(entry)
        ):
            place.value = place.value + 1 & mask
        hashes.first[found.value] = term  # overwritten by the next one, if it is a repeat
        found.value += seen.first[place.value].differs(entry).to(INT)
        seen.first[place.value] = entry

    with code.loop(1, count + 1) as number:
        words, word, pair = (code.variable(0) for _ in range(3))
        whole = code.variable(crc32(b"=") ^ _ONES)
        with code.repeat_while(lambda: text.first[position.value].differs(0)):
            with code.when(letter().differs(0)):
                pair.value, word.value = extended(word.value, ord(" ")), _ONES
                whole.value = (words.value > 0).choose(extended(whole.value, ord(" ")), whole.value)
                with code.repeat_while(lambda: letter().differs(0)):
                    for state in (word, pair, whole):
                        state.value = extended(state.value, letter())
                    position.value += 1
                keep(number, word.value, is_phrase=False)
                with code.when(words.value > 0):
                    keep(number, pair.value, is_phrase=True)
                words.value += 1
            position.value += text.first[position.value].differs(0).to(INT)
        with code.when(words.value <= most_words):
            keep(number, whole.value, is_phrase=True)
        offsets.first[number] = found.value
        position.value += 1
