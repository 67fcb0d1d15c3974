"""Checks and reads what a caller may give as a context: a list of turns, each a string or a chat message."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from dbert.messages.content import BadRecord, text_of
from dbert.messages.roles import are_speakers
from dbert.messages.speech import Speech

T = TypeVar("T")
Turn = str | Mapping[str, Any]
Turns = Sequence[Turn]
AnyContext = Turns | Speech  # the second is for turns that have been filtered already

_MESSAGE = '{"role": "user", "content": "hello"}'


def is_one_context(contexts: Any) -> bool:
    """Tells a single context from a list of contexts."""
    if isinstance(contexts, str):
        return True
    require_list(contexts)
    return len(contexts) > 0 and isinstance(contexts[0], str | Mapping)


def speech_in(context: Any) -> Speech:
    """Returns the turns that `prepare` would keep: no empty turn, system prompt or tool turn."""
    if isinstance(context, Speech):
        return context
    require_list(context)
    texts, roles = list(map(_turn_text, context)), list(map(role_of, context))
    do_speak = are_speakers([role or "" for role in roles])
    kept = [place for place, text in enumerate(texts) if text and do_speak[place]]
    return Speech([texts[place] for place in kept], [roles[place] for place in kept])


def role_of(turn: Any) -> str | None:
    return str(turn["role"]) if isinstance(turn, Mapping) and turn.get("role") not in (None, "") else None


def _turn_text(turn: Any) -> str:
    if isinstance(turn, str):
        return turn.strip()
    if not isinstance(turn, Mapping) or not turn.keys() & {"content", "tool_calls"}:
        raise TypeError(f"a turn is a string, or a message such as {_MESSAGE}, and not {turn!r:.80}")
    try:
        return text_of(turn.get("content")).strip()
    except BadRecord:
        raise TypeError(f"a message's content is a string or a list of parts, and not so in {turn!r:.80}") from None


def reply_text(turn: Any) -> str:
    if not (text := _turn_text(turn)):
        raise ValueError("a reply is empty")
    return text


def require_list(turns: Any) -> None:
    """Raises `TypeError` unless given a list, an array or a column. A dict would give keys, and a set has no order."""
    if isinstance(turns, str | bytes | Mapping) or not (hasattr(turns, "__len__") and hasattr(turns, "__getitem__")):
        raise TypeError(f"a context is a list of strings, or of messages such as {_MESSAGE}, and not {turns!r:.80}")


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
