"""Defines the parts of the rehearsal, one function each."""

import os
import sys
from pathlib import Path

from tests.null_gpu import checks
from tests.null_gpu.estimate import LaunchMismatch, estimate_step

NOT_REHEARSED = [
    "dbert prepare, dbert inspect: they use no GPU",
    "training under DeepSpeed's hooks, as with ZeRO-3: the ranks exchange values through the device",
]

_RANKS = 8
_TRAINER = ["-m", "tests.null_gpu.trainer"]
_WEIBO_LIKE = ["-m", "benchmarks.weibo_like"]
_WEIBO = ["train", "--recipe", "weibo", "--ds_config", "ds_configs/zero2.json", "--model.dropout", 0.1]


def mock(stage):
    """Shows that the null GPU refuses what a GPU refuses, and that the checks notice."""
    _pytest(stage, "tests/null_gpu/scenarios/mock.py")


def weibo(stage):
    """Takes four steps of the recipe at full size, validates and saves."""
    flags = [*_WEIBO, "--data", _weibo_data(stage), "--out", stage.folder / "run", "--steps", 4]
    flags += ["--model.ngram_rows", 2**18, *stage.trainer_flags]  # as many as the whole corpus gets
    dry_run = stage.on_null_gpu("dry_run", *_TRAINER, *flags, "--dry_run", ranks=_RANKS)
    run = stage.on_null_gpu("train", *_TRAINER, "--record", *flags, ranks=_RANKS)
    for line in run.output.splitlines():
        if line.startswith(("Model:", "Steps:", "Ranks:", "The layers are compiled")):
            stage.say(line)

    estimated, peak = checks.estimated_bytes(dry_run.output), checks.peak_reserved_bytes(run.events)
    stage.say(f"Memory: a peak of {peak / 1e9:.1f} GB reserved, and --dry_run says {estimated / 1e9:.1f} GB")
    stage.faults += checks.memory_faults(estimated, peak)
    try:
        stage.estimate = estimate_step(run.events)
    except LaunchMismatch as error:
        stage.faults.append(str(error))


def resume(stage):
    """Saves a small model on one rank, since only then is the checkpoint whole, and resumes it as one of eight."""
    stage.on_cpu("prepare", *_WEIBO_LIKE, "--dialogues", 2000, "--out", data := stage.folder / "data")
    flags = [*_WEIBO, "--data", data, "--out", stage.folder / "run", "--model.size", "tiny", "--batch", 1024]
    flags += ["--compile", "false"]  # the other parts compile, and it would take most of this one's time
    stage.on_null_gpu("first", *_TRAINER, *flags, "--steps", 2)
    if "Resuming from" not in stage.on_null_gpu("second", *_TRAINER, *flags, "--steps", 5, ranks=_RANKS).output:
        stage.faults.append("the second job did not resume")


def pairs(stage):
    """Trains on two-turn dialogues, whose steps freeze the weights that get no gradient."""
    (source := stage.folder / "pairs.txt").write_text("".join(f"table {n} please\tit is {n}\n" for n in range(2000)))
    flags = ["--train_tokenizer", 300, "--out", data := stage.folder / "data"]
    stage.on_cpu("prepare", Path(sys.executable).with_name("dbert"), "prepare", source, *flags)
    flags = [*_WEIBO, "--data", data, "--out", stage.folder / "run", "--model.size", "tiny", "--batch", 512]
    stage.on_null_gpu("train", *_TRAINER, *flags, "--compile", "false", "--steps", 3, "--log_every", 1, ranks=_RANKS)


def demo(stage):
    """Trains, consolidates and replies, as a new user's first command does."""
    stage.on_null_gpu("demo", *_TRAINER, "demo", "--out", stage.folder / "run")


def commands(stage):
    """Runs each other command that uses a GPU, and each call of `Responder`."""
    _pytest(stage, "tests/null_gpu/scenarios/commands.py")


def tests(stage):
    """Runs the tests that need a GPU."""
    _pytest(stage, "tests/ops")


PARTS = {part.__name__: part for part in (mock, weibo, resume, pairs, demo, commands, tests)}


def _pytest(stage, path):
    options = ["-q", "-p", "tests.null_gpu.plugin", "--basetemp", stage.folder / "temporary"]
    stage.say(stage.on_null_gpu("pytest", "-m", "pytest", *options, path).output.splitlines()[-1])


def _weibo_data(stage):
    data = stage.folder / "data"
    if corpora := os.environ.get("DBERT_CORPORA"):
        stage.say(f"Data: the Weibo sample, {(sample := Path(corpora, 'weibo/train_1w.txt.gz').resolve())}")
        flags = ["--tokenizer", "bert-base-chinese", "--holdout", 200, "--out", data]
        stage.on_cpu("prepare", Path(sys.executable).with_name("dbert"), "prepare", sample, *flags)
    else:
        stage.say("Data: synthetic, from benchmarks.weibo_like, since DBERT_CORPORA is not set")
        stage.on_cpu("prepare", *_WEIBO_LIKE, "--dialogues", 10_000, "--out", data)
    return data
