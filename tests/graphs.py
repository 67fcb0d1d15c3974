"""Stands in for a CUDA graph on a CPU with a trace, which replays the same ops on the same addresses and numbers."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dbert.training.zero import graph
from dbert.training.zero.flat_parameters import FlatParameters
from dbert.training.zero.optimizer import ParamGroup
from dbert.training.zero.passes import Passes


def traced(function):
    return torch.no_grad()(make_fx(function)())


def capture_on_the_cpu(patch=setattr, capture=traced):
    patch(graph, "GRAPH_DEVICE_TYPE", "cpu")
    patch(graph, "capture", capture)


def passes_of(module, device="cpu", dtype=torch.float32):
    trained = [each for each in module.parameters() if each.requires_grad]
    flat = FlatParameters(module, [ParamGroup("all", trained, (), 0)], ranks=1).to(device, dtype)
    flat.link()
    return Passes(module, flat)
