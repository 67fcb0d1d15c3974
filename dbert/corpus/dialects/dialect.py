"""What a dialect is."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from dbert.corpus.formats.records import Record

T = TypeVar("T")  # a line of text, or a row of JSON or of a table


@dataclass(frozen=True)
class Dialect(Generic[T]):
    """Detection shows `recognises` and `variant` the first items. `records` gets all, the reading and that variant."""

    recognises: Callable[[list[T]], object]
    records: Callable[..., Iterator[Record]]
    layout: Mapping[str, Any] = field(default_factory=dict)  # of its records, by flag; a user's flags override it
    variant: Callable[[list[T]], tuple[str, ...]] = lambda head: ()
    is_stateless: bool = False  # it reads each record without regard to the others, so a file may be cut
