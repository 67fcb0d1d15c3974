"""Estimates how much of a GPU's memory a run needs, which decides a micro-batch of `"auto"`."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean
from typing import Literal, Self

import torch

from dbert.model.config import DialogBertConfig
from dbert.model.settings import layer_weights
from dbert.packing.batch import Batch

Checkpointing = Literal["none", "selective", "full"]

WORKING_BYTES = 4e9  # a chunk of logits, ZeRO's buckets and the CUDA context
_SHARE_OF_FREE_MEMORY = 0.75
_MOST_SHARE_FOR_GRADIENTS = 0.25
_MOST_KEPT = 2  # values a parameter, by any optimizer; one that keeps fewer needs the room while it updates
_CPU_ACTIVATION_BYTES = 3e9  # on a CPU, a larger micro-batch is hardly faster
_POINTER_BYTES = 16  # for each pair of a reply's row and a memory's
_CHOICE_BYTES = 24  # its score and gradient, and what its mask is made from

# What the backward pass needs, in values for each unit of width in a row of (an encoder, the decoder, its memory).
_KEPT_BY_A_LAYER: dict[Checkpointing, tuple[int, int, int]] = {
    "none": (16, 20, 2),
    "selective": (9, 11, 0),
    "full": (1, 1, 0),
}
_MORE_FOR_QK_NORM = (2, 3, 1)  # queries and keys, both before and after they are normalised or rotated
_KEPT_ONCE = (3, 8, 1)
_DROPOUT_BYTES_A_LAYER = (2, 3, 0)


@dataclass(frozen=True)
class PackRows:
    """Counts the padded rows of a mean pack. Short turns in long dialogues make many more rows than tokens."""

    turn_rows: float  # tokens of turns
    context_rows: float  # each view of each context
    reply_rows: float
    memory_rows: float  # what the decoder attends to
    pairs: float  # of those and the rows of their block of replies; with long turns, they outgrow all else
    choices: float  # pairs of a context and a candidate reply, which grow with the square of the micro-batch

    @classmethod
    def of(cls, batch: Batch, packs: int) -> Self:
        turns, views, replies = (stack.shared.segment_ids for stack in (batch.turns, batch.views, batch.replies))
        memory_rows = batch.memories.segment_ids.numel()
        rows = turns.numel(), views.numel(), replies.numel(), memory_rows, memory_rows * replies.shape[1]
        choices = len(view.contexts.sources) * len(view.packs) if (view := batch.candidates) else 0
        return cls(*(count / packs for count in (*rows, choices)))

    @classmethod
    def mean(cls, several: Sequence[Self]) -> Self:
        return cls(*map(fmean, zip(*map(astuple, several), strict=True)))

    def weighted_sum(self, each: tuple[int, int, int], layers: int = 1, context_layers: int = 1) -> float:
        """Sums the rows, weighted by `each` for (an encoder, the decoder, its memory), over so many layers."""
        others = self.turn_rows * each[0] + self.reply_rows * each[1] + self.memory_rows * each[2]
        return layers * others + context_layers * self.context_rows * each[0]


def packs_that_fit(
    device: torch.device, dtype: torch.dtype, model: DialogBertConfig, rows: PackRows, checkpointing: Checkpointing
) -> int:
    """Estimates the largest micro-batch, which may be 0, with room left to fall back to eager layers."""
    budget = _CPU_ACTIVATION_BYTES
    if device.type == "cuda":
        unshared = state_bytes(
            _parameters(model), _MOST_KEPT, dtype, zero_stage=1, offloads=False, is_flat=True, ranks=1
        )
        budget = _SHARE_OF_FREE_MEMORY * (_total_bytes(device) - WORKING_BYTES - unshared)
    return max(0, int(budget // activation_bytes(model, dtype, rows, checkpointing)))


def has_room_for_whole_gradients(device: torch.device, dtype: torch.dtype, model: DialogBertConfig) -> bool:
    # Two more copies come and go: the one that autograd returns, and the one that is sent.
    needed = _parameters(model) * (_whole_gradient_bytes(dtype) + 2 * dtype.itemsize)
    return device.type != "cuda" or needed <= _MOST_SHARE_FOR_GRADIENTS * _total_bytes(device)


def activation_bytes(
    model: DialogBertConfig,
    dtype: torch.dtype,
    rows: PackRows,
    checkpointing: Checkpointing,
    fuses_attention: bool = False,
) -> float:
    """Estimates one pack's activations. Fused attention keeps neither normalised queries and keys nor masks."""
    depths, kept = _depths(model), _KEPT_BY_A_LAYER[checkpointing]
    layers_kept_whole = depths if checkpointing == "none" else (1, 1)  # the others are recomputed one at a time
    values = (
        rows.weighted_sum(kept, *depths)
        + rows.weighted_sum(_KEPT_BY_A_LAYER["none"])
        - rows.weighted_sum(kept)
        + rows.weighted_sum(_KEPT_ONCE)
    )
    keeps_normalised = (model.qk_norm or model.rotary) and not fuses_attention
    values += keeps_normalised * rows.weighted_sum(_MORE_FOR_QK_NORM, *layers_kept_whole)
    dropout_masks = rows.weighted_sum(_DROPOUT_BYTES_A_LAYER, *((1, 1) if checkpointing == "full" else depths))
    attention_masks = 1 if fuses_attention else layers_kept_whole[0]
    a_pair = attention_masks * dtype.itemsize + _POINTER_BYTES * model.copying
    scores = rows.pairs * a_pair + rows.choices * _CHOICE_BYTES
    return (values * dtype.itemsize + dropout_masks) * model.hidden_size + scores


def state_bytes(
    parameters: int, kept: float, dtype: torch.dtype, zero_stage: int, offloads: bool, is_flat: bool, ranks: int
) -> float:
    """Estimates one device's weights, gradients and optimizer state, of which that keeps `kept` a parameter.

    Each ZeRO stage shards one more of: the state with the fp32 weights, the fp32 gradients, and the working weights.
    """
    by_stage = {1: 0 if offloads else 4 * (1 + kept), 2: 0 if is_flat else 4, 3: dtype.itemsize}
    shared_out = sum(size / ranks if zero_stage >= stage else size for stage, size in by_stage.items())
    return parameters * (shared_out + is_flat * _whole_gradient_bytes(dtype))


def _whole_gradient_bytes(dtype: torch.dtype) -> int:
    """Counts a parameter's gradient from the latest micro-batch, and the running sum in fp32."""
    return dtype.itemsize + 4


def _depths(model: DialogBertConfig) -> tuple[int, int]:
    return model.num_hidden_layers, model.context_depth


def _parameters(model: DialogBertConfig) -> int:
    """Estimates the parameters: those of the layers, the n-gram table and up to two token tables."""
    table_rows = 2 * model.vocab_size + model.ngram_rows
    return layer_weights(*_depths(model), model.hidden_size) + table_rows * model.hidden_size


def _total_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
