"""Suggests replies from a fixed set for each dialogue in some files: a JSON list each, in order."""

import json
from argparse import Namespace
from dataclasses import replace
from itertools import tee

from dbert.commands.output import one_for_each_dialogue, print_lines
from dbert.commands.speakers import role_if_known, spoken_contexts
from dbert.corpus.corpus import Corpus
from dbert.corpus.replies import read_reply_set
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.flags import settings_from
from dbert.inference.reply_index import ReplyIndex
from dbert.inference.responder import Responder
from dbert.inference.settings import Search
from dbert.model.dialogbert_model import NO_VECTORS
from dbert.storage import Location


def main(flags: Namespace) -> None:
    search, reading = settings_from(vars(flags), Search), settings_from(vars(flags), ReadSettings)
    corpus = Corpus([Location(source) for source in flags.sources], replace(reading, reply_role=None))
    responder = Responder.from_pretrained(flags.model, batch=flags.batch)
    index = index_replies(responder, flags)
    contexts, ahead = tee(spoken_contexts(corpus, responder, role_if_known(flags.reply_role, responder)))
    lines = (json.dumps(own, ensure_ascii=False) for own in responder.suggestions(filter(None, ahead), index, search))
    print_lines(one_for_each_dialogue(contexts, lines, for_empty="[]"))


def index_replies(responder: Responder, flags: Namespace) -> ReplyIndex:
    """Reads and encodes the command's --replies."""
    if not responder.model.config.contrast_head:
        raise UserError(f"{Location(flags.model)}: {NO_VECTORS}")
    return responder.index(read_reply_set(Location(flags.replies), settings_from(vars(flags), ReadSettings)))
