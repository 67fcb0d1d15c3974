"""AdamW, from torch or apex: an optimizer named in DeepSpeed's JSON would compile for a minute and a half."""

from typing import Any

import torch
from torch import nn

from dbert.errors import UserError, one_line
from dbert.training.settings.flags import OptimizerSettings


def decay_groups(module: nn.Module) -> list[list[nn.Parameter]]:
    """The trained parameters that have weight decay, and those that have none."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return [[parameter for parameter in trained if (parameter.ndim > 1) == decays] for decays in (True, False)]


def adamw(parameters: list[list[nn.Parameter]], settings: OptimizerSettings, use_apex: bool) -> torch.optim.Optimizer:
    """Of `decay_groups`."""
    decaying, others = parameters
    groups = [{"params": decaying, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    if use_apex:
        return apex_adam()(groups, betas=settings.betas, eps=settings.eps, adam_w_mode=True)
    return torch.optim.AdamW(groups, betas=settings.betas, eps=settings.eps, fused=True)


def apex_adam() -> Any:
    try:
        import amp_C  # noqa: F401  # apex's CUDA extension, which its default build leaves out
        from apex.optimizers import FusedAdam
    except ImportError as error:
        raise UserError(
            f"--apex needs NVIDIA's apex with its CUDA extensions ({one_line(error)}); "
            "build it from github.com/NVIDIA/apex, since PyPI's `apex` is another package"
        ) from error
    return FusedAdam


def check_apex(device: torch.device, offloads: bool) -> None:
    apex_adam()
    if device.type != "cuda" or offloads:
        raise UserError("--apex runs on a GPU alone, and here the optimizer would run on the CPU; leave it out")
