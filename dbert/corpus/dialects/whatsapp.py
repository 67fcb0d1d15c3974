"""A WhatsApp export: `[03.04.21, 09:16:05] Ann: text` from iOS, or `4/3/21, 9:16 AM - Ann: text` from Android."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import TextDialect
from dbert.corpus.dialects.lines import below_title, groups, without_title
from dbert.corpus.dialects.whatsapp_notices import speech_in
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.findings import Reading
from dbert.corpus.readers.text import Line
from dbert.corpus.records import Record
from dbert.corpus.schema.values import share

_MARKS = "\u200e\u200f\u202a\u202b\u202c"  # of the direction of writing
_DATE = r"\d{1,4}\u200f?[./-] ?\d{1,2}\u200f?[./-] ?\d{1,4}"
_TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[^\W\d][^\d\t\]:,;|–-]{0,14}?)?"  # perhaps with PM, p. m. or nachm.
_WHEN = rf"(?:{_DATE}[^\d\t\]]{{1,8}}{_TIME}|{_TIME}, {_DATE})"  # between them: a comma, à, klo or 下午
_STAMP = re.compile(rf"[{_MARKS} ]*(?:\[{_WHEN}\]\s|{_WHEN}(?:\s[-–]|:)\s)")
# A notice has no colon, unless within the quotes around a group's name.
_SPEAKER = re.compile(r'((?:[^:"“”«»„<\t\n]|["“«„][^:"“”«»\n]*+["“”»]){1,60}):(?:\s|\Z)')
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)\b", re.IGNORECASE)


def _recognises(head: list[str]) -> bool:
    lines = below_title(head, _STAMP.match)
    messages = [line[stamp.end() :] for line in lines if (stamp := _STAMP.match(line))]
    speakers = [speaker[1] for speaker in map(_SPEAKER.match, messages) if speaker]
    if not speakers or share(_LOG_LEVEL.search, speakers) >= 0.5:
        return False
    has_notice = any("end-to-end encrypt" in message.lower() or "\u200e" in message for message in messages)
    return has_notice or (len(speakers) >= max(2, len(messages) / 3) and len(messages) >= len(lines) / 10)


def _records(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    """One dialogue, which is cut where it would outgrow a record."""
    turns: list[dict[str, str]] = []
    first_line, characters = 0, 0
    for group in groups(without_title(lines, _STAMP.match, reading), lambda _, line: _STAMP.match(line), reading):
        number, message = group[0][0], "\n".join(line for _, line in group).strip()
        if not (stamp := _STAMP.match(message)):
            if message:
                reading.reject(number, "it does not start with a date and a time, as WhatsApp's messages do")
            continue
        if not (speaker := _SPEAKER.match(message, stamp.end())) or not (text := speech_in(message[speaker.end() :])):
            reading.findings.dropped["notices and attachments"] += 1
            continue
        if turns and characters + len(message) > MAX_RECORD_CHARACTERS:
            yield Record({"turns": turns}, first_line)
            turns, characters = [], 0
        first_line = first_line if turns else number
        turns.append({"speaker": speaker[1].strip(_MARKS + "~ \u202f"), "text": text})
        characters += len(message)
    if turns:
        yield Record({"turns": turns}, first_line)


DIALECT = TextDialect(_recognises, _records)
