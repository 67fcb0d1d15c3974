"""Reads a Messenger or Instagram export, which is newest first and writes each byte of UTF-8 as a character."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.reading import ReadState

_NOTICE = re.compile(r".{1,80} sent an attachment\.|.{0,80}[Rr]eacted \S+ to your message|.{0,80}[Ll]iked a message")


def _messages_in(row: Any) -> list[dict[str, Any]]:
    messages = row.get("messages") if isinstance(row, dict) else None
    return [each for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []


def _looks_like_messenger(head: list[dict[str, Any]]) -> bool:
    return any(message.keys() >= {"sender_name", "timestamp_ms"} for message in _messages_in(head[0]))


def _repair_messages(records: Iterable[Record], state: ReadState) -> Iterator[Record]:
    for record in records:
        for message in _messages_in(record.value):
            for key in message.keys() & {"sender_name", "content"}:
                with suppress(UnicodeError, AttributeError):  # another tool has mended it already
                    message[key] = message[key].encode("latin-1").decode().strip()
            is_notice = "call_duration" in message or _NOTICE.fullmatch(str(message.get("content")))
            message["type"] = "notice" if is_notice else message.get("type")
        yield record


_FLAGS = {"select": "messages", "text_column": "content", "speaker_column": "sender_name", "type_column": "type"}
DIALECT = Dialect(_looks_like_messenger, _repair_messages, _FLAGS)
