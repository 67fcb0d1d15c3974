"""Works out which packs a branch's parent has trained, so that the branch goes on with the others."""

import logging
from dataclasses import dataclass

from dbert.checkpoint.format import CheckpointManifest, CorpusRecord
from dbert.data.mixture import Mixture, Proportions
from dbert.data.order import Handover, OpenEpoch, PackOrder, ShuffleWindow
from dbert.data.split import Split, Totals
from dbert.errors import Outage, UserError
from dbert.storage import Location
from dbert.training.settings.branching import has_same_mix
from dbert.training.settings.corpora import starting_at
from dbert.training.settings.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ParentCorpus:
    fingerprint: str
    totals: Totals


def handover_from(parent: CheckpointManifest, data: Mixture, settings: Settings) -> Handover:
    """Returns where a branch takes up its parent's order of packs. With the same order, it simply goes on in it."""
    sources = [source for source in parent.corpora if source.share]
    found = {source: totals for source in sources if (totals := _totals_of(source, data))}
    if missing := [source.name for source in sources if source not in found]:
        return _by_counts_alone(parent, data, missing)
    corpora = [_ParentCorpus(source.fingerprint, totals) for source, totals in found.items()]
    mix = Proportions(corpora, [source.share for source in sources], starting_at(parent.mix_start, data).start)
    seed, steps = parent.settings["seed"], parent.settings["shuffle_steps"]
    packs = mix.totals.packs_for(parent.settings["batch"])
    own = settings.seed, settings.schedule.shuffle_steps, data.totals.packs_for(settings.schedule.batch)
    if own == (seed, steps, packs) and has_same_mix(parent, data):
        return parent.handover
    return PackOrder(mix, seed, ShuffleWindow(steps, packs, parent.handover)).handover_at(parent.progress.packs)


def _by_counts_alone(parent: CheckpointManifest, data: Mixture, missing: list[str]) -> Handover:
    """Assumes that the parent trained its packs in turn, since its shuffle windows cannot be laid out again."""
    epochs = {}
    for corpus in data.corpora:
        epoch, trained = divmod(data.start.place_of(corpus), corpus.totals.packs)
        if trained:
            epochs[corpus.fingerprint] = OpenEpoch(epoch=epoch, seed=parent.settings["seed"], trained=trained)
    if epochs:
        logger.warning(
            "the parent did not record the size of %s, which cannot be found, so the packs of its last shuffle window "
            "may be repeated or skipped; to avoid that, add what is missing to --data, with 0 in --mix",
            ", ".join(missing),
        )
    return Handover(position=parent.progress.packs, epochs=epochs)


def _totals_of(source: CorpusRecord, data: Mixture) -> Totals | None:
    """Looks in the parent's manifest, then among the branch's corpora, and last where the parent read the corpus."""
    totals = source.totals or {corpus.fingerprint: corpus.totals for corpus in data.corpora}.get(source.fingerprint)
    if totals or not source.url:
        return totals
    try:
        split = Split.find(Location(source.url), "train")
    except Outage:
        raise
    except UserError:  # the branch itself needs no access to it
        return None
    return split.manifest.totals if split and split.manifest.fingerprint == source.fingerprint else None
