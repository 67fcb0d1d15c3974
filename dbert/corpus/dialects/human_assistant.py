"""Reads dialogues in one string of `Human:` and `Assistant:` turns (hh-rlhf), or `### Human:` turns (Guanaco)."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction
from dbert.messages.names import Names

_KEY = "labelled_turns"
_ROLE = r"(Human|Assistant|System) ?:"
_OPENS = re.compile(rf"\s*(?:### ?)?{_ROLE}|[^#]*### ?Human:", re.IGNORECASE)  # the second, after a system prompt
_HUMAN = re.compile(r"Human ?:", re.IGNORECASE)
_HASHED, _IN_PARAGRAPHS, _IN_LINES, _RUN_ON = (
    re.compile(rf"(?:\A|{gap}){_ROLE}", re.IGNORECASE) for gap in ("### ?", r"\n\r?\n ?", r"\n ?", r"\s")
)
_CHOSEN = Names(r"chosen\w*")
_REJECTED = Names(r"\w*rejected\w*")
_WHOLE = Names(r"chosen\w*", "text")


def _split_turns(text: str) -> list[dict[str, str]]:
    """Splits at whatever separates the first two turns, so a turn may itself say "Human:" after a smaller gap."""
    ends = {gap: found.end() for gap in (_HASHED, _IN_PARAGRAPHS, _IN_LINES) if (found := gap.search(text, 1))}
    gap = _HASHED if text.startswith("###") else min(ends, key=ends.__getitem__, default=_RUN_ON)
    before, *parts = gap.split(text)
    pairs = [("System", before)] * bool(before.strip()) + list(zip(parts[::2], parts[1::2], strict=True))
    return [{"speaker": role.title(), "text": turn.strip()} for role, turn in pairs]


def _turns_in_row(row: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the turns if one string holds the whole dialogue or all but its last reply, and else an empty list."""
    texts = {key: text.strip() for key, text in row.items() if isinstance(text, str) and key not in _REJECTED}
    opened = [key for key, text in texts.items() if _OPENS.match(text) and _HUMAN.search(text)]
    if len(keys := _WHOLE.among(opened) or opened) != 1:
        return []
    turns, others = _split_turns(texts[keys[0]]), [key for key in row if key not in opened and row[key]]
    if keys[0] in _CHOSEN or not (replies := _CHOSEN.among(others) or names.REPLY.among(others)):
        return turns
    reply = re.sub(r"(?i)\A(?:### ?)?Assistant:\s*", "", texts.get(replies[0], ""))
    if turns[-1] == (last := {"speaker": "Assistant", "text": reply}):
        return turns if reply or replies[0] in texts else []
    if len(replies) > 1 or replies[0] not in texts or names.CONTEXT.among(others):
        return []
    return [*(turns[:-1] if turns[-1] == {"speaker": "Assistant", "text": ""} else turns), last]


def _looks_like_human_assistant(head: list[dict[str, Any]]) -> bool:
    speaker_sets = [{turn["speaker"] for turn in _turns_in_row(row) if turn["text"]} for row in head]
    return fraction(lambda speakers: speakers >= {"Human", "Assistant"}, speaker_sets) >= 0.75


def _read_records(records: Iterable[Record], state: ReadState) -> Iterator[Record]:
    for record in records:
        if isinstance(row := record.value, dict) and (turns := _turns_in_row(row)):
            state.statistics.dropped.update("rejected replies" for key in _REJECTED.among(row)[:1] if row[key])
            row[_KEY] = turns
            yield record
        else:
            state.reject(record.line, "it has no one text of Human: and Assistant: turns, as the first records do")


DIALECT = Dialect(_looks_like_human_assistant, _read_records, {"select": _KEY}, is_stateless=True)
