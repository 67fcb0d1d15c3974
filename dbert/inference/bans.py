"""Keeps out of a reply the tokens and the characters that have no place in a line of text."""

import re
from dataclasses import dataclass
from typing import Self

from dbert.tokenizer.tokenizer import Tokenizer

_NO_TEXT = re.compile(r"\[.+\]|<.+>|(##)?\s*|###.*")  # [UNK], <S>, blanks, and pieces that would spell ##
_CONTROLS = "\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029"  # and line breaks, but not the tab
_BREAK = re.compile(rf"\s*[{_CONTROLS}][\s{_CONTROLS}]*")


def on_one_line(text: str) -> str:
    """Replaces line breaks and control characters, which a terminal would obey, with a space."""
    return _BREAK.sub(" ", text).strip()


@dataclass(frozen=True)
class Bans:
    """Lists the tokens that a reply may not have, under the names that `GenerationConfig` uses."""

    suppress_tokens: list[int]
    begin_suppress_tokens: list[int]  # a reply is not empty, and does not start inside a word

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        ids = tokenizer.vocabulary
        if tokenizer.keeps_spaces:
            never = {ids[token] for token in tokenizer.special_tokens.values()}
            not_first = set()  # see `WholeCharacters`
        else:
            never = {index for token, index in ids.items() if _NO_TEXT.fullmatch(token)}
            not_first = {index for token, index in ids.items() if token.startswith("##")}
        return cls(sorted(never - {tokenizer.sep_id}), sorted(not_first | {tokenizer.sep_id}))
