"""Reads a WhatsApp export: `[03.04.21, 09:16:05] Ann: text` (iOS), or `4/3/21, 9:16 AM - Ann: text` (Android)."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, below_title, chat_records, group_lines, without_title
from dbert.corpus.formats.text import Line
from dbert.corpus.notices import is_placeholder
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction

_BIDI_MARKS = "\u200e\u200f\u202a\u202b\u202c"  # invisible marks of text direction
_DATE = r"\d{1,4}\u200f?[./-] ?\d{1,2}\u200f?[./-] ?\d{1,4}"
_TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[^\W\d][^\d\t\]:,;|–-]{0,14}?)?"  # perhaps with PM, p. m. or nachm.
_WHEN = rf"(?:{_DATE}[^\d\t\]]{{1,8}}{_TIME}|{_TIME}, {_DATE})"  # between them: a comma, à, klo or 下午
_STAMP = re.compile(rf"[{_BIDI_MARKS} ]*(?:\[{_WHEN}\]\s|{_WHEN}(?:\s[-–]|:)\s)")
# A notice has no colon, unless within the quotes around a group's name.
_SPEAKER = re.compile(r'((?:[^:"“”«»„<\t\n]|["“«„][^:"“”«»\n]*+["“”»]){1,60}):(?:\s|\Z)')
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)\b", re.IGNORECASE)
# iOS puts a left-to-right mark before its own words. People's messages may start with one too, so the words must fit.
_NOTICE = re.compile(
    r"""POLL:\n | .{1,255}\.\w{2,5}\ (?:•\ \u200e?\d.{1,30}\u200e|\u200e?document\ omitted)
    | \u200e?(?:null | waiting\ for\ this\ message.* | live\ location\ shared | this\ message\ was\ deleted\ by\ .*
        | \w+:\ https://maps\.google\.com/\?q=\S+)\Z
    | \u200e(?:POLL: | (?:missed\ |silenced\ )?(?:voice|video)\ call(?:[.,]\ \u200e|\Z)
        | .*(?:end-to-end|ende-zu-ende|de\ extremo\ a\ extremo|de\ bout\ en\ bout|de\ ponta\ a\ ponta|端到端|сквозным)
        | (?!(?:i|we|ich|wir)\b)[^\n,?!]{1,40}(?:\ left\Z | \ (?:added|removed)\ (?:you\Z|(?-i:[^a-z])) | \ an\ admin\Z
            | (?:th(?:e|is)|created)\ (?:group|subject|contact) | \ is\ a\ contact | joined\ using
            | pinned\ a\ message | their\ phone\ number | disappearing\ messages | security\ code
            | (?:die|el|le|il|o|de)\ (?:gruppe|grupo|groupe|gruppo|groep) | hinzugefügt | añadió
            | a\ ajouté | 群组))""",
    re.IGNORECASE | re.VERBOSE,
)
_BESIDE_SPEECH = re.compile(
    r"""\A<(?![a-z]+>)[^\W\d][^<>\n]{1,60}>$  # <Media omitted>, and not <3 or <sigh>
    | \A\u200e?\w+-\d+-WA\d+\.\w+\ \(.*\)$  # IMG-20210403-WA0001.jpg (file attached)
    | \A.*\.\w+\ \((?:file\ a(?:ttached|llegato)|datei\ angehängt|archivo\ adjunto|fichier\ joint|arquivo\ anexado)\)$
    | \u200e(?:<[^<>\n]*+>|\w+\ (?:omitted|weggelassen|omitid[oa]|absente?|ocultad[oa]|omess[oa]))$
    | <(?=[^<>\n]*?(?:edit|bearbeitet|modifi|bewerkt|измен|编辑|編輯))[^<>\n]*+>\Z  # <This message was edited>""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)


def _looks_like_whatsapp(head: list[str]) -> bool:
    lines = below_title(head, _STAMP.match)
    messages = [line[stamp.end() :] for line in lines if (stamp := _STAMP.match(line))]
    speakers = [speaker[1] for speaker in map(_SPEAKER.match, messages) if speaker]
    if not speakers or fraction(_LOG_LEVEL.search, speakers) >= 0.5:
        return False
    has_notice = any("end-to-end encrypt" in message.lower() or "\u200e" in message for message in messages)
    return has_notice or (len(speakers) >= max(2, len(messages) / 3) and len(messages) >= len(lines) / 10)


def _read_messages(lines: Iterable[Line], state: ReadState) -> Iterator[tuple[int, str, str]]:
    for group in group_lines(without_title(lines, _STAMP.match, state), lambda _, line: _STAMP.match(line), state):
        number, message = group[0][0], "\n".join(line for _, line in group).strip()
        if not (stamp := _STAMP.match(message)):
            if message:
                state.reject(number, "it does not start with a date and a time, as WhatsApp's messages do")
        elif (speaker := _SPEAKER.match(message, stamp.end())) and (text := _speech_in(message[speaker.end() :])):
            yield number, speaker[1].strip(_BIDI_MARKS + "~ \u202f"), text
        else:
            state.statistics.dropped["notices and attachments"] += 1


def _speech_in(message: str) -> str:
    """Returns what a person wrote in a message: nothing for a notice, and only the caption for an attachment."""
    if _NOTICE.match(message) or is_placeholder(message.lstrip("\u200e")):
        return ""
    return _BESIDE_SPEECH.sub("", message).replace("\u200e", "").strip()


DIALECT = Dialect(_looks_like_whatsapp, lambda lines, state: chat_records(_read_messages(lines, state)))
