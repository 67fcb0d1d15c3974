"""DialoGPT's TSV: `0.0 turn EOS 1.0 turn<TAB>1.0 reply`, perhaps after a key, and perhaps without the weights."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus.dialects.dialect import TextDialect
from dbert.corpus.dialects.label_first import LABELS
from dbert.corpus.dialects.lines import filled_lines, fitting, peek
from dbert.corpus.findings import Reading
from dbert.corpus.readers.quoting import cells_of, unquoted
from dbert.corpus.readers.text import FLAW, Line
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.values import is_id, share

_WEIGHT = r"(?:[01]|\d\.\d+)(?= |$)"
_SURE_WEIGHT = r"[01]\.0(?= |$)"  # where few turns have one, "1.5 hours" is speech
_PARTED = re.compile(r'("?[01]\.0 .*)[,;]("?[01]\.0 .*)')


def _row(line: str) -> tuple[str, str, str] | None:
    """The key, the context and the reply."""
    cells = [" ".join(cell.split()) for cell in cells_of(line)]
    if len(cells) == 1 and (parted := _PARTED.fullmatch(cells[0])):  # as a spreadsheet saves it
        cells = [unquoted(cell) for cell in parted.groups()]
    if len(cells) == 3 and " " not in cells[0] and (is_id(cells[0].replace(",", "")) or cells[0].lower() in LABELS):
        return cells[0], cells[1], cells[2]
    return ("", cells[0], cells[1]) if len(cells) == 2 else None


def _fits(line: str) -> bool:
    """A header does not."""
    return (row := _row(line)) is not None and not all(map(names.is_column_name, row[1:]))


def _marks(head: list[str]) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """What parts this file's turns, and what their weights look like."""
    rows = [row[1:] for line in fitting(head, _fits) if (row := _row(line))]
    if share(lambda row: all(re.match(_WEIGHT, cell) for cell in row), rows) >= 0.75:
        return re.compile(rf" (?i:EOS) +(?={_WEIGHT})"), re.compile(_WEIGHT)
    for eos in (" EOS ", " eos "):  # in text that talks of a Canon EOS, the replies do so too
        if share(re.compile(eos).search, [context for context, _ in rows]) >= 0.2:
            is_word = share(re.compile(eos).search, [reply for _, reply in rows]) > 0.05
            return None if is_word else (re.compile(eos), re.compile(_SURE_WEIGHT))
    return None


def _turn(text: str, weight: re.Pattern[str]) -> dict[str, Any]:
    match = weight.match(text)
    return {"text": text[match.end() :].strip(), "weight": float(match[0])} if match else {"text": text, "weight": 1.0}


def _records(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    head, lines = peek(filled_lines(lines, _fits, reading))
    eos, weight = _marks(head) or (re.compile(" EOS "), re.compile(_SURE_WEIGHT))
    is_labelled = all(row[0].lower() in LABELS for row in map(_row, head) if row)
    for number, line in lines:
        if FLAW in line:
            continue
        if not (row := _row(line)):
            reading.reject(number, "it is not DialoGPT's context, a tab and the reply")
            continue
        key, context, reply = row
        turns = [_turn(text.strip(), weight) for text in [*eos.split(context), reply]]
        beside = {"label": LABELS[key.lower()]} if is_labelled and key.lower() in LABELS else {"id": key} if key else {}
        yield Record({**beside, "turns": turns}, number)


DIALECT = TextDialect(lambda head: bool(_marks(head)), _records)
