"""How sequences lie in a tensor: packed for pretraining, padded for everything else.

Only attention and pooling care. Every other layer works row by row, so both faces of the model share all layers.
"""

from dataclasses import dataclass

from torch import Tensor

from dbert.batch import Ragged
from dbert.ops import gather_rows


class Packed:
    """Rows are [rows, width]."""

    def __init__(self, ragged: Ragged) -> None:
        self._ragged = ragged
        self.mask, self.positions, self.positions_from_end = ragged.mask, ragged.positions, ragged.positions_from_end

    def pad(self, rows: Tensor) -> Tensor:
        """-> [sequences, longest, width]"""
        return gather_rows(rows, self._ragged.to_blocks).unflatten(0, self.mask.shape)

    def unpad(self, blocks: Tensor) -> Tensor:
        return gather_rows(blocks.flatten(0, 1), self._ragged.to_rows)


@dataclass(frozen=True)
class Padded:
    """Rows are [sequences, longest, width] already."""

    mask: Tensor  # [sequences, longest] bool

    @property
    def positions(self) -> Tensor:
        return (self.mask.cumsum(1) - 1).clamp(min=0)

    @property
    def positions_from_end(self) -> Tensor:
        return (self.mask.sum(1, keepdim=True) - 1 - self.positions).clamp(min=0)

    def pad(self, rows: Tensor) -> Tensor:
        return rows * self.mask[..., None]

    def unpad(self, blocks: Tensor) -> Tensor:
        return blocks


Layout = Packed | Padded


def mean_of_each(rows: Tensor, layout: Layout) -> Tensor:
    """-> [sequences, width]"""
    return layout.pad(rows).sum(1) / layout.mask.sum(1, keepdim=True)
