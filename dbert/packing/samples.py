"""Lists the samples that some packs hold, as indices into their turns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dbert.packing.hashing import hash_runs
from dbert.packing.indices import offsets_of, positions_in, ranges
from dbert.packing.pack import Flag, Pack


@dataclass(frozen=True)
class Samples:
    tokens: np.ndarray  # [tokens]
    turn_lengths: np.ndarray  # [turns]
    turn_is_cut: np.ndarray  # [turns]
    turn_speakers: np.ndarray  # [turns]
    turn_dialogues: np.ndarray  # [turns]: numbered from 1; one that spans packs has a number in each
    turn_packs: np.ndarray  # [turns]: the pack that holds the turn
    replies: np.ndarray  # [samples]: a turn
    context_starts: np.ndarray  # [samples]: a turn
    context_lengths: np.ndarray  # [samples]
    repliers: np.ndarray  # [samples]: the speaker of the turn that follows its context
    negatives: np.ndarray  # turns: the replies of further packs, which are only candidates for these samples

    @classmethod
    def of(cls, packs: Sequence[Pack], context_turns: int, negative_packs: Sequence[Pack] = ()) -> Self:
        all_packs = [*packs, *negative_packs]
        turns = Pack.joined(all_packs)
        turn_packs = np.repeat(np.arange(len(all_packs)), [len(pack.turn_lengths) for pack in all_packs])
        replies = np.flatnonzero(turns.has(Flag.REPLY) & (turn_packs < len(packs)))
        firsts = np.flatnonzero(turns.has(Flag.FIRST))
        context_starts = np.maximum(firsts[np.searchsorted(firsts, replies) - 1], replies - context_turns)
        return cls(
            tokens=turns.tokens,
            turn_lengths=turns.turn_lengths,
            turn_is_cut=turns.has(Flag.CUT),
            turn_speakers=turns.turn_speakers,
            turn_dialogues=np.cumsum(turns.has(Flag.FIRST)),
            turn_packs=turn_packs,
            replies=replies,
            context_starts=context_starts,
            context_lengths=replies - context_starts,
            repliers=turns.turn_speakers[replies],
            negatives=np.flatnonzero(turns.has(Flag.REPLY))[len(replies) :],
        )

    @classmethod
    def with_wrong_contexts(cls, packs: Sequence[Pack], lenders: Sequence[Pack], context_turns: int) -> Self:
        """Pairs each pack's replies with the contexts of its lender's samples, to measure the context gain."""
        both = cls.of([*packs, *lenders], context_turns)
        counts = np.bincount(both.packs)
        own, lent = counts[: len(packs)], counts[len(packs) :]
        lender_starts = offsets_of(counts)[len(packs) : -1]
        borrowed = np.repeat(lender_starts, own) + positions_in(own) % np.repeat(lent, own)
        return replace(
            both,
            replies=both.replies[: own.sum()],
            context_starts=both.context_starts[borrowed],
            context_lengths=both.context_lengths[borrowed],
            repliers=both.repliers[borrowed],
        )

    @property
    def packs(self) -> np.ndarray:
        """Returns the pack that holds each sample."""
        return self.turn_packs[self.replies]

    @property
    def context_turns(self) -> np.ndarray:
        """Returns the turns of all contexts, end to end."""
        return ranges(self.context_starts, self.context_lengths)

    @property
    def candidates(self) -> np.ndarray:
        """Returns the turns that the samples' contexts choose among: their replies, and then the negatives."""
        return np.append(self.replies, self.negatives)

    @property
    def is_long(self) -> np.ndarray:
        """Marks the samples with two context turns or more. One turn gives MUR and DUOR nothing to do."""
        return self.context_lengths > 1

    @property
    def reply_lengths(self) -> np.ndarray:
        """Counts each reply's targets. A cut reply's `[SEP]` is none, since the speaker did not stop there."""
        return self.turn_lengths[self.replies] - 1 - self.turn_is_cut[self.replies]

    @property
    def reply_targets(self) -> np.ndarray:
        return self.tokens_of(self.replies, self.reply_lengths, skip=1)

    def memory_lengths(self, token_turns: int) -> np.ndarray:
        """Counts each sample's memory rows: its context's turns, and the tokens of the latest `token_turns`."""
        offsets, ends = offsets_of(self.turn_lengths), self.context_starts + self.context_lengths
        return self.context_lengths + offsets[ends] - offsets[np.maximum(self.context_starts, ends - token_turns)]

    def hashes_of(self, turns: np.ndarray) -> np.ndarray:
        """Returns a 64-bit hash of each turn's tokens."""
        lengths = self.turn_lengths[turns]
        return hash_runs(self.tokens_of(turns, lengths).astype(np.uint64), lengths).view(np.int64)

    def tokens_of(self, turns: np.ndarray, lengths: np.ndarray, skip: int = 0) -> np.ndarray:
        """Returns the first `lengths` tokens of each turn, after `skip` of them, end to end."""
        return self.tokens[ranges(offsets_of(self.turn_lengths)[turns] + skip, lengths)]
