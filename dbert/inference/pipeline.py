"""Serves `pipeline("text-classification")`, whose stock class would give the model one flat text."""

from functools import cached_property
from typing import Any

import torch.nn.functional as F
from transformers import TextClassificationPipeline

from dbert.inference.processor import DialogBertProcessor


class DialogBertPipeline(TextClassificationPipeline):
    """Labels a string, or the latest of some chat messages."""

    def preprocess(self, inputs: Any, **for_tokenizers: Any) -> dict[str, Any]:  # type: ignore[override]
        """Pads each context to the model's limits, since the pipeline batches only along one dimension."""
        context = getattr(inputs, "messages", [inputs] if isinstance(inputs, str) else inputs)
        own, limits = dict(self._processor([context])), self._processor
        turns, tokens = own["input_ids"].shape[1:]
        missing = {name: 0 if name == "speaker_ids" else limits.max_turn_tokens - tokens for name in own}
        return {name: F.pad(own[name], (0, missing[name], 0, limits.context_turns - turns)) for name in own}

    def _forward(self, model_inputs: dict[str, Any]) -> Any:  # type: ignore[override]
        longest = int(model_inputs["attention_mask"].sum(-1).max())
        unpadded = {name: model_inputs[name][..., :longest] for name in ("input_ids", "attention_mask")}
        return self.model(**{**model_inputs, **unpadded})

    @cached_property
    def _processor(self) -> DialogBertProcessor:
        return DialogBertProcessor(self.tokenizer, **DialogBertProcessor.settings_of(self.model.config))
