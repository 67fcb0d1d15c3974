"""Looks up the tokens of each word and ideograph, which is many times as fast as tokenising whole texts.

It gives the same ids, because BERT's tokenizer and dbert's own start afresh at each space, and around each ideograph.
A space goes with what follows it.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.tokenizer.normalising import FIRST_IDEOGRAPH, LAST_IDEOGRAPH

_WORDS_REMEMBERED = 2**16
_MOST_IDEOGRAPH_TOKENS = 4  # a space and three bytes
_UNSEEN = -1


class WordCache(dict[str, list[int]]):
    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        # A row for each ideograph: at twice its code point, and one further if it follows a space.
        self._ideograph_counts = np.full(2 * (LAST_IDEOGRAPH + 1), _UNSEEN)
        self._ideograph_ids = np.zeros((len(self._ideograph_counts), _MOST_IDEOGRAPH_TOKENS), np.int32)

    def __missing__(self, word: str) -> list[int]:
        if len(self) >= _WORDS_REMEMBERED:
            self.clear()
        return self.setdefault(word, self._encode(word))

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ids end to end, and how many each text has."""
        text, text_offsets = "".join(texts), offsets_of(lengths_of(texts))
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        is_space, is_ideograph = codes == ord(" "), (codes >= FIRST_IDEOGRAPH) & (codes <= LAST_IDEOGRAPH)
        is_boundary = np.zeros(len(codes) + 1, bool)
        is_boundary[1:-1] = is_space[1:] | is_ideograph[:-1] | (is_ideograph[1:] & ~is_space[:-1])
        is_boundary[text_offsets] = True
        boundaries = np.flatnonzero(is_boundary)
        starts, stops = boundaries[:-1], boundaries[1:]

        is_word = ~is_ideograph[stops - 1]
        spans = zip(starts[is_word].tolist(), stops[is_word].tolist(), strict=True)
        words = [self[text[start:stop]] for start, stop in spans]
        rows = self._cache_ideographs((2 * codes[stops - 1] + is_space[starts])[~is_word])

        counts = np.empty(len(starts), np.int64)
        counts[is_word], counts[~is_word] = lengths_of(words), self._ideograph_counts[rows]
        is_of_word = np.repeat(is_word, counts)
        ids = np.empty(len(is_of_word), np.int64)
        ids[is_of_word] = list(chain.from_iterable(words))
        ids[~is_of_word] = self._ideograph_ids.take(ranges(rows * _MOST_IDEOGRAPH_TOKENS, counts[~is_word]))
        return ids, np.diff(offsets_of(counts)[boundaries.searchsorted(text_offsets)])

    def _cache_ideographs(self, rows: np.ndarray) -> np.ndarray:
        """Tokenises the ideographs of these rows that are not in the table yet, and returns the rows."""
        for row in np.unique(rows[self._ideograph_counts[rows] == _UNSEEN]).tolist():
            ids = self._encode(" " * (row % 2) + chr(row // 2))
            self._ideograph_ids[row, : len(ids)], self._ideograph_counts[row] = ids, len(ids)
        return rows
