"""Runs the first layer of each transformer stack forward and backward, to compare compiled layers with eager ones.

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

_NOISE_STD = 2**-4  # fp16 then holds both a row's gradient and the sum over all rows
_ROUNDINGS_TOLERATED, _MIN_TOLERANCE = 8, 1e-4  # fused kernels round fewer intermediate results than eager ones
_MIN_SHARE = 0.1  # a gradient below this share of its sublayer's may be mostly rounding error from larger terms


@dataclass(frozen=True)
class LayerProbe:
    outputs: list[Tensor]  # of each stack
    gradients: dict[str, dict[str, Tensor]]  # by sublayer, and then by parameter

    @classmethod
    def run(cls, module: Pretraining, batch: Batch, autocast: torch.dtype | None) -> Self:
        torch.manual_seed(0)  # for dropout and the noise
        with _only_first_layers(module) as outputs:
            weights = {
                (prefix, name): weight
                for prefix, sublayer in module.model.named_modules()
                if isinstance(sublayer, Sublayer)
                for name, weight in sublayer.named_parameters()
                if weight.requires_grad
            }
            with torch.autocast(batch.turn_tokens.device.type, autocast, enabled=bool(autocast)):
                module.forward(batch, batch.counts)  # a call would run DeepSpeed's hooks
            noise = [_NOISE_STD * torch.randn(each.shape, device=each.device).to(each.dtype) for each in outputs]
            found = torch.autograd.grad(outputs, list(weights.values()), noise)
        gradients: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for (prefix, name), gradient in zip(weights, found, strict=True):
            gradients[prefix][name] = gradient.cpu()
        return cls([output.detach().cpu() for output in outputs], gradients)

    def check_against(self, eager: "LayerProbe", dtype: torch.dtype) -> None:
        """Raises if a result differs. Gradients are compared one by one, or a matrix's would hide a LayerNorm's."""
        tolerance = max(_ROUNDINGS_TOLERATED * torch.finfo(dtype).eps, _MIN_TOLERANCE)
        for ours, theirs in zip(self.outputs, eager.outputs, strict=True):
            check_agreement("a layer's output", ours, theirs, tolerance)
        for sublayer, gradients in eager.gradients.items():
            min_norm = _MIN_SHARE * math.hypot(*(gradient.float().norm() for gradient in gradients.values()))
            for name, theirs in gradients.items():
                ours = self.gradients[sublayer][name]
                check_agreement(f"the gradient of {sublayer}.{name}", ours, theirs, tolerance, min_norm)


@contextmanager
def _only_first_layers(module: Pretraining) -> Iterator[list[Tensor]]:
    """Cuts each stack down to its first layer, and yields a list that collects the stacks' outputs."""
    outputs: list[Tensor] = []
    with ExitStack() as undo:
        for stack in [part for part in module.modules() if isinstance(part, Transformer)]:
            undo.callback(setattr, stack, "layers", stack.layers)
            stack.layers = nn.ModuleList([stack.layers[0]])
            undo.enter_context(stack.register_forward_hook(lambda _stack, _inputs, output: outputs.append(output)))
        yield outputs


def check_agreement(name: str, actual: Tensor, eager: Tensor, tolerance: float, min_norm: float = 0.0) -> None:
    """Raises if the norm of `actual - eager` exceeds `tolerance` times the larger of `eager`'s norm and `min_norm`."""
    error, size = (float(torch.linalg.vector_norm(each, dtype=torch.float32)) for each in (actual - eager, eager))
    if not error <= tolerance * max(size, min_norm):
        raise ArithmeticError(f"{name} differs from an eager pass's by {error:.3g}, in a norm of {size:.3g}")
