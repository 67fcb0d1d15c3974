"""Fine-tunes an encoder from the hub as dbert's tagger, or flat with transformers alone, or races the two.

    python -m benchmarks.tagging dbert|flat|race ENCODER SOURCE ... [--share S] [the flags of `dbert finetune-labels`]

Both get the same dialogues, context, speakers, optimizer and schedule. `race` alternates their training steps.
"""

import json
import random
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch

from benchmarks.downstream import flat
from dbert.commands import parsers
from dbert.commands.finetune_labels import task_and_labeller
from dbert.errors import reporting_to_user
from dbert.flags import Parser, settings_from
from dbert.labelling.finetune import finetune
from dbert.labelling.fitting import example_groups, optimizer_for
from dbert.labelling.labeller import Labeller
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Example, Task
from dbert.model.grafts import backbone_lr


def race(encoder: str, labeller: Labeller, task: Task, batch: int, steps: int) -> dict[str, Any]:
    """Returns the milliseconds that each takes to train on a label, and the quartiles of their ratio."""
    dialogues = list(task.examples("train", labeller.processor.context_turns))
    single = [[example] for own in dialogues for example in own]
    rivals = {
        "dbert": _timed_steps(labeller.model, labeller.processor.collate_labelled, dialogues, batch),
        "flat": _timed_steps(flat.FlatClassifier(encoder, len(task.classes), "latest"), flat.collate, single, batch),
    }
    rounds = [{name: next(own) for name, own in rivals.items()} for _ in range(1 + steps)][1:]
    each = {name: 1e3 * sum(own[name][0] for own in rounds) / sum(own[name][1] for own in rounds) for name in rivals}
    ratios = [own["dbert"][0] / own["dbert"][1] / (own["flat"][0] / own["flat"][1]) for own in rounds]
    return {"ms_a_label": each, "ratio": each["dbert"] / each["flat"], "quartiles": statistics.quantiles(ratios)}


def _timed_steps(
    model: Any, collate: Callable[[list[Example]], Any], dialogues: list[list[Example]], batch: int
) -> Iterator[tuple[float, int]]:
    """Trains as `fit` does, and yields each step's seconds and labels."""
    groups, size = example_groups(dialogues, batch)
    optimizer = optimizer_for(model.train(), backbone_lr(model.config.hidden_size))
    shuffled = cycle(random.Random(0).sample(groups, len(groups)))
    while True:
        examples, started_at = [example for _ in range(size) for example in next(shuffled)], time.perf_counter()
        model(**collate(examples))["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield time.perf_counter() - started_at, len(examples)


def run(own: Namespace, flags: Namespace) -> dict[str, Any]:
    settings = settings_from(vars(flags), LabelSettings)
    task, labeller = task_and_labeller(flags, settings)
    train = task.splits["train"]
    task = replace(task, splits=task.splits | {"train": random.Random(0).sample(train, round(own.share * len(train)))})
    if own.what == "race":
        return race(flags.model, labeller, task, settings.schedule.batch, own.steps)
    return (
        finetune(labeller, task, settings)
        if own.what == "dbert"
        else flat.finetune(flags.model, task, settings, "latest")
    )


def main() -> None:
    parser = Parser(prog="python -m benchmarks.tagging", description=__doc__)
    parser.add_argument("what", choices=("dbert", "flat", "race"))
    parser.add_argument("--share", type=float, default=1.0, help="Of the training dialogues.")
    parser.add_argument("--steps", type=int, default=200, help="Of each, in a race.")
    own, others = parser.parse_known_args()
    print(json.dumps(run(own, parsers.finetune_labels().read_flags([*others, "--out", "unused"]))))


if __name__ == "__main__":
    with reporting_to_user():
        main()
