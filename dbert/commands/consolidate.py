"""Turns a run's checkpoint into a transformers model folder."""

from argparse import Namespace

from dbert.checkpoint.consolidate import consolidate
from dbert.storage import Location


def main(flags: Namespace) -> None:
    consolidate(Location(flags.run), Location(flags.out), flags.step, flags.dtype, flags.overwrite)
