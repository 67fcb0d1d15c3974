"""Fine-tunes four encoders of one width on DailyDialog's acts, emotions and reply selection, and prints their scores.

    python -m benchmarks.downstream CORPUS --out FOLDER

CORPUS holds DailyDialog's train.zip, validation.zip and test.zip. The encoders are dbert's from random weights, after
NUG alone and after all three objectives, and a public BERT on the flattened context. Each gets the learning rate that
does best on validation, for acts with a tenth of the labels. Finished runs are kept, and several copies of the command
share the work.
"""

import statistics
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from tabulate import tabulate

from benchmarks.downstream.bench import ENCODERS, PRETRAINED, SHARES, TASKS, DownstreamBenchmark, FinetuneRun
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser

_COLUMNS = {
    "acts, weighted F1": ("act", "weighted_f1"),
    "emotions, weighted F1": ("emotion", "weighted_f1"),
    "emotions, macro F1": ("emotion", "macro_f1"),
    "replies, recall at 1": ("reply", "recall_at_1"),
}


def reported_runs(bench: DownstreamBenchmark, seeds: dict[str, int]) -> Iterator[FinetuneRun]:
    """Yields the table's runs. All encoders get `seeds` on acts; elsewhere only the two close pretrained ones do."""
    for task, share, encoder in product(TASKS, SHARES, ENCODERS):
        count = seeds[share] if task == "act" or encoder in PRETRAINED else 1
        yield from (FinetuneRun(encoder, task, share, seed, bench.best_lr(encoder)) for seed in range(count))


def table(bench: DownstreamBenchmark, runs: list[FinetuneRun]) -> str:
    def cell(encoder: str, share: str, task: str, score: str) -> str:
        own = [run for run in runs if (run.encoder, run.share, run.task) == (encoder, share, task)]
        values = [100 * bench.result(run)["test"][score] for run in own]
        return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")

    rows = [
        [share, encoder, f"{bench.best_lr(encoder):g}", *(cell(encoder, share, *each) for each in _COLUMNS.values())]
        for share in SHARES
        for encoder in ENCODERS
    ]
    return tabulate(rows, ["labels", "encoder", "rate", *_COLUMNS], "github", disable_numparse=True)


def main() -> None:
    parser = Parser(prog="python -m benchmarks.downstream", description=__doc__)
    parser.add_argument("corpus", metavar="CORPUS")
    parser.add_argument("--out", required=True, metavar="FOLDER", help="For the data, the models and the results.")
    parser.add_argument("--tokenizer", help="For dbert's models. By default one of 2,048 tokens is trained.")
    parser.add_argument(
        "--pretrain", default="--model.size tiny --epochs 4 --objectives.contrast 0", help="Flags for `dbert train`."
    )
    parser.add_argument("--bert", default="google/bert_uncased_L-2_H-128_A-2", help="The flat baseline.")
    parser.add_argument("--seeds", type=int, default=3, help="For runs on a tenth of the labels.")
    parser.add_argument("--seeds_with_all", type=int, default=1, help="For runs on all labels.")
    flags = parser.parse_args()
    require_positive(seeds=flags.seeds, seeds_with_all=flags.seeds_with_all)

    bench = DownstreamBenchmark(Path(flags.corpus), Path(flags.out), flags.bert)
    bench.pretrain(flags.tokenizer, flags.pretrain)
    bench.run_unclaimed(bench.rate_sweep())
    bench.run_unclaimed(runs := list(reported_runs(bench, {"tenth": flags.seeds, "all": flags.seeds_with_all})))
    print(table(bench, runs))


if __name__ == "__main__":
    with reporting_to_user():
        main()
