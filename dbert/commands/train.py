"""The same trainer as `deepspeed dbert/train.py`."""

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
        with _never_collected():
            from dbert.training.settings.settings import Request

            request = Request(vars(flags))
            from dbert.training.run import train

        if not train(request, stop):
            sys.exit(os.EX_TEMPFAIL)


@contextmanager
def _never_collected() -> Iterator[None]:
    """Imports make objects that last. Searching them for garbage would cost seconds: now, in DeepSpeed, and at exit."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
