"""Free text as weighted sums over hashed terms, in native code and without it."""

import re
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranvier.data.cells import Cells
from ranvier.data.words import Words, fit_words

PIECES = [
    "a",
    "B",
    "the",
    "The",
    "x1",
    "42",
    "é",
    "É",
    "ß",
    "ﬁ",
    "猫",
    "が",
    "\0",
    " ",
    "  ",
    "_",
    "-",
    "\n",
    "'",
    "\ud800",
]


def terms_of(text):
    folded = unicodedata.normalize("NFKC", text.replace("\0", "")).casefold()
    words = re.findall(r"[^\W_]+", re.sub("[猫が]", r" \g<0> ", folded))
    phrases = [f"{a} {b}" for a, b in pairwise(words)] + ["=" + " ".join(words)] * (len(words) <= 12)
    return {2 * crc32(word.encode()) for word in words} | {2 * crc32(each.encode()) + 1 for each in phrases}


def expected(words, text):
    places, total, squares = {term: at for at, term in enumerate(words.terms)}, np.zeros(len(words.vectors)), 0
    for term in terms_of(text):
        weight = (words.weights[places[term]] if term in places else max(words.weights)) / (1 + term % 2)
        squares += weight**2
        total += [weight * vector[places[term]] if term in places else 0 for vector in words.vectors]
    return total / np.sqrt(squares)


def random_texts(count, seed):
    random = np.random.default_rng(seed)
    pool = [*PIECES, *(f" w{number} " for number in range(40))]
    return ["".join(pool[at] for at in random.integers(len(pool), size=random.integers(30))) for _ in range(count)]


@pytest.fixture(scope="module")
def words():
    fitted = fit_words(Counter(random_texts(300, 0)))
    vectors = np.random.default_rng(0).normal(size=(2, len(fitted.terms)))
    return Words(fitted.terms, fitted.weights, tuple(map(tuple, vectors.tolist())))


def test_the_terms_are_those_that_two_rows_share(words):
    rows = Counter(term for text in random_texts(300, 0) for term in terms_of(text))
    assert list(words.terms) == sorted(term for term, count in rows.items() if count > 1)


@pytest.mark.parametrize("target", ["host", "reference"])
def test_a_long_column_reads_as_its_weighted_sums(words, target, use_target):
    use_target(target)
    texts = [*random_texts(600, 1), "", " ".join(map(str, range(20_000))), "z" * 70_000, "a b " * 6, "a b " * 6 + "a"]
    sums = np.array([expected(words, text) for text in texts])
    np.testing.assert_allclose(words.values(Cells.of_objects(texts)).T, sums, atol=1e-12)
    values, (rows, columns) = words.entries(Cells.of_objects(texts))
    np.testing.assert_allclose(np.bincount(rows, values * np.array(words.vectors[0])[columns]), sums[:, 0], atol=1e-12)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.characters(max_codepoint=127)).map("".join), max_size=3))
def test_any_few_cells_read_so_too(words, texts):
    sums = np.reshape([expected(words, text) for text in texts], (-1, 2))
    np.testing.assert_allclose(words.values(Cells.of_objects(texts)).T, sums, atol=1e-12)


def test_a_cross_is_kept_only_if_two_rows_have_it():
    texts, shops = ["a b", "a b", "a c", "c b", "c b", "c b"], np.array([0, 1, 0, 1, -1, -1])
    words = fit_words(Counter(texts)).crossed(Cells.of_objects(texts), 0, shops)
    rows = Counter((shop, term) for text, shop in zip(texts, shops, strict=True) for term in terms_of(text))
    kept = {(key // len(words.terms), words.terms[key % len(words.terms)]) for key in words.crosses}
    assert kept == {pair for pair, count in rows.items() if count > 1 and pair[0] >= 0}
    assert len(kept) == 2


def test_threads_may_read_at_once(words):
    columns = [Cells.of_objects(random_texts(300, seed)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(words.values, columns)), list(map(words.values, columns)))
