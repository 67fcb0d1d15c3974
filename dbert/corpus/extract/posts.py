"""Reads trees of replies as posts that name their parents."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from dbert.corpus.dialogue import Post, Turn
from dbert.corpus.extract.exchanges import value_at
from dbert.corpus.extract.record_filter import split_of
from dbert.corpus.extract.turns import TurnReader
from dbert.corpus.formats.records import Record
from dbert.corpus.layout import FileLayout, column, split_names
from dbert.corpus.reading import ReadState
from dbert.corpus.values import as_name
from dbert.errors import excerpt
from dbert.messages.content import BadRecord, text_of

_NO_PARENT = {None, "", "-1", "null", "NULL", "None", "nan", "NaN"}


class PostReader:
    def __init__(self, layout: FileLayout) -> None:
        self._layout, self._turns, self._threads = layout, TurnReader(layout), split_names(layout.dialogue_column)
        self._id, self._parent = layout.id_column or "id", layout.parent_column
        self._no_parent = _NO_PARENT | {layout.root_parent}

    def read_rows(self, records: Iterable[Record], state: ReadState) -> Iterator[Post]:
        split_key = column(self._layout.split_column)
        for record in records:
            try:
                yield self.read_row(record.value, split_of(record, split_key), state.name, record.line)
            except BadRecord as problem:
                state.reject(record.line, problem)

    def read_row(self, row: Any, split: str | None = None, file: str = "", line: int = 0) -> Post:
        if not (own := as_name(value_at(row, self._id))):
            raise BadRecord(f"it has no {self._id}")
        parent = as_name(row.get(self._parent))
        thread = ",".join([as_name(row.get(key)) or "" for key in self._threads]) or None
        parent = None if parent in self._no_parent else parent
        return Post(own, parent, self._turns.read_turn(row), thread, split, file, line)

    def flatten_tree(self, roots: Any) -> list[Post]:
        keys, numbers, posts = split_names(self._layout.replies_column), map(str, count()), []
        waiting: list[tuple[str | None, Any]] = [(None, roots)]
        while waiting:
            parent, nodes = waiting.pop()
            if not isinstance(nodes, list | dict):
                raise BadRecord(f"{excerpt(nodes)} is not a list of replies")
            for node in nodes if isinstance(nodes, list) else [nodes]:
                turn = self._turns.read_turn(node) if isinstance(node, dict) else Turn(text_of(node).strip())
                posts.append(Post(next(numbers), parent, turn))
                waiting += [(posts[-1].id, node[key]) for key in keys if isinstance(node, dict) and node.get(key)]
        return posts
