"""ConvAI2, PersonaChat and bAbI dialog: `3 text<TAB>reply<TAB>reward<TAB>candidates`, from 1 in each dialogue."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.dialects.lines import filled_lines, fitting, groups
from dbert.corpus.dialects.parlai import PERSONA, SILENCE, exchange
from dbert.corpus.formats.quoting import cells_of
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import Reading
from dbert.corpus.values import are_speech, share

_LINE = re.compile(r"(\d{1,6}) ([^\t]*)(?:\t([^\t]*)(?:\t[-\d. ]*(?:\t[^\t]*)?)?)?")
_FIRST_LINE = re.compile(r'"?1 ')
_API = re.compile(r"api_call\b|\S+ R_\w+ \S+$", re.IGNORECASE)  # bAbI's calls, and the facts that they return


def _parsed(line: str) -> tuple[int, str, str] | None:
    match = _LINE.fullmatch("\t".join(cells_of(line)).rstrip())
    return (int(match[1]), match[2], match[3] or "") if match else None


def _recognises(head: list[str]) -> bool:
    if not (rows := [row for line in fitting(head, _parsed) if (row := _parsed(line))]):
        return False
    numbers = [number for number, _, _ in rows]
    spoken = [(text, reply) for _, text, reply in rows if not (PERSONA.match(text) or _API.match(text))]
    is_marked = len(spoken) < len(rows) or any(SILENCE.match(text) for text, _ in spoken)
    is_counted = numbers[0] == 1 and share(lambda pair: pair[1] in (1, pair[0] + 1), list(pairwise(numbers))) >= 0.75
    # Numbers that never start again may as well count dialogues, and what follows them may be a speaker.
    has_dialogues = 1 in numbers[1:] and are_speech(text for text, _ in spoken)
    return is_counted and (is_marked or has_dialogues) and share(lambda row: row[1], spoken) >= 0.5


def _records(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    for episode in groups(filled_lines(lines, _parsed, reading), lambda _, line: _FIRST_LINE.match(line), reading):
        turns = []
        for due, (number, line) in enumerate(episode, 1):
            count, text, reply = _parsed(line) or (0, "", "")
            if count != due or not (reply or PERSONA.match(text) or _API.match(text) or due == len(episode)):
                reading.reject(number, f"it is not ConvAI2's next line: the number {due}, a turn, a tab and the reply")
                break
            spoken = ["" if _API.match(turn) else turn for turn in (text, reply)]
            if spoken != [text, reply]:
                reading.statistics.dropped["system prompts and tool turns"] += 1
            turns += exchange(spoken[0], spoken[1], reading)
        else:
            yield Record({"turns": turns}, episode[0][0])


DIALECT = Dialect(_recognises, _records)
