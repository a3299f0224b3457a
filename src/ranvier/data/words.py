"""Free text as a bag of words."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any
from zlib import crc32

import numpy as np

from ranvier.arrays import Array, Floats, Indices
from ranvier.backends.dispatch import backend
from ranvier.data.cells import Cells, as_text, fold

#: Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
#: Not compiled on import, since such wide ranges take milliseconds.
_WORD, _SPACED_WORD = f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+", f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+"
MOST_TERMS = 100_000
#: A cell of up to this many words is also a term as a whole, since it may come again as a category does.
_PHRASE_WORDS, _PHRASE_WEIGHT = 12, 0.5
#: Beside that of its term. Far fewer rows have a cross, so it needs a larger one to be learned at all.
_CROSS_WEIGHT = 2.0
_MANY_CELLS, _MEAN_WORDS, _SAMPLE = 100, 2.5, 500
#: Few enough that their terms stay in the cache.
_CELLS_AT_ONCE = 256
#: From this many hashes on, terms are found through buckets. There are 2 ** `_SPARE_BITS` or more for each term.
_WORTH_BUCKETS, _SPARE_BITS, _HASH_BITS = 500, 2, 33


@dataclass(frozen=True)
class Words:
    """An embedding bag. A cell reads as the weighted sum of the vectors of its terms: its words and phrases.

    The weights are the terms' inverse document frequencies, scaled in each cell to a length of 1.
    A term may also have a vector for its cross with a category of the row, as "large" has with each restaurant.
    """

    #: Rising hashes, so that a model holds none of the text.
    terms: tuple[int, ...] = field(repr=False)
    weights: tuple[float, ...] = field(repr=False)
    #: For each of the values that a cell reads as, one number for each term and then for each cross.
    vectors: tuple[tuple[float, ...], ...] = field(repr=False)
    #: The place of the column whose categories the terms are crossed with.
    context: int | None = None
    #: Rising keys: a category's code times the number of terms, plus a term's place.
    crosses: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        lengths = {len(self.weights), *(len(each) - len(self.crosses) for each in self.vectors)}
        if not (self.terms and self.vectors) or lengths != {len(self.terms)}:
            raise ValueError("Each word needs a weight and a vector.")

    def entries(self, cells: Cells, context: Array | None = None) -> tuple[Floats, tuple[Indices, Indices]]:
        """Each row's weights for the terms and crosses, as a sparse matrix: values, and their rows and columns.

        `context` has the rows' codes in that column.
        """
        assert cells.codes is not None
        owners, hashes = _hashed(cells.objects)
        columns = self._index.places(hashes)
        weights, known = self._weights[columns], np.flatnonzero(columns < len(self.terms))
        weights /= np.sqrt(np.bincount(owners, weights * weights))[owners]
        # From the distinct cells to the rows that have them.
        lengths = np.bincount(owners[known], minlength=len(cells.objects))
        rows = np.arange(len(cells.codes)).repeat(own := lengths[cells.codes])
        picks = known[np.arange(len(rows)) + (lengths.cumsum()[cells.codes] - own.cumsum())[rows]]
        weights, columns = weights[picks], columns[picks]
        if context is None:
            return weights, (rows, columns)
        keys = context.astype(np.int64)[rows] * len(self.terms) + columns
        places = self._crosses[:-1].searchsorted(keys)
        found = np.flatnonzero(self._crosses[places] == keys)
        crossed = np.append(rows, rows[found]), np.append(columns, len(self.terms) + places[found])
        return np.append(weights, _CROSS_WEIGHT * weights[found]), crossed

    def crossed(self, cells: Cells, place: int, context: Array) -> "Words":
        """With the commonest crosses of the terms with the categories of a column, but none that only one row has."""
        rows, columns = self.entries(cells)[1]
        keys, counts = np.unique(context.astype(np.int64)[rows] * len(self.terms) + columns, return_counts=True)
        counts[keys < 0] = 0
        kept = keys[np.sort(np.argsort(-counts, kind="stable")[: min(MOST_TERMS, np.count_nonzero(counts > 1))])]
        vectors = tuple(each + (0.0,) * len(kept) for each in self.vectors)
        return replace(self, vectors=vectors, context=place, crosses=tuple(kept.tolist()))

    def values(self, cells: Cells, context: Array | None = None) -> Floats:
        """An array of shape (vectors, rows). A cell with no known word reads as zeros."""
        assert cells.codes is not None
        if context is not None:
            weights, (rows, columns) = self.entries(cells, context)
            return np.array([np.bincount(rows, weights * each[columns], len(context)) for each in self._vectors], float)
        parts = [np.empty((len(self.vectors), 0))]
        for hashes, offsets in _hashed_in_blocks(cells.objects):
            sums = np.add.reduceat(self._summands.take(self._index.places(hashes), 1), offsets[:-1], 1)
            parts.append(sums[1:] / np.sqrt(sums[0]))
        return np.concatenate(parts, 1).take(cells.codes, 1)

    @cached_property
    def _index(self) -> "_TermIndex":
        return _TermIndex(self.terms)

    @cached_property
    def _vectors(self) -> Floats:
        return np.array(self.vectors)

    @cached_property
    def _crosses(self) -> Indices:
        """With a last key that no cross has."""
        return np.array([*self.crosses, np.iinfo(np.int64).max], np.int64)

    @cached_property
    def _weights(self) -> Floats:
        """By place. An unknown term dilutes the others as the rarest do, so that new cells are like held-out ones."""
        weights = np.append(self.weights, [max(self.weights)] * 2)
        return np.where(np.append(self.terms, [0, 1]) % 2, _PHRASE_WEIGHT * weights, weights)

    @cached_property
    def _summands(self) -> Floats:
        """By place: a row of squared weights, and then the weighted vectors."""
        return np.vstack(
            [self._weights**2, self._weights * np.pad(self._vectors[:, : len(self.terms)], ((0, 0), (0, 2)))]
        )


class _TermIndex:
    """Finds hashes among rising ones. Their leading bits nearly always settle that, far quicker than a search."""

    def __init__(self, terms: Sequence[int]) -> None:
        self._terms = np.array([*terms, 1 << _HASH_BITS], np.int64)
        self._shift = _HASH_BITS - len(terms).bit_length() - _SPARE_BITS

    def places(self, hashes: Indices) -> Indices:
        """An unknown word has the place after the last term, and an unknown phrase the next."""
        terms = self._terms
        if len(hashes) < _WORTH_BUCKETS:
            places = terms[:-1].searchsorted(hashes)
        else:
            places = self._firsts.take(hashes >> self._shift)
            further = np.flatnonzero(terms.take(places) < hashes)
            places[further] = terms[:-1].searchsorted(hashes[further])
        return np.where(terms.take(places) == hashes, places, (hashes & 1) + (len(terms) - 1))

    @cached_property
    def _firsts(self) -> Array:
        """For each value of the leading bits, the place of the first term that has it or a greater one."""
        return self._terms[:-1].searchsorted(np.arange(0, 1 << _HASH_BITS, 1 << self._shift)).astype(np.int32)


def is_free_text(counts: Mapping[Any, int]) -> bool:
    """Whether cells have several words each, and are too varied to be categories."""
    if len(counts) <= min(_MANY_CELLS, max(10, sum(counts.values()) / 2)):
        return False
    sample = islice(counts, 0, None, len(counts) // _SAMPLE + 1)
    return bool(np.mean([len(re.findall(_SPACED_WORD, as_text(cell))) for cell in sample]) >= _MEAN_WORDS)


def fit_words(counts: Mapping[Any, int]) -> Words | None:
    """The commonest terms, unless none is shared by some rows only. Until they are trained, the vectors are random."""
    (cells, hashes), total = _hashed(counts), sum(counts.values())
    terms, places = np.unique(hashes, return_inverse=True)
    rows = np.bincount(places, np.array(list(counts.values()))[cells])
    if not ((rows > 1) & (rows < total)).any():
        return None
    # The vector of a term that only one row has would tell of that row's target.
    kept = np.sort(np.lexsort((terms % 2, -rows))[: min(MOST_TERMS, np.count_nonzero(rows > 1))])
    weights, vector = 1 + np.log(total / rows[kept]), np.random.default_rng(0).normal(size=len(kept))
    return Words(tuple(terms[kept].tolist()), tuple(weights.tolist()), (tuple(vector.tolist()),))


def _hashed(cells: Iterable[Any]) -> tuple[Indices, Indices]:
    """For each distinct term of each cell: the cell's place, and a hash that is odd for a phrase."""
    blocks, none = list(_hashed_in_blocks(cells)), np.empty(0, np.int64)
    counts = np.concatenate([none, *(np.diff(offsets) for _, offsets in blocks)])
    return np.arange(len(counts)).repeat(counts), np.concatenate([none, *(hashes for hashes, _ in blocks)])


def _hashed_in_blocks(cells: Iterable[Any]) -> Iterator[tuple[Indices, Indices]]:
    """For some cells at a time: their hashes end to end, and the offsets of each cell's. Every cell has a term."""
    texts, chosen = map(as_text, cells), backend()
    while block := list(islice(texts, _CELLS_AT_ONCE)):
        if hasattr(chosen, "link"):
            from ranvier.backends.cpu.terms import hash_terms

            # Native code folds and splits ASCII only, so other text reaches it as spaced words.
            spaced = [(text if text.isascii() and "\0" not in text else " ".join(_split(text))) for text in block]
            yield hash_terms(chosen, list(map(str.encode, spaced)), _PHRASE_WORDS)  # type: ignore[arg-type]
        else:
            found = list(map(_terms_of, block))
            yield np.fromiter(chain.from_iterable(found), np.int64), np.cumsum([0, *map(len, found)])


def _split(text: str) -> list[str]:
    return re.findall(_WORD, fold(text))


def _terms_of(text: str) -> set[int]:
    """What native code finds, for platforms without it."""
    words = [word.encode() for word in _split(text)]
    phrases = chain(map(b" ".join, pairwise(words)), [b"=" + b" ".join(words)] * (len(words) <= _PHRASE_WORDS))
    return {*(2 * crc32(each) for each in words), *(2 * crc32(each) + 1 for each in phrases)}
