"""The layouts that a file of dialogues can have, each as a function from lines to dialogues."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from dbert.corpus.lines import MAX_DIALOGUE_CHARACTERS, Line
from dbert.errors import one_line

Dialogue = list[str]
Layout = Literal["blocks", "eou", "jsonl", "tabs"]

END_OF_UTTERANCE = re.compile("__eou__", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_TURNS = TypeAdapter(Dialogue)


def read_blocks(lines: Iterable[Line]) -> Iterator[Dialogue]:
    """Weibo's: a turn a line, and an empty line between dialogues."""
    for has_text, block in groupby(lines, key=lambda line: bool(line.text)):
        if not has_text:
            continue
        turns, characters = [], 0
        for line in block:
            turns.append(line.text)
            characters += len(line.text)
            if characters > MAX_DIALOGUE_CHARACTERS:
                raise line.error(f"no empty line has ended this dialogue in {MAX_DIALOGUE_CHARACTERS:,} characters")
        yield turns


def read_eou(lines: Iterable[Line]) -> Iterator[Dialogue]:
    """DailyDialog's: a dialogue a line, and `__eou__` after each turn."""
    for line in lines:
        if line.text:
            *turns, rest = END_OF_UTTERANCE.split(line.text)
            yield [*turns, rest] if rest else turns


def read_jsonl(lines: Iterable[Line]) -> Iterator[Dialogue]:
    """LCCC's: a JSON list of turns a line."""
    for line in lines:
        if line.text:
            try:
                yield _TURNS.validate_json(line.text)
            except ValidationError as error:
                raise line.error(f"not a JSON list of strings ({one_line(error)})") from error


def read_tabs(lines: Iterable[Line]) -> Iterator[Dialogue]:
    """LCCC's other one: a dialogue a line, and a tab between turns."""
    return (_unquoted(line.text.split("\t")) for line in lines if line.text)


def _unquoted(cells: list[str]) -> list[str]:
    """Undoes a spreadsheet's quoting, of every cell or of those that hold quotes. A speaker's own quotes stay."""
    matches = [_QUOTED_CELL.fullmatch(cell) for cell in cells]
    return [
        match[1].replace('""', '"') if match and (all(matches) or '""' in match[1]) else cell
        for cell, match in zip(cells, matches, strict=True)
    ]


READERS: dict[Layout, Callable[[Iterable[Line]], Iterator[Dialogue]]] = {
    "blocks": read_blocks,
    "eou": read_eou,
    "jsonl": read_jsonl,
    "tabs": read_tabs,
}
