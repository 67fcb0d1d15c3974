"""Times several trainers in alternating laps on one device, so that a drift in the machine's speed hits all alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import torch
from tqdm import trange

from benchmarks.memory import peak_resident_bytes
from dbert.training.cluster.ranks import Ranks

Steps = Generator[int, None, None]  # each item trains one step, and is the step's number of samples


@dataclass(frozen=True)
class Lap:
    """Holds what was measured over a few consecutive steps."""

    samples: int
    seconds: float
    peak_bytes: int  # the peak so far: of the tensors on a GPU, or else of the process's resident memory

    @property
    def rate(self) -> float:
        return self.samples / self.seconds


class Contender(Protocol):
    def lap(self, steps: int) -> Lap: ...


class LocalContender(AbstractContextManager["LocalContender"]):
    """Times laps of `steps` in this process."""

    def __init__(self, steps: Steps, device: torch.device) -> None:
        self._steps, self._device = steps, device

    def lap(self, steps: int) -> Lap:
        if self._device.type != "cuda":
            started_at = time.perf_counter()
            samples = sum(islice(self._steps, steps))
            return Lap(samples, time.perf_counter() - started_at, peak_resident_bytes())
        try:
            next(self._steps)  # takes back the memory that `empty_cache` freed for the other contenders
            torch.cuda.synchronize(self._device)
            started_at = time.perf_counter()
            samples = sum(islice(self._steps, steps))
            torch.cuda.synchronize(self._device)
            return Lap(samples, time.perf_counter() - started_at, torch.cuda.max_memory_allocated(self._device))
        finally:
            torch.cuda.empty_cache()

    def __exit__(self, *_: object) -> None:
        self._steps.close()


class SubprocessContender(AbstractContextManager["SubprocessContender"]):
    """Times laps in a new process with as many threads as this one, so that its peak memory is its own."""

    _runner: LocalContender  # set only in the subprocess

    def __init__(self, make_steps: Callable[[], Steps], device: torch.device) -> None:
        arguments = make_steps, device, torch.get_num_threads()
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), self._begin, arguments)

    def lap(self, steps: int) -> Lap:
        return self._process.submit(self._lap, steps).result()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._process:
            if kind is None:
                self._process.submit(self._end).result()

    @classmethod
    def _begin(cls, make_steps: Callable[[], Steps], device: torch.device, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.get_device_module(device).set_device(device)
        cls._runner = LocalContender(make_steps(), device)

    @classmethod
    def _lap(cls, steps: int) -> Lap:
        return cls._runner.lap(steps)

    @classmethod
    def _end(cls) -> None:
        cls._runner.__exit__()


def steps_that_fill(seconds: float, contender: Contender, warm_up: int = 1) -> int:
    """Takes `warm_up` steps and times one more. Returns how many steps take about `seconds`."""
    contender.lap(warm_up)
    return max(1, round(seconds / contender.lap(1).seconds))


def race(
    ours: Contender, rivals: Mapping[str, Contender], rounds: int, seconds: float, ranks: Ranks
) -> list[list[Lap]]:
    """Returns the laps of `ours`, then of each rival. `ours` runs on all ranks, and the rivals only on the first."""
    warm_up = 10 if ranks.device.type == "cuda" else 1  # a GPU's libraries set each new shape up
    counts = {ours: max(ranks.gather(steps_that_fill(seconds, ours, warm_up)))}
    counts |= {rival: steps_that_fill(seconds, rival, warm_up) for rival in rivals.values()}
    laps: dict[Contender, list[Lap]] = {contender: [] for contender in counts}
    for _ in trange(rounds, unit="round", leave=False, disable=None if ranks.is_first else True):
        ranks.gather(None)
        for contender, count in counts.items():
            laps[contender].append(contender.lap(count))
    return list(laps.values())


def median_and_range(values: list[float], digits: int = 2) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
