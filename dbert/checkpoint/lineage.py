"""Tracks the corpora that a checkpoint or a model was trained on, and finds where they are now.

Models get shared, so they record only fingerprints. The URLs stay in runs, and in the cache of the user who ran them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from dbert.caches import cache_folder
from dbert.checkpoint.catalog import Catalog
from dbert.checkpoint.format import Branch, CheckpointManifest, CorpusRecord
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.model.settings import DBERT_ORIGIN
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.storage.retry import RetryPolicy


def init_data_of(manifest: CheckpointManifest) -> list[str]:
    """Returns the fingerprints of what the run's `--init` was trained on."""
    return manifest.init_data or [UNKNOWN] * (manifest.origin == DBERT_ORIGIN)


def trained_on(manifest: CheckpointManifest) -> list[str]:
    """Returns the fingerprints of all training data, with that of ancestors and `--init`. Unrecorded is `UNKNOWN`."""
    return sorted({*init_data_of(manifest), *(key for key, drawn in manifest.progress.corpora.items() if drawn.packs)})


def recorded_urls(sources: Sequence[CorpusRecord], branch: Branch | None) -> dict[str, str]:
    """Returns, by fingerprint, where a run and those of its ancestors that can still be read had their corpora."""
    sources, visited = list(sources), set()
    with suppress(UserError):
        while branch and branch.parent not in visited:
            visited.add(branch.parent)
            for checkpoint in Catalog.read(_without_retries(branch.parent)).checkpoints[:1]:
                sources, branch = sources + checkpoint.manifest.corpora, checkpoint.manifest.branch
    return {source.fingerprint: source.url for source in reversed(sources) if source.url}


def cache_corpus_urls(urls: Mapping[str, str]) -> None:
    """Notes each fingerprint's URL, which must have no credentials, in the user's cache. A failure is ignored."""
    with suppress(OSError, RuntimeError):
        (folder := cache_folder("corpora")).mkdir(parents=True, exist_ok=True)
        for fingerprint in filter(str.isalnum, urls):
            (folder / fingerprint).write_text(urls[fingerprint], "utf-8")


def find_corpora(fingerprints: Iterable[str], near: Sequence[Location], places: Sequence[str] = ()) -> dict[str, Split]:
    """Returns train splits by fingerprint. It looks in `places`, at cached URLs, and in the siblings of `near`."""
    missing, found = set(fingerprints) - {UNKNOWN}, {}
    candidates = chain(places, _cached_urls(sorted(missing)), _sibling_folders(near))
    while missing and (url := next(candidates, None)):
        with suppress(UserError, FileNotFoundError):  # callers say which corpora they could not check
            train = Split.find(_without_retries(url), "train")
            if train and (fingerprint := train.manifest.fingerprint) in missing:
                train.check_shard_sizes()
                missing.remove(fingerprint)
                found[fingerprint] = Split.open(Location(url), "train")
    return found


def describe_missing_corpora(fingerprints: Iterable[str]) -> str:
    """Names corpora by their fingerprints, for a message that says they were not found."""
    return ", ".join("data with no record" if key == UNKNOWN else f"the corpus {key}" for key in fingerprints)


def _without_retries(url: str) -> Location:
    """Returns a location that is tried once. The user did not name it, so it is not worth waiting for."""
    return Location(url, RetryPolicy(tries_once=True))


def _cached_urls(fingerprints: list[str]) -> Iterator[str]:
    for fingerprint in filter(str.isalnum, fingerprints):
        with suppress(OSError, RuntimeError, ValueError):
            yield (cache_folder("corpora") / fingerprint).read_text("utf-8")


def _sibling_folders(urls: Sequence[Location]) -> Iterator[str]:
    folders = dict.fromkeys(url.absolute().beside("").url for url in urls if url.serves_ranges)
    for folder in folders:
        with suppress(UserError, FileNotFoundError):
            entries = [] if folder.endswith("://") else _without_retries(folder).entries()  # a bucket has no neighbours
            yield from (folder + name for name, is_folder in entries if is_folder)
