"""Measures how fast dbert's whole trainer is, beside the padded baseline or other rivals.

    python -m benchmarks.throughput --recipe weibo --data URL [--profile] [--against RIVAL]...

It runs alone, or as one task a GPU under srun or torchrun. Reading shards, building batches, DeepSpeed and logging
are timed. Start-up, the first steps, validation and saving are not.

The rivals:
  plain            Stock BERT modules, NUG alone, 9 x 30 padding, at its best micro-batch, on a rank's part of a step.
                   On a GPU it has dbert's precision, and on a CPU fp32. It exchanges no gradients.
  bare             dbert's model and optimizer in a bare loop over ready batches.
  reference_ops      The trainer without its CUDA kernels.
  torch_attention  The trainer without its fused attention.
  FLAGS            The trainer with other flags, as in --against="--compile false --ds_config zero1".
"""

import argparse
import multiprocessing
import shlex
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import torch
from tabulate import tabulate

from benchmarks.padded_baseline import PaddedBaseline
from benchmarks.racing import Lap, LocalContender, Steps, SubprocessContender, median_and_range, race
from benchmarks.trainer import (
    KERNEL_SWITCHES,
    SteppedTrainer,
    bare_steps,
    only_corpus,
    parser_with_trainer_flags,
    plan_benchmark,
    standalone_trainer_steps,
)
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.packing.collate import collate
from dbert.packing.samples import Samples
from dbert.training.cluster.failures import explaining_failures
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.cluster.slurm import adopt_srun_environment
from dbert.training.flops import peak_flops, useful_flop
from dbert.training.profiling import profile_steps
from dbert.training.settings.plan import Plan
from dbert.training.settings.settings import read_request

_RIVALS = ("plain", "bare", *KERNEL_SWITCHES)
_PLAIN_MICRO_BATCHES = {"cpu": [8, 16, 32, 64], "cuda": [32, 64, 128, 256, 512, 1024]}
_PACKS_COUNTED = 512


def rival_steps(
    name: str, number: int, plan: Plan, flags: argparse.Namespace, trainer_flags: list[str], ranks: Ranks
) -> Callable[[], Steps]:
    """Returns a picklable function that starts the rival `name`. `number` gives the rival an output folder."""
    if name == "plain":
        return padded_baseline_steps(plan, flags, ranks)
    if name == "bare":
        return partial(bare_steps, plan, ranks.device)
    changes = [] if name in KERNEL_SWITCHES else shlex.split(name)
    out = plan.settings.out / f"rival-{number}"
    return partial(standalone_trainer_steps, [*trainer_flags, *changes, f"--out={out.url}"], name)


def padded_baseline_steps(plan: Plan, flags: argparse.Namespace, ranks: Ranks) -> Callable[[], Steps]:
    """Returns a picklable function that starts the padded baseline at its fastest micro-batch size."""
    samples = max(1, round(plan.schedule.packs_a_step * plan.data.totals.samples_a_pack / ranks.count))
    baseline = PaddedBaseline(only_corpus(plan).train, plan.model, samples, ranks.device, padded_dtype(plan, ranks))
    candidates = flags.plain_micro_batches or _PLAIN_MICRO_BATCHES[ranks.device.type]
    if len(candidates) == 1:
        return partial(baseline.steps, candidates[0])
    # In a process of its own, so that the largest leaves no mark on anyone's peak memory.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, torch.set_num_threads, (torch.get_num_threads(),)) as process:
        return partial(
            baseline.steps, process.submit(baseline.best_micro_batch, candidates, flags.seconds / 2).result()
        )


def padded_dtype(plan: Plan, ranks: Ranks) -> torch.dtype:
    return plan.execution.dtype if ranks.device.type == "cuda" else torch.float32


def print_report(laps: dict[str, list[Lap]], plan: Plan, ranks: Ranks) -> None:
    totals, device = plan.data.totals, ranks.device
    samples = Samples.of(list(only_corpus(plan).train.packs(range(_PACKS_COUNTED))), plan.model.context_turns)
    counts = collate(samples, token_turns=plan.model.token_turns, roles={}).counts
    rates = {name: [lap.rate / (ranks.count if name == "dbert" else 1) for lap in own] for name, own in laps.items()}
    dtypes = {name: padded_dtype(plan, ranks) if name == "plain" else plan.execution.dtype for name in laps}
    peaks = {dtype: peak_flops(device, dtype, tries=20) for dtype in set(dtypes.values())}

    def row(name: str) -> dict[str, object]:
        rate, objectives = statistics.median(rates[name]), plan.settings.objectives.weights
        flop = useful_flop(counts, plan.model, ["nug"] if name == "plain" else objectives) / counts.samples
        is_known = name in ("dbert", *_RIVALS)  # other flags may change the work, or the precision
        ratios = [ours / theirs for ours, theirs in zip(rates["dbert"], rates[name], strict=True)]
        return {
            "": name,
            "samples/s": rate,
            "real tokens/s": rate * totals.tokens / totals.samples,
            "useful GFLOP a sample": flop / 1e9 if is_known else None,
            "MFU": rate * flop / peaks[dtypes[name]][0] if is_known else None,
            "peak GB": laps[name][-1].peak_bytes / 1e9,
            "dbert's ratio to it": "" if name == "dbert" else median_and_range(ratios),
        }

    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    each = f", for each of {ranks.count} ranks" if ranks.count > 1 else ""
    print(f"\nOn {where}{each}; medians of {len(rates['dbert'])} rounds\n")
    print(tabulate(map(row, laps), "keys", floatfmt=("", ",.1f", ",.0f", ".3g", ".1%", ".1f")), end="\n\n")
    for dtype, (peak, source) in peaks.items():
        print(f"MFU in {dtype} is a share of {peak / 1e12:.3g} TFLOP/s, from {source}.")
    seconds_an_epoch = totals.samples / (ranks.count * statistics.median(rates["dbert"]))
    print(f"An epoch of this data would take {seconds_an_epoch / 60:,.1f} minutes.", flush=True)


def read_flags() -> tuple[argparse.Namespace, list[str]]:
    parser = parser_with_trainer_flags("throughput", __doc__)
    parser.add_argument("--against", action="append", metavar="RIVAL", help="By default plain; none for no rival.")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=10, help="The length of a lap, rounded to whole steps.")
    parser.add_argument("--plain_micro_batches", type=int, nargs="+", metavar="SAMPLES", help="The sizes to try.")
    flags, trainer_flags = parser.parse_known_args()
    require_positive(
        rounds=flags.rounds, seconds=flags.seconds, plain_micro_batches=min(flags.plain_micro_batches or [1])
    )
    flags.against = [name for name in dict.fromkeys(flags.against or ["plain"]) if name != "none"]
    for name in set(flags.against) - set(_RIVALS):
        if not name.startswith("--"):
            raise UserError(f"--against {name} is neither trainer flags, nor {', '.join(_RIVALS)} or none")
        try:
            read_request([*trainer_flags, *shlex.split(name)])
        except ValueError as error:
            raise UserError(f"--against {name}: {error}") from error
    return flags, trainer_flags


def main() -> None:
    flags, trainer_flags = read_flags()
    adopt_srun_environment()
    with explaining_failures(), joined_ranks() as ranks, ExitStack() as stack:
        if ranks.count > 1 and set(flags.against) - {"plain"}:
            raise UserError("on several ranks, the only rival is plain")
        plan = plan_benchmark(trainer_flags, ranks)
        steps = SteppedTrainer.start(plan, ranks).steps()
        ours = stack.enter_context(LocalContender(steps, ranks.device))
        ours.lap(1)  # the padded baseline must fit beside all that dbert keeps
        with ranks.sharing_errors():
            rivals = {
                name: stack.enter_context(
                    SubprocessContender(rival_steps(name, number, plan, flags, trainer_flags, ranks), ranks.device)
                )
                for number, name in enumerate(flags.against if ranks.is_first else [], 1)
            }
        laps = race(ours, rivals, flags.rounds, flags.seconds, ranks)
        if ranks.is_first:
            print_report(dict(zip(["dbert", *rivals], laps, strict=True)), plan, ranks)
        if plan.settings.profile:
            next(steps)  # the first after a pause is slow
            list(profile_steps(steps, plan.settings.out, ranks))


if __name__ == "__main__":
    with reporting_to_user():
        main()
