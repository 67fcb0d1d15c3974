"""The log-probabilities of many candidate replies to each of several contexts.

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


class _Run(NamedTuple):
    """Some of one context's candidates."""

    context: int
    places: np.ndarray  # among all the pairs
    blocks: np.ndarray  # of each


def target_counts(replies: Pack) -> np.ndarray:
    """The `[SEP]` of a cut reply is no target."""
    return replies.turn_lengths - 1 - replies.has(Flag.CUT)


def log_probabilities(model: DialogBert, memory: Memory, replies: Pack, candidates: Sequence[np.ndarray]) -> np.ndarray:
    """For each context of `memory`, `candidates` has numbers of `replies`. Returns a sum for each, end to end."""
    assert isinstance(memory.layout, Padded)
    numbers = np.concatenate(candidates)
    starts, lengths = offsets_of(replies.turn_lengths)[numbers], target_counts(replies)[numbers]
    width, sums = block_width(int(lengths.max(initial=0))), np.empty(len(numbers))
    most_blocks = max(1, _ROWS_AT_ONCE["cpu" if model.device.type == "cpu" else "cuda"] // width)
    memory_lengths = memory.layout.mask.sum(1).tolist()
    runs = _runs(offsets_of(lengths_of(candidates)), lengths, width, most_blocks)
    waiting = sorted(runs, key=lambda run: (run.blocks.max(), memory_lengths[run.context]))
    while waiting:
        each = int(waiting[-1].blocks.max()) + 1
        batch, waiting = waiting[-(most_blocks // each) :], waiting[: -(most_blocks // each)]
        places = np.concatenate([run.places for run in batch])
        chosen = np.concatenate([run.blocks + number * each for number, run in enumerate(batch)])
        blocks = Blocks.of(lengths[places], chosen, (len(batch) * each, width), int(lengths[places].sum()))
        layout = Packed(Ragged.in_blocks(lengths[places], blocks).to(model.device))
        rows = ranges(starts[places], lengths[places])
        inputs, targets = (as_index(replies.tokens[rows + skip]).to(model.device) for skip in (0, 1))
        own = memory.select(torch.tensor([run.context for run in batch], device=model.device)).compacted()
        losses = model.decoder(inputs, layout, own, targets, cross_entropies).double().cpu().numpy()
        sums[places] = -np.add.reduceat(losses, offsets_of(lengths[places])[:-1])
    return sums


def _runs(offsets: np.ndarray, lengths: np.ndarray, width: int, most_blocks: int) -> Iterator[_Run]:
    for context in np.flatnonzero(np.diff(offsets)).tolist():
        places = np.arange(offsets[context], offsets[context + 1])
        blocks = choose_blocks(lengths[places], width)
        count = -(-(blocks.max() + 1) // most_blocks)  # of runs, which take turns at the blocks
        yield from (
            _Run(context, places[own], blocks[own] // count) for own in np.arange(count)[:, None] == blocks % count
        )
