"""The layouts that a file of dialogues can have, each as a function from lines to dialogues."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from dbert.corpus.lines import MAX_DIALOGUE_CHARACTERS, Line
from dbert.corpus.quoting import cells_of, unquoted, whole_rows
from dbert.errors import one_line

Dialogue = list[str]
Layout = Literal["blocks", "eou", "jsonl", "tabs"]

END_OF_UTTERANCE = re.compile("__eou__", re.IGNORECASE)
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
    for row in whole_rows(lines):
        if row.text:
            *turns, rest = END_OF_UTTERANCE.split(unquoted(row.text))
            yield [*turns, rest] if rest.strip() else turns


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
    return (cells_of(row.text) for row in whole_rows(lines) if row.text)


READERS: dict[Layout, Callable[[Iterable[Line]], Iterator[Dialogue]]] = {
    "blocks": read_blocks,
    "eou": read_eou,
    "jsonl": read_jsonl,
    "tabs": read_tabs,
}
