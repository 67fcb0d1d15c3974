"""Tells the parts that are grafted onto a pretrained backbone from the backbone, and starts them adding nothing."""

import re

import torch
from torch import nn

GRAFT_CONTEXT_LAYERS = 2

_GRAFT_RATE = 10.0
_GRAFTS = re.compile(r"(^|\.)(context_encoder|cross_attention|pointer|mur|duor|contrast|classifier)\.")
# What a graft adds to its input passes through one of these.
_GRAFT_OUTPUT = re.compile(r"\.(positions|output|narrow|pointer\.query)\.|^contrast\.")


def backbone_lr(width: int) -> float:
    """Returns AdamW's peak rate for pretrained layers, which is the usual 5e-5 at the width of BERT-base."""
    return round(3e-4 * 128 / max(width, 128), 10)


def graft_rate(lr: float, width: int) -> float:
    """Returns the grafts' rate as a multiple of `lr`. It does not follow `lr` up, since they would soon diverge."""
    return round(min(max(_GRAFT_RATE * backbone_lr(width) / lr, 1), _GRAFT_RATE), 1)


def is_graft(parameter_name: str) -> bool:
    """Tells whether a backbone lacks this parameter. The n-gram table is left out, having a rate of its own."""
    return bool(_GRAFTS.search(parameter_name))


@torch.no_grad()
def silence_grafts(model: nn.Module) -> None:
    """Makes the context encoder and the heads for vectors the identity, and the cross-attention add zero."""
    for name, parameter in model.named_parameters():
        if is_graft(name) and _GRAFT_OUTPUT.search(name):
            parameter.zero_()
