"""How far `dbert prepare` can be spread: its serial share, a task's memory, and an estimate for a cluster.

    python -m benchmarks.spreading [FLAGS OF PREPARE]

The command prepares Weibo-like dialogues in Weibo's own layout, zipped. One worker runs the tasks in turn, and times
each. The rest of the command's time is serial, and that includes each stage with only one task, such as unzipping.
"""

import io
import multiprocessing
import re
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import tokenizers
from tabulate import tabulate

from benchmarks.preparing import TOKENIZER, ideographs_of, write_corpus
from dbert import cli
from dbert.errors import UserError, reporting_to_user
from dbert.flags import Parser
from dbert.prepare.engines.choice import Engine
from dbert.prepare.engines.pool import Pool
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.tables import Exchange

_EXCHANGES = 4  # the keys of windows, the shuffle, and the keys and verdicts of the repeats
_TASKS_A_BUCKET = 15  # over all stages, once tasks are full; shards are larger than their text
_SCHEDULER_SECONDS_A_TASK = 0.004  # see docs/cluster.md


@dataclass
class Measures:
    seconds: float = 0.0
    task_seconds: list[float] = field(default_factory=list)
    task_bytes: int = 0
    coordinator_bytes: int = 0

    @property
    def serial_seconds(self) -> float:
        return self.seconds - sum(self.task_seconds)


@dataclass
class _TimingEngine:
    worker: Engine
    measures: Measures

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        for result, seconds, peak in self.worker.map(partial(_timed, function), items):
            self.measures.task_seconds.append(seconds)
            self.measures.task_bytes = peak
            yield result


def _timed(function: Callable[[Any], Any], item: Any) -> tuple[Any, float, int]:
    started_at = time.perf_counter()
    return function(item), time.perf_counter() - started_at, _peak_bytes()


def _peak_bytes() -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # rusage outlives an exec
    return 1024 * int(kibibytes)


def _measured(arguments: list[str]) -> Measures:
    measures, started_at = Measures(), time.perf_counter()
    with closing(Pool(1)) as worker, redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        engine = nullcontext(_TimingEngine(worker, measures))
        with patch("dbert.prepare.prepare.started_engine", return_value=engine):
            cli.main(["prepare", *arguments])
    measures.seconds, measures.coordinator_bytes = time.perf_counter() - started_at, _peak_bytes()
    return measures


def seconds_a_pair(buckets: int) -> float:
    """What one task pays to send to another and that one to receive, beside the rows. There are buckets² pairs."""
    with TemporaryDirectory() as folder:
        (sender := Path(folder, "0")).mkdir()
        rows, started_at = np.arange(buckets), time.perf_counter()
        Exchange.send(pa.table(dict.fromkeys("abc", rows)), rows, buckets, sender)
        for receiver in range(buckets):
            Exchange(Path(folder), 1).receive(receiver)
        return (time.perf_counter() - started_at) / buckets


def main() -> None:
    parser = Parser(prog="python -m benchmarks.spreading", description=__doc__)
    parser.add_argument("--dialogues", type=int, default=1_000_000, help="Of the smaller corpus.")
    parser.add_argument("--estimate_for", type=int, default=10**9, help="Dialogues.")
    parser.add_argument("--cores", type=int, default=256, help="For the estimate.")
    flags, own = parser.parse_known_args()
    alphabet = ideographs_of(tokenizers.Tokenizer.from_pretrained(TOKENIZER))

    runs = {}
    for count in (flags.dialogues, 10 * flags.dialogues):
        with (
            TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as coordinator,
        ):
            write_corpus(text := Path(folder, "corpus.txt"), count, alphabet)
            with zipfile.ZipFile(source := Path(folder, "corpus.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(text, text.name)
            usual = ["--tokenizer", TOKENIZER, "--dedupe", "--holdout", str(min(2000, count // 10))]
            arguments = [str(source), *usual, "--out", f"{folder}/data", *own]
            runs[count], size = coordinator.submit(_measured, arguments).result(), text.stat().st_size / count
        if not runs[count].task_seconds:
            raise UserError(f"{count:,} dialogues are one task; raise --dialogues, or lower --task_megabytes")
    rows = [
        [
            f"{count:,}",
            len(run.task_seconds),
            f"{run.seconds:.1f}",
            f"{run.serial_seconds:.1f} ({run.serial_seconds / run.seconds:.1%})",
            round(run.task_bytes / 1e6),
            round(run.coordinator_bytes / 1e6),
        ]
        for count, run in runs.items()
    ]
    print(tabulate(rows, ["dialogues", "tasks", "seconds", "serial", "a task's peak MB", "the coordinator's"]))

    (few, small), (many, large) = runs.items()
    growth = max(0.0, large.serial_seconds - small.serial_seconds) / (many - few)
    buckets = int(flags.estimate_for * size / PrepareSettings().task_bytes) + 1
    tasks = buckets * _TASKS_A_BUCKET
    minutes = {
        "tasks": sum(large.task_seconds) / many * flags.estimate_for / flags.cores / 60,
        "exchanges": _EXCHANGES * buckets**2 * seconds_a_pair(buckets) / flags.cores / 60,
        "Dask": tasks * _SCHEDULER_SECONDS_A_TASK / 60,
        "serial": (large.serial_seconds + growth * (flags.estimate_for - many)) / 60,
    }
    print(
        f"\nAn estimate for {flags.estimate_for:,} dialogues ({flags.estimate_for * size / 1e9:,.0f} GB, {buckets:,} "
        f"buckets) on {flags.cores} such cores, if storage keeps up: {sum(minutes.values()):.0f} minutes "
        f"({', '.join(f'{name} {value:.1f}' for name, value in minutes.items())})"
    )


if __name__ == "__main__":
    with reporting_to_user():
        main()
