"""Reads one dialogue per row, from columns such as `turn 1, turn 2`, MTurk's `Answer.sentence1`, or `user1, bot1`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.reading import ReadState
from dbert.corpus.values import are_speech
from dbert.messages.names import Names, canonical

_KEY = "numbered_turns"
_NUMBERED = re.compile(r"(\D*)(\d{1,6})(\D*)")
_TURN = Names(r"\w*(turn|utt|utterance|sent|sentence|message|msg|text|line)s?(?<!context) dialog(ue)? [tu] 第?[轮句]")
_ASKS = Names(r"user usr human customer client (speaker|person)?a q question query prompt input 问题? 用户")
_ANSWERS = Names(r"(chat)?bot assistant agent system sys ai gpt (speaker|person)?b a answer reply response 回?答")
_ALTERNATIVE = re.compile(
    "repl|respon|answer$|output|completion|comment|context|question|prompt|cand|option|choice|distract|neg|ref|ending"
    "|persona|fact|knowledge|caption|summar|paraphrase|translat|回|答|选"
)
_SPEECH_BESIDE = (names.CONTEXT, names.REPLY, names.TEXT, names.TURN_LIST)


@lru_cache(256)
def _keys_by_stem(keys: tuple[str, ...]) -> dict[str, dict[int, str]]:
    """Groups numbered keys by stem: user1 and user2 give {"user": {1: "user1", 2: "user2"}}."""
    by_stem = defaultdict[str, dict[int, str]](dict)
    for key in keys:
        if (match := _NUMBERED.fullmatch(key)) and (stem := canonical(match[1] + match[3])):
            by_stem[stem][int(match[2])] = key
    return dict(by_stem)


def _turn_stems(head: list[dict[str, Any]]) -> list[str]:
    """Returns the stems of the columns with turns, in speaking order, or none if the columns hold anything else."""
    keys = tuple(dict.fromkeys(chain.from_iterable(head)))
    spoken = [key for key in keys if are_speech(row.get(key) for row in head)]
    by_stem = {stem: list(numbered.values()) for stem, numbered in _keys_by_stem(keys).items() if len(numbered) > 1}
    stems = [stem for stem, numbered in by_stem.items() if sum(key in spoken for key in numbered) > len(numbered) / 2]
    stems = [stem for stem in stems if stem not in names.SPEAKER or not _TURN.among(stems)]
    columns = [key for key in keys if any(key in by_stem[stem] for stem in stems)]
    others = [key for key in spoken if key not in columns]
    if any(kind.among(others) for kind in _SPEECH_BESIDE):
        return []
    if len(stems) == 2:
        take_turns = columns[1] in by_stem[stems[1]]  # else they are sorted by name, which tells nothing
        order = next(([a, b] for a, b in (stems, stems[::-1]) if a in _ASKS and b in _ANSWERS), [])
        return stems if order and take_turns else order
    if len(stems) != 1 or _ALTERNATIVE.search(stems[0]):
        return []
    if stems[0] in _TURN:  # two sentences and a label are for inference or paraphrase
        return stems if len(columns) > 2 or not any(re.search("(?i)label|score|similar", key) for key in keys) else []
    return stems if len(columns) > 2 and spoken == columns else []


def _turns_in_row(row: dict[str, Any], stems: tuple[str, ...]) -> list[Any]:
    by_stem = _keys_by_stem(tuple(row))
    speakers = next((by_stem[stem] for stem in names.SPEAKER.among(by_stem) if stem not in stems), {})
    turns = []
    for number, index in sorted((n, index) for index, stem in enumerate(stems) for n in by_stem.get(stem, ())):
        cell = row[by_stem[stems[index]][number]]
        text = "" if cell in (None, "{}") else str(cell) if isinstance(cell, int | float) else cell  # {} is MTurk's
        turns.append({"speaker": stems[index] if stems[1:] else row.get(speakers.get(number, "")), "text": text})
    while turns and not str(turns[-1]["text"]).strip():
        turns.pop()
    return turns if speakers or stems[1:] else [turn["text"] for turn in turns]


def _read_records(records: Iterable[Record], state: ReadState, *stems: str) -> Iterator[Record]:
    for record in records:
        if isinstance(row := record.value, dict) and any(stem in _keys_by_stem(tuple(row)) for stem in stems):
            row[_KEY] = _turns_in_row(row, stems)
            yield record
        else:
            state.reject(record.line, "it has no numbered columns of turns")


DIALECT = Dialect(
    _turn_stems, _read_records, {"select": _KEY}, lambda head: tuple(_turn_stems(head)), is_stateless=True
)
