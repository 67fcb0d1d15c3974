"""Write the next turn of each dialogue in some files: a line each, in order."""

import logging
from collections.abc import Iterable, Iterator
from itertools import tee

from dbert.commands.output import print_lines
from dbert.corpus.layout import Layout
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import Parser, settings_from
from dbert.inference.decoding import Decoding
from dbert.inference.responder import BATCH, Responder
from dbert.storage import Location

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert generate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Dialogues at a time.")
    parser.add_settings(Decoding)
    parser.add_settings(Layout)
    parser.add_settings(ReadSettings, without=("reply_role", "validation_ids", "test_ids"))
    flags = parser.read_flags(arguments)
    decoding = settings_from(flags, Decoding)

    corpus = Corpus(
        [Location(source) for source in flags.sources], settings_from(flags, ReadSettings), as_contexts=True
    )
    contexts, ahead = tee(dialogue.turns for dialogue in corpus.dialogues())
    replies = Responder.from_pretrained(flags.model, batch=flags.batch).replies(filter(None, ahead), decoding)
    print_lines(_a_line_each(contexts, replies))


def _a_line_each(contexts: Iterable[list[str]], replies: Iterator[str]) -> Iterator[str]:
    for number, turns in enumerate(contexts, 1):
        if not turns:
            logger.warning("dialogue %d is empty, and so is its line", number)
        yield next(replies) if turns else ""
