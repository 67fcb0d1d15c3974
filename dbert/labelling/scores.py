"""Scores predicted labels, beside a baseline that always predicts the commonest one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score
from tabulate import tabulate

from dbert.console.terminal import printable

_COLUMNS = {"accuracy": "accuracy", "weighted_f1": "weighted F1", "macro_f1": "macro F1"}
_MOST_CLASSES_IN_A_TABLE = 20


def weighted_f1(logits: np.ndarray, labels: np.ndarray) -> float:
    return _scores(labels, logits.argmax(1))["weighted_f1"]


def split_scores(labels: Sequence[int], predicted: Sequence[int], classes: int, majority: int) -> dict[str, Any]:
    return {
        "labels": len(labels),
        **_scores(labels, predicted),
        "majority": _scores(labels, [majority] * len(labels)),
        "confusion": confusion_matrix(labels, predicted, labels=range(classes)).tolist(),
    }


def score_table(scores: dict[str, Any], style: str = "simple") -> str:
    rows = [[name, *map(row.get, _COLUMNS)] for name, row in (("model", scores), ("majority", scores["majority"]))]
    return tabulate(rows, ["", *_COLUMNS.values()], style, floatfmt=".1%")


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    for split in filter(report.get, ("validation", "test")):
        scores = report[split]
        chose = f", which chose step {report['best_step']:,} of {report['steps']:,}" * (split == "validation")
        yield f"The {scores['labels']:,} labels of {split}{chose}\n"
        yield score_table(scores) + "\n"
        yield _confusion_table(np.array(scores["confusion"]), list(map(printable, report["classes"]))) + "\n"


def _scores(labels: Any, predicted: Any) -> dict[str, float]:
    """Returns accuracy and F1. Macro F1 is over the classes in `labels`, so the model and the baseline share them."""
    present = np.unique(labels)
    return {
        "accuracy": float(accuracy_score(labels, predicted)),
        "weighted_f1": float(f1_score(labels, predicted, labels=present, average="weighted")),
        "macro_f1": float(f1_score(labels, predicted, labels=present, average="macro")),
    }


def _confusion_table(counts: np.ndarray, classes: list[str]) -> str:
    """Formats the confusion matrix or, if there are many classes, only the commonest mistakes."""
    if len(classes) <= _MOST_CLASSES_IN_A_TABLE:
        headers = ["true \\ predicted", *classes]
        rows = [[name, *row] for name, row in zip(classes, counts.tolist(), strict=True)]
    else:
        mistakes = [(true, given) for true, given in np.argwhere(counts) if true != given]
        mistakes.sort(key=lambda at: -counts[at])
        headers = ["true", "predicted", "times"]
        rows = [[classes[at[0]], classes[at[1]], counts[at]] for at in mistakes[:_MOST_CLASSES_IN_A_TABLE]]
    return tabulate(rows, headers, disable_numparse=True, stralign="right")
