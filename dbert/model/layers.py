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
from dbert.model.layout import Layout


@dataclass(frozen=True)
class Memory:
    """What the decoder attends to: H of Eq. 3, a context for each reply."""

    states: Tensor
    layout: Layout


def layer_norm(config: DialogBertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps)


class Branch(nn.Module):
    """A residual branch."""

    transform: Callable[..., Tensor]  # a method of each subclass

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.norm_first = config.norm_first
        self.norm = layer_norm(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, rows: Tensor, *inputs: Any) -> Tensor:
        if self.norm_first:
            return rows + self.dropout(self.transform(self.norm(rows), *inputs))
        return self.norm(rows + self.dropout(self.transform(rows, *inputs)))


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
        self.output = nn.Linear(config.hidden_size, config.hidden_size)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
        """On padded blocks, [sequences, longest, hidden].

        `visible` is [sequences or 1, queries or 1, keys]. Without it, each row sees those up to itself.
        """
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        attended = F.scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=None if visible is None else visible[:, None],
            is_causal=visible is None,
            dropout_p=self.dropout.p if self.training else 0.0,
        )
        return attended.transpose(1, 2).flatten(2)


class SelfAttention(Attention):
    def __init__(self, config: DialogBertConfig, causal: bool) -> None:
        super().__init__(config)
        self.causal = causal
        self.query_key_value = nn.Linear(config.hidden_size, 3 * config.hidden_size)

    def transform(self, rows: Tensor, layout: Layout, past: Past | None) -> Tensor:
        queries, keys, values = layout.pad(self.query_key_value(rows)).chunk(3, dim=-1)
        visible = None if self.causal else layout.mask[:, None]  # padding comes last, so a causal row never sees it
        if past:
            keys, values = past.reply_so_far(keys, values)
            new, all_so_far = queries.shape[1], keys.shape[1]
            visible = keys.new_ones(1, new, all_so_far, dtype=torch.bool).tril(all_so_far - new)
        return self.output(layout.unpad(self.attend(queries, keys, values, visible)))


class CrossAttention(Attention):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key_value = nn.Linear(config.hidden_size, 2 * config.hidden_size)

    def transform(self, rows: Tensor, layout: Layout, memory: Memory, past: Past | None) -> Tensor:
        def of_context() -> tuple[Tensor, ...]:
            return memory.layout.pad(self.key_value(memory.states)).chunk(2, dim=-1)

        keys, values = past.context(of_context) if past else of_context()
        queries = layout.pad(self.query(rows))
        return self.output(layout.unpad(self.attend(queries, keys, values, memory.layout.mask[:, None])))


class Layer(nn.Module):
    def __init__(self, config: DialogBertConfig, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=is_decoder)
        self.cross_attention = CrossAttention(config) if is_decoder else None
        self.feed_forward = FeedForward(config)

    def forward(self, rows: Tensor, layout: Layout, memory: Memory | None, past: Past | None = None) -> Tensor:
        rows = self.self_attention(rows, layout, past)
        if self.cross_attention:
            rows = self.cross_attention(rows, layout, memory, past)
        return self.feed_forward(rows)


class Transformer(nn.Module):
    """Adds positions to its inputs, and runs the layers."""

    def __init__(self, config: DialogBertConfig, positions: int, is_decoder: bool = False) -> None:
        super().__init__()
        self.gradient_checkpointing = False  # transformers sets it by this name
        self.positions = nn.Embedding(positions, config.hidden_size)
        self.input_norm = layer_norm(config)
        self.dropout = nn.Dropout(config.dropout)
        self.layers = nn.ModuleList(Layer(config, is_decoder) for _ in range(config.num_hidden_layers))
        self.output_norm = layer_norm(config) if config.norm_first else nn.Identity()

    def forward(
        self,
        inputs: Tensor,
        positions: Tensor,
        layout: Layout,
        memory: Memory | None = None,
        cache: EncoderDecoderCache | None = None,
    ) -> Tensor:
        rows = self.dropout(self.input_norm(inputs + self.positions(positions)))
        for index, layer in enumerate(self.layers):
            if self.gradient_checkpointing and cache is None:
                rows = checkpoint(layer, rows, layout, memory, use_reentrant=False)
            else:
                rows = layer(rows, layout, memory, None if cache is None else Past(cache, index))
        return self.output_norm(rows)
