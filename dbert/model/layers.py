"""Defines the transformer layers: BERT's, with LayerNorm first or last and the changes that the config asks for.

Q, K and V share one matrix, because DeepSpeed's host overhead grows with the number of parameter tensors.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from transformers import EncoderDecoderCache

from dbert.model.cache import KVCache
from dbert.model.config import DialogBertConfig
from dbert.model.dropout import dropout, has_own_masks
from dbert.model.layout import SequenceLayout, segment_mask
from dbert.model.memory import Memory, MemoryProjection
from dbert.model.precision import Embedding, LayerNorm
from dbert.model.rotary import Rotation


@dataclass(frozen=True)
class StackStyle:
    """Says where a stack of layers has its LayerNorms, and whether a row sees those after it."""

    norm_first: bool
    input_norm: bool
    output_norm: bool
    is_causal: bool = False


_BACKBONES = {
    "bert": StackStyle(norm_first=False, input_norm=True, output_norm=False),
    "gpt2": StackStyle(norm_first=True, input_norm=False, output_norm=True, is_causal=True),
}
_GRAFT = StackStyle(norm_first=True, input_norm=False, output_norm=False)  # the identity, while its branches add zero


def stack_style(config: DialogBertConfig, reads_tokens: bool) -> StackStyle:
    if not config.backbone:
        return StackStyle(config.norm_first, input_norm=True, output_norm=config.norm_first)
    return _BACKBONES[config.backbone] if reads_tokens else _GRAFT


@dataclass(frozen=True)
class AttentionInputs:
    """Holds what all layers of a stack attend by. The masks are [blocks, 1, queries, keys]."""

    self_mask: Tensor
    rotation: Rotation | None
    memory: Memory | None = None
    memory_mask: Tensor | None = None


def layer_norm(config: DialogBertConfig) -> LayerNorm:
    return LayerNorm(config.hidden_size, config.layer_norm_eps)


def squared_relu(rows: Tensor) -> Tensor:
    return F.relu(rows).square()


def tanh_gelu(rows: Tensor) -> Tensor:
    return F.gelu(rows, approximate="tanh")


_ACTIVATION_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu2": squared_relu,
    "gelu": F.gelu,
    "gelu_tanh": tanh_gelu,
}


def _without_cudnn(queries: Tensor) -> AbstractContextManager[Any]:
    """Turns off cuDNN's attention, which is slow to plan each shape, and is reported to give NaN under masks."""
    # A user's own choice among the other back ends stands. The compiler cannot trace the question.
    if queries.is_cuda and (torch.compiler.is_compiling() or torch.backends.cuda.cudnn_sdp_enabled()):
        return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    return nullcontext()


class Sublayer(nn.Module):
    """Adds `transform(project(rows))` to the residual stream, with LayerNorm before or after."""

    project: Callable[[Tensor], Tensor]  # methods of each subclass
    transform: Callable[..., Tensor]

    def __init__(self, config: DialogBertConfig, norm_first: bool) -> None:
        super().__init__()
        self.norm_first, self._dropout = norm_first, config.dropout
        self.norm = layer_norm(config)
        self.selective_checkpointing = False

    def forward(self, rows: Tensor, *inputs: Any) -> Tensor:
        normalise = self.norm if self.norm_first else lambda rows: rows
        if torch.compiler.is_compiling():  # a compiler recomputes all that a checkpoint holds, a product too
            projected = self.project(self._checkpointed(normalise, rows))
        else:
            projected = self._checkpointed(lambda rows: self.project(normalise(rows)), rows)
        rows = dropout(
            self._checkpointed(self.transform, projected, *inputs), self._dropout * self.training, add_to=rows
        )
        return rows if self.norm_first else self.norm(rows)

    @property
    def is_random(self) -> bool:
        """Says whether `transform` draws random numbers, which a recomputation must then draw again."""
        return False

    def _checkpointed(self, half: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Runs one half of the sublayer. Recomputation stops short of the large matrix product that ends each half."""
        if not self.selective_checkpointing:
            return half(*inputs)
        return checkpoint(half, *inputs, use_reentrant=False, preserve_rng_state=self.is_random)


class FeedForward(Sublayer):
    def __init__(self, config: DialogBertConfig, norm_first: bool) -> None:
        super().__init__(config, norm_first)
        self.activation = _ACTIVATION_FUNCTIONS[config.activation]
        self.widen = nn.Linear(config.hidden_size, config.intermediate_size, config.biases)
        self.narrow = nn.Linear(config.intermediate_size, config.hidden_size, config.biases)

    def project(self, rows: Tensor) -> Tensor:
        return self.widen(rows)

    def transform(self, wide: Tensor) -> Tensor:
        return self.narrow(self.activation(wide))


class Attention(Sublayer):
    def __init__(self, config: DialogBertConfig, norm_first: bool) -> None:
        super().__init__(config, norm_first)
        self.heads, self.head_size, self.qk_norm = config.num_attention_heads, config.head_size, config.qk_norm
        self._weights_dropout = config.attention_dropout
        self.output = nn.Linear(config.hidden_size, config.hidden_size, config.biases)
        self.fused: Callable[..., Tensor] | None = None  # `fused_attention`, where the trainer has compiled the layers

    @property
    def is_random(self) -> bool:
        return self._weights_dropout > 0

    def normalise_and_rotate(self, rows: Tensor, rotation: Rotation | None = None) -> Tensor:
        """Applies QK-norm, which keeps attention from collapsing onto one row, and rotary positions."""
        heads = rows.unflatten(-1, (-1, self.head_size))
        if self.qk_norm:
            heads = F.layer_norm(heads, (self.head_size,))
        return (rotation.apply(heads) if rotation else heads).flatten(-2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        """Attends and projects the output. The tensors are [blocks, width, hidden]."""
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        rate = self._weights_dropout * self.training
        if rate and has_own_masks(queries):  # torch has no fused attention with dropout there either
            scores = torch.where(visible, queries @ keys.mT * queries.shape[-1] ** -0.5, torch.finfo(keys.dtype).min)
            attended = dropout(scores.softmax(-1), rate) @ values
        else:
            with _without_cudnn(queries):
                attended = F.scaled_dot_product_attention(queries, keys, values, visible, rate)
        return self.output(attended.transpose(1, 2).flatten(2))

    def attend_fused(self, projections: list[Tensor], visible: Tensor, rotation: Rotation | None = None) -> Tensor:
        """Does the work of `normalise_and_rotate` and `attend`."""
        assert self.fused
        angles = (rotation.cosines, rotation.sines) if rotation else ()
        return self.output(self.fused(projections, visible, self.heads, self.qk_norm, *angles))


class SelfAttention(Attention):
    def __init__(self, config: DialogBertConfig, norm_first: bool) -> None:
        super().__init__(config, norm_first)
        self.query_key_value = nn.Linear(config.hidden_size, 3 * config.hidden_size, config.biases)

    def project(self, rows: Tensor) -> Tensor:
        return self.query_key_value(rows)

    def transform(self, projected: Tensor, inputs: AttentionInputs, kv_cache: KVCache | None) -> Tensor:
        if self.fused:
            return self.attend_fused([projected], inputs.self_mask, inputs.rotation)
        queries, keys, values = projected.chunk(3, dim=-1)
        queries, keys = (
            self.normalise_and_rotate(queries, inputs.rotation),
            self.normalise_and_rotate(keys, inputs.rotation),
        )
        if kv_cache:
            keys, values = kv_cache.append(keys, values)
        return self.attend(queries, keys, values, inputs.self_mask)


class CrossAttention(Attention):
    def __init__(self, config: DialogBertConfig, norm_first: bool) -> None:
        super().__init__(config, norm_first)
        self.query = nn.Linear(config.hidden_size, config.hidden_size, config.biases)
        self.key_value = MemoryProjection(config.hidden_size, 2 * config.hidden_size, config.biases)

    def project(self, rows: Tensor) -> Tensor:
        return self.query(rows)

    def transform(self, queries: Tensor, memory: Memory, visible: Tensor, kv_cache: KVCache | None) -> Tensor:
        if self.fused:
            keys_and_values = memory.layout.pad(self.key_value(memory.states, memory.token_states))
            return self.attend_fused([queries, keys_and_values], visible)

        def project_memory() -> tuple[Tensor, ...]:
            # Parted before they are padded, so that their gradients are joined where they are small.
            keys, values = map(memory.layout.pad, self.key_value(memory.states, memory.token_states).chunk(2, dim=-1))
            return self.normalise_and_rotate(keys), values

        keys, values = kv_cache.cross_attention(project_memory) if kv_cache else project_memory()
        return self.attend(memory.by_context(self.normalise_and_rotate(queries)), keys, values, visible).view_as(
            queries
        )


class Layer(nn.Module):
    def __init__(self, config: DialogBertConfig, norm_first: bool, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, norm_first)
        self.cross_attention = CrossAttention(config, config.norm_first) if is_decoder else None  # no backbone has it
        self.feed_forward = FeedForward(config, norm_first)

    def forward(self, rows: Tensor, inputs: AttentionInputs, kv_cache: KVCache | None = None) -> Tensor:
        rows = self.self_attention(rows, inputs, kv_cache)
        if self.cross_attention:
            rows = self.cross_attention(rows, inputs.memory, inputs.memory_mask, kv_cache)
        return self.feed_forward(rows)


class Transformer(nn.Module):
    """Adds positions to its inputs, runs the layers on them in blocks, and returns those blocks."""

    def __init__(
        self, config: DialogBertConfig, style: StackStyle, positions: int, layers: int, is_decoder: bool = False
    ) -> None:
        super().__init__()
        self.gradient_checkpointing = False  # transformers sets it by this name
        self._dropout, self._rotated_size = config.dropout, config.head_size * config.rotary
        self.positions = Embedding(positions, config.hidden_size)
        self._is_causal = style.is_causal or is_decoder
        self.input_norm = layer_norm(config) if style.input_norm else nn.Identity()
        self.layers = nn.ModuleList(Layer(config, style.norm_first, is_decoder) for _ in range(layers))
        self.output_norm = layer_norm(config) if style.output_norm else nn.Identity()

    def forward(
        self,
        inputs: Tensor,
        positions: Tensor,
        layout: SequenceLayout,
        memory: Memory | None = None,
        cache: EncoderDecoderCache | None = None,
    ) -> Tensor:
        blocks, rate = layout.blocks, self._dropout * self.training
        # Padding gets a position too: in fp16, LayerNorm's gradient is NaN on a row of zeros.
        positions = blocks.pad_indices(positions)
        rows = dropout(self.input_norm(blocks.pad(inputs) + self.positions(positions)), rate)
        rotation = Rotation.at(positions, self._rotated_size, rows.dtype) if self._rotated_size else None
        mask = segment_mask(blocks, blocks)
        if self._is_causal:
            cached = 0 if cache is None else cache.get_seq_length()
            mask = F.pad(mask, (cached, 0), value=True).tril(cached)
        attended = AttentionInputs(mask, rotation, memory, memory.visible_to(blocks) if memory else None)
        for index, layer in enumerate(self.layers):
            if self.gradient_checkpointing and cache is None:
                rows = checkpoint(layer, rows, attended, use_reentrant=False)
            else:
                rows = layer(rows, attended, None if cache is None else KVCache(cache, index))
        return self.output_norm(rows)
