"""Takes one optimizer step under DeepSpeed."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass

import deepspeed
import numpy as np
import torch
from torch import Tensor, nn

from dbert.errors import UserError
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import StepBatch
from dbert.training.settings.flags import OptimizerSettings
from dbert.training.zero.ds_config import Json
from dbert.training.zero.idle import freezing_spans
from dbert.training.zero.meters import Stopwatch, measuring_norms
from dbert.training.zero.optimizer import set_lr
from dbert.training.zero.state import ZeroState

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineSettings:
    optimizer: OptimizerSettings
    apex: bool
    seed: int
    max_skipped_steps: int


@dataclass(frozen=True)
class StepResult:
    """Holds a step's results on the device. Reading one waits for the step to finish, so only logged steps are read."""

    losses: dict[str, Tensor]  # this rank's part of each loss
    gradient_norm: Tensor | float  # before clipping
    lr: float
    skipped_steps: int  # in the whole run
    squared_norms: dict[str, Tensor]  # of this rank's partitions, if the step is logged
    stopwatch: Stopwatch  # times the model's passes, but not those that wait for other ranks


class Engine(ABC):
    """Takes optimizer steps. `FlatEngine` is the faster subclass, and `HookedEngine` needs less memory."""

    state: ZeroState

    def __init__(
        self, module: nn.Module, optimizer: torch.optim.Optimizer, config: Json, settings: EngineSettings, ranks: Ranks
    ) -> None:
        self._optimizer, self._ranks = optimizer, ranks
        self._seed, self._max_skipped_steps = settings.seed, settings.max_skipped_steps
        self._stopwatch = Stopwatch(ranks.device)
        self._deepspeed, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
        self._deepspeed.train()

    @property
    def is_healthy(self) -> bool:
        """Tells whether the last step was finite. If not, a save could push out the last good checkpoint."""
        return not self.state.skipped_in_a_row

    @property
    def autocast_dtype(self) -> torch.dtype | None:
        """Returns the type that DeepSpeed's forward pass autocasts to, or None without autocast."""
        if not self._deepspeed.torch_autocast_enabled():
            return None
        return self._deepspeed.torch_autocast_dtype() or torch.get_autocast_dtype(self._ranks.device.type)

    def step(self, batch: StepBatch, lr: float, is_logged: bool) -> StepResult:
        # Dropout follows from the step alone, so a resumed run needs no generator state.
        torch.manual_seed(np.random.SeedSequence([self._seed, batch.step, self._ranks.index]).generate_state(1)[0])
        set_lr(self._optimizer, lr)

        may_overflow = self.state.can_lower_loss_scale
        idle = {} if batch.counts.long_contexts else self.state.idle_spans
        # In this order, the norms are measured after the idle weights are put back.
        with freezing_spans(self._optimizer, idle), measuring_norms(self._optimizer, is_logged) as squared_norms:
            losses = self._train(batch)
        if self._deepspeed.was_step_applied():
            self.state.skipped_in_a_row = 0
        elif not may_overflow:
            self._count_skipped_step(batch.step)
        gradient_norm, skipped_steps = self._deepspeed.get_global_grad_norm(), self._deepspeed.skipped_steps
        return StepResult(losses, gradient_norm, lr, skipped_steps, squared_norms, self._stopwatch)

    @abstractmethod
    def _train(self, batch: StepBatch) -> dict[str, Tensor]:
        """Updates the weights, unless a gradient is not finite, and returns this rank's part of each loss."""

    def _count_skipped_step(self, step: int) -> None:
        self.state.skipped_in_a_row += 1
        if self.state.skipped_in_a_row >= self._max_skipped_steps:
            raise UserError(
                f"{self.state.skipped_in_a_row} steps in a row, up to step {step}, were not finite "
                "(--max_skipped_steps); the checkpoints are intact. Resume with --ds_config fp32, "
                "or start another run with a lower --lr"
            )
        if self._ranks.is_first:
            logger.warning("step %d is not finite, and was skipped", step)
