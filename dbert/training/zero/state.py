"""Gathers and restores whole parameters and optimizer state. Only this module touches DeepSpeed's internals.

DeepSpeed's own checkpoints are pickles that cannot go to a URL, change stage, or change world size without conversion.
Every method here is a collective: all ranks call it, in the same order.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from deepspeed import utils as fragments
from deepspeed import zero
from deepspeed.runtime.zero.utils import ZERO_SUPPORTED_OPTIMIZERS
from torch import Tensor, nn
from torch.optim import Optimizer

from dbert.checkpoint.format import WEIGHT, OptimizerCounts, ParameterState
from dbert.model.pretraining import Pretraining
from dbert.training.zero.flat_parameters import FlatParameters
from dbert.training.zero.idle import idle_without_long_contexts
from dbert.training.zero.muon import MUON_STATE, Muon
from dbert.training.zero.optimizer import ParamGroup, create_state
from dbert.training.zero.whole_matrices import Fragment, WholeMatrices

_LOSS_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")

ZERO_SUPPORTED_OPTIMIZERS.append(Muon)  # or every rank would warn that Muon is untested


@dataclass(frozen=True)
class Partition:
    """Holds this rank's shard of some parameters of one group, which is the tensor that the optimizer updates."""

    group: int
    weights: Tensor  # flat, in fp32
    fragments: dict[nn.Parameter, Fragment]  # in the same order on every rank


class ZeroState(ABC):
    def __init__(self, engine: Any, optimizer: Optimizer, module: Pretraining, groups: list[ParamGroup]) -> None:
        self._engine, self._optimizer, self._groups = engine, optimizer, groups
        self._state_of = {parameter: group.state for group in groups for parameter in group.params}
        self._parameters: dict[str, Any] = dict(module.named_parameters())
        self._is_stage_3 = engine.zero_optimization_stage() == 3
        self._create_optimizer_state()
        self.idle_spans = self._spans_of(idle_without_long_contexts(module))
        self.skipped_in_a_row = 0
        if self._loss_scaler:
            self._loss_scaler.raise_error_at_min_scale = False  # such steps count toward --max_skipped_steps

    @property
    def can_lower_loss_scale(self) -> bool:
        """Tells whether fp16's loss scale is above its minimum, so that an overflow is no sign of divergence."""
        return bool(self._loss_scaler) and self._loss_scaler.cur_scale > self._loss_scaler.min_scale

    @property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: _full_shape(parameter) for name, parameter in self._parameters.items()}

    def parts(self, name: str) -> tuple[str, ...]:
        """Returns the names of the tensors that a checkpoint keeps for a parameter: its weight and optimizer state."""
        return WEIGHT, *self._state_of.get(self._parameters[name], ())

    def gather(self, name: str, part: str) -> Tensor:
        """Returns one of a parameter's `parts`, unsharded and in fp32, on every rank."""
        parameter = self._parameters[name]
        if parameter.requires_grad:
            return self._gather(parameter, part)
        with zero.GatheredParameters([parameter]):  # frozen, so it has no fp32 master
            return parameter.detach().to(torch.float32, copy=True)

    def weights(self) -> dict[str, Tensor]:
        return {name: self.gather(name, WEIGHT) for name in self._parameters}

    @torch.no_grad()
    def restore(self, name: str, state: ParameterState) -> None:
        parameter = self._parameters[name]
        with zero.GatheredParameters([parameter], modifier_rank=0):  # the working copy
            parameter.copy_(state[WEIGHT])
        if parameter.requires_grad:
            self._restore(parameter, state)

    def counts(self) -> OptimizerCounts:
        scaler, first_state = self._loss_scaler, next(iter(self._optimizer.state.values()))
        return OptimizerCounts(
            applied_steps=int(self._optimizer.param_groups[0].get("step", first_state["step"])),
            skipped_steps=self._engine.skipped_steps,
            skipped_in_a_row=self.skipped_in_a_row,
            loss_scaler={key: getattr(scaler, key) for key in _LOSS_SCALER_STATE} if scaler else None,
        )

    def restore_counts(self, counts: OptimizerCounts) -> None:
        for state in self._optimizer.state.values():
            state["step"].fill_(counts.applied_steps)
        if not isinstance(self._optimizer, torch.optim.AdamW | Muon):  # apex counts by group
            for group in self._optimizer.param_groups:
                group["step"] = counts.applied_steps
        self._engine.skipped_steps, self.skipped_in_a_row = counts.skipped_steps, counts.skipped_in_a_row
        if self._loss_scaler and counts.loss_scaler:
            for key in _LOSS_SCALER_STATE:
                setattr(self._loss_scaler, key, counts.loss_scaler[key])

    @abstractmethod
    def _partitions(self) -> Iterator[Partition]: ...

    @abstractmethod
    def _gather(self, parameter: Any, part: str) -> Tensor: ...

    @abstractmethod
    def _restore(self, parameter: Any, state: ParameterState) -> None: ...

    @property
    def _loss_scaler(self) -> Any:
        is_dynamic = self._engine.fp16_enabled() and self._engine.dynamic_loss_scale()
        return self._engine.optimizer.loss_scaler if is_dynamic else None

    def _group_partitions(self) -> list[Tensor]:
        """Returns each group's ZeRO-1 or ZeRO-2 partition, from the optimizer, as DeepSpeed's names for them vary."""
        return [group["params"][0] for group in self._optimizer.param_groups]

    def _spans_of(self, rows: Mapping[nn.Parameter, slice]) -> dict[Tensor, list[slice]]:
        """Returns where this rank's partitions hold these rows of these parameters."""
        spans: dict[Tensor, list[slice]] = {}
        for partition in self._partitions():
            for parameter in filter(rows.__contains__, partition.fragments):
                shape, held = _full_shape(parameter), partition.fragments[parameter]
                first, last = (row * shape[1:].numel() for row in rows[parameter].indices(shape[0])[:2])
                start, stop = max(first - held.in_parameter, 0), min(last - held.in_parameter, held.size)
                if start < stop:
                    span = slice(held.in_partition + start, held.in_partition + stop)
                    spans.setdefault(partition.weights, []).append(span)
        return spans

    def _create_optimizer_state(self) -> None:
        for partition in self._partitions():
            group = self._groups[partition.group]
            create_state(self._optimizer, partition.weights, group.state)
            if isinstance(self._optimizer, Muon) and group.state == MUON_STATE:
                shapes, held = list(map(_full_shape, partition.fragments)), list(partition.fragments.values())
                self._optimizer.matrices[partition.weights] = WholeMatrices(shapes, held, self._engine.device)
        if not self._is_stage_3:  # DeepSpeed links state to parameters only once, after the first group's step
            self._engine.optimizer._lazy_init_hp_params_optimizer_state()


class HookedState(ZeroState):
    """Serves `HookedEngine`, where DeepSpeed holds the model's own parameters and has accessors for them."""

    def _partitions(self) -> Iterator[Partition]:
        zero_optimizer = self._engine.optimizer
        if not self._is_stage_3:
            for index, weights in enumerate(self._group_partitions()):
                yield Partition(index, weights, {each: _hp_fragment(each) for each in self._groups[index].params})
            return
        for index, parameters in enumerate(zero_optimizer.fp16_groups):  # a large group is several of these
            offsets = accumulate((each.partition_numel() for each in parameters), initial=0)
            held = {each: self._stage_3_fragment(each, at) for each, at in zip(parameters, offsets, strict=False)}
            weights = zero_optimizer.fp32_partitioned_groups_flat[index]
            yield Partition(zero_optimizer.sub_group_to_group_id[index], weights, held)

    def _stage_3_fragment(self, parameter: Any, offset: int) -> Fragment:
        """Returns this rank's fragment under ZeRO-3, which pads each parameter and splits it equally among ranks."""
        size = parameter.partition_numel()
        start = min(self._engine.global_rank * size, parameter.ds_numel)
        return Fragment(min(size, parameter.ds_numel - start), start, offset)

    def _gather(self, parameter: Any, part: str) -> Tensor:
        if part == WEIGHT:
            return fragments.safe_get_full_fp32_param(parameter)
        return fragments.safe_get_full_optimizer_state(parameter, part)

    def _restore(self, parameter: Any, state: ParameterState) -> None:
        if self._is_stage_3:  # ZeRO-3's whole-tensor setters raise where the world size does not divide the size
            set_weight, set_part = fragments.safe_set_local_fp32_param, fragments.safe_set_local_optimizer_state
            state = {part: self._stage_3_slice(parameter, whole) for part, whole in state.items()}
        else:
            set_weight, set_part = fragments.safe_set_full_fp32_param, fragments.safe_set_full_optimizer_state
        set_weight(parameter, state[WEIGHT])
        for part in self._state_of[parameter]:
            set_part(parameter, state[part], part)

    def _stage_3_slice(self, parameter: Any, whole: Tensor) -> Tensor:
        size, rank, ranks = parameter.ds_tensor.ds_numel, self._engine.global_rank, self._engine.world_size
        return F.pad(whole.flatten(), (0, size * ranks - whole.numel()))[rank * size : (rank + 1) * size]


class FlatState(ZeroState):
    """Serves `FlatEngine`, where DeepSpeed holds `FlatParameters` and each rank has an equal slice of them."""

    def __init__(
        self, engine: Any, optimizer: Optimizer, module: Pretraining, groups: list[ParamGroup], flat: FlatParameters
    ) -> None:
        self._places = flat.places
        super().__init__(engine, optimizer, module, groups)
        # DeepSpeed's check scans the gradients and asks the other ranks. A norm that is not finite skips the step too.
        engine.optimizer.check_overflow = lambda partition_gradients: None

    @property
    def loss_scale(self) -> float:
        return self._engine.optimizer.loss_scale

    def take_gradients(self, partitions: list[Tensor], norm: Tensor) -> None:
        """Hands ZeRO the reduced gradients and their norm, both times the loss scale, in place of its all-reduce."""
        optimizer, scale = self._engine.optimizer, self.loss_scale
        clipping = ((norm / scale + 1e-6) / optimizer.clip_grad).clamp(min=1) if optimizer.clip_grad else 1
        optimizer.averaged_gradients = {group: [gradient] for group, gradient in enumerate(partitions)}
        optimizer.scaled_global_norm = lambda: norm
        # DeepSpeed's own would test the norm again for each group.
        optimizer.unscale_and_clip_grads = lambda gradients, _: gradients[0].div_(scale * clipping)

    def _partitions(self) -> Iterator[Partition]:
        rank = self._engine.global_rank
        for index, weights in enumerate(self._group_partitions()):
            held = {each: self._places[each].fragment(rank, len(weights)) for each in self._groups[index].params}
            yield Partition(index, weights, held)

    def _gather(self, parameter: Any, part: str) -> Tensor:
        whole = torch.zeros_like(parameter, dtype=torch.float32)
        local, in_whole = self._local_view(parameter, part)
        whole.view(-1)[in_whole] = local
        dist.all_reduce(whole)
        return whole

    def _restore(self, parameter: Any, state: ParameterState) -> None:
        for part, whole in state.items():
            local, in_whole = self._local_view(parameter, part)
            local.copy_(whole.view(-1)[in_whole])

    def _local_view(self, parameter: Any, part: str) -> tuple[Tensor, slice]:
        """Returns this rank's piece of a weight or its optimizer state, and its slice of the flattened parameter."""
        place = self._places[parameter]
        weights = self._group_partitions()[place.group]
        partition = weights.detach() if part == WEIGHT else self._optimizer.state[weights][part]
        held = place.fragment(self._engine.global_rank, len(partition))
        in_whole = slice(held.in_parameter, held.in_parameter + held.size)
        return partition.narrow(0, held.in_partition, held.size), in_whole


def _full_shape(parameter: Any) -> torch.Size:
    return getattr(parameter, "ds_shape", parameter.shape)


def _hp_fragment(parameter: Any) -> Fragment:
    """Returns this rank's fragment under ZeRO-1 and ZeRO-2, from DeepSpeed's map of its fp32 master weights."""
    if (mapping := parameter._hp_mapping) is None:
        return Fragment()
    in_parameter, in_partition = mapping.lp_fragment_address, mapping.hp_fragment_address
    return Fragment(in_parameter.numel, in_parameter.start, in_partition.start)
