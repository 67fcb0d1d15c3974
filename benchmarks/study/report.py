"""Makes a study's tables, and its plot of perplexity against training time."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from tabulate import tabulate

from benchmarks.study.grid import Study
from benchmarks.study.results import CURVE_PACKS, StudyResult


@dataclass(frozen=True)
class VariantRow:
    name: str
    lr: float
    seeds: list[StudyResult]  # of the runs that have finished, and did not diverge


def finished_rows(study: Study) -> list[VariantRow]:
    chosen = {name: study.chosen_runs(name) for name in study.grid.variants}
    results = {
        name: [result for result in map(study.result, runs) if result and result.scores]
        for name, runs in chosen.items()
    }
    return [VariantRow(name, chosen[name][0].lr, seeds) for name, seeds in results.items() if seeds]


def tables(study: Study, rows: list[VariantRow]) -> str:
    split, devices = study.grid.split, sorted({result.device for row in rows for result in row.seeds})
    sweeps = {name: study.sweep(name) for name in study.grid.variants if len(study.sweep(name)) > 1}
    swept = [
        {
            "variant": name,
            "lr": f"{run.lr:g}",
            "validation perplexity": f"{result.validation_perplexity:.2f}",
            "context gain": f"{result.validation_context_gain:z.1%}",
        }
        for name, runs in sweeps.items()
        for run in runs
        if (result := study.result(run))
    ]
    parts = [
        rows and f"On {split}: the mean ± the standard deviation over seeds. Trained on {' and on '.join(devices)}.",
        _markdown([_cells(row, study) for row in rows]),
        swept and "Each learning rate, with the first seed:",
        _markdown(swept),
        *(f"{heading}: {', '.join(names)}." for heading, names in _caveats(study, rows).items() if names),
    ]
    return "\n\n".join(part for part in parts if isinstance(part, str) and part) + "\n"


def plot(rows: list[VariantRow]) -> bytes:
    """Returns a PNG of the curves. Each is the median over seeds, which one slow machine does not move."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for number, row in enumerate(rows):
        points = min(len(result.curve) for result in row.seeds)
        seconds, perplexities = np.median([result.curve[-points:] for result in row.seeds], axis=0).T
        style = ("-", "--", ":")[number // 10 % 3]
        axes.plot(seconds / 60, perplexities, style, marker=".", color=colormaps["tab10"](number % 10), label=row.name)
    axes.set(xlabel="minutes of training", ylabel=f"perplexity on {CURVE_PACKS} validation packs", yscale="log")
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_minor_formatter(ScalarFormatter())
    axes.set_xlim(left=0)
    axes.grid(which="both", alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()


def _caveats(study: Study, rows: list[VariantRow]) -> dict[str, list[str]]:
    """Returns, for each warning under the tables, the variants or runs that it applies to."""
    chosen = {name: {run: study.result(run) for run in study.chosen_runs(name)} for name in study.grid.variants}
    rates = {row.name: sorted(run.lr for run in study.sweep(row.name)) for row in rows}
    return {
        "The best rate is the lowest or highest that was tried": [
            row.name for row in rows if len(rates[row.name]) > 1 and row.lr not in rates[row.name][1:-1]
        ],
        "Ignores the context": [
            row.name for row in rows if row.seeds[0].validation_context_gain < study.grid.least_context_gain
        ],
        "Diverged": [
            str(run) for runs in chosen.values() for run, result in runs.items() if result and not result.scores
        ],
        "Not finished": [name for name, runs in chosen.items() if not (runs and all(runs.values()))],
    }


def _cells(row: VariantRow, study: Study) -> dict[str, str]:
    scores = [result.scores[study.grid.split] for result in row.seeds]
    return {
        "variant": row.name,
        "lr": f"{row.lr:g}",
        "seeds": str(len(scores)),
        "parameters": f"{row.seeds[0].parameters / 1e6:.2f}M",
        "steps": f"{row.seeds[0].steps:,}",
        "minutes": f"{np.median([result.seconds for result in row.seeds]) / 60:.1f}",
        "perplexity": _with_spread([score.perplexity for score in scores], ".2f"),
        "per sample": _with_spread([score.perplexity_per_sample for score in scores], ".2f"),
        "context gain": _with_spread([score.context_gain for score in scores], "z.1%"),
    }


def _with_spread(values: list[float], form: str) -> str:
    return f"{np.mean(values):{form}}" + (f" ± {np.std(values, ddof=1):{form}}" if len(values) > 1 else "")


def _markdown(rows: list[dict[str, str]]) -> str:
    return tabulate(rows, "keys", "github", disable_numparse=True) if rows else ""
