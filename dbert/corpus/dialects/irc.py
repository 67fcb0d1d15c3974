"""Reads an IRC log as one dialogue: `[09:00] <ann> text`, with joins, parts and actions in lines of their own."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, chat_records, content_lines, fitting_lines
from dbert.corpus.formats.quoting import unquote
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.reading import ReadState

_TIME = r"[\[(]?(?:[\d/-]{8,10}[ T]|[A-Z][a-z]{2} \d\d )?\d\d?:\d\d[\d:.+Z-]*(?: ?[AP]M)?[\])]?\s+"
_MESSAGE = re.compile(rf"({_TIME})?<[ @+%&~]?([^\s<>/]{{1,40}})>(?:\s+(.*))?")
_WEECHAT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\t[@+%&~]?([^\s<*=-]\S*)\t(.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m|\x03(?:\d\d?(?:,\d\d?)?)?|[\x02\x0f\x16\x1d\x1f]")
_NOTICE = re.compile(rf"(?:{_TIME})?(?:===|\*+|-!-|<?--+>?|-\S+-)\s")


def _strip_formatting(line: str) -> str:
    return _COLOUR.sub("", unquote(line))


def _match_message(line: str) -> re.Match[str] | None:
    return _MESSAGE.fullmatch(text := _strip_formatting(line)) or _WEECHAT.fullmatch(text)


def _is_irc_line(line: str) -> object:
    return _match_message(line) or _NOTICE.match(_strip_formatting(line))


def _looks_like_irc(head: list[str]) -> bool:
    """Requires a notice or a timed `<nick>` line, since WeeChat's lines may be any table and `<user>` may be markup."""
    messages = [_match_message(line) for line in fitting_lines(head, _is_irc_line)]
    return any(messages) and any(not message or (message[1] and message.re is _MESSAGE) for message in messages)


def _read_messages(lines: Iterable[Line], state: ReadState) -> Iterator[tuple[int, str, str]]:
    for number, line in content_lines(lines, _is_irc_line, state):
        if BAD_BYTE in line:
            continue
        if message := _match_message(line):
            yield number, message[2], message[3] or ""
        elif _is_irc_line(line):
            state.statistics.dropped["notices and attachments"] += 1
        else:
            state.reject(number, "it is neither IRC's <nick> and a message, nor a notice")


DIALECT = Dialect(_looks_like_irc, lambda lines, state: chat_records(_read_messages(lines, state)))
