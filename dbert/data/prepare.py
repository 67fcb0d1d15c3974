"""Dialogues to a published data set. Nothing is written until all input has been read and accepted."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic import ValidationError
from tqdm import tqdm

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.splits import split_name
from dbert.data.draft import Draft
from dbert.data.encoding import Encoder
from dbert.data.pack import Limits
from dbert.data.report import Report, tally_replies
from dbert.data.shuffle import Shuffle, chunks_of, dialogues_in
from dbert.data.stored import Stored
from dbert.data.tokenizer import Tokenizer
from dbert.data.vocabulary import SMALLEST_VOCABULARY, sample_of
from dbert.errors import UserError, one_line, require_positive
from dbert.scratch import reporting_a_full_disk
from dbert.storage import Location

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrepareSettings:
    """What to make of the dialogues.

    Args:
        split: train (the default), validation (also val, valid or dev) or test. Of a file with splits of its own,
            only this one is taken.
        holdout: Dialogues to move to the validation split.
        dedupe: Drop dialogues that repeat an earlier one of their split.
        train_tokenizer: Build a WordPiece vocabulary of this size from the corpus, in place of --tokenizer.
        max_turn_tokens: Where a turn is cut, counting [CLS] and [SEP]. By default the model's, the data set's, or 30.
        context_turns: Turns that a reply sees before it. By default the model's, the data set's, or 7.
        workers: Processes that tokenise. By default, one for each core.
        overwrite: Replace a split that holds other dialogues.
    """

    split: str | None = None
    holdout: int = 0
    dedupe: bool = False
    train_tokenizer: int | None = None
    max_turn_tokens: int | None = None
    context_turns: int | None = None
    workers: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_positive(workers=self.workers)
        if self.holdout < 0:
            raise UserError(f"--holdout {self.holdout} is not a number of dialogues")
        if self.default_split == "validation" and self.holdout:
            raise UserError("--holdout moves dialogues to validation, so it cannot go with --split validation")
        if self.train_tokenizer is not None and self.train_tokenizer < SMALLEST_VOCABULARY:
            raise UserError(f"--train_tokenizer needs a size of {SMALLEST_VOCABULARY} or more, such as 8192")
        try:
            Limits(**self.asked_limits)
        except ValidationError as error:
            raise UserError(f"--{one_line(error)}") from error

    @property
    def default_split(self) -> str:
        return split_name(self.split or "train")

    @property
    def asked_limits(self) -> dict[str, int]:
        return {name: value for name in Limits.model_fields if (value := getattr(self, name)) is not None}


def prepare(
    dialogues: Iterable[Dialogue], out: Location, tokenizer: Tokenizer | None, settings: PrepareSettings
) -> Report:
    if tokenizer and settings.train_tokenizer:
        raise UserError("give --tokenizer or --train_tokenizer, not both")
    out.children()  # a wrong URL or key should show before the corpus is read
    report = Report()
    with reporting_a_full_disk(), ExitStack() as stack:
        wanted = _progress(_of_asked_split(dialogues, settings, report.dropped), "reading")
        shuffle = stack.enter_context(closing(Shuffle(wanted, settings.default_split, settings.dedupe)))
        report.count_repeats(shuffle.repeats, settings.dedupe)
        sizes = _sizes_of_splits(shuffle, settings)
        stored = Stored(out, sizes, settings.overwrite)
        limits = stored.limits(settings.asked_limits)
        tokenizer, training = (
            stored.trained_tokenizer(settings.train_tokenizer, lambda: _sample_of_text(shuffle))
            if settings.train_tokenizer
            else stored.tokenizer(tokenizer)
        )
        encoder, workers = Encoder(tokenizer, limits), settings.workers or len(os.sched_getaffinity(0))

        drafts = {}
        orders = {name: shuffle.of(name) for name in shuffle.sizes}
        for name, size in sizes.items():
            held_out_from = settings.default_split if settings.holdout and name == "validation" else None
            own = _progress(islice(orders[held_out_from or name], size), f"tokenising {name}", size)
            chunks = tally_replies(chunks_of(own), report.replies.setdefault(name, Counter()))
            parts = encoder.encode_all(chunks, keeps_text=name != "train", workers=workers)
            drafts[name] = stack.enter_context(Draft(parts, encoder, held_out_from, training))
        _publish(drafts, out, stored, settings.overwrite)
        report.describe(drafts, stored.splits)
    return report


def _of_asked_split(
    dialogues: Iterable[Dialogue], settings: PrepareSettings, dropped: Counter[str]
) -> Iterator[Dialogue]:
    asked = split_name(settings.split) if settings.split else None
    for dialogue in dialogues:
        if asked and dialogue.split not in (None, asked):
            dropped[f"dialogues of the input's own {dialogue.split} split"] += 1
        else:
            yield dialogue


def _sizes_of_splits(shuffle: Shuffle, settings: PrepareSettings) -> dict[str, int]:
    """In the order in which they take their dialogues."""
    sizes, name = shuffle.sizes, settings.default_split
    if not sizes:
        raise UserError(f"the input has splits of its own, and {name} is not among them; drop --split")
    if not settings.holdout:
        return sizes
    if "validation" in sizes:
        raise UserError("the input has a validation split of its own; drop --holdout, or add --split train")
    if settings.holdout >= sizes.get(name, 0):
        raise UserError(f"--holdout {settings.holdout} would take all {sizes.get(name, 0):,} dialogues; hold out fewer")
    return {"validation": settings.holdout} | sizes | {name: sizes[name] - settings.holdout}


def _sample_of_text(shuffle: Shuffle) -> list[str]:
    chunks = chunks_of(shuffle.of(next(iter(shuffle.sizes))))  # train, if there is one
    return sample_of(text for chunk in chunks for dialogue in dialogues_in(chunk) for text in dialogue.turns)


def _publish(drafts: dict[str, Draft], out: Location, stored: Stored, overwrite: bool) -> None:
    """All files, and then all manifests in quick succession. Only then does anything old go."""
    unchanged = {
        name for name, old in stored.splits.items() if name in drafts and old.manifest == drafts[name].manifest
    }
    for name in drafts:
        if name in stored.splits and name not in unchanged and not overwrite:
            raise UserError(f"{out / name} already holds other dialogues; choose another --out, or --overwrite")
    new = {}
    for name, draft in drafts.items():
        if name in unchanged and draft.is_whole_in(out / name):
            logger.info("%s already holds these dialogues", out / name)
            continue
        if name in unchanged:
            logger.warning("%s has missing or damaged files, so it is written again", out / name)
        new[name] = draft
        for file, content in _progress(draft.files(), f"writing {name}", len(draft.manifest.file_names), " files"):
            (out / name / file).publish(content)
    for name, draft in new.items():
        draft.manifest.publish(out / name)
    for name, draft in (drafts if overwrite else new).items():
        draft.clear_older_files(out / name)


def _progress(items: Iterable[Any], doing: str, total: int | None = None, unit: str = " dialogues") -> Iterable[Any]:
    return tqdm(items, desc=doing, total=total, unit=unit, leave=False, disable=None, delay=1)
