"""An IRC log, as one dialogue: `[09:00] <ann> text`, with joins, parts and actions in lines of their own."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.dialects.lines import filled_lines, fitting, one_chat
from dbert.corpus.formats.quoting import unquoted
from dbert.corpus.formats.text import FLAW, Line
from dbert.corpus.reading import Reading

_TIME = r"[\[(]?(?:[\d/-]{8,10}[ T]|[A-Z][a-z]{2} \d\d )?\d\d?:\d\d[\d:.+Z-]*(?: ?[AP]M)?[\])]?\s+"
_MESSAGE = re.compile(rf"({_TIME})?<[ @+%&~]?([^\s<>/]{{1,40}})>(?:\s+(.*))?")
_WEECHAT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\t[@+%&~]?([^\s<*=-]\S*)\t(.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m|\x03(?:\d\d?(?:,\d\d?)?)?|[\x02\x0f\x16\x1d\x1f]")
_NOTICE = re.compile(rf"(?:{_TIME})?(?:===|\*+|-!-|<?--+>?|-\S+-)\s")


def _bare(line: str) -> str:
    return _COLOUR.sub("", unquoted(line))


def _message(line: str) -> re.Match[str] | None:
    return _MESSAGE.fullmatch(text := _bare(line)) or _WEECHAT.fullmatch(text)


def _fits(line: str) -> object:
    return _message(line) or _NOTICE.match(_bare(line))


def _recognises(head: list[str]) -> bool:
    """Without notices, WeeChat's lines may be any table, and `<user> text` with no time may be markup."""
    messages = [_message(line) for line in fitting(head, _fits)]
    return any(messages) and any(not message or (message[1] and message.re is _MESSAGE) for message in messages)


def _messages(lines: Iterable[Line], reading: Reading) -> Iterator[tuple[int, str, str]]:
    for number, line in filled_lines(lines, _fits, reading):
        if FLAW in line:
            continue
        if message := _message(line):
            yield number, message[2], message[3] or ""
        elif _fits(line):
            reading.statistics.dropped["notices and attachments"] += 1
        else:
            reading.reject(number, "it is neither IRC's <nick> and a message, nor a notice")


DIALECT = Dialect(_recognises, lambda lines, reading: one_chat(_messages(lines, reading)))
