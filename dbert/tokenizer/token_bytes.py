"""Gives the UTF-8 bytes that a token stands for, in each kind of tokenizer that keeps a text's spaces."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dbert.tokenizer.lossless import BYTE_TOKENS, is_lossless

# GPT-2's alphabet: a printable byte is itself, and the others are moved up past 255, in order.
_PRINTABLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_BYTE_OF = {0x100 + place: byte for place, byte in enumerate(sorted(set(range(0x100)).difference(_PRINTABLE)))}


def bytes_function(definition: dict[str, Any]) -> Callable[[str], bytes] | None:
    """Returns the function from a token to its bytes, or None for a tokenizer such as BERT's, which loses spaces."""
    if is_lossless(definition):
        return _lossless_bytes
    match definition["decoder"]:
        case {"type": "ByteLevel"}:
            return partial(_byte_level_bytes, {token["content"] for token in definition["added_tokens"]})
        case {"type": "Metaspace", "replacement": space}:
            return partial(_piece_bytes, space)
    return None


def _lossless_bytes(token: str) -> bytes:
    return bytes([BYTE_TOKENS[token]]) if token in BYTE_TOKENS else token.encode()


def _byte_level_bytes(added_tokens: set[str], token: str) -> bytes:
    return token.encode() if token in added_tokens else token.translate(_BYTE_OF).encode("latin-1")


def _piece_bytes(space: str, token: str) -> bytes:
    return token.replace(space, " ").encode()
