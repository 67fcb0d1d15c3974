"""Reads Xiaohuangji's and dgk's .conv files, which have a line `E` between dialogues and `M` before each turn."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, content_lines, fitting_lines, group_lines
from dbert.corpus.formats.quoting import unquote
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import ReadState

_BREAK = re.compile(r'"?E"?[,;]*', re.IGNORECASE)
_TURN = re.compile(r"M(?:\s+|$)", re.IGNORECASE)
_SLASHED = re.compile(r"(.[^/]*)/")  # 你/好/, in which a slash may itself be a character: 1///2


def _is_break_or_turn(line: str) -> bool:
    return bool(_BREAK.fullmatch(line) or _TURN.match(unquote(line)))


def _looks_like_e_m(head: list[str]) -> bool:
    lines = fitting_lines(head, _is_break_or_turn)
    return 0 < sum(bool(_BREAK.fullmatch(line)) for line in lines) < len(lines)


def _detect_variant(head: list[str]) -> tuple[str, ...]:
    """Returns the slash that follows each character, if any, and the empty cells that a spreadsheet adds to lines."""
    lines = fitting_lines(head, _is_break_or_turn)
    speech = "".join(line[2:] for line in lines)
    padding = next((line.lstrip('Ee"') for line in lines if _BREAK.fullmatch(line)), "")
    return "/" * (speech.count("/") >= 0.25 * len(speech)), padding


def _read_records(lines: Iterable[Line], state: ReadState, slash: str, padding: str) -> Iterator[Record]:
    lines = content_lines(lines, _is_break_or_turn, state)
    for group in group_lines(lines, lambda _, line: _BREAK.fullmatch(line), state):
        turns = []
        for number, line in group:
            if prefix := _TURN.match(text := unquote(line.removesuffix(padding))):
                turns.append(_SLASHED.sub(r"\1", text[prefix.end() :]) if slash else text[prefix.end() :])
            elif not _BREAK.fullmatch(line):
                state.reject(number, "it is neither E, nor M and a turn")
                break
        else:
            if turns:
                yield Record(turns, group[0][0])


DIALECT = Dialect(_looks_like_e_m, _read_records, variant=_detect_variant)
