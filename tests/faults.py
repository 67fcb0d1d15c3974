"""Faults that a `Job` can plant in its ranks."""

import os
import signal
import time

import torch
from deepspeed.accelerator import get_accelerator

from dbert.evaluation import perplexity
from dbert.model.pretraining import Pretraining
from dbert.training.zero.engine import Engine


def at_steps(steps, rank, change):
    """`change(loss)` replaces one rank's loss."""
    plain_step, plain_forward, now = Engine.step, Pretraining.forward, []

    def step(engine, batch, *others):
        now[:] = [batch.step]
        return plain_step(engine, batch, *others)

    def forward(*arguments):
        losses = plain_forward(*arguments)
        return losses | {"loss": change(losses["loss"])} if now[0] in steps else losses

    if os.environ["RANK"] == str(rank):
        Engine.step, Pretraining.forward = step, forward


def stop_at(stopping_step):
    plain_step = Engine.step

    def step(engine, batch, *others):
        if batch.step == stopping_step:
            signal.raise_signal(signal.SIGUSR1)
        return plain_step(engine, batch, *others)

    if os.environ["RANK"] == "0":
        Engine.step = step


def killed(_loss):
    signal.raise_signal(signal.SIGKILL)


def ctrl_c_in_a_pipeline(loss):
    """The reader of the output has had it too."""
    reader, writer = os.pipe()
    os.close(reader)
    for stream in (1, 2):
        os.dup2(writer, stream)
    signal.raise_signal(signal.SIGINT)
    return loss


def nan_gradient(loss):
    """The loss stays finite."""
    loss.register_hook(lambda gradient: gradient * torch.nan)
    return loss


def infinite_loss(loss):
    """The gradients stay finite."""
    return loss + torch.inf


def hang(loss):
    time.sleep(3600)


def slow_validation(seconds_a_batch):
    plain_losses = perplexity.reply_losses

    def reply_losses(*arguments):
        time.sleep(seconds_a_batch / 2)  # once with the right contexts, and once with wrong ones
        return plain_losses(*arguments)

    perplexity.reply_losses = reply_losses


def exhaust_memory(loss):
    torch.empty(2**50)


def validation_exhausts_memory():
    if os.environ["RANK"] == "1":
        perplexity.reply_losses = lambda *_: exhaust_memory(None)


def allow_fp16():
    """torch computes fp16 on any CPU, if slowly, and DeepSpeed's loss scaling is the same as on a GPU."""
    get_accelerator().is_fp16_supported = lambda: True
