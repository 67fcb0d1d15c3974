"""Fits the baseline that a classifier has to beat: a linear model on TF-IDF vectors, which takes seconds."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from dbert.labelling.scores import summary_scores
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Task
from dbert.tokenizer.normalising import IDEOGRAPHS

_TERM = rf"[^\W{IDEOGRAPHS}]+|\S"  # a word, an ideograph or a punctuation mark
_COSTS = (0.1, 0.3, 1.0)
_MOST_WEIGHTS = 20_000_000


def fit_tfidf(task: Task, settings: LabelSettings) -> Callable[[str], np.ndarray]:
    """Returns a function from a split's name to its predicted classes.

    The baseline reads the terms and pairs of terms in the labelled turn or dialogue. It has the classifier's class
    weights, and its regularisation is chosen on validation by the same metric.
    """

    def texts(split: str) -> list[str]:
        contexts = (example.context for example in task.all_examples(split, 1 if task.level == "turn" else None))
        return [" ".join(context.texts) for context in contexts]

    if len(set(labels := task.labels("train"))) < 2:
        return lambda split: np.full(len(task.labels(split)), labels[0])
    most_terms = _MOST_WEIGHTS // len(task.classes)
    vectorizer = TfidfVectorizer(token_pattern=_TERM, ngram_range=(1, 2), sublinear_tf=True, max_features=most_terms)
    train, validation = vectorizer.fit_transform(texts("train")), vectorizer.transform(texts("validation"))
    weights, true = task.class_weights(settings.balance)[labels], task.labels("validation")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        models = (LinearSVC(C=cost, random_state=0).fit(train, labels, weights) for cost in _COSTS)
        best = max(models, key=lambda model: summary_scores(true, model.predict(validation))[settings.metric])
    return lambda split: best.predict(vectorizer.transform(texts(split)))
