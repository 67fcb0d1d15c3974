"""Keeps a decoder layer's keys and values from one token to the next, in a cache of transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache


def empty_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def tokens_so_far(cache: EncoderDecoderCache, newest: Tensor, layers: int) -> Tensor:
    """Appends the newest tokens, and returns all. They are cached as one more layer's keys, to follow their beams."""
    kept: list[Any] = cache.self_attention_cache.layers
    kept.extend(DynamicLayer() for _ in range(len(kept), layers + 1))
    as_keys = newest[:, None, :, None]
    return kept[layers].update(as_keys, as_keys)[0][:, 0, :, 0]


@dataclass(frozen=True)
class KVCache:
    """Gives one layer its part of the cache. Tensors are [sequences, length, hidden], cached as a single head."""

    cache: EncoderDecoderCache
    layer: int

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Appends the newest tokens' keys and values, and returns those of the whole reply so far."""
        keys, values = self.cache.self_attention_cache.update(keys[:, None], values[:, None], self.layer)
        return keys[:, 0], values[:, 0]

    def cross_attention(self, compute: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, Tensor]:
        """Returns the memory's keys and values, which are computed at the first token alone."""
        kept = self.cache.cross_attention_cache
        if not kept.get_seq_length(self.layer):
            keys, values = compute()
            kept.update(keys[:, None], values[:, None], self.layer)
        layer: Any = kept.layers[self.layer]
        return layer.keys[:, 0], layer.values[:, 0]
