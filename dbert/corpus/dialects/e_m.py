"""Xiaohuangji's and dgk's .conv files: a line `E` between dialogues, and `M` before each turn."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.dialects.lines import filled_lines, fitting, groups
from dbert.corpus.formats.quoting import unquoted
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import Reading

_BREAK = re.compile(r'"?E"?[,;]*', re.IGNORECASE)
_TURN = re.compile(r"M(?:\s+|$)", re.IGNORECASE)
_SLASHED = re.compile(r"(.[^/]*)/")  # 你/好/, in which a slash may itself be a character: 1///2


def _fits(line: str) -> bool:
    return bool(_BREAK.fullmatch(line) or _TURN.match(unquoted(line)))


def _recognises(head: list[str]) -> bool:
    lines = fitting(head, _fits)
    return 0 < sum(bool(_BREAK.fullmatch(line)) for line in lines) < len(lines)


def _variant(head: list[str]) -> tuple[str, ...]:
    """Gives what stands between characters, and the empty cells that a spreadsheet puts after each line."""
    lines = fitting(head, _fits)
    speech = "".join(line[2:] for line in lines)
    padding = next((line.lstrip('Ee"') for line in lines if _BREAK.fullmatch(line)), "")
    return "/" * (speech.count("/") >= 0.25 * len(speech)), padding


def _records(lines: Iterable[Line], reading: Reading, slash: str, padding: str) -> Iterator[Record]:
    for group in groups(filled_lines(lines, _fits, reading), lambda _, line: _BREAK.fullmatch(line), reading):
        turns = []
        for number, line in group:
            if mark := _TURN.match(text := unquoted(line.removesuffix(padding))):
                turns.append(_SLASHED.sub(r"\1", text[mark.end() :]) if slash else text[mark.end() :])
            elif not _BREAK.fullmatch(line):
                reading.reject(number, "it is neither E, nor M and a turn")
                break
        else:
            if turns:
                yield Record(turns, group[0][0])


DIALECT = Dialect(_recognises, _records, variant=_variant)
