"""Write the next turn of each dialogue in some files: a line each, in order."""

from itertools import tee

from dbert.arguments import Parser, settings_from
from dbert.commands.output import print_lines
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.inference.decoding import Decoding
from dbert.inference.responder import BATCH, Responder
from dbert.storage import Location


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert generate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Dialogues at a time.")
    parser.add_settings(Decoding)
    parser.add_settings(ReadSettings, without=("reply_role", "validation_ids", "test_ids"))
    flags = parser.read_flags(arguments)
    decoding = settings_from(flags, Decoding)

    corpus = Corpus(
        [Location(source) for source in flags.sources], settings_from(flags, ReadSettings), as_contexts=True
    )
    contexts, ahead = tee(dialogue.turns for dialogue in corpus.dialogues())
    replies = Responder.from_pretrained(flags.model, batch=flags.batch).replies(filter(None, ahead), decoding)
    print_lines(next(replies) if turns else "" for turns in contexts)  # an empty dialogue keeps its line
