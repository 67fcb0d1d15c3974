"""What a dialect is."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dbert.corpus.findings import Reading
from dbert.corpus.readers.text import Line
from dbert.corpus.records import Record


@dataclass(frozen=True)
class TextDialect:
    """A way to write dialogues as lines of text."""

    recognises: Callable[[list[str]], bool]  # the first lines that are not empty
    records: Callable[[Iterable[Line], Reading], Iterator[Record]]
    layout: Mapping[str, Any] = field(default_factory=dict)  # of its records, by flag; a user's flags override it


@dataclass(frozen=True)
class RecordDialect:
    """Conventions within JSON or a table."""

    recognises: Callable[[list[dict[str, Any]]], bool]  # the first records
    records: Callable[[Iterable[Record], Reading], Iterator[Record]]  # it may change those that it is given
    layout: Mapping[str, Any] = field(default_factory=dict)
    is_stateless: bool = False  # it reads each record without regard to the others, so a file may be cut
