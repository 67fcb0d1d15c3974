"""Defines a baseline's interface, and trains one with dbert's batches, optimizer and schedule, on one device."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from benchmarks.optimizer import StandaloneOptimizer
from benchmarks.racing import Steps
from dbert.data.mixture import Mixture
from dbert.data.order import part_of
from dbert.data.reader import PackReader
from dbert.model.config import DialogBertConfig
from dbert.packing.samples import Samples
from dbert.training.settings.plan import Plan


class Baseline(nn.Module, ABC):
    def __init__(self, like: DialogBertConfig) -> None:
        """Takes the size, the vocabulary and the limits from `like`."""
        super().__init__()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def start_from(self, data: Mixture) -> None:
        """Initialises the weights that depend on the data."""

    @abstractmethod
    def reply_losses(self, samples: Samples) -> Tensor:
        """Returns each reply's cross-entropy, summed over its tokens."""

    def training_loss(self, samples: Samples) -> Tensor:
        """Returns the loss to minimise, as a mean over the reply tokens."""
        return self.reply_losses(samples).sum() / samples.reply_lengths.sum()


def baseline_steps(model: Baseline, plan: Plan) -> Steps:
    """Trains the baseline through the plan's schedule, and yields the number of samples in each step."""
    schedule, micro_batches = plan.schedule, plan.execution.micro_batches.count
    reader, optimizer = PackReader(plan.data, plan.settings.seed, plan.window), StandaloneOptimizer(model, plan)
    for step in schedule.steps:
        parts = (part_of(schedule.positions(step), index, micro_batches) for index in range(micro_batches))
        batches = [Samples.of(reader.at(positions), plan.model.context_turns) for positions in parts if positions]
        step_tokens = sum(samples.reply_lengths.sum() for samples in batches)
        model.train()
        for samples in batches:
            with torch.autocast(model.device.type, torch.bfloat16, enabled=plan.execution.dtype == torch.bfloat16):
                loss = model.training_loss(samples)
            (loss * (samples.reply_lengths.sum() / step_tokens)).backward()
        optimizer.step(schedule.lr(step))
        yield sum(len(samples.replies) for samples in batches)
