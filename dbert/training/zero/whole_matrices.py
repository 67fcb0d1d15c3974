"""Reassembles whole matrices for Muon from ZeRO's flat partitions, which cut them anywhere.

Each matrix has an owner, which gathers it, works on it, and sends the parts back. Ranks own equal, consecutive shares.
Under ZeRO-1 and ZeRO-2 that is nearly what they hold already, so only a matrix that lies across two partitions travels.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Fragment:
    """Locates the part of a parameter that one rank's partition holds, which may be empty."""

    size: int = 0
    in_parameter: int = 0  # where it starts, once the parameter is flattened
    in_partition: int = 0


class WholeMatrices:
    """Moves a partition's matrices to their owners and back. Its constructor and `transform` are collectives."""

    def __init__(self, shapes: Sequence[torch.Size], fragments: Sequence[Fragment], device: torch.device) -> None:
        rank, fragments_by_rank = _all_gather_fragments(fragments)
        self._device, self._ranks = device, len(fragments_by_rank)
        owners = _owner_ranks([shape.numel() for shape in shapes], self._ranks)
        owned = [matrix for matrix, owner in enumerate(owners) if owner == rank]
        self._batches = [(len(list(run)), *shape) for shape, run in groupby(shapes[matrix] for matrix in owned)]

        self._held = _merged_spans((each.in_partition, each.size) for each in fragments)
        self._sent_sizes = [0] * self._ranks
        for owner, fragment in zip(owners, fragments, strict=True):
            self._sent_sizes[owner] += fragment.size

        # Fragments arrive ordered by rank, and must be reordered by matrix.
        starts = list(accumulate((shapes[matrix].numel() for matrix in owned), initial=0))
        arriving = [
            (start + theirs[matrix].in_parameter, theirs[matrix].size)
            for theirs in fragments_by_rank
            for matrix, start in zip(owned, starts, strict=False)
        ]
        offsets = accumulate((size for _, size in arriving), initial=0)
        self._received_sizes = [sum(theirs[matrix].size for matrix in owned) for theirs in fragments_by_rank]
        self._by_matrix = _merged_spans((at, size) for (_, size), at in sorted(zip(arriving, offsets, strict=False)))
        self._by_rank = _merged_spans(arriving)

    def transform(self, partition: Tensor, in_place: Callable[[Tensor], object]) -> None:
        """Updates the partition by calling `in_place` on whole matrices, batched as [matrices, rows, columns]."""
        received = self._exchange(_concatenate(partition, self._held), self._sent_sizes, self._received_sizes)
        whole = _concatenate(received, self._by_matrix)
        sizes = [torch.Size(batch).numel() for batch in self._batches]
        for batch, values in zip(self._batches, whole.split(sizes), strict=True):
            in_place(values.view(batch))
        returned = self._exchange(_concatenate(whole, self._by_rank), self._received_sizes, self._sent_sizes)
        for span, values in zip(self._held, returned.split([s.stop - s.start for s in self._held]), strict=True):
            partition[span] = values

    def _exchange(self, values: Tensor, sent_sizes: list[int], received_sizes: list[int]) -> Tensor:
        values = values.to(self._device)  # an offloaded partition is on the host
        if self._ranks == 1:
            return values
        received = values.new_empty(sum(received_sizes))
        dist.all_to_all_single(received, values, received_sizes, sent_sizes)
        return received


def _all_gather_fragments(fragments: Sequence[Fragment]) -> tuple[int, list[Sequence[Fragment]]]:
    """Returns this rank's index, and every rank's fragments."""
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, fragments)
    return dist.get_rank(), gathered


def _owner_ranks(sizes: list[int], ranks: int) -> list[int]:
    """Returns each matrix's owner: the rank whose equal share of all the elements contains the matrix's middle."""
    total = sum(sizes)
    return [(end - size // 2 - 1) * ranks // total for end, size in zip(accumulate(sizes), sizes, strict=True)]


def _merged_spans(starts_and_sizes: Iterable[tuple[int, int]]) -> list[slice]:
    """Returns slices, with adjacent ones merged so that a step's ops do not grow with the number of matrices."""
    spans: list[slice] = []
    for start, size in starts_and_sizes:
        if size:
            spans.append(slice(spans.pop().start if spans and spans[-1].stop == start else start, start + size))
    return spans or [slice(0, 0)]


def _concatenate(values: Tensor, spans: list[slice]) -> Tensor:
    return values[spans[0]] if len(spans) == 1 else torch.cat([values[span] for span in spans])
