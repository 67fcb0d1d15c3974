"""A dialogue, as a file has it and as it is trained on."""

from typing import NamedTuple

MAX_RECORD_CHARACTERS = 5_000_000
TOO_LONG = f"it is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"

Labels = tuple[str | None, ...]  # one for each turn, or none at all


class Transcript(NamedTuple):
    """With its empty turns, system prompts and tool turns."""

    turns: list[str]
    speakers: list[str] | None = None
    id: str | None = None
    split: str | None = None
    context_only: tuple[int, ...] = ()  # turns that the file marks so, or that another path of their tree trains
    family: str | None = None
    is_lines: bool = False  # whether the turns are mere lines, of which one without a speaker goes on from the last
    labels: Labels = ()

    def characters(self) -> int:
        return sum(map(len, self.turns))

    def each_label(self) -> Labels:
        return self.labels or (None,) * len(self.turns)


class Post(NamedTuple):
    """A turn in a tree of replies."""

    id: str
    parent: str | None
    text: str
    speaker: str | None = None
    is_trained: bool = True
    thread: str | None = None  # where there is one, ids need be unique only within it
    split: str | None = None
    label: str | None = None
    line: int = 0


class Dialogue(NamedTuple):
    """For training, it has two turns or more, none is empty, and one at least is a reply.

    As a context, it keeps each turn's place, and one that is no speech is empty.
    """

    turns: list[str]
    context_only: tuple[int, ...] = ()  # the turns after the first that are no replies
    split: str | None = None  # where the file or a list of ids puts it
    family: str | None = None  # shared by the paths of one tree, or the windows of one dialogue
    labels: Labels = ()
