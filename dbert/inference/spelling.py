"""Tokens to text that people would write, and the tokens that have no place in it."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from dbert.tokenizer.tokenizer import SPECIAL_TOKENS, Tokenizer

_NO_TEXT = re.compile(r"\[.+\]|<.+>|(##)?\s*|###.*")  # [UNK], <S>, blanks, and pieces that would spell ##
_UNSPACED_SCRIPTS = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U000323af"
_ENDING = "(?:[stmd]|re|ve|ll|clock)"
_STRAY = re.compile(
    rf"""
    ^\#\#
    | (?<=[{_UNSPACED_SCRIPTS}])[ ] | [ ](?=[{_UNSPACED_SCRIPTS}])
    | (?<=\w)[ ](?=['’][ ]{_ENDING}\b) | (?<=\w[ ]['’])[ ](?={_ENDING}\b)  # it ' s
    | (?<=\d)[ ](?=:[ ]\d\d) | (?<=\d[ ]:)[ ](?=\d\d)  # 10 : 30
    | (?<=\d\.)[ ](?=\d) | (?<=\d,)[ ](?=\d\d\d\b) | (?<=[$£€])[ ](?=\d)  # $ 1, 000. 50
    | (?<=\w)[ ](?=-[ ]\w) | (?<=\w[ ]-)[ ](?=\w)  # e - mail
    | (?<=[(\[{{“‘„«‹])[ ] | [ ](?=[)\]}}”’»›]) | (?<=\d)[ ](?=%)  # ( 5 % )
    """,
    re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(r'" ?([^"]*?) ?("|$)')  # a reply may end before its quotation does
_IN_SINGLE_QUOTES = re.compile(r"(?<!\w)' (.+?) ?('(?!\w))")
_CONTROLS = "\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029"  # and line breaks, but not the tab
_BREAK = re.compile(rf"\s*[{_CONTROLS}][\s{_CONTROLS}]*")


def spelt(ids: Iterable[int], tokenizer: Tokenizer) -> str:
    """BERT's tokenizer has split off all punctuation and each Chinese character, so its spacing is a guess."""
    text = tokenizer.decode(token for token in ids if token >= 0 and token not in (tokenizer.unk_id, tokenizer.mask_id))
    if tokenizer.is_lossless:
        return text
    text = _STRAY.sub("", " ".join(text.split()))
    text = _IN_SINGLE_QUOTES.sub(r"'\1\2", _IN_DOUBLE_QUOTES.sub(r'"\1\2', text))
    return unicodedata.normalize("NFC", text)  # it takes Hangul syllables apart, too


def on_one_line(text: str) -> str:
    """With no control character, which a terminal would obey."""
    return _BREAK.sub(" ", text).strip()


@dataclass(frozen=True)
class Bans:
    """Named as in a `GenerationConfig`."""

    suppress_tokens: list[int]
    begin_suppress_tokens: list[int]  # a reply is not empty, and does not start inside a word

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        ids = tokenizer.vocabulary
        if tokenizer.is_lossless:
            never = {ids[token] for token in SPECIAL_TOKENS.values()}
            not_first = set()  # see `WholeCharacters`
        else:
            never = {index for token, index in ids.items() if _NO_TEXT.fullmatch(token)}
            not_first = {index for token, index in ids.items() if token.startswith("##")}
        return cls(sorted(never - {tokenizer.sep_id}), sorted(not_first | {tokenizer.sep_id}))
