"""Gathers each rank's measurements at a logged step, and turns them into curves."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch

from dbert.training.zero.engine import StepResult


@dataclass(frozen=True)
class RankReport:
    losses: dict[str, float]  # this rank's part of each
    squared_norms: dict[str, float]
    seconds_waited: float  # for data, since the last report
    seconds_worked: float  # on its own passes
    peak_gpu_bytes: int

    @classmethod
    def of(cls, result: StepResult, seconds_waited: float, device: torch.device) -> Self:
        """Reads a step's result off the device, and so waits for it."""
        return cls(
            losses={name: loss.item() for name, loss in result.losses.items()},
            squared_norms={name: square.item() for name, square in result.squared_norms.items()},
            seconds_waited=seconds_waited,
            seconds_worked=result.stopwatch.take_seconds(),
            peak_gpu_bytes=torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0,
        )


def totals(parts: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: sum(part.get(name, 0) for part in parts) for name in parts[0]}


def health_curves(reports: Sequence[RankReport], seconds: float) -> dict[str, float]:
    """Returns the curves of norms, data waits, memory and stragglers, `seconds` after the last reports."""
    squares = totals([report.squared_norms for report in reports])
    curves = {f"norm/{name}": math.sqrt(square) for name, square in squares.items()}
    curves["perf/data_wait"] = statistics.mean(report.seconds_waited for report in reports) / seconds
    if peak := max(report.peak_gpu_bytes for report in reports):
        curves["perf/peak_gpu_gigabytes"] = peak / 1e9
    if len(reports) > 1:
        own = [report.seconds_waited + report.seconds_worked for report in reports]
        curves["perf/slowest_rank"] = own.index(max(own))
        curves["perf/slowest_rank_lag"] = (max(own) - statistics.mean(own)) / seconds
    return curves
