"""A file to its transcripts, by the reader that its format needs."""

from collections.abc import Iterator

from dbert.corpus.detect import detect_format, find_table, has_gaps, is_named_as_table, refuse_labels_alone
from dbert.corpus.dialogue import Transcript
from dbert.corpus.files import File
from dbert.corpus.findings import NoDialogues, Reading
from dbert.corpus.nodes import Document, jsonl_nodes, parquet_nodes
from dbert.corpus.old_records import RecordFinder
from dbert.corpus.readers import plain
from dbert.corpus.readers.text import Text
from dbert.corpus.rows import read_records

_PARQUET = rb"PAR1\x15"


def read_transcripts(file: File, reading: Reading) -> Iterator[Transcript]:
    if reading.settings.format == "parquet" or file.starts_with(_PARQUET):
        reading.format = "parquet"
        return read_records(RecordFinder(reading).in_lines(parquet_nodes(file, reading)), reading)
    text = Text(file.stream, reading)
    if reading.settings.format and not file.is_chosen:
        refuse_labels_alone(text.head, reading)
    reading.format = reading.settings.format or detect_format(text.head, reading)
    match reading.format:
        case "json":
            records = RecordFinder(reading).in_document(Document(text.chunks(), reading).nodes())
        case "jsonl":
            records = RecordFinder(reading).in_lines(jsonl_nodes(text.lines(), reading))
        case "csv" | "tsv":
            if not (table := find_table(text.head, reading)):
                raise NoDialogues(f"{reading.name} has no columns as --format {reading.format}")
            records = table.records(text.lines(), reading)
        case _:
            return _read_plain(text, reading)
    return read_records(records, reading)


def _read_plain(text: Text, reading: Reading) -> Iterator[Transcript]:
    if reading.settings.select or reading.settings.names_columns:
        raise NoDialogues(f"{reading.name} is plain text, which has no records for --select and no columns")
    lines = text.lines()
    if reading.format != "blocks":
        return plain.read_eou(lines) if reading.format == "eou" else plain.read_tabs(lines, reading)
    if is_named_as_table(reading.name):
        lines = plain.without_quoting(lines)
    return plain.read_blocks(lines if has_gaps(text.head) else plain.with_rules_as_gaps(lines), reading)
