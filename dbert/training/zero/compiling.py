"""Compiles the layers with torch.compile, which fuses the many small kernels between their matrix products."""

import logging
import os
import time
from contextlib import suppress

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir
from torch.fx.experimental import _config as shapes_config

from dbert.caches import cache_folder
from dbert.errors import one_line
from dbert.model.config import DialogBertConfig
from dbert.model.layers import Attention, Layer
from dbert.model.pretraining import Pretraining
from dbert.ops.attention import can_fuse, fused_attention
from dbert.packing.batch import Batch
from dbert.training.zero.probe import LayerProbe

logger = logging.getLogger(__name__)


def compile_checked(module: Pretraining, batch: Batch, autocast: torch.dtype | None = None) -> bool:
    """Compiles the layers, and returns whether they match eager ones on the batch. If not, they stay eager."""
    started_at, weight = time.perf_counter(), next(module.parameters())
    dtype = autocast or weight.dtype
    expected = LayerProbe.run(module, batch, autocast)
    try:
        _keep_cache_across_jobs()
        _compile_layers(module, fuses=fuses_attention(module.model.config, weight.device, dtype))
        LayerProbe.run(module, batch, autocast).check_against(expected, dtype)
    except Exception as cause:  # whatever went wrong, eager layers can still train
        _restore_eager_layers(module)
        message = "Falling back to eager layers, which are slower: compiled ones are unusable on %s. %s: %s"
        logger.warning(message, weight.device, type(cause).__name__, one_line(cause))
        return False
    logger.info("The layers are compiled, in %.0f s, and equal eager ones", time.perf_counter() - started_at)
    return True


def fuses_attention(model: DialogBertConfig, device: torch.device, dtype: torch.dtype) -> bool:
    """Returns whether compiled layers will use dbert's fused attention rather than torch's."""
    longest = max(model.max_turn_tokens, model.context_turns)
    return device.type == "cuda" and can_fuse(model.head_size, longest, dtype) and not model.attention_dropout


def _compile_layers(module: Pretraining, fuses: bool) -> None:
    """Compiles each layer with dynamic shapes, so one graph serves all encoder layers and another the decoder's."""
    # This avoids recompiling when two sizes that were equal by chance differ, and again for the dropout rate.
    shapes_config.use_duck_shape, torch._dynamo.config.specialize_float = False, True
    for part in module.modules():
        if isinstance(part, Layer):
            # With torch's own dropout, the masks equal an eager pass's, so the two can be compared.
            part.compile(dynamic=True, options={"fallback_random": True})
        if isinstance(part, Attention) and fuses:
            part.fused = fused_attention


def _restore_eager_layers(module: Pretraining) -> None:
    for part in module.modules():
        part._compiled_call_impl = None
        if isinstance(part, Attention):
            part.fused = None


def _keep_cache_across_jobs() -> None:
    """Moves Inductor's cache from the node's disk to the user's cache, since a requeued job may get other nodes."""
    if cache_dir() == default_cache_dir():
        with suppress(OSError):  # some clusters let no job write to a home folder
            (folder := cache_folder("compiled")).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    os.environ.setdefault("TRITON_CACHE_DIR", f"{cache_dir()}/triton")  # Triton's default is in the home folder
