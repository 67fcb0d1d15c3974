"""Makes a checkpoint exist, and old ones cease to. The manifest is written last and deleted first."""

import logging
from dataclasses import dataclass

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.catalog import Catalog, best_first
from dbert.checkpoint.format import CheckpointManifest
from dbert.errors import UserError
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_FEWEST_KEPT = 2  # so that there is one to fall back on


@dataclass(frozen=True)
class Committer:
    attempt: Attempt
    tokenizer: Tokenizer
    keep: int
    damaged: frozenset[Location] = frozenset()  # found so at the start; they must not be kept in place of sound ones

    def commit(self, folder: Location, manifest: CheckpointManifest) -> None:
        """Every rank's file must be in the folder."""
        (folder / manifest.tokenizer.name).publish(self.tokenizer.definition)
        self.attempt.check_not_superseded()
        manifest.publish(folder)

    def prune(self) -> None:
        try:
            surplus = self._surplus(Catalog.read(self.attempt.run))
            self.attempt.check_not_superseded()
            for folder in surplus:
                (folder / MANIFEST).delete()
                folder.delete_folder()
        except UserError as error:  # space is not worth a run
            logger.warning("old checkpoints were not cleared: %s", error)

    def _surplus(self, catalog: Catalog) -> list[Location]:
        sound = [checkpoint for checkpoint in catalog.checkpoints if checkpoint.folder not in self.damaged]
        kept = {checkpoint.folder for checkpoint in sound[: max(self.keep, _FEWEST_KEPT)] + best_first(sound)[:1]}
        abandoned = [folder for folder, attempt in catalog.unfinished.items() if attempt < self.attempt.number]
        committed = [*(checkpoint.folder for checkpoint in catalog.checkpoints), *catalog.unreadable]
        return [folder for folder in committed if folder not in kept] + abandoned
