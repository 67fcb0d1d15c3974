"""The packed batch, where data meets model.

Tokens lie end to end with no padding, and each turn is encoded once; a context is a list of indices into the turn
vectors. Every index is built on the host, so the model never waits on the device to learn a shape.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dbert.indices import mask_of, offsets_of, positions_in


@dataclass(frozen=True)
class Tensors:
    """A tree of tensors that moves as one."""

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor | Tensors)}
        return replace(self, **moved)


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
class Ragged(Tensors):
    """Sequences of unequal length whose rows lie end to end, and the way to padded blocks and back."""

    to_blocks: RowMap  # [rows] -> [sequences * longest]
    to_rows: RowMap  # [sequences * longest] -> [rows]
    mask: Tensor  # [sequences, longest] bool: true where a block holds a row
    positions: Tensor  # [rows]: counted from the start of the row's sequence
    positions_from_end: Tensor  # [rows]

    @classmethod
    def of(cls, lengths: np.ndarray) -> Self:
        mask = mask_of(lengths)
        slots = np.flatnonzero(mask)
        rows = np.full(mask.size, -1)
        rows[slots] = np.arange(len(slots))
        positions = positions_in(lengths)
        return cls(
            to_blocks=RowMap.of(rows, len(slots)),
            to_rows=RowMap.of(slots, mask.size),
            mask=torch.from_numpy(mask),
            positions=as_index(positions),
            positions_from_end=as_index(np.repeat(lengths, lengths) - 1 - positions),
        )


@dataclass(frozen=True)
class MaskedView(Tensors):
    """What MUR predicts: one hidden turn in each context of two turns or more."""

    rows: Tensor  # [masked contexts]: the context row that stands in for the hidden turn
    turns: Tensor  # [masked contexts]: the hidden turn
    packs: Tensor  # [masked contexts]: the pack that it comes from
    turns_by_pack: Ragged  # the context turns, a sequence for each pack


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
    contexts: Ragged  # the clean view alone, a context for each reply
    reply_inputs: Tensor  # [reply tokens]
    reply_targets: Tensor  # [reply tokens]
    replies: Ragged
    masked: MaskedView | None
    shuffled: ShuffledView | None
    counts: Counts


def as_index(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64))
