"""Leaves the weights that get no gradient in a step as they are, as torch's optimizers skip a gradient of None.

Otherwise they would decay, and Muon would scale their fading momentum or their rounding noise up to full
steps. They are found from the model's structure and the step's counts, which every rank has on the host. A test of the
gradient's size would need a threshold for each precision and kernel.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from dbert.model.layers import CrossAttention, SelfAttention
from dbert.model.objectives import OBJECTIVES
from dbert.model.pretraining import Pretraining
from dbert.packing.speakers import BY_REPLIER, FIRST_RANK


def idle_without_long_contexts(module: Pretraining) -> dict[nn.Parameter, slice]:
    """Returns the rows of each parameter that no loss depends on, when every context of a step is a single turn.

    MUR and DUOR then have no samples, and attention to a single key does not depend on the query or the key.
    """
    model, idle = module.model, {}

    def mark_idle(part: nn.Module | None, rows: slice = slice(None)) -> None:
        idle.update(dict.fromkeys(part.parameters() if part else (), rows))

    without_samples = [name for name in module.weights if OBJECTIVES[name].mean_over == "long_contexts"]
    if len(without_samples) == len(module.weights):
        mark_idle(model)
        return idle
    for name in without_samples:
        mark_idle(getattr(model, name, None))
    mark_idle(model.context_encoder.transformer.positions, slice(1, None))
    mark_idle(model.context_encoder.speakers, slice(FIRST_RANK + 1, BY_REPLIER))
    for attention in model.context_encoder.modules():
        if isinstance(attention, SelfAttention):
            mark_idle(attention.query_key_value, slice(2 * model.config.hidden_size))
    for attention in model.decoder.modules():
        if isinstance(attention, CrossAttention) and not model.config.token_turns:
            mark_idle(attention.norm if attention.norm_first else None)
            mark_idle(attention.query)
            mark_idle(attention.key_value, slice(model.config.hidden_size))
    return idle


@contextmanager
def freezing_spans(optimizer: torch.optim.Optimizer, spans: Mapping[Tensor, list[slice]]) -> Iterator[None]:
    """Keeps the optimizer from changing the weights or its state in these spans of its flat partitions.

    The optimizer sees zero gradient and momentum there, so a fused matrix's idle rows do not affect its other rows.
    """
    held: list[Tensor] = []
    copies: list[Tensor] = []

    def save_and_zero(*_: Any) -> None:
        for group in optimizer.param_groups:  # ZeRO steps the optimizer on one partition at a time
            for partition in filter(spans.__contains__, group["params"]):
                parts = [partition.detach(), partition.grad, *map(optimizer.state[partition].get, group["state"])]
                weights, gradients, *state = ([part[span] for span in spans[partition]] for part in parts)
                moments = list(chain(*state))
                held.extend(weights + moments)
                copies.extend(torch._foreach_mul(weights + moments, 1))  # clones them all in one launch
                torch._foreach_zero_(gradients + moments)

    def restore(*_: Any) -> None:
        if held:
            torch._foreach_copy_(held, copies)
        held.clear()
        copies.clear()

    with ExitStack() as hooks:
        if spans:
            hooks.enter_context(optimizer.register_step_pre_hook(save_and_zero))
            hooks.enter_context(optimizer.register_step_post_hook(restore))
        yield
