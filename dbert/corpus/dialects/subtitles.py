"""Reads SubRip, WebVTT or ASS subtitles as one dialogue. Each cue, and each line that starts with a dash, is a turn."""

import html
import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, chat_records, group_lines
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import ReadState

_TIMING = re.compile(r'"?(?:\d+:)?\d+:\d\d(?:[.,]\d+)?\s*-->\s*\d+:\d')
_EVENT = re.compile(r"Dialogue: *[^,]*,\d:\d\d:[\d.]+,[^,]*,[^,]*,([^,]*),(?:[^,]*,){4}(.*)")
_ASS_MARKUP = re.compile(r"\{[^{}]*\\p[1-9][^{}]*\}[^{]*|\{[^{}]*\}")  # a drawing, a style or a comment
_VOICE = re.compile(r"<v(?:\.\S+)? ([^<>]+)>")
_MARKUP = re.compile(r"</?(?:[biucv]|font|ruby|rt|lang)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_NEXT_TURN = re.compile(r"(?:^|\n)[-–](?!\d) *")
_SOUND = re.compile(r"^(?:\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|[♪\s])+")  # [door slams]


def _looks_like_subtitles(head: list[str]) -> bool:
    return head[0].lower() == "[script info]" or any(map(_TIMING.match, head[:50]))


def _read_cues(lines: Iterable[Line], state: ReadState) -> Iterator[tuple[int, str | None, str]]:
    stripped = ((number, text.strip()) for number, text in lines)
    for group in group_lines(stripped, lambda _, line: _TIMING.match(line) or line.startswith("Dialogue:"), state):
        number, first = group[0]
        if event := _EVENT.match(first):
            yield number, event[1] or None, re.sub(r"\\[Nn]", "\n", _ASS_MARKUP.sub("", event[2])).replace("\\h", " ")
        elif _TIMING.match(first):  # after an empty line come comments, and the name of the next cue
            text = "\n".join(line for _, line in group[1:]).strip().partition("\n\n")[0]
            is_next_number = text.isdecimal() and len(group) > 2 and not group[1][1] and group[-1][1]
            yield number, voice[1] if (voice := _VOICE.match(text)) else None, "" if is_next_number else text


def _read_messages(lines: Iterable[Line], state: ReadState, is_rolling: bool) -> Iterator[tuple[int, str | None, str]]:
    """Yields (line, speaker, text) for each turn. Rolling captions, such as YouTube's, lose their repeated lines."""
    shown: list[str] = []
    for number, speaker, cue in _read_cues(lines, state):
        before, shown = shown * is_rolling, html.unescape(_MARKUP.sub("", cue)).split("\n")
        for turn in filter(None, _NEXT_TURN.split("\n".join(line for line in shown if line not in before))):
            if text := " ".join(_SOUND.sub("", turn).split()):
                yield number, speaker, text
            else:
                state.statistics.dropped["notices and attachments"] += 1


DIALECT = Dialect(
    _looks_like_subtitles,
    lambda lines, state, *variant: chat_records(_read_messages(lines, state, "rolling" in variant)),
    variant=lambda head: ("rolling",) * any("><c>" in line for line in head),
)
