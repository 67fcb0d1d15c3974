"""Tells speech from ids and labels by their look."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from dbert.corpus import names

_ID = re.compile(r"(?=.*\d)(?:[\w.:/#-]+|[\d .,:/\[\]-]+)", re.ASCII)  # MUL0.json, user0_0, 0.5, 2024-01-02 10:00
_WORD = re.compile(r"[\w-]{1,30}:?", re.ASCII)  # Phoebe, USER:
_CHINESE_WORD = re.compile(r"[\u4e00-\u9fff]{1,3}")
_NAME = re.compile(r"[A-Za-z][\w-]{0,29}:?|[A-Z][a-z]+\.? [A-Z][a-z]*|[\u4e00-\u9fff]{1,3}", re.ASCII)  # Bo Li
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_SENTENCE = re.compile(r"[^\W\d][,.!?]? [^\W\d]+ [^\W\d]|[^\W\d][.!?。！？]$|[\u3040-\u9fff\u0e00-\u0e7f]{5}")
_SMALL_TALK = re.compile(
    r"hi|hello|hey|yo|morning|thanks|bye|goodbye|ok|okay|yes|yeah|no|sure|why|what|.?[好吗谢哈嗯对是啊].?|再见|[早晚]安",
    re.IGNORECASE,
)


def is_id(text: str) -> bool:
    return len(text) < 200 and bool(_ID.fullmatch(text))


def is_label(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and not _SMALL_TALK.fullmatch(text)


def are_ids(values: Iterable[Any]) -> bool:
    return share(is_id, filled(values)) >= 0.9


def are_speech(values: Iterable[Any]) -> bool:
    texts = filled(value for value in values if isinstance(value, str))
    return share(lambda text: not is_id(text) and not is_label(text), texts) >= 0.3


def are_sentences(values: Iterable[Any]) -> bool:
    """Surer than `are_speech`, for text that no name speaks for."""
    return share(_SENTENCE.search, filled(values)) >= 0.5


def are_names(texts: Sequence[str]) -> bool:
    """Speakers and classes are short, and keep coming back. A post that has many replies comes in one run."""
    is_short = share(lambda text: _NAME.fullmatch(text) and not _SMALL_TALK.fullmatch(text), texts) >= 0.9
    return is_short and max(map(len, texts)) < 40 and len(list(groupby(texts))) > 1.4 * len(set(texts))


def are_classes(values: Iterable[Any]) -> bool:
    """Words that come again, such as emotions or speakers."""
    texts = filled(values)
    if share(_CHINESE_WORD.fullmatch, texts) == 1:
        return 1 < len(set(texts)) <= len(texts) / 4
    return len(texts) >= 4 and share(is_label, texts) >= 0.9 and len(set(texts)) < len(texts)


def filled(values: Iterable[Any]) -> list[str]:
    return [text for value in values if value is not None and (text := str(value).strip())]


def share(has_mark: Callable[[Any], object], values: Sequence[Any]) -> float:
    return sum(bool(has_mark(value)) for value in values) / max(len(values), 1)


def label_of(value: Any) -> str | None:
    """Gives a speaker or an id as text. A spreadsheet may have made 12.0 of 12."""
    if isinstance(value, dict):
        return next((label_of(value[key]) for key in names.SPEAKER.among(value) or names.ID.among(value)), None)
    if value is None or isinstance(value, list):
        return (value and ", ".join(filled(value))) or None
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and _WHOLE_NUMBER.fullmatch(text) else text
