"""Normalises text for comparison, so that case, spacing, the width of characters and mere punctuation do not count.

Punctuation counts where it is part of a number, so `$1.50` is not `$150`, `-5` is not `5`, and `1 10` is not `11 0`.
Spaces around it do not, so `$ 1 . 50` is `$1.50`. Bare words leave it out, for searches that must not miss a copy.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import regex

from dbert.packing.indices import offsets_of

# Where a script has no spaces, each character counts as a word. So does an emoji.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}\N{{VARIATION SELECTOR-16}}]]"
_SYMBOLS = "$¢£¥฿\u20a0-\u20cf%‰+±×÷<=>≠≈≤≥"  # these are read aloud, so they are words too
_is_unspaced = regex.compile(f"[{_UNSPACED}]").match
_DASH = re.compile("[\u2010-\u2015\N{MINUS SIGN}]")
_RAISED_DIGITS = re.compile(r"(?<=\d)(?=[¹²³⁰⁴-⁹¼-¾⅐-⅞])")
_DIGITS = re.compile(r"\d+")
_WORD_WEIGHT, _CHARACTER_WEIGHT = 20, 13  # so 20 characters count as 13 words, much as in Chinese


def _word_pattern(letter: str, unspaced: str) -> str:
    """Builds the regex of a word. Digits take the separator from the digits before, or their sign or leading point."""
    separator, sign = rf"(?<=\d)(?:(?!{letter})[^\d{unspaced}{_SYMBOLS}])+", rf"-[\s.(\[{_SYMBOLS}]{{0,6}}"
    return rf"{letter}+|(?:{separator}|{sign}|(?<!{letter}|\.)\.)?\d+|[{unspaced}{_SYMBOLS}]|!(?= ?=)"


_WORD = regex.compile(_word_pattern(rf"[{_LETTER}--\d]", _UNSPACED), regex.V1)
_ASCII_WORD = re.compile(_word_pattern("[a-z]", ""))  # the same, several times as fast
_BARE_WORD = regex.compile(rf"[{_LETTER}--\d]+|\d+|[{_UNSPACED}]", regex.V1)
_BARE_ASCII_WORD = re.compile(r"[a-z]+|\d+")
_WORD_OR_SIGN = regex.compile(rf"\d+(?:(?:\.| \. )\d+|(?:,| , )\d{{3}}(?!\d))+|{_LETTER}+|\S", regex.V1)


class ByteSpans(NamedTuple):
    """Holds spans of the bytes that `letters_in` returns for a text."""

    starts: np.ndarray
    ends: np.ndarray


def words_in(text: str) -> list[str]:
    """Returns the normalised words. Digits get a space on each side, so that numbers stay apart in joined words."""
    if text.isascii():
        words = _ASCII_WORD.findall(text.lower())
    else:
        # Folding would make 102 of 10², and 11/2 of 1½.
        text = fold_case(_RAISED_DIGITS.sub(" ", text)).replace("\N{FRACTION SLASH}", "/")
        words = _WORD.findall(_DASH.sub("-", text))
    return [_space_digits(word) if word[-1].isdecimal() else word for word in words] if _DIGITS.search(text) else words


@lru_cache(maxsize=2**14)
def _space_digits(number: str) -> str:
    return _DIGITS.sub(r" \g<0> ", "".join(number.split()))


def words_and_signs_in(text: str) -> list[str]:
    """Returns the words and the punctuation marks. A number with decimals or thousands is one word."""
    return [word.replace(" ", "") for word in _WORD_OR_SIGN.findall(fold_case(text).replace("’", "'"))]


def bare_words_in(text: str) -> list[str]:
    """Returns only runs of letters and runs of digits, without symbols, signs or separators."""
    return _BARE_ASCII_WORD.findall(text.lower()) if text.isascii() else _BARE_WORD.findall(fold_case(text))


def strip_punctuation(text: str) -> str:
    """Joins the text's bare words, with a space after each in the scripts that have spaces."""
    return "".join(word if _is_unspaced(word) else f"{word} " for word in bare_words_in(text))


def letters_in(text: str, words: list[str] | None = None) -> bytes:
    """Returns the words joined, which is the same however they were tokenised. A text with no words keeps its signs."""
    return "".join((words_in(text) if words is None else words) or text.split()).encode()


def ngrams_in(words: list[str], length: int) -> ByteSpans:
    """Returns the span of each run of `length` words, within the bytes of the joined words."""
    sizes = np.full(len(words), _WORD_WEIGHT)
    if not "".join(words).isascii():
        sizes[[not word.isascii() and bool(_is_unspaced(word)) for word in words]] = _CHARACTER_WEIGHT
    offsets = offsets_of(sizes)
    ends = offsets.searchsorted(offsets + length * _WORD_WEIGHT)
    ends = ends[ends <= len(words)]
    places = np.fromiter(accumulate(map(len, map(str.encode, words)), initial=0), np.int64, len(words) + 1)
    return ByteSpans(places[: len(ends)], places[ends])


def fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
