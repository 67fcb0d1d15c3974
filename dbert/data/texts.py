"""Gives a split's samples as text, in the order of its packs."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dbert.data.split import Split
from dbert.messages.speech import Speech
from dbert.packing.pack import Flag, Pack
from dbert.packing.speakers import speaker_id


class TextSample(NamedTuple):
    context: list[str]
    reply: str
    speakers: tuple[str, ...] = ()  # of the context's turns and then of the reply: a role, or else a number

    @property
    def speech(self) -> Speech:
        speakers = self.speakers or (None,) * (len(self.context) + 1)
        return Speech(self.context, speakers[:-1], speakers[-1])


def text_samples(split: Split, first_packs: Iterable[Pack]) -> Iterator[TextSample]:
    """Yields the samples of `first_packs`, which must be the packs that the split begins with."""
    context_turns = split.manifest.limits.context_turns
    roles = {speaker_id(role): role for role in split.manifest.role_names}
    turns = ((dialogue, place) for dialogue in split.dialogues() for place in range(len(dialogue)))
    latest = deque[str](maxlen=context_turns + 1)
    for (is_reply, speaker), (dialogue, place) in zip(_new_turns(first_packs), turns, strict=False):
        latest.append(roles.get(speaker) or f"speaker {speaker}")
        if is_reply:
            context = dialogue[max(0, place - context_turns) : place]
            speakers = tuple(latest)[-1 - len(context) :] if split.manifest.roles is not None else ()
            yield TextSample(context, dialogue[place], speakers)


def _new_turns(packs: Iterable[Pack]) -> Iterator[tuple[bool, int]]:
    """Yields whether each turn is a reply, and its speaker. It passes over those that a pack repeats."""
    for pack in packs:
        is_new = ~pack.has(Flag.REPEATED)
        yield from zip(pack.has(Flag.REPLY)[is_new].tolist(), pack.turn_speakers[is_new].tolist(), strict=True)
