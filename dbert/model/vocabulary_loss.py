"""Computes cross-entropy over the vocabulary without ever holding all the logits.

They would be the largest tensor of a step by far, three times over. Here a chunk of rows goes from states to gradients
in one buffer, which costs no extra arithmetic; the backward pass only scales the result.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.packing.batch import NO_TOKEN
from dbert.packing.shapes import aligned

# A CPU's chunk is the least on which its products are at full speed; a GPU's is large enough to hide the launches.
_LOGITS_A_CHUNK = {"cpu": 16_000_000, "cuda": 250_000_000}
_CPU_COLUMNS_A_PRODUCT = 1024  # MKL's float32 product is a third slower on all of them at once
_CPU_COLUMNS_IN_CACHE = 256
_ALIGNMENT = 64  # of the vocabulary: tensor cores are slow on rows of logits that are not aligned


def summed_cross_entropy(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
    """Returns the float32 sum of -log(p + exp(copy_odds)) over the targets.

    Here p is a target's softmax in `F.linear(states, weight, bias)`. A target of NO_TOKEN adds nothing.
    """
    return _SummedCrossEntropy.apply(*_pad_vocabulary(*_as_autocast_would(states, weight, bias)), targets, copy_odds)


@torch.no_grad()
def cross_entropies(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
    """Returns the terms of `summed_cross_entropy`, with no gradient, from a few columns of logits at a time."""
    states, weight, bias = _pad_vocabulary(*_as_autocast_would(states, weight, bias))
    columns = _CPU_COLUMNS_IN_CACHE if weight.is_cpu else aligned(_LOGITS_A_CHUNK["cuda"] // len(states), _ALIGNMENT)
    wanted, log_sums = torch.zeros_like(copy_odds), []
    for start in range(0, len(weight), columns):
        logits = F.linear(states, weight[start : start + columns], bias[start : start + columns]).float()
        places = (targets - start).clamp(0, logits.shape[1] - 1)
        wanted = torch.where(targets >= start, logits.gather(1, places[:, None])[:, 0], wanted)
        peaks = logits.amax(1)
        log_sums.append(logits.sub_(peaks[:, None]).exp_().sum(1).log() + peaks)
    return -torch.logaddexp(wanted - torch.stack(log_sums).logsumexp(0), copy_odds)


def _as_autocast_would(*tensors: Tensor) -> list[Tensor]:
    """Casts the tensors by hand, since autocast skips a product that is written to a buffer."""
    device = "cpu" if tensors[0].is_cpu else "cuda"
    return [
        tensor.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tensor
        for tensor in tensors
    ]


def _pad_vocabulary(states: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Aligns a half-precision vocabulary by adding tokens whose probability is 0."""
    if weight.dtype == torch.float32 or not (more := -len(weight) % _ALIGNMENT):
        return states, weight, bias
    return states, F.pad(weight, (0, 0, 0, more)), F.pad(bias, (0, more), value=-torch.inf)


def _chunks(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yields a slice of rows, their losses, and the gradient of their logits, which the next chunk overwrites."""
    rows = _LOGITS_A_CHUNK["cpu" if weight.is_cpu else "cuda"] // len(weight)
    columns = _CPU_COLUMNS_A_PRODUCT if weight.is_cpu and weight.dtype == torch.float32 else len(weight)
    buffer = states.new_empty(min(rows, len(states)), len(weight))
    for chunk in (slice(first, first + rows) for first in range(0, len(states), rows)):
        logits = buffer[: len(targets[chunk])]
        for start in range(0, len(weight), columns):
            part = slice(start, start + columns)
            torch.addmm(bias[part], states[chunk], weight[part].T, out=logits[:, part])
        yield chunk, _losses_leaving_gradient(logits, targets[chunk, None].clamp(min=0)), logits


def _losses_leaving_gradient(logits: Tensor, wanted: Tensor) -> Tensor:
    """Returns each row's loss, and overwrites the logits with their gradient."""
    # The target's own probability is never used, since half precision may round it to 0 or to 1.
    below_likeliest = logits.amax(-1, keepdim=True).float() - logits.gather(1, wanted)
    probabilities = torch.softmax(logits, -1, out=logits)
    by_likeliest = below_likeliest - probabilities.amax(-1, keepdim=True).float().log()
    others = probabilities.scatter_(1, wanted, 0).sum(-1, keepdim=True, dtype=torch.float32)
    probabilities.scatter_(1, wanted, -others.to(logits.dtype))
    return torch.where(others < 0.5, -(-others).log1p(), by_likeliest)[:, 0]


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
        loss = states.new_zeros((), dtype=torch.float32)
        gradients = [torch.zeros_like(tensor, dtype=torch.float32) for tensor in (states, weight, bias, copy_odds)]
        states_grad, weight_grad, bias_grad, odds_grad = gradients
        for chunk, losses, logits_grad in _chunks(states, weight, bias, targets):
            counts = targets[chunk] != NO_TOKEN
            loss -= (counts * torch.logaddexp(-losses, copy_odds[chunk])).sum()
            odds_grad[chunk] = counts * -torch.sigmoid(copy_odds[chunk] + losses)
            # p's share of the sum scales each row of the logits' gradient. Its narrow partners are cheaper to scale.
            share = (counts * torch.sigmoid(-copy_odds[chunk] - losses)).to(states.dtype)
            states_grad[chunk] = share[:, None] * (logits_grad @ weight)
            bias_grad += share @ logits_grad
            if states.dtype == torch.float32:
                weight_grad.addmm_(logits_grad.T, share[:, None] * states[chunk])
            else:
                weight_grad += logits_grad.T @ (share[:, None] * states[chunk])
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        *of_logits, of_odds = (gradient * loss_grad for gradient in ctx.saved_tensors)
        return *of_logits, None, of_odds
