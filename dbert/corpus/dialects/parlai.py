"""ParlAI's text format: an exchange a line, as `text:...<TAB>labels:...`, until one has `episode_done:True`."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.dialects.lines import filled_lines, fitting, groups
from dbert.corpus.formats.quoting import cells_of
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import Reading

PERSONA = re.compile(r"(?:your|partner'?s|their) persona ?:", re.IGNORECASE)
SILENCE = re.compile(r"__SILENCE__|<SILENCE>", re.IGNORECASE)
_FIELD = re.compile(r" *([\w.-]+):(.*)")
_ENDS_EPISODE = re.compile(r'(?:^|\t)[ "]*episode_done: *(?:true|1)\b', re.IGNORECASE)
_REPLY_FIELDS = {"labels", "eval_labels"}


def exchange(text: str, labels: str, reading: Reading) -> list[dict[str, str]]:
    """The speakers are named, since a silence breaks their alternation."""
    dropped = reading.statistics.dropped
    lines = text.split("\\n")
    said = [line for line in lines if not PERSONA.match(line)]
    reply, *others = labels.split("|")
    dropped.update(["persona lines"] * (len(lines) - len(said)) + ["alternative replies"] * len(others))
    turns = []
    for speaker, escaped in (("first", "\n".join(said)), ("second", reply)):
        if SILENCE.fullmatch(turn := escaped.replace("\\t", "\t").replace("\\n", "\n").strip()):
            dropped["silences"] += 1
        elif turn:
            turns.append({"speaker": speaker, "text": turn.replace("__PIPE__", "|")})
    return turns


def _fields(line: str) -> dict[str, str]:
    """Empty if the line is not ParlAI's."""
    cells = [_FIELD.match(cell) for cell in cells_of(line) if cell.strip()]
    fields = {cell[1].lower(): cell[2] for cell in cells if cell}
    return fields if len(fields) == len(cells) and fields.keys() & {"text", "episode_done", *_REPLY_FIELDS} else {}


def _recognises(head: list[str]) -> bool:
    return any(fields.keys() & {"episode_done", *_REPLY_FIELDS} for fields in map(_fields, fitting(head, _fields)))


def _records(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    for episode in groups(filled_lines(lines, _fields, reading), lambda last, _: _ENDS_EPISODE.search(last), reading):
        turns = []
        for number, line in episode:
            if not (fields := _fields(line)):
                reading.reject(number, "it is not ParlAI's text:, labels: and other fields, each once, between tabs")
                break
            turns += exchange(fields.get("text", ""), fields.get("labels") or fields.get("eval_labels", ""), reading)
        else:
            yield Record({"turns": turns}, episode[0][0])


DIALECT = Dialect(_recognises, _records)
