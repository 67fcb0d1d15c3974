"""Says how sequences lie in a tensor: padded for transformers, and packed (`packed.py`) where speed counts.

The layers work on blocks of rows, and on which rows see which, so they serve both layouts.
"""

from dataclasses import dataclass
from typing import Protocol, Self

from torch import Tensor


class BlockLayout(Protocol):
    """Maps rows to and from padded blocks of shape [blocks, width]."""

    @property
    def segment_ids(self) -> Tensor: ...  # [blocks, width]: tells the sequences of a block apart; -1 on padding
    @property
    def mask(self) -> Tensor: ...  # [blocks, width]: false on padding
    def pad(self, rows: Tensor) -> Tensor: ...
    def pad_indices(self, indices: Tensor) -> Tensor: ...
    def unpad(self, blocks: Tensor) -> Tensor: ...


class MemoryLayout(Protocol):
    """Maps the rows of the decoder's memory to padded blocks."""

    @property
    def segment_ids(self) -> Tensor: ...
    def pad(self, rows: Tensor) -> Tensor: ...


class SequenceLayout(Protocol):
    """Says where the rows of a batch of sequences lie."""

    @property
    def blocks(self) -> BlockLayout: ...  # for the layers; sequences may share a block
    @property
    def per_sequence(self) -> BlockLayout: ...  # for pooling; each sequence has its own block
    @property
    def positions(self) -> Tensor: ...
    @property
    def positions_from_end(self) -> Tensor: ...


@dataclass(frozen=True)
class Padded:
    """Lays out rows that are [sequences, longest, hidden] already, so that each sequence is its own block."""

    mask: Tensor  # [sequences, longest] bool

    @property
    def blocks(self) -> Self:
        return self

    @property
    def per_sequence(self) -> Self:
        return self

    @property
    def segment_ids(self) -> Tensor:
        return self.mask.long() - 1

    @property
    def positions(self) -> Tensor:
        return (self.mask.cumsum(1) - 1).clamp(min=0)

    @property
    def positions_from_end(self) -> Tensor:
        return (self.mask.sum(1, keepdim=True) - 1 - self.positions).clamp(min=0)

    def pad(self, rows: Tensor) -> Tensor:
        return rows * self.mask[..., None]

    def pad_indices(self, indices: Tensor) -> Tensor:
        return indices

    def unpad(self, blocks: Tensor) -> Tensor:
        return blocks


def lay_out_turns(tokens: Tensor, mask: Tensor) -> tuple[Tensor, SequenceLayout]:
    """Leaves [turns, tokens] padded. A model's folder has this in place of the faster function in `packed.py`."""
    return tokens * mask, Padded(mask)


def mean_pool(rows: Tensor, layout: BlockLayout) -> Tensor:
    """Returns the mean of each sequence's rows, as [sequences, hidden]."""
    return layout.pad(rows).sum(1) / layout.mask.sum(1, keepdim=True).clamp(min=1)


def segment_mask(queries: BlockLayout, keys: MemoryLayout) -> Tensor:
    """Returns the [blocks, 1, queries, keys] attention mask under which a row sees its own sequence."""
    segment_ids = queries.segment_ids[:, None, :, None]
    return (segment_ids == keys.segment_ids[:, None, None]) | (segment_ids < 0)  # padding that saw nothing would be NaN
