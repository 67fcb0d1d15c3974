"""Computes the log-probabilities of many candidate replies to each of several contexts.

A context's candidates are packed into blocks of their own, which all attend to one copy of its memory.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from dbert.model.dialogbert import DialogBert
from dbert.model.layout import Padded
from dbert.model.memory import Memory
from dbert.model.packed import Packed
from dbert.model.vocabulary_loss import cross_entropies
from dbert.packing.batch import Blocks, Ragged, as_index
from dbert.packing.blocks import choose_blocks
from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.packing.pack import Flag, Pack
from dbert.packing.shapes import block_width

_ROWS_AT_ONCE = {"cpu": 1024, "cuda": 65_536}  # a CPU is fastest on what fits its cache


class _Chunk(NamedTuple):
    """Holds as many of one context's candidates as fit in one pass of the decoder."""

    context: int
    places: np.ndarray  # among all the pairs
    blocks: np.ndarray  # the block of each candidate


def target_counts(replies: Pack) -> np.ndarray:
    """Counts each reply's target tokens. The `[SEP]` of a cut reply is not one."""
    return replies.turn_lengths - 1 - replies.has(Flag.CUT)


def log_probabilities(model: DialogBert, memory: Memory, replies: Pack, candidates: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the log-probability of each candidate of each context in `memory`, end to end.

    `candidates` has, for each context, indices into `replies`.
    """
    assert isinstance(memory.layout, Padded)
    numbers = np.concatenate(candidates)
    starts, lengths = offsets_of(replies.turn_lengths)[numbers], target_counts(replies)[numbers]
    width, sums = block_width(int(lengths.max(initial=0))), np.empty(len(numbers))
    most_blocks = max(1, _ROWS_AT_ONCE["cpu" if model.device.type == "cpu" else "cuda"] // width)
    memory_lengths = memory.layout.mask.sum(1).tolist()
    chunks = _chunks(offsets_of(lengths_of(candidates)), lengths, width, most_blocks)
    waiting = sorted(chunks, key=lambda chunk: (chunk.blocks.max(), memory_lengths[chunk.context]))
    while waiting:
        each = int(waiting[-1].blocks.max()) + 1
        batch, waiting = waiting[-(most_blocks // each) :], waiting[: -(most_blocks // each)]
        places = np.concatenate([chunk.places for chunk in batch])
        chosen = np.concatenate([chunk.blocks + number * each for number, chunk in enumerate(batch)])
        blocks = Blocks.of(lengths[places], chosen, (len(batch) * each, width), int(lengths[places].sum()))
        layout = Packed(Ragged.in_blocks(lengths[places], blocks).to(model.device))
        rows = ranges(starts[places], lengths[places])
        inputs, targets = (as_index(replies.tokens[rows + skip]).to(model.device) for skip in (0, 1))
        own = memory.select(torch.tensor([chunk.context for chunk in batch], device=model.device)).compacted()
        losses = model.decoder(inputs, layout, own, targets, cross_entropies).double().cpu().numpy()
        sums[places] = -np.add.reduceat(losses, offsets_of(lengths[places])[:-1])
    return sums


def _chunks(offsets: np.ndarray, lengths: np.ndarray, width: int, most_blocks: int) -> Iterator[_Chunk]:
    """Packs each context's candidates into blocks, and splits those into chunks of at most `most_blocks`."""
    for context in np.flatnonzero(np.diff(offsets)).tolist():
        places = np.arange(offsets[context], offsets[context + 1])
        blocks = choose_blocks(lengths[places], width)
        count = -(-(blocks.max() + 1) // most_blocks)  # of chunks, which take the blocks in turn
        yield from (
            _Chunk(context, places[own], blocks[own] // count) for own in np.arange(count)[:, None] == blocks % count
        )
