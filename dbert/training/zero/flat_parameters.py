"""A model's parameters as views of two flat ones, since DeepSpeed's host time grows with the number of tensors."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dbert.packing.shapes import aligned
from dbert.training.zero.optimizer import decay_groups

ALIGNMENT = 64  # elements, of each parameter and each rank's partition: tensor cores are slow on others


@dataclass(frozen=True)
class Place:
    group: int
    start: int
    stop: int


class FlatParameters(nn.Module):
    """What DeepSpeed gets in place of the model: a parameter for each of Adam's groups, and those that are frozen."""

    def __init__(self, module: nn.Module, ranks: int) -> None:
        super().__init__()
        self.places: dict[nn.Parameter, Place] = {}
        self.groups = nn.ParameterList()
        for group, parameters in enumerate(decay_groups(module)):
            start = 0
            for parameter in parameters:
                self.places[parameter] = Place(group, start, start + parameter.numel())
                start += aligned(parameter.numel(), ALIGNMENT)
            self.groups.append(torch.zeros(aligned(start, ALIGNMENT * ranks)))
        self.frozen = nn.ParameterList(parameter for parameter in module.parameters() if not parameter.requires_grad)
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            view.copy_(parameter.detach())

    def link(self) -> None:
        """Once DeepSpeed has moved the flat ones to its own buffers, and given every rank the first one's."""
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            parameter.data = view

    def views(self, groups: Iterable[Tensor]) -> list[Tensor]:
        """One for each of `places`, of tensors that are laid out as the flat parameters."""
        flat = [group.detach() for group in groups]
        return [flat[at.group][at.start : at.stop].view(parameter.shape) for parameter, at in self.places.items()]
