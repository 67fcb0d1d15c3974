"""How sequences lie in a tensor: packed for pretraining, padded for everything else.

The layers work on blocks of rows, and on which rows see which, so both faces of the model share them.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dbert.ops import gather_rows, sum_rows
from dbert.packing.batch import Blocks, Memories, Ragged


class Gathered:
    """Rows are [rows, hidden], and a gather takes them to blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self.owners = blocks, blocks.owners

    @property
    def mask(self) -> Tensor:
        return self.owners >= 0

    def pad(self, rows: Tensor) -> Tensor:
        """-> [blocks, width, hidden]"""
        return gather_rows(rows, self._blocks.from_rows).unflatten(0, self.owners.shape)

    def pad_indices(self, indices: Tensor) -> Tensor:
        """[rows] -> [blocks, width]. Padding gets the last row's."""
        return indices[self._blocks.from_rows.sources].view_as(self.owners)

    def unpad(self, blocks: Tensor) -> Tensor:
        return gather_rows(blocks.flatten(0, 1), self._blocks.to_rows)


class Packed:
    """The layers take nearly full blocks, which sequences share."""

    def __init__(self, ragged: Ragged) -> None:
        self._ragged, self.for_layers = ragged, Gathered(ragged.shared)
        self.positions, self.positions_from_end = ragged.positions, ragged.positions_from_end

    @property
    def one_each(self) -> Gathered:
        assert self._ragged.one_each
        return Gathered(self._ragged.one_each)

    def sum_of_each(self, values: Tensor) -> Tensor:
        """[rows] -> [sequences], where no row is padding."""
        return torch.segment_reduce(values, "sum", lengths=self.positions_from_end[self.positions == 0] + 1)


class Summed:
    """The decoder's memory in blocks. Rows are the states of turns and of tokens, each once, and a block's add them."""

    def __init__(self, memories: Memories) -> None:
        self._sums, self.owners = memories.sums, memories.owners

    def pad(self, rows: Tensor) -> Tensor:
        """-> [blocks, width, hidden]"""
        return sum_rows(rows, self._sums).unflatten(0, self.owners.shape)


@dataclass(frozen=True)
class Padded:
    """Rows are [sequences, longest, hidden] already."""

    mask: Tensor  # [sequences, longest] bool

    @property
    def for_layers(self) -> Self:
        return self

    @property
    def one_each(self) -> Self:
        return self

    @property
    def owners(self) -> Tensor:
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


Layout = Packed | Padded
Padding = Gathered | Padded


def mean_of_each(rows: Tensor, layout: Padding) -> Tensor:
    """-> [sequences, hidden]"""
    return layout.pad(rows).sum(1) / layout.mask.sum(1, keepdim=True).clamp(min=1)


def visibility(queries: Padding, keys: Padding | Summed) -> Tensor:
    """-> [blocks, 1, queries, keys]. A row sees its own sequence. Padding sees all, since to see nothing gives NaN."""
    owners = queries.owners[:, None, :, None]
    return (owners == keys.owners[:, None, None]) | (owners < 0)
