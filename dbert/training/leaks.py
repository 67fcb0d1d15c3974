"""Finds the validation samples that the model is trained on through another corpus, so that scores can leave them out.

The other corpora are those of the mix, of a branch's ancestors and of `--init`. A corpus's own train split is not among
them: an official validation split may overlap it, and is scored whole so that its figures compare with published ones.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from dbert.checkpoint import lineage
from dbert.data.mixture import corpus_name
from dbert.data.order import part_of
from dbert.data.split import Split
from dbert.errors import DamagedError, UserError
from dbert.prepare.overlap import HeldOutIndex, hashes_in
from dbert.storage import Location
from dbert.storage.manifest import Versioned
from dbert.storage.migrations import UNKNOWN
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.history import read_history
from dbert.training.settings.plan import Plan
from dbert.training.validation import score_weights

logger = logging.getLogger(__name__)

_PACKS_A_ROUND = 32_768  # a few seconds of a rank's work, so that none waits long in a collective


class Leak(Versioned):
    """Lists the samples of one validation split that one train split also has."""

    FORMAT = "dbert overlap"

    corpus: str  # the name of the one that trains on them
    checked: int
    samples: list[int]  # by their place in the validation split


@dataclass(frozen=True)
class Leaks:
    """Says which validation samples a run may be scored on."""

    init_data: list[str]  # the fingerprints of what --init was trained on
    kept: dict[str, np.ndarray]  # [samples] bool, for each corpus that loses some
    can_score: bool
    unstored: dict[str, Leak]  # by file name

    @classmethod
    def find(cls, plan: Plan, ranks: Ranks, on_progress: Callable[[], None]) -> Self:
        """Reads or computes the overlaps, and writes nothing. A new run with no sample left to score is refused."""
        init_data, others = ranks.on_rank_zero(lambda: _training_data(plan))
        splits = {corpus.name: corpus.validation for corpus in plan.data.corpora if corpus.validation}
        most_packs = plan.validation.packs
        files = {
            (corpus.name, other): f"{split.manifest.fingerprint}-{min(most_packs, split.manifest.totals.packs)}-{other}"
            for corpus in plan.data.corpora
            for other in others
            if (split := corpus.validation) and other != corpus.fingerprint
        }
        stored = ranks.on_rank_zero(lambda: _read_stored(plan.settings.out, files))
        leaks = ranks.on_rank_zero(lambda: _read_stored(plan.settings.branch, files)) | stored
        unknown = sorted({other for _, other in files.keys() - leaks.keys()})
        trains = ranks.on_rank_zero(lambda: _find_train_splits(plan, unknown))
        trained = {corpus.fingerprint for corpus in plan.data.trained.corpora}
        for other, train in list(trains.items()):
            wanted = {name: split for name, split in splits.items() if (name, other) in files.keys() - leaks.keys()}
            try:
                found = _compare(wanted, most_packs, train, ranks, on_progress)
            except DamagedError:
                if other in trained:
                    raise
                del trains[other]  # this run can do without it
                continue
            leaks |= {(name, other): leak for name, leak in found.items()}
        if ranks.is_first and (lost := [other for other in unknown if other not in trains]):
            logger.warning(
                f"validation may hold samples that were trained on before this run: it was not checked against "
                f"{lineage.describe_missing_corpora(lost)}, which cannot be found or read; "
                "a corpus can join --data with a --mix of 0"
            )

        kept = {}
        for name in splits:
            if own := [leak for (of, _), leak in sorted(leaks.items()) if of == name and leak.samples]:
                kept[name] = _kept_samples(name, own)
        unstored = {files[key]: leak for key, leak in leaks.items() if key not in stored}
        return cls(init_data, kept, _can_score(plan, kept, ranks), unstored)

    def store(self, plan: Plan) -> None:
        """Saves the overlaps, so that later starts skip the search, and notes where the corpora are."""
        for name, leak in self.unstored.items():
            _file(plan.settings.out, name).publish(leak.encode())
        lineage.cache_corpus_urls({corpus.fingerprint: str(corpus.url.absolute()) for corpus in plan.data.corpora})


def _training_data(plan: Plan) -> tuple[list[str], list[str]]:
    """Returns the fingerprints of what --init was trained on, and of all that the model is and was trained on."""
    if saved := plan.parent or next(iter(read_history(plan.settings.out).checkpoints), None):
        init_data, before = lineage.init_data_of(saved.manifest), lineage.trained_on(saved.manifest)
    else:
        init_data = before = plan.warm_start.trained_on if plan.warm_start else []
    seen = {*before, *(corpus.fingerprint for corpus in plan.data.trained.corpora)}
    if UNKNOWN in seen and (supplied := {corpus.fingerprint for corpus, share in plan.data.with_shares if not share}):
        seen = seen - {UNKNOWN} | supplied  # a weight of 0 is how a user names what was not recorded
    return init_data, sorted(seen)


def _file(run: Location, name: str) -> Location:
    return run / "overlap" / f"{name}.json"


def _read_stored(run: Location | None, files: Mapping[tuple[str, str], str]) -> dict[tuple[str, str], Leak]:
    leaks = {}
    for key, name in files.items():
        with suppress(DamagedError):  # it is worked out again
            if run and (leak := Leak.read(_file(run, name))):
                leaks[key] = leak
    return leaks


def _find_train_splits(plan: Plan, fingerprints: list[str]) -> dict[str, Split]:
    own = {corpus.fingerprint: corpus.train for corpus in plan.data.corpora if corpus.fingerprint in fingerprints}
    if not (earlier := set(fingerprints) - own.keys()):
        return own
    places = [url for key, url in lineage.recorded_urls([], plan.branch).items() if key in earlier]
    return own | lineage.find_corpora(earlier, [corpus.url for corpus in plan.data.corpora], places)


def _compare(
    splits: Mapping[str, Split], most_packs: int, train: Split, ranks: Ranks, on_progress: Callable[[], None]
) -> dict[str, Leak]:
    """Finds the samples of each validation split that a train split has, in one pass that the ranks share."""
    logger.info("Looking for validation samples in %s", train.folder)
    limit = min(split.manifest.limits.max_turn_tokens for split in (train, *splits.values()))
    indexes = ranks.on_rank_zero(
        lambda: {name: HeldOutIndex(split.packs(range(most_packs)), limit) for name, split in splits.items()}
    )
    sought, own = np.concatenate([index.hashes for index in indexes.values()]), []
    packs, at_once = range(train.manifest.totals.packs), _PACKS_A_ROUND * ranks.count
    for start in packs[::at_once]:
        share = part_of(packs[start : start + at_once], ranks.index, ranks.count)
        with ranks.sharing_errors():
            own.append(hashes_in(train, sought, limit, share))
        on_progress()
    found = np.unique(np.concatenate(ranks.gather(np.unique(np.concatenate(own)))))
    corpus, leaks = corpus_name(train.folder.beside("")), {}
    for name, index in indexes.items():
        is_copied = index.copied(found)
        leaks[name] = Leak(corpus=corpus, checked=len(is_copied), samples=np.flatnonzero(is_copied).tolist())
    return leaks


def _kept_samples(name: str, leaks: list[Leak]) -> np.ndarray:
    kept = np.ones(leaks[0].checked, bool)
    for leak in leaks:
        kept[leak.samples] = False
    logger.info(
        f"Validation leaves out {(~kept).sum():,} of the {len(kept):,} samples of {name}, which are trained on: "
        + ", ".join(f"{len(leak.samples):,} in {leak.corpus}" for leak in leaks)
    )
    return kept


def _can_score(plan: Plan, kept: Mapping[str, np.ndarray], ranks: Ranks) -> bool:
    """Says whether any sample is left to score. If not, a new run is refused, and an old one goes on unscored."""
    names = [name for name, weight in score_weights(plan.data).items() if weight]
    if not names or any(name not in kept or kept[name].any() for name in names):
        return bool(names)
    problem = f"every validation sample of {', '.join(names)} is in the training data of another corpus"
    if plan.is_new:
        raise UserError(
            f"{problem}; prepare that one with --exclude and the validation split, or hold out other data or none"
        )
    if ranks.is_first:
        logger.warning("%s, so the run will not be scored", problem)
    return False
