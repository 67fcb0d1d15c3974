"""Whole parameters and Adam state, out of ZeRO's partitions and back. The one module that knows DeepSpeed's insides.

DeepSpeed's own checkpoints are pickles that cannot go to a URL, change stage, or change world size without conversion.
Every method here is a collective: all ranks call it, in the same order.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from deepspeed import utils as fragments
from deepspeed import zero
from torch import Tensor, nn

from dbert.checkpoint.format import ADAM_MOMENTS, WEIGHT, OptimizerCounts, ParameterState
from dbert.training.zero.flat_parameters import Place

_LOSS_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


class ZeroState(ABC):
    def __init__(self, engine: Any, adam: torch.optim.Optimizer, module: nn.Module) -> None:
        self._engine, self._adam = engine, adam
        self._parameters: dict[str, Any] = dict(module.named_parameters())
        self._is_stage_3 = engine.zero_optimization_stage() == 3
        self._create_adam_state()
        self.skipped_in_a_row = 0
        if self._loss_scaler:
            self._loss_scaler.raise_error_at_min_scale = False  # such steps count toward the streak instead

    @property
    def can_lower_loss_scale(self) -> bool:
        """If so, an overflow is fp16's search for its scale, and no sign of trouble."""
        return bool(self._loss_scaler) and self._loss_scaler.cur_scale > self._loss_scaler.min_scale

    @property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: getattr(parameter, "ds_shape", parameter.shape) for name, parameter in self._parameters.items()}

    def parts(self, name: str) -> tuple[str, ...]:
        return (WEIGHT, *ADAM_MOMENTS) if self._parameters[name].requires_grad else (WEIGHT,)

    def gather(self, name: str, part: str) -> Tensor:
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
        scaler = self._loss_scaler
        return OptimizerCounts(
            adam_steps=int(self._adam.param_groups[0].get("step", next(iter(self._adam.state.values()))["step"])),
            skipped_steps=self._engine.skipped_steps,
            skipped_in_a_row=self.skipped_in_a_row,
            loss_scaler={key: getattr(scaler, key) for key in _LOSS_SCALER_STATE} if scaler else None,
        )

    def restore_counts(self, counts: OptimizerCounts) -> None:
        for state in self._adam.state.values():
            state["step"].fill_(counts.adam_steps)
        if not isinstance(self._adam, torch.optim.AdamW):  # apex counts by group
            for group in self._adam.param_groups:
                group["step"] = counts.adam_steps
        self._engine.skipped_steps, self.skipped_in_a_row = counts.skipped_steps, counts.skipped_in_a_row
        if self._loss_scaler and counts.loss_scaler:
            for key in _LOSS_SCALER_STATE:
                setattr(self._loss_scaler, key, counts.loss_scaler[key])

    @abstractmethod
    def _gather(self, parameter: Any, part: str) -> Tensor: ...

    @abstractmethod
    def _restore(self, parameter: Any, state: ParameterState) -> None: ...

    @property
    def _loss_scaler(self) -> Any:
        is_dynamic = self._engine.fp16_enabled() and self._engine.dynamic_loss_scale()
        return self._engine.optimizer.loss_scaler if is_dynamic else None

    def _create_adam_state(self) -> None:
        """Adam would create it at its first update. That is too late to restore it, or to save after skipped steps.

        ZeRO 1 and 2 also link it to the parameters only once, when the first of our two groups has stepped.
        """
        zero_optimizer = self._engine.optimizer
        if self._is_stage_3:
            partitions = zero_optimizer.fp32_partitioned_groups_flat
        else:
            partitions = [partition for group in self._adam.param_groups for partition in group["params"]]
        for partition in partitions:
            moments = {moment: torch.zeros_like(partition) for moment in ADAM_MOMENTS}
            self._adam.state[partition] = {"step": torch.zeros((), device=partition.device), **moments}
        if not self._is_stage_3:
            zero_optimizer._lazy_init_hp_params_optimizer_state()


class HookedState(ZeroState):
    """DeepSpeed has the model's own parameters, and accessors for them."""

    def _gather(self, parameter: Any, part: str) -> Tensor:
        if part == WEIGHT:
            return fragments.safe_get_full_fp32_param(parameter)
        return fragments.safe_get_full_optimizer_state(parameter, part)

    def _restore(self, parameter: Any, state: ParameterState) -> None:
        if self._is_stage_3:  # its whole-tensor setters raise where the world size does not divide the size
            set_weight, set_moment = fragments.safe_set_local_fp32_param, fragments.safe_set_local_optimizer_state
            state = {part: self._local_slice(parameter, whole) for part, whole in state.items()}
        else:
            set_weight, set_moment = fragments.safe_set_full_fp32_param, fragments.safe_set_full_optimizer_state
        set_weight(parameter, state[WEIGHT])
        for moment in ADAM_MOMENTS:
            set_moment(parameter, state[moment], moment)

    def _local_slice(self, parameter: Any, whole: Tensor) -> Tensor:
        size, rank, ranks = parameter.ds_tensor.ds_numel, self._engine.global_rank, self._engine.world_size
        return F.pad(whole.flatten(), (0, size * ranks - whole.numel()))[rank * size : (rank + 1) * size]


class FlatState(ZeroState):
    """DeepSpeed has `FlatParameters`, of which each rank's partition is an equal part."""

    def __init__(
        self, engine: Any, adam: torch.optim.Optimizer, module: nn.Module, places: Mapping[nn.Parameter, Place]
    ) -> None:
        super().__init__(engine, adam, module)
        self._places = places
        # It would scan the gradients, and ask the other ranks. A norm that is not finite skips the step as well.
        engine.optimizer.check_overflow = lambda partition_gradients: None

    @property
    def loss_scale(self) -> float:
        return self._engine.optimizer.loss_scale

    def take_gradients(self, partitions: list[Tensor], norm: Tensor) -> None:
        """For the next update, in place of ZeRO's own reduction, which all-reduces. Both are times the loss scale."""
        optimizer, scale = self._engine.optimizer, self.loss_scale
        clipping = ((norm / scale + 1e-6) / optimizer.clip_grad).clamp(min=1) if optimizer.clip_grad else 1
        optimizer.averaged_gradients = {group: [gradient] for group, gradient in enumerate(partitions)}
        optimizer.scaled_global_norm = lambda: norm
        # DeepSpeed's own would test the norm again for each group.
        optimizer.unscale_and_clip_grads = lambda gradients, _: gradients[0].div_(scale * clipping)

    def _gather(self, parameter: Any, part: str) -> Tensor:
        whole = torch.zeros_like(parameter, dtype=torch.float32)
        mine, in_whole = self._my_slice(parameter, part)
        whole.view(-1)[in_whole] = mine
        dist.all_reduce(whole)
        return whole

    def _restore(self, parameter: Any, state: ParameterState) -> None:
        for part, whole in state.items():
            mine, in_whole = self._my_slice(parameter, part)
            mine.copy_(whole.view(-1)[in_whole])

    def _my_slice(self, parameter: Any, part: str) -> tuple[Tensor, slice]:
        """What this rank's partition holds of it, and where that lies in the flattened parameter."""
        place = self._places[parameter]
        (weights,) = self._adam.param_groups[place.group]["params"]
        partition = weights.detach() if part == WEIGHT else self._adam.state[weights][part]
        first = self._engine.global_rank * len(partition)
        start = max(place.start, first)
        stop = max(start, min(place.stop, first + len(partition)))
        return partition[start - first : stop - first], slice(start - place.start, stop - place.start)
