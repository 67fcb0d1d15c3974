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
    return _LOGITS_A_CHUNK["cpu" if weight.is_cpu else "cuda"] // len(weight)


def _loss_and_gradient(logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """One softmax gives both. The target's own probability may round to zero, so its log comes from the largest's."""
    probabilities = logits.softmax(-1, dtype=logits.dtype)  # it adds up in float32
    log_total = logits.amax(-1, keepdim=True).float() - probabilities.amax(-1, keepdim=True).float().log()
    losses = log_total - logits.gather(1, wanted)
    return losses.sum(), probabilities.scatter_(1, wanted, (-losses).expm1().to(logits.dtype))


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        rows = _rows_a_chunk(weight)
        loss = states.new_zeros((), dtype=torch.float32)
        states_grads = []
        weight_grad, bias_grad = (torch.zeros_like(tensor, dtype=torch.float32) for tensor in (weight, bias))
        for chunk, wanted in zip(states.split(rows), targets[:, None].split(rows), strict=True):
            chunk_loss, logits_grad = _loss_and_gradient(F.linear(chunk, weight, bias), wanted)
            loss += chunk_loss
            states_grads.append(logits_grad @ weight)
            bias_grad += logits_grad.sum(0, dtype=torch.float32)
            if logits_grad.dtype == torch.float32:
                weight_grad.addmm_(logits_grad.T, chunk)
            else:
                weight_grad += logits_grad.T @ chunk
        ctx.save_for_backward(torch.cat(states_grads).float(), weight_grad, bias_grad)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * loss_grad for gradient in ctx.saved_tensors), None
