"""DialoGPT's TSV: `0.0 turn EOS 1.0 turn<TAB>1.0 reply`, perhaps after a key, or without weights or the tab."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.dialects.label_first import LABELS
from dbert.corpus.dialects.lines import filled_lines, fitting
from dbert.corpus.formats.quoting import cells_of, unquoted
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import FLAW, Line
from dbert.corpus.reading import Reading
from dbert.corpus.values import is_id, share

_WEIGHT = r"(?:[01]|\d\.\d+)(?= |$)"
_SURE_WEIGHT = r"[01]\.0(?= |$)"  # where few turns have one, "1.5 hours" is speech
_USUAL = " EOS ", _SURE_WEIGHT
_UNSPACED = re.compile(r"[,;|](?! )")
_PARTED = re.compile(r'("?[01]\.0 .*)[,;]("?[01]\.0 .*)')


def _row(line: str) -> tuple[str, str, str] | None:
    """Gives the key, the context and the reply."""
    cells = [" ".join(cell.split()) for cell in cells_of(line)]
    if len(cells) == 1 and (parted := _PARTED.fullmatch(cells[0])):  # as a spreadsheet saves it
        cells = [unquoted(cell) for cell in parted.groups()]
    elif len(cells) == 1:
        cells = unquoted(cells[0]).removesuffix(" EOS").rsplit(" EOS ", 1)
    if len(cells) == 3 and " " not in cells[0] and (is_id(cells[0].replace(",", "")) or cells[0].lower() in LABELS):
        return cells[0], cells[1], cells[2]
    return ("", cells[0], cells[1]) if len(cells) == 2 else None


def _fits(line: str) -> bool:
    """A header does not."""
    return (row := _row(line)) is not None and not all(map(names.is_column_name, row[1:]))


def _marks(head: list[str]) -> tuple[str, str] | None:
    """Gives the patterns of what parts this file's turns, and of their weights."""
    lines = fitting(head, _fits)
    rows = [row[1:] for line in lines if (row := _row(line))]
    if share(lambda row: all(re.match(_WEIGHT, cell) for cell in row), rows) >= 0.75:
        return rf" (?i:EOS) +(?={_WEIGHT})", _WEIGHT
    if lines and not any("\t" in line for line in lines):
        return None if share(_UNSPACED.search, lines) >= 0.9 else _USUAL  # which would be a table's delimiter
    for eos in (" EOS ", " eos "):  # in text that talks of a Canon EOS, the replies do so too
        if share(re.compile(eos).search, [context for context, _ in rows]) >= 0.2:
            return None if share(re.compile(eos).search, [reply for _, reply in rows]) > 0.05 else (eos, _SURE_WEIGHT)
    return None


def _variant(head: list[str]) -> tuple[str, ...]:
    is_labelled = all(row[0].lower() in LABELS for line in fitting(head, _fits) if (row := _row(line)))
    return *(_marks(head) or _USUAL), "label" if is_labelled else "id"


def _turn(text: str, weight: str) -> dict[str, Any]:
    match = re.match(weight, text)
    return {"text": text[match.end() :].strip(), "weight": float(match[0])} if match else {"text": text, "weight": 1.0}


def _records(lines: Iterable[Line], reading: Reading, eos: str, weight: str, key_kind: str) -> Iterator[Record]:
    for number, line in filled_lines(lines, _fits, reading):
        if FLAW in line:
            continue
        if not (row := _row(line)):
            reading.reject(number, "it is not DialoGPT's context, a tab and the reply")
            continue
        key, context, reply = row
        turns = [_turn(text.strip(), weight) for text in [*re.split(eos, context), reply]]
        beside = {key_kind: LABELS.get(key.lower(), key) if key_kind == "label" else key} if key else {}
        yield Record({**beside, "turns": turns}, number)


DIALECT = Dialect(_marks, _records, variant=_variant)
