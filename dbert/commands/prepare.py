"""Tokenise files of dialogues into WebDataset shards, and report what they hold."""

import gc
import logging
import sys
from argparse import Namespace
from dataclasses import replace

from dbert.console.terminal import printable
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.pretrained import tokenizer_and_limits

logger = logging.getLogger(__name__)


def main(flags: Namespace) -> None:
    settings = settings_from(vars(flags), PrepareSettings)
    corpus = Corpus([Location(source) for source in flags.sources], settings_from(vars(flags), ReadSettings))
    tokenizer, limits = tokenizer_and_limits(flags.tokenizer) if flags.tokenizer else (None, {})
    settings = replace(settings, **limits | settings.asked_limits)  # type: ignore[arg-type]
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    report = prepare(corpus.dialogues(), Location(flags.out), tokenizer, settings)
    for line in map(printable, report.lines(corpus.findings)):
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    for warning in report.warnings():
        logger.warning(warning)
