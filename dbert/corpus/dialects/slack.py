"""Reads a Slack export, with a file per channel and day. Each thread is a dialogue, and the other messages are one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import NONE
from dbert.corpus.names import key_named
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction

_SPOKEN_SUBTYPES = {"", "thread_broadcast", "reply_broadcast", "me_message", "file_share"}
_UPLOAD = re.compile(r"<@[^<>]+> (?:uploaded|shared) a file: <[^<>]+>(?: and commented: )?")  # in older exports
_LINK = re.compile(r"<([@#!]?)([^<>|\s]+)(?:\|([^<>]*))?>")  # <@U01>, <#C01|general>, <!here>, <https://a.b|a label>


def _text_fields(row: dict[str, Any]) -> dict[str, str]:
    return {key.strip().lower(): str(value) for key, value in row.items() if value and isinstance(value, str | float)}


def _looks_like_slack(head: list[dict[str, Any]]) -> bool:
    rows = list(map(_text_fields, head))
    are_messages = fraction(lambda row: row.get("type", "").lower() == "message" and "ts" in row, rows) >= 0.75
    return are_messages and any(key_named("text", row) for row in head)


def _link_text(link: re.Match[str]) -> str:
    sign, target, label = link.groups()
    if sign == "!":
        return label or f"@{target}"
    return sign + (label or target.removeprefix("mailto:"))


def _read_records(records: Iterable[Record], state: ReadState) -> Iterator[Record]:
    for record in records:
        if not isinstance(row := record.value, dict):
            state.reject(record.line, "it is not a message of Slack's")
            continue
        fields = _text_fields(row)
        text = _LINK.sub(_link_text, _UPLOAD.sub("", fields.get("text", "")))
        is_bot = "bot_id" in fields or fields.get("user", "").upper() == "USLACKBOT"
        if is_bot or fields.get("subtype", "").lower() not in _SPOKEN_SUBTYPES or not text.strip():
            state.statistics.dropped["notices and attachments"] += 1
            continue
        row[key_named("text", row)] = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
        row["dialogue_id"] = " ".join(filter(None, [fields.get("channel"), fields.get("thread_ts", state.name)]))
        yield record


_FLAGS = {"text_column": "text", "dialogue_column": "dialogue_id", "order_by": "ts", "parent_column": NONE}
DIALECT = Dialect(_looks_like_slack, _read_records, _FLAGS)
