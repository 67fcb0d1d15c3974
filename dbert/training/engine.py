"""One optimizer step under DeepSpeed."""

from dataclasses import dataclass

import deepspeed
import numpy as np
import torch
from torch import Tensor

from dbert.batch import Batch
from dbert.model.pretraining import Pretraining
from dbert.training.ds_config import Execution
from dbert.training.feed import Work
from dbert.training.optimizer import OptimizerSettings, adamw
from dbert.training.ranks import Ranks
from dbert.training.zero_state import ZeroState


@dataclass(frozen=True)
class Outcome:
    """Left on the device: reading a value waits for the step to finish, so only steps that are logged are read."""

    losses: dict[str, Tensor]  # this rank's part of each
    gradient_norm: Tensor | float  # before clipping
    lr: float


class Engine:
    def __init__(
        self,
        module: Pretraining,
        optimizer: OptimizerSettings,
        execution: Execution,
        filler: Batch,
        seed: int,
        ranks: Ranks,
    ) -> None:
        self._micro_batches, self._filler, self._seed, self._ranks = execution.micro_batches, filler, seed, ranks
        self._optimizer = adamw(module, optimizer)
        self._deepspeed, *_ = deepspeed.initialize(model=module, optimizer=self._optimizer, config=execution.config)
        self._deepspeed.train()
        self.state = ZeroState(self._deepspeed, self._optimizer)

    def step(self, work: Work, lr: float) -> Outcome:
        # Dropout follows from the step alone, so a resumed run needs no generator state.
        torch.manual_seed(np.random.SeedSequence([self._seed, work.step, self._ranks.index]).generate_state(1)[0])
        for group in self._optimizer.param_groups:
            group["lr"] = lr

        totals: dict[str, Tensor] = {}
        for index in range(self._micro_batches):
            # A rank that skipped a micro-batch would hang the others, so it runs the filler, which weighs nothing.
            batch, weight = (work.batches[index], 1) if index < len(work.batches) else (self._filler, 0)
            losses = self._deepspeed(batch.to(self._ranks.device), work.counts)
            # DeepSpeed would average over ranks and micro-batches, but these parts are to be added.
            self._deepspeed.backward(losses["loss"] * (weight * self._ranks.count), scale_wrt_gas=False)
            self._deepspeed.step()
            totals = {name: totals.get(name, 0) + weight * loss.detach() for name, loss in losses.items()}
        return Outcome(totals, self._deepspeed.get_global_grad_norm(), lr)
