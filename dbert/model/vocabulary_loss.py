"""Cross-entropy over the vocabulary that never holds all the logits.

They would be the largest tensor of a step by far, three times over. Here a chunk of rows goes from states to gradients
while its logits are still at hand, which costs no extra arithmetic; the backward pass only scales the result.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# A CPU's chunk is small enough for malloc to reuse its memory; a GPU's is large enough to hide the launches.
_LOGITS_A_CHUNK = {"cpu": 7_000_000, "cuda": 250_000_000}


def summed_cross_entropy(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`F.cross_entropy(F.linear(states, weight, bias), targets, reduction="sum")`, in float32."""
    return _SummedCrossEntropy.apply(states, weight, bias, targets)


def cross_entropies(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The same with `reduction="none"`, where no gradient is wanted."""
    chunks = zip(states.split(rows := _rows_a_chunk(weight)), targets.split(rows), strict=True)
    return torch.cat(
        [F.cross_entropy(F.linear(chunk, weight, bias).float(), wanted, reduction="none") for chunk, wanted in chunks]
    )


def _rows_a_chunk(weight: Tensor) -> int:
    return _LOGITS_A_CHUNK[weight.device.type] // len(weight)


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        rows = _rows_a_chunk(weight)
        loss = states.new_zeros((), dtype=torch.float32)
        states_grads = []
        weight_grad, bias_grad = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (weight, bias))
        for chunk, wanted in zip(states.split(rows), targets[:, None].split(rows), strict=True):
            log_probabilities = F.linear(chunk, weight, bias).log_softmax(-1, dtype=torch.float32)
            loss -= log_probabilities.gather(1, wanted).sum()
            probabilities = log_probabilities.exp_()
            logits_grad = probabilities.scatter_(1, wanted, probabilities.gather(1, wanted) - 1).to(chunk.dtype)
            states_grads.append(logits_grad @ weight)
            bias_grad += logits_grad.sum(0, dtype=torch.float32)
            if chunk.dtype == torch.float32:
                weight_grad.addmm_(logits_grad.T, chunk)
            else:
                weight_grad += logits_grad.T @ chunk
        ctx.save_for_backward(torch.cat(states_grads).float(), weight_grad, bias_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * loss_grad for gradient in ctx.saved_tensors), None
