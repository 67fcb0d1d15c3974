"""What a device can do: the answers to `"auto"` in a DeepSpeed JSON."""

import torch

from dbert.model.config import DialogBertConfig

# Activations that a pack keeps for the backward pass, in values for each token, layer and unit of width.
_ACTIVATIONS = 64
_STATE_BYTES_A_PARAMETER = 20  # weights, gradients and Adam, were ZeRO to share none of them out
_WORKING_BYTES = 4e9  # a chunk of logits, ZeRO's buckets and the CUDA context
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
    layer_width = model.num_hidden_layers * model.hidden_size
    bytes_a_pack = pack_tokens * _ACTIVATIONS * layer_width * dtype.itemsize
    if device.type == "cuda":
        # Three stacks hold 40 H^2 a layer between them, and there are two embedding tables.
        parameters = (40 * layer_width + 2 * model.vocab_size) * model.hidden_size
        memory = torch.cuda.get_device_properties(device).total_memory
        budget = _SHARE_OF_FREE_MEMORY * (memory - _WORKING_BYTES - _STATE_BYTES_A_PARAMETER * parameters)
    else:
        budget = _CPU_ACTIVATION_BYTES
    return max(1, int(budget // bytes_a_pack))
