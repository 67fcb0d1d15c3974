"""Measures how long dbert's default takes to reach the validation perplexity of AdamW with BERT's layers.

    python -m benchmarks.time_to_quality --recipe NAME --data URL --baseline="--epochs 2" --lengths 0.5 0.6 0.7

The baseline trains once. Beside it, the default trains once for each length, so that every run ends its own schedule.
Each run has one CPU thread. Its time is the CPU time of the whole command, with the start-up and one validation.
"""

import os
import shlex
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from benchmarks.trainer import NEVER_SAVING, SCORING_ALIKE, parser_with_trainer_flags
from dbert.checkpoint.catalog import Catalog
from dbert.errors import UserError, reporting_to_user
from dbert.storage import Location

BASELINE = ["--optimizer.name=adamw", "--model.block=bert"]


@dataclass(frozen=True)
class TimedRun:
    samples: int
    perplexity: float
    context_gain: float | None
    cpu_seconds: float


def timed_run(out: Path, *flags: str) -> TimedRun:
    """Runs `dbert train` on one CPU thread, and returns its last validation scores and its CPU time."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-m", "dbert.train", *SCORING_ALIKE, *flags, *NEVER_SAVING, f"--out={out}"]
    stdout_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    trainer = os.posix_spawn(sys.executable, command, os.environ | variables, file_actions=stdout_to_stderr)
    _, status, usage = os.wait4(trainer, 0)
    if status:
        raise UserError(f"the run in {out} failed; its output says why")
    last = Catalog.read(Location(str(out))).checkpoints[0].manifest
    if not last.score:
        raise UserError("a run has no score; --data must have a validation split")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return TimedRun(last.progress.samples, last.score.perplexity, last.score.context_gain, cpu_seconds)


def main() -> None:
    parser = parser_with_trainer_flags("time_to_quality", __doc__)
    parser.add_argument("--lengths", required=True, nargs="+", type=float, help="The default's lengths, in epochs.")
    parser.add_argument("--baseline", default="", type=shlex.split, metavar="FLAGS", help="For the baseline alone.")
    parser.add_argument("--out", type=Path, default=time.strftime("runs/time-to-quality-%Y%m%d-%H%M%S"))
    flags, shared = parser.parse_known_args()
    if flags.out.exists():
        raise UserError(f"{flags.out} exists, and a resumed run cannot be timed; give another --out")

    with ThreadPoolExecutor(1) as beside:
        running = beside.submit(timed_run, flags.out / "adamw-bert", *shared, *BASELINE, *flags.baseline)
        defaults = {
            f"default, {epochs:g} epochs": timed_run(flags.out / f"default-{epochs:g}", *shared, f"--epochs={epochs}")
            for epochs in dict.fromkeys(flags.lengths)
        }
        baseline = running.result()
    rows = [
        [name, *vars(run).values(), run.perplexity / baseline.perplexity, run.cpu_seconds / baseline.cpu_seconds]
        for name, run in ({"baseline": baseline} | defaults).items()
    ]
    headers = ["", "samples", "perplexity", "context gain", "CPU seconds", "perplexity ratio", "time ratio"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".1%", ".0f", ".3f", ".3f"), intfmt=","))


if __name__ == "__main__":
    with reporting_to_user():
        main()
