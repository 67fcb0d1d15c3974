"""Finds test data in dialogues, whatever their tokenisation, their turn breaks and their speakers' labels.

The test data gives the patterns: its whole dialogues, and its n-grams. They are sought at every letter of the input, as
in Rabin and Karp's search. Only letters and digits are compared, since a missed copy costs more than a lost dialogue.
"""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.prepare.cleaning.words import Spans, bare_words_in, letters_in, ngrams_in
from dbert.prepare.hashing import RollingHash, found_in

_NGRAM_WORDS = 13
_FEWEST_LETTERS = 24  # about six words: a shorter dialogue is within another by chance
_LETTERS_OF_A_LONG_DIALOGUE = 80  # about twenty words: a shorter one may be a stock closing
_NEARLY_ALL = 0.9
_OPENING_BYTES = _FEWEST_LETTERS
_LENGTH_BITS = np.uint64(2**26 - 1)
_MOST_FILTER_BITS = 26

_PATTERN = np.dtype([("hash", np.uint64), ("start", np.int32), ("end", np.int32)])

_ENTITY = re.compile(r"&#?\w{1,32};?")  # `html.unescape` alone fails on a number with thousands of digits
_ACCENTS = re.compile("[\u0300-\u036f]")  # uncased tokenizers strip them
_WIDE = re.compile("[\u0800-\U0010ffff]")  # a Chinese character says as much as three letters
_MARKER = re.compile(r"__[a-z]+__|\[ ?/?\w+ ?\]|< ?[/|]? ?\w+ ?[/|]? ?>|-[lr][rsc]b-", re.ASCII)  # [sep], </s>, -lrb-
_OPENING_LABEL = re.compile(r"^[^\n:,!?，。！？]{1,24}:(?!(?<=\d:)\d)", re.MULTILINE)  # Mr. Smith:, but not At 4:30
_LABEL = re.compile(
    r"(?a:\b(?:(?:speaker|person)[ _])?[a-z]{1,12}+(?:[ _]?\d{1,3}+(?!:\d| : \d))? ?#? ?:(?! ?/))"  # A: or #Person1#:
    r"|(?:\b[\u4e00-\u9fff]{1,4}|[甲乙问答]|用 ?户|客 ?服|助 ?手) ?:"
)


class Kind(IntEnum):
    NGRAM = 0
    DIALOGUE = 1
    TINY_DIALOGUE = 2  # it matches only a dialogue that has nothing else


class Matches(NamedTuple):
    """What one reading of a dialogue shares with the test data."""

    length: int  # of the reading, in bytes
    starts: np.ndarray
    ends: np.ndarray
    hashes: np.ndarray
    kinds: np.ndarray


def covered(starts: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """[length + 1]: how many of the bytes before each place are in one of these spans."""
    opened, closed = (np.bincount(edges, minlength=length + 1) for edges in (starts, ends))
    return offsets_of(np.cumsum(opened - closed)[:-1] > 0)


class _Index(NamedTuple):
    # Sorted, with two for each pattern: its own hash plus its kind, and its opening's hash with its length in low bits.
    entries: np.ndarray
    patterns: np.ndarray  # those of each long dialogue in turn
    offsets: np.ndarray  # of each long dialogue in `patterns`
    hashes: np.ndarray  # the distinct ones of `patterns`, sorted
    owners: np.ndarray  # the shortest long dialogue that has each of `hashes`

    def packed(self) -> np.ndarray:
        """Joins the arrays after their lengths, so that workers can map them from one file."""
        parts = [array.view(np.int64) for array in self]
        return np.concatenate([lengths_of(parts), *parts])

    @classmethod
    def unpacked(cls, packed: np.ndarray) -> Self:
        count = len(cls._fields)
        entries, patterns, offsets, hashes, owners = np.split(packed[count:], offsets_of(packed[:count])[1:-1])
        return cls(entries.view(np.uint64), patterns.view(_PATTERN), offsets, hashes.view(np.uint64), owners)


def index_of(excluded: Iterable[list[str]]) -> np.ndarray:
    entries, long = [], [np.zeros(0, _PATTERN)]
    for text in (text for turns in excluded for text in _readings(turns)):
        letters = letters_in(text, words := bare_words_in(text))
        hashes, count = RollingHash(letters), sum(map(len, words)) + 2 * len(_WIDE.findall("".join(words)))
        starts, ends = ngrams_in(words, _NGRAM_WORDS)
        kinds = [Kind.NGRAM] * len(starts) + [Kind.TINY_DIALOGUE if count < _FEWEST_LETTERS else Kind.DIALOGUE]
        starts, ends = np.append(starts, 0), np.append(ends, len(letters))
        keys, fits = hashes.of(starts, ends), ends - starts >= _OPENING_BYTES  # a shorter n-gram is a word, spelt out
        entries.append(keys + np.array(kinds, np.uint64))
        entries.append(_openings(hashes, starts[fits]) | (ends - starts)[fits].astype(np.uint64))
        if count >= _LETTERS_OF_A_LONG_DIALOGUE:
            long.append(np.rec.fromarrays([keys, starts, ends], dtype=_PATTERN))
    long.sort(key=len)
    patterns, offsets = np.concatenate(long), offsets_of(lengths_of(long))
    distinct, firsts = np.unique(patterns["hash"], return_index=True)
    owners = offsets.searchsorted(firsts, "right") - 1
    return _Index(np.unique(np.concatenate(entries)), patterns, offsets, distinct, owners).packed()


class Matcher:
    def __init__(self, index: np.ndarray) -> None:
        self._index = _Index.unpacked(index)
        self._entries = self._index.entries
        # A table of the entries' top bits rules out most places, several times as fast as a search of the index.
        bits = min(len(self._entries).bit_length() + 4, _MOST_FILTER_BITS)
        self._shift, self._filter = np.uint64(64 - bits), np.zeros(2**bits, bool)
        self._filter[self._entries >> self._shift] = True

    def matches_in(self, dialogues: Iterable[list[str]]) -> Iterator[tuple[int, Matches]]:
        """Yields those of each reading that has any, after the number of its dialogue. All are searched at once."""
        readings = [(number, text) for number, turns in enumerate(dialogues) for text in _readings(turns)]
        letters = [letters_in(text, bare_words_in(text)) for _, text in readings]
        lengths, hashes = lengths_of(letters), RollingHash(b"".join(letters))
        starts, ends = self._candidates(hashes, offsets := offsets_of(lengths))
        keys, owners = hashes.of(starts, ends), offsets.searchsorted(starts, "right") - 1
        are_found = np.stack([found_in(self._entries, keys + np.uint64(kind)) for kind in Kind], axis=1)
        are_found[:, Kind.TINY_DIALOGUE] &= ends - starts == lengths[owners]
        found, kinds = np.nonzero(are_found)
        for owner, first, count in zip(*np.unique(owners[found], return_index=True, return_counts=True), strict=True):
            own, offset = found[first : first + count], offsets[owner]
            spans = starts[own] - offset, ends[own] - offset
            yield readings[owner][0], Matches(lengths[owner], *spans, keys[own], kinds[first : first + count])

    def is_copy(self, matches: Matches) -> bool:
        """Tells whether the matches cover nearly all of their own reading, or of a long test dialogue."""
        if _is_nearly_covered(matches.starts, matches.ends, matches.length):
            return True
        found, hashes, offsets = np.unique(matches.hashes), self._index.hashes, self._index.offsets
        for owner in np.unique(self._index.owners[hashes.searchsorted(found[found_in(hashes, found)])]):
            patterns = self._index.patterns[offsets[owner] : offsets[owner + 1]]
            shared = patterns[found_in(found, patterns["hash"])]
            if _is_nearly_covered(shared["start"], shared["end"], patterns["end"].max()):
                return True
        return False

    def _candidates(self, hashes: RollingHash, offsets: np.ndarray) -> Spans:
        """Finds the spans that open as a pattern of their length does, and adds the whole readings. They are sorted."""
        openings = _openings(hashes, np.arange(offsets[-1] - _OPENING_BYTES + 1))
        places = np.flatnonzero(self._filter[openings >> self._shift])
        firsts, stops = (self._entries.searchsorted(key) for key in (openings[places], openings[places] | _LENGTH_BITS))
        starts = np.repeat(places, stops - firsts)
        ends = starts + (self._entries[ranges(firsts, stops - firsts)] & _LENGTH_BITS).astype(np.int64)
        fits, has_letters = ends <= offsets[offsets.searchsorted(starts, "right")], np.diff(offsets) > 0
        starts = np.append(starts[fits], offsets[:-1][has_letters])
        ends = np.append(ends[fits], offsets[1:][has_letters])
        order = np.argsort(starts)
        return Spans(starts[order], ends[order])


def _is_nearly_covered(starts: np.ndarray, ends: np.ndarray, length: int) -> bool:
    return covered(starts, ends, length)[-1] >= _NEARLY_ALL * length


def _openings(hashes: RollingHash, starts: np.ndarray) -> np.ndarray:
    return hashes.of(starts, starts + _OPENING_BYTES) & ~_LENGTH_BITS


def _readings(turns: list[str]) -> list[str]:
    """Gives the text as it stands, then without markers, and then without speakers' labels, where those differ.

    All are kept because nothing tells a marker from a word in brackets, or a label from words before a colon.
    """
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), "\n".join(turns)).lower()
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFD", text)).replace("：", ":")
    unmarked = _MARKER.sub("\n", text)
    unlabelled = [label.sub(" ", unmarked) for label in (_OPENING_LABEL, _LABEL) if ":" in text]
    return list(dict.fromkeys([text, unmarked, *unlabelled]))
