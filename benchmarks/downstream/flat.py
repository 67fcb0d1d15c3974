"""Fine-tunes a stock encoder on the flattened context."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from dbert.inference.contexts import batches
from dbert.labelling.finetune import build_report, metric_named
from dbert.labelling.fitting import fit
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Example, Task
from dbert.messages.speech import Speech
from dbert.tokenizer.pretrained import quiet_transformers

Pooling = Literal["cls", "mean", "latest"]  # the last is the mean of the latest turn's tokens

_TURNS, _TOKENS = 7, 128
_PARTS_A_BATCH = 4


class FlatEncoder(nn.Module):
    """Puts the latest turn first, in a segment of its own, so that it is always in one place and is cut last."""

    def __init__(self, name: str, pooling: Pooling) -> None:
        super().__init__()
        with quiet_transformers():
            self.bert = AutoModel.from_pretrained(name, attention_probs_dropout_prob=0.0)  # as dbert has none
        self.config, self.width, self._pooling = self.bert.config, self.bert.config.hidden_size, pooling
        self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)

    def forward(self, contexts: Sequence[Speech]) -> Tensor:
        """Returns each context's vector. Groups of similar length run apart, which spares most of the padding."""
        latest, earlier = [each.texts[-1] for each in contexts], list(map(self._earlier_turns, contexts))
        inputs = self._tokenizer(latest, earlier, padding=True, return_tensors="pt").to(self.bert.device)
        lengths, order = inputs["attention_mask"].sum(1).clamp(max=_TOKENS).sort()
        parts = zip(order.chunk(_PARTS_A_BATCH), lengths.chunk(_PARTS_A_BATCH), strict=True)
        vectors = [self._pooled({name: each[rows, : own[-1]] for name, each in inputs.items()}) for rows, own in parts]
        return torch.cat(vectors)[order.argsort()]

    def _earlier_turns(self, context: Speech) -> str:
        """Joins them, latest first. Where speakers are known, each is marked as the latest speaker's or another's."""
        marks = [("me " if name == context.speakers[-1] else "you ") * bool(name) for name in context.speakers]
        return self._tokenizer.sep_token.join(map(str.__add__, marks[-2::-1], context.texts[-2::-1]))

    def _pooled(self, inputs: dict[str, Tensor]) -> Tensor:
        output, mask = self.bert(**inputs), inputs["attention_mask"][..., None]
        if self._pooling == "cls":
            return output.pooler_output
        if self._pooling == "latest":
            is_end = (inputs["input_ids"] == self._tokenizer.sep_token_id).long()
            mask = (is_end.cumsum(1) - is_end == 0)[..., None]
        return (output.last_hidden_state * mask).sum(1) / mask.sum(1)


class FlatClassifier(nn.Module):
    """Adds a linear head to a flat encoder."""

    def __init__(self, name: str, classes: int, pooling: Pooling) -> None:
        super().__init__()
        self.encoder = FlatEncoder(name, pooling)
        self.config = self.encoder.config
        self.head = nn.Sequential(nn.Dropout(self.config.hidden_dropout_prob), nn.Linear(self.encoder.width, classes))

    def forward(self, contexts: Sequence[Speech], labels: Tensor | None = None) -> dict[str, Tensor]:
        logits = self.head(self.encoder(contexts))
        return {"logits": logits} if labels is None else {"loss": F.cross_entropy(logits, labels), "logits": logits}


def collate(examples: list[Example]) -> dict[str, Any]:
    contexts, labels = zip(*examples, strict=True)
    return {"contexts": contexts, "labels": torch.tensor(labels)}


def finetune(name: str, task: Task, settings: LabelSettings, pooling: Pooling = "cls") -> dict[str, Any]:
    """Fine-tunes the encoder `name` on the task's labels, and returns its scores."""
    model = FlatClassifier(name, len(task.classes), pooling)

    @torch.inference_mode()
    def classes(contexts: list[Speech]) -> list[int]:
        logits = [model(batch)["logits"] for batch in batches(contexts, 128)]
        return torch.cat(logits).argmax(1).tolist()

    # It gains nothing from a dialogue's turns side by side, so it gets them shuffled.
    train, validation = [[each] for each in task.all_examples("train", _TURNS)], task.all_examples("validation", _TURNS)
    fitted = fit(model, collate, train, validation, settings.schedule, metric_named(settings.metric))
    return build_report(fitted, task, settings, classes, _TURNS)
