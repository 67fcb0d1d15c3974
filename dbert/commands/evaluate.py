"""Score a model, or another system's replies, on a prepared split."""

import json

from dbert.commands.output import print_lines
from dbert.corpus.splits import split_name
from dbert.data.split import Split
from dbert.errors import UserError, require_positive
from dbert.evaluation.baselines import read_replies
from dbert.evaluation.evaluate import MOST_PACKS, Answers, Exam, evaluate
from dbert.evaluation.table import table_lines
from dbert.flags import Parser, settings_from
from dbert.inference.decoding import Decoding
from dbert.inference.responder import BATCH, Responder
from dbert.storage import Location


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert evaluate", description=__doc__)
    parser.add_argument("model", nargs="?", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--split", metavar="NAME", help="By default test or, if there is none, validation.")
    parser.add_argument("--replies", metavar="FILE", help="A reply for each line of `dbert inspect --contexts`.")
    parser.add_argument("--packs", type=int, default=MOST_PACKS, help="Score the split's first packs alone.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Samples at a time.")
    parser.add_argument("--json", action="store_true", help="Print JSON in place of the table.")
    parser.add_settings(Decoding)
    flags = parser.read_flags(arguments)
    decoding = settings_from(flags, Decoding)
    require_positive(packs=flags.packs, batch=flags.batch)
    if flags.packs > MOST_PACKS:
        raise UserError(f"--packs {flags.packs:,} is above the limit of {MOST_PACKS:,}")
    if not flags.model and not flags.replies:
        parser.error("give a MODEL, --replies FILE, or both")

    data = Location(flags.data)
    name = split_name(flags.split) if flags.split else "test" if Split.find(data, "test") else "validation"
    exam = Exam.read(Split.open(data, name), flags.packs)
    samples = exam.split.manifest.totals.samples  # in the whole split, whatever --packs is
    replies = read_replies(Location(flags.replies), samples)[: len(exam.samples)] if flags.replies else None
    answers = (
        Answers.of(Responder.from_pretrained(flags.model, batch=flags.batch), exam, decoding) if flags.model else None
    )
    scores = {"split": name} | evaluate(exam, Split.find(data, "train"), answers, replies)
    print_lines([json.dumps(scores)] if flags.json else "\n".join(table_lines(scores)).split("\n"))
