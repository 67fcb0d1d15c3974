"""Implements Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's update orthogonalised.

DeepSpeed has a Muon too. Under ZeRO-2 it clips the update in place of the gradient, and hides its momentum from saving.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from dbert.training.settings.flags import OptimizerSettings
from dbert.training.zero.whole_matrices import WholeMatrices

MUON_STATE = ("momentum",)
NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)] * 5
_MOMENTUM = 0.9
_ADAMW_RMS = 0.2  # AdamW's typical update RMS. Matching it lets both share a learning rate (Liu et al., 2025).
_MIN_NORM = 1e-12


class Muon(torch.optim.Optimizer):
    """Applies Muon to the groups whose state is `MUON_STATE`, and AdamW to the rest, on ZeRO's flat partitions."""

    def __init__(self, groups: list[dict[str, Any]], settings: OptimizerSettings, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self._settings, self._dtype = settings, dtype  # the type in which updates are orthogonalised
        self.matrices: dict[Tensor, WholeMatrices] = {}  # by partition, filled in once ZeRO has made the partitions

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._step_muon if group["state"] == MUON_STATE else self._step_adamw
            for partition in group["params"]:
                update(partition, partition.grad, self.state[partition], group["lr"], group["weight_decay"])

    def _step_muon(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        state["step"] += 1
        update = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        self.matrices[weights].transform(update, partial(orthogonalise, dtype=self._dtype))
        weights.mul_(1 - lr * decay).sub_(update, alpha=lr)

    def _step_adamw(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        beta1, beta2 = self._settings.betas
        adamw(
            *([weights], [gradient], [state["exp_avg"]], [state["exp_avg_sq"]], [], [state["step"]]),
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=lr,
            weight_decay=decay,
            eps=self._settings.eps,
            maximize=False,
        )


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> None:
    """Orthogonalises [matrices, rows, columns] in place by Newton-Schulz iterations, and scales them to AdamW's RMS."""
    wide = matrices.mT if matrices.shape[1] > matrices.shape[2] else matrices
    x = wide.div_(wide.norm(dim=(1, 2), keepdim=True).clamp_(min=_MIN_NORM)).to(dtype)
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    wide.copy_(x).mul_(_ADAMW_RMS * wide.shape[2] ** 0.5)
