"""Tokenise files of dialogues into WebDataset shards, and report what they hold."""

import gc
import logging
import sys
from dataclasses import replace

from dbert.console.terminal import printable
from dbert.corpus.layout import Layout
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import Parser, settings_from
from dbert.prepare.prepare import PrepareSettings, prepare
from dbert.prepare.stored import DEFAULT_TOKENIZER
from dbert.storage import Location
from dbert.tokenizer.pretrained import tokenizer_and_limits

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert prepare", description=__doc__)
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="Files, folders, globs or archives; paths or URLs."
    )
    parser.add_argument("--out", required=True, metavar="URL", help="The data set's folder.")
    parser.add_argument(
        "--tokenizer",
        metavar="NAME|MODEL",
        help=f"A BERT-style tokenizer, or a model to fine-tune. By default the data set's own, or {DEFAULT_TOKENIZER}.",
    )
    parser.add_settings(PrepareSettings)
    parser.add_settings(Layout)
    parser.add_settings(ReadSettings)
    flags = parser.read_flags(arguments)

    settings = settings_from(flags, PrepareSettings)
    corpus = Corpus([Location(source) for source in flags.sources], settings_from(flags, ReadSettings))
    tokenizer, limits = tokenizer_and_limits(flags.tokenizer) if flags.tokenizer else (None, {})
    settings = replace(settings, **limits | settings.asked_limits)  # type: ignore[arg-type]
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    report = prepare(corpus.dialogues(), Location(flags.out), tokenizer, settings)
    for line in map(printable, report.lines(corpus.findings)):
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
    for warning in report.warnings():
        logger.warning(warning)
