"""A dialogue, as a file has it and as it is trained on."""

from typing import NamedTuple

MAX_RECORD_CHARACTERS = 5_000_000
TOO_LONG = f"it is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters"


class Transcript(NamedTuple):
    """With its empty turns, system prompts and tool turns."""

    turns: list[str]
    speakers: list[str] | None = None
    id: str | None = None
    split: str | None = None


class Dialogue(NamedTuple):
    """No turn is empty. For training there are two or more, and one at least is a reply."""

    turns: list[str]
    context_only: tuple[int, ...] = ()  # the turns after the first that are no replies
    split: str | None = None  # where the file or a list of ids puts it
