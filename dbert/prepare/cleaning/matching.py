"""Finds test data in dialogues, whatever their tokenisation, their turn breaks and their speakers' labels.

The test data gives the patterns: its whole dialogues, and its n-grams. They are sought at every letter of the input, as
in Rabin and Karp's search. The index is one sorted array, which has two entries for each pattern. The first is the hash
of its opening bytes, with its length in the low bits. The second is its own hash plus its kind.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.prepare.cleaning.words import Spans, letters_in, ngrams_in, words_in
from dbert.prepare.hashing import RollingHash, found_in

_NGRAM_WORDS = 13
_FEWEST_LETTERS = 24  # about six words: a shorter dialogue is within another by chance
_LETTERS_OF_A_LONG_DIALOGUE = 40  # about ten words: a shorter one may be a stock exchange of thanks
_OPENING_BYTES = _FEWEST_LETTERS
_LENGTH_BITS = np.uint64(2**26 - 1)
_MOST_FILTER_BITS = 26

_ACCENTS = re.compile("[\u0300-\u036f]")  # uncased tokenizers strip them
_WIDE = re.compile("[\u0800-\U0010ffff]")  # a Chinese character says as much as three letters
_ADDED = re.compile(
    r"\b[a-z]{1,12}+(?: ?\d(?!:\d| : \d))? ?#? ?:(?! ?/)|(?:[甲乙问答]|用 ?户|客 ?服|助 ?手) ?:"  # A: or #Person1#:
    r"|-[lr][rsc]b-",  # the Penn Treebank's brackets
    re.ASCII,
)
_POINT = re.compile(r"\.(?=\d)")  # tokenised text cannot tell `.5` from a full stop and a 5, so neither side may
_SPLIT_NUMBER = re.compile(r" (?<=\d )(?:(?<!\d\d )(?=\d(?!\d))|##(?=\d))")  # 1 5 0 or 15 ##0


class Kind(IntEnum):
    NGRAM = 0
    SHORT_DIALOGUE = 1
    LONG_DIALOGUE = 2
    TINY_DIALOGUE = 3  # it matches only a dialogue that has nothing else


class Matches(NamedTuple):
    """What one reading of a dialogue shares with the test data."""

    length: int  # of the reading, in bytes
    starts: np.ndarray
    ends: np.ndarray
    hashes: np.ndarray
    kinds: np.ndarray

    def covered(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[length + 1]: how many of the bytes before each place are in a chosen match."""
        opened, closed = (np.bincount(edges[chosen], minlength=self.length + 1) for edges in (self.starts, self.ends))
        return offsets_of(np.cumsum(opened - closed)[:-1] > 0)


def index_of(excluded: Iterable[list[str]]) -> np.ndarray:
    entries = [part for turns in excluded for text in _readings(turns) for part in _entries(text)]
    return np.unique(np.concatenate(entries))


def _entries(text: str) -> Iterator[np.ndarray]:
    letters = letters_in(text, words := words_in(text))
    hashes, kind = RollingHash(letters), _kind_of("".join(words))
    starts, ends = ngrams_in(words, _NGRAM_WORDS)
    kinds = np.append(np.full(len(starts), Kind.NGRAM), kind).astype(np.uint64)
    starts, ends = np.append(starts, 0), np.append(ends, len(letters))
    yield hashes.of(starts, ends) + kinds
    fits = ends - starts >= _OPENING_BYTES  # a shorter n-gram is a word or two that are spelt out
    yield _openings(hashes, starts[fits]) | (ends - starts)[fits].astype(np.uint64)


def _kind_of(letters: str) -> Kind:
    count = len(letters) - letters.count(" ") + 2 * len(_WIDE.findall(letters))
    if count < _FEWEST_LETTERS:
        return Kind.TINY_DIALOGUE
    return Kind.SHORT_DIALOGUE if count < _LETTERS_OF_A_LONG_DIALOGUE else Kind.LONG_DIALOGUE


class Matcher:
    def __init__(self, index: np.ndarray) -> None:
        # A table of the entries' top bits rules out most places, several times as fast as a search of the index.
        bits = min(len(index).bit_length() + 4, _MOST_FILTER_BITS)
        self._index, self._shift, self._filter = index, np.uint64(64 - bits), np.zeros(2**bits, bool)
        self._filter[index >> self._shift] = True

    def matches_in(self, dialogues: Iterable[list[str]]) -> Iterator[tuple[int, Matches]]:
        """Yields those of each reading that has any, after the number of its dialogue. All are searched at once."""
        readings = [(number, letters_in(text)) for number, turns in enumerate(dialogues) for text in _readings(turns)]
        letters = [own for _, own in readings]
        lengths, hashes = lengths_of(letters), RollingHash(b"".join(letters))
        starts, ends = self._candidates(hashes, offsets := offsets_of(lengths))
        keys, owners = hashes.of(starts, ends), offsets.searchsorted(starts, "right") - 1
        are_found = np.stack([found_in(self._index, keys + np.uint64(kind)) for kind in Kind], axis=1)
        are_found[:, Kind.TINY_DIALOGUE] &= ends - starts == lengths[owners]
        found, kinds = np.nonzero(are_found)
        for owner, first, count in zip(*np.unique(owners[found], return_index=True, return_counts=True), strict=True):
            own, offset = found[first : first + count], offsets[owner]
            spans = starts[own] - offset, ends[own] - offset
            yield readings[owner][0], Matches(lengths[owner], *spans, keys[own], kinds[first : first + count])

    def _candidates(self, hashes: RollingHash, offsets: np.ndarray) -> Spans:
        """Finds the spans that open as a pattern of their length does, and adds the whole readings. They are sorted."""
        openings = _openings(hashes, np.arange(offsets[-1] - _OPENING_BYTES + 1))
        places = np.flatnonzero(self._filter[openings >> self._shift])
        firsts, stops = (self._index.searchsorted(key) for key in (openings[places], openings[places] | _LENGTH_BITS))
        starts = np.repeat(places, stops - firsts)
        ends = starts + (self._index[ranges(firsts, stops - firsts)] & _LENGTH_BITS).astype(np.int64)
        fits, has_letters = ends <= offsets[offsets.searchsorted(starts, "right")], np.diff(offsets) > 0
        starts = np.append(starts[fits], offsets[:-1][has_letters])
        ends = np.append(ends[fits], offsets[1:][has_letters])
        order = np.argsort(starts)
        return Spans(starts[order], ends[order])


def _openings(hashes: RollingHash, starts: np.ndarray) -> np.ndarray:
    return hashes.of(starts, starts + _OPENING_BYTES) & ~_LENGTH_BITS


def _readings(turns: list[str]) -> list[str]:
    """Gives the text as it stands, and also without what a transcript or a tokenizer may have added, if that differs.

    Both are kept because nothing tells a label from a word before a colon, or a split number from several.
    """
    text = html.unescape("\n".join(turns)).lower()
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFD", text)).replace("：", ":")
    text = _POINT.sub(". ", text)
    bare = _ADDED.sub(" ", text) if ":" in text or "b-" in text else text
    return list(dict.fromkeys([text, _SPLIT_NUMBER.sub("", bare)]))
