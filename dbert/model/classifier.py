"""Puts a head on the two encoders that labels a context: its latest turn, or the whole of it."""

import copy
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput

from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert_model import Encoders
from dbert.model.heads import HEADS
from dbert.portable.saving import CODE_NAME

_PIPELINE = {
    "impl": f"{CODE_NAME.removesuffix('.py')}.DialogBertPipeline",
    "pt": ["AutoModelForSequenceClassification"],
}


class DialogBertForSequenceClassification(Encoders):
    """Classifies a context from its latest turn's vector, that turn's state in context, and the mean of all states."""

    _keys_to_ignore_on_load_unexpected = [rf"^{name}\." for name in ("decoder", *HEADS)]  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        config = copy.deepcopy(config)
        config.update({f"{name}_head": None for name in HEADS})  # or other classes would load it with random ones
        config.update({"custom_pipelines": {"text-classification": _PIPELINE}})
        super().__init__(config)
        self.classifier = nn.Linear(3 * config.hidden_size, cast(int, config.num_labels))
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool = True,
        speaker_ids: Tensor | None = None,
    ) -> Any:
        """Returns [batch, labels] logits and, given `labels`, the loss of `config.problem_type`."""
        features = self.features(input_ids, attention_mask, speaker_ids)
        logits = self.classifier(F.dropout(features, self.config.dropout, self.training))
        loss = None if labels is None else self.loss_function(labels=labels, pooled_logits=logits, config=self.config)
        output = SequenceClassifierOutput(loss=loss, logits=logits)
        return output if return_dict else output.to_tuple()

    def features(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, speaker_ids: Tensor | None = None
    ) -> Tensor:
        encoding = self.encode_distinct(input_ids, attention_mask, speaker_ids)
        latest = map(encoding.at_latest_turn, ("turn_vectors", "last_hidden_state"))
        return torch.cat([*latest, encoding["pooler_output"]], dim=-1)

    def set_limits(self, max_turn_tokens: int, context_turns: int) -> None:
        """Resizes the position tables; a new position starts as a copy of the last. Give the processor these too."""
        self.config.max_turn_tokens, self.config.context_turns = max_turn_tokens, context_turns
        _resize(self.utterance_encoder.transformer.positions, max_turn_tokens)
        _resize(self.context_encoder.transformer.positions, context_turns)


def _resize(table: nn.Embedding, rows: int) -> None:
    kept = torch.arange(rows).clamp(max=table.num_embeddings - 1)
    table.weight, table.num_embeddings = nn.Parameter(table.weight.detach()[kept]), rows
