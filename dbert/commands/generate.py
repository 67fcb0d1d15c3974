"""Writes the next turn of each dialogue in some files: a line each, in order."""

import logging
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import tee

from dbert.commands.output import print_lines
from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
from dbert.storage import Location

logger = logging.getLogger(__name__)


def main(flags: Namespace) -> None:
    decoding, reading = settings_from(vars(flags), Decoding), settings_from(vars(flags), ReadSettings)
    corpus = Corpus([Location(source) for source in flags.sources], reading)
    contexts, ahead = tee(context.texts for context in corpus.contexts())
    replies = Responder.from_pretrained(flags.model, batch=flags.batch).replies(filter(None, ahead), decoding)
    print_lines(_one_line_per_dialogue(contexts, replies))


def _one_line_per_dialogue(contexts: Iterable[list[str]], replies: Iterator[str]) -> Iterator[str]:
    for number, turns in enumerate(contexts, 1):
        if not turns:
            logger.warning("dialogue %d is empty, and so is its line", number)
        yield next(replies) if turns else ""
