"""Defines the layouts of a packed batch, whose rows lie end to end with no padding between sequences."""

import torch
from torch import Tensor

from dbert.model.layout import SequenceLayout
from dbert.ops import gather_rows, sum_rows
from dbert.packing.batch import Blocks, Memories, Ragged


class GatheredBlocks:
    """Takes [rows, hidden] to [blocks, width, hidden] and back, each with one gather."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self.segment_ids = blocks, blocks.segment_ids

    @property
    def mask(self) -> Tensor:
        return self.segment_ids >= 0

    def pad(self, rows: Tensor) -> Tensor:
        return gather_rows(rows, self._blocks.from_rows).unflatten(0, self.segment_ids.shape)

    def pad_indices(self, indices: Tensor) -> Tensor:
        """Takes [rows] to [blocks, width]. Padding gets the last row's value."""
        return indices[self._blocks.from_rows.sources].view_as(self.segment_ids)

    def unpad(self, blocks: Tensor) -> Tensor:
        return gather_rows(blocks.flatten(0, 1), self._blocks.to_rows)


class Packed:
    """Lays sequences out in nearly full blocks, which they share."""

    def __init__(self, ragged: Ragged) -> None:
        self._ragged, self.blocks = ragged, GatheredBlocks(ragged.shared)
        self.positions, self.positions_from_end = ragged.positions, ragged.positions_from_end

    @property
    def per_sequence(self) -> GatheredBlocks:
        assert self._ragged.per_sequence
        return GatheredBlocks(self._ragged.per_sequence)

    def sum_per_sequence(self, values: Tensor) -> Tensor:
        """Takes [rows] to [sequences]. No row may be padding."""
        return torch.segment_reduce(values, "sum", lengths=self.positions_from_end[self.positions == 0] + 1)


class PackedMemory:
    """Builds the blocks of the decoder's memory, in which a token's row is the sum of its own state and its turn's."""

    def __init__(self, memories: Memories) -> None:
        self._sums, self.segment_ids = memories.sums, memories.segment_ids

    def pad(self, rows: Tensor) -> Tensor:
        return sum_rows(rows, self._sums).unflatten(0, self.segment_ids.shape)


def lay_out_turns(tokens: Tensor, mask: Tensor) -> tuple[Tensor, SequenceLayout]:
    """Packs padded [turns, tokens], and returns the tokens end to end with their layout."""
    return tokens[mask], Packed(Ragged.of_turns(mask.sum(1).cpu().numpy()).to(tokens.device))
