"""Tells a text file's format from its first lines, and refuses what it would misread."""

import re
from itertools import pairwise

from pydantic_core import from_json

from dbert.corpus.apply.cells import END_OF_UTTERANCE
from dbert.corpus.findings import Doubt, NoDialogues, Reading, glimpse
from dbert.corpus.layout import Format, Layout
from dbert.corpus.readers.plain import RULE
from dbert.corpus.readers.quoting import whole_rows
from dbert.corpus.readers.tables import DELIMITERS, Table
from dbert.corpus.readers.text import Line
from dbert.corpus.schema import names
from dbert.corpus.schema.values import are_ids, is_id, share
from dbert.corpus.speakers import are_labelled

# And not [微笑], [1] Hello, or [03.04.21, 09:15].
_START_OF_JSON = re.compile(r'\[\s*(\Z|["\[{\]]|null\s*,|-?\d+(\.\d+)?\s*,(?!\s*\d+:))|\{\s*(\Z|["}])')
_DELIMITER_AFTER_TURN = re.compile(r'__eou__ *"?[,;|]', re.IGNORECASE)  # hi __eou__,greeting
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


def detect_format(head: list[Line], layout: Layout, reading: Reading) -> Format:
    rows = [text for _, text in whole_rows((number, text.strip()) for number, text in head) if text]
    if not rows:
        raise NoDialogues(f"{reading.name} is empty")
    if len(rows) > 1 and rows[0] not in "[{" and share(_is_json, rows) >= 0.5:
        return "jsonl"
    is_wrapped = rows[-1].endswith(("]", "}", "```"))  # a title, a comment or a code fence may stand before it
    if any(_START_OF_JSON.match("\n".join(rows[start : start + 2])) for start in range(3 if is_wrapped else 1)):
        return "json"
    if table := find_table(head, layout, reading):
        return "tsv" if table.delimiter == "\t" else "csv"
    refuse_labels_alone(head, reading)
    _refuse_labels_beside_speech(rows)
    if share(END_OF_UTTERANCE.search, rows) >= 0.5:
        if share(_has_cell_beside_turns, rows) >= 0.5:
            raise Doubt("it has other columns beside its turns, and they make no table", {"format": "tsv"})
        if len(rows) > 1 and not any(END_OF_UTTERANCE.search(text, 0, len(text) - 1) for text in rows):
            raise Doubt("it has one turn a line, each with __eou__")
        return "eou"
    if share(lambda text: "\t" in text, rows) >= 0.5:
        return "tabs"
    if has_gaps(head) or any(map(RULE.fullmatch, rows)) or are_labelled(rows):
        return "blocks"
    options = [{"format": name} for name in ("blocks", "csv", *["tabs"] * reading.as_contexts)]
    problem = "it has no empty line, tab or __eou__ that would tell where a dialogue ends"
    raise Doubt(problem, *options, has_dialogues=False)


def find_table(head: list[Line], layout: Layout, reading: Reading) -> Table | None:
    """The split with a header, or else with a column of labels. A file that is said to be a table needs neither."""
    is_named = is_named_as_table(reading.name)
    delimiters = {"tsv": "\t", "csv": DELIMITERS[1:]}.get(layout.format or "", DELIMITERS)
    is_asked = layout.is_delimited or bool(layout.text_column or layout.context_column or layout.reply_column)
    tables = [table for delimiter in delimiters if (table := Table.of(head, delimiter, is_named or is_asked))]
    if with_header := [table for table in tables if table.header]:
        return min(with_header, key=lambda table: (table.first_line, -table.width))
    first = next(((number, text.strip('" ')) for number, text in head if text.strip()), (1, ""))
    heads_prompts = reading.as_contexts and (first[1] in names.CONTEXT or first[1] == layout.context_column)
    if (is_named or is_asked) and (first[1] in names.TURN_LIST or first[1] in names.TEXT or heads_prompts):
        return Table(",", 1, first[0], [first[1]], has_labels=False, is_ragged=False)
    texts = [text for _, text in head if text.strip()]
    for table in sorted(tables, key=lambda table: (table.delimiter != "\t", -table.width)):
        # Prose has commas too, but a space follows them.
        unspaced = re.compile(rf"\{table.delimiter}(?! )")
        splits = table.delimiter == "\t" or share(unspaced.search, [t for t in texts if table.delimiter in t]) >= 0.9
        is_plain = table.delimiter == "\t" or share(END_OF_UTTERANCE.search, texts) >= 0.5
        is_bare_csv = is_named and not is_plain and (splits or not has_gaps(head))
        if is_asked or is_bare_csv or (table.has_labels and (splits or is_named)):
            return table
        if table.delimiter == "\t":
            return None
    return None


def is_named_as_table(name: str) -> bool:
    return bool(_TABLE_NAME.search(name))


def has_gaps(head: list[Line]) -> bool:
    numbers = [number for number, text in head if text.strip()]
    return any(later > earlier + 1 for earlier, later in pairwise(numbers))


def refuse_labels_alone(head: list[Line], reading: Reading) -> None:
    """DailyDialog's archives have files of act and emotion labels, and MultiWOZ has lists of ids."""
    texts = [text.strip() for _, text in head if text.strip()]
    if texts and all(is_id(text[:100]) for text in texts) and not (has_gaps(head) or "__eou__" in texts[0]):
        raise NoDialogues(f"{reading.name} holds numbers or ids, such as {glimpse(texts[0])}, and no speech")


def _refuse_labels_beside_speech(rows: list[str]) -> None:
    firsts, lasts = [re.split(r"[\s,;|]", row, maxsplit=1)[0] for row in rows], [row.split("\t")[-1] for row in rows]
    for place, cells in (("start", firsts), ("end", lasts)):
        if len(rows) > 1 and are_ids(cells) and not are_labelled(rows):
            raise Doubt(
                f"its lines {place} with ids or numbers, such as {glimpse(cells[0])}, which would be read as speech",
                {"format": "tsv", "select": "values(@)[1:]" if place == "start" else "values(@)[:-1]"},
            )


def _is_json(text: str) -> bool:
    try:
        return isinstance(from_json(text), list | dict)
    except ValueError:
        return False


def _has_cell_beside_turns(text: str) -> bool:
    *turns, rest = END_OF_UTTERANCE.split(text)
    return "\t" in rest or any("\t" in turn.strip() for turn in turns) or bool(_DELIMITER_AFTER_TURN.search(text))
