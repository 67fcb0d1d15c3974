"""The useful arithmetic in a sample, and what a device can do: the two halves of MFU.

Useful are the products of real tokens with the weights, forward and backward, with each turn encoded once, and
projected once for the decoder. Padding, repeated turns, recomputation and attention's own products count for nothing.
"""

import time
from collections.abc import Collection

import numpy as np
import torch

from dbert.model.config import DialogBertConfig
from dbert.model.settings import ModelSettings, ObjectiveSettings
from dbert.packing.samples import Samples

DEFAULT_MODEL = DialogBertConfig.of(
    ModelSettings(), **ObjectiveSettings(form="improved").heads
)  # for the batches that it takes

# Dense, in half precision, as NVIDIA states them. The first name that matches counts.
_PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
_FLOP_A_MULTIPLY_ADD = 6  # two forward, and four backward


def useful_flop_a_sample(samples: Samples, model: DialogBertConfig, objectives: Collection[str]) -> float:
    square, feed_forward = model.hidden_size**2, 2 * model.hidden_size * model.intermediate_size
    layers, long_contexts = model.num_hidden_layers, samples.context_lengths[samples.is_long]
    turn_tokens = samples.turn_lengths[np.unique(samples.context_turns)].sum()
    encoder = (model.context_layers or layers) * (4 * square + feed_forward)

    multiply_adds = turn_tokens * layers * (4 * square + feed_forward)
    if "nug" in objectives:
        decoder = layers * (6 * square + feed_forward) + square + model.hidden_size * model.vocab_size
        multiply_adds += samples.reply_lengths.sum() * (decoder + model.copying * square)
        multiply_adds += samples.context_lengths.sum() * encoder
        multiply_adds += (samples.context_lengths.sum() + bool(model.token_turns) * turn_tokens) * layers * 2 * square
    if "mur" in objectives:
        multiply_adds += long_contexts.sum() * encoder + len(long_contexts) * square
    if "duor" in objectives:
        multiply_adds += long_contexts.sum() * (encoder + square)
    return float(_FLOP_A_MULTIPLY_ADD * multiply_adds / len(samples.replies))


def peak_flops(device: torch.device, dtype: torch.dtype) -> tuple[float, str]:
    """A second, and where the figure comes from."""
    if device.type == "cuda" and dtype != torch.float32:
        for name, tflops in _PEAK_TFLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return tflops * 1e12, "its data sheet"
    size, seconds = 8192 if device.type == "cuda" else 1024, []
    left, right, product = torch.randn(3, size, size, device=device, dtype=dtype)
    for _ in range(20):
        started_at = time.perf_counter()
        torch.mm(left, right, out=product)
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - started_at)
    return 2 * size**3 / min(seconds), "its fastest large matrix product"
