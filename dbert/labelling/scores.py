"""Scores predicted labels, beside those of baselines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, precision_recall_fscore_support
from tabulate import tabulate

from dbert.console.terminal import printable

METRICS = {"accuracy": "accuracy", "weighted_f1": "weighted F1", "macro_f1": "macro F1"}
_BASELINES = {"tfidf": "TF-IDF", "majority": "majority"}
_MOST_CLASSES_IN_A_TABLE = 20


def split_scores(
    labels: Sequence[int], predicted: Sequence[int], classes: list[str], baselines: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the scores of one split. `baselines` has the classes that each baseline predicts."""
    numbers = range(len(classes))
    by_class = np.stack(precision_recall_fscore_support(labels, predicted, labels=numbers, zero_division=0), axis=1)
    return {
        "labels": len(labels),
        **summary_scores(labels, predicted),
        **{name: summary_scores(labels, own) for name, own in baselines.items()},
        "by_class": {
            name: {"precision": precision, "recall": recall, "f1": f1, "labels": int(count)}
            for name, (precision, recall, f1, count) in zip(classes, by_class.tolist(), strict=True)
        },
        "confusion": confusion_matrix(labels, predicted, labels=numbers).tolist(),
    }


def score_table(scores: dict[str, Any], style: str = "simple") -> str:
    rows = {"model": scores} | {shown: scores[name] for name, shown in _BASELINES.items()}
    cells = [[name, *map(row.get, METRICS)] for name, row in rows.items()]
    return tabulate(cells, ["", *METRICS.values()], style, floatfmt=".1%")


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    for split in filter(report.get, ("validation", "test")):
        scores = report[split]
        chose = f", which chose step {report['best_step']:,} of {report['steps']:,}" * (split == "validation")
        yield f"The {scores['labels']:,} labels of {split}{chose}\n"
        yield score_table(scores) + "\n"
        yield _class_table(scores["by_class"]) + "\n"
        yield _confusion_table(np.array(scores["confusion"]), list(map(printable, report["classes"]))) + "\n"


def summary_scores(labels: Any, predicted: Any) -> dict[str, float]:
    """Returns accuracy and F1. Macro F1 is over the classes in `labels`, so the model and the baselines share them."""
    present = np.unique(labels)
    return {
        "accuracy": float(accuracy_score(labels, predicted)),
        "weighted_f1": float(f1_score(labels, predicted, labels=present, average="weighted")),
        "macro_f1": float(f1_score(labels, predicted, labels=present, average="macro")),
    }


def _class_table(by_class: dict[str, dict[str, Any]]) -> str:
    """Formats the scores of each class that has labels, the commonest first."""
    names = sorted(by_class, key=lambda name: -by_class[name]["labels"])
    rows = [[printable(name), *by_class[name].values()] for name in names if by_class[name]["labels"]]
    return tabulate(rows, ["", "precision", "recall", "F1", "labels"], floatfmt=".1%", disable_numparse=[0])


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
