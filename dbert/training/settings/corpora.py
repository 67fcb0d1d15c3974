"""The mixture that a command means, given the run that it goes on from."""

import logging
from dataclasses import replace
from pathlib import Path

from dbert.checkpoint.format import CheckpointManifest, Source
from dbert.data.mixture import Mixture
from dbert.prepare.demo import ensure_demo_data
from dbert.storage import Location
from dbert.training.settings.settings import Settings

logger = logging.getLogger(__name__)


def open_data(settings: Settings, saved: CheckpointManifest | None) -> Mixture:
    data = Mixture.open(settings.data or [_demo_data(settings.out)], settings.mix)
    if saved:
        data = _like_the_runs(data, saved.corpora, has_weights=bool(settings.mix))
    unscored = [corpus.url for corpus in data.corpora if not corpus.validation]
    outcome = "the run will not be scored" if len(unscored) == len(data.corpora) else "the score leaves it out"
    for url in unscored:
        logger.warning("%s has no validation split, so %s; `prepare --holdout` makes one", url, outcome)
    return data


def sources_of(data: Mixture, settings: Settings) -> list[Source]:
    return [
        Source(
            name=corpus.name,
            url=_lasting(corpus.url) if settings.data else None,
            fingerprint=corpus.fingerprint,
            share=share,
        )
        for corpus, share in data.with_shares
    ]


def _demo_data(out: Location) -> Location:
    logger.info(
        "This is the demo, on a synthetic corpus. For real data, run `dbert prepare FILE --out DATA`, "
        "and then train with `--recipe weibo --data DATA`, or another recipe."
    )
    ensure_demo_data(out / "data")
    return out / "data"


def _like_the_runs(data: Mixture, sources: list[Source], has_weights: bool) -> Mixture:
    """Corpora are known by their content, in any folder and order. Shares belong to the corpora that they were for."""
    shares = {source.fingerprint: source.share for source in sources}
    data = data.in_order_of(list(shares))
    given = [corpus.fingerprint for corpus in data.corpora]
    if has_weights or not set(filter(shares.get, shares)) <= set(given) <= set(shares):
        return data
    return replace(data, shares=[shares[fingerprint] for fingerprint in given])


def _lasting(url: Location) -> str | None:
    """As a later command can open it from any folder, if that takes no credentials."""
    if str(url) != url.url:
        return None
    return url.url if "://" in url.url else str(Path(url.url).expanduser().absolute())
