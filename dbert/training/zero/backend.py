"""Starts DeepSpeed on a process group that exists already, and tells what device it will use."""

import logging
import warnings

import deepspeed
from deepspeed.accelerator import get_accelerator

__all__ = ["get_accelerator", "start_deepspeed"]


def start_deepspeed(backend: str) -> None:
    # On a CPU, DeepSpeed would compile this op for a minute, and a killed build leaves a lock that hangs the next one.
    # The table is replaced, since reading it would probe every other op, for a second or more.
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}
    deepspeed.utils.logger.setLevel(logging.WARNING)
    # DeepSpeed calls collectives by their old names, which users cannot fix, and every rank would warn.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    deepspeed.init_distributed(backend)
