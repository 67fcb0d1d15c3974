"""What a device can do, and what a run needs of it: the answers to `"auto"` in a DeepSpeed JSON."""

import ctypes
import os
from dataclasses import dataclass
from typing import Self

import torch

from dbert.data.collate import collate
from dbert.data.samples import Samples
from dbert.data.split import Split
from dbert.model.config import DialogBertConfig

# What a layer keeps for the backward pass, in values for each row and unit of width.
_ENCODER_VALUES, _DECODER_VALUES, _MEMORY_VALUES = 21, 28, 2
_POINTER_BYTES = 16  # for each pair of a reply's row and a memory's
_PACKS_COUNTED = 32
WORKING_BYTES = 4e9  # a chunk of logits, ZeRO's buckets and the CUDA context
_SHARE_OF_FREE_MEMORY = 0.75
_CPU_ACTIVATION_BYTES = 3e9  # on a CPU, a larger micro-batch is hardly faster
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class PackRows:
    """The rows of a mean pack. Short turns in long dialogues make many more than there are tokens."""

    encoded: float  # tokens of turns, and three views of each context
    decoded: float
    remembered: float  # what the decoder attends to, with its padding
    pairs: float  # of those and the rows of their block of replies; with long turns, they outgrow all else

    @classmethod
    def of(cls, split: Split, model: DialogBertConfig) -> Self:
        packs = list(split.packs(range(_PACKS_COUNTED)))
        samples = Samples.of(packs, split.manifest.limits.context_turns)
        batch = collate(samples, token_turns=model.token_turns)
        encoded = len(batch.turn_tokens) + 3 * samples.context_lengths.sum()
        remembered = batch.memories.blocks.owners.numel()
        rows = encoded, len(batch.reply_inputs), remembered, remembered * batch.replies.shared.owners.shape[1]
        return cls(*(count / len(packs) for count in rows))


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    has_fast_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if has_fast_bf16 else torch.float32


def keep_freed_memory() -> None:
    """For training on a CPU. malloc would return each large tensor to the kernel, which clears it for the next step."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)


def keep_no_cpu_kernels() -> None:
    """Before the first op. oneDNN would keep a kernel for each of the last 1,024 shapes.

    Each may lie between freed tensors, so that ZeRO's next bucket fits no hole and the heap grows. In fp32 they are
    only GELU's, and quick to make again.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")


def packs_that_fit(device: torch.device, dtype: torch.dtype, model: DialogBertConfig, rows: PackRows) -> int:
    """A cautious estimate of the largest micro-batch."""
    if device.type == "cuda":
        # Three stacks hold 40 H^2 a layer between them, and there are up to two embedding tables.
        layers = max(model.num_hidden_layers, model.context_layers or 0)
        parameters = (40 * layers * model.hidden_size + 2 * model.vocab_size) * model.hidden_size
        memory = torch.cuda.get_device_properties(device).total_memory
        unshared = state_bytes(parameters, dtype, zero_stage=1, offloads=False, ranks=1)
        budget = _SHARE_OF_FREE_MEMORY * (memory - WORKING_BYTES - unshared)
    else:
        budget = _CPU_ACTIVATION_BYTES
    return max(1, int(budget // activation_bytes(model, dtype, rows, recomputes=False)))


def activation_bytes(model: DialogBertConfig, dtype: torch.dtype, rows: PackRows, recomputes: bool) -> float:
    """Of one pack."""
    layers = max(model.num_hidden_layers, model.context_layers or 0)
    a_layer = _ENCODER_VALUES * rows.encoded + _DECODER_VALUES * rows.decoded + _MEMORY_VALUES * rows.remembered
    # Recomputing keeps the input of each layer, and all of one layer at a time.
    values = layers * (rows.encoded + rows.decoded) + a_layer if recomputes else layers * a_layer
    values += _MEMORY_VALUES * rows.remembered  # the memory itself, and the pointer's copy
    a_pair = (1 if recomputes else layers) * dtype.itemsize + _POINTER_BYTES * model.copying  # attention keeps its mask
    return values * model.hidden_size * dtype.itemsize + rows.pairs * a_pair


def state_bytes(parameters: int, dtype: torch.dtype, zero_stage: int, offloads: bool, ranks: int) -> float:
    """On one device. Each stage shares out one more of Adam's fp32 state, the fp32 gradients, and the weights."""
    by_stage = {1: 0 if offloads else 12, 2: 4, 3: dtype.itemsize}
    return parameters * sum(size / ranks if zero_stage >= stage else size for stage, size in by_stage.items())
