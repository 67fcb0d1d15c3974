"""Whether a step's time and the trainer's memory grow with the data set, or with the length of the run.

    python -m benchmarks.growth

Three trainers take turns: one on as many shards as Weibo has, one on ten times as many of the same size, and one that
has taken ten times as many steps. The model is tiny and every step is logged, so that bookkeeping would show.
"""

import statistics
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tabulate import tabulate

from benchmarks.racing import Rival, median_and_range
from benchmarks.trainer import lone_trainer_steps, parser_with_trainer_flags
from benchmarks.weibo_like import prepare_weibo_like
from dbert.errors import reporting_to_user, require_positive
from dbert.prepare import draft
from dbert.storage import Location
from dbert.training.cluster.ranks import joined_ranks

_SHARDS, _DIALOGUES_A_SHARD = 60, 500
_TRAINER = ["--recipe=weibo", "--model.size=tiny", "--batch=64", "--log_every=1"]


def data_set(shards: int, folder: Location) -> Location:
    with patch.object(draft, "_FEWEST_SHARDS", shards):  # full shards would take 12 GB
        prepare_weibo_like(shards * _DIALOGUES_A_SHARD, folder / f"{shards}-shards")
    return folder / f"{shards}-shards"


def main() -> None:
    parser = parser_with_trainer_flags("growth", __doc__)
    parser.add_argument("--steps", type=int, default=200, help="Of the shorter runs. The last half is timed.")
    parser.add_argument("--rounds", type=int, default=10)
    flags, trainer_flags = parser.parse_known_args()
    require_positive(steps=flags.steps, rounds=flags.rounds)
    a_lap = max(1, flags.steps // 2 // flags.rounds)

    with TemporaryDirectory() as scratch, joined_ranks() as ranks, ExitStack() as stack:
        folder, runs = Location(scratch), {}
        data = {shards: data_set(shards, folder) for shards in (_SHARDS, 10 * _SHARDS)}
        for shards, steps in [(_SHARDS, flags.steps), (10 * _SHARDS, flags.steps), (_SHARDS, 10 * flags.steps)]:
            arguments = [*_TRAINER, *trainer_flags, f"--data={data[shards]}", f"--out={folder}/{shards}-{steps}"]
            runs[shards, steps] = stack.enter_context(Rival(partial(lone_trainer_steps, arguments), ranks.device))
            runs[shards, steps].lap(max(1, steps - flags.rounds * a_lap))
        rounds = [[run.lap(a_lap) for run in runs.values()] for _ in range(flags.rounds)]

    rows = []
    for index, sizes in enumerate(runs):
        ratios = [laps[0].rate / laps[index].rate for laps in rounds]
        milliseconds = 1e3 * statistics.median(laps[index].seconds for laps in rounds) / a_lap
        rows.append([*sizes, milliseconds, median_and_range(ratios), rounds[-1][index].peak_bytes / 1e6])
    print(tabulate(rows, ["shards", "steps", "ms a step", "time a sample, to the first's", "peak MB"], floatfmt=",.0f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
