"""The censuses that the settings ask for, each on what the last has left."""

from collections.abc import Iterator

from dbert.corpus.splits import SPLITS
from dbert.prepare.cleaning.census import Census, take_census
from dbert.prepare.cleaning.exclusion import Exclusion
from dbert.prepare.cleaning.repeats import BlandReplies, NearDuplicates, Repeats
from dbert.prepare.cleaning.settings import CleaningSettings
from dbert.prepare.report import Report
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.shuffle import Buckets
from dbert.prepare.tasks import Tasks


def clean(
    buckets: Buckets, exclusion: Exclusion | None, settings: PrepareSettings, tasks: Tasks, report: Report
) -> Buckets:
    """The input's other splits may be the test data, so they lose nothing but exact repeats."""
    for census in _censuses(exclusion, settings.cleaning):
        tally = take_census(census, buckets, SPLITS if isinstance(census, Repeats) else [settings.default_split], tasks)
        if isinstance(census, Repeats) and not settings.cleaning.drops_repeats:
            report.repeats_kept = tally.verdicts
            continue
        before, buckets = buckets, tally.cleaned(tasks)
        lost = sum(map(len, before.rows)) - sum(map(len, buckets.rows))
        if isinstance(census, BlandReplies):
            report.dropped.update({census.NAME: tally.verdicts, "dialogues with no other reply": lost})
        else:
            report.dropped[census.NAME] = lost
    return buckets


def _censuses(exclusion: Exclusion | None, settings: CleaningSettings) -> Iterator[Census]:
    if exclusion:
        yield exclusion
    yield Repeats()
    if settings.similarity:
        yield NearDuplicates(settings.similarity)
    if settings.max_same_reply:
        yield BlandReplies(settings.max_same_reply)
