"""Runs the same trainer as `deepspeed dbert/train.py`."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from dbert.training.cluster.signals import listening_for_stop
from dbert.training.cluster.slurm import adopt_srun_environment


def main(flags: Namespace) -> None:
    # torch and DeepSpeed take seconds to import: a signal must not kill the job then, nor a wrong recipe wait.
    with listening_for_stop() as stop:
        adopt_srun_environment()
        with _freezing_new_objects():
            from dbert.training.settings.settings import Request

            request = Request(vars(flags))
            from dbert.training.run import train

        if not train(request, stop):
            sys.exit(os.EX_TEMPFAIL)


@contextmanager
def _freezing_new_objects() -> Iterator[None]:
    """Hides what the block imports from the garbage collector, whose searches of it would cost seconds."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
