"""Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's update replaced by the nearest orthogonal one.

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
_ADAMW_RMS = 0.2  # of a typical AdamW update. At the same size, a rate means the same to both (Liu et al., 2025).
_LEAST_NORM = 1e-12


class Muon(torch.optim.Optimizer):
    """For the groups whose state is `MUON_STATE`, with AdamW for the others. Its parameters are flat partitions."""

    def __init__(self, groups: list[dict[str, Any]], settings: OptimizerSettings, dtype: torch.dtype) -> None:
        """It orthogonalises in `dtype`."""
        super().__init__(groups, {"lr": 0.0})
        self._settings, self._dtype = settings, dtype
        self.matrices: dict[Tensor, WholeMatrices] = {}  # by partition, once ZeRO has made those

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._muon if group["state"] == MUON_STATE else self._adamw
            for partition in group["params"]:
                update(partition, partition.grad, self.state[partition], group["lr"], group["weight_decay"])

    def _muon(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
        state["step"] += 1
        update = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        self.matrices[weights].change(update, partial(orthogonalise, dtype=self._dtype))
        weights.mul_(1 - lr * decay).sub_(update, alpha=lr)

    def _adamw(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], lr: float, decay: float) -> None:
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
    """[matrices, rows, columns], in place. Each iteration moves the singular values towards 1."""
    wide = matrices.mT if matrices.shape[1] > matrices.shape[2] else matrices
    x = wide.div_(wide.norm(dim=(1, 2), keepdim=True).clamp_(min=_LEAST_NORM)).to(dtype)
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    wide.copy_(x).mul_(_ADAMW_RMS * wide.shape[2] ** 0.5)
