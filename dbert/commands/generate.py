"""Writes the next turn of each dialogue in some files: a line each, in order."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import tee

from dbert.commands.output import one_for_each_dialogue, print_lines
from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
from dbert.messages.speech import Speech
from dbert.storage import Location


def main(flags: Namespace) -> None:
    decoding, reading = (
        settings_from(vars(flags), Decoding),
        settings_from(vars(flags) | {"reply_role": None}, ReadSettings),
    )
    corpus = Corpus([Location(source) for source in flags.sources], reading)
    responder = Responder.from_pretrained(flags.model, batch=flags.batch)
    contexts, ahead = tee(spoken_contexts(corpus, responder, flags.reply_role))
    print_lines(one_for_each_dialogue(contexts, responder.replies(filter(None, ahead), decoding), for_empty=""))


def spoken_contexts(corpus: Corpus, responder: Responder, reply_role: str | None) -> Iterator[Speech | None]:
    """Yields what the model sees of each dialogue, or None for one with no speech."""
    for context in corpus.contexts():
        yield responder.processor.seen(context.speech, reply_role) if context.texts else None
