"""Opens the mixture that a command means, given the run that it goes on from."""

import atexit
import logging
import shutil
from dataclasses import replace
from tempfile import mkdtemp

from dbert.checkpoint.format import CheckpointManifest, CorpusRecord, Progress
from dbert.data.mixture import Mixture, MixtureStart
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.prepare.demo import ensure_demo_data
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.training.settings.settings import Settings

logger = logging.getLogger(__name__)


def open_data(settings: Settings, saved: CheckpointManifest | None) -> Mixture:
    """Opens the run's corpora. `saved` is its newest checkpoint or, for a new branch, its parent's."""
    if saved and settings.branch and not settings.data:
        data = _open_recorded(saved, settings)
    elif saved and not settings.data and saved.command.recipe not in ("demo", UNKNOWN, None):
        raise UserError(f"{settings.out} holds a run that is not the demo; give the --data or --branch that began it")
    else:
        data = Mixture.open(settings.data or [_demo_data(settings)], settings.mix)
    if saved:
        data = _with_stored_shares(data, saved.corpora, settings)
    unscored = [corpus.url for corpus in data.corpora if not corpus.validation]
    outcome = "the run will not be scored" if len(unscored) == len(data.corpora) else "the score leaves it out"
    for url in unscored:
        logger.warning("%s has no validation split, so %s; `prepare --holdout` makes one", url, outcome)
    return data


def starting_at(progress: Progress, data: Mixture) -> Mixture:
    """Returns the mixture as it goes on from this progress, with each corpus at the place that it had reached."""
    places = {fingerprint: drawn.packs for fingerprint, drawn in progress.corpora.items()}
    return replace(data, start=MixtureStart(progress.step, progress.packs, places))


def sources_of(data: Mixture, settings: Settings) -> list[CorpusRecord]:
    return [
        CorpusRecord(
            name=corpus.name,
            url=_url_to_record(corpus.url, settings),
            fingerprint=corpus.fingerprint,
            share=share,
            totals=corpus.totals,
        )
        for corpus, share in data.with_shares
    ]


def _demo_data(settings: Settings) -> Location:
    logger.info(
        "This is the demo, on a synthetic corpus. For real data, run `dbert prepare FILE --out DATA`, "
        "and then train with `--recipe weibo --data DATA`, or another recipe."
    )
    folder = settings.out
    if settings.probe:  # which writes nothing to --out
        atexit.register(shutil.rmtree, scratch := mkdtemp())
        folder = Location(scratch)
    ensure_demo_data(folder / "data")
    return folder / "data"


def _with_stored_shares(data: Mixture, sources: list[CorpusRecord], settings: Settings) -> Mixture:
    """Gives the corpora the stored run's shares and order, if they are its corpora. They are known by content."""
    shares = {source.fingerprint: source.share for source in sources}
    trained = {fingerprint: share for fingerprint, share in shares.items() if share}
    given = [corpus.fingerprint for corpus in data.corpora]
    if not settings.mix and trained.keys() <= set(given) <= shares.keys():
        data = replace(data, shares=[shares[fingerprint] for fingerprint in given])
    elif not settings.mix and settings.branch and given[1:] and sources[1:]:
        names = ", ".join(source.name for source in sources)
        logger.warning("the parent's weights are for %s, so without --mix these corpora count by size", names)
    # The order is part of a mix. Another mix keeps the order that was typed, to which a later --mix refers.
    is_same = {corpus.fingerprint: share for corpus, share in data.trained.with_shares} == trained
    return data.in_order_of(list(shares)) if is_same else data


def _open_recorded(saved: CheckpointManifest, settings: Settings) -> Mixture:
    """Opens the corpora at the URLs that a checkpoint recorded, and refuses them if they have changed."""
    urls = [Location(source.url, settings.out.retry) for source in saved.corpora if source.url]
    if not urls and saved.command.recipe == "demo":
        urls = [_demo_data(settings)]
    if len(urls) == len(saved.corpora) and all(Split.find(url, "train") for url in urls):
        data = Mixture.open(urls, settings.mix)
        if [corpus.fingerprint for corpus in data.corpora] == [source.fingerprint for source in saved.corpora]:
            return data
    recorded = [source.url for source in saved.corpora if source.url]
    problem = f"is no longer at {', '.join(recorded)}" if len(recorded) == len(saved.corpora) else "has no recorded URL"
    raise UserError(f"the data that {settings.branch} was trained on {problem}; give --data")


def _url_to_record(url: Location, settings: Settings) -> str | None:
    """Returns a URL that a later branch can open from any folder, or None if it has credentials or is the demo's."""
    is_the_demos = not settings.data and url == settings.out / "data"
    return None if is_the_demos or str(url) != url.url else url.absolute().url
