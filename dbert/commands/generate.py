"""Writes the next turn of each dialogue in some files: a line each, in order."""

from argparse import Namespace
from itertools import tee

from dbert.commands.output import one_for_each_dialogue, print_lines
from dbert.commands.speakers import spoken_contexts
from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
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
