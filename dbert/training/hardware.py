"""What a device can do, and what a run needs of it: the answers to `"auto"` in a DeepSpeed JSON."""

import torch

from dbert.model.config import DialogBertConfig

# Activations that a pack keeps for the backward pass, in values for each token, layer and unit of width.
_ACTIVATIONS = 64
WORKING_BYTES = 4e9  # a chunk of logits, ZeRO's buckets and the CUDA context
_SHARE_OF_FREE_MEMORY = 0.75
_CPU_ACTIVATION_BYTES = 3e9  # on a CPU, a larger micro-batch is no faster


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    has_fast_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if has_fast_bf16 else torch.float32


def packs_that_fit(device: torch.device, dtype: torch.dtype, model: DialogBertConfig, pack_tokens: int) -> int:
    """A cautious estimate of the largest micro-batch."""
    if device.type == "cuda":
        # Three stacks hold 40 H^2 a layer between them, and there are two embedding tables.
        parameters = (40 * model.num_hidden_layers * model.hidden_size + 2 * model.vocab_size) * model.hidden_size
        memory = torch.cuda.get_device_properties(device).total_memory
        unshared = state_bytes(parameters, dtype, zero_stage=1, offloads=False, ranks=1)
        budget = _SHARE_OF_FREE_MEMORY * (memory - WORKING_BYTES - unshared)
    else:
        budget = _CPU_ACTIVATION_BYTES
    return max(1, int(budget // activation_bytes(model, dtype, pack_tokens, recomputes=False)))


def activation_bytes(model: DialogBertConfig, dtype: torch.dtype, tokens: int, recomputes: bool) -> int:
    layers = model.num_hidden_layers
    # Recomputing keeps the input of each layer in three stacks, and all of one layer at a time.
    values = 3 * layers + _ACTIVATIONS if recomputes else _ACTIVATIONS * layers
    return tokens * values * model.hidden_size * dtype.itemsize


def state_bytes(parameters: int, dtype: torch.dtype, zero_stage: int, offloads: bool, ranks: int) -> float:
    """On one device. Each stage shares out one more of Adam's fp32 state, the fp32 gradients, and the weights."""
    by_stage = {1: 0 if offloads else 12, 2: 4, 3: dtype.itemsize}
    return parameters * sum(size / ranks if zero_stage >= stage else size for stage, size in by_stage.items())
