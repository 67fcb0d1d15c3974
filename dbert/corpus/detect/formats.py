"""Tells a file's format, or its dialect of text, from its first bytes or lines."""

import re
from dataclasses import replace
from itertools import pairwise

from pydantic_core import from_json

from dbert.corpus import names
from dbert.corpus.detect.sample import Doubt, Purpose, Sample
from dbert.corpus.detect.speakers import are_labelled
from dbert.corpus.detect.tables import split_by
from dbert.corpus.dialects import TEXT_DIALECTS
from dbert.corpus.formats.arrow import is_arrow, is_parquet
from dbert.corpus.formats.cells import END_OF_UTTERANCE
from dbert.corpus.formats.plain import RULE
from dbert.corpus.formats.quoting import whole_rows
from dbert.corpus.formats.tables import DELIMITERS
from dbert.corpus.layout import FileLayout, Format, Table
from dbert.corpus.reading import NoDialogues
from dbert.corpus.values import are_ids, is_id, share
from dbert.errors import excerpt

YAML_NAME = re.compile(r"\.ya?ml(\.\w+)?$", re.IGNORECASE)
# And not [微笑], [1] Hello, or [03.04.21, 09:15].
_START_OF_JSON = re.compile(r'\[\s*(\Z|["\[{\]]|null\s*,|-?\d+(\.\d+)?\s*,(?!\s*\d+:))|\{\s*(\Z|["}])')
_CELL_BESIDE_TURNS = re.compile(r'__eou__ *"?[,;|]|(?<!__eou__)(?<!__eou__ )\t(?! *__eou__)|__eou__ *\t(?!.*__eou__)')
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


def with_format(sample: Sample, asked: FileLayout) -> FileLayout:
    file = sample.file
    if asked.reader:
        return replace(asked, format="jsonl")
    binary: Format | None = "parquet" if is_parquet(file) else "arrow" if is_arrow(file) else None
    if asked.format in ("parquet", "arrow") and not (binary or file.is_chosen):
        raise NoDialogues(f"{file.name} is not --format {asked.format}")
    if binary or asked.format in ("parquet", "arrow", "yaml") or (YAML_NAME.search(file.name) and not asked.format):
        return asked.filled(format=binary or "yaml")
    if not (texts := sample.texts):
        raise NoDialogues(f"{file.name} is empty")
    if not (asked.format or asked.dialect or asked.says_where_turns_are):
        asked = asked.filled(
            dialect=next((name for name, each in TEXT_DIALECTS.items() if each.recognises(texts)), None)
        )
    if dialect := TEXT_DIALECTS.get(asked.dialect or ""):
        return replace(asked, variant=dialect.variant(texts))
    layout = asked if asked.format else replace(asked, format=_format_of(sample, asked))
    if layout.is_delimited and not (layout := replace(layout, table=_find_table(sample, asked))).table:
        raise NoDialogues(f"{file.name} has no columns as --format {layout.format}")
    layout = replace(layout, keeps_empty_cells=sample.purpose != Purpose.TRAINING)
    if layout.format == "blocks":
        has_rules = any(map(RULE.fullmatch, texts)) and not _has_gaps(sample)
        return replace(layout, has_rules=has_rules, is_quoted=bool(_TABLE_NAME.search(file.name)))
    return layout


def _format_of(sample: Sample, asked: FileLayout) -> Format:
    rows = [text for _, text in whole_rows((number, text.strip()) for number, text in sample.head) if text]
    if len(rows) > 1 and rows[0] not in "[{" and share(_is_json, rows) >= 0.5:
        return "jsonl"
    is_wrapped = rows[-1].endswith(("]", "}", "```"))  # a title, a comment or a code fence may stand before it
    if any(_START_OF_JSON.match("\n".join(rows[start : start + 2])) for start in range(3 if is_wrapped else 1)):
        return "json"
    if table := _find_table(sample, asked):
        return "tsv" if table.delimiter == "\t" else "csv"
    if all(is_id(text[:100]) for text in rows) and not (_has_gaps(sample) or "__eou__" in rows[0]):
        raise NoDialogues(f"{sample.file.name} holds numbers or ids, such as {excerpt(rows[0])}, and no speech")
    if len(rows) > 1 and are_ids(firsts := [re.split(r"[\s,;|]", row)[0] for row in rows]) and not are_labelled(rows):
        raise Doubt(f"its lines start with ids or numbers, such as {excerpt(firsts[0])}", has_dialogues=None)
    if share(END_OF_UTTERANCE.search, rows) >= 0.5:
        if share(_CELL_BESIDE_TURNS.search, rows) >= 0.5:
            raise Doubt("it has other columns beside its turns, and they make no table", {"format": "tsv"})
        return "eou"
    if share(lambda text: "\t" in text, rows) >= 0.5:
        return "tabs"
    if _has_gaps(sample) or any(map(RULE.fullmatch, rows)) or are_labelled(rows):
        return "blocks"
    options = [{"format": name} for name in ("blocks", "csv", *["tabs"] * (sample.purpose != Purpose.TRAINING))]
    raise Doubt("it has no empty line, tab or __eou__ to tell where a dialogue ends", *options, has_dialogues=False)


def _find_table(sample: Sample, asked: FileLayout) -> Table | None:
    """Finds the split with a header, or else with a column of labels. A file said to be a table needs neither."""
    is_named = bool(_TABLE_NAME.search(sample.file.name))
    is_asked = asked.is_delimited or bool(asked.text_column or asked.context_column or asked.reply_column)
    delimiters = {"tsv": "\t", "csv": DELIMITERS[1:]}.get(asked.format or "", DELIMITERS)
    splits = [split for delimiter in delimiters if (split := split_by(delimiter, sample.head, is_named or is_asked))]
    if with_header := [table for table, _ in splits if table.header]:
        return min(with_header, key=lambda table: (table.first_line, -table.width))
    line, first = next((number, text.strip('" ')) for number, text in sample.head if text.strip())
    heads_prompts = sample.purpose != Purpose.TRAINING and (first in names.CONTEXT or first == asked.context_column)
    if (is_named or is_asked) and (first in names.TURN_LIST or first in names.TEXT or heads_prompts):
        return Table(",", 1, line, (first,))
    for table, has_labels in sorted(splits, key=lambda split: (split[0].delimiter != "\t", -split[0].width)):
        if is_asked or table.delimiter == "\t":
            return table if is_asked or has_labels else None
        # Prose has commas too, but a space follows them.
        texts = [text for text in sample.texts if table.delimiter in text]
        is_tight = share(re.compile(rf"\{table.delimiter}(?! )").search, texts) >= 0.9
        is_bare = share(END_OF_UTTERANCE.search, sample.texts) < 0.5 and (is_tight or not _has_gaps(sample))
        if (is_named and is_bare) or (has_labels and (is_tight or is_named)):
            return table
    return None


def _has_gaps(sample: Sample) -> bool:
    numbers = [number for number, text in sample.head if text.strip()]
    return any(later > earlier + 1 for earlier, later in pairwise(numbers))


def _is_json(text: str) -> bool:
    try:
        return isinstance(from_json(text), list | dict)
    except ValueError:
        return False
