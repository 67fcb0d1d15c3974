"""A pass through the first layer of each stack, by which two ways to run the layers are compared.

The other layers would run the same code, need much more memory, and add rounding errors that could hide a wrong result.
The backward pass starts from noise, since an objective such as the paper's DORN magnifies rounding many times.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from dbert.model.layers import Sublayer, Transformer
from dbert.model.pretraining import Pretraining
from dbert.packing.batch import Batch
from dbert.training.zero.agreement import check_agreement

_NOISE = 2**-4  # fp16 then holds both a row's gradient and the sum over all rows
_ROUNDINGS_TOLERATED, _LEAST_TOLERANCE = 8, 1e-4  # fused kernels round fewer intermediate results than eager ones
_LEAST_SHARE = 0.1  # of its branch's gradient. A parameter's that is smaller may be mostly the rounding of larger terms


@dataclass(frozen=True)
class Probe:
    outputs: list[Tensor]  # of each stack
    gradients: dict[str, dict[str, Tensor]]  # by branch, and then by parameter

    @classmethod
    def of(cls, module: Pretraining, batch: Batch, autocast: torch.dtype | None) -> Self:
        torch.manual_seed(0)  # for dropout and the noise
        with _first_layers_alone(module) as outputs:
            weights = {
                (branch_name, name): weight
                for branch_name, branch in module.model.named_modules()
                if isinstance(branch, Sublayer)
                for name, weight in branch.named_parameters()
                if weight.requires_grad
            }
            with torch.autocast(batch.turn_tokens.device.type, autocast, enabled=bool(autocast)):
                module.forward(batch, batch.counts)  # a call would run DeepSpeed's hooks
            noise = [_NOISE * torch.randn(output.shape, device=output.device).to(output.dtype) for output in outputs]
            found = torch.autograd.grad(outputs, list(weights.values()), noise)
        gradients: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for (branch_name, name), gradient in zip(weights, found, strict=True):
            gradients[branch_name][name] = gradient.cpu()
        return cls([output.detach().cpu() for output in outputs], gradients)

    def check_against(self, eager: "Probe", dtype: torch.dtype) -> None:
        """Takes each parameter by itself, since a matrix's gradient would drown out a LayerNorm's."""
        tolerance = max(_ROUNDINGS_TOLERATED * torch.finfo(dtype).eps, _LEAST_TOLERANCE)
        for ours, theirs in zip(self.outputs, eager.outputs, strict=True):
            check_agreement("a layer's output", ours, theirs, tolerance)
        for branch, gradients in eager.gradients.items():
            least_norm = _LEAST_SHARE * math.hypot(*(gradient.float().norm() for gradient in gradients.values()))
            for name, theirs in gradients.items():
                ours = self.gradients[branch][name]
                check_agreement(f"the gradient of {branch}.{name}", ours, theirs, tolerance, least_norm)


@contextmanager
def _first_layers_alone(module: Pretraining) -> Iterator[list[Tensor]]:
    """Gives a list to which each stack adds its output."""
    outputs: list[Tensor] = []
    with ExitStack() as undo:
        for stack in [part for part in module.modules() if isinstance(part, Transformer)]:
            undo.callback(setattr, stack, "layers", stack.layers)
            stack.layers = nn.ModuleList([stack.layers[0]])
            undo.enter_context(stack.register_forward_hook(lambda _stack, _inputs, output: outputs.append(output)))
        yield outputs
