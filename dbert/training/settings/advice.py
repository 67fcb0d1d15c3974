"""Warns of a plan that is far from what the measured runs support, and names a flag that would bring it closer."""

import math
from collections.abc import Iterator

import numpy as np

from dbert.model.settings import SIZES, Size
from dbert.training.settings.plan import Plan
from dbert.training.settings.scale import Scale, distinct_tokens, parameters_at

# docs/scaling.md gives the reason for each.
_USEFUL_PASSES, _MOST_PASSES = 8, 16
_FEWEST_TOKENS, _GOOD_TOKENS, _MOST_TOKENS = 0.03, 0.3, 40  # distinct ones, for each parameter
_FEWEST_STEPS, _GOOD_STEPS = 200, 1000


def advice(plan: Plan, scale: Scale) -> Iterator[str]:
    """Yields a sentence for each thing to change, each of which assumes that those before it are followed.

    Only a run from random weights can choose its size and steps.
    """
    epochs, longest = plan.epochs, _USEFUL_PASSES / plan.data.most_notable(plan.data.repeats)
    if plan.most_passes > _MOST_PASSES:
        epochs = longest
        yield (
            f"{plan.most_passes:,.0f} passes over a corpus mostly teach it by heart; "
            f"for {_USEFUL_PASSES}, give {_length_flag(plan, epochs)}"
        )
    if not plan.is_new or plan.origin or plan.branch:
        return

    full_length, parameters = max(epochs, min(longest, 1)), scale.parameters
    seen, available = distinct_tokens(plan.data, epochs), distinct_tokens(plan.data, full_length)
    if available < _FEWEST_TOKENS * parameters:
        flags, fewer = _size_for(available, plan)
        yield (
            f"the data's {plain_number(available / parameters)} distinct tokens for each parameter are too few to "
            f"train this model; use {f'{flags}, or ' * (fewer < parameters)}more data, or a pretrained --init"
        )
        parameters = min(parameters, fewer)
    elif seen > _MOST_TOKENS * parameters:
        flags, more = _size_for(seen, plan)
        if more > parameters:
            yield (
                f"{plain_number(seen / parameters)} distinct tokens for each parameter are more than this model can "
                f"learn from; {flags} would learn more"
            )

    if seen < _FEWEST_TOKENS * parameters <= available:
        epochs = full_length * min(1, _GOOD_TOKENS * parameters / available)
        yield f"so short a run leaves the model barely trained; give at least {_length_flag(plan, epochs)}"
    yield from _on_batch(plan, epochs)


def plain_number(value: float) -> str:
    """Rounds to two significant digits, and never writes an exponent."""
    return np.format_float_positional(value, precision=2, fractional=False, trim="-")


def _size_for(tokens: float, plan: Plan) -> tuple[str, int]:
    """Returns the flags and parameters of the largest size that so many tokens train well, or else of the smallest."""
    sizes = {size: parameters_at(size, plan.settings, plan.data) for size in SIZES}
    best: Size = next((size for size in reversed(sizes) if tokens >= _GOOD_TOKENS * sizes[size]), "tiny")
    shape, named = plan.settings.model.shape, SIZES[plan.settings.model.size]
    overrides = [f"--model.{name}" for name in ("layers", "width") if getattr(shape, name) != getattr(named, name)]
    return f"--model.size {best}" + f" without {' and '.join(overrides)}" * bool(overrides), sizes[best]


def _on_batch(plan: Plan, epochs: float) -> Iterator[str]:
    """Advises on the batch of a run of so many epochs, which other advice may have changed."""
    totals, packs_a_step = plan.data.totals, plan.schedule.packs_a_step
    steps = math.ceil(epochs * totals.packs / packs_a_step)
    if steps < _FEWEST_STEPS and packs_a_step > 1:
        batch = math.ceil(max(1, epochs * totals.packs // _GOOD_STEPS) * totals.samples_a_pack)
        length = f", with {_length_flag(plan, epochs)}," if plan.settings.schedule.steps else ""
        yield (
            f"{plain_number(epochs)} epochs are only {steps:,} step{'s' * (steps > 1)} at this batch; "
            f"--batch {batch}{length} learns more from them"
        )


def _length_flag(plan: Plan, epochs: float) -> str:
    return f"--epochs {plain_number(epochs)}" + " instead of --steps" * bool(plan.settings.schedule.steps)
