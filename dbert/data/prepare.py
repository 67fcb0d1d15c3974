"""Dialogues to a published data set. Nothing is written until all input has been read and accepted."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile

from pydantic import ValidationError
from tqdm import tqdm

from dbert.corpus.layouts import Dialogue
from dbert.data.draft import Draft
from dbert.data.pack import Limits
from dbert.data.shuffle import shuffled
from dbert.data.split import Split, find_splits, split_name
from dbert.data.tokenizer import Tokenizer
from dbert.errors import UserError, one_line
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
    stored = find_splits(out)
    staying = [split for name, split in stored.items() if not (settings.overwrite and name in names)]
    tokenizer = _choose_tokenizer(tokenizer, list(stored.values()), staying)
    limits = _choose_limits(settings, list(stored.values()), staying)

    with ExitStack() as stack:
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
            )
            for name, size in zip(names, sizes, strict=True)
        ]
        for draft in drafts:
            if (old := stored.get(draft.name)) and old.manifest != draft.manifest and not settings.overwrite:
                raise UserError(f"{old.folder} already holds other dialogues; choose another --out, or --overwrite")
        for draft in drafts:
            _publish(draft, out / draft.name, stored.get(draft.name), settings.overwrite)
            _report(draft)


def _choose_tokenizer(asked: Tokenizer | None, stored: list[Split], staying: list[Split]) -> Tokenizer:
    if asked is None:
        if stored:
            return stored[0].tokenizer
        logger.info("No --tokenizer was given, so it is %s", DEFAULT_TOKENIZER)
        return Tokenizer.from_pretrained(DEFAULT_TOKENIZER)
    if not staying:
        return asked
    if not asked.encodes_like(staying[0].tokenizer):
        raise UserError(f"{staying[0].folder} was made with another tokenizer; drop --tokenizer, or change --out")
    return staying[0].tokenizer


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


def _publish(draft: Draft, folder: Location, old: Split | None, overwrite: bool) -> None:
    if old and not overwrite:
        logger.info("%s already holds these dialogues", folder)
        return
    draft.publish(folder)
    if old:
        for name in old.manifest.file_names - draft.manifest.file_names:
            (folder / name).delete()


def _report(draft: Draft) -> None:
    totals = ", ".join(f"{count:,} {name}" for name, count in draft.manifest.totals)
    logger.info(
        f"{draft.name}: {totals}; {draft.cut_share:.1%} of turns cut, {draft.unknown_share:.1%} of tokens unknown"
    )
    if draft.unknown_share > _WORRYING_UNKNOWN_SHARE:
        logger.warning(f"{draft.unknown_share:.0%} of the tokens are [UNK]: does --tokenizer suit this language?")


def _with_progress(dialogues: Iterable[Dialogue], doing: str, total: int | None = None) -> Iterable[Dialogue]:
    return tqdm(dialogues, desc=doing, total=total, unit=" dialogues", leave=False, disable=None, delay=1)
