"""Measures the time and memory of `dbert prepare` on synthetic dialogues, and the share that cannot run in parallel.

    python -m benchmarks.preparing [--dialogues N...] [--layout NAME] [FLAGS OF PREPARE]

The corpus has Weibo's shape, and is zipped. One worker runs the tasks in turn, and times each. The rest of the
command's time is serial, and that includes each stage with only one task, such as unzipping.
"""

import csv
import io
import json
import multiprocessing
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import tokenizers
from tabulate import tabulate

from benchmarks.memory import peak_resident_bytes
from benchmarks.weibo_like import reddit_like, weibo_like
from dbert import cli
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.prepare.executors.choice import Executor
from dbert.prepare.executors.pool import Pool

_TOKENIZER = "bert-base-chinese"
_SUFFIXES = {"txt": "txt", "json": "json", "csv": "csv", "tree": "jsonl"}


@dataclass
class PrepareCosts:
    seconds: float = 0.0
    task_seconds: list[float] = field(default_factory=list)
    worker_bytes: int = 0
    coordinator_bytes: int = 0


@dataclass
class TimingExecutor:
    """Passes tasks on to `worker`, and records their times and the worker's peak memory in `costs`."""

    worker: Executor
    costs: PrepareCosts

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        for result, seconds, peak in self.worker.map(partial(_run_timed, function), items):
            self.costs.task_seconds.append(seconds)
            self.costs.worker_bytes = peak
            yield result


def _run_timed(function: Callable[[Any], Any], item: Any) -> tuple[Any, float, int]:
    """Returns the function's result, its seconds, and this process's peak memory."""
    started_at = time.perf_counter()
    return function(item), time.perf_counter() - started_at, peak_resident_bytes()


def measure_prepare(arguments: list[str]) -> PrepareCosts:
    """Runs `dbert prepare` with one worker. The calling process must be new, since its peak memory is reported."""
    costs, started_at = PrepareCosts(), time.perf_counter()
    with closing(Pool(1)) as worker, redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        executor = nullcontext(TimingExecutor(worker, costs))
        with patch("dbert.prepare.prepare.started_executor", return_value=executor):
            cli.main(["prepare", *arguments])
    costs.seconds, costs.coordinator_bytes = time.perf_counter() - started_at, peak_resident_bytes()
    return costs


def write_corpus(file: Path, count: int, alphabet: list[str]) -> None:
    """Writes `count` dialogues in the layout that the file's suffix names, or `count` comments for .jsonl."""
    dialogues = weibo_like(count, alphabet)
    with file.open("w", encoding="utf-8") as text:
        if file.suffix == ".jsonl":
            text.writelines(json.dumps(comment, ensure_ascii=False) + "\n" for comment in reddit_like(count, alphabet))
            return
        if file.suffix == ".txt":
            text.writelines("\n".join(turns) + "\n\n" for turns in dialogues)
            return
        if file.suffix == ".csv":
            rows = ((number, index, turn) for number, turns in enumerate(dialogues) for index, turn in enumerate(turns))
            csv.writer(text).writerows(chain([("dialogue_id", "turn_id", "text")], rows))
            return
        records = (("," if n else "") + json.dumps(turns, ensure_ascii=False) for n, turns in enumerate(dialogues))
        text.writelines(chain(['{"train": ['], records, ["]}"]))


def main() -> None:
    parser = Parser(prog="python -m benchmarks.preparing", description=__doc__)
    parser.add_argument("--dialogues", type=int, nargs="+", default=[500_000, 5_000_000], help="A tree has comments.")
    parser.add_argument("--layout", choices=_SUFFIXES, default="txt", help="txt is Weibo's own, and tree Reddit's.")
    flags, prepare_flags = parser.parse_known_args()
    require_positive(dialogues=min(flags.dialogues))
    vocabulary = tokenizers.Tokenizer.from_pretrained(_TOKENIZER).get_vocab()
    ideographs = sorted(token for token in vocabulary if len(token) == 1 and "\u4e00" <= token <= "\u9fff")

    rows = []
    for count in flags.dialogues:
        spawn = multiprocessing.get_context("spawn")
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as coordinator:
            write_corpus(corpus := Path(folder, f"corpus.{_SUFFIXES[flags.layout]}"), count, ideographs)
            with zipfile.ZipFile(source := Path(folder, "corpus.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(corpus, corpus.name)
            usual = ["--tokenizer", _TOKENIZER, "--dedupe", "--holdout", str(min(2000, count // 10))]
            arguments = [str(source), *usual, "--out", f"{folder}/data", *prepare_flags]
            costs = coordinator.submit(measure_prepare, arguments).result()
        serial = costs.seconds - sum(costs.task_seconds)
        times = [len(costs.task_seconds), costs.seconds, f"{serial:.1f} ({serial / costs.seconds:.1%})"]
        rows.append([count, *times, costs.worker_bytes // 10**6, costs.coordinator_bytes // 10**6])
    headers = ["dialogues", "tasks", "seconds", "serial", "a worker's peak MB", "the coordinator's"]
    print(tabulate(rows, headers, floatfmt=".1f", intfmt=","))


if __name__ == "__main__":
    with reporting_to_user():
        main()
