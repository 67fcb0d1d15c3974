"""The packed batch, where data meets model.

Tokens lie end to end with no padding, and each turn is encoded once; a context is a list of indices into the turn
vectors. Every index is built on the host, so the model never waits on the device to learn a shape.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dbert.blocks import aligned, block_width, choose_blocks, rounded_up
from dbert.indices import offsets_of, positions_in, ranges

NO_TOKEN = -1


@dataclass(frozen=True)
class Tensors:
    """A tree of tensors that moves as one."""

    def to(self, device: torch.device) -> Self:
        """From pinned memory to a GPU, the host does not wait for the copy."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=tensor.is_cpu))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        leaves = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        branches = {name: value._map(change) for name, value in values.items() if isinstance(value, Tensors)}
        return replace(self, **leaves, **branches)


@dataclass(frozen=True)
class RowMap(Tensors):
    """A gather of rows, with its transpose, which lets the backward pass add up in a fixed order without atomics."""

    sources: Tensor  # [outputs] int64: the source row of each output row, or -1 for a row of zeros
    readers: Tensor  # [outputs that have a source] int64: output rows, sorted by their source row
    reader_offsets: Tensor  # [source rows + 1] int64: row r is read by readers[reader_offsets[r]:reader_offsets[r + 1]]

    @classmethod
    def of(cls, sources: np.ndarray, source_rows: int) -> Self:
        filled = np.flatnonzero(sources >= 0)
        readers = filled[np.argsort(sources[filled], kind="stable")]
        reader_offsets = offsets_of(np.bincount(sources[filled], minlength=source_rows))
        return cls(as_index(sources), as_index(readers), as_index(reader_offsets))


@dataclass(frozen=True)
class Blocks(Tensors):
    """Sequences in blocks of equal width, with padding at the end of each, and the way there and back."""

    from_rows: RowMap  # [rows] -> [blocks * width]
    to_rows: RowMap  # [blocks * width] -> [rows]
    owners: Tensor  # [blocks, width] int64: the sequence that a row belongs to, or -1 on padding

    @classmethod
    def of(cls, lengths: np.ndarray, chosen: np.ndarray, shape: tuple[int, int]) -> Self:
        """`chosen` is each sequence's block."""
        order = np.argsort(chosen, kind="stable")
        rows_before_block = offsets_of(np.bincount(chosen, lengths).astype(np.int64))[chosen[order]]
        starts = np.empty_like(lengths)
        starts[order] = chosen[order] * shape[1] + offsets_of(lengths[order])[:-1] - rows_before_block
        slots = ranges(starts, lengths)
        rows, owners = np.full((2, shape[0] * shape[1]), -1)
        rows[slots], owners[slots] = np.arange(len(slots)), np.repeat(np.arange(len(lengths)), lengths)
        # Each map is the other's transpose, which spares the sorting that `RowMap.of` does.
        is_filled = rows >= 0
        from_rows = RowMap(as_index(rows), as_index(slots), as_index(np.arange(len(slots) + 1)))
        to_rows = RowMap(from_rows.readers, as_index(rows[is_filled]), as_index(offsets_of(is_filled)))
        return cls(from_rows, to_rows, as_index(owners).view(shape))

    @classmethod
    def one_each(cls, lengths: np.ndarray) -> Self:
        return cls.of(lengths, np.arange(len(lengths)), (len(lengths), int(lengths.max())))

    @classmethod
    def shared(cls, lengths: np.ndarray, least_room: np.ndarray | int = 0) -> Self:
        """A sequence claims `least_room` rows of its block even if it is shorter, up to half of them."""
        width = block_width(lengths)
        chosen = choose_blocks(np.maximum(lengths, np.minimum(least_room, width // 2)), width)
        return cls.of(lengths, chosen, (rounded_up(int(chosen.max()) + 1), width))

    def beside(self, lengths: np.ndarray) -> Self:
        """For a partner of each of these sequences, in the block of the same number."""
        owners = self.owners.numpy()
        chosen = np.empty_like(lengths)
        chosen[owners[owners >= 0]] = np.nonzero(owners >= 0)[0]
        return self.of(lengths, chosen, (len(owners), aligned(int(np.bincount(chosen, lengths).max()))))


@dataclass(frozen=True)
class Ragged(Tensors):
    """Sequences of unequal length whose rows lie end to end."""

    shared: Blocks  # nearly full, for the layers
    one_each: Blocks  # for sums over each sequence
    positions: Tensor  # [rows]: counted from the start of the row's sequence
    positions_from_end: Tensor  # [rows]

    @classmethod
    def of(cls, lengths: np.ndarray, least_room: np.ndarray | int = 0) -> Self:
        positions = positions_in(lengths)
        from_end = np.repeat(lengths, lengths) - 1 - positions
        return cls(
            Blocks.shared(lengths, least_room), Blocks.one_each(lengths), as_index(positions), as_index(from_end)
        )


@dataclass(frozen=True)
class Memories(Tensors):
    """What each reply attends to: a row for each turn of its clean context, then one for each token of the latest."""

    turns: RowMap  # context rows -> these rows; a token's row gets its turn's
    token_states: RowMap | None  # turn tokens -> these rows; none if no row is a token's
    tokens: Tensor  # [rows]: NO_TOKEN on a turn's row
    blocks: Blocks  # each memory beside its reply


@dataclass(frozen=True)
class MaskedView(Tensors):
    """What MUR predicts: one hidden turn in each context of two turns or more."""

    rows: Tensor  # [masked contexts]: the context row that stands in for the hidden turn
    turns: Tensor  # [masked contexts]: the hidden turn
    packs: Tensor  # [masked contexts]: the pack that it comes from
    turns_by_pack: Blocks  # the context turns, a block for each pack


@dataclass(frozen=True)
class ShuffledView(Tensors):
    """What DUOR predicts: the true order of each context of two turns or more. Its rows are the last context rows."""

    offsets: Tensor  # [shuffled contexts + 1]: where each context starts among these rows
    gold_scores: Tensor  # [rows] float32: y of Eq. 10, the turn's true place divided by the context's length


@dataclass(frozen=True)
class Counts:
    """What each loss is a mean over."""

    samples: int = 0
    reply_tokens: int = 0
    long_contexts: int = 0  # those of two turns or more, which alone count in MUR and DUOR


@dataclass(frozen=True)
class Batch(Tensors):
    turn_tokens: Tensor  # [turn tokens]: each turn that some context holds, once; then the mask turn, for MUR
    turns: Ragged
    windows: RowMap  # turn vectors -> context rows: the clean view, then the masked one, then the shuffled one
    views: Ragged  # all of those contexts
    memories: Memories
    reply_inputs: Tensor  # [reply tokens]
    reply_targets: Tensor  # [reply tokens]
    replies: Ragged
    masked: MaskedView | None
    shuffled: ShuffledView | None
    counts: Counts


def as_index(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64))
