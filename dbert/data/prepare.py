"""Dialogues to a published data set. Nothing is written until all input has been read and accepted."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile

from pydantic import ValidationError
from tqdm import tqdm

from dbert.corpus.layouts import Dialogue
from dbert.data.draft import Draft
from dbert.data.pack import Limits
from dbert.data.shuffle import shuffled
from dbert.data.split import SPLITS, Split, split_name
from dbert.data.tokenizer import Tokenizer
from dbert.errors import DamagedError, UserError, one_line
from dbert.manifest import MANIFEST
from dbert.storage import Location

logger = logging.getLogger(__name__)

DEFAULT_TOKENIZER = "bert-base-uncased"
_WORRYING_UNKNOWN_SHARE = 0.05


@dataclass(frozen=True)
class PrepareSettings:
    """What to make of the dialogues.

    Args:
        split: train, validation (also val, valid or dev) or test.
        holdout: Dialogues to move to the validation split.
        max_turn_tokens: Where a turn is cut, counting [CLS] and [SEP]. By default the data set's own, or 30.
        context_turns: Turns that a reply sees before it. By default the data set's own, or 7.
        overwrite: Replace a split that holds other dialogues.
    """

    split: str = "train"
    holdout: int = 0
    max_turn_tokens: int | None = None
    context_turns: int | None = None
    overwrite: bool = False

    @property
    def splits(self) -> list[str]:
        """In the order in which they take their dialogues."""
        name = split_name(self.split)
        if self.holdout < 0:
            raise UserError(f"--holdout {self.holdout} is not a number of dialogues")
        if self.holdout and name == "validation":
            raise UserError(
                "--holdout moves dialogues to the validation split, so it cannot go with --split validation"
            )
        return ["validation", name] if self.holdout else [name]


def prepare(
    dialogues: Iterable[Dialogue], out: Location, tokenizer: Tokenizer | None, settings: PrepareSettings
) -> None:
    names = settings.splits
    stored = _readable_splits(out, needed=[] if settings.overwrite else names)
    _keep_holdout_apart(stored.get("validation"), names)
    staying = [split for name, split in stored.items() if not (settings.overwrite and name in names)]
    tokenizer = _choose_tokenizer(tokenizer, list(stored.values()), staying)
    limits = _choose_limits(settings, list(stored.values()), staying)

    with _reporting_a_full_disk(), ExitStack() as stack:
        count, remaining = stack.enter_context(shuffled(_with_progress(dialogues, "reading")))
        if settings.holdout >= count:
            raise UserError(f"--holdout {settings.holdout} would take all {count:,} dialogues; hold out fewer")
        sizes = [settings.holdout, count - settings.holdout] if settings.holdout else [count]
        drafts = [
            Draft(
                name,
                _with_progress(islice(remaining, size), f"tokenising {name}", size),
                tokenizer,
                limits,
                scratch=stack.enter_context(TemporaryFile()),
                held_out_from=names[-1] if name != names[-1] else None,
            )
            for name, size in zip(names, sizes, strict=True)
        ]
        for draft in drafts:
            if (old := stored.get(draft.name)) and old.manifest != draft.manifest and not settings.overwrite:
                raise UserError(f"{old.folder} already holds other dialogues; choose another --out, or --overwrite")
        for draft in drafts:
            _publish(draft, out / draft.name, stored.get(draft.name), settings.overwrite)
            _report(draft)


def _readable_splits(out: Location, needed: list[str]) -> dict[str, Split]:
    """Passes over other damaged manifests, or two of them would each block the other's repair."""
    splits = {}
    for name in SPLITS:
        try:
            if split := Split.find(out, name):
                splits[name] = split
        except DamagedError:
            if name in needed:
                raise
            logger.warning("%s is damaged, so the tokenizer and limits in it are ignored", out / name / MANIFEST)
    return splits


def _keep_holdout_apart(validation: Split | None, names: list[str]) -> None:
    if validation and names == [validation.manifest.held_out_from]:
        raise UserError(
            f"{validation.folder} was held out from {names[0]}, and its dialogues could now end up in both; "
            f"add --holdout {validation.manifest.totals.dialogues}, or first replace or delete that split"
        )


def _choose_tokenizer(asked: Tokenizer | None, stored: list[Split], staying: list[Split]) -> Tokenizer:
    if asked and not staying:
        return asked
    for split in stored:
        with suppress(DamagedError):  # each split has a copy
            if asked and not asked.encodes_like(split.tokenizer):
                raise UserError(
                    f"{staying[0].folder} was made with another tokenizer; drop --tokenizer, or change --out"
                )
            return split.tokenizer
    if not asked:
        logger.info("No --tokenizer was given, so it is %s", DEFAULT_TOKENIZER)
    tokenizer = asked or Tokenizer.from_pretrained(DEFAULT_TOKENIZER)
    if stored and hashlib.sha256(tokenizer.definition).hexdigest() != stored[0].manifest.tokenizer.sha256:
        raise UserError(
            f"{stored[0].folder} was made with another tokenizer, whose file is missing or damaged; "
            "name it with --tokenizer, or change --out"
        )
    return tokenizer


def _choose_limits(settings: PrepareSettings, stored: list[Split], staying: list[Split]) -> Limits:
    usual = stored[0].manifest.limits if stored else Limits()
    asked = {name: value for name in Limits.model_fields if (value := getattr(settings, name)) is not None}
    try:
        limits = Limits(**usual.model_dump() | asked)
    except ValidationError as error:
        raise UserError(f"--{one_line(error)}") from error
    if staying and limits != usual:
        raise UserError(f"{staying[0].folder} was made with {usual}, not {limits}; keep those, or change --out")
    return limits


@contextmanager
def _reporting_a_full_disk() -> Iterator[None]:
    """Sources and `--out` report their own errors, which leaves the temporary files."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise UserError(
            f"cannot write temporary files: {one_line(error)}; "
            "set $TMPDIR to a folder with room for the text and the shards together"
        ) from error


def _publish(draft: Draft, folder: Location, old: Split | None, overwrite: bool) -> None:
    if old and not overwrite:
        if draft.is_whole_in(folder):
            logger.info("%s already holds these dialogues", folder)
            return
        logger.warning("%s has missing or damaged files, so it is written again", folder)
    draft.publish(folder)
    if overwrite:
        draft.clear_older_files(folder)


def _report(draft: Draft) -> None:
    totals = ", ".join(f"{count:,} {name}" for name, count in draft.manifest.totals)
    logger.info(
        f"{draft.name}: {totals}; {draft.cut_share:.1%} of turns cut, {draft.unknown_share:.1%} of tokens unknown"
    )
    if draft.unknown_share > _WORRYING_UNKNOWN_SHARE:
        logger.warning(f"{draft.unknown_share:.0%} of the tokens are [UNK]: does --tokenizer suit this language?")


def _with_progress(dialogues: Iterable[Dialogue], doing: str, total: int | None = None) -> Iterable[Dialogue]:
    return tqdm(dialogues, desc=doing, total=total, unit=" dialogues", leave=False, disable=None, delay=1)
