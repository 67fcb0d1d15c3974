"""Tokenise files of dialogues into WebDataset shards."""

from itertools import chain
from typing import get_args

from dbert.arguments import Parser, settings_from
from dbert.corpus.layouts import Layout
from dbert.corpus.read import read_dialogues
from dbert.data.prepare import DEFAULT_TOKENIZER, PrepareSettings, prepare
from dbert.data.tokenizer import Tokenizer
from dbert.storage import Location


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert prepare", description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Files or URLs, plain, .gz, .bz2 or .xz.")
    parser.add_argument("--out", required=True, metavar="URL", help="The data set's folder.")
    parser.add_argument(
        "--tokenizer",
        metavar="NAME|FOLDER",
        help=f"A BERT-style tokenizer. By default the data set's own, or {DEFAULT_TOKENIZER}.",
    )
    parser.add_argument(
        "--format",
        choices=get_args(Layout),
        help="The files' layout, by default detected. blocks: a turn a line, an empty line between dialogues. "
        "The others have a dialogue a line. eou: __eou__ after each turn. jsonl: a list of strings. "
        "tabs: a tab between turns.",
    )
    parser.add_argument("--encoding", default="utf-8", help="The files' text encoding.")
    parser.add_class_arguments(PrepareSettings, skip={"overwrite"})
    parser.add_argument("--overwrite", action="store_true", help="Replace a split that holds other dialogues.")
    flags = parser.read_flags(arguments)

    files = (read_dialogues(Location(source), flags.format, flags.encoding) for source in flags.sources)
    tokenizer = Tokenizer.from_pretrained(flags.tokenizer) if flags.tokenizer else None
    prepare(chain.from_iterable(files), Location(flags.out), tokenizer, settings_from(flags, PrepareSettings))
