"""Warns of a plan that is far from what the measured runs support, and names a flag that would bring it closer."""

import math
from collections.abc import Iterator

from dbert.model.settings import SIZES, Size
from dbert.training.settings.plan import Plan
from dbert.training.settings.scale import Scale, parameters_at

# docs/scaling.md gives the reason for each.
_USEFUL_PASSES, _MOST_PASSES = 8, 16
_FEWEST_TOKENS, _GOOD_TOKENS, _MOST_TOKENS = 0.03, 0.3, 40  # distinct ones, for each parameter
_FEWEST_STEPS, _GOOD_STEPS = 200, 1000


def advice(plan: Plan, scale: Scale) -> Iterator[str]:
    """Yields a sentence for each thing to change. Weights that are not new get none on their size or their steps."""
    if scale.passes > _MOST_PASSES:
        epochs = plan.epochs * _USEFUL_PASSES / scale.passes
        yield (
            f"{scale.passes:,.0f} passes over the data mostly teach it by heart; "
            f"--epochs {epochs:.2g} makes {_USEFUL_PASSES}, after which little is gained"
        )
    if not (plan.origin or plan.branch):
        yield from _on_size(plan, scale)
        yield from _on_batch(plan)


def _on_size(plan: Plan, scale: Scale) -> Iterator[str]:
    available = plan.data.reply_tokens
    ratio = scale.distinct_tokens / scale.parameters
    problem = f"{ratio:,.2g} distinct tokens for each parameter"
    if ratio < _FEWEST_TOKENS <= available / scale.parameters:
        epochs = min(1, _GOOD_TOKENS * scale.parameters / available)
        yield f"{problem} leave the model barely trained; give at least --epochs {epochs:.2g}"
    elif not _FEWEST_TOKENS <= ratio <= _MOST_TOKENS:
        sizes = {size: parameters_at(size, plan.settings, plan.data) for size in SIZES}
        best: Size = next((size for size in reversed(sizes) if available >= _GOOD_TOKENS * sizes[size]), "tiny")
        if ratio < _FEWEST_TOKENS:
            smaller = f"--model.size {best}, or " * (sizes[best] < scale.parameters)
            yield f"{problem} are too few to train this model; use {smaller}more data, or a pretrained --init"
        elif sizes[best] > scale.parameters:
            yield f"{problem} are more than this model can learn from; --model.size {best} would learn more"


def _on_batch(plan: Plan) -> Iterator[str]:
    schedule, a_pack = plan.schedule, plan.data.totals.samples_a_pack
    if schedule.last_step < _FEWEST_STEPS and schedule.packs_a_step > 1:
        batch = math.ceil(max(1, schedule.end_position // _GOOD_STEPS) * a_pack)
        length = f" --epochs {plan.epochs:.2g}" * bool(plan.settings.schedule.steps)
        yield f"{schedule.last_step:,} steps are too few; --batch {batch}{length} learns more from the same samples"
