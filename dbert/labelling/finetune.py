"""Fine-tunes a pretrained model into a classifier for a task, and scores it."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from dbert.inference.loading import load
from dbert.inference.processor import DialogBertProcessor
from dbert.labelling.fitting import FitResult, Metric, fit
from dbert.labelling.labeller import Labeller
from dbert.labelling.scores import split_scores, weighted_f1
from dbert.labelling.settings import FitSettings, LabelSettings
from dbert.labelling.task import Task
from dbert.model.classifier import DialogBertForSequenceClassification
from dbert.packing.indices import lengths_of
from dbert.tokenizer.framing import frame_turns

logger = logging.getLogger(__name__)

WEIGHTED_F1 = Metric("weighted F1", weighted_f1)

_SHARE_THAT_FITS = 0.99
_MOST_TURN_TOKENS, _MOST_CONTEXT_TURNS = 128, 64  # unless a flag asks for more
_TURNS_MEASURED = 20_000


def untrained_labeller(name: str, task: Task, settings: LabelSettings) -> Labeller:
    """Loads a model with a new head, and raises its limits to fit the task: a turn's end often tells its label."""
    torch.manual_seed(settings.schedule.seed)
    names = dict(enumerate(task.classes))
    model, processor = load(DialogBertForSequenceClassification, name, new_head="classifier", id2label=names)
    model.classifier.reset_parameters()  # `name` may be a classifier, with as many classes
    config, tokenizer = model.config, processor.stored_tokenizer
    config.label2id = {label: number for number, label in names.items()}
    config.problem_type, config.label_level = "single_label_classification", task.level

    dialogues = [dialogue.turns for dialogue in task.splits["train"]]
    turns = [turn for own in dialogues for turn in own]
    tokens = frame_turns(turns[:: math.ceil(len(turns) / _TURNS_MEASURED)], tokenizer, 513).turn_lengths
    lengths = lengths_of(dialogues) if task.level == "dialogue" else np.ones(1)
    model.set_limits(
        settings.max_turn_tokens or max(config.max_turn_tokens, _limit_that_fits(tokens, _MOST_TURN_TOKENS)),
        settings.context_turns or max(config.context_turns, _limit_that_fits(lengths, _MOST_CONTEXT_TURNS)),
    )
    turns_cut, dialogues_cut = (tokens > config.max_turn_tokens).mean(), (lengths > config.context_turns).mean()
    logger.info(
        f"Limits: --max_turn_tokens {config.max_turn_tokens} cuts {turns_cut:.1%} of the turns; --context_turns "
        f"{config.context_turns}{f' cuts {dialogues_cut:.1%} of the dialogues' if task.level == 'dialogue' else ''}"
    )
    processor = DialogBertProcessor.of(tokenizer, config)
    processor.warns_of_next_cut = False
    return Labeller(model, processor)


def finetune(labeller: Labeller, task: Task, schedule: FitSettings) -> dict[str, Any]:
    turns, collate = labeller.processor.context_turns, labeller.processor.collate_labelled
    train, validation = list(task.examples("train", turns)), task.all_examples("validation", turns)
    fitted = fit(labeller.model, collate, train, validation, schedule, WEIGHTED_F1)
    return build_report(fitted, task, labeller.classes, turns)


def build_report(
    fitted: FitResult, task: Task, classes: Callable[[list[list[str]]], Iterable[int]], context_turns: int
) -> dict[str, Any]:
    """Returns the report that `--json` prints, with the scores of `classes`, which predicts each context's class."""
    [(majority, _)] = Counter(task.labels("train")).most_common(1)
    report = {"level": task.level, "classes": task.classes, **fitted._asdict(), "validation": None, "test": None}
    for name in task.splits.keys() - {"train"}:
        predicted = list(classes([example.context for example in task.all_examples(name, context_turns)]))
        report[name] = split_scores(task.labels(name), predicted, len(task.classes), majority)
    return report


def _limit_that_fits(sizes: np.ndarray, most: int) -> int:
    return min(most, int(np.quantile(sizes, _SHARE_THAT_FITS, method="higher")))
