"""Reads the replies that `suggest` chooses from: those of a list, or those of a corpus."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbert.corpus import names
from dbert.corpus.corpus import Corpus
from dbert.corpus.detect.formats import TABLE_NAME, with_format
from dbert.corpus.detect.sample import FileSample, Purpose, UnclearLayout
from dbert.corpus.detect.speakers import have_speaker_labels
from dbert.corpus.formats.plain import RULE
from dbert.corpus.formats.quoting import join_quoted_lines, unquote
from dbert.corpus.formats.records import ANY, items_of
from dbert.corpus.formats.text import BAD_BYTE, lines_in
from dbert.corpus.layout import FileLayout
from dbert.corpus.read import records_in
from dbert.corpus.reading import NoDialogues, ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.corpus.statistics import Statistics
from dbert.errors import Outage, UserError
from dbert.storage import Location

MOST_REPLIES = 1_000_000  # whose text, tokens and vectors are all held in memory
_LINES_ABOVE_A_HEADER = 8


class _NotAList(Exception):
    pass


def read_replies(source: Location, settings: ReadSettings) -> list[str]:
    """Returns the distinct replies in order. Those of a corpus are the turns that `prepare` would train on."""
    try:
        replies = _distinct(_listed_replies(source, settings), source)
    except _NotAList:
        if Path(source.url).is_fifo():
            raise UserError(f"--replies {source} is a pipe, which may list replies but not hold a corpus") from None
        replies = _distinct(_corpus_replies(source, settings), source)
    if not replies:
        raise UserError(f"--replies {source} has no replies")
    return replies


def _distinct(texts: Iterator[str], source: Location) -> list[str]:
    seen: dict[str, None] = {}
    for text in filter(None, map(str.strip, texts)):
        seen[text] = None
        if len(seen) > MOST_REPLIES:
            raise UserError(f"--replies {source} has over {MOST_REPLIES:,} replies; put so many in a vector store")
    return list(seen)


def _corpus_replies(source: Location, settings: ReadSettings) -> Iterator[str]:
    try:
        for dialogue in Corpus([source], settings).dialogues():
            yield from (turn.text for turn in dialogue.turns[1:] if turn.is_reply)
    except Outage:
        raise
    except UserError as error:
        raise UserError(f"{error}. If it lists replies, keep only their column, or name it reply") from None


def _listed_replies(source: Location, settings: ReadSettings) -> Iterator[str]:
    """Yields the replies of a file, or of a workbook's sheets. It raises `_NotAList` for anything like a corpus."""
    if settings.reply_role or locations_in(source) != [source]:
        raise _NotAList
    settings = ReadSettings(
        encoding=settings.encoding, files=settings.files, skip_bad_records=settings.skip_bad_records
    )
    for file in files_in(source, True, settings):
        sample, state = FileSample(file, settings, Purpose.TRAINING), ReadState(file.name, settings, Statistics())
        try:
            layout = with_format(sample, FileLayout(format="jsonl" if file.name.endswith(".jsonl") else None))
        except (NoDialogues, UnclearLayout):
            layout = FileLayout(format="blocks")
        if layout.dialect or (layout.format == "blocks" and have_speaker_labels(sample.texts)):
            raise _NotAList
        if _has_a_reply_a_line(sample, layout):
            yield from _lines(sample, state)
        else:
            layout = replace(layout, records=ANY) if layout.format in ("json", "yaml") else layout
            yield from (_only_text(record.value) for record in records_in(file, layout, state))


def _has_a_reply_a_line(sample: FileSample, layout: FileLayout) -> bool:
    """Tells plain lines from records. In a CSV file that was typed, a reply's commas may look like columns."""
    if not (table := layout.table) or table.header or table.delimiter == "\t":
        return layout.format == "blocks"
    return any(table.delimiter not in text.replace(f"{table.delimiter} ", "") for text in sample.texts)


def _lines(sample: FileSample, state: ReadState) -> Iterator[str]:
    """Yields each line. A spreadsheet's lone column loses its quotes, its header, and any title above that."""
    lines, header = lines_in(sample.file, state), 0
    if TABLE_NAME.search(sample.file.name):
        lines = ((number, unquote(text.strip())) for number, text in join_quoted_lines(lines))
        top = sample.head[:_LINES_ABOVE_A_HEADER]
        header = next((number for number, text in top if _is_header(text.strip('" '))), 0)
    return (text for number, text in lines if number > header and BAD_BYTE not in text and not RULE.fullmatch(text))


def _is_header(text: str) -> bool:
    return len(text) > 1 and (text in names.REPLY or text in names.TEXT or text in names.REPLY_LIST)


def _only_text(record: Any) -> str:
    """Returns what a record has under a name such as "reply", or else the one text that it holds."""
    if isinstance(record, dict) and len(named := names.REPLY.among(record)) == 1:
        record = record[named[0]] or ""
    values = [record] if isinstance(record, str) else [value for _, value in items_of(record) if value]
    if len(values) > 1 or not all(isinstance(value, str) for value in values):
        raise _NotAList
    return "".join(values)
