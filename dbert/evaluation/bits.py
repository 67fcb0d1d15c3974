"""Measures bits per byte, which compares models with different tokenizers, since it is of whole replies as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dbert.data.texts import TextSample
from dbert.inference.contexts import batches
from dbert.inference.responder import Responder
from dbert.packing.indices import lengths_of, offsets_of
from dbert.packing.pack import Flag, Pack
from dbert.packing.speakers import alternating
from dbert.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Bits:
    bits: np.ndarray  # [samples]: of the whole reply and its end
    sizes: np.ndarray  # [samples]: the reply's bytes in UTF-8

    @classmethod
    def measure(cls, responder: Responder, samples: Sequence[TextSample], losses: np.ndarray) -> Self:
        """Adds to `losses`, which stop at the limit of a turn, the loss on the rest of each longer reply."""
        tokenizer, room = responder.processor.stored_tokenizer, responder.model.config.longest_reply
        nats = losses.copy()
        for batch in batches(_long_replies(samples, tokenizer, room), responder.batch):
            pairs = [list(_windows(tokens, tokenizer, room)) for _, tokens in batch]
            windows = Pack.joined([window for own in pairs for pair in own for window in pair])
            offsets = offsets_of(2 * lengths_of(pairs))
            own = np.split(np.arange(offsets[-1]), offsets[1:-1])
            numbers = [number for number, _ in batch]
            sums = responder.log_probabilities_of([samples[number].speech for number in numbers], windows, own)
            nats[numbers] -= np.add.reduceat(sums[1::2] - sums[::2], offsets[:-1] // 2)
        return cls(nats / np.log(2), lengths_of([sample.reply.encode() for sample in samples]))

    def per_byte(self, mask: np.ndarray) -> float:
        return float(self.bits[mask].sum() / self.sizes[mask].sum())


def _long_replies(samples: Sequence[TextSample], tokenizer: Tokenizer, room: int) -> Iterator[tuple[int, np.ndarray]]:
    ids, counts = tokenizer.encode([sample.reply for sample in samples])
    offsets = offsets_of(counts)
    return ((number, ids[offsets[number] : offsets[number + 1]]) for number in np.flatnonzero(counts > room).tolist())


def _windows(tokens: np.ndarray, tokenizer: Tokenizer, room: int) -> Iterator[tuple[Pack, Pack]]:
    """Slides a turn along the reply, by half of its room. Each pair is what it has scored before, and all of it."""

    def as_turn(start: int, stop: int) -> Pack:
        framed, is_cut = np.array([tokenizer.cls_id, *tokens[start:stop], tokenizer.sep_id]), stop < len(tokens)
        return Pack(framed, np.array([len(framed)]), np.array([is_cut * int(Flag.CUT)]), alternating(1))

    kept = max(1, room // 2)
    stride = max(1, room - kept)
    for scored in range(room, len(tokens), stride):
        yield as_turn(scored - kept, scored), as_turn(scored - kept, scored + stride)
