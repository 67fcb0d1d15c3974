"""Defines turns, and the dialogues, contexts and posts that hold them."""

from collections.abc import Container, Iterable
from typing import NamedTuple, Self

from dbert.messages.speech import Speech

MAX_RECORD_CHARACTERS = 5_000_000
MAX_RECORD_BYTES = 4 * MAX_RECORD_CHARACTERS  # a character takes at most four bytes in UTF-8
TOO_LONG = f"it is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"


class Turn(NamedTuple):
    text: str
    speaker: str | None = None
    label: str | None = None
    is_reply: bool = True  # whether the model is trained to produce it, if a turn precedes it


class Dialogue(NamedTuple):
    """Holds all of a record's turns at first. After `TurnFilter`, it holds only speech, with at least one reply."""

    turns: list[Turn]
    id: str | None = None
    split: str | None = None  # the split that the file or a list of ids assigns
    group: str | None = None  # shared by the paths of one tree, and by the segments or windows of one dialogue
    positions: tuple[int, ...] = ()  # each turn's index in the file, if the turns were reordered

    @classmethod
    def from_texts(cls, texts: Iterable[str], context_only: Container[int] = (), group: str | None = None) -> Self:
        return cls([Turn(text, is_reply=index not in context_only) for index, text in enumerate(texts)], group=group)

    @property
    def texts(self) -> list[str]:
        return [turn.text for turn in self.turns]

    @property
    def context_only(self) -> tuple[int, ...]:
        """Lists the indices of the turns that are not trained on, apart from the first turn."""
        return tuple([index for index, turn in enumerate(self.turns) if not turn.is_reply and index])


class Context(NamedTuple):
    """Holds a dialogue to answer or label. Turns that are not speech are blank, so outputs line up with the file."""

    turns: list[Turn]
    positions: tuple[int, ...]  # each turn's index in the file
    split: str | None
    group: str | None
    id: str | None = None

    @property
    def texts(self) -> list[str]:
        return [turn.text for turn in self.turns if turn.text]

    @property
    def speech(self) -> Speech:
        return Speech(self.texts, [turn.speaker for turn in self.turns if turn.text])


class Post(NamedTuple):
    """Holds one turn in a tree of replies, with the id of the post that it answers."""

    id: str
    parent: str | None
    turn: Turn
    thread: str | None = None  # if it is set, ids need only be unique within the thread
    split: str | None = None
    file: str = ""
    line: int = 0
