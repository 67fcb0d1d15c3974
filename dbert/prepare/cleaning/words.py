"""Text as cleaning compares it: without regard to case, spacing, punctuation or the width of characters."""

import re
import unicodedata
import zlib
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import regex

from dbert.packing.indices import offsets_of

# Where a script has no spaces, each character counts as a word. So does an emoji.
_ALONE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}"
_WORD = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_ALONE}\N{{VARIATION SELECTOR-16}}]]+|[{_ALONE}]", regex.V1)
_ASCII_WORD = re.compile(r"[a-z0-9]+")  # the same, several times as fast
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|\S", regex.V1)
_IS_ALONE = regex.compile(f"[{_ALONE}]").match
_OF_A_WORD, _OF_A_CHARACTER = 20, 13  # so 20 characters count as 13 words, much as in Chinese
_BASE = 0x9E3779B97F4A7C15


class Stretches(NamedTuple):
    """The runs of some length in a text. The first starts at its first word, and so on."""

    hashes: np.ndarray  # [stretches] uint64
    ends: np.ndarray  # [stretches]: the number of the word after it


def words_in(text: str) -> list[str]:
    return _ASCII_WORD.findall(text.lower()) if text.isascii() else _WORD.findall(folded(text))


def words_and_signs_in(text: str) -> list[str]:
    return _WORD_OR_SIGN.findall(folded(text).replace("’", "'"))


def plain(text: str) -> str:
    """Its words, with a space after each in the scripts that have spaces."""
    return "".join(word if _IS_ALONE(word) else f"{word} " for word in words_in(text))


def letters_in(text: str, words: list[str] | None = None) -> bytes:
    """Equal for the same speech, however it was tokenised. Mere punctuation stays as it is."""
    return "".join(words or words_in(text) or text.split()).encode()


def stretches_in(words: list[str], length: int) -> Stretches:
    """By a rolling hash, so that a stretch is the same in any text."""
    sizes = np.full(len(words), _OF_A_WORD)
    if not "".join(words).isascii():
        sizes[[not word.isascii() and bool(_IS_ALONE(word)) for word in words]] = _OF_A_CHARACTER
    offsets = offsets_of(sizes)
    ends = offsets.searchsorted(offsets + length * _OF_A_WORD)
    ends = ends[ends <= len(words)]
    powers, inverses = _powers(1 << len(words).bit_length())
    sums = np.fromiter(chain([0], map(zlib.crc32, map(str.encode, words))), np.uint64, len(words) + 1)
    sums = np.cumsum(sums * powers[: len(sums)])
    return Stretches((sums[ends] - sums[: len(ends)]) * inverses[: len(ends)], ends)


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@cache
def _powers(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the base and of its inverse, modulo 2^64."""
    return np.cumprod(np.full(count, _BASE, np.uint64)), np.cumprod(np.full(count, pow(_BASE, -1, 2**64), np.uint64))
