"""Finds a tokenizer's special tokens by their roles, whatever it calls them.

Elsewhere they go by BERT's names. Other names are stored in the post-processor of `tokenizer.json`, whose table of
special tokens maps any key to a token.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import tokenizers

SPECIAL_TOKENS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}

_FRAME = {"cls_token": "bos_token", "sep_token": "eos_token"}  # a language model's names for the two


def special_tokens_in(definition: dict[str, Any]) -> dict[str, str]:
    """Returns the token that has each role."""
    table = (definition["post_processor"] or {}).get("special_tokens", {})
    return {role: table[name]["tokens"][0] if name in table else name for role, name in SPECIAL_TOKENS.items()}


def with_special_tokens(backend: tokenizers.Tokenizer, declared: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Gives each role the token that is `declared` for it, or a new one. No id changes.

    One token may both open and close a turn, as GPT-2's does. The other roles each need their own.
    """
    if set(special_tokens_in(json.loads(backend.to_str())).values()) <= backend.get_vocab().keys():
        return backend
    tokens = {role: declared.get(role) or declared.get(other) or SPECIAL_TOKENS[role] for role, other in _FRAME.items()}
    for role in [role for role in SPECIAL_TOKENS if role not in _FRAME]:
        tokens[role] = declared[role] if declared.get(role) not in (None, *tokens.values()) else SPECIAL_TOKENS[role]
    backend.add_special_tokens([token for token in tokens.values() if backend.token_to_id(token) is None])
    table = [
        {"id": SPECIAL_TOKENS[role], "ids": [backend.token_to_id(token)], "tokens": [token]}
        for role, token in tokens.items()
    ]
    backend.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=table)
    if isinstance(backend.model, tokenizers.models.Unigram):
        _keep_typed_tokens_text(backend, sorted(set(tokens.values())))
    return backend


def _keep_typed_tokens_text(backend: tokenizers.Tokenizer, tokens: list[str]) -> None:
    """Splits a typed `</s>` after its first character. A unigram model would find it whole among its pieces."""
    starts = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in tokens)
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(starts), "merged_with_previous")
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(list(filter(None, [backend.pre_tokenizer, split])))
