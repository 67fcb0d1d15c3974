"""Makes a model's parameters views of a few flat tensors, since DeepSpeed's overhead grows with each tensor."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dbert.packing.shapes import aligned
from dbert.training.zero.optimizer import ParamGroup
from dbert.training.zero.whole_matrices import Fragment

ALIGNMENT = 64  # in elements, for each parameter and each rank's partition; unaligned tensors slow tensor cores


@dataclass(frozen=True)
class FlatSpan:
    """Locates a parameter in the flat tensor of its optimizer group."""

    group: int
    start: int
    stop: int

    def fragment(self, rank: int, partition_size: int) -> Fragment:
        """Returns the part of the parameter that lies in this rank's partition."""
        first = rank * partition_size
        start, stop = max(self.start, first), min(self.stop, first + partition_size)
        return Fragment(stop - start, start - self.start, start - first) if start < stop else Fragment()


class FlatParameters(nn.Module):
    """Replaces the model for DeepSpeed, with one flat parameter for each group, and the frozen parameters."""

    def __init__(self, module: nn.Module, groups: list[ParamGroup], ranks: int) -> None:
        super().__init__()
        self.places: dict[nn.Parameter, FlatSpan] = {}
        self.groups = nn.ParameterList()
        for index, group in enumerate(groups):
            start = 0
            for parameter in group.params:
                self.places[parameter] = FlatSpan(index, start, start + parameter.numel())
                start += aligned(parameter.numel(), ALIGNMENT)
            self.groups.append(torch.zeros(aligned(start, ALIGNMENT * ranks)))
        self.frozen = nn.ParameterList(parameter for parameter in module.parameters() if not parameter.requires_grad)
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            view.copy_(parameter.detach())

    def flat_groups(self, groups: list[ParamGroup]) -> list[ParamGroup]:
        return [replace(group, params=[flat]) for group, flat in zip(groups, self.groups, strict=True)]

    def link(self) -> None:
        """Points the model's parameters at the flat ones. Call it after DeepSpeed has moved and broadcast those."""
        for parameter, view in zip(self.places, self.views(self.groups), strict=True):
            parameter.data = view

    def views(self, groups: Iterable[Tensor]) -> list[Tensor]:
        """Returns a view for each parameter, in the order of `places`, into tensors laid out like the flat ones."""
        flat = [group.detach() for group in groups]
        return [flat[at.group][at.start : at.stop].view(parameter.shape) for parameter, at in self.places.items()]
