"""Labels contexts and whole dialogues with a classifier."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Any, Self

import torch

from dbert.corpus.dialogue import Context
from dbert.errors import UserError, require_positive
from dbert.inference.contexts import batches
from dbert.inference.loading import default_device, load
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.settings import BATCH
from dbert.model.classifier import DialogBertForSequenceClassification

logger = logging.getLogger(__name__)


@dataclass
class Labeller:
    model: DialogBertForSequenceClassification
    processor: DialogBertProcessor
    batch: int = BATCH
    _has_warned: bool = False

    @classmethod
    def from_pretrained(cls, name: str, batch: int) -> Self:
        require_positive(batch=batch)
        model, processor = load(DialogBertForSequenceClassification, name)
        if model.config.problem_type not in (None, "single_label_classification"):
            raise UserError(f"{name} is for {model.config.problem_type}, and `dbert label` gives one class")
        return cls(model.to(default_device()), processor, batch)

    def classes(self, contexts: Iterable[list[str]]) -> Iterator[int]:
        for batch in batches(contexts, self.batch):
            with torch.inference_mode():
                logits = self.model(**self.processor(batch).to(self.model.device)).logits
            yield from logits.argmax(1).tolist()

    def labels(self, dialogues: Iterable[Context]) -> Iterator[list[str | None]]:
        """Yields each dialogue's labels: one for each turn in the file (None if it has no text), or one in all."""
        each_dialogue, ahead = tee(map(self._contexts, dialogues))
        classes = self.classes(context for own in ahead for context in own if context)
        names: Any = self.model.config.id2label
        for contexts in each_dialogue:
            yield [names[next(classes)] if context else None for context in contexts]

    def _contexts(self, dialogue: Context) -> list[list[str]]:
        """Returns the model's input for each label of the dialogue. It is empty for a turn that has no text."""
        limit, latest = self.processor.context_turns, list[str]()
        if getattr(self.model.config, "label_level", "turn") == "dialogue":
            if len(speech := dialogue.texts) > limit and not self._has_warned:
                self._has_warned = True
                logger.warning("dialogues are cut to the last %d turns that this model reads", limit)
            return [speech]
        contexts = [list[str]() for _ in dialogue.turns]
        for place, turn in zip(dialogue.positions, dialogue.turns, strict=True):
            if turn.text:
                contexts[place] = latest = [*latest, turn.text][-limit:]
        return contexts
