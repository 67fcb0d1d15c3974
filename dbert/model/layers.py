"""BERT's layers, with LayerNorm before or after each residual branch.

Q, K and V share one matrix, because DeepSpeed's host overhead grows with the number of parameter tensors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import EncoderDecoderCache

from dbert.model.cache import Past
from dbert.model.config import DialogBertConfig
from dbert.model.dropout import dropout, has_own_masks
from dbert.model.layout import Layout, Padded, Padding, visibility


@dataclass(frozen=True)
class Memory:
    """What the decoder attends to for each reply: H of Eq. 3 and, in some models, the latest turns' tokens."""

    states: Tensor
    layout: Padding  # a context is in the block of the same number as its reply
    tokens: Tensor | None = None  # the token of each row of `states`, or NO_TOKEN

    def of(self, replies: Tensor) -> "Memory":
        """Of some of the replies of a padded batch."""
        tokens = None if self.tokens is None else self.tokens[replies]
        return Memory(self.states[replies], Padded(self.layout.mask[replies]), tokens)


@dataclass(frozen=True)
class Sight:
    """What each row of a stack's blocks attends to. The masks are [blocks, 1, queries, keys]."""

    own_rows: Tensor
    memory: Memory | None = None
    memory_rows: Tensor | None = None


def layer_norm(config: DialogBertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps)


class Branch(nn.Module):
    """A residual branch."""

    transform: Callable[..., Tensor]  # a method of each subclass

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.norm_first, self._dropout = config.norm_first, config.dropout
        self.norm = layer_norm(config)

    def forward(self, rows: Tensor, *inputs: Any) -> Tensor:
        rate = self._dropout * self.training
        if self.norm_first:
            return dropout(self.transform(self.norm(rows), *inputs), rate, add_to=rows)
        return self.norm(dropout(self.transform(rows, *inputs), rate, add_to=rows))


class FeedForward(Branch):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.widen = nn.Linear(config.hidden_size, config.intermediate_size)
        self.narrow = nn.Linear(config.intermediate_size, config.hidden_size)

    def transform(self, rows: Tensor) -> Tensor:
        return self.narrow(F.gelu(self.widen(rows)))


class Attention(Branch):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.heads = config.num_attention_heads
        self._weights_dropout = config.dropout if config.attention_dropout is None else config.attention_dropout
        self.output = nn.Linear(config.hidden_size, config.hidden_size)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        """On [blocks, width, hidden]."""
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        rate = self._weights_dropout * self.training
        if rate and has_own_masks(queries):  # torch has no fused attention with dropout there either
            scores = torch.where(visible, queries @ keys.mT * queries.shape[-1] ** -0.5, torch.finfo(keys.dtype).min)
            attended = dropout(scores.softmax(-1), rate) @ values
        else:
            attended = F.scaled_dot_product_attention(queries, keys, values, visible, rate)
        return self.output(attended.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.query_key_value = nn.Linear(config.hidden_size, 3 * config.hidden_size)

    def transform(self, rows: Tensor, visible: Tensor, past: Past | None) -> Tensor:
        queries, keys, values = self.query_key_value(rows).chunk(3, dim=-1)
        if past:
            keys, values = past.reply_so_far(keys, values)
        return self.attend(queries, keys, values, visible)


class CrossAttention(Attention):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key_value = nn.Linear(config.hidden_size, 2 * config.hidden_size)

    def transform(self, rows: Tensor, memory: Memory, visible: Tensor, past: Past | None) -> Tensor:
        def of_context() -> tuple[Tensor, ...]:
            return memory.layout.pad(self.key_value(memory.states)).chunk(2, dim=-1)

        keys, values = past.context(of_context) if past else of_context()
        return self.attend(self.query(rows), keys, values, visible)


class Layer(nn.Module):
    def __init__(self, config: DialogBertConfig, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config)
        self.cross_attention = CrossAttention(config) if is_decoder else None
        self.feed_forward = FeedForward(config)

    def forward(self, rows: Tensor, sight: Sight, past: Past | None = None) -> Tensor:
        rows = self.self_attention(rows, sight.own_rows, past)
        if self.cross_attention:
            rows = self.cross_attention(rows, sight.memory, sight.memory_rows, past)
        return self.feed_forward(rows)


class Transformer(nn.Module):
    """Adds positions to its inputs, and runs the layers on them in blocks."""

    def __init__(self, config: DialogBertConfig, positions: int, layers: int, is_decoder: bool = False) -> None:
        super().__init__()
        self.gradient_checkpointing = False  # transformers sets it by this name
        self._dropout = config.dropout
        self.positions = nn.Embedding(positions, config.hidden_size)
        self.input_norm = layer_norm(config)
        self.layers = nn.ModuleList(Layer(config, is_decoder) for _ in range(layers))
        self.output_norm = layer_norm(config) if config.norm_first else nn.Identity()

    def forward(
        self,
        inputs: Tensor,
        positions: Tensor,
        layout: Layout,
        memory: Memory | None = None,
        cache: EncoderDecoderCache | None = None,
    ) -> Tensor:
        blocks, rate = layout.for_layers, self._dropout * self.training
        # Padding gets a position too: in fp16, LayerNorm's gradient is NaN on a row of zeros.
        rows = dropout(self.input_norm(blocks.pad(inputs) + self.positions(blocks.pad_indices(positions))), rate)
        sight = Sight(visibility(blocks, blocks))
        if memory:
            cached = 0 if cache is None else cache.get_seq_length()
            up_to_itself = F.pad(sight.own_rows, (cached, 0), value=True).tril(cached)
            sight = Sight(up_to_itself, memory, visibility(blocks, memory.layout))
        for index, layer in enumerate(self.layers):
            if self.gradient_checkpointing and cache is None:
                rows = checkpoint(layer, rows, sight, use_reentrant=False)
            else:
                rows = layer(rows, sight, None if cache is None else Past(cache, index))
        return self.output_norm(blocks.unpad(rows))
