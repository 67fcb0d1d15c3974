"""Checks a user's DeepSpeed JSON and resolves each "auto". DeepSpeed ignores misspelt keys, and fails on "auto".

The JSON owns how a run executes: ZeRO stage, precision, offload and micro-batch. The recipe owns the hyperparameters.
"""

import json
import logging
from dataclasses import dataclass
from typing import Any

import deepspeed
import torch
from deepspeed.accelerator import get_accelerator

from dbert.errors import UserError, one_line
from dbert.flags import Values, flattened, suggestion
from dbert.storage import Location
from dbert.training.cluster.hardware import fastest_dtype
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.flags import ExecutionSettings, OptimizerSettings
from dbert.training.settings.micro_batches import MicroBatches
from dbert.training.settings.schedule import Schedule

logger = logging.getLogger(__name__)

Json = dict[str, Any]

_MICRO_BATCH = "train_micro_batch_size_per_gpu"
_ACCUMULATION = "gradient_accumulation_steps"
_ADAMW, _LINEAR_DECAY = ["AdamW", "adamw"], "WarmupDecayLR"
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_OWNED_BY_RECIPE = ("train_batch_size", _ACCUMULATION, "gradient_clipping", "optimizer", "scheduler")
_SECTIONS = ("zero_optimization", *HALF_TYPES, "torch_autocast", "data_types", "timers", "comms_logger")
_SCALARS = (
    _MICRO_BATCH,
    "communication_data_type",
    "prescale_gradients",
    "gradient_predivide_factor",
    "steps_per_print",
    "wall_clock_breakdown",
    "zero_allow_untested_optimizer",
    "zero_force_ds_cpu_optimizer",
)
_KEYS_THAT_DEEPSPEED_DOES_NOT_CHECK = (
    "data_types.grad_accum_dtype",
    "torch_autocast.enabled",
    "torch_autocast.dtype",
    "torch_autocast.lower_precision_safe_modules",
)


@dataclass(frozen=True)
class RecipeValues:
    """Holds the recipe's hyperparameters that the JSON may repeat, but must not contradict."""

    batch: int
    schedule: Schedule
    optimizer: OptimizerSettings


def implied_settings(file: Location, settings: ExecutionSettings) -> Values:
    """Returns the hyperparameters that --apex or the JSON's optimizer and scheduler imply, as a new run's defaults."""
    written = flattened(read(file))
    is_adamw = settings.apex or written.get("optimizer.type") in _ADAMW
    has_no_constant_phase = written.get("scheduler.type") == _LINEAR_DECAY
    return ({"optimizer.name": "adamw"} if is_adamw else {}) | ({"decay": 1} if has_no_constant_phase else {})


def read(file: Location) -> Json:
    """Returns the JSON as it is written, and raises a `UserError` if it is malformed or has an unknown key."""
    try:
        written = json.loads(file.read())
    except FileNotFoundError:
        raise UserError(f"--ds_config {file} does not exist") from None
    except ValueError as error:
        raise UserError(f"{file} is not JSON: {one_line(error)}") from error
    if not isinstance(written, dict):
        raise UserError(f"{file} is not a DeepSpeed configuration, which is a JSON object")
    known = (*_SECTIONS, *_SCALARS, *_OWNED_BY_RECIPE)
    for key, value in written.items():
        if key not in known:
            raise UserError(f'{file}: "{key}" is not a key that dbert takes{suggestion(key, known)}')
        if key in _SECTIONS and not isinstance(value, dict):
            raise UserError(f'{file}: "{key}" must be an object, not {json.dumps(value)}')
    for key in flattened({section: written.get(section, {}) for section in ("data_types", "torch_autocast")}):
        if key not in _KEYS_THAT_DEEPSPEED_DOES_NOT_CHECK:
            hint = suggestion(key, _KEYS_THAT_DEEPSPEED_DOES_NOT_CHECK)
            raise UserError(f'{file}: "{key}" is not a key that dbert takes{hint}')
    return written


def micro_batch_size(file: Location, written: Json) -> int | None:
    """Returns the micro-batch that the JSON asks for, in samples, or None if it leaves that to dbert."""
    size = _without_autos(written).get(_MICRO_BATCH)
    if size is not None and not (isinstance(size, int) and size > 0):
        raise UserError(f'{file}: {_MICRO_BATCH} must be a number of samples or "auto", not {json.dumps(size)}')
    return size


def complete(file: Location, written: Json, micro: MicroBatches, clip: float, dtype: torch.dtype, ranks: Ranks) -> Json:
    """Returns the JSON with the micro-batches, clipping, precision and defaults filled in, as DeepSpeed accepts it."""
    config = _without_autos({key: value for key, value in written.items() if key not in _OWNED_BY_RECIPE})
    config |= {_MICRO_BATCH: micro.packs, _ACCUMULATION: micro.count, "gradient_clipping": clip}
    _fill_in_defaults(file, config, dtype, ranks)
    try:
        deepspeed.DeepSpeedConfig(config)
    except (ValueError, TypeError, AssertionError) as error:
        raise UserError(f"{file}: DeepSpeed refuses it: {one_line(error)}") from error
    return config


def _without_autos(section: Json) -> Json:
    """Returns the section without its "auto" values, so that DeepSpeed's defaults apply to those that stay unset."""
    stated = {key: value for key, value in section.items() if value != "auto"}
    return {key: _without_autos(value) if isinstance(value, dict) else value for key, value in stated.items()}


def choose_dtype(file: Location, written: Json, device: torch.device) -> torch.dtype:
    requested = {dtype: written.get(name, {}).get("enabled", False) for name, dtype in HALF_TYPES.items()}
    if any(enabled not in (True, False, "auto") for enabled in requested.values()):
        raise UserError(f'{file}: "enabled" must be true, false or "auto" under "bf16" and "fp16"')
    forced = [dtype for dtype, enabled in requested.items() if enabled and enabled != "auto"]
    if len(forced) > 1:
        raise UserError(f"{file} enables both bf16 and fp16; keep one")
    if forced == [torch.float16] and not get_accelerator().is_fp16_supported():
        raise UserError(f'{file} enables fp16, which DeepSpeed does not run on this {device.type}; set it to "auto"')
    if forced:
        return forced[0]
    fastest = fastest_dtype(device)
    if fastest == torch.bfloat16 and device.type == "cuda" and not requested[fastest]:
        fastest = torch.float16
    return fastest if requested.get(fastest) else torch.float32


def check_against_recipe(file: Location, written: Json, owned: RecipeValues, accumulations: set[float]) -> None:
    schedule, optimizer = owned.schedule, owned.optimizer
    allowed: dict[str, list[Any]] = {
        "train_batch_size": [owned.batch],
        _ACCUMULATION: sorted(accumulations),
        "gradient_clipping": [optimizer.clip],
        "optimizer.type": _ADAMW if optimizer.name == "adamw" else ["Muon", "muon"],
        "optimizer.params.lr": [schedule.peak_lr],
        "optimizer.params.betas": [list(optimizer.betas)],
        "optimizer.params.eps": [optimizer.eps],
        "optimizer.params.weight_decay": [optimizer.weight_decay],
        "scheduler.type": [_LINEAR_DECAY if schedule.decay == 1 else f"a --decay of {schedule.decay:g}"],
        "scheduler.params.warmup_type": ["linear"],
        "scheduler.params.warmup_min_lr": [0],
        "scheduler.params.warmup_max_lr": [schedule.peak_lr],
        "scheduler.params.warmup_num_steps": [schedule.warmup_steps],
        "scheduler.params.total_num_steps": [schedule.last_step],
    }
    for key, value in flattened({key: written[key] for key in _OWNED_BY_RECIPE if key in written}).items():
        if value != "auto" and value not in allowed.get(key, []):
            ours = f"makes it {json.dumps(allowed[key][0])}" if key in allowed else "has no such setting"
            raise UserError(
                f'{file} sets {key} to {json.dumps(value)}, but the recipe owns that and {ours}; set it to "auto"'
            )


def _fill_in_defaults(file: Location, config: Json, dtype: torch.dtype, ranks: Ranks) -> None:
    for name, half_type in HALF_TYPES.items():
        config.setdefault(name, {})["enabled"] = dtype == half_type
    zero = config.setdefault("zero_optimization", {})
    if zero.setdefault("stage", 2) == 0:
        logger.warning("%s asks for ZeRO stage 0; it runs as stage 1, which learns the same and can be saved", file)
        zero["stage"] = 1
    # This option reorders the partitions but not DeepSpeed's map of them, so every checkpoint would be scrambled.
    if zero.pop("round_robin_gradients", False):
        message = "%s asks for round_robin_gradients; it runs without, which learns the same and can be saved"
        logger.warning(message, file)
    # Only `HookedEngine` overlaps. That costs a device sync after each backward pass, and gains nothing on one rank.
    zero.setdefault("overlap_comm", ranks.device.type == "cuda" and ranks.count > 1)
    # Without these two, a gradient that is not finite would be applied.
    config["bf16"]["check_grad_overflow"] = zero["compute_grad_norm"] = True
    # Gradients would otherwise add up in half precision, where a small one is lost against the running sum.
    config.setdefault("data_types", {}).setdefault("grad_accum_dtype", "fp32")
    config.setdefault("timers", {"throughput": {"enabled": False}})  # it syncs the device twice a micro-batch
    config["zero_force_ds_cpu_optimizer"] = False  # lets any optimizer be offloaded
