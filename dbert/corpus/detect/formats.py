"""Detects a file's format, or its text dialect, from its first bytes or lines."""

import re
from dataclasses import replace
from itertools import pairwise

from pydantic_core import from_json

from dbert.corpus import names
from dbert.corpus.detect.sample import FileSample, Purpose, UnclearLayout
from dbert.corpus.detect.speakers import have_speaker_labels
from dbert.corpus.detect.tables import table_with_delimiter
from dbert.corpus.dialects import TEXT_DIALECTS
from dbert.corpus.formats.arrow import is_arrow, is_parquet
from dbert.corpus.formats.cells import END_OF_UTTERANCE
from dbert.corpus.formats.plain import RULE
from dbert.corpus.formats.quoting import join_quoted_lines
from dbert.corpus.formats.tables import DELIMITERS
from dbert.corpus.layout import FileLayout, Format, TableShape
from dbert.corpus.reading import NoDialogues
from dbert.corpus.values import are_ids, fraction, is_id
from dbert.errors import excerpt

YAML_NAME = re.compile(r"\.ya?ml(\.\w+)?$", re.IGNORECASE)
# This must not match [微笑], [1] Hello, or [03.04.21, 09:15].
_START_OF_JSON = re.compile(r'\[\s*(\Z|["\[{\]]|null\s*,|-?\d+(\.\d+)?\s*,(?!\s*\d+:))|\{\s*(\Z|["}])')
_CELL_BESIDE_TURNS = re.compile(r'__eou__ *"?[,;|]|(?<!__eou__)(?<!__eou__ )\t(?! *__eou__)|__eou__ *\t(?!.*__eou__)')
TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


def with_format(sample: FileSample, asked: FileLayout) -> FileLayout:
    file = sample.file
    if asked.reader:
        return replace(asked, format="jsonl")
    binary: Format | None = "parquet" if is_parquet(file) else "arrow" if is_arrow(file) else None
    if asked.format in ("parquet", "arrow") and not (binary or file.is_explicit):
        raise NoDialogues(f"{file.name} is not --format {asked.format}")
    if binary or asked.format in ("parquet", "arrow", "yaml") or (YAML_NAME.search(file.name) and not asked.format):
        return asked.with_defaults(format=binary or "yaml")
    if not (texts := sample.texts):
        raise NoDialogues(f"{file.name} is empty")
    if not (asked.format or asked.dialect or asked.says_where_turns_are):
        known = (name for name, each in TEXT_DIALECTS.items() if each.recognises(texts))
        asked = asked.with_defaults(dialect=next(known, None))
    if dialect := TEXT_DIALECTS.get(asked.dialect or ""):
        return replace(asked, variant=dialect.variant(texts))
    layout = asked if asked.format else _with_text_format(sample, asked)
    if asked.is_delimited and not (layout := replace(asked, table=_find_table(sample, asked))).table:
        raise NoDialogues(f"{file.name} has no columns as --format {layout.format}")
    layout = replace(layout, keeps_empty_cells=sample.purpose != Purpose.TRAINING)
    if layout.format == "blocks":
        has_rules = any(map(RULE.fullmatch, texts)) and not has_empty_lines(sample)
        return replace(layout, has_rules=has_rules, is_quoted=bool(TABLE_NAME.search(file.name)))
    return layout


def _with_text_format(sample: FileSample, asked: FileLayout) -> FileLayout:
    rows = [text for _, text in join_quoted_lines((number, text.strip()) for number, text in sample.head) if text]
    if len(rows) > 1 and rows[0] not in "[{" and fraction(_is_json, rows) >= 0.5:
        return replace(asked, format="jsonl")
    is_wrapped = rows[-1].endswith(("]", "}", "```"))  # a title, a comment or a code fence may stand before it
    if any(_START_OF_JSON.match("\n".join(rows[start : start + 2])) for start in range(3 if is_wrapped else 1)):
        return replace(asked, format="json")
    if table := _find_table(sample, asked):
        return replace(asked, format="tsv" if table.delimiter == "\t" else "csv", table=table)
    if all(is_id(text[:100]) for text in rows) and not (has_empty_lines(sample) or "__eou__" in rows[0]):
        raise NoDialogues(f"{sample.file.name} holds numbers or ids, such as {excerpt(rows[0])}, and no speech")
    firsts = [re.split(r"[\s,;|]", row, maxsplit=1)[0] for row in rows]
    if len(rows) > 1 and are_ids(firsts) and not have_speaker_labels(rows):
        raise UnclearLayout(f"its lines start with ids or numbers, such as {excerpt(firsts[0])}", has_dialogues=None)
    if fraction(END_OF_UTTERANCE.search, rows) >= 0.5:
        if fraction(_CELL_BESIDE_TURNS.search, rows) >= 0.5:
            raise UnclearLayout("it has other columns beside its turns, and they make no table", {"format": "tsv"})
        return replace(asked, format="eou")
    if fraction(lambda text: "\t" in text, rows) >= 0.5:
        return replace(asked, format="tabs")
    if has_empty_lines(sample) or any(map(RULE.fullmatch, rows)) or have_speaker_labels(rows):
        return replace(asked, format="blocks")
    options = [{"format": name} for name in ("blocks", "csv", *["tabs"] * (sample.purpose != Purpose.TRAINING))]
    problem = "it has no empty line, tab or __eou__ to tell where a dialogue ends"
    raise UnclearLayout(problem, *options, has_dialogues=False)


def _find_table(sample: FileSample, asked: FileLayout) -> TableShape | None:
    """Finds a delimiter that gives a header, or else a column of ids or roles. A declared table needs neither."""
    is_named = bool(TABLE_NAME.search(sample.file.name))
    is_asked = asked.is_delimited or bool(asked.text_column or asked.context_column or asked.reply_column)
    delimiters = {"tsv": "\t", "csv": DELIMITERS[1:]}.get(asked.format or "", DELIMITERS)
    tables = [found for each in delimiters if (found := table_with_delimiter(each, sample.head, is_named or is_asked))]
    if with_header := [table for table, _ in tables if table.header]:
        return min(with_header, key=lambda table: (table.first_line, -table.width))
    line, first = next((number, text.strip('" ')) for number, text in sample.head if text.strip())
    heads_prompts = sample.purpose != Purpose.TRAINING and (first in names.CONTEXT or first == asked.context_column)
    if (is_named or is_asked) and (first in names.TURN_LIST or first in names.TEXT or heads_prompts):
        return TableShape(",", 1, line, (first,))
    tight = {table.delimiter: _is_tight(table.delimiter, sample.texts) for table, _ in tables}
    tables.sort(
        key=lambda found: (found[0].delimiter == "\t", found[1], tight[found[0].delimiter], found[0].width),
        reverse=True,
    )
    for table, has_metadata in tables:
        if is_asked or table.delimiter == "\t":
            return table if is_asked or has_metadata else None
        is_tight = tight[table.delimiter]
        is_bare = fraction(END_OF_UTTERANCE.search, sample.texts) < 0.5 and (is_tight or not has_empty_lines(sample))
        if (is_named and is_bare) or (has_metadata and (is_tight or is_named)):
            return table
    return None


def _is_tight(delimiter: str, texts: list[str]) -> bool:
    """Tells a delimiter from the punctuation of prose, which a space follows."""
    return fraction(re.compile(rf"\{delimiter}(?! )").search, [text for text in texts if delimiter in text]) >= 0.9


def has_empty_lines(sample: FileSample) -> bool:
    numbers = [number for number, text in sample.head if text.strip()]
    return any(later > earlier + 1 for earlier, later in pairwise(numbers))


def _is_json(text: str) -> bool:
    try:
        return isinstance(from_json(text), list | dict)
    except ValueError:
        return False
