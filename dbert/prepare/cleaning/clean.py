"""Runs the deduplicators that the settings ask for, each on what the one before has left."""

from collections.abc import Iterator

from dbert.corpus.splits import SPLITS
from dbert.prepare.cleaning.decontamination import Decontaminator
from dbert.prepare.cleaning.deduplication import Deduplicator, filter_duplicates, find_duplicates
from dbert.prepare.cleaning.duplicates import BlandReplies, ExactDuplicates, NearDuplicates
from dbert.prepare.report import Report
from dbert.prepare.settings import CleaningSettings, PrepareSettings
from dbert.prepare.shuffle import Buckets
from dbert.prepare.tasks import Tasks


def clean(
    buckets: Buckets, decontaminator: Decontaminator | None, settings: PrepareSettings, tasks: Tasks, report: Report
) -> Buckets:
    """Cleans the split that `--split` names. The others may be the test data, so they lose only exact duplicates."""
    for method in _deduplicators(decontaminator, settings.cleaning):
        is_exact = isinstance(method, ExactDuplicates)
        found = find_duplicates(method, buckets, SPLITS if is_exact else [settings.default_split], tasks)
        if is_exact and not settings.cleaning.drops_repeats:
            report.repeats_kept = sum(found.results)
            continue
        before, buckets = buckets, filter_duplicates(method, buckets, found, tasks)
        lost = sum(map(len, before.rows)) - sum(map(len, buckets.rows))
        if isinstance(method, BlandReplies):
            report.dropped.update({method.NAME: sum(found.results), "dialogues with no other reply": lost})
        else:
            report.dropped[method.NAME] = lost
    return buckets


def _deduplicators(decontaminator: Decontaminator | None, settings: CleaningSettings) -> Iterator[Deduplicator]:
    if decontaminator:
        yield decontaminator
    yield ExactDuplicates()
    if settings.similarity:
        yield NearDuplicates(settings.similarity)
    if settings.max_same_reply:
        yield BlandReplies(settings.max_same_reply)
