"""A stock BERT on the flattened context."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

from dbert.inference.contexts import batches
from dbert.labelling.finetune import WEIGHTED_F1, report_of
from dbert.labelling.fitting import fit
from dbert.labelling.settings import Schedule
from dbert.labelling.task import Example, Task
from dbert.tokenizer.pretrained import quiet_transformers

_TURNS, _TOKENS = 7, 64
_AS_DBERT: dict[str, Any] = {"attention_probs_dropout_prob": 0.0}


class Flattener:
    """The latest turn comes first, in a segment of its own, so that it is always found in one place and is cut last."""

    def __init__(self, name: str) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)

    def __call__(self, contexts: Sequence[list[str]]) -> BatchEncoding:
        latest, earlier = [turns[-1] for turns in contexts], [" [SEP] ".join(turns[-2::-1]) for turns in contexts]
        inputs = self._tokenizer(latest, earlier, padding=True, return_tensors="pt")
        return BatchEncoding({name: values[:, :_TOKENS] for name, values in inputs.items()})


class FlatEncoder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        with quiet_transformers():
            self.bert, self.inputs = AutoModel.from_pretrained(name, **_AS_DBERT), Flattener(name)
        self.config, self.width = self.bert.config, self.bert.config.hidden_size

    def forward(self, contexts: Sequence[list[str]]) -> Tensor:
        inputs = self.inputs(contexts).to(self.bert.device)
        mask = inputs["attention_mask"][..., None]
        return (self.bert(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)


def finetune(name: str, task: Task, schedule: Schedule) -> dict[str, Any]:
    with quiet_transformers():
        model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(task.classes), **_AS_DBERT)
    flatten = Flattener(name)

    def collate(examples: list[Example]) -> dict[str, Tensor]:
        contexts, labels = zip(*examples, strict=True)
        return {**flatten(contexts), "labels": torch.tensor(labels)}

    @torch.inference_mode()
    def classes(contexts: list[list[str]]) -> list[int]:
        logits = [model(**flatten(batch).to(model.device)).logits for batch in batches(contexts, 128)]
        return torch.cat(logits).argmax(1).tolist()

    # It gains nothing from a dialogue's turns side by side, so it gets them shuffled.
    train = [[example] for example in task.all_examples("train", _TURNS)]
    fitted = fit(model, collate, train, task.all_examples("validation", _TURNS), schedule, WEIGHTED_F1)
    return report_of(fitted, task, classes, _TURNS)
