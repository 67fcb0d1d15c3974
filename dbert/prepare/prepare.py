"""Turns dialogues into a published data set. No split changes until all input has been read and accepted.

read -> merge windows -> shuffle -> clean -> tokenise -> hold out -> pack -> publish

Each stage runs as tasks, whose number changes no byte.
"""

import hashlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError, one_line
from dbert.messages.speech import listed_roles
from dbert.packing.pack import Limits
from dbert.prepare.cleaning.clean import clean
from dbert.prepare.cleaning.decontamination import Decontaminator, excluded_dialogues
from dbert.prepare.cleaning.filters import Filters
from dbert.prepare.cleaning.matching import build_index
from dbert.prepare.draft import Draft, draft_split
from dbert.prepare.encoder import ChunkEncoder
from dbert.prepare.executors.choice import started_executor
from dbert.prepare.existing import ExistingSplits
from dbert.prepare.holdout import hold_out
from dbert.prepare.publishing import publish
from dbert.prepare.reading import DialogueSource, Sources, read
from dbert.prepare.report import Report
from dbert.prepare.scratch import scratch_folder
from dbert.prepare.serialized import chunks_of, dialogues_in
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.shuffle import Buckets, shuffle
from dbert.prepare.speakers import SpeakerCoder
from dbert.prepare.tables import Concatenation, Rows, write_table
from dbert.prepare.tasks import Tasks
from dbert.prepare.windows.stage import merge_windows
from dbert.storage import Location
from dbert.storage.lease import leased
from dbert.storage.scratch import reporting_a_full_disk
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import SMALLEST_VOCABULARY, sample_of


def prepare(
    source: DialogueSource,
    out: Location,
    tokenizer: Tokenizer | None,
    settings: PrepareSettings,
    inherited_roles: Iterable[str] = (),
) -> Report:
    """Writes the source's dialogues to the data set at `out`, resuming from any tasks that a stopped run kept.

    `inherited_roles` are those of the model or the data set that the tokenizer comes from.
    """
    _check_settings(settings, tokenizer)
    out.children()  # a wrong URL or key should show before the corpus is read
    report, split = Report(listed_roles=listed_roles(settings.roles)), settings.default_split
    filters, excluded = Filters.from_settings(settings.cleaning, split), _exclusion_index(source, out, settings)
    with (
        leased(out) as out,  # all splits, since each must agree with the tokenizer and the holdout of the others
        reporting_a_full_disk(),
        scratch_folder(out, settings, _resume_key(settings, filters, excluded)) as scratch,
        started_executor(settings.executor, scratch) as executor,
    ):
        all_workers = Tasks(scratch / "tasks", executor, settings.task_bytes)
        blocks = read(source, settings, all_workers, report)
        all_tasks = all_workers.for_corpus_of(sum(blocks.sizes))
        tasks = all_tasks.keyed("dialogues", blocks.checksum)
        blocks = merge_windows(blocks, bool(settings.holdout or settings.cleaning.exclude), tasks, report)
        buckets = shuffle(blocks, filters, tasks, report)
        decontaminator = None if excluded is None else Decontaminator.create(excluded, scratch)
        buckets = clean(buckets, decontaminator, settings, tasks, report)
        existing = ExistingSplits(out, _splits_to_write(buckets, settings, report), settings.overwrite)
        limits = existing.limits(settings.asked_limits)
        if size := settings.train_tokenizer:
            tokenizer, training = existing.trained_tokenizer(size, partial(_sample_of_text, buckets))
        else:
            tokenizer, training = existing.tokenizer(tokenizer)
        speakers = SpeakerCoder.of(report.listed_roles, [*inherited_roles, *existing.roles])
        encoder = ChunkEncoder.create(tokenizer, training, limits, speakers, scratch)
        drafts = _draft_splits(buckets, encoder, settings, tasks.keyed("tokens", encoder.name), report)
        publish(drafts, out, existing, settings.overwrite, tasks)
        report.add_splits(drafts, existing.splits, all_workers)
        all_tasks.clear()
    return report


def _check_settings(settings: PrepareSettings, tokenizer: Tokenizer | None) -> None:
    if settings.train_tokenizer is not None and settings.train_tokenizer < SMALLEST_VOCABULARY:
        raise UserError(f"--train_tokenizer needs a size of {SMALLEST_VOCABULARY} or more, such as 8192")
    try:
        Limits(**settings.asked_limits)
    except ValidationError as error:
        raise UserError(f"--{one_line(error)}") from error
    if tokenizer and settings.train_tokenizer:
        raise UserError("give --tokenizer or --train_tokenizer, not both")


def _exclusion_index(source: DialogueSource, out: Location, settings: PrepareSettings) -> np.ndarray | None:
    """Returns the index of the dialogues that `--exclude` names, or None without that flag."""
    if not settings.cleaning.exclude:
        return None
    written = [out / name for name in (settings.default_split, *["validation"] * bool(settings.holdout))]
    reading = source.settings if isinstance(source, Sources) else ReadSettings()
    return build_index(excluded_dialogues(settings.cleaning.exclude, reading, written))


def _resume_key(settings: PrepareSettings, filters: Filters, excluded: np.ndarray | None) -> str:
    """Describes what decides the tasks' results, apart from the input and the tokenizer, which key their own stages."""
    index = None if excluded is None else hashlib.sha256(excluded.data).hexdigest()
    return repr((settings.split, settings.holdout, settings.task_bytes, settings.cleaning, filters, index))


def _splits_to_write(buckets: Buckets, settings: PrepareSettings, report: Report) -> list[str]:
    """Returns the names of the splits to write. It refuses an empty split, and a holdout that cannot be drawn."""
    sizes, name = {name: len(buckets.rows_of(name)) for name in dict.fromkeys(buckets.splits)}, settings.default_split
    if not sizes:
        raise UserError(f"the input has splits of its own, and {name} is not among them; drop --split")
    if emptied := [name for name, size in sizes.items() if not size]:
        dropped = ", ".join(f"{count:,} {what}" for what, count in report.dropped.items() if count)
        raise UserError(f"no dialogue is left for {emptied[0]}, after dropping {dropped}")
    if not settings.holdout:
        return list(sizes)
    if "validation" in sizes:
        raise UserError("the input has a validation split of its own; drop --holdout, or add --split train")
    if settings.holdout >= sizes.get(name, 0):
        raise UserError(f"--holdout {settings.holdout} would take all {sizes.get(name, 0):,} dialogues; hold out fewer")
    return ["validation", *sizes]


def _sample_of_text(buckets: Buckets) -> list[str]:
    tables = buckets.rows_of(buckets.splits[0]).tables()  # train, if there is one
    return sample_of(text for table in tables for dialogue in dialogues_in(table) for text in dialogue.turns)


def _draft_splits(
    buckets: Buckets, encoder: ChunkEncoder, settings: PrepareSettings, tasks: Tasks, report: Report
) -> dict[str, Draft]:
    """Tokenises each split, draws the holdout, and packs them all."""
    splits = {name: _tokenise_split(name, buckets, encoder, tasks) for name in dict.fromkeys(buckets.splits)}
    source = settings.default_split
    if settings.holdout:
        splits[source], splits["validation"] = hold_out(splits[source], buckets.groups, settings.holdout, tasks)
    drafts = {}
    for name, dialogues in splits.items():
        report.count_replies(name, dialogues)
        drafts[name] = draft_split(name, dialogues, encoder, tasks)
    if settings.holdout:
        drafts["validation"] = drafts["validation"].as_holdout(source, drafts[source])
    return drafts


def _tokenise_split(split: str, buckets: Buckets, encoder: ChunkEncoder, tasks: Tasks) -> Concatenation:
    dialogues = buckets.rows_of(split)
    items = dialogues.cut_evenly(min(len(dialogues), tasks.count_for(buckets.size_of(split))))
    stage = tasks.run(f"tokenising {split}", partial(_tokenise_task, encoder), items)
    return Concatenation(Rows(folder / "tokens.arrow", 0, rows) for folder, rows in stage)


def _tokenise_task(encoder: ChunkEncoder, dialogues: Concatenation, folder: Path) -> int:
    write_table(folder / "tokens.arrow", map(encoder.tokenise, chunks_of(dialogues.read())))
    return len(dialogues)
