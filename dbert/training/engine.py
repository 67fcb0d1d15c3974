"""One optimizer step under DeepSpeed."""

import logging
from dataclasses import dataclass

import deepspeed
import numpy as np
import torch
from torch import Tensor
from torch.profiler import record_function

from dbert.batch import Batch
from dbert.errors import UserError
from dbert.model.pretraining import Pretraining
from dbert.training.ds_config import Execution
from dbert.training.feed import Work
from dbert.training.optimizer import adamw
from dbert.training.ranks import Ranks
from dbert.training.settings import Settings
from dbert.training.zero_state import ZeroState

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """Left on the device: reading a value waits for the step to finish, so only steps that are logged are read."""

    losses: dict[str, Tensor]  # this rank's part of each
    gradient_norm: Tensor | float  # before clipping
    lr: float
    skipped_steps: int  # in the whole run


class Engine:
    def __init__(
        self, module: Pretraining, settings: Settings, execution: Execution, filler: Batch, ranks: Ranks
    ) -> None:
        self._micro_batches, self._filler, self._ranks = execution.micro_batches, filler, ranks
        self._seed, self._max_skipped_steps = settings.seed, settings.safeguards.max_skipped_steps
        self._optimizer = adamw(module, settings.optimizer, settings.apex)
        self._deepspeed, *_ = deepspeed.initialize(model=module, optimizer=self._optimizer, config=execution.config)
        self._deepspeed.train()
        self.state = ZeroState(self._deepspeed, self._optimizer)

    def step(self, work: Work, lr: float) -> Outcome:
        # Dropout follows from the step alone, so a resumed run needs no generator state.
        torch.manual_seed(np.random.SeedSequence([self._seed, work.step, self._ranks.index]).generate_state(1)[0])
        for group in self._optimizer.param_groups:
            group["lr"] = lr

        may_overflow = self.state.can_lower_loss_scale
        totals: dict[str, Tensor] = {}
        for index in range(self._micro_batches):
            # A rank that skipped a micro-batch would hang the others, so it runs the filler, which weighs nothing.
            batch, weight = (work.batches[index], 1) if index < len(work.batches) else (self._filler, 0)
            with record_function("forward"):
                losses = self._deepspeed(batch.to(self._ranks.device), work.counts)
            with record_function("backward"):
                self._backward(losses["loss"], weight)
            with record_function("update"):
                self._deepspeed.step()
            totals = {name: totals.get(name, 0) + weight * loss.detach() for name, loss in losses.items()}

        if self._deepspeed.was_step_applied():
            self.state.skipped_in_a_row = 0
        elif not may_overflow:
            self._count_skip(work.step)
        return Outcome(totals, self._deepspeed.get_global_grad_norm(), lr, self._deepspeed.skipped_steps)

    def _backward(self, loss: Tensor, weight: int) -> None:
        # DeepSpeed skips a step for its gradients alone, and an infinite loss can have finite ones.
        one_or_nan = 1 + 0 * loss.detach()
        # DeepSpeed would average over ranks and micro-batches, but these parts are to be added.
        self._deepspeed.backward(loss * one_or_nan * (weight * self._ranks.count), scale_wrt_gas=False)

    def _count_skip(self, step: int) -> None:
        self.state.skipped_in_a_row += 1
        if self.state.skipped_in_a_row >= self._max_skipped_steps:
            raise UserError(
                f"{self.state.skipped_in_a_row} steps in a row, up to step {step}, were not finite "
                "(--max_skipped_steps); the checkpoints are intact. Resume with --ds_config fp32, "
                "or start another run with a lower --lr"
            )
        if self._ranks.is_first:
            logger.warning("step %d is not finite, and was skipped", step)
