"""Fits a BERT tokenizer to text as people type it, by rules that are stored in its own `tokenizer.json`.

No id changes, and a rule is added only where the vocabulary lacks what it replaces.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import tokenizers

FIRST_IDEOGRAPH, LAST_IDEOGRAPH = 0x4E00, 0x9FFF
IDEOGRAPHS = f"{chr(FIRST_IDEOGRAPH)}-{chr(LAST_IDEOGRAPH)}"
SPACED_OUT = "[^ ](?: [^ ])+ ?"  # 花 了 3 1 万, as LCCC has it

_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
# Each space of a turn that is spaced out from start to end. Left in, they would make two tokens of "31".
_JOIN_SPACED_TEXT = {
    "type": "Replace",
    "pattern": {"Regex": rf"\G(?:\A(?={SPACED_OUT}\z)|(?!\A))[^ ]\K "},
    "content": "",
}
_STAND_INS = {'"': "“”„‟", "'": "‘’‚‛`´", "...": "…", "-": "—–―‐‑‒"}
_PLAIN_CHARACTERS = re.compile(f"\\[[{''.join(_STAND_INS.values())}]+]")
_BERT_SPLIT = {"type": "BertPreTokenizer"}
_SYMBOL = r"[\p{S}\p{Cn}\x{FE0F}\x{20E3}]"  # also emoji newer than the library, and the marks that make emoji


def is_chinese(texts: Iterable[str]) -> bool:
    """Says whether at least a tenth of the texts have an ideograph."""
    has_ideograph = [bool(_IDEOGRAPH.search(text)) for text in texts]
    return sum(has_ideograph) >= len(has_ideograph) / 10


def add_rules(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Adds rules to a BERT's tokenizer that keep text from becoming `[UNK]`. Any other tokenizer stays as it is.

    They lower the case for a vocabulary with no capitals, replace typographic punctuation that it lacks, join Chinese
    that was written with a space after each character, and split unknown symbols from words.
    """
    definition = json.loads(backend.to_str())
    *rules, bert = _normalizers_in(definition)
    if bert.get("type") != "BertNormalizer":
        return backend

    def knows(text: str) -> bool:
        return "[UNK]" not in backend.encode(text, add_special_tokens=False).tokens

    if knows("a b c") and not any(map(knows, "ABC")):  # bert-base-chinese was trained on lower case
        bert["lowercase"] = True
    for stand_in, characters in _STAND_INS.items():
        if knows(stand_in) and (lost := "".join(character for character in characters if not knows(character))):
            rules.append({"type": "Replace", "pattern": {"Regex": f"[{lost}]"}, "content": stand_in})
    if _JOIN_SPACED_TEXT not in rules and is_chinese(definition["model"]["vocab"]):
        rules.insert(0, _JOIN_SPACED_TEXT)
    definition["normalizer"] = {"type": "Sequence", "normalizers": [*rules, bert]} if rules else bert
    if definition["pre_tokenizer"] == _BERT_SPLIT:
        steps = [_BERT_SPLIT, _symbol_rule(definition["model"]["vocab"])]
        definition["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return tokenizers.Tokenizer.from_str(json.dumps(definition))


def without_symbol_rule(definition: dict[str, Any]) -> dict[str, Any]:
    match definition["pre_tokenizer"]:
        case {"pretokenizers": [first, {"pattern": {"Regex": str(pattern)}}]} if pattern.startswith(f"[{_SYMBOL}"):
            return definition | {"pre_tokenizer": first}
    return definition


def joins_spaced_text(definition: dict[str, Any]) -> bool:
    return _JOIN_SPACED_TEXT in _normalizers_in(definition)


def works_word_by_word(definition: dict[str, Any]) -> bool:
    """Says whether a text's tokens are those of its words and ideographs taken one by one, once it is joined up."""
    *rules, bert = _normalizers_in(definition)
    patterns = [rule.get("pattern", {}).get("Regex", "") for rule in rules if rule != _JOIN_SPACED_TEXT]
    return (
        bert.get("handle_chinese_chars") is True
        and without_symbol_rule(definition)["pre_tokenizer"] == _BERT_SPLIT
        and definition["model"]["type"] == "WordPiece"
        and _JOIN_SPACED_TEXT not in rules[1:]
        and all(map(_PLAIN_CHARACTERS.fullmatch, patterns))
    )


def _symbol_rule(vocabulary: Iterable[str]) -> dict[str, Any]:
    """Returns a rule that splits symbols with no piece from a word, which WordPiece would turn whole into `[UNK]`."""
    inside_words = {character for token in vocabulary for character in token[1:]}
    known = sorted(each for each in inside_words if unicodedata.category(each)[0] in "SM")
    pattern = f"[{_SYMBOL}&&[^ {''.join(map(re.escape, known))}]]+"
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _normalizers_in(definition: dict[str, Any]) -> list[dict[str, Any]]:
    normalizer = definition["normalizer"] or {}
    return normalizer.get("normalizers") or [normalizer]
