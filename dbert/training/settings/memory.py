"""How much of a GPU's memory a run needs: the answer to a micro-batch of `"auto"`."""

from dataclasses import dataclass
from typing import Literal, Self

import torch

from dbert.model.config import DialogBertConfig
from dbert.packing.batch import Batch

Checkpointing = Literal["none", "selective", "full"]

WORKING_BYTES = 4e9  # a chunk of logits, ZeRO's buckets and the CUDA context
_SHARE_OF_FREE_MEMORY = 0.75
_MOST_SHARE_FOR_GRADIENTS = 0.25
_MOST_KEPT = 2  # values a parameter, by any optimizer; one that keeps fewer needs the room while it updates
_CPU_ACTIVATION_BYTES = 3e9  # on a CPU, a larger micro-batch is hardly faster
_POINTER_BYTES = 16  # for each pair of a reply's row and a memory's

# What the backward pass needs, in values for each unit of width in a row of (an encoder, the decoder, its memory).
_KEPT_BY_A_LAYER: dict[Checkpointing, tuple[int, int, int]] = {
    "none": (16, 20, 2),
    "selective": (9, 11, 0),
    "full": (1, 1, 0),
}
_MORE_FOR_MATCHING = (2, 3, 1)  # queries and keys, both before and after they are normalised or rotated
_KEPT_ONCE = (3, 8, 1)
_DROPOUT_BYTES_A_LAYER = (2, 3, 0)


@dataclass(frozen=True)
class PackRows:
    """Those of a mean pack, in blocks. Short turns in long dialogues make many more than there are tokens."""

    encoded: float  # tokens of turns
    viewed: float  # each view of each context
    decoded: float
    remembered: float  # what the decoder attends to
    pairs: float  # of those and the rows of their block of replies; with long turns, they outgrow all else

    @classmethod
    def of(cls, batch: Batch, packs: int) -> Self:
        turns, views, replies = (stack.shared.segment_ids for stack in (batch.turns, batch.views, batch.replies))
        remembered = batch.memories.segment_ids.numel()
        rows = turns.numel(), views.numel(), replies.numel(), remembered, remembered * replies.shape[1]
        return cls(*(count / packs for count in rows))

    def times(self, each: tuple[int, int, int], layers: int = 1, context_layers: int = 1) -> float:
        others = self.encoded * each[0] + self.decoded * each[1] + self.remembered * each[2]
        return layers * others + context_layers * self.viewed * each[0]


def packs_that_fit(
    device: torch.device, dtype: torch.dtype, model: DialogBertConfig, rows: PackRows, checkpointing: Checkpointing
) -> int:
    """A cautious estimate of the largest micro-batch, which may be 0. It leaves room to fall back to eager layers."""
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
    """Of one pack. The fused attention keeps neither matched queries and keys, nor a mask for each layer."""
    depths, kept = _depths(model), _KEPT_BY_A_LAYER[checkpointing]
    layers_kept_whole = depths if checkpointing == "none" else (1, 1)  # the others are recomputed one at a time
    values = (
        rows.times(kept, *depths) + rows.times(_KEPT_BY_A_LAYER["none"]) - rows.times(kept) + rows.times(_KEPT_ONCE)
    )
    keeps_matched = (model.qk_norm or model.rotary) and not fuses_attention
    values += keeps_matched * rows.times(_MORE_FOR_MATCHING, *layers_kept_whole)
    dropout_masks = rows.times(_DROPOUT_BYTES_A_LAYER, *((1, 1) if checkpointing == "full" else depths))
    attention_masks = 1 if fuses_attention else layers_kept_whole[0]
    a_pair = attention_masks * dtype.itemsize + _POINTER_BYTES * model.copying
    return (values * dtype.itemsize + dropout_masks) * model.hidden_size + rows.pairs * a_pair


def state_bytes(
    parameters: int, kept: float, dtype: torch.dtype, zero_stage: int, offloads: bool, is_flat: bool, ranks: int
) -> float:
    """On one device, for an optimizer that keeps so many values a parameter.

    Each stage shards one more of: those and the fp32 weights, the fp32 gradients, and the working weights.
    """
    by_stage = {1: 0 if offloads else 4 * (1 + kept), 2: 0 if is_flat else 4, 3: dtype.itemsize}
    shared_out = sum(size / ranks if zero_stage >= stage else size for stage, size in by_stage.items())
    return parameters * (shared_out + is_flat * _whole_gradient_bytes(dtype))


def _whole_gradient_bytes(dtype: torch.dtype) -> int:
    """The latest micro-batch's, and the sum in fp32."""
    return dtype.itemsize + 4


def _depths(model: DialogBertConfig) -> tuple[int, int]:
    return model.num_hidden_layers, model.context_layers or model.num_hidden_layers


def _parameters(model: DialogBertConfig) -> int:
    """An encoder's layer holds 12 H^2 and the decoder's 16, and there are up to two tables of tokens."""
    layers, context_layers = _depths(model)
    rows = (28 * layers + 12 * context_layers) * model.hidden_size + 2 * model.vocab_size + model.ngram_rows
    return rows * model.hidden_size


def _total_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory
