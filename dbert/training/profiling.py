"""Writes `--profile`'s trace of a few steps, and a table of where their time went."""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from tabulate import tabulate
from torch.profiler import DeviceType, profile

from dbert.storage import Location
from dbert.training.cluster.ranks import Ranks

logger = logging.getLogger(__name__)
T = TypeVar("T")

STEPS = 3
_WARM_UP_STEPS = 5
_OPERATORS_SHOWN, _NAME_LENGTH = 12, 70
_PHASES = ("fetch", "forward", "backward", "replay", "update")  # as the loader and the engines label them


def profiled(steps: Iterator[T], count: int, run: Location, ranks: Ranks) -> Iterator[T]:
    """Passes all `count` steps on, and profiles a few early ones."""
    yield from islice(steps, max(0, min(_WARM_UP_STEPS, count - STEPS - 1)))  # the last step validates and saves
    yield from profile_steps(steps, run, ranks)
    yield from steps


def profile_steps(steps: Iterator[T], run: Location, ranks: Ranks) -> Iterator[T]:
    """Passes on the next few steps, which the first rank alone records."""
    if not ranks.is_first:
        yield from islice(steps, STEPS)
        return
    done = 0
    with profile() as profiler:
        started_at = time.perf_counter()
        for step in islice(steps, STEPS):
            done += 1
            yield step
        torch.get_device_module(ranks.device).synchronize()
        seconds = time.perf_counter() - started_at
    if not done:
        return
    table, folder = _table(profiler.key_averages(), done, seconds, ranks.device), run / "profile"
    with TemporaryDirectory() as scratch:
        trace = Path(scratch, "trace.json.gz")
        profiler.export_chrome_trace(str(trace))
        (folder / trace.name).publish(trace)
    (folder / "table.txt").publish(f"{table}\n".encode())
    logger.info("%s\nThe trace is %s, which Perfetto opens.", table, folder / trace.name)


def _table(events: list[Any], steps: int, seconds: float, device: torch.device) -> str:
    def rows(heading: str, microseconds: list[tuple[str, float]]) -> str:
        values = [(name, time / 1e3 / steps, time / 1e6 / seconds) for name, time in microseconds]
        return tabulate(values, [heading, "ms a step", "share"], floatfmt=("", ",.1f", ".1%"))

    on_host = {event.key: event for event in events if event.device_type == DeviceType.CPU}
    if device.type == "cpu":
        busy = [(name, event.self_cpu_time_total) for name, event in on_host.items() if not event.is_user_annotation]
    else:
        kernels = (event for event in events if event.device_type != DeviceType.CPU and not event.is_user_annotation)
        busy = [(event.key[:_NAME_LENGTH], event.self_device_time_total) for event in kernels]
    busy.sort(key=lambda operator: -operator[1])
    others = ("all others", sum(time for _, time in busy[_OPERATORS_SHOWN:]))
    between = ("between them", 1e6 * seconds - sum(time for _, time in busy))  # below 0 where streams overlap
    parts = [
        f"{steps} profiled steps took {1e3 * seconds / steps:,.0f} ms each.",
        rows("the host's phase", [(name, on_host[name].cpu_time_total) for name in _PHASES if name in on_host]),
        rows("operator" if device.type == "cpu" else "GPU kernel", [*busy[:_OPERATORS_SHOWN], others, between]),
    ]
    return "\n\n".join(parts)
