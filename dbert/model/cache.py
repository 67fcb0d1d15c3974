"""The keys and values that a decoder layer keeps from one token to the next, in a cache of transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache


def empty_cache() -> EncoderDecoderCache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache())


def tokens_so_far(cache: EncoderDecoderCache, newest: Tensor, layers: int) -> Tensor:
    """[sequences, length]. They are kept as the keys of one more layer, so that they follow their beams."""
    kept: list[Any] = cache.self_attention_cache.layers
    kept.extend(DynamicLayer() for _ in range(len(kept), layers + 1))
    as_keys = newest[:, None, :, None]
    return kept[layers].update(as_keys, as_keys)[0][:, 0, :, 0]


@dataclass(frozen=True)
class KVCache:
    """One layer's part. Tensors are [sequences, length, hidden], which the cache holds as a single head."""

    cache: EncoderDecoderCache
    layer: int

    def reply_so_far(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Appends those of the newest tokens."""
        keys, values = self.cache.self_attention_cache.update(keys[:, None], values[:, None], self.layer)
        return keys[:, 0], values[:, 0]

    def context(self, compute: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, Tensor]:
        kept = self.cache.cross_attention_cache
        if not kept.get_seq_length(self.layer):
            keys, values = compute()
            kept.update(keys[:, None], values[:, None], self.layer)
        layer: Any = kept.layers[self.layer]
        return layer.keys[:, 0], layer.values[:, 0]
