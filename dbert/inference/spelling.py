"""Tokens to text that people would write, and the tokens that have no place in it."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from dbert.data.tokenizer import Tokenizer

_NO_TEXT = re.compile(r"\[.+\]|<.+>|(##)?\s*|###.*")  # [UNK], <S>, blanks, and pieces that would spell ##
_UNSPACED_SCRIPTS = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U000323af"
_STRAY = re.compile(
    rf"""
    ^\#\#
    | (?<=[{_UNSPACED_SCRIPTS}])[ ] | [ ](?=[{_UNSPACED_SCRIPTS}])
    | (?<=\w)[ ](?=['’][ ](?:[stmd]|re|ve|ll)\b) | (?<=\w[ ]['’])[ ](?=(?:[stmd]|re|ve|ll)\b)  # it ' s
    | (?<=\d)[ ](?=:[ ]\d\d) | (?<=\d[ ]:)[ ](?=\d\d)  # 10 : 30
    | (?<=\d\.)[ ](?=\d) | (?<=\d,)[ ](?=\d\d\d\b) | (?<=[$£€])[ ](?=\d)  # $ 1, 000. 50
    | (?<=\w)[ ](?=-[ ]\w) | (?<=\w[ ]-)[ ](?=\w)  # e - mail
    """,
    re.VERBOSE,
)


def spelt(ids: Iterable[int], tokenizer: Tokenizer) -> str:
    """One line. The tokenizer has split off all punctuation, and each Chinese character."""
    text = tokenizer.decode(token for token in ids if token >= 0 and token not in (tokenizer.unk_id, tokenizer.mask_id))
    return unicodedata.normalize("NFC", _STRAY.sub("", " ".join(text.split())))  # it takes Hangul syllables apart, too


@dataclass(frozen=True)
class Bans:
    """Named as in a `GenerationConfig`."""

    suppress_tokens: list[int]
    begin_suppress_tokens: list[int]  # a reply is not empty, and does not start inside a word

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        never = {index for token, index in tokenizer.vocabulary.items() if _NO_TEXT.fullmatch(token)}
        pieces = {index for token, index in tokenizer.vocabulary.items() if token.startswith("##")}
        return cls(sorted(never - {tokenizer.sep_id}), sorted(pieces | {tokenizer.sep_id}))
