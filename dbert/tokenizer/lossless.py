"""Defines the tokenizer that dbert trains: BPE over characters, with UTF-8 bytes for any that it lacks.

Unlike BPE over bytes, it has no token that ends inside a common character, and spends one token on each ideograph.
"""

from typing import Any

import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from dbert.tokenizer.normalising import IDEOGRAPHS

ASCII = [chr(code) for code in range(0x80)]
BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in (*range(0x80, 0xC0), *range(0xC2, 0xF5))}  # the rest of UTF-8

# Letters never merge with brackets, so no text becomes `[SEP]` or `<0x80>`. Stored tokenizers are known by this.
_WORD = rf" ?[{IDEOGRAPHS}]|[ '’]?[\p{{L}}\p{{M}}&&[^{IDEOGRAPHS}]]+| ?\p{{N}}+| ?[^ \p{{L}}\p{{M}}\p{{N}}]+| "
_SPLIT = pre_tokenizers.Split(tokenizers.Regex(_WORD), "isolated")


def untrained(with_prefix_space: bool) -> tokenizers.Tokenizer:
    """Builds an empty lossless tokenizer. A prefix space gives a turn's first word its usual tokens."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    backend.pre_tokenizer = _SPLIT
    steps = [decoders.ByteFallback(), decoders.Fuse()]
    if with_prefix_space:
        backend.normalizer = normalizers.Prepend(" ")
        steps.append(decoders.Strip(" ", left=1))
    backend.decoder = decoders.Sequence(steps)
    return backend


def is_lossless(definition: dict[str, Any]) -> bool:
    return (definition["pre_tokenizer"] or {}).get("pattern") == {"Regex": _WORD}
