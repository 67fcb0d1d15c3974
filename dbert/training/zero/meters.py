"""Measures a step's time and norms, and leaves the results on the device so that only reading them waits."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor


class Stopwatch:
    """Adds up the time that the device spends on some blocks of code."""

    def __init__(self, device: torch.device) -> None:
        self._is_on_gpu = device.type == "cuda"
        self._intervals: list[tuple[Any, Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        start = self._now()
        yield
        self._intervals.append((start, self._now()))

    def take_seconds(self) -> float:
        """Returns the seconds measured since the last call, and resets the total."""
        intervals, self._intervals = self._intervals, []
        if not self._is_on_gpu:
            return sum(end - start for start, end in intervals)
        torch.cuda.synchronize()
        return sum(start.elapsed_time(end) for start, end in intervals) / 1000

    def _now(self) -> Any:
        if not self._is_on_gpu:
            return time.perf_counter()
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))


@contextmanager
def measuring_norms(optimizer: torch.optim.Optimizer, enabled: bool) -> Iterator[dict[str, Tensor]]:
    """Yields a dict that a step fills with this rank's squared norms, as "update/GROUP" and "weights/GROUP".

    ZeRO steps the optimizer on one partition at a time, so only one is ever copied. A skipped step gives none.
    """
    squares: dict[str, Any] = defaultdict(float)
    before: list[tuple[str, Tensor, Tensor]] = []

    def copy_weights(*_: Any) -> None:
        for group in optimizer.param_groups:
            before.extend((group["name"], each.detach(), each.detach().clone()) for each in group["params"])

    def add_squared_norms(*_: Any) -> None:
        while before:
            name, weights, copy = before.pop()
            squares[f"update/{name}"] += copy.sub_(weights).square_().sum()
            squares[f"weights/{name}"] += torch.square(weights, out=copy).sum()

    with ExitStack() as hooks:
        if enabled:
            hooks.enter_context(optimizer.register_step_pre_hook(copy_weights))
            hooks.enter_context(optimizer.register_step_post_hook(add_squared_norms))
        yield squares
