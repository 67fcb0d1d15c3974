"""Scores a model, or another system's replies, on a prepared split."""

import json
import logging
from argparse import Namespace
from contextlib import suppress

from dbert.checkpoint.card import training_data_of
from dbert.checkpoint.lineage import find_corpora
from dbert.commands.output import print_lines
from dbert.commands.parsers import MOST_PACKS
from dbert.corpus.splits import require_split
from dbert.data.split import Split
from dbert.errors import DamagedError, UserError, require_positive
from dbert.evaluation.baselines import read_replies
from dbert.evaluation.evaluate import EvaluationSet, Predictions, evaluate, seen_in
from dbert.evaluation.table import describe_unchecked, table_lines
from dbert.flags import settings_from
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN

logger = logging.getLogger(__name__)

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
    name = require_split(flags.split) if flags.split else "test" if Split.find(data, "test") else "validation"
    eval_set = EvaluationSet.read(Split.open(data, name), flags.packs)
    samples = eval_set.split.manifest.totals.samples  # in the whole split, whatever --packs is
    replies = read_replies(Location(flags.replies), samples)[: len(eval_set.samples)] if flags.replies else None
    train, given = Split.find(data, "train"), [_comparable_train(url, eval_set.split) for url in flags.trained_on or []]
    predictions, recorded = None, []
    if flags.model:
        responder = Responder.from_pretrained(flags.model, batch=flags.batch)
        predictions = Predictions.compute(responder, eval_set, decoding, flags.candidates)
        recorded = training_data_of(flags.model, responder.model.config)
    checked = {split.manifest.fingerprint: split for split in (train, *given) if split}
    seen = [seen_in(split, eval_set) for split in checked.values()]
    for fingerprint, split in find_corpora(set(recorded) - checked.keys(), near=[data]).items():
        with suppress(DamagedError):  # the command does not name it, so it only goes unchecked
            seen.append(seen_in(split, eval_set))
            checked[fingerprint] = split
    not_checked = [fingerprint for fingerprint in recorded if fingerprint not in checked]
    if given and UNKNOWN in not_checked:  # the user has named what the model does not record
        not_checked.remove(UNKNOWN)
    if not_checked and flags.json:
        logger.warning(describe_unchecked(not_checked))

    scores = {"split": name, "candidates": flags.candidates}
    scores |= evaluate(eval_set, train, seen, predictions, replies)
    scores |= {"checked": [str(split.folder) for split in checked.values()], "not_checked": not_checked}
    print_lines([json.dumps(scores)] if flags.json else "\n".join(table_lines(scores)).split("\n"))


def _comparable_train(url: str, scored: Split) -> Split:
    train = Split.open(Location(url), "train")
    if not train.tokenizer.encodes_like(scored.tokenizer):
        raise UserError(f"{train.folder} has another tokenizer than {scored.folder}; prepare it with that --tokenizer")
    return train
