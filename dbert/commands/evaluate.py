"""Score a model, or another system's replies, on a prepared split."""

import json
from argparse import Namespace

from dbert.commands.output import print_lines
from dbert.commands.parsers import MOST_PACKS
from dbert.corpus.splits import split_name
from dbert.data.split import Split
from dbert.errors import UserError, require_positive
from dbert.evaluation.baselines import read_replies
from dbert.evaluation.evaluate import Answers, Exam, evaluate
from dbert.evaluation.table import table_lines
from dbert.flags import settings_from
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
from dbert.storage import Location

_MOST_CANDIDATES = 1000


def main(flags: Namespace) -> None:
    decoding = settings_from(vars(flags), Decoding)
    require_positive(packs=flags.packs, batch=flags.batch)
    if flags.packs > MOST_PACKS:
        raise UserError(f"--packs {flags.packs:,} is above the limit of {MOST_PACKS:,}")
    if not flags.model and not flags.replies:
        raise UserError("give a MODEL, --replies FILE, or both; see `dbert evaluate --help`")
    if flags.candidates is not None and not (flags.model and 2 <= flags.candidates <= _MOST_CANDIDATES):
        raise UserError(f"--candidates needs a MODEL, and a number from 2 to {_MOST_CANDIDATES:,}")

    data = Location(flags.data)
    name = split_name(flags.split) if flags.split else "test" if Split.find(data, "test") else "validation"
    exam = Exam.read(Split.open(data, name), flags.packs)
    samples = exam.split.manifest.totals.samples  # in the whole split, whatever --packs is
    replies = read_replies(Location(flags.replies), samples)[: len(exam.samples)] if flags.replies else None
    answers = None
    if flags.model:
        responder = Responder.from_pretrained(flags.model, batch=flags.batch)
        answers = Answers.of(responder, exam, decoding, flags.candidates)
    scores = {"split": name, "candidates": flags.candidates}
    scores |= evaluate(exam, Split.find(data, "train"), answers, replies)
    print_lines([json.dumps(scores)] if flags.json else "\n".join(table_lines(scores)).split("\n"))
