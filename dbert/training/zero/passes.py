"""Runs a micro-batch's forward and backward passes, as one function that a CUDA graph can capture."""

import torch
from torch import Tensor
from torch.profiler import record_function

from dbert.model.pretraining import Pretraining, nan_unless_finite
from dbert.packing.batch import Batch, Counts
from dbert.training.zero.flat_parameters import FlatParameters


class Passes:
    """Computes losses and gradients. Every tensor but the batch and the losses keeps its address, as a graph needs."""

    def __init__(self, module: Pretraining, flat: FlatParameters) -> None:
        self._module, self._parameters = module, list(flat.places)
        self.gradients = [torch.zeros_like(group) for group in flat.groups]  # of the latest micro-batch
        self._gradient_views = flat.views(self.gradients)
        self._counts_and_scale = torch.ones(len(Counts._fields) + 1, device=self.gradients[0].device)

    def begin_step(self, counts: Counts, loss_scale: float) -> None:
        """Sets the step's global counts, by which the losses are divided, and its loss scale."""
        for slot, value in zip(self._counts_and_scale, (*counts, loss_scale), strict=True):
            slot.fill_(value)  # a copy from the host would wait for the device

    def __call__(self, batch: Batch) -> Tensor:
        """Overwrites `gradients` with the batch's, and returns the losses, stacked in the module's order."""
        with record_function("forward"):
            losses = self._module(batch, self._counts_and_scale[:-1])
        with record_function("backward"):
            scaled = nan_unless_finite(losses["loss"]) * self._counts_and_scale[-1]
            torch._foreach_copy_(self._gradient_views, torch.autograd.grad(scaled, self._parameters))
        return torch.stack(list(losses.values())).detach()
