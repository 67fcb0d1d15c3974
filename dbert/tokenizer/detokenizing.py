"""Turns a reply's tokens into text as people would write it."""

import re
import unicodedata
from collections.abc import Iterable

from dbert.tokenizer.tokenizer import Tokenizer

UNSPACED_SCRIPTS = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U000323af"
_ENDING = "(?:[stmd]|re|ve|ll|clock)"
_STRAY = re.compile(
    rf"""
    ^\#\#
    | (?<=[{UNSPACED_SCRIPTS}])[ ] | [ ](?=[{UNSPACED_SCRIPTS}])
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


def detokenize(ids: Iterable[int], tokenizer: Tokenizer) -> str:
    """Returns the text of a reply. A BERT's tokenizer has lost the original spacing, so that is restored by rules."""
    text = tokenizer.decode(token for token in ids if token >= 0 and token not in (tokenizer.unk_id, tokenizer.mask_id))
    if tokenizer.keeps_spaces:
        return text
    text = _STRAY.sub("", " ".join(text.split()))
    text = _IN_SINGLE_QUOTES.sub(r"'\1\2", _IN_DOUBLE_QUOTES.sub(r'"\1\2', text))
    return unicodedata.normalize("NFC", text)  # it takes Hangul syllables apart, too
