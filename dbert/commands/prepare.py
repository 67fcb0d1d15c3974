"""Tokenises files of dialogues into WebDataset shards, and reports what they hold."""

import gc
import logging
import sys
from argparse import Namespace
from dataclasses import replace

from dbert.console.terminal import printable
from dbert.corpus.settings import ReadSettings
from dbert.data.split import splits_at
from dbert.flags import settings_from
from dbert.prepare.prepare import prepare
from dbert.prepare.reading import Sources
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.pretrained import Conventions, conventions_of

logger = logging.getLogger(__name__)


def main(flags: Namespace) -> None:
    settings = settings_from(vars(flags), PrepareSettings)
    sources = Sources([Location(source) for source in flags.sources], settings_from(vars(flags), ReadSettings))
    tokenizer, limits, roles = _conventions(flags.tokenizer)
    settings = replace(settings, **limits | settings.asked_limits)  # type: ignore[arg-type]
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    report = prepare(sources, Location(flags.out), tokenizer, settings, roles)
    for line in map(printable, report.lines()):
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    for warning in report.warnings():
        logger.warning(warning)


def _conventions(name: str | None) -> Conventions:
    """Reads --tokenizer, which names a prepared data set to mix with, or else a model or a tokenizer."""
    if not name:
        return Conventions(None, {}, [])
    if not (splits := splits_at(Location(name))):
        return conventions_of(name)
    return Conventions(splits[0].tokenizer, splits[0].manifest.limits.model_dump(), splits[0].manifest.role_names)
