"""Looks up the tokens of each word and ideograph, which is many times as fast as tokenising whole texts.

It gives the same ids, because BERT's tokenizer never looks across a space or an ideograph.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from dbert.data.normalising import FIRST_IDEOGRAPH, IDEOGRAPHS, LAST_IDEOGRAPH
from dbert.indices import lengths_of, offsets_of

_WORD = re.compile(f"[^ {IDEOGRAPHS}]+")
_WORDS_REMEMBERED = 2**16
_UNSEEN = -1


class WordCache(dict[str, list[int]]):
    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        self._ideograph_ids = np.full(LAST_IDEOGRAPH + 1, _UNSEEN)  # by code point

    def __missing__(self, word: str) -> list[int]:
        if len(self) >= _WORDS_REMEMBERED:
            self.clear()
        return self.setdefault(word, self._encode(word))

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids end to end, and how many each text has."""
        text = "".join(" " + text for text in texts)
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        is_ideograph = (codes >= FIRST_IDEOGRAPH) & (codes <= LAST_IDEOGRAPH)
        is_in_word = ~is_ideograph & (codes != ord(" "))
        words = list(map(self.__getitem__, _WORD.findall(text)))

        counts = is_ideograph.astype(np.int64)  # [characters]: a word's tokens count at its first character
        counts[1:][is_in_word[1:] & ~is_in_word[:-1]] = lengths_of(words)
        is_of_word = np.repeat(is_in_word, counts)
        ids = np.empty(len(is_of_word), np.int64)
        ids[is_of_word] = list(chain.from_iterable(words))
        ids[~is_of_word] = self._ids_of_ideographs(codes[is_ideograph])
        return ids, np.diff(offsets_of(counts)[offsets_of(lengths_of(texts) + 1)])

    def _ids_of_ideographs(self, codes: np.ndarray) -> np.ndarray:
        for code in np.unique(codes[self._ideograph_ids[codes] == _UNSEEN]):
            [self._ideograph_ids[code]] = self._encode(chr(code))
        return self._ideograph_ids[codes]
