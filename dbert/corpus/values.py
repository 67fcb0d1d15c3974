"""Tells speech from ids, names and class labels by the look of the values."""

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


def is_bare_word(text: str) -> bool:
    """Tells whether the text is one ASCII word that is not small talk, as a name or a class label would be."""
    return bool(_WORD.fullmatch(text)) and not _SMALL_TALK.fullmatch(text)


def are_ids(values: Iterable[Any]) -> bool:
    return fraction(is_id, non_empty(values)) >= 0.9


def are_speech(values: Iterable[Any]) -> bool:
    """Tells whether a good part of the strings are neither ids nor bare words."""
    texts = non_empty(value for value in values if isinstance(value, str))
    return fraction(lambda text: not is_id(text) and not is_bare_word(text), texts) >= 0.3


def are_sentences(values: Iterable[Any]) -> bool:
    """Tests more strictly than `are_speech`, for a column whose name does not suggest that it holds turns."""
    return fraction(_SENTENCE.search, non_empty(values)) >= 0.5


def are_names(texts: Sequence[str]) -> bool:
    """Tells whether the texts are short and recur in separate runs. A post with many replies recurs in one run."""
    is_short = fraction(lambda text: _NAME.fullmatch(text) and not _SMALL_TALK.fullmatch(text), texts) >= 0.9
    return is_short and max(map(len, texts)) < 40 and len(list(groupby(texts))) > 1.4 * len(set(texts))


def are_classes(values: Iterable[Any]) -> bool:
    """Tells whether the values are single words that recur, such as emotions or speakers."""
    texts = non_empty(values)
    if fraction(_CHINESE_WORD.fullmatch, texts) == 1:
        return 1 < len(set(texts)) <= len(texts) / 4
    return len(texts) >= 4 and fraction(is_bare_word, texts) >= 0.9 and len(set(texts)) < len(texts)


def non_empty(values: Iterable[Any]) -> list[str]:
    return [text for value in values if value is not None and (text := str(value).strip())]


def fraction(predicate: Callable[[Any], object], values: Sequence[Any]) -> float:
    return sum(bool(predicate(value)) for value in values) / max(len(values), 1)


def as_name(value: Any) -> str | None:
    """Returns a speaker or an id as text. A spreadsheet may have turned 12 into 12.0, which this undoes."""
    if isinstance(value, dict):
        return next((as_name(value[key]) for key in names.SPEAKER.among(value) or names.ID.among(value)), None)
    if value is None or isinstance(value, list):
        return (value and ", ".join(non_empty(value))) or None
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and _WHOLE_NUMBER.fullmatch(text) else text
