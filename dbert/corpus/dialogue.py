"""Turns, and the dialogues, contexts and posts that hold them."""

from collections.abc import Container, Iterable
from typing import NamedTuple, Self

MAX_RECORD_CHARACTERS = 5_000_000
MAX_RECORD_BYTES = 4 * MAX_RECORD_CHARACTERS  # the most that they can take in UTF-8
TOO_LONG = f"it is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"


class Turn(NamedTuple):
    text: str
    speaker: str | None = None
    label: str | None = None
    is_reply: bool = True  # whether it is trained, given a turn before it


class Dialogue(NamedTuple):
    """As extracted, it has all of a record's turns. For training it has only speech, with one reply or more."""

    turns: list[Turn]
    id: str | None = None
    split: str | None = None  # where the file or a list of ids puts it
    group: str | None = None  # shared by the paths of one tree, and by the pieces or windows of one dialogue
    places: tuple[int, ...] = ()  # of the turns in the file, if that has them in another order

    @classmethod
    def of(cls, texts: Iterable[str], context_only: Container[int] = (), group: str | None = None) -> Self:
        return cls([Turn(text, is_reply=place not in context_only) for place, text in enumerate(texts)], group=group)

    @property
    def texts(self) -> list[str]:
        return [turn.text for turn in self.turns]

    @property
    def context_only(self) -> tuple[int, ...]:
        """Lists the turns after the first that are not trained."""
        return tuple([place for place, turn in enumerate(self.turns) if not turn.is_reply and place])


class Context(NamedTuple):
    """A dialogue to answer or to label. A turn that is no speech is empty, so that outputs line up with the file."""

    turns: list[Turn]
    places: tuple[int, ...]  # of the turns in the file
    split: str | None
    group: str | None

    @property
    def texts(self) -> list[str]:
        return [turn.text for turn in self.turns if turn.text]


class Post(NamedTuple):
    """A turn in a tree of replies."""

    id: str
    parent: str | None
    turn: Turn
    thread: str | None = None  # where there is one, ids need be unique only within it
    split: str | None = None
    file: str = ""
    line: int = 0
