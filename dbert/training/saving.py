"""Decides when a checkpoint is due, and saves it in the background. The protocol is all in `Saver._stages`."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from dbert.checkpoint.catalog import folder_for
from dbert.checkpoint.commit import Committer
from dbert.checkpoint.format import CheckpointManifest, ParameterState, Progress, Score, write_rank_file
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.cluster import slurm
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.flags import Intervals
from dbert.training.zero.state import ZeroState

logger = logging.getLogger(__name__)


class SaveTimer:
    """A save falls due by steps, by minutes or by a new best score, and stays due until it has begun."""

    def __init__(self, intervals: Intervals, step: int, best_perplexity: float) -> None:
        self._intervals, self._best_perplexity = intervals, best_perplexity
        self.reset(step, None)

    def reset(self, step: int, score: Score | None) -> None:
        self._saved_step, self._saved_at = step, time.monotonic()
        self._best_perplexity = min(self._best_perplexity, score.perplexity if score else math.inf)

    def is_due(self, step: int) -> bool:
        """Answers by this rank's own clock, so the caller must make the ranks agree."""
        every, minutes = self._intervals.save_every, (time.monotonic() - self._saved_at) / 60
        return step // every > self._saved_step // every or minutes >= self._intervals.save_minutes

    def is_best(self, score: Score | None) -> bool:
        return score is not None and score.perplexity < self._best_perplexity


class Saver(AbstractContextManager["Saver"]):
    """Keeps one save in flight at a time, and commits it on leaving the context. Every method is a collective."""

    def __init__(
        self,
        committer: Committer,
        state: ZeroState,
        manifest_of: Callable[..., CheckpointManifest],
        upload_curves: Callable[[], None],
        ranks: Ranks,
    ) -> None:
        """`manifest_of` builds a checkpoint's manifest from the fields that differ between checkpoints."""
        self._committer, self._state, self._manifest_of, self._ranks = committer, state, manifest_of, ranks
        self._last_begun: Progress | None = None
        self._has_failed = False
        self._upload_curves = upload_curves
        self._background = ThreadPoolExecutor(1, "save")
        self._stages_left: Iterator[Future[Any]] = iter([])
        self._stage: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        """Says whether this rank's background thread is still at work."""
        return self._stage is not None and not self._stage.done()

    def begin(self, progress: Progress, score: Score | None) -> None:
        """Starts a save. Training waits only for the previous save, the gather and the copy to the host."""
        self.finish()
        self._last_begun, self._stages_left = progress, self._stages(progress, score)
        self.advance()

    def advance(self) -> None:
        """Goes on to the next stage. It waits for nothing if no rank is busy."""
        try:
            self._stage = next(self._stages_left, None)
        except UserError:
            self._has_failed = True
            raise

    def rescue(self, progress: Progress) -> None:
        """Saves a job that must end for another reason, which stays the one that its user is given."""
        if progress != self._last_begun and not self._has_failed:
            try:
                self.begin(progress, None)
                self.finish()
            except UserError as error:
                if self._ranks.is_first:
                    logger.warning("step %d was not saved: %s", progress.step, error)

    def finish(self) -> None:
        while self._stage:
            self.advance()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self._background:
            if error is None or isinstance(error, UserError):  # after any other, the ranks are out of step
                self.finish()

    def _stages(self, progress: Progress, score: Score | None) -> Iterator[Future[Any]]:
        """Uploads each rank's file, then commits. Training goes on at each `yield`, until all ranks are done."""
        folder, counts = folder_for(self._committer.attempt, progress.step), self._state.counts()
        yield (upload := self._background.submit(write_rank_file, folder, self._ranks.index, self._gather_share()))
        with self._ranks.sharing_errors():
            file = upload.result()

        manifest = self._manifest_of(progress=progress, score=score, optimizer=counts, files=self._ranks.gather(file))
        yield (commit := self._background.submit(self._commit, folder, manifest))
        with self._ranks.sharing_errors():
            commit.result()

    def _gather_share(self) -> dict[str, ParameterState]:
        sizes = {name: shape.numel() for name, shape in self._state.shapes.items()}
        share = {}
        for name, owner in _shard_parameters(sizes, self._ranks.count).items():
            state = {part: self._state.gather(name, part) for part in self._state.parts(name)}
            if owner == self._ranks.index:
                share[name] = {part: tensor.cpu() for part, tensor in state.items()}
        return share

    def _commit(self, folder: Location, manifest: CheckpointManifest) -> None:
        if self._ranks.is_first:
            self._upload_curves()  # so that they reach as far as any checkpoint
            self._committer.commit(folder, manifest)
            slurm.ask_for_requeue(True)
            logger.info("step %d: saved %s", manifest.progress.step, folder)
            self._committer.prune()


def _shard_parameters(sizes: Mapping[str, int], ranks: int) -> dict[str, int]:
    """Returns the rank that saves each parameter. The largest go first, each to the rank that holds least."""
    loads, owners = [0] * ranks, {}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    return owners
