"""Names the three splits, and recognizes their other spellings, such as dev or test_unseen."""

import re
from functools import lru_cache

from dbert.errors import UserError

SPLITS = ("train", "validation", "test")
_SPELLINGS = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<validation>val(?:id(?:ation)?)?|dev|eval)|(?P<test>test(?:ing)?))"
    r"(?:[_ -](?:set|data|sft|gen|prefs|(?:un)?seen|freq|rare|\d\d?))?",
    re.IGNORECASE,
)


def parse_split(spelling: object) -> str | None:
    """Returns the split that a value names, or None if it names none."""
    return _parse_split(spelling) if isinstance(spelling, str) else None


@lru_cache(256)
def _parse_split(spelling: str) -> str | None:
    match = _SPELLINGS.fullmatch(spelling.strip())
    return match.lastgroup if match else None


def require_split(spelling: str) -> str:
    if name := parse_split(spelling):
        return name
    raise UserError(f"--split {spelling} is not one of {', '.join(SPLITS)}")
