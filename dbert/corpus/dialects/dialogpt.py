"""Reads DialoGPT's TSV: `0.0 turn EOS 1.0 turn<TAB>1.0 reply`, perhaps after a key, or without weights or the tab."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus import names
from dbert.corpus.dialects.dialect import Dialect, content_lines, fitting_lines
from dbert.corpus.dialects.label_first import LABELS
from dbert.corpus.formats.quoting import cells_of, unquote
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction, is_id

_WEIGHT = r"(?:[01]|\d\.\d+)(?= |$)"
_SURE_WEIGHT = r"[01]\.0(?= |$)"  # where few turns have one, "1.5 hours" is speech
_USUAL = " EOS ", _SURE_WEIGHT
_UNSPACED = re.compile(r"[,;|](?! )")
_TWO_CSV_CELLS = re.compile(r'("?[01]\.0 .*)[,;]("?[01]\.0 .*)')


def _parse_line(line: str) -> tuple[str, str, str] | None:
    """Returns a line's key, context and reply, or None if it does not have that form."""
    cells = [" ".join(cell.split()) for cell in cells_of(line)]
    if len(cells) == 1 and (match := _TWO_CSV_CELLS.fullmatch(cells[0])):  # as a spreadsheet saves it
        cells = [unquote(cell) for cell in match.groups()]
    elif len(cells) == 1:
        cells = unquote(cells[0]).removesuffix(" EOS").rsplit(" EOS ", 1)
    if len(cells) == 3 and " " not in cells[0] and (is_id(cells[0].replace(",", "")) or cells[0].lower() in LABELS):
        return cells[0], cells[1], cells[2]
    return ("", cells[0], cells[1]) if len(cells) == 2 else None


def _is_data_line(line: str) -> bool:
    return (row := _parse_line(line)) is not None and not all(map(names.is_column_name, row[1:]))


def _find_patterns(head: list[str]) -> tuple[str, str] | None:
    """Returns this file's patterns for a turn separator and for a weight, or None if the file is not DialoGPT's."""
    lines = fitting_lines(head, _is_data_line)
    rows = [row[1:] for line in lines if (row := _parse_line(line))]
    if fraction(lambda row: all(re.match(_WEIGHT, cell) for cell in row), rows) >= 0.75:
        return rf" (?i:EOS) +(?={_WEIGHT})", _WEIGHT
    if lines and not any("\t" in line for line in lines):
        return None if fraction(_UNSPACED.search, lines) >= 0.9 else _USUAL  # which would be a table's delimiter
    for eos in (" EOS ", " eos "):  # in text that talks of a Canon EOS, the replies do so too
        if fraction(re.compile(eos).search, [context for context, _ in rows]) >= 0.2:
            is_in_replies = fraction(re.compile(eos).search, [reply for _, reply in rows]) > 0.05
            return None if is_in_replies else (eos, _SURE_WEIGHT)
    return None


def _detect_variant(head: list[str]) -> tuple[str, ...]:
    """Returns the two patterns of `_find_patterns`, and whether a line's key is a "label" or an "id"."""
    rows = filter(None, map(_parse_line, fitting_lines(head, _is_data_line)))
    is_labelled = all(key.lower() in LABELS for key, _, _ in rows)
    return *(_find_patterns(head) or _USUAL), "label" if is_labelled else "id"


def _parse_turn(text: str, weight: re.Pattern[str]) -> dict[str, Any]:
    match = weight.match(text)
    return {"text": text[match.end() :].strip(), "weight": float(match[0])} if match else {"text": text, "weight": 1.0}


def _read_records(lines: Iterable[Line], state: ReadState, eos: str, weight: str, key_kind: str) -> Iterator[Record]:
    separator, weight_pattern = re.compile(eos), re.compile(weight)
    for number, line in content_lines(lines, _is_data_line, state):
        if BAD_BYTE in line:
            continue
        if not (row := _parse_line(line)):
            state.reject(number, "it is not DialoGPT's context, a tab and the reply")
            continue
        key, context, reply = row
        turns = [_parse_turn(text.strip(), weight_pattern) for text in [*separator.split(context), reply]]
        beside = {key_kind: LABELS.get(key.lower(), key) if key_kind == "label" else key} if key else {}
        yield Record({**beside, "turns": turns}, number)


DIALECT = Dialect(_find_patterns, _read_records, variant=_detect_variant)
