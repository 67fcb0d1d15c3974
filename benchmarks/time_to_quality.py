"""The perplexity that this tree's trainer and an earlier commit's reach, and how long each takes, side by side.

    python -m benchmarks.time_to_quality --against COMMIT --prepare "FILE --holdout 200" --recipe NAME \\
        --theirs="--epochs 2" --ours="--epochs 0.6" --seeds 3

The commit prepares the data, so that both can read it. Each trainer has one thread, and this tree's seeds run one after
another while the commit's one run lasts. The times are of whole commands, with the start-up and one validation.
"""

import os
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from benchmarks.commits import ROOT, tree_of
from benchmarks.trainer import NEVER_SAVING, parser_with_trainer_flags
from dbert.checkpoint.catalog import Catalog
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.storage import Location


@dataclass(frozen=True)
class Outcome:
    samples: int
    perplexity: float
    context_gain: float | None
    seconds: float


def dbert(tree: Path, *arguments: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        own = {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "MASTER_PORT": str(free.getsockname()[1])}
    command = [sys.executable, "-P", "-c", "from dbert.cli import main; main()", *arguments]
    if subprocess.run(command, env=os.environ | own, stdout=sys.stderr, check=False).returncode:
        raise UserError(f"dbert {arguments[0]} failed in {tree}; its output says why")


def train(tree: Path, out: Path, *flags: str) -> Outcome:
    started_at = time.perf_counter()
    dbert(tree, "train", *flags, *NEVER_SAVING, "--sample_replies=false", f"--out={out}")
    seconds, last = time.perf_counter() - started_at, Catalog.read(Location(str(out))).checkpoints[0].manifest
    if not last.score:
        raise UserError("a run has no score; --prepare must make a validation split")
    return Outcome(last.progress.samples, last.score.perplexity, last.score.context_gain, seconds)


def main() -> None:
    parser = parser_with_trainer_flags("time_to_quality", __doc__)
    parser.add_argument("--against", required=True, metavar="COMMIT")
    parser.add_argument("--prepare", required=True, action="append", type=shlex.split, help="Once for each split.")
    parser.add_argument("--ours", default="", type=shlex.split, metavar="FLAGS", help="For this tree alone.")
    parser.add_argument("--theirs", default="", type=shlex.split, metavar="FLAGS", help="For the commit alone.")
    parser.add_argument("--seeds", type=int, default=1)
    flags, shared = parser.parse_known_args()
    require_positive(seeds=flags.seeds)

    with tree_of(flags.against) as tree, TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as beside:
        for arguments in flags.prepare:
            dbert(tree, "prepare", *arguments, f"--out={scratch}/data")
        shared.append(f"--data={scratch}/data")
        running = beside.submit(train, tree, Path(scratch, "theirs"), *shared, *flags.theirs)
        outcomes = {
            f"this tree, seed {seed}": train(ROOT, Path(scratch, str(seed)), *shared, *flags.ours, f"--seed={seed}")
            for seed in range(flags.seeds)
        }
        theirs = running.result()
    rows = [
        [name, *vars(each).values(), each.perplexity / theirs.perplexity, each.seconds / theirs.seconds]
        for name, each in ({flags.against: theirs} | outcomes).items()
    ]
    headers = ["", "samples", "perplexity", "context gain", "seconds", "perplexity ratio", "time ratio"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".1%", ".0f", ".3f", ".3f"), intfmt=","))


if __name__ == "__main__":
    with reporting_to_user():
        main()
