"""Prints a plan in words, at start-up and for `--dry_run`."""

import json
import logging
import math
import sys

import torch

from dbert.checkpoint.format import Branch
from dbert.model.configuring import describe_shape
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.packing.speakers import speaker_id
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.advice import advice, plain_number
from dbert.training.settings.memory import WORKING_BYTES, activation_bytes, state_bytes
from dbert.training.settings.plan import Plan
from dbert.training.settings.scale import Scale
from dbert.training.settings.schedule import Schedule
from dbert.training.warm_start import describe_weights
from dbert.training.zero.compiling import fuses_attention
from dbert.training.zero.optimizer import parameter_groups

logger = logging.getLogger(__name__)

_FEW_STEPS_AN_EPOCH = 50
_MUCH_PADDING = 0.5


def describe_plan(plan: Plan, ranks: Ranks) -> None:
    schedule, execution, totals = plan.schedule, plan.execution, plan.data.totals
    model, objectives = _weightless_model(plan), " + ".join(plan.settings.objectives.weights).upper()
    millions = model.num_parameters() / 1e6
    logger.info(
        f"Model: {describe_shape(plan.model)}, {plan.model.form} form, {millions:.1f}M parameters, {objectives}"
    )
    if plan.warm_start:
        describe_weights(plan.warm_start, model)
    if plan.model.speakers and plan.data.roles:
        _describe_roles(plan)
    steps_an_epoch = totals.packs / schedule.packs_a_step
    an_epoch = f"an epoch is {math.ceil(steps_an_epoch):,} step{'s' * (steps_an_epoch > 1)}"
    if steps_an_epoch < 1:
        an_epoch = f"a step is {1 / steps_an_epoch:.3g} epochs"
    logger.info(f"Steps: {schedule.last_step:,}, {_step_sizes(plan)}; {an_epoch}")
    if plan.branch:
        _describe_branch(plan.branch, schedule)
    if len(plan.data.corpora) > 1 or plan.data.start.step:
        _describe_mix(plan)
    settings, parts, unreached = plan.settings, execution.micro_batches, ""
    if not plan.branch and schedule.warmup_steps > schedule.last_step:
        unreached = f" (but the run ends in its --warmup, at {schedule.lr(schedule.last_step):.2g})"
    logger.info(
        f"Optimizer: {settings.optimizer.name}, peak --lr {schedule.peak_lr:g}{unreached}, "
        f"weight decay {settings.optimizer.weight_decay:g}, dropout {plan.model.dropout:g}"
    )
    logger.info(
        f"Ranks: {ranks.count} on {ranks.device.type}, ZeRO-{execution.zero_stage}, {execution.precision}, "
        f"{parts.count} x {parts.packs} packs each a step"
        + ", with fixed shapes" * bool(parts.capacities)
        + f", with {parts.checkpointing} checkpointing" * (parts.checkpointing != "none")
    )
    if any(corpus.validation for corpus in plan.data.corpora):
        every = min(plan.validation.every, schedule.last_step)
        logger.info(f"Validation: every {every:,} step{'s' * (every > 1)}, on up to {plan.validation.packs:,} packs")
    if parts.padding > _MUCH_PADDING:
        logger.warning(
            f"fixed shapes add {parts.padding:.0%} to these micro-batches; --fixed_shapes false may be faster"
        )
    if steps_an_epoch < _FEW_STEPS_AN_EPOCH and schedule.packs_a_step > 1:
        logger.warning(f"{an_epoch}; on so little data, a smaller --batch learns more")
    if schedule.packs_a_step < ranks.count:
        logger.warning(f"{ranks.count - schedule.packs_a_step} of the ranks get no pack; raise --batch, or use fewer")


def describe_dry_run(plan: Plan, ranks: Ranks) -> None:
    settings, execution, model = plan.settings, plan.execution, _weightless_model(plan)
    count, groups = model.num_parameters(), parameter_groups(model, settings.optimizer)
    kept = sum(len(group.state) * parameter.numel() for group in groups for parameter in group.params)
    state = state_bytes(
        count, kept / count, execution.dtype, execution.zero_stage, execution.offloads, execution.is_flat, ranks.count
    )
    parts = execution.micro_batches
    fuses = execution.compiles and fuses_attention(plan.model, ranks.device, execution.dtype)
    activations = parts.packs * activation_bytes(plan.model, execution.dtype, parts.rows, parts.checkpointing, fuses)

    print("Settings:")
    for flag, value in settings.as_flags().items():
        print(f"  --{flag} {value}")
    print(f"DeepSpeed: {json.dumps(execution.config)}")
    print(f"Steps left: {len(plan.schedule.steps):,} of {plan.schedule.last_step:,}")
    print(
        f"Memory a GPU, estimated: {(state + activations + WORKING_BYTES) / 1e9:.1f} GB ({state / 1e9:.1f} of state, "
        f"{activations / 1e9:.1f} of activations, {WORKING_BYTES / 1e9:.1f} of working space)"
    )
    print(f"Checkpoint size: {4 * (count + kept) / 1e6:,.1f} MB")
    scale = Scale.of(settings, plan.model, plan.data, plan.epochs)
    per_parameter = (plain_number(tokens / scale.parameters) for tokens in (scale.tokens, scale.distinct_tokens))
    print("Tokens for each parameter: {}, of which {} are distinct".format(*per_parameter))
    repeated = "most repeated corpus" if plan.data.trained.corpora[1:] else "data"
    print(f"Passes over the {repeated}: {plan.most_passes:,.2f}")
    print(f"FLOPs: {scale.flop:.2e}")
    if not settings.probe:
        print("The data opens, and --out can be written, listed, read and deleted. Nothing was trained.")
    sys.stdout.flush()  # so that the warnings come last in a log, too
    for sentence in advice(plan, scale):
        logger.warning(sentence)


def _step_sizes(plan: Plan) -> str:
    """Describes the size of the steps. With --epochs, the last is cut short, and it may be the only one."""
    schedule = plan.schedule
    full, last = (
        f"about {packs * plan.data.totals.samples_a_pack:,.0f} samples ({packs:,} pack{'s' * (packs > 1)})"
        for packs in (schedule.packs_a_step, len(schedule.positions(schedule.last_step)))
    )
    if schedule.last_step == 1 + (plan.branch.step if plan.branch else 0):
        return f"the branch's one of {last}" if plan.branch else f"of {last}"
    return f"of {full} each" + f", and the last of {last}" * (last != full)


def _describe_roles(plan: Plan) -> None:
    logger.info("Roles: %s", ", ".join(plan.model.role_names) or "none")
    if unknown := [role for role in plan.data.roles if speaker_id(role) not in plan.model.role_numbers]:
        logger.warning("a branch cannot add roles, so %s are only speakers; --init would add them", ", ".join(unknown))


def _describe_branch(branch: Branch, schedule: Schedule) -> None:
    rates = list(map(schedule.lr, schedule.steps))
    logger.info(
        f"Branch: from step {branch.step:,} of {branch.parent}, for {schedule.last_step - branch.step:,} steps; "
        f"the rate is now {rates[0]:.2e}, at most {max(rates):.2e}, and at the end {rates[-1]:.2e}"
    )


def _describe_mix(plan: Plan) -> None:
    data, epochs = plan.data, plan.epochs
    logger.info(
        f"Data: an epoch is {sum(corpus.totals.samples for corpus in data.trained.corpora):,} samples, as many as the "
        f"corpora hold together; the run has {epochs:.2f}" + f" from step {data.start.step:,}" * bool(data.start.step)
    )
    for (corpus, share), before, passes in zip(data.with_shares, data.passes(0), data.passes(epochs), strict=True):
        use = f"{share:.1%} of the samples, in {passes - before:,.2f} passes over its {corpus.totals.samples:,}"
        earlier = f" ({before:,.2f} passes before the branch)" if before else ""
        logger.info(f"  {corpus.name}: {use if share else 'only validated'}{earlier}")


def _weightless_model(plan: Plan) -> DialogBert:
    with torch.device("meta"):
        return Pretraining(DialogBert(plan.model), plan.settings.objectives).model
