"""The layers compiled by torch.compile, which fuses the many small kernels that lie between their matrix products."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import torch
from torch import Tensor
from torch._inductor.runtime.cache_dir_utils import default_cache_dir
from torch.fx.experimental import _config as shapes_config

from dbert.caches import cache_folder
from dbert.errors import one_line
from dbert.model.config import DialogBertConfig
from dbert.model.layers import Attention, Branch, Layer, Transformer
from dbert.model.pretraining import Pretraining
from dbert.ops.attention import can_fuse, fused_attention
from dbert.packing.batch import Batch
from dbert.training.zero.agreement import check_agreement

logger = logging.getLogger(__name__)

_ROUNDINGS_TOLERATED, _LEAST_TOLERANCE = 8, 1e-4  # fused kernels round fewer intermediate results than eager ones
_LOSS_SCALE = 256  # or fp16's small gradients would underflow


def compile_checked(module: Pretraining, batch: Batch, autocast: torch.dtype | None = None) -> bool:
    """Compiles the layers, and compares them with eager ones on the batch. If that fails, they stay eager."""
    started_at, weight = time.perf_counter(), next(module.parameters())
    dtype = autocast or weight.dtype
    expected = _first_layers_results(module, batch, autocast)
    try:
        _keep_cache_across_jobs()
        _compile_layers(module, fuses=weight.is_cuda and fuses_attention(module.model.config, dtype))
        tolerance = max(_ROUNDINGS_TOLERATED * torch.finfo(dtype).eps, _LEAST_TOLERANCE)
        check_agreement(_first_layers_results(module, batch, autocast), expected, tolerance)
    except Exception as cause:  # whatever went wrong, eager layers can still train
        _restore_eager_layers(module)
        message = "Falling back to eager layers, which are slower: compiled ones are unusable on %s. %s: %s"
        logger.warning(message, weight.device, type(cause).__name__, one_line(cause))
        return False
    logger.info("The layers are compiled, in %.0f s, and equal eager ones", time.perf_counter() - started_at)
    return True


def fuses_attention(model: DialogBertConfig, dtype: torch.dtype) -> bool:
    """Whether compiled layers on a GPU take dbert's attention kernel, or torch's."""
    longest = max(model.max_turn_tokens, model.context_turns)
    return can_fuse(model.head_size, longest, dtype) and not model.attention_dropout


def _compile_layers(module: Pretraining, fuses: bool) -> None:
    """One graph then serves all encoder layers, and another the decoder's, for any number of blocks."""
    # Or it would compile again when two sizes that were equal by chance differ, and once more for the dropout rate.
    shapes_config.use_duck_shape, torch._dynamo.config.specialize_float = False, True
    for part in module.modules():
        if isinstance(part, Layer):
            # With torch's own dropout, the masks are an eager pass's, so the two can be compared.
            part.compile(dynamic=True, options={"fallback_random": True})
        if isinstance(part, Attention) and fuses:
            part.fused = fused_attention


def _restore_eager_layers(module: Pretraining) -> None:
    for part in module.modules():
        part._compiled_call_impl = None
        if isinstance(part, Attention):
            part.fused = None


def _keep_cache_across_jobs() -> None:
    """Inductor's own folder is on the node's disk, and a requeued job may get other nodes."""
    if (
        os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir()
    ):  # as torch's import sets it
        with suppress(OSError):  # some clusters let no job write to a home folder
            (folder := cache_folder("compiled")).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)


def _first_layers_results(module: Pretraining, batch: Batch, autocast: torch.dtype | None) -> dict[str, Tensor]:
    """Returns the loss and each branch's gradient, with one layer in each stack.

    The others would run the same code, need much more memory, and add rounding errors that could hide a wrong result.
    """
    torch.manual_seed(0)  # for dropout
    with _first_layers_alone(module):
        branches = {name: list(part.parameters()) for name, part in module.named_modules() if isinstance(part, Branch)}
        trained = {name: weights for name, weights in branches.items() if weights[0].requires_grad}
        with torch.autocast(batch.turn_tokens.device.type, autocast, enabled=bool(autocast)):
            loss = module.forward(batch, batch.counts)["loss"]  # a call would run DeepSpeed's hooks
        gradients = iter(torch.autograd.grad(_LOSS_SCALE * loss, list(chain(*trained.values()))))
    return {"the loss": loss.detach().cpu()} | {
        f"the gradient of {name}": torch.cat([next(gradients).flatten() for _ in weights]).cpu()
        for name, weights in trained.items()
    }


@contextmanager
def _first_layers_alone(module: Pretraining) -> Iterator[None]:
    stacks = {stack: stack.layers for stack in module.modules() if isinstance(stack, Transformer)}
    try:
        for stack, layers in stacks.items():
            stack.layers = torch.nn.ModuleList([layers[0]])
        yield
    finally:
        for stack, layers in stacks.items():
            stack.layers = layers
