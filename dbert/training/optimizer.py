"""AdamW, as torch has it: an optimizer named in DeepSpeed's JSON would compile for a minute and a half."""

from dataclasses import dataclass

import torch
from torch import nn

from dbert.errors import UserError


@dataclass(frozen=True)
class OptimizerSettings:
    """AdamW.

    Args:
        betas: The decay rates of Adam's two moments.
        eps: Added to the root of the second moment.
        weight_decay: On matrices; biases and LayerNorm have none.
        clip: The largest gradient norm; 0 switches clipping off.
    """

    betas: tuple[float, float] = (0.9, 0.98)
    eps: float = 1e-8
    weight_decay: float = 0.01
    clip: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise UserError(f"--optimizer.betas {list(self.betas)} must each be from 0 to below 1")
        for name in ("eps", "weight_decay", "clip"):
            if not getattr(self, name) >= 0:
                raise UserError(f"--optimizer.{name} must be 0 or more")


def adamw(module: nn.Module, settings: OptimizerSettings) -> torch.optim.AdamW:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [parameter for parameter in trained if parameter.ndim == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, betas=settings.betas, eps=settings.eps, fused=True)
