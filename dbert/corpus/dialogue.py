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
    places: tuple[int, ...] = ()  # of the turns in the file, if that has them in another order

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
    """No turn is empty. For training there are two or more, and one at least is a reply."""

    turns: list[str]
    context_only: tuple[int, ...] = ()  # the turns after the first that are no replies
    split: str | None = None  # where the file or a list of ids puts it
    family: str | None = None  # shared by the paths of one tree, or the windows of one dialogue
    given: Transcript | None = None  # of a context: with all its turns, of which any that is no speech is empty
