"""Cuts a rank's part of a step into micro-batches that fit its device."""

import math
from dataclasses import dataclass
from itertools import islice

import torch

from dbert.data.mixture import Mixture
from dbert.model.config import DialogBertConfig
from dbert.packing.shapes import Capacities
from dbert.training.batches import Batches
from dbert.training.settings.flags import ExecutionSettings
from dbert.training.settings.memory import Checkpointing, PackRows, packs_that_fit

_PACKS_COUNTED = 32


@dataclass(frozen=True)
class MicroBatches:
    count: int
    packs: int  # in each, at most
    capacities: Capacities | None  # with fixed shapes
    rows: PackRows  # with their padding
    padding: float  # the share of rows that fixed shapes add
    checkpointing: Checkpointing


def plan_micro_batches(
    settings: ExecutionSettings,
    data: Mixture,
    model: DialogBertConfig,
    device: torch.device,
    dtype: torch.dtype,
    packs_a_step: int,
    ranks: int,
    packs_asked_for: int | None,
) -> MicroBatches:
    """Chooses the fewest micro-batches that fit, their fixed shapes, and how much activation checkpointing to use."""
    is_on_gpu, batches = device.type == "cuda", Batches(data, model, packs_a_step=packs_a_step)
    packs_a_rank = math.ceil(packs_a_step / ranks)
    has_fixed_shapes = is_on_gpu if settings.fixed_shapes is None else settings.fixed_shapes

    def room(rows: PackRows) -> int:
        return packs_that_fit(device, dtype, model, rows, "selective" if settings.selective_checkpointing else "none")

    first = data.start.position
    rows = PackRows.of(batches.at(range(first, first + _PACKS_COUNTED))[0], _PACKS_COUNTED)
    most_packs, capacities = packs_asked_for or max(1, room(rows)), None
    while True:  # padding and negatives depend on the size, and the size that fits on them
        count = math.ceil(packs_a_rank / most_packs)
        packs = math.ceil(packs_a_rank / count)
        examples = islice(batches.examples(packs), math.ceil(_PACKS_COUNTED / packs))
        rows = unpadded = PackRows.mean([PackRows.of(batch, packs) for batch in examples])
        if has_fixed_shapes:
            capacities = batches.capacities(packs)
            padded = Batches(data, model, capacities=capacities, packs_a_step=packs_a_step)
            rows = PackRows.of(next(padded.examples(packs)), packs)
        if packs_asked_for or packs <= (most_packs := max(1, room(rows))):
            break

    checkpointing: Checkpointing = "none"
    if settings.activation_checkpointing:
        checkpointing = "full"
    elif settings.selective_checkpointing is None:
        checkpointing = "selective" if is_on_gpu and packs > room(rows) else "none"
    elif settings.selective_checkpointing:
        checkpointing = "selective"
    padding = rows.weighted_sum((1, 1, 0)) / unpadded.weighted_sum((1, 1, 0)) - 1
    return MicroBatches(count, packs, capacities, rows, padding, checkpointing)
