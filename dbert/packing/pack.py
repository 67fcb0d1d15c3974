"""A pack is a few tokenised dialogues within a budget of tokens. It is the unit of storage, order and work."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntFlag
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field

from dbert.packing.indices import offsets_of
from dbert.storage.manifest import FrozenModel

PACK_TOKENS = 512
SHORTEST_TURN = 3  # [CLS], a token, [SEP]


class Limits(FrozenModel):
    max_turn_tokens: int = Field(default=30, ge=SHORTEST_TURN, le=512)  # with [CLS] and [SEP]
    context_turns: int = Field(default=7, ge=1, le=255)

    @property
    def allow_large_packs(self) -> bool:
        return 2 * (self.context_turns + 1) * self.max_turn_tokens > PACK_TOKENS


class Flag(IntFlag):
    REPLY = 1  # trained as a reply; without it, the turn is context only
    FIRST = 2  # no context reaches back past this turn
    REPEATED = 4  # a copy of a turn in the pack before, as context for the rest of its dialogue
    CUT = 8  # shortened to the limit, so its [SEP] does not mark the end of what was said


@dataclass(frozen=True)
class Pack:
    """Holds the turns of a pack, or any longer run of turns before it is cut into packs or after they are joined."""

    tokens: np.ndarray  # [tokens]: the turns, end to end, each as [CLS] ... [SEP]
    turn_lengths: np.ndarray  # [turns]
    turn_flags: np.ndarray  # [turns]: a set of `Flag` each
    turn_speakers: np.ndarray  # [turns]: a number within the dialogue, or the `speaker_id` of a role

    @classmethod
    def joined(cls, packs: Sequence["Pack"]) -> Self:
        return cls(*(np.concatenate([getattr(pack, field.name) for pack in packs]) for field in fields(cls)))

    def has(self, flag: Flag) -> np.ndarray:
        """Returns a mask of the turns that have the flag."""
        return (self.turn_flags & int(flag)) != 0

    def turns(self) -> list[np.ndarray]:
        return np.split(self.tokens, np.cumsum(self.turn_lengths)[:-1])


def pack_dialogues(turns: Pack, limits: Limits) -> Iterator[Pack]:
    """Fills packs in order. A dialogue is cut in two only where its pack would otherwise stay a quarter empty.

    A pack exceeds `PACK_TOKENS` only with one dialogue, and only to hold two of its samples side by side, so that
    cutting it never repeats more turns than it adds. Each turn must be in some sample. Then each pack holds one.
    """
    offsets, two_samples = offsets_of(turns.turn_lengths).tolist(), 2 * (limits.context_turns + 1)
    start = repeated = 0  # of the pack being filled: its first turn, and how many of its turns the one before has

    def pack_up_to(stop: int) -> Pack:
        flags = turns.turn_flags[start:stop].copy()
        flags[:repeated] = flags[:repeated] & int(Flag.CUT) | int(Flag.REPEATED)
        flags[0] |= int(Flag.FIRST)
        tokens = turns.tokens[offsets[start] : offsets[stop]]
        return Pack(tokens, turns.turn_lengths[start:stop], flags, turns.turn_speakers[start:stop])

    for first, end in pairwise([*np.flatnonzero(turns.has(Flag.FIRST)).tolist(), len(turns.turn_lengths)]):
        limit = offsets[start] + PACK_TOKENS
        is_too_full = limit - offsets[first] <= PACK_TOKENS // 4 or offsets[first + 2] > limit
        if start < first and offsets[end] > limit and is_too_full:
            yield pack_up_to(first)
            start, repeated = first, 0
        while offsets[end] > offsets[start] + PACK_TOKENS:
            stop = bisect_right(offsets, offsets[start] + PACK_TOKENS) - 1
            if start >= first and (stop := max(stop, start + two_samples)) >= end:
                break
            yield pack_up_to(stop)
            start = max(first, stop - limits.context_turns)
            repeated = stop - start
    yield pack_up_to(len(turns.turn_lengths))


def unpack_dialogues(packs: Iterable[Pack]) -> Iterator[list[list[int]]]:
    """Yields each dialogue as the tokens of its turns, and joins again those that were cut across packs."""
    dialogue: list[list[int]] = []
    for pack in packs:
        firsts, repeats = pack.has(Flag.FIRST), pack.has(Flag.REPEATED)
        for tokens, is_first, is_repeated in zip(pack.turns(), firsts, repeats, strict=True):
            if is_repeated:
                continue
            if is_first and dialogue:
                yield dialogue
                dialogue = []
            dialogue.append(tokens.tolist())
    if dialogue:
        yield dialogue
