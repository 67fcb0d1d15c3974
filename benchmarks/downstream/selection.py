"""Trains any of the encoders as a dual encoder that selects replies, with in-batch negatives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.downstream.flat import FlatEncoder
from dbert.data.texts import TextSample
from dbert.evaluation.ranking import Ranking
from dbert.inference.contexts import batches, speech_in
from dbert.labelling.fitting import Metric, fit
from dbert.labelling.labeller import Labeller
from dbert.labelling.settings import FitSettings
from dbert.labelling.task import Task
from dbert.messages.speech import Speech

_TURNS, _BATCH, _SCALE = 7, 64, 20


class HierarchicalEncoder(nn.Module):
    """Encodes contexts with dbert, into the features that its classifier's head would see."""

    def __init__(self, labeller: Labeller) -> None:
        super().__init__()
        self.model, self.inputs, self.config = labeller.model, labeller.processor, labeller.model.config
        self.width = self.model.classifier.in_features

    def forward(self, contexts: Sequence[Speech]) -> Tensor:
        return self.model.features(**self.inputs(contexts).to(self.model.device))


class DualEncoder(nn.Module):
    def __init__(self, encoder: HierarchicalEncoder | FlatEncoder) -> None:
        super().__init__()
        self.encoder, self.config = encoder, encoder.config
        self.heads = nn.ModuleList(nn.Linear(encoder.width, self.config.hidden_size) for _ in ("context", "reply"))

    def vectors(self, contexts: Sequence[list[str]], are_replies: bool) -> Tensor:
        return F.normalize(self.heads[are_replies](self.encoder(list(map(speech_in, contexts)))), dim=-1)

    def forward(self, contexts: list[list[str]], replies: list[list[str]], labels: Tensor) -> dict[str, Tensor]:
        queries, keys = self.vectors(contexts, are_replies=False), self.vectors(replies, are_replies=True)
        loss = F.cross_entropy(_SCALE * queries @ keys.T, labels)
        return {"loss": loss, "logits": torch.stack([queries, keys], dim=1)}


def finetune(
    encoder: HierarchicalEncoder | FlatEncoder,
    task: Task,
    schedule: FitSettings,
    test: list[TextSample],
    candidates: list[list[str]],
) -> dict[str, Any]:
    """Trains on the task's dialogues without their labels, and scores the ranking of each test sample's candidates."""
    train, validation = ([_samples_of(each.turns) for each in task.splits[name]] for name in ("train", "validation"))
    model, metric = DualEncoder(encoder), Metric("MRR among all replies", _mrr)
    fitted = fit(model, _collate, train, sum(validation, []), replace(schedule, batch=_BATCH), metric)  # noqa: RUF017

    @torch.inference_mode()
    def vectors(contexts: list[list[str]], are_replies: bool) -> np.ndarray:
        return torch.cat([model.vectors(batch, are_replies) for batch in batches(contexts, 128)]).cpu().numpy()

    texts, numbers = np.unique(np.array(candidates, dtype=object), return_inverse=True)
    contexts, replies = vectors([sample.context for sample in test], False), vectors([[text] for text in texts], True)
    return fitted._asdict() | {"test": Ranking.of_scores(np.einsum("ch,cnh->cn", contexts, replies[numbers])).scores()}


def _samples_of(turns: list[str]) -> list[TextSample]:
    return [TextSample(turns[max(0, end - _TURNS) : end], turns[end]) for end in range(1, len(turns))]


def _collate(samples: list[TextSample]) -> dict[str, Any]:
    contexts, replies = [sample.context for sample in samples], [[sample.reply] for sample in samples]
    return {"contexts": contexts, "replies": replies, "labels": torch.arange(len(samples))}


def _mrr(vectors: np.ndarray, _: np.ndarray) -> float:
    """Returns the true replies' mean reciprocal rank. `vectors` is [samples, context and reply, width]."""
    scores = vectors[:, 0] @ vectors[:, 1].T
    return float((1 / (scores >= scores.diagonal()[:, None]).sum(1)).mean())
