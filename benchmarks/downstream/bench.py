"""Makes the benchmark's data, models and results. Each is made once, under a lock, and kept in one folder."""

import json
import logging
import random
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout

from benchmarks.downstream import flat, selection
from dbert import DialogBert, DialogBertProcessor
from dbert.checkpoint.folder import write_model
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import SPLITS
from dbert.data.split import Split
from dbert.data.texts import TextSample, text_samples
from dbert.errors import UserError
from dbert.evaluation.ranking import draw_candidates
from dbert.inference.loading import load
from dbert.labelling.finetune import finetune
from dbert.labelling.settings import FitSettings, LabelSettings
from dbert.labelling.splitting import with_disjoint_splits
from dbert.labelling.task import Task, read_labelled
from dbert.labelling.untrained import untrained_labeller
from dbert.storage import Location

logger = logging.getLogger("dbert")

PRETRAINED = ("nug", "all")
ENCODERS = ("random", *PRETRAINED, "bert")
TASKS = ("act", "emotion", "reply")
SHARES = {"tenth": 0.1, "all": 1.0}

_OBJECTIVES = {"all": "", "nug": "--objectives.mur 0 --objectives.duor 0"}
_RATES = dict.fromkeys(ENCODERS, (1e-4, 3e-4, 1e-3)) | {"bert": (1e-4, 3e-4)}  # its authors go no higher
_EPOCHS = {"tenth": 4, "all": 1}  # and twice as many from random weights
_VALIDATION_DIALOGUES = 250
_RANKED_SAMPLES, _CANDIDATES = 2000, 100


class FinetuneRun(NamedTuple):
    encoder: str
    task: str
    share: str
    seed: int
    lr: float

    def __str__(self) -> str:
        return "-".join(map(str, self))


@dataclass
class DownstreamBenchmark:
    corpus: Path
    folder: Path
    bert: str

    def pretrain(self, tokenizer: str | None, flags: str) -> None:
        """Prepares the data, keeping the held-out splits out of train, and pretrains with each set of objectives."""
        data, zips = self.folder / "data", {name: self.corpus / f"{name}.zip" for name in SPLITS}
        if missing := [str(file) for file in zips.values() if not file.exists()]:
            raise UserError(f"{missing[0]} does not exist")
        with FileLock(self.folder / "pretraining.lock"):
            if not Split.find(Location(str(data)), "test"):
                words = ["--tokenizer", tokenizer] if tokenizer else ["--train_tokenizer", 2048]
                _dbert("prepare", zips["train"], "--out", data, *words, "--exclude", zips["validation"], zips["test"])
                for name in SPLITS[1:]:
                    _dbert("prepare", zips[name], "--out", data, "--split", name)
            for name, objectives in _OBJECTIVES.items():
                if not (self._model_folder(name) / "config.json").exists():
                    run, own = self.folder / "runs" / name, shlex.split(f"{flags} {objectives}")
                    _dbert("train", "--recipe", "dailydialog", "--data", data, "--out", run, *own)
                    _dbert("consolidate", run, "--step", "last", "--out", self._model_folder(name))

    def rate_sweep(self) -> list[FinetuneRun]:
        return [FinetuneRun(encoder, "act", "tenth", 0, lr) for encoder in ENCODERS for lr in _RATES[encoder]]

    def best_lr(self, encoder: str) -> float:
        own = (run for run in self.rate_sweep() if run.encoder == encoder)
        return max(own, key=lambda run: self.result(run)["validation"]["weighted_f1"]).lr

    def run_unclaimed(self, runs: Iterable[FinetuneRun]) -> None:
        """Fine-tunes each of the runs that no other copy of the command has locked."""
        for run in runs:
            with suppress(Timeout):
                self.result(run, timeout=0)

    def result(self, run: FinetuneRun, timeout: float = -1) -> dict[str, Any]:
        """Returns the run's scores, and fine-tunes first if need be. It waits `timeout` seconds for the lock."""
        return self._cached(str(run), lambda: self._finetune(run), timeout)

    def _cached(self, name: str, measure: Callable[[], dict[str, Any]], timeout: float = -1) -> dict[str, Any]:
        """Returns the stored result `name`, after measuring and storing it if there is none."""
        file = self.folder / "results" / f"{name}.json"
        with FileLock(self.folder / "locks" / name, timeout):
            if not file.exists():
                logger.info("Run %s", name)
                started_at = time.monotonic()
                found = measure() | {"seconds": round(time.monotonic() - started_at)}
                Location(str(file)).publish(json.dumps(found).encode())
        return json.loads(file.read_text())

    def _finetune(self, run: FinetuneRun) -> dict[str, Any]:
        epochs = _EPOCHS[run.share] * (2 if run.encoder == "random" else 1)
        schedule, task = FitSettings(epochs=epochs, lr=run.lr, seed=run.seed), self._task(run)
        torch.manual_seed(run.seed)
        if run.encoder == "bert" and run.task != "reply":
            return flat.finetune(self.bert, task, LabelSettings(schedule))
        if run.encoder == "bert":
            return selection.finetune(flat.FlatEncoder(self.bert, "mean"), task, schedule, *self._ranking_set)
        folder = self._random_model(run.seed) if run.encoder == "random" else self._model_folder(run.encoder)
        labeller = untrained_labeller(str(folder), task, LabelSettings(schedule))
        if run.task != "reply":
            return finetune(labeller, task, LabelSettings(schedule))
        return selection.finetune(selection.HierarchicalEncoder(labeller), task, schedule, *self._ranking_set)

    def _task(self, run: FinetuneRun) -> Task:
        """Returns the labelled dialogues for a run, with its share of train and a sample of validation."""
        sources = {name: [Location(str(self.corpus / f"{name}.zip"))] for name in SPLITS}
        reading = ReadSettings(label_column="emotion" if run.task == "emotion" else "act")
        task = Task.of(read_labelled(sources, reading), LabelSettings())
        test = Split.open(Location(str(self.folder / "data")), "test")
        task = with_disjoint_splits(task, test.tokenizer, test.manifest.limits.max_turn_tokens, LabelSettings())
        train, validation = task.splits["train"], task.splits["validation"]
        fewer = {
            "train": random.Random(run.seed).sample(train, round(SHARES[run.share] * len(train))),
            "validation": random.Random(0).sample(validation, min(_VALIDATION_DIALOGUES, len(validation))),
        }
        return replace(task, splits=task.splits | fewer)

    @cached_property
    def _ranking_set(self) -> tuple[list[TextSample], list[list[str]]]:
        """Returns some test samples, and the candidates that `dbert evaluate` gives them."""
        split = Split.open(Location(str(self.folder / "data")), "test")
        samples, limits = list(text_samples(split, split.packs())), split.manifest.limits
        processor = DialogBertProcessor(split.tokenizer.for_transformers(), **dict(limits))
        candidates = draw_candidates(samples, _CANDIDATES, processor)
        chosen = np.random.default_rng(0).permutation(len(samples))[:_RANKED_SAMPLES]
        return [samples[number] for number in chosen], [candidates[number] for number in chosen]

    def _model_folder(self, name: str) -> Path:
        return self.folder / "models" / name

    def _random_model(self, seed: int) -> Path:
        """Returns the folder of an untrained model with the pretrained ones' shape, and writes it if need be."""
        with FileLock(self.folder / "pretraining.lock"):
            if not ((folder := self._model_folder(f"random-{seed}")) / "README.md").exists():
                model, processor = load(DialogBert, str(self._model_folder("nug")))
                folder.mkdir(exist_ok=True)
                torch.manual_seed(seed)
                write_model(DialogBert(model.config), processor, "Random weights.\n", folder)
        return folder


def _dbert(*arguments: object) -> None:
    command = [str(Path(sys.executable).with_name("dbert")), *map(str, arguments)]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise UserError(f"`dbert {shlex.join(command[1:])}` failed")
