"""The same trainer as `deepspeed dbert/train.py`."""

import os
import sys

from dbert.training.signals import listening_for_stop
from dbert.training.slurm import adopt_srun_environment


def main(arguments: list[str]) -> None:
    # torch and DeepSpeed take seconds to import: a signal must not kill the job then, nor a misspelt flag wait.
    with listening_for_stop() as stop:
        adopt_srun_environment()
        from dbert.training.settings import read_settings

        settings = read_settings(arguments)
        from dbert.training.run import train

        if not train(settings, stop):
            sys.exit(os.EX_TEMPFAIL)
