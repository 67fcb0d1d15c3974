"""Defines the packed batch, where data meets model.

Tokens lie end to end, and each turn is encoded once; a context is a list of indices into the turn vectors. Every index
is built on the host, so the model never waits on the device to learn a shape. With fixed shapes, each dimension ends in
padding that belongs to no sequence and weighs nothing in any loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dbert.packing.blocks import choose_blocks
from dbert.packing.indices import offsets_of, positions_in, ranges, starts_in_blocks
from dbert.packing.shapes import Shapes, block_width

NO_TOKEN = -1
CONTRAST_PACKS = 8  # whose replies a context chooses among: some 200 in all


@dataclass(frozen=True)
class Tensors:
    """Lets a dataclass that holds a tree of tensors move to a device as one."""

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Returns a copy with `change` applied to each tensor, in the order of `leaves`."""
        changed = {
            name: change(value) if isinstance(value, Tensor) else value.map(change)
            for name, value in self._children().items()
        }
        return replace(self, **changed)

    def leaves(self) -> list[Tensor]:
        children = self._children().values()
        return [leaf for child in children for leaf in ([child] if isinstance(child, Tensor) else child.leaves())]

    def _children(self) -> "dict[str, Tensor | Tensors]":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor | Tensors)}


@dataclass(frozen=True)
class RowMap(Tensors):
    """Describes a gather of rows, and its transpose, with which the backward pass adds in a fixed order."""

    sources: Tensor  # [outputs] int64: the source row of each output row, or -1 for a row of zeros
    readers: Tensor  # [outputs that have a source, or more] int64: output rows, sorted by their source row
    reader_offsets: Tensor  # [source rows + 1] int64: row r is read by readers[reader_offsets[r]:reader_offsets[r + 1]]

    @classmethod
    def of(cls, sources: np.ndarray, source_rows: int, outputs: int | None = None) -> Self:
        filled = np.flatnonzero(sources >= 0)
        return cls(as_index(sources, outputs, -1), *_sort_into_groups(filled, sources[filled], source_rows, outputs))


@dataclass(frozen=True)
class RowSums(Tensors):
    """Describes output rows that are each a sum of source rows, or zero, and the transpose, as `RowMap` does."""

    terms: Tensor  # [terms] int64: source rows, sorted by the output row that they add to
    term_offsets: Tensor  # [outputs + 1] int64
    readers: Tensor  # [terms] int64: output rows, sorted by the source row that they read
    reader_offsets: Tensor  # [source rows + 1] int64

    @classmethod
    def of(cls, outputs: np.ndarray, sources: np.ndarray, shape: tuple[int, int], terms: int | None = None) -> Self:
        """Builds the map in which row `sources[i]` adds to row `outputs[i]`. `shape` is (outputs, source rows)."""
        return cls(
            *_sort_into_groups(sources, outputs, shape[0], terms), *_sort_into_groups(outputs, sources, shape[1], terms)
        )


@dataclass(frozen=True)
class Blocks(Tensors):
    """Maps sequences into blocks of equal width, each padded at its end, and back again."""

    from_rows: RowMap  # [rows] -> [blocks * width]
    to_rows: RowMap  # [blocks * width] -> [rows]
    segment_ids: Tensor  # [blocks, width] int64: the sequence that a row belongs to, or -1 on padding

    @classmethod
    def of(cls, lengths: np.ndarray, chosen: np.ndarray, shape: tuple[int, int], rows: int) -> Self:
        """Builds the maps for `rows` rows in blocks of this `shape`. `chosen` is each sequence's block."""
        slots = ranges(starts_in_blocks(lengths, chosen, shape[1]), lengths)
        sources, segment_ids = np.full((2, shape[0] * shape[1]), -1)
        sources[slots], segment_ids[slots] = np.arange(len(slots)), np.repeat(np.arange(len(lengths)), lengths)
        # Each map is the other's transpose, which spares the sorting that `RowMap.of` does.
        is_filled, one_reader_each = sources >= 0, np.minimum(np.arange(rows + 1), len(slots))
        from_rows = RowMap(as_index(sources), as_index(slots, rows), as_index(one_reader_each))
        to_rows = RowMap(as_index(slots, rows, -1), as_index(sources[is_filled], rows), as_index(offsets_of(is_filled)))
        return cls(from_rows, to_rows, as_index(segment_ids).view(shape))

    @classmethod
    def per_sequence(cls, lengths: np.ndarray) -> Self:
        return cls.of(lengths, np.arange(len(lengths)), (len(lengths), int(lengths.max())), int(lengths.sum()))


@dataclass(frozen=True)
class Ragged(Tensors):
    """Describes sequences of unequal length whose rows lie end to end."""

    shared: Blocks  # nearly full, for the layers
    positions: Tensor  # [rows]: counted from the start of the row's sequence
    positions_from_end: Tensor  # [rows]
    per_sequence: Blocks | None = None  # for turns alone, whose vectors are sums over each

    @classmethod
    def of(
        cls, lengths: np.ndarray, shapes: Shapes | None = None, stack: str = "", chosen: np.ndarray | None = None
    ) -> Self:
        """Packs sequences into blocks, unless `chosen` gives each one's block. `stack` prefixes their dimensions."""
        shapes = shapes or Shapes()
        rows = shapes.size(f"{stack}.rows", lengths.sum())
        width = block_width(shapes.size(f"{stack}.longest", lengths.max()))
        chosen = choose_blocks(lengths, width) if chosen is None else chosen
        shape = shapes.blocks(stack, int(chosen.max()) + 1), width
        return cls.in_blocks(lengths, Blocks.of(lengths, chosen, shape, rows))

    @classmethod
    def of_turns(cls, lengths: np.ndarray, shapes: Shapes | None = None) -> Self:
        """Packs turns into shared blocks, and also lays each in a block of its own, for pooling."""
        shapes = shapes or Shapes()
        ragged = cls.of(lengths, shapes, "turns")
        shape = shapes.size("turns.count", len(lengths)), shapes.size("turns.longest", lengths.max())
        return replace(ragged, per_sequence=Blocks.of(lengths, np.arange(len(lengths)), shape, ragged.rows))

    @classmethod
    def in_blocks(cls, lengths: np.ndarray, blocks: Blocks) -> Self:
        rows, positions = len(blocks.to_rows.sources), positions_in(lengths)
        return cls(blocks, as_index(positions, rows), as_index(np.repeat(lengths, lengths) - 1 - positions, rows))

    @property
    def rows(self) -> int:
        return len(self.positions)

    @property
    def count(self) -> int:
        assert self.per_sequence
        return len(self.per_sequence.segment_ids)


@dataclass(frozen=True)
class Memories(Tensors):
    """Describes each reply's memory: a row for each turn of its context, then one for each of the latest tokens.

    A token's row is its own state plus its turn's. Each memory is in the block of the same number as its reply.
    """

    turns: RowMap  # context rows -> those of the clean view
    sums: RowSums  # those, and after them the turn tokens if any are read -> [blocks * width]
    tokens: Tensor  # [blocks, width]: NO_TOKEN on a turn's row, and on padding
    segment_ids: Tensor  # [blocks, width]: the reply, or -1 on padding


@dataclass(frozen=True)
class MaskedView(Tensors):
    """Holds what MUR predicts: one hidden turn in each context of two turns or more."""

    rows: Tensor  # [masked contexts]: the context row that stands in for the hidden turn
    turns: Tensor  # [masked contexts]: the hidden turn, or -1 on padding
    turn_packs: Tensor  # [turns]: the pack that it comes from; -1 for a turn in no context, and on padding
    pack_sums: RowSums  # turn vectors -> packs


@dataclass(frozen=True)
class ShuffledView(Tensors):
    """Holds what DUOR predicts: the true order of each context of two turns or more.

    Padding makes contexts of its own, of zero states and zero scores. Both then rank the rows alike, at no loss.
    """

    rows: RowMap  # context rows -> those of this view
    offsets: Tensor  # [shuffled contexts + 1]: where each context starts among these rows
    gold_scores: Tensor  # [rows] float32: y of Eq. 10, the turn's true place divided by the context's length


@dataclass(frozen=True)
class CandidateView(Tensors):
    """Holds the replies among which each context picks its own. The first candidates are the samples' own, in order.

    A sample's choices are the replies of its pack and of the next few of its step, wrapping around at the step's end.
    They do not depend on how the step is split, since a batch also encodes the replies of the packs that follow it.
    """

    contexts: RowMap  # context rows -> the latest turn of each sample's context
    candidates: RowMap  # turn vectors -> candidates
    packs: Tensor  # [candidates]: the pack that it comes from, or -1 on padding
    dialogues: Tensor  # [candidates]: the dialogue that it comes from
    hashes: Tensor  # [candidates]: of its tokens, so that a copy of a sample's reply is no negative
    pack_count: Tensor  # [1]: a tensor, since a CUDA graph would freeze a number

    def is_choice(self, with_previous: bool) -> Tensor:
        """Returns the [samples, candidates] mask of each sample's own reply and its negatives.

        The other replies of its dialogue share its topic, and would teach the vectors to ignore that. The previous
        one may still be a negative, without which they often pick what has just been said.
        """
        own, index = slice(len(self.contexts.sources)), torch.arange(len(self.packs), device=self.packs.device)
        is_near = ((self.packs - self.packs[own, None]) % self.pack_count < CONTRAST_PACKS) & (self.packs >= 0)
        is_unrelated = self.dialogues != self.dialogues[own, None]
        if with_previous:
            is_unrelated |= index == index[own, None] - 1
        return (is_near & is_unrelated & (self.hashes != self.hashes[own, None])) | (index == index[own, None])


class Counts(NamedTuple):
    """Holds the denominators of the mean losses, and the sizes from which a step's useful FLOPs follow."""

    samples: int = 0
    reply_tokens: int = 0
    long_contexts: int = 0  # those of two turns or more, which alone count in MUR and DUOR
    turn_tokens: int = 0  # of the turns that some context holds, each turn once
    context_turns: int = 0
    long_context_turns: int = 0
    last_turn_tokens: int = 0  # of the replies that no context holds


@dataclass(frozen=True)
class Batch(Tensors):
    turn_tokens: Tensor  # [turn tokens]: each turn of a context and each candidate, once; then MUR's mask turn
    turns: Ragged
    windows: RowMap  # turn vectors -> context rows: the clean view, then the masked one, then the shuffled one
    views: Ragged  # all of those contexts
    speakers: Tensor  # [context rows, SPEAKER_FEATURES]: none in the shuffled view, whose order they would betray
    memories: Memories
    reply_inputs: Tensor  # [reply tokens]
    reply_targets: Tensor  # [reply tokens]: NO_TOKEN on padding
    replies: Ragged
    masked: MaskedView | None
    shuffled: ShuffledView | None
    candidates: CandidateView | None
    counts: Counts
    has_fixed_shapes: bool


def as_index(values: np.ndarray, size: int | None = None, padding: int = 0) -> Tensor:
    """Returns the values as an int64 tensor, padded to `size` if that is given."""
    if size is None:
        return torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64))
    index = np.full(size, padding, np.int64)
    index[: len(values)] = values
    return torch.from_numpy(index)


def _sort_into_groups(values: np.ndarray, groups: np.ndarray, count: int, size: int | None) -> tuple[Tensor, Tensor]:
    """Returns the values, sorted by their group and then by themselves, and the offsets of the groups."""
    in_order = np.sort(groups.astype(np.int64) << 32 | values) & 0xFFFFFFFF  # several times faster than an argsort
    return as_index(in_order, size), as_index(offsets_of(np.bincount(groups, minlength=count)))
