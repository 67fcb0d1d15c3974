"""Plans how each step runs: its precision, its micro-batches, its engine and whether it is compiled."""

from dataclasses import dataclass

import torch

from dbert.data.mixture import Mixture
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.storage import Location
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.flags import ExecutionSettings
from dbert.training.settings.memory import has_room_for_whole_gradients
from dbert.training.settings.micro_batches import MicroBatches, plan_micro_batches
from dbert.training.zero import ds_config
from dbert.training.zero.ds_config import HALF_TYPES, Json, RecipeValues


@dataclass(frozen=True)
class Execution:
    config: Json  # ready for DeepSpeed
    dtype: torch.dtype
    micro_batches: MicroBatches
    is_flat: bool  # whether `FlatEngine` runs it
    compiles: bool

    @property
    def zero_stage(self) -> int:
        return self.config["zero_optimization"]["stage"]

    @property
    def offloads(self) -> bool:
        return _offloads(self.config)

    @property
    def precision(self) -> str:
        weights = {dtype: name for name, dtype in HALF_TYPES.items()}.get(self.dtype, "fp32")
        return f"{weights} with autocast" if _autocasts(self.config) else weights


def plan_execution(
    file: Location, flags: ExecutionSettings, owned: RecipeValues, data: Mixture, model: DialogBertConfig, ranks: Ranks
) -> Execution:
    """Checks the DeepSpeed JSON against the recipe, and resolves each of its "auto" values for this device."""
    written = ds_config.read(file)
    dtype, micro_batch = ds_config.choose_dtype(file, written, ranks.device), ds_config.micro_batch_size(file, written)
    packs_asked_for = micro_batch and data.totals.packs_for(micro_batch)
    packs_a_step = owned.schedule.packs_a_step
    micro = plan_micro_batches(flags, data, model, ranks.device, dtype, packs_a_step, ranks.count, packs_asked_for)

    # The user's own arithmetic, in samples, may give another count than ours, in packs. Both mean the same batch.
    in_samples = owned.batch / (micro_batch * ranks.count) if micro_batch else micro.count
    ds_config.check_against_recipe(file, written, owned, {micro.count, in_samples})

    config = ds_config.complete(file, written, micro, owned.optimizer.clip, dtype, ranks)
    is_stage_3 = config["zero_optimization"]["stage"] == 3
    if flags.compile and is_stage_3:
        raise UserError(f"{file} asks for ZeRO-3, whose hooks break each compiled layer apart; drop --compile")
    has_room = has_room_for_whole_gradients(ranks.device, dtype, model)
    compiles = ranks.device.type == "cuda" and not is_stage_3 if flags.compile is None else flags.compile
    return Execution(config, dtype, micro, _can_be_flat(config, has_room), compiles)


def _offloads(config: Json) -> bool:
    return (config["zero_optimization"].get("offload_optimizer") or {}).get("device", "none") != "none"


def _autocasts(config: Json) -> bool:
    return bool(config.get("torch_autocast", {}).get("enabled"))


def _can_be_flat(config: Json, has_room: bool) -> bool:
    """Returns whether `FlatEngine` applies. It keeps unsharded gradients, and bypasses DeepSpeed's autocast."""
    stage = config["zero_optimization"]["stage"]
    return (stage == 1 or (stage == 2 and has_room)) and not _offloads(config) and not _autocasts(config)
