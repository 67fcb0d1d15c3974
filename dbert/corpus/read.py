"""Streams the dialogues of users' files, and counts what cannot be used."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from dbert.corpus.detect import detect_layout
from dbert.corpus.layouts import READERS, Dialogue, Layout
from dbert.corpus.lines import read_lines
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

_LINES_TO_DETECT_FROM = 500


def read_dialogues(source: Location, layout: Layout | None = None, encoding: str = "utf-8") -> Iterator[Dialogue]:
    """Dialogues of two turns or more, none of them empty."""
    lines = read_lines(source, encoding)
    head = list(islice(lines, _LINES_TO_DETECT_FROM))
    layout = layout or detect_layout(source, head)
    logger.info("Reading %s as --format %s", source, layout)
    yield from _usable(source, layout, READERS[layout](chain(head, lines)))


def _usable(source: Location, layout: Layout, dialogues: Iterable[Dialogue]) -> Iterator[Dialogue]:
    kept = too_short = empty_turns = 0
    for dialogue in dialogues:
        turns = [text for turn in dialogue if (text := turn.strip())]
        empty_turns += len(dialogue) - len(turns)
        if len(turns) < 2:
            too_short += 1
        else:
            kept += 1
            yield turns
    if not kept:
        raise UserError(f"{source}, read as --format {layout}, has no dialogue of two turns or more")
    if too_short or empty_turns:
        logger.warning(
            "%s: dropped %d empty turns, and %d dialogues of fewer than two turns", source, empty_turns, too_short
        )
