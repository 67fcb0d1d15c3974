"""Reads ConvAI2, PersonaChat and bAbI: `3 text<TAB>reply<TAB>reward<TAB>candidates`, counted from 1 per dialogue."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from dbert.corpus.dialects.dialect import Dialect, content_lines, fitting_lines, group_lines
from dbert.corpus.dialects.parlai import PERSONA, SILENCE, exchange_turns
from dbert.corpus.formats.quoting import cells_of
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import ReadState
from dbert.corpus.values import are_speech, fraction

_LINE = re.compile(r"(\d{1,6}) ([^\t]*)(?:\t([^\t]*)(?:\t[-\d. ]*(?:\t[^\t]*)?)?)?")
_FIRST_LINE = re.compile(r'"?1 ')
_API = re.compile(r"api_call\b|\S+ R_\w+ \S+$", re.IGNORECASE)  # bAbI's calls, and the facts that they return


def _parse_line(line: str) -> tuple[int, str, str] | None:
    match = _LINE.fullmatch("\t".join(cells_of(line)).rstrip())
    return (int(match[1]), match[2], match[3] or "") if match else None


def _looks_like_convai2(head: list[str]) -> bool:
    if not (rows := [row for line in fitting_lines(head, _parse_line) if (row := _parse_line(line))]):
        return False
    numbers = [number for number, _, _ in rows]
    spoken = [(text, reply) for _, text, reply in rows if not (PERSONA.match(text) or _API.match(text))]
    has_markers = len(spoken) < len(rows) or any(SILENCE.match(text) for text, _ in spoken)
    is_counted = numbers[0] == 1 and fraction(lambda pair: pair[1] in (1, pair[0] + 1), list(pairwise(numbers))) >= 0.75
    # Numbers that never start again may as well count dialogues, and what follows them may be a speaker.
    has_dialogues = 1 in numbers[1:] and are_speech(text for text, _ in spoken)
    return is_counted and (has_markers or has_dialogues) and fraction(lambda row: row[1], spoken) >= 0.5


def _read_records(lines: Iterable[Line], state: ReadState) -> Iterator[Record]:
    lines = content_lines(lines, _parse_line, state)
    for episode in group_lines(lines, lambda _, line: _FIRST_LINE.match(line), state):
        turns = []
        for due, (number, line) in enumerate(episode, 1):
            count, text, reply = _parse_line(line) or (0, "", "")
            if count != due or not (reply or PERSONA.match(text) or _API.match(text) or due == len(episode)):
                state.reject(number, f"it is not ConvAI2's next line: the number {due}, a turn, a tab and the reply")
                break
            spoken = ["" if _API.match(turn) else turn for turn in (text, reply)]
            if spoken != [text, reply]:
                state.statistics.dropped["system prompts and tool turns"] += 1
            turns += exchange_turns(spoken[0], spoken[1], state)
        else:
            yield Record({"turns": turns}, episode[0][0])


DIALECT = Dialect(_looks_like_convai2, _read_records)
