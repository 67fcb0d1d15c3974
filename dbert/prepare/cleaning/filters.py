"""Drops dialogues by rules that look at one dialogue alone, after the filters of DialoGPT and LCCC."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from dbert.errors import UserError, excerpt
from dbert.prepare.cleaning.words import fold_case, strip_punctuation, words_and_signs_in
from dbert.prepare.settings import CleaningSettings
from dbert.storage import Location

_DOT = r"(?:\.| \. )"  # as tokenised corpora have it, too
_URL = re.compile(
    rf"(?:https?|ftp) ?: ?/ ?/|(?<![a-z])www{_DOT}[a-z0-9-]+{_DOT}[a-z]"
    rf"|[a-z0-9]{_DOT}(?:(?:com|org|edu|gov)(?![a-z])|(?:net|cn|co|io|ly|be|gl|me|tv|uk|de|ru) ?/ ?[a-z0-9])"
)
_LONGEST_REPEATED = 40  # characters
_SEPARATORS = ",;\t，；、"


@dataclass(frozen=True)
class Filters:
    drop_urls: bool
    max_repetition: int | None
    blocked: tuple[tuple[str, ...], ...]
    split: str  # the only split that is filtered, since the others may be the test data

    @classmethod
    def from_settings(cls, settings: CleaningSettings, split: str) -> Self:
        blocked = () if settings.block_list is None else _read_block_list(Location(settings.block_list))
        return cls(settings.drop_urls, settings.max_repetition, blocked, split)

    def __bool__(self) -> bool:
        return bool(self.drop_urls or self.max_repetition or self.blocked)

    def reason_to_drop(self, turns: list[str]) -> str | None:
        """Returns the report's words for the first filter that the dialogue fails, or None if it passes all."""
        if self.drop_urls and any(_URL.search(fold_case(turn)) for turn in turns):
            return "dialogues with a URL"
        if self.blocked and any(map(self._is_blocked, turns)):
            return "dialogues with a word of the block list"
        if self.max_repetition and any(self._repetition.search(strip_punctuation(turn)) for turn in turns):
            return "dialogues with long repetition"
        return None

    def _is_blocked(self, turn: str) -> bool:
        words, lengths = tuple(words_and_signs_in(turn)), self._lengths_by_first_word
        return any(
            words[start : start + length] in self._phrases
            for start, word in enumerate(words)
            for length in lengths.get(word, ())
        )

    @cached_property
    def _phrases(self) -> frozenset[tuple[str, ...]]:
        return frozenset(self.blocked)

    @cached_property
    def _lengths_by_first_word(self) -> dict[str, set[int]]:
        lengths: dict[str, set[int]] = {}
        for phrase in self.blocked:
            lengths.setdefault(phrase[0], set()).add(len(phrase))
        return lengths

    @cached_property
    def _repetition(self) -> re.Pattern[str]:
        """Returns the pattern of a phrase that repeats too often. It starts with no digit, so 1000000 passes."""
        return re.compile(rf"([^\d ].{{0,{_LONGEST_REPEATED - 1}}}?)\1{{{self.max_repetition}}}")


def _read_block_list(file: Location) -> tuple[tuple[str, ...], ...]:
    try:
        lines = file.read().decode("utf-8-sig").splitlines()
    except FileNotFoundError:
        raise UserError(f"--block_list {file} does not exist") from None
    except UnicodeDecodeError:
        raise UserError(f"--block_list {file} is not UTF-8 text; save it as that") from None
    phrases = set()
    for number, line in enumerate(lines, 1):
        phrase = line.strip(f' "{_SEPARATORS}')
        if set(phrase) & {*_SEPARATORS, "\0"}:
            raise UserError(
                f"--block_list {file}, line {number}: {excerpt(line)} may be several entries; "
                "save UTF-8 text with one word or phrase a line, and no comma, semicolon or tab"
            )
        phrases.add(tuple(words_and_signs_in(phrase)))
    if not (phrases := phrases - {()}):
        raise UserError(f"--block_list {file} is empty")
    return tuple(sorted(phrases))
