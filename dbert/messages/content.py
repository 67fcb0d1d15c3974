"""Extracts the text of one turn, which a chat message may have in several parts."""

from typing import Any

from dbert.errors import excerpt
from dbert.messages.names import Names

TEXT = Names(
    "(utterance|turn|message)?text utterance content message 内容 文本 消息 发言 话语 台词",
    "value msg body sentence utt parts speech",
    "line dialog(ue)? comment selftext",
)
_NON_TEXT_PART = Names(r"\w*(thinking|reasoning|tool|function|image|audio|video|file|document)\w*")


class BadRecord(Exception):
    """Says what is wrong with a record or a message. The caller that knows its file and line reports it."""


def text_of(content: Any) -> str:
    """Returns the text of a message's content, without its other parts, such as images, tool calls and reasoning."""
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        is_marked_up = len({type(part) for part in content}) > 1  # ["See ", {"type": "bold", "text": "this"}]
        return ("" if is_marked_up else " ").join(text for part in content if (text := text_of(part)))
    if not isinstance(content, dict):
        raise BadRecord(f"a turn is {excerpt(content)}, which is not text")
    if content.get("type") in _NON_TEXT_PART:
        return ""
    keys = TEXT.among(key for key, value in content.items() if value is not None)
    return text_of(content[keys[0]]) if keys else ""
