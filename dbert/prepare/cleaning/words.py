"""Text as cleaning compares it: without regard to case, spacing, punctuation or the width of characters."""

import re
import unicodedata
import zlib

import numpy as np
import regex

from dbert.prepare.hashing import weights

# Where a script has no spaces, each character counts as a word. So does an emoji.
_ALONE = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}"
_WORD = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_ALONE}\N{{VARIATION SELECTOR-16}}]]+|[{_ALONE}]", regex.V1)
_ASCII_WORD = re.compile(r"[a-z0-9]+")  # the same, several times as fast
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|\S", regex.V1)
_ONE_ALONE = regex.compile(f"[{_ALONE}]")
_CHARACTERS_A_WORD = 1.5  # as in Chinese


def words_in(text: str) -> list[str]:
    return _ASCII_WORD.findall(text.lower()) if text.isascii() else _WORD.findall(_folded(text))


def words_and_signs_in(text: str) -> list[str]:
    return _WORD_OR_SIGN.findall(_folded(text).replace("’", "'"))


def letters_in(text: str, words: list[str] | None = None) -> bytes:
    """Equal for the same speech, however it was tokenised. Mere punctuation stays as it is."""
    return "".join(words or words_in(text) or text.split()).encode()


def stretches_in(words: list[str], length: int) -> np.ndarray:
    """[stretches] uint64: a hash of each run of so many words. A text with no spaces has more characters in each."""
    if not (text := "".join(words)).isascii() and len(_ONE_ALONE.findall(text)) > len(words) / 2:
        length = round(length * _CHARACTERS_A_WORD)
    if len(words) < length:
        return np.empty(0, np.uint64)
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint64, len(words))
    return np.convolve(hashes, weights(length), "valid")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
