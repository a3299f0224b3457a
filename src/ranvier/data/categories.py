"""Matching cells to categories."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Context
from functools import cached_property
from typing import Any

import numpy as np

from ranvier.arrays import Indices
from ranvier.data.cells import FOOTNOTE, MISSING, TRUTHS, Cells, as_text, clean, fold
from ranvier.data.dates import DateFormat
from ranvier.data.remarks import setting, shown

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d", re.ASCII)
# Long enough for any code, and an absurd exponent gives infinity and not an error.
_EXACT = Context(prec=400, traps=[])
_SHORT_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


@dataclass(frozen=True)
class Vocabulary:
    """A column's categories. A category's code is its place in `levels`, where "" stands for a missing cell."""

    levels: tuple[str, ...] = ()
    #: Other spellings that training showed, each with its code.
    aliases: tuple[tuple[str, int], ...] = ()
    #: The share of training rows whose category was too rare to learn.
    unlearned: float = 0.0
    #: Whether text from a frame must match letter for letter.
    exact: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= code < len(self.levels) for _, code in self.aliases):
            raise ValueError("A spelling of a category belongs to no category.")

    @cached_property
    def codes(self) -> dict[str, int]:
        """For each spelling that is known to the letter."""
        return dict(self.aliases) | {level: code for code, level in enumerate(self.levels)}

    def parse(self, cells: Iterable[Any], markers: Collection[str], is_file: bool) -> list[int | None]:
        """Each cell's code: -1 for a missing cell that training did not show, and None for an unknown category."""
        codes = self.codes
        return [
            codes[cell] if type(cell) is str and cell in codes else self._code(cell, markers, is_file) for cell in cells
        ]

    def _code(self, cell: Any, markers: Collection[str], is_file: bool) -> int | None:
        text, codes = as_text(cell), self.codes
        if text in codes or (self.exact and not is_file and isinstance(cell, str)):
            return codes.get(text, None if text else -1)
        if self.exact and isinstance(cell, bytes):  # as the first model files spelt bytes that are not UTF-8
            return codes.get(cell.decode(errors="replace"))
        code = codes.get(text := clean(text), self._loose_codes.get(_loose(text)))
        return codes.get("", -1) if code is None and is_missing(text, markers) else code

    @cached_property
    def _loose_codes(self) -> dict[object, int | None]:
        """A spelling that two categories share belongs to neither."""
        found: dict[object, int | None] = {}
        for text, code in self.codes.items():
            key = _loose(text)
            found[key] = code if found.get(key, code) == code else None
        return found


def is_missing(text: str, markers: Collection[str]) -> bool:
    """Whether a category is missing. With "" among the user's `markers`, they replace the usual ones."""
    return not text or (text in MISSING and "" not in markers) or (bool(markers) and fold(text) in markers)


def distinct_texts(cells: Cells) -> tuple[list[str], Indices]:
    """A column's distinct cells as text, to the letter, and each row's place among them."""
    seen: dict[str, int] = {}
    places = np.array([seen.setdefault(as_text(cell), len(seen)) for cell in cells.objects], np.intp)
    used, codes = np.unique(cells.spread(places), return_inverse=True)
    return np.array(list(seen), object)[used].tolist(), codes


def fit_vocabulary(
    name: str, counts: Mapping[Any, int], markers: Collection[str], most: int, fewest_rows: int, exact: bool = False
) -> tuple[Vocabulary, list[str], list[str]]:
    """The `most` commonest categories that have `fewest_rows`; details on them; and any warning.

    Spellings that differ only in letter case, spacing or a footnote mark are one category.
    """
    spellings: Counter[str] = Counter()
    for cell, count in counts.items():
        spellings[as_text(cell)] += count
    letters = {text.strip().lower() for text in spellings if len(text.strip()) == 1}
    are_answers = any(letters <= usual for usual in _SHORT_ANSWERS)
    groups: dict[str, list[str]] = {}
    for text, _ in spellings.most_common():
        groups.setdefault(text if exact else _merged(clean(text), are_answers), []).append(text)
    members: dict[str, list[str]] = {}
    for texts in groups.values():
        is_gap = not exact and any(is_missing(clean(text), markers) for text in texts)
        members.setdefault("" if is_gap else texts[0] if exact else clean(texts[0]), []).extend(texts)
    sizes = {level: sum(map(spellings.__getitem__, texts)) for level, texts in members.items()}
    common = sorted((level for level in sizes if sizes[level] >= fewest_rows), key=lambda level: (-sizes[level], level))
    levels = sorted(common[:most])
    aliases = [(text, code) for code, level in enumerate(levels) for text in members[level] if text != level]
    variants = [(clean(text), levels[code]) for text, code in aliases if levels[code] not in ("", clean(text))]
    if "" not in sizes and len(words := MISSING.intersection(levels)) == 1 and not exact:
        aliases.append(("", levels.index(words.pop())))  # pandas reads that word as missing
    details = [
        f"{len(levels):,} categories",
        f"{len(common) - len(levels):,} more are past the limit of {most:,}" * (len(common) > most),
        f"{len(sizes) - len(common):,} more are too rare to learn" * (len(sizes) > len(common)),
        *(f"{shown(text)} counts as {shown(level)}" for text, level in variants[:1]),
    ]
    # Beside another way to say "missing", a word such as NA or None may well be a category of its own.
    gaps = {text.strip().lower(): text for text in members.get("", ())}
    words = {text for key, text in gaps.items() if key.isalpha() and key not in markers}
    warnings = [
        f"Column {shown(name)}: {shown(word)} is taken as missing, like its other missing cells. If it is a category, "
        f"pass {setting('missing_values', name, [])}"
        for word in sorted(words)[: len(gaps) > 1]
    ]
    unlearned = 1 - sum(map(sizes.__getitem__, levels)) / spellings.total()
    return Vocabulary(tuple(levels), tuple(aliases), float(f"{unlearned:.2g}"), exact), details, warnings


def _merged(text: str, are_answers: bool) -> str:
    """In a code of one or two letters, such as a genotype or the grade A*, letter case and marks carry meaning."""
    stem = FOOTNOTE.sub("", text)
    if len(stem) > 2 and stem[-1] != "*":
        return fold(stem)
    return text.casefold() if (are_answers and len(text) == 1) or text.casefold() == "no" else text


def _loose(text: str) -> object:
    """A category without what programs change: letter case, leading zeros, a final `.0`, TRUE for 1."""
    lower = fold(text)
    if _NUMBER.fullmatch(lower):
        return _EXACT.create_decimal(lower.replace(",", "."))
    if _DATE.match(lower) and None not in (moment := DateFormat().parse([text]))[0]:
        return "date", moment[0][0], str(moment[1][0])
    return TRUTHS.get(lower, _merged(lower, are_answers=False))
