"""Groups the parameters, and builds their optimizer and its state.

Each is a `torch.optim.Optimizer`, since one named in DeepSpeed's JSON would compile for a minute and a half.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from dbert.errors import UserError, one_line
from dbert.model.grafts import is_graft
from dbert.model.ngrams import NgramEmbedding
from dbert.training.settings.flags import OptimizerSettings
from dbert.training.zero.muon import MUON_STATE, Muon

_ADAM_STATE = ("exp_avg", "exp_avg_sq")
_EMBEDDING_DECAY = 5 / 3  # under Muon, a step shrinks the embeddings so many times as much as the matrices
_MAX_ASPECT_RATIO = 8  # a more oblong matrix is an output head rather than a hidden layer, so it gets AdamW


@dataclass(frozen=True)
class ParamGroup:
    """Holds parameters that share an update rule, a learning rate and a weight decay."""

    name: str  # as TensorBoard shows it
    params: list[nn.Parameter]
    state: tuple[str, ...]  # what the optimizer keeps: fp32 tensors of each parameter's shape, which start at zero
    weight_decay: float
    lr_multiple: float = 1.0


def parameter_groups(module: nn.Module, settings: OptimizerSettings) -> list[ParamGroup]:
    """Splits the trainable parameters into matrices, embeddings (under Muon), n-gram tables and the rest."""
    decay, ngram_decay, ngram_rate = settings.weight_decay, settings.ngram_decay, settings.ngram_rate
    assert decay is not None and ngram_decay is not None and ngram_rate is not None, "the plan resolves them"
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    ngrams = _weights_of(module, NgramEmbedding)
    matrices = [parameter for parameter in trained if parameter.ndim > 1 and parameter not in ngrams]
    if settings.name == "adamw":
        groups = [ParamGroup("matrices", matrices, _ADAM_STATE, decay)]
    else:
        tables = _weights_of(module, nn.Embedding)
        linear = [each for each in matrices if each not in tables]
        hidden = [each for each in linear if max(each.shape) <= _MAX_ASPECT_RATIO * min(each.shape)]
        hidden.sort(key=lambda matrix: matrix.shape)  # Muon batches neighbours of one shape
        embeddings = [each for each in matrices if each in tables]
        matrix_rate, embedding_rate = settings.matrix_rate, settings.embedding_rate
        assert matrix_rate and embedding_rate, "the plan resolves them"
        embedding_decay = decay * (_EMBEDDING_DECAY * matrix_rate / embedding_rate)
        groups = [
            ParamGroup("matrices", hidden, MUON_STATE, decay, matrix_rate),
            ParamGroup("embeddings", embeddings, _ADAM_STATE, embedding_decay, embedding_rate),
        ]
    trained_ngrams = [each for each in trained if each in ngrams]
    groups.append(ParamGroup("ngrams", trained_ngrams, _ADAM_STATE, ngram_decay, ngram_rate))
    grouped = {parameter for group in groups for parameter in group.params}
    groups.append(ParamGroup("others", [each for each in trained if each not in grouped], _ADAM_STATE, 0.0))
    if settings.graft_rate is not None and settings.graft_rate != 1:
        grafts = {parameter for name, parameter in module.named_parameters() if is_graft(name)}
        groups = [part for group in groups for part in _with_grafts_apart(group, grafts, settings.graft_rate)]
    return [group for group in groups if group.params]


def _with_grafts_apart(group: ParamGroup, grafts: set[nn.Parameter], rate: float) -> tuple[ParamGroup, ParamGroup]:
    new, old = ([each for each in group.params if (each in grafts) == is_new] for is_new in (True, False))
    faster = replace(group, name=f"grafted_{group.name}", params=new, lr_multiple=rate * group.lr_multiple)
    return replace(group, params=old), faster


def _weights_of(module: nn.Module, kind: type[nn.Embedding]) -> set[torch.Tensor]:
    return {table.weight for table in module.modules() if isinstance(table, kind)}


def optimizer_for(groups: list[ParamGroup], settings: OptimizerSettings, dtype: torch.dtype, apex: bool) -> Optimizer:
    fields = [dict(vars(group)) for group in groups]
    if settings.name == "muon":
        return Muon(fields, settings, dtype)
    if apex:
        return apex_adam()(fields, betas=settings.betas, eps=settings.eps, adam_w_mode=True)
    return torch.optim.AdamW(fields, betas=settings.betas, eps=settings.eps, fused=True)


def create_state(optimizer: Optimizer, partition: torch.Tensor, names: tuple[str, ...]) -> None:
    """Creates a partition's optimizer state now, so that it can be restored or saved before the first update."""
    parts = {name: torch.zeros_like(partition) for name in names}
    optimizer.state[partition] = {"step": torch.zeros((), device=partition.device), **parts}


def set_lr(optimizer: Optimizer, lr: float) -> None:
    """Sets each group's rate to `lr` times that group's `lr_multiple`."""
    for group in optimizer.param_groups:
        group["lr"] = lr * group["lr_multiple"]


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


def check_apex(settings: OptimizerSettings, device: torch.device, offloads: bool) -> None:
    if settings.name != "adamw":
        raise UserError(f"--apex is an AdamW, and this run's --optimizer.name is {settings.name}; leave it out")
    apex_adam()
    if device.type != "cuda" or offloads:
        raise UserError("--apex runs on a GPU alone, and here the optimizer would run on the CPU; leave it out")
