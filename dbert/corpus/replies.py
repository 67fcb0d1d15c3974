"""Reads the replies that `suggest` chooses from: those of a list, or those of a corpus."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbert.corpus import names
from dbert.corpus.corpus import Corpus
from dbert.corpus.detect.formats import TABLE_NAME, has_empty_lines, with_format
from dbert.corpus.detect.sample import FileSample, Purpose, UnclearLayout
from dbert.corpus.detect.speakers import have_speaker_labels
from dbert.corpus.extract.turns import SPEAKER_LABEL
from dbert.corpus.formats.cells import END_OF_UTTERANCE
from dbert.corpus.formats.plain import RULE
from dbert.corpus.formats.quoting import join_quoted_lines, unquote
from dbert.corpus.formats.records import ANY
from dbert.corpus.formats.text import BAD_BYTE, lines_in
from dbert.corpus.layout import FileLayout
from dbert.corpus.read import records_in
from dbert.corpus.reading import NoDialogues, ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.corpus.statistics import Statistics
from dbert.errors import Outage, UserError, excerpt
from dbert.messages.roles import is_role
from dbert.storage import Location

MOST_REPLIES = 1_000_000  # whose text, tokens and vectors are all held in memory
_HEADER = re.compile(r"(?:(?:canned|saved|quick|suggested)[ _])?(\w{2,})", re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*")
_KEYS_OF_TURNS = names.DIALOGUE_ID, names.SPEAKER, names.PARENT, names.REPLY_TO

logger = logging.getLogger(__name__)


class _NotAList(Exception):
    pass


def read_reply_set(source: Location, settings: ReadSettings) -> list[str]:
    """Returns the distinct replies in order. Those of a corpus are the turns that `prepare` would train on."""
    try:
        kind, replies = "list", _distinct(_listed_replies(source, settings), source)
    except _NotAList:
        if Path(source.url).is_fifo():
            raise UserError(f"--replies {source} is a pipe, which may list replies but not hold a corpus") from None
        kind, replies = "corpus", _distinct(_corpus_replies(source, settings), source)
    if not replies:
        raise UserError(f"--replies {source} has no replies")
    logger.info(f"Read {len(replies):,} replies from {source} as a {kind}, the first being {excerpt(replies[0])}")
    return replies


def _distinct(texts: Generator[str], source: Location) -> list[str]:
    seen: dict[str, None] = {}
    with closing(texts):
        for text in filter(None, map(str.strip, texts)):
            seen[text] = None
            if len(seen) > MOST_REPLIES:
                raise UserError(f"--replies {source} has over {MOST_REPLIES:,} replies; put so many in a vector store")
    return list(seen)


def _corpus_replies(source: Location, settings: ReadSettings) -> Generator[str]:
    try:
        for dialogue in Corpus([source], settings).dialogues():
            yield from (turn.text for turn in dialogue.turns[1:] if turn.is_reply)
    except Outage:
        raise
    except UserError as error:
        raise UserError(f"{error}. If it lists replies, name their column reply") from None


def _listed_replies(source: Location, settings: ReadSettings) -> Generator[str]:
    """Yields the replies of a file, or of a workbook's sheets. It raises `_NotAList` for anything like a corpus."""
    if locations_in(source) != [source]:
        raise _NotAList
    plain = ReadSettings(encoding=settings.encoding, files=settings.files, skip_bad_records=settings.skip_bad_records)
    for file in files_in(source, True, plain):
        sample, state = FileSample(file, plain, Purpose.TRAINING), ReadState(file.name, plain, Statistics())
        try:
            layout = with_format(sample, FileLayout(format="jsonl" if file.name.endswith(".jsonl") else None))
        except (NoDialogues, UnclearLayout):
            layout = FileLayout(format="blocks")
        is_lines = _has_a_reply_a_line(sample, layout)
        if layout.dialect or (
            is_lines and (_have_roles(sample.texts) or (settings.reply_role and has_empty_lines(sample)))
        ):
            raise _NotAList
        if is_lines:
            yield from _lines(sample, state)
            continue
        layout = replace(layout, records=ANY) if layout.format in ("json", "yaml") else layout
        for value, line, path in records_in(file, layout, state):
            if layout.format == "yaml" and isinstance(value, dict) and len(value) == 1 and " " in min(value):
                raise state.error(line, f"YAML splits the reply {excerpt(min(value))} at its colon; put it in quotes")
            is_named_list = isinstance(value, list) and path and path[-1] in names.REPLY_LIST
            yield from map(_only_text, value if is_named_list else [value])


def _have_roles(lines: list[str]) -> bool:
    """Tells whether lines start like "Agent: hello". A list may start with other labels, such as "Refund:"."""
    labels = (label[1] for line in lines if (label := SPEAKER_LABEL.match(line)))
    return have_speaker_labels(lines) and any(map(is_role, labels))


def _has_a_reply_a_line(sample: FileSample, layout: FileLayout) -> bool:
    """Tells plain lines from records. In a CSV file that was typed, a reply's commas may look like columns."""
    if not (table := layout.table) or table.header or table.delimiter == "\t":
        return layout.format == "blocks"
    return any(table.delimiter not in text.replace(f"{table.delimiter} ", "") for text in sample.texts)


def _lines(sample: FileSample, state: ReadState) -> Iterator[str]:
    """Yields each line. A spreadsheet's lone column loses its quotes, its header, and a title above that."""
    lines, header = lines_in(sample.file, state), 0
    if TABLE_NAME.search(sample.file.name):
        lines = ((number, unquote(text.strip())) for number, text in join_quoted_lines(lines))
        cells = ((number, text.strip('" ')) for number, text in sample.head)
        top = [(number, text) for number, text in cells if text and not text.startswith("# ")][:2]
        header = next((number for number, text in top if _is_header(text)), 0)
    texts = (text for number, text in lines if number > header and BAD_BYTE not in text)
    return (text for text in texts if not (RULE.fullmatch(text) or _CODE_FENCE.fullmatch(text)))


def _is_header(text: str) -> bool:
    name = _HEADER.fullmatch(text)
    return name is not None and any(name[1] in known for known in (names.REPLY, names.TEXT, names.REPLY_LIST))


def _only_text(record: Any) -> str:
    """Returns the one text that a record holds, or holds under a name such as "reply"."""
    if isinstance(record, dict):
        is_turn = any(key in known for key in record for known in _KEYS_OF_TURNS)
        named = names.REPLY.among(record) or ([] if is_turn else names.TEXT.among(record))
        record = [record[key] or "" for key in named] or None
    texts = [each for each in (record if isinstance(record, list) else [record]) if each != ""]
    if len(texts) > 1 or not all(isinstance(text, str) for text in texts):
        raise _NotAList
    if END_OF_UTTERANCE.search(text := "".join(texts)) or _have_roles(text.splitlines()):
        raise _NotAList
    return text
