"""Dialogues to a published data set. Nothing is written until all input has been read and accepted."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, tee
from operator import itemgetter
from typing import Any

from pydantic import ValidationError
from tqdm import tqdm

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.splits import split_name
from dbert.errors import UserError, one_line
from dbert.packing.pack import Limits
from dbert.prepare.draft import Draft
from dbert.prepare.encoder import Encoder, PackedChunk
from dbert.prepare.holdout import draw_holdout
from dbert.prepare.overlap import dialogue_hashes
from dbert.prepare.report import Report
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.shuffle import Shuffle, chunks_of, dialogues_in
from dbert.prepare.stored import Stored
from dbert.prepare.tokenised import Spool, Tokenised
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST
from dbert.storage.scratch import reporting_a_full_disk
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import SMALLEST_VOCABULARY, sample_of

logger = logging.getLogger(__name__)


def prepare(
    dialogues: Iterable[Dialogue], out: Location, tokenizer: Tokenizer | None, settings: PrepareSettings
) -> Report:
    _check(settings, tokenizer)
    out.children()  # a wrong URL or key should show before the corpus is read
    report = Report()
    with reporting_a_full_disk(), ExitStack() as stack:
        wanted = _progress(_of_asked_split(dialogues, settings, report.dropped), "reading")
        shuffle = stack.enter_context(closing(Shuffle(wanted, settings.default_split, settings.dedupe)))
        report.count_repeats(shuffle.repeats, settings.dedupe)
        stored = Stored(out, _names_of_splits(shuffle, settings), settings.overwrite)
        limits = stored.limits(settings.asked_limits)
        tokenizer, training = (
            stored.trained_tokenizer(settings.train_tokenizer, lambda: _sample_of_text(shuffle))
            if settings.train_tokenizer
            else stored.tokenizer(tokenizer)
        )
        encoder, workers = Encoder(tokenizer, limits), settings.workers or len(os.sched_getaffinity(0))

        drafts = {}
        for name, parts in _encoded(shuffle, encoder, settings, workers, report):
            drafts[name] = stack.enter_context(Draft(parts, encoder, training))
        if settings.holdout:
            drafts["validation"].mark_held_out(settings.default_split, drafts[settings.default_split])
        _publish(drafts, out, stored, settings.overwrite)
        report.describe(drafts, stored.splits)
    return report


def _check(settings: PrepareSettings, tokenizer: Tokenizer | None) -> None:
    if settings.train_tokenizer is not None and settings.train_tokenizer < SMALLEST_VOCABULARY:
        raise UserError(f"--train_tokenizer needs a size of {SMALLEST_VOCABULARY} or more, such as 8192")
    try:
        Limits(**settings.asked_limits)
    except ValidationError as error:
        raise UserError(f"--{one_line(error)}") from error
    if tokenizer and settings.train_tokenizer:
        raise UserError("give --tokenizer or --train_tokenizer, not both")


def _of_asked_split(
    dialogues: Iterable[Dialogue], settings: PrepareSettings, dropped: Counter[str]
) -> Iterator[Dialogue]:
    asked = split_name(settings.split) if settings.split else None
    for dialogue in dialogues:
        if asked and dialogue.split not in (None, asked):
            dropped[f"dialogues of the input's own {dialogue.split} split"] += 1
        else:
            yield dialogue


def _names_of_splits(shuffle: Shuffle, settings: PrepareSettings) -> list[str]:
    sizes, name = shuffle.sizes, settings.default_split
    if not sizes:
        raise UserError(f"the input has splits of its own, and {name} is not among them; drop --split")
    if not settings.holdout:
        return list(sizes)
    if "validation" in sizes:
        raise UserError("the input has a validation split of its own; drop --holdout, or add --split train")
    if settings.holdout >= sizes.get(name, 0):
        raise UserError(f"--holdout {settings.holdout} would take all {sizes.get(name, 0):,} dialogues; hold out fewer")
    return ["validation", *sizes]


def _encoded(
    shuffle: Shuffle, encoder: Encoder, settings: PrepareSettings, workers: int, report: Report
) -> Iterator[tuple[str, Iterator[PackedChunk]]]:
    """Each split's parts, which are to be used up before the next split is asked for."""

    def packed(name: str, parts: Iterable[Tokenised]) -> Iterator[PackedChunk]:
        for part in _progress(parts, f"packing {name}", unit=" chunks"):
            report.tally_replies(name, part.chunk)
            yield encoder.pack(part, keeps_text=name != "train")

    for name, size in shuffle.sizes.items():
        if settings.holdout and name == settings.default_split:
            with Spool() as spool:
                members, again = tee(_progress(shuffle.with_families(name), f"tokenising {name}", size))
                parts = map(spool.add, encoder.map(Encoder.tokenise, chunks_of(map(itemgetter(0), members)), workers))
                hashes = chain.from_iterable(dialogue_hashes(part.turns).tolist() for part in parts)
                held = draw_holdout(hashes, settings.holdout, map(itemgetter(1), again), shuffle.kin(name))
                yield name, packed(name, spool.side(held, is_held=False))
                yield "validation", packed("validation", spool.side(held, is_held=True))
        else:
            chunks = chunks_of(_progress(shuffle.of(name), f"tokenising {name}", size))
            encode = partial(Encoder.encode, keeps_text=name != "train")
            yield name, encoder.map(encode, map(partial(report.tally_replies, name), chunks), workers)


def _sample_of_text(shuffle: Shuffle) -> list[str]:
    chunks = chunks_of(shuffle.of(next(iter(shuffle.sizes))))  # train, if there is one
    return sample_of(text for chunk in chunks for dialogue in dialogues_in(chunk) for text in dialogue.turns)


def _publish(drafts: dict[str, Draft], out: Location, stored: Stored, overwrite: bool) -> None:
    """All files, and then the manifests. Only then do the old files go."""
    old = {name: split.manifest for name, split in stored.splits.items() if name in drafts}
    unchanged = {name for name in old if drafts[name].has_the_dialogues_of(old[name])}
    for name in drafts:
        if name in old and name not in unchanged and not overwrite:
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
    _replace_manifests({name: draft for name, draft in drafts.items() if draft.manifest != old.get(name)}, out)
    for name, draft in (drafts if overwrite else new).items():
        draft.clear_older_files(out / name)


def _replace_manifests(drafts: dict[str, Draft], out: Location) -> None:
    """No old split is ever used beside a new one. Train goes first and comes last, so no run starts on a part."""
    names = sorted(drafts, key=["validation", "test", "train"].index)
    for name in reversed(names[1:]):
        if name != drafts[names[0]].manifest.held_out_from:  # a holdout is refused beside any but its own source
            (out / name / MANIFEST).delete()
    for name in names:
        drafts[name].manifest.publish(out / name)


def _progress(items: Iterable[Any], doing: str, total: int | None = None, unit: str = " dialogues") -> Iterable[Any]:
    return tqdm(items, desc=doing, total=total, unit=unit, leave=False, disable=None, delay=1)
