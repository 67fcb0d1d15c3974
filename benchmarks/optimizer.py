"""Runs dbert's optimizer on any module, in one process and without DeepSpeed."""

import torch
from torch import nn

from dbert.training.settings.plan import Plan
from dbert.training.zero.flat_parameters import FlatParameters
from dbert.training.zero.muon import MUON_STATE, Muon
from dbert.training.zero.optimizer import create_state, optimizer_for, parameter_groups, set_lr
from dbert.training.zero.whole_matrices import WholeMatrices


class StandaloneOptimizer:
    def __init__(self, module: nn.Module, plan: Plan) -> None:
        self._settings, dtype = plan.settings.optimizer, plan.execution.dtype
        groups, like = parameter_groups(module, self._settings), next(module.parameters())
        flat = FlatParameters(module, groups, ranks=1).to(like)
        flat.link()
        self._flat = list(flat.groups)
        self._optimizer = optimizer_for(flat.flat_groups(groups), self._settings, dtype, plan.settings.execution.apex)
        for group, whole in zip(groups, self._flat, strict=True):
            whole.grad = torch.zeros_like(whole)
            create_state(self._optimizer, whole, group.state)
            if isinstance(self._optimizer, Muon) and group.state == MUON_STATE:
                shapes = [each.shape for each in group.params]
                fragments = [flat.places[each].fragment(0, len(whole)) for each in group.params]
                self._optimizer.matrices[whole] = WholeMatrices(shapes, fragments, like.device)
        for parameter, gradient in zip(flat.places, flat.views(whole.grad for whole in self._flat), strict=True):
            parameter.grad = gradient

    def step(self, lr: float) -> None:
        """Clips the gradients, updates the weights at the rate `lr`, and zeroes the gradients."""
        set_lr(self._optimizer, lr)
        nn.utils.clip_grad_norm_(self._flat, self._settings.clip or torch.inf)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=False)
