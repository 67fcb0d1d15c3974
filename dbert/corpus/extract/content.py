"""The text of one turn, which a chat message may have in several parts."""

from typing import Any

from dbert.corpus.names import NO_TEXT, TEXT
from dbert.corpus.reading import BadRecord, glimpse


def text_of(content: Any) -> str:
    """A string, or the parts of a message that are text."""
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        is_marked_up = len({type(part) for part in content}) > 1  # ["See ", {"type": "bold", "text": "this"}]
        return ("" if is_marked_up else " ").join(text for part in content if (text := text_of(part)))
    if not isinstance(content, dict):
        raise BadRecord(f"a turn is {glimpse(content)}, which is not text")
    if content.get("type") in NO_TEXT:
        return ""
    keys = TEXT.among(key for key, value in content.items() if value is not None)
    return text_of(content[keys[0]]) if keys else ""
