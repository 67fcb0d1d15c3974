"""Dialogues that are tokenised and not yet packed. A holdout is drawn by their tokens, so they wait on disk for it."""

import pickle
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import compress
from tempfile import TemporaryFile

import numpy as np

from dbert.packing.pack import Flag, Pack
from dbert.prepare.shuffle import Chunk, chunks_of


@dataclass(frozen=True)
class Tokenised:
    chunk: Chunk
    turns: Pack  # those that some reply sees
    unseen: list[bytes]  # [dialogues]: a path's other turns as JSON, each with its place; mostly empty
    dropped: list[int]  # [dialogues]: how many others it had, if it is no path

    def __add__(self, more: "Tokenised") -> "Tokenised":
        turns = Pack.joined([self.turns, more.turns])
        return Tokenised(self.chunk + more.chunk, turns, self.unseen + more.unseen, self.dropped + more.dropped)

    def only(self, is_kept: np.ndarray) -> "Tokenised":
        """[dialogues] bool"""
        turns, kept = self.turns, is_kept.tolist()
        has_turn = is_kept[np.cumsum(turns.has(Flag.FIRST)) - 1]
        tokens = turns.tokens[np.repeat(has_turn, turns.turn_lengths)]
        return Tokenised(
            list(compress(self.chunk, kept)),
            Pack(tokens, turns.turn_lengths[has_turn], turns.turn_flags[has_turn]),
            list(compress(self.unseen, kept)),
            list(compress(self.dropped, kept)),
        )


class Spool(AbstractContextManager["Spool"]):
    """Its file has no name, so nothing is unpickled that this process did not write."""

    def __init__(self) -> None:
        self._file, self._sizes = TemporaryFile(), list[int]()  # noqa: SIM115 - closed on leaving

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, part: Tokenised) -> Tokenised:
        """Passes it on."""
        pickle.dump(part, self._file)
        self._sizes.append(len(part.chunk))
        return part

    def side(self, held: Container[int], is_held: bool) -> Iterator[Tokenised]:
        """The dialogues at these places, or at all others, in the chunks that they would make alone."""
        self._file.seek(0)
        start, rest = 0, None
        for size in self._sizes:
            part: Tokenised = pickle.load(self._file)
            is_kept = np.fromiter(map(held.__contains__, range(start, start := start + size)), bool) == is_held
            if not is_kept.any():
                continue
            rest = rest + part.only(is_kept) if rest else part.only(is_kept)
            for chunk in list(chunks_of(rest.chunk))[:-1]:
                is_in_chunk = np.arange(len(rest.chunk)) < len(chunk)
                yield rest.only(is_in_chunk)
                rest = rest.only(~is_in_chunk)
        if rest:
            yield rest
