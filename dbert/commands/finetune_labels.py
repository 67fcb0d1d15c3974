"""Fine-tunes a model to label turns or dialogues, and reports how well it does."""

import json
import logging
import shutil
from argparse import Namespace
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

from dbert.checkpoint.folder import check_classifier_destination, publish_model, write_model
from dbert.commands.output import print_lines
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError, excerpt
from dbert.flags import settings_from
from dbert.labelling.card import classifier_card
from dbert.labelling.finetune import finetune
from dbert.labelling.labeller import Labeller
from dbert.labelling.scores import METRICS, report_lines
from dbert.labelling.settings import LabelSettings
from dbert.labelling.splitting import with_disjoint_splits
from dbert.labelling.task import Task, read_labelled
from dbert.labelling.untrained import untrained_labeller
from dbert.storage import Location

logger = logging.getLogger(__name__)

_MOST_NAMED = 12


def main(flags: Namespace) -> None:
    settings = settings_from(vars(flags), LabelSettings)
    check_classifier_destination(out := Location(flags.out), flags.overwrite)
    task, labeller = task_and_labeller(flags, settings)
    _log_task(task)
    if roles := labeller.model.config.roles:
        logger.info("  roles: %s", ", ".join(roles))

    scratch = Path(mkdtemp(prefix="dbert-classifier-"))
    try:
        write_model(labeller.model, labeller.processor, "", scratch)  # so that a full disk shows before training
        report = finetune(labeller, task, settings)
        labeller.model.config.label_column = flags.label_column
        write_model(labeller.model, labeller.processor, classifier_card(labeller.model.config, report), scratch)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    try:
        publish_model(scratch, out, flags.overwrite)
    except UserError as error:
        raise UserError(f"{error}; the classifier is kept in {scratch}") from error
    shutil.rmtree(scratch)
    print_lines([json.dumps(report)] if flags.json else "\n".join(report_lines(report)).split("\n"))
    logger.info("Wrote the classifier to %s", out)
    scores, metric = report["test"] or report["validation"], settings.metric
    if scores["tfidf"][metric] > scores[metric]:
        logger.warning(
            f"TF-IDF does better, with {scores['tfidf'][metric]:.1%} {METRICS[metric]} to the classifier's "
            f"{scores[metric]:.1%}; try a larger model, such as an encoder from the hub, or more --epochs"
        )


def task_and_labeller(flags: Namespace, settings: LabelSettings) -> tuple[Task, Labeller]:
    """Reads the labelled files into splits that share no dialogue, and builds an untrained classifier for them."""
    reading = settings_from(vars(flags), ReadSettings)
    urls = {"train": flags.sources, "validation": flags.validation, "test": flags.test}
    sources = {name: list(map(Location, own)) for name, own in urls.items() if own}
    task = Task.of(read_labelled(sources, reading, settings.missing_labels), settings)
    labeller = untrained_labeller(flags.model, task, settings)
    tokenizer, limit = labeller.processor.stored_tokenizer, labeller.model.config.max_turn_tokens
    task = with_disjoint_splits(task, tokenizer, limit, settings, finds_windows=reading.windows is not False)
    return task, labeller


def _log_task(task: Task) -> None:
    logger.info(f"A label for each {task.level}, of {len(task.classes):,} classes")
    for name, dialogues in task.splits.items():
        unlabelled = sum(len(each.turns) - len(each.labels) for each in dialogues) if task.level == "turn" else 0
        others = f", and {unlabelled:,} turns with no label" if unlabelled else ""
        logger.info(f"  {name}: {len(task.labels(name)):,} labels in {len(dialogues):,} dialogues{others}")
    counts = Counter(task.classes[label] for label in task.labels("train"))
    shown = [f"{name} ({count:,})" for name, count in counts.most_common(_MOST_NAMED)]
    logger.info("  in train: %s", ", ".join(shown + ["..."] * (len(counts) > _MOST_NAMED)))
    [first] = next(task.examples("train", 3))[-1:]
    logger.info("  such as: %s -> %s", excerpt(first.context.texts), task.classes[first.label])
    if unseen := [name for name in task.classes if name not in counts]:
        logger.warning("no label of train is %s, so the model cannot learn that", excerpt(unseen))
