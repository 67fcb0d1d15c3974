"""Prepares a synthetic corpus, pretrains the tiny model under DeepSpeed, consolidates it, and prints its replies."""

from argparse import Namespace
from pathlib import Path

from dbert.checkpoint.consolidate import consolidate
from dbert.commands import train
from dbert.commands.output import print_lines
from dbert.inference.responder import Responder
from dbert.storage import Location

# Each pair ends in the same turn, so only the earlier turns can tell the replies apart.
CONTEXTS = [
    ["i am ada", "hello ada", "soup please", "one soup", "what did i order"],
    ["i am ben", "hello ben", "curry please", "one curry", "what did i order"],
    ["i am cleo", "hello cleo", "i live in oslo", "lovely oslo", "goodbye"],
    ["i am dev", "hello dev", "i live in lima", "lovely lima", "goodbye"],
]


def main(flags: Namespace) -> None:
    run = Path(flags.out)
    folder = run / "model"

    train.main(Namespace(recipe="demo", out=str(run)))
    consolidate(Location(str(run)), Location(str(folder)), overwrite=True)

    print_lines(["", "Replies of the model, which has seen synthetic dialogues only:"])
    for context, reply in zip(CONTEXTS, Responder.from_pretrained(folder).reply(CONTEXTS), strict=True):
        print_lines(["", f"  {' | '.join(context)}", f"  -> {reply}"])
