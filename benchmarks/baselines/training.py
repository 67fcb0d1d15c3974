"""What a baseline is, and its loop: dbert's batches, optimizer and schedule, on one device."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from benchmarks.racing import Steps
from dbert.data.order import SampleOrder, part_of
from dbert.data.split import Split
from dbert.model.config import DialogBertConfig
from dbert.packing.samples import Samples
from dbert.training.settings.plan import Plan
from dbert.training.zero.optimizer import adamw, decay_groups


class Baseline(nn.Module, ABC):
    def __init__(self, like: DialogBertConfig) -> None:
        """It takes its size, vocabulary and limits from `like`."""
        super().__init__()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def start_from(self, data: Split) -> None:
        """Sets the first weights that depend on the data."""

    @abstractmethod
    def reply_losses(self, samples: Samples) -> Tensor:
        """Each reply's cross-entropy, summed over its tokens."""

    def training_loss(self, samples: Samples) -> Tensor:
        """A mean over the reply tokens."""
        return self.reply_losses(samples).sum() / samples.reply_lengths.sum()


def baseline_steps(model: Baseline, plan: Plan) -> Steps:
    settings, schedule, micro_batches = plan.settings, plan.schedule, plan.execution.micro_batches.count
    order, optimizer = (
        SampleOrder(plan.data.manifest, settings.seed),
        adamw(decay_groups(model), settings.optimizer, settings.execution.apex),
    )

    def samples_at(positions: range) -> Samples:
        packs = [pack for span in order.spans(positions) for pack in plan.data.read(span)]
        return Samples.of(packs, plan.model.context_turns)

    for step in schedule.steps:
        parts = (part_of(schedule.positions(step), index, micro_batches) for index in range(micro_batches))
        batches = [samples_at(positions) for positions in parts if positions]
        step_tokens = sum(samples.reply_lengths.sum() for samples in batches)
        model.train()
        for samples in batches:
            with torch.autocast(model.device.type, torch.bfloat16, enabled=plan.execution.dtype == torch.bfloat16):
                loss = model.training_loss(samples)
            (loss * (samples.reply_lengths.sum() / step_tokens)).backward()
        for group in optimizer.param_groups:
            group["lr"] = schedule.lr(step)
        nn.utils.clip_grad_norm_(model.parameters(), settings.optimizer.clip or torch.inf)
        optimizer.step()
        optimizer.zero_grad()
        yield sum(len(samples.replies) for samples in batches)
