"""Reads ParlAI's text format: one exchange per line, as `text:...<TAB>labels:...`, until `episode_done:True`."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, content_lines, fitting_lines, group_lines
from dbert.corpus.formats.quoting import cells_of
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import ReadState

PERSONA = re.compile(r"(?:your|partner'?s|their) persona ?:", re.IGNORECASE)
SILENCE = re.compile(r"__SILENCE__|<SILENCE>", re.IGNORECASE)
_FIELD = re.compile(r" *([\w.-]+):(.*)")
_ENDS_EPISODE = re.compile(r'(?:^|\t)[ "]*episode_done: *(?:true|1)\b', re.IGNORECASE)
_REPLY_FIELDS = {"labels", "eval_labels"}


def exchange_turns(text: str, labels: str, state: ReadState) -> list[dict[str, str]]:
    """Returns a line's turns without personas and silences. They name speakers, since a silence breaks alternation."""
    dropped = state.statistics.dropped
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


def _parse_fields(line: str) -> dict[str, str]:
    """Returns a line's fields by name, or an empty dict if the line is not ParlAI's."""
    cells = [_FIELD.match(cell) for cell in cells_of(line) if cell.strip()]
    fields = {cell[1].lower(): cell[2] for cell in cells if cell}
    return fields if len(fields) == len(cells) and fields.keys() & {"text", "episode_done", *_REPLY_FIELDS} else {}


def _looks_like_parlai(head: list[str]) -> bool:
    rows = map(_parse_fields, fitting_lines(head, _parse_fields))
    return any(fields.keys() & {"episode_done", *_REPLY_FIELDS} for fields in rows)


def _read_records(lines: Iterable[Line], state: ReadState) -> Iterator[Record]:
    lines = content_lines(lines, _parse_fields, state)
    for episode in group_lines(lines, lambda last, _: _ENDS_EPISODE.search(last), state):
        turns = []
        for number, line in episode:
            if not (fields := _parse_fields(line)):
                state.reject(number, "it is not ParlAI's text:, labels: and other fields, each once, between tabs")
                break
            replies = fields.get("labels") or fields.get("eval_labels", "")
            turns += exchange_turns(fields.get("text", ""), replies, state)
        else:
            yield Record({"turns": turns}, episode[0][0])


DIALECT = Dialect(_looks_like_parlai, _read_records)
