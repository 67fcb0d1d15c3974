"""Gives a split's samples as text, in the order of its packs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dbert.data.split import Split
from dbert.packing.pack import Flag, Pack


class TextSample(NamedTuple):
    context: list[str]
    reply: str


def text_samples(split: Split, first_packs: Iterable[Pack]) -> Iterator[TextSample]:
    """Yields the samples of `first_packs`, which must be the packs that the split begins with."""
    context_turns = split.manifest.limits.context_turns
    turns = ((dialogue, place) for dialogue in split.dialogues() for place in range(len(dialogue)))
    are_replies = (is_reply for pack in first_packs for is_reply in pack.has(Flag.REPLY)[~pack.has(Flag.REPEATED)])
    for is_reply, (dialogue, place) in zip(are_replies, turns, strict=False):
        if is_reply:
            yield TextSample(dialogue[max(0, place - context_turns) : place], dialogue[place])
