"""A pack: a few tokenised dialogues within a fixed budget of tokens. The unit of storage, order and work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from dbert.data.tokenizer import Tokenizer
from dbert.manifest import Record

SHORTEST_TURN = 3  # [CLS], a token, [SEP]
_LONGEST_TOKEN = 100  # characters; WordPiece gives up on a longer word


class Limits(Record):
    max_turn_tokens: int = Field(default=30, ge=SHORTEST_TURN, le=512)  # with [CLS] and [SEP]
    context_turns: int = Field(default=7, ge=1, le=255)

    @property
    def pack_tokens(self) -> int:
        """Room for two of the longest samples, so that cutting a dialogue never repeats more than it adds."""
        return max(512, 2 * (self.context_turns + 1) * self.max_turn_tokens)


class Flag(IntEnum):
    """Bits. Not an IntFlag, whose operators are too slow for each turn of a corpus."""

    REPLY = 1  # trained as a reply; without it, the turn is context only
    FIRST = 2  # no context reaches back past this turn
    REPEATED = 4  # a copy of a turn in the pack before, as context for the rest of its dialogue
    CUT = 8  # shortened to the limit, so its [SEP] does not mark the end of what was said


class Turn(NamedTuple):
    tokens: list[int]  # [CLS] ... [SEP]
    is_cut: bool = False
    is_reply: bool = True  # unless it is its dialogue's first


def frame_turns(texts: Sequence[str], tokenizer: Tokenizer, limits: Limits) -> list[Turn]:
    room, first, last = limits.max_turn_tokens - 2, tokenizer.cls_id, tokenizer.sep_id
    most_characters = limits.max_turn_tokens * _LONGEST_TOKEN  # what lies beyond is not worth tokenising
    encoded = tokenizer.encode([text[:most_characters] for text in texts])
    return [
        # Text can be all characters that the tokenizer strips, such as joiners.
        Turn([first, *(ids[:room] or [tokenizer.unk_id]), last], len(ids) > room or len(text) > most_characters)
        for text, ids in zip(texts, encoded, strict=True)
    ]


@dataclass(frozen=True)
class Pack:
    tokens: np.ndarray  # [tokens]: the turns, end to end
    turn_lengths: np.ndarray  # [turns]
    turn_flags: np.ndarray  # [turns]: a set of `Flag` each

    @classmethod
    def of(cls, turns: Sequence[tuple[Turn, int]]) -> Self:
        return cls(
            tokens=np.fromiter(chain.from_iterable(turn.tokens for turn, _ in turns), np.int64),
            turn_lengths=np.array([len(turn.tokens) for turn, _ in turns]),
            turn_flags=np.array([flags | Flag.CUT if turn.is_cut else flags for turn, flags in turns]),
        )

    @classmethod
    def joined(cls, packs: Sequence["Pack"]) -> Self:
        return cls(*(np.concatenate([getattr(pack, field.name) for pack in packs]) for field in fields(cls)))

    def has(self, flag: Flag) -> np.ndarray:
        """[turns] bool"""
        return (self.turn_flags & int(flag)) != 0


def pack_dialogues(dialogues: Iterable[Sequence[Turn]], limits: Limits) -> Iterator[Pack]:
    """Fills packs in order. A dialogue is cut in two only where its pack would otherwise stay a quarter empty.

    Each turn must be in some sample. Then so is one in each pack.
    """
    filled: list[tuple[Turn, int]] = []
    budget = room = limits.pack_tokens
    for dialogue in dialogues:
        if _size(dialogue) > room and (room <= budget // 4 or _size(dialogue[:2]) > room):
            yield Pack.of(filled)
            filled, room = [], budget
        for index, turn in enumerate(dialogue):
            if len(turn.tokens) > room:
                yield Pack.of(filled)
                first, *rest = context = dialogue[max(0, index - limits.context_turns) : index]
                filled = [(first, Flag.REPEATED | Flag.FIRST), *((earlier, Flag.REPEATED) for earlier in rest)]
                room = budget - _size(context)
            filled.append((turn, Flag.FIRST if not index else Flag.REPLY if turn.is_reply else 0))
            room -= len(turn.tokens)
    if filled:
        yield Pack.of(filled)


def unpack_dialogues(packs: Iterable[Pack]) -> Iterator[list[list[int]]]:
    """The tokens of each turn of each dialogue, with cut dialogues joined again."""
    dialogue: list[list[int]] = []
    for pack in packs:
        turns = np.split(pack.tokens, np.cumsum(pack.turn_lengths)[:-1])
        for tokens, is_first, is_repeated in zip(turns, pack.has(Flag.FIRST), pack.has(Flag.REPEATED), strict=True):
            if is_repeated:
                continue
            if is_first and dialogue:
                yield dialogue
                dialogue = []
            dialogue.append(tokens.tolist())
    if dialogue:
        yield dialogue


def _size(turns: Sequence[Turn]) -> int:
    return sum(len(turn.tokens) for turn in turns)
