"""Runs the `dbert` command. It imports only the chosen subcommand, and only once its flags are read."""

import importlib
import sys

from dbert.commands import parsers
from dbert.errors import UserError, reporting_to_user

COMMANDS = {
    "prepare": "tokenise files of dialogues into shards",
    "inspect": "show what a prepared data set holds, or where a run stands",
    "train": "pretrain or fine-tune, in one process or under a launcher",
    "consolidate": "turn a run's checkpoint into a transformers model folder",
    "evaluate": "score a model, or another system's replies",
    "generate": "write a reply to each dialogue in some files",
    "suggest": "pick replies from a fixed set for each dialogue in some files",
    "chat": "talk to a model",
    "finetune-labels": "fine-tune a model to label turns or dialogues",
    "label": "label each dialogue in some files",
    "demo": "train on a small synthetic corpus, and print replies",
    "doctor": "check versions, GPUs, kernels and storage",
}
USAGE = "usage: dbert COMMAND [--help]\n\n" + "\n".join(f"  {name:17}{job}" for name, job in COMMANDS.items())


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with reporting_to_user():
        if command in ("-h", "--help"):
            print(USAGE)
        elif command in COMMANDS:
            name = command.replace("-", "_")
            flags = getattr(parsers, name)().read_flags(rest)
            importlib.import_module(f"dbert.commands.{name}").main(flags)
        else:
            raise UserError(f"{command!r} is not a command; they are {', '.join(COMMANDS)}")
