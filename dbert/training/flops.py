"""Counts a step's useful FLOPs and finds the device's peak, which together give MFU.

Useful are the products of real tokens with the weights, forward and backward, with each turn encoded once, and
projected once for the decoder. Padding, repeated turns, recomputation and attention's own products count for nothing.
"""

import time
from collections.abc import Collection

import torch

from dbert.model.config import DialogBertConfig
from dbert.model.objectives import OBJECTIVES, encoder_weights
from dbert.packing.batch import Counts

# Dense, in half precision, as NVIDIA states them. The first name that matches counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
_FLOP_A_MULTIPLY_ADD = 6  # two forward, and four backward


def useful_flop(counts: Counts, model: DialogBertConfig, objectives: Collection[str]) -> int:
    multiply_adds = counts.turn_tokens * encoder_weights(model, model.num_hidden_layers)
    multiply_adds += sum(OBJECTIVES[name].multiply_adds(counts, model) for name in objectives)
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
