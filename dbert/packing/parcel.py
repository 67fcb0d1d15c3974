"""Puts a batch's sixty or so tensors in one buffer, so that they reach the device in one copy."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from dbert.packing.batch import Batch
from dbert.packing.shapes import aligned

_ALIGNMENT = 16  # bytes: the widest access of a GPU thread


@dataclass(frozen=True)
class Parcel:
    buffer: Tensor  # uint8
    batch: Batch  # views of it

    @classmethod
    def of(cls, batch: Batch, pinned: bool = False) -> Self:
        parcel = cls._laid_out(torch.empty(_offsets(batch)[-1], dtype=torch.uint8, pin_memory=pinned), like=batch)
        for view, tensor in zip(parcel.batch.leaves(), batch.leaves(), strict=True):
            view.copy_(tensor)
        return parcel

    def to(self, device: torch.device, copy: bool = False) -> Self:
        """Copies the batch to a device. From pinned memory, the host does not wait for the copy."""
        return self.around(self.buffer.to(device, non_blocking=self.buffer.is_cpu, copy=copy))

    def around(self, buffer: Tensor) -> Self:
        """Returns a view of another buffer, which holds a batch of the same shapes."""
        return self if buffer is self.buffer else self._laid_out(buffer, like=self.batch)

    @classmethod
    def _laid_out(cls, buffer: Tensor, like: Batch) -> Self:
        offsets = iter(_offsets(like))

        def view(tensor: Tensor) -> Tensor:
            return buffer.narrow(0, next(offsets), tensor.nbytes).view(tensor.dtype).view(tensor.shape)

        return cls(buffer, like.map(view))


def _offsets(batch: Batch) -> list[int]:
    return list(accumulate((aligned(tensor.nbytes, _ALIGNMENT) for tensor in batch.leaves()), initial=0))
