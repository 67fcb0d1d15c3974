"""A model's parameters as views of a few flat ones, since DeepSpeed's host time grows with the number of tensors."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dbert.packing.shapes import aligned
from dbert.training.zero.optimizer import Group
from dbert.training.zero.whole_matrices import Fragment

ALIGNMENT = 64  # elements, of each parameter and each rank's partition: tensor cores are slow on others


@dataclass(frozen=True)
class Place:
    group: int
    start: int
    stop: int

    def fragment(self, rank: int, partition_size: int) -> Fragment:
        first = rank * partition_size
        start, stop = max(self.start, first), min(self.stop, first + partition_size)
        return Fragment(stop - start, start - self.start, start - first) if start < stop else Fragment()


class FlatParameters(nn.Module):
    """What DeepSpeed gets in place of the model: a parameter for each of the groups, and those that are frozen."""

    def __init__(self, module: nn.Module, groups: list[Group], ranks: int) -> None:
        super().__init__()
        self.places: dict[nn.Parameter, Place] = {}
        self.groups = nn.ParameterList()
        for index, group in enumerate(groups):
            start = 0
            for parameter in group.params:
                self.places[parameter] = Place(index, start, start + parameter.numel())
                start += aligned(parameter.numel(), ALIGNMENT)
            self.groups.append(torch.zeros(aligned(start, ALIGNMENT * ranks)))
        self.frozen = nn.ParameterList(parameter for parameter in module.parameters() if not parameter.requires_grad)
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            view.copy_(parameter.detach())

    def in_place_of(self, groups: list[Group]) -> list[Group]:
        return [replace(group, params=[flat]) for group, flat in zip(groups, self.groups, strict=True)]

    def link(self) -> None:
        """Once DeepSpeed has moved the flat ones to its own buffers, and given every rank the first one's."""
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            parameter.data = view

    def views(self, groups: Iterable[Tensor]) -> list[Tensor]:
        """One for each of `places`, of tensors that are laid out as the flat parameters."""
        flat = [group.detach() for group in groups]
        return [flat[at.group][at.start : at.stop].view(parameter.shape) for parameter, at in self.places.items()]
