"""Makes a ladder's tables, and its plot of the fit."""

import io
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks.ladder.law import Law
from benchmarks.ladder.rungs import Ladder, Rung
from benchmarks.ladder.training import Outcome
from dbert.model.settings import SIZES
from dbert.training.settings.scale import Scale, parameters_at

_FORECAST_PASSES = (1, 2, 4, 8, 16)


def rung_table(ladder: Ladder, outcomes: Mapping[str, Outcome], law: Law | None) -> str:
    rows = []
    for rung in ladder.rungs:
        scale = rung.scale
        row = {
            "width": f"{_width(rung)}" + " (top, not fitted)" * (rung is ladder.top),
            "parameters": f"{scale.parameters / 1e6:,.2f}M",
            "distinct tokens": f"{scale.distinct_tokens / 1e6:,.2f}M",
            "a parameter": f"{scale.distinct_tokens / scale.parameters:.2f}",
            "passes": f"{scale.passes:g}",
            "FLOPs": f"{scale.flop:.2e}",
        }
        if law:
            outcome, foretold = outcomes[rung.name], law.loss(scale)
            row |= {"minutes": f"{outcome.seconds / 60:.1f}", "loss": f"{outcome.loss:.3f}"}
            row |= {"by the law": f"{foretold:.3f}", "error": f"{foretold / outcome.loss - 1:+.1%}"}
        rows.append(row)
    return tabulate(rows, "keys", "github", disable_numparse=True)


def forecast_table(ladder: Ladder, law: Law, samples: float) -> str:
    """Returns the law's perplexity for each size on a larger corpus of the same kind."""
    top, rows = ladder.top, []
    tokens = samples * top.data.totals.reply_tokens / top.data.totals.samples
    for size in SIZES:
        parameters = parameters_at(size, top.settings, top.data)
        losses = (law.loss(Scale(parameters, passes * tokens, tokens, math.nan)) for passes in _FORECAST_PASSES)
        rows.append([size, f"{parameters / 1e6:,.1f}M", *(f"{math.exp(loss):.1f}" for loss in losses)])
    headers = ["size", "parameters", *(f"{passes} pass{'es' * (passes > 1)}" for passes in _FORECAST_PASSES)]
    return (
        f"A forecast, and no measurement, of the perplexity with {samples:,.0f} samples, which is "
        f"{tokens / top.scale.distinct_tokens:,.0f} times the top rung's data:\n\n"
    ) + tabulate(rows, headers, "github", disable_numparse=True)


def plot(ladder: Ladder, outcomes: Mapping[str, Outcome], law: Law) -> bytes:
    """Returns a PNG of the loss against the effective tokens, with the law's curve for each width."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    effective = {rung.name: law.effective_tokens(rung.scale) for rung in ladder.rungs}
    span = np.geomspace(min(effective.values()) / 1.2, max(effective.values()) * 1.2)
    for width, rung in sorted({_width(rung): rung for rung in ladder.rungs}.items()):
        losses = [law.loss(replace(rung.scale, tokens=tokens, distinct_tokens=tokens)) for tokens in span]
        (curve,) = axes.plot(span, losses, linewidth=1, label=f"width {width}")
        for each in (each for each in ladder.rungs if _width(each) == width):
            marker = "*" if each is ladder.top else "s" if each.scale.passes > 1 else "o"
            axes.plot(effective[each.name], outcomes[each.name].loss, marker, color=curve.get_color(), markersize=8)
    for marker, label in (("o", "one pass"), ("s", "several passes"), ("*", "the top rung, not fitted")):
        axes.plot([], [], marker, color="grey", label=label)
    axes.set(xlabel="effective reply tokens", ylabel="validation loss, in nats a token", xscale="log")
    axes.grid(which="both", alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _width(rung: Rung) -> int:
    return rung.settings.model.shape.width
