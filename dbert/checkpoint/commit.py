"""Commits a checkpoint, and prunes old ones. The manifest is written last and deleted first."""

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
    damaged: frozenset[Location] = frozenset()  # found on resuming; pruning must not keep these in place of sound ones

    def commit(self, folder: Location, manifest: CheckpointManifest) -> None:
        """Publishes the tokenizer and then the manifest. Every rank's file must already be in the folder."""
        (folder / manifest.tokenizer.name).publish(self.tokenizer.definition)
        self.attempt.check_not_superseded()
        manifest.publish(folder)

    def prune(self) -> None:
        """Deletes all but the newest `keep` checkpoints and the best, and what earlier attempts left unfinished."""
        try:
            surplus = self._folders_to_prune(Catalog.read(self.attempt.run))
            self.attempt.check_not_superseded()
            for folder in surplus:
                (folder / MANIFEST).delete()
                folder.delete_folder()
        except UserError as error:  # a failure to free space must not end the run
            logger.warning("old checkpoints were not cleared: %s", error)

    def _folders_to_prune(self, catalog: Catalog) -> list[Location]:
        sound = [checkpoint for checkpoint in catalog.checkpoints if checkpoint.folder not in self.damaged]
        kept = {checkpoint.folder for checkpoint in sound[: max(self.keep, _FEWEST_KEPT)] + best_first(sound)[:1]}
        abandoned = [folder for folder, attempt in catalog.unfinished.items() if attempt < self.attempt.number]
        committed = [*(checkpoint.folder for checkpoint in catalog.checkpoints), *catalog.unreadable]
        return [folder for folder in committed if folder not in kept] + abandoned
