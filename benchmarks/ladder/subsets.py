"""Makes a smaller data set from the first shards of a prepared one, which `prepare` has shuffled."""

from dbert.data.mixture import PreparedCorpus
from dbert.data.split import Split, SplitManifest, Totals
from dbert.errors import UserError
from dbert.storage import Location


def subset(corpus: PreparedCorpus, share: float, folder: Location) -> Location:
    """Returns a data set with that share of the train split and the whole validation split, made in `folder`."""
    if not corpus.validation:
        raise UserError(f"{corpus.url} has no validation split to score the rungs on; `prepare --holdout` makes one")
    whole = corpus.train.manifest
    shards = whole.shards[: max(1, round(share * len(whole.shards)))]
    if shards == whole.shards:
        return corpus.url
    share = sum(shard.packs for shard in shards) / whole.totals.packs
    counts = {name: max(1, round(share * count)) for name, count in whole.totals.counts.items()}
    totals = Totals(**counts, fullest_pack=whole.totals.fullest_pack)
    data = folder / f"{corpus.fingerprint}-{corpus.validation.manifest.fingerprint}-{len(shards)}"
    _copy(corpus.train, whole.model_copy(update={"shards": shards, "totals": totals, "unseen": []}), data / "train")
    held_out = corpus.validation.manifest.model_copy(update={"held_out_from": None, "held_out_beside": None})
    _copy(corpus.validation, held_out, data / "validation")
    return data


def _copy(split: Split, manifest: SplitManifest, folder: Location) -> None:
    """Copies the files that the manifest lists, and then the manifest, which marks the copy as whole."""
    if not SplitManifest.find(folder):
        for name in manifest.file_names:
            (folder / name).publish((split.folder / name).read())
        manifest.publish(folder)
