"""The useful arithmetic in a step, and what a device can do: the two halves of MFU.

Useful are the products of real tokens with the weights, forward and backward, with each turn encoded once, and
projected once for the decoder. Padding, repeated turns, recomputation and attention's own products count for nothing.
"""

import time
from collections.abc import Collection

import torch

from dbert.model.config import DialogBertConfig
from dbert.packing.batch import Counts

# Dense, in half precision, as NVIDIA states them. The first name that matches counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
_FLOP_A_MULTIPLY_ADD = 6  # two forward, and four backward


def useful_flop(counts: Counts, model: DialogBertConfig, objectives: Collection[str]) -> int:
    square, feed_forward = model.hidden_size**2, 2 * model.hidden_size * model.intermediate_size
    layers = model.num_hidden_layers
    encoder = (model.context_layers or layers) * (4 * square + feed_forward)

    multiply_adds = counts.turn_tokens * layers * (4 * square + feed_forward)
    if "nug" in objectives:
        decoder = layers * (6 * square + feed_forward) + square + model.hidden_size * model.vocab_size
        multiply_adds += counts.reply_tokens * (decoder + model.copying * square)
        multiply_adds += counts.context_turns * encoder
        multiply_adds += (counts.context_turns + bool(model.token_turns) * counts.turn_tokens) * layers * 2 * square
    if "mur" in objectives:
        multiply_adds += counts.long_context_turns * encoder + counts.long_contexts * square
    if "duor" in objectives:
        multiply_adds += counts.long_context_turns * (encoder + square)
    return _FLOP_A_MULTIPLY_ADD * multiply_adds


def peak_flops(device: torch.device, dtype: torch.dtype, tries: int = 3) -> tuple[float, str]:
    """Returns the most operations that the device does in a second, and where that figure comes from."""
    if device.type == "cuda" and dtype != torch.float32:
        for name, tflops in _PEAK_TFLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return tflops * 1e12, "its data sheet"
    size, seconds = 8192 if device.type == "cuda" else 1024, []
    left, right, product = torch.randn(3, size, size, device=device, dtype=dtype)
    for _ in range(tries):
        started_at = time.perf_counter()
        torch.mm(left, right, out=product)
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - started_at)
    return 2 * size**3 / min(seconds), "its fastest large matrix product"
