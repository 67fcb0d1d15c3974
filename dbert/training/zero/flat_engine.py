"""Runs ZeRO-1 and ZeRO-2 with little host overhead.

Each rank accumulates its own micro-batches, and the ranks reduce-scatter once a step. DeepSpeed then updates its
partition and gathers the weights. It sees a tensor for each of the optimizer's groups, and its hooks never run.
"""

import math

import deepspeed
import torch
from torch import Tensor
from torch.profiler import record_function

from dbert.errors import UserError
from dbert.model.pretraining import Pretraining
from dbert.packing.parcel import Parcel
from dbert.training.cluster.failures import explaining_failures
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import StepBatch
from dbert.training.zero.engine import Engine, EngineSettings
from dbert.training.zero.execution import Execution
from dbert.training.zero.flat_parameters import ALIGNMENT, FlatParameters
from dbert.training.zero.graph import Graph, checked_graph
from dbert.training.zero.optimizer import optimizer_for, parameter_groups
from dbert.training.zero.passes import Passes
from dbert.training.zero.state import FlatState

# `data_types` is also cleared because, with fp32 gradients, DeepSpeed would run bf16 ZeRO-1 in another optimizer class.
_NO_DEEPSPEED_REDUCTION = {"gradient_accumulation_steps": 1, "data_types": {}, "prescale_gradients": False}


class FlatEngine(Engine):
    state: FlatState

    def __init__(self, module: Pretraining, settings: EngineSettings, execution: Execution, ranks: Ranks) -> None:
        groups = parameter_groups(module, settings.optimizer)
        flat = FlatParameters(module, groups, ranks.count)
        optimizer = optimizer_for(flat.flat_groups(groups), settings.optimizer, execution.dtype, settings.apex)
        super().__init__(flat, optimizer, execution.config | _NO_DEEPSPEED_REDUCTION, settings, ranks)
        flat.link()
        self.state = FlatState(self._deepspeed, optimizer, module.train(), groups, flat)
        self._passes, self._loss_names = Passes(module, flat), ["loss", *module.weights]
        self._graph: Graph | None = None

    def capture(self, first: Parcel, second: Parcel) -> bool:
        """Captures a CUDA graph on one fixed-shape batch, checks it on the other, and returns whether it works."""
        self._graph = checked_graph(self._passes, first, second, self._ranks.device)
        return self._graph is not None

    def _train(self, batch: StepBatch) -> dict[str, Tensor]:
        self._passes.begin_step(batch.counts, self.state.loss_scale)
        failure = None
        try:
            with explaining_failures(), self._stopwatch.running():
                losses, gradients = self._accumulate(batch.parcels)
        except UserError as error:
            # The weights are sound and can be saved, if all ranks stop here. A NaN norm tells them at no cost.
            failure = UserError(str(error))  # without the traceback, which holds the activations
            gradients = [gradient.fill_(torch.nan) for gradient in self._passes.gradients]
        with record_function("update"):
            partitions = [self._reduce_scatter(gradient) for gradient in gradients]
            norm = self._gradient_norm(partitions).cpu()  # the step's one wait for the device
            if math.isnan(norm) and any(self._ranks.any_of(failure is not None)):
                self._ranks.raise_on_all_ranks(failure)
            self.state.take_gradients(partitions, norm)
            self._deepspeed.step()
        return dict(zip(self._loss_names, losses, strict=True))

    def _accumulate(self, parcels: list[Parcel]) -> tuple[Tensor, list[Tensor]]:
        """Runs this rank's micro-batches, and returns the sums of their losses and of each group's gradients."""
        latest, losses = self._passes.gradients, torch.zeros(len(self._loss_names), device=self._ranks.device)
        if not parcels:
            return losses, [gradient.zero_() for gradient in latest]
        losses += self._run_micro_batch(parcels[0])
        # In half precision, a small gradient would be lost against the running sum.
        sums = [gradient.to(torch.float32, copy=True) for gradient in latest] if len(parcels) > 1 else latest
        for parcel in parcels[1:]:
            losses += self._run_micro_batch(parcel)
            torch._foreach_add_(sums, latest)
        return losses, sums

    def _run_micro_batch(self, parcel: Parcel) -> Tensor:
        if self._graph and parcel.batch.has_fixed_shapes:
            return self._graph(parcel)
        return self._passes(parcel.to(self._ranks.device).batch)

    def _reduce_scatter(self, gradient: Tensor) -> Tensor:
        """Returns this rank's partition of the sum over ranks. The losses are already divided by global counts."""
        if self._ranks.count == 1:
            return gradient.float()
        gradient = gradient.to(self._deepspeed.communication_data_type)
        partition = gradient.new_empty(len(gradient) // self._ranks.count)
        deepspeed.comm.reduce_scatter_tensor(partition, gradient)
        return partition.float()

    def _gradient_norm(self, partitions: list[Tensor]) -> Tensor:
        """Returns the global gradient norm. Taking it in short chunks is as exact as DeepSpeed's fp64 copy."""
        chunk_norms = torch.cat([partition.view(-1, ALIGNMENT).norm(dim=1) for partition in partitions])
        squared = chunk_norms.square().sum()
        deepspeed.comm.all_reduce(squared)
        return squared.sqrt()
