"""Fine-tunes a classifier on a task, and scores it beside the baselines."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from dbert.labelling.baseline import fit_tfidf
from dbert.labelling.fitting import FitResult, Metric, fit
from dbert.labelling.labeller import Labeller
from dbert.labelling.scores import METRICS, split_scores, summary_scores
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Task
from dbert.messages.speech import Speech

_ROLELESS_EVERY = 10  # dialogues


def finetune(labeller: Labeller, task: Task, settings: LabelSettings) -> dict[str, Any]:
    turns, collate = labeller.processor.context_turns, labeller.processor.collate_labelled
    train, validation = list(task.examples("train", turns)), task.all_examples("validation", turns)
    if roles := labeller.processor.roles:  # so that the tagger also labels plain strings
        for number in range(0, len(train), _ROLELESS_EVERY):
            train[number] = [each._replace(context=each.context.without_roles(roles)) for each in train[number]]
    weights = task.class_weights(settings.balance) if settings.balance else None
    fitted = fit(labeller.model, collate, train, validation, settings.schedule, metric_named(settings.metric), weights)
    return build_report(fitted, task, settings, labeller.classes, turns)


def metric_named(name: str) -> Metric:
    return Metric(METRICS[name], lambda logits, labels: summary_scores(labels, logits.argmax(1))[name])


def build_report(
    fitted: FitResult,
    task: Task,
    settings: LabelSettings,
    classes: Callable[[list[Speech]], Iterable[int]],
    context_turns: int,
) -> dict[str, Any]:
    """Returns the report that `--json` prints, with the scores of `classes`, which predicts each context's class."""
    [(majority, _)], tfidf = Counter(task.labels("train")).most_common(1), fit_tfidf(task, settings)
    report = {"level": task.level, "classes": task.classes, "metric": settings.metric, **fitted._asdict()}
    report |= {"validation": None, "test": None}
    for name in task.splits.keys() - {"train"}:
        predicted = list(classes([example.context for example in task.all_examples(name, context_turns)]))
        baselines = {"tfidf": tfidf(name), "majority": [majority] * len(predicted)}
        report[name] = split_scores(task.labels(name), predicted, task.classes, baselines)
    return report
