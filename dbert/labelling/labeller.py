"""Labels contexts and whole dialogues with a classifier."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Any, Self

import numpy as np
import torch

from dbert.corpus.dialogue import Context
from dbert.errors import UserError, require_positive
from dbert.inference.contexts import batches
from dbert.inference.loading import default_device, load
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.settings import BATCH
from dbert.messages.speech import Speech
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

    def probabilities(self, contexts: Iterable[Speech]) -> Iterator[np.ndarray]:
        """Yields [classes] for each context."""
        for batch in batches(contexts, self.batch):
            with torch.inference_mode():
                logits = self.model(**self.processor(batch).to(self.model.device)).logits
            yield from logits.double().softmax(1).cpu().numpy()

    def classes(self, contexts: Iterable[Speech]) -> Iterator[int]:
        return (int(own.argmax()) for own in self.probabilities(contexts))

    def predictions(self, dialogues: Iterable[Context]) -> Iterator[list[dict[str, float] | None]]:
        """Yields each dialogue's probabilities by class: for each turn in the file that has text, or once in all."""
        each_dialogue, ahead = tee(map(self._contexts, dialogues))
        probabilities = self.probabilities(context for own in ahead for context in own if context)
        names: Any = self.model.config.id2label
        for contexts in each_dialogue:
            yield [
                {names[number]: share for number, share in enumerate(next(probabilities).tolist())} if context else None
                for context in contexts
            ]

    def _contexts(self, dialogue: Context) -> list[Speech | None]:
        """Returns the model's input for each label of the dialogue. A turn that has no text has none."""
        limit, speech = self.processor.context_turns, dialogue.speech
        if getattr(self.model.config, "label_level", "turn") == "dialogue":
            if len(speech.texts) > limit and not self._has_warned:
                self._has_warned = True
                logger.warning("dialogues are cut to the last %d turns that this model reads", limit)
            return [speech if speech.texts else None]
        contexts: list[Speech | None] = [None] * len(dialogue.turns)
        spoken = (place for place, turn in zip(dialogue.positions, dialogue.turns, strict=True) if turn.text)
        for end, place in enumerate(spoken, 1):
            contexts[place] = speech[max(0, end - limit) : end]
        return contexts
