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

from dbert.packing.hashing import RollingHash, isin_sorted
from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.prepare.cleaning.words import ByteSpans, bare_words_in, letters_in, ngrams_in

_NGRAM_WORDS = 13
_FEWEST_LETTERS = 24  # about six words: a shorter dialogue is within another by chance
_LETTERS_OF_A_LONG_DIALOGUE = 80  # about twenty words: a shorter one may be boilerplate
_NEARLY_ALL = 0.9
_PREFIX_BYTES = _FEWEST_LETTERS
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


class PatternKind(IntEnum):
    NGRAM = 0
    DIALOGUE = 1
    TINY_DIALOGUE = 2  # it matches only a dialogue that has nothing else


class Matches(NamedTuple):
    """Holds the spans that one variant of a dialogue (see `_variants`) shares with the test data."""

    length: int  # of the variant, in bytes
    starts: np.ndarray
    ends: np.ndarray
    hashes: np.ndarray
    kinds: np.ndarray


def cumulative_coverage(starts: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Returns [length + 1]: how many of the bytes before each offset lie in one of the spans."""
    opened, closed = (np.bincount(edges, minlength=length + 1) for edges in (starts, ends))
    return offsets_of(np.cumsum(opened - closed)[:-1] > 0)


class _Index(NamedTuple):
    # Sorted, with two for each pattern: its own hash plus its kind, and its prefix's hash with its length in low bits.
    entries: np.ndarray
    patterns: np.ndarray  # those of each long dialogue in turn
    offsets: np.ndarray  # of each long dialogue in `patterns`
    hashes: np.ndarray  # the distinct ones of `patterns`, sorted
    owners: np.ndarray  # the shortest long dialogue that has each of `hashes`

    def to_array(self) -> np.ndarray:
        """Joins the arrays after their lengths, so that workers can map them from one file."""
        parts = [part.view(np.int64) for part in self]
        return np.concatenate([lengths_of(parts), *parts])

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        count = len(cls._fields)
        entries, patterns, offsets, hashes, owners = np.split(array[count:], offsets_of(array[:count])[1:-1])
        return cls(entries.view(np.uint64), patterns.view(_PATTERN), offsets, hashes.view(np.uint64), owners)


def build_index(excluded: Iterable[list[str]]) -> np.ndarray:
    """Returns the hashes of the dialogues' patterns as one flat array, from which a `Matcher` is made."""
    entries, long = [], [np.zeros(0, _PATTERN)]
    for text in (text for turns in excluded for text in _variants(turns)):
        letters = letters_in(text, words := bare_words_in(text))
        hashes, count = RollingHash(letters), sum(map(len, words)) + 2 * len(_WIDE.findall("".join(words)))
        starts, ends = ngrams_in(words, _NGRAM_WORDS)
        whole = PatternKind.TINY_DIALOGUE if count < _FEWEST_LETTERS else PatternKind.DIALOGUE
        kinds = [PatternKind.NGRAM] * len(starts) + [whole]
        starts, ends = np.append(starts, 0), np.append(ends, len(letters))
        keys = hashes.hash_spans(starts, ends)
        fits = ends - starts >= _PREFIX_BYTES  # a shorter n-gram is a word, spelt out
        entries.append(keys + np.array(kinds, np.uint64))
        entries.append(_prefix_hashes(hashes, starts[fits]) | (ends - starts)[fits].astype(np.uint64))
        if count >= _LETTERS_OF_A_LONG_DIALOGUE:
            long.append(np.rec.fromarrays([keys, starts, ends], dtype=_PATTERN))
    long.sort(key=len)
    patterns, offsets = np.concatenate(long), offsets_of(lengths_of(long))
    distinct, firsts = np.unique(patterns["hash"], return_index=True)
    owners = offsets.searchsorted(firsts, "right") - 1
    return _Index(np.unique(np.concatenate(entries)), patterns, offsets, distinct, owners).to_array()


class Matcher:
    def __init__(self, index: np.ndarray) -> None:
        self._index = _Index.from_array(index)
        self._entries = self._index.entries
        # A table of the entries' top bits rules out most places, several times as fast as a search of the index.
        bits = min(len(self._entries).bit_length() + 4, _MOST_FILTER_BITS)
        self._shift, self._filter = np.uint64(64 - bits), np.zeros(2**bits, bool)
        self._filter[self._entries >> self._shift] = True

    def matches_in(self, dialogues: Iterable[list[str]]) -> Iterator[tuple[int, Matches]]:
        """Yields a dialogue's number and the matches of each of its variants that has any. All are searched at once."""
        variants = [(number, text) for number, turns in enumerate(dialogues) for text in _variants(turns)]
        letters = [letters_in(text, bare_words_in(text)) for _, text in variants]
        lengths, hashes = lengths_of(letters), RollingHash(b"".join(letters))
        starts, ends = self._candidates(hashes, offsets := offsets_of(lengths))
        keys, owners = hashes.hash_spans(starts, ends), offsets.searchsorted(starts, "right") - 1
        are_found = np.stack([isin_sorted(self._entries, keys + np.uint64(kind)) for kind in PatternKind], axis=1)
        are_found[:, PatternKind.TINY_DIALOGUE] &= ends - starts == lengths[owners]
        found, kinds = np.nonzero(are_found)
        for owner, first, count in zip(*np.unique(owners[found], return_index=True, return_counts=True), strict=True):
            own, offset = found[first : first + count], offsets[owner]
            spans = starts[own] - offset, ends[own] - offset
            yield variants[owner][0], Matches(lengths[owner], *spans, keys[own], kinds[first : first + count])

    def is_copy(self, matches: Matches) -> bool:
        """Tells whether the matches cover nearly all of their own variant, or of a long test dialogue."""
        if _is_nearly_covered(matches.starts, matches.ends, matches.length):
            return True
        found, hashes, offsets = np.unique(matches.hashes), self._index.hashes, self._index.offsets
        for owner in np.unique(self._index.owners[hashes.searchsorted(found[isin_sorted(hashes, found)])]):
            patterns = self._index.patterns[offsets[owner] : offsets[owner + 1]]
            shared = patterns[isin_sorted(found, patterns["hash"])]
            if _is_nearly_covered(shared["start"], shared["end"], patterns["end"].max()):
                return True
        return False

    def _candidates(self, hashes: RollingHash, offsets: np.ndarray) -> ByteSpans:
        """Returns, sorted, the spans that have the prefix and the length of some pattern, and each whole variant."""
        prefixes = _prefix_hashes(hashes, np.arange(offsets[-1] - _PREFIX_BYTES + 1))
        places = np.flatnonzero(self._filter[prefixes >> self._shift])
        firsts, stops = (self._entries.searchsorted(key) for key in (prefixes[places], prefixes[places] | _LENGTH_BITS))
        starts = np.repeat(places, stops - firsts)
        ends = starts + (self._entries[ranges(firsts, stops - firsts)] & _LENGTH_BITS).astype(np.int64)
        fits, has_letters = ends <= offsets[offsets.searchsorted(starts, "right")], np.diff(offsets) > 0
        starts = np.append(starts[fits], offsets[:-1][has_letters])
        ends = np.append(ends[fits], offsets[1:][has_letters])
        order = np.argsort(starts)
        return ByteSpans(starts[order], ends[order])


def _is_nearly_covered(starts: np.ndarray, ends: np.ndarray, length: int) -> bool:
    return cumulative_coverage(starts, ends, length)[-1] >= _NEARLY_ALL * length


def _prefix_hashes(hashes: RollingHash, starts: np.ndarray) -> np.ndarray:
    return hashes.hash_spans(starts, starts + _PREFIX_BYTES) & ~_LENGTH_BITS


def _variants(turns: list[str]) -> list[str]:
    """Returns the text as it stands, then without markers, and then without speakers' labels, where those differ.

    All are kept because nothing tells a marker from a word in brackets, or a label from words before a colon.
    """
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), "\n".join(turns)).lower()
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFD", text)).replace("：", ":")
    unmarked = _MARKER.sub("\n", text)
    unlabelled = [label.sub(" ", unmarked) for label in (_OPENING_LABEL, _LABEL) if ":" in text]
    return list(dict.fromkeys([text, unmarked, *unlabelled]))
