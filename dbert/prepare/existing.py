"""Finds the splits that a data set already holds, and makes the splits that are added agree with them."""

import hashlib
import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from dbert.corpus.splits import SPLITS
from dbert.data.split import Split
from dbert.errors import DamagedError, UserError
from dbert.packing.pack import Limits
from dbert.prepare.settings import DEFAULT_TOKENIZER
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST
from dbert.tokenizer.pretrained import read_tokenizer
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import Training, train_tokenizer

logger = logging.getLogger(__name__)


class ExistingSplits:
    def __init__(self, out: Location, writing: Collection[str], overwrite: bool) -> None:
        self.splits: dict[str, Split] = {}
        for name in SPLITS:
            try:
                if split := Split.find(out, name):
                    self.splits[name] = split
            except DamagedError:
                # Others are passed over, or two damaged manifests would each block the other's repair.
                if name in writing and not overwrite:
                    raise
                logger.warning("%s is damaged, so the tokenizer and limits in it are ignored", out / name / MANIFEST)
        self._all = list(self.splits.values())
        self._kept = [split for name, split in self.splits.items() if not (overwrite and name in writing)]
        self._refuse_stale_holdout(writing)

    @property
    def roles(self) -> list[str]:
        return [role for split in self._kept for role in split.manifest.role_names]

    def limits(self, asked: dict[str, int]) -> Limits:
        """Returns the existing or default limits, updated by `asked`. They may not differ from a kept split's."""
        usual = self._all[0].manifest.limits if self._all else Limits()
        limits = usual.model_copy(update=asked)
        if self._kept and limits != usual:
            raise UserError(f"{self._kept[0].folder} was made with {usual}, not {limits}; keep those, or change --out")
        return limits

    def tokenizer(self, asked: Tokenizer | None) -> tuple[Tokenizer, Training | None]:
        """Returns the tokenizer to use, and how it was trained. It may not differ from a kept split's."""
        if asked and not self._kept:
            return asked, None
        for split in self._all:
            with suppress(DamagedError):  # each split has a copy
                if asked and not asked.encodes_like(split.tokenizer):
                    raise UserError(
                        f"{self._kept[0].folder} was made with another tokenizer; drop --tokenizer, or change --out"
                    )
                return split.tokenizer, split.manifest.tokenizer_training
        if not asked and self._all and self._all[0].manifest.tokenizer_training:
            raise UserError(
                f"{self._all[0].folder} has lost the tokenizer that was trained for it; restore it, or delete the "
                "splits and prepare them again with --train_tokenizer"
            )
        if not asked:
            logger.info("No --tokenizer was given, so it is %s", DEFAULT_TOKENIZER)
        tokenizer = asked or read_tokenizer(DEFAULT_TOKENIZER)
        if not self._all:
            return tokenizer, None
        for form in (tokenizer, tokenizer.without_symbol_rule()):  # as data sets of version 1 stored it
            if hashlib.sha256(form.definition).hexdigest() == self._all[0].manifest.tokenizer.sha256:
                return form, self._all[0].manifest.tokenizer_training
        raise UserError(
            f"{self._all[0].folder} was made with another tokenizer, whose file is missing or damaged; "
            "name it with --tokenizer, or change --out"
        )

    def trained_tokenizer(self, size: int, sample: Callable[[], list[str]]) -> tuple[Tokenizer, Training | None]:
        """Trains a tokenizer on `sample()`, unless a kept split has one or one is stored for this very text."""
        if self._kept:
            before = self._kept[0].manifest.tokenizer_training
            if not before or before.size != size:
                raise UserError(
                    f"{self._kept[0].folder} was made with another tokenizer; drop --train_tokenizer, or change --out"
                )
            logger.info("Using the tokenizer that is stored in %s, and training none", self._kept[0].folder)
            return self.tokenizer(None)
        training = Training.of(size, texts := sample())
        for split in self._all:
            with suppress(DamagedError):
                if split.manifest.tokenizer_training == training:
                    return split.tokenizer, training
        logger.info(f"Training a vocabulary of {size:,} tokens on {len(texts):,} turns")
        return train_tokenizer(texts, size), training

    def _refuse_stale_holdout(self, writing: Collection[str]) -> None:
        validation = self.splits.get("validation")
        if validation and "validation" not in writing and (drawn_from := validation.manifest.held_out_from) in writing:
            raise UserError(
                f"{validation.folder} was held out from {drawn_from}, and its dialogues could now end up in both; "
                f"add --holdout {validation.manifest.totals.dialogues}, or first replace or delete that split"
            )
