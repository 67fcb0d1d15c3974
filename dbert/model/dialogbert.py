"""Wraps the whole model for transformers: padded tensors go in, and logits or generated tokens come out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import EncoderDecoderCache, GenerationConfig, GenerationMixin
from transformers.modeling_outputs import Seq2SeqLMOutput

from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert_model import Embedder, Encoding
from dbert.model.generation import GeneratesWithoutLoops
from dbert.model.heads import HEADS
from dbert.model.networks import Decoder

IGNORED_LABEL = -100


def shift_right(labels: Tensor, start_token: int) -> Tensor:
    """Returns the decoder's inputs for these labels."""
    return F.pad(labels[:, :-1].clamp(min=0), (1, 0), value=start_token)


class DialogBert(GeneratesWithoutLoops, Embedder, GenerationMixin):
    """DialogBERT (Gu, Yoo and Ha, AAAI 2021): an utterance encoder, a context encoder and a decoder."""

    accepts_loss_kwargs = True  # `Trainer` then gives `num_items_in_batch`
    _tied_weights_keys = {"decoder.tokens.weight": "utterance_encoder.tokens.weight"}  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.decoder = Decoder(config)
        self._add_heads(HEADS)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Encoding | None = None,
        cache: EncoderDecoderCache | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        num_items_in_batch: Tensor | None = None,
        return_dict: bool | None = True,
        speaker_ids: Tensor | None = None,
        **for_other_models: Any,
    ) -> Any:
        """Returns the logits of a reply to each context and, given `labels`, their loss per token.

        Args:
            input_ids, attention_mask, speaker_ids: The contexts, as `encode` takes them.
            encoder_outputs: The result of `encode`, in their place.
            labels: [batch, reply tokens]: the reply without its `[CLS]`, padded on the right with -100.
            decoder_input_ids: The reply so far, from its `[CLS]` on; with a cache, the part that is not in it yet.
            cache: It is updated in place. Earlier versions of transformers pass it as `past_key_values`.
            num_items_in_batch: The tokens of all batches whose gradients are added up; by default, of this one.
        """
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("give labels or decoder_input_ids; for the vectors of contexts alone, use AutoModel")
            decoder_input_ids = shift_right(labels, self.config.decoder_start_token_id)
        cache = past_key_values if cache is None else cache
        self._check_reply_length(decoder_input_ids.shape[1] + (0 if cache is None else cache.get_seq_length()))
        encoding = self._encoding(encoder_outputs, input_ids, attention_mask, speaker_ids)
        logits = self.decoder.next_logits(decoder_input_ids, encoding.memory, cache)
        loss = None
        if labels is not None:
            summed = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
            loss = summed / ((labels != IGNORED_LABEL).sum() if num_items_in_batch is None else num_items_in_batch)
        output = Seq2SeqLMOutput(loss=loss, logits=logits, encoder_last_hidden_state=encoding.last_hidden_state)
        return output.to_tuple() if return_dict is False else output

    def generate(self, inputs: Tensor | None = None, *arguments: Any, **options: Any) -> Any:
        """Encodes the contexts, whose 3-D mask transformers would refuse, and then generates as usual."""
        input_ids, mask = options.pop("input_ids", inputs), options.pop("attention_mask", None)
        with torch.no_grad():
            encoding = self._encoding(
                options.pop("encoder_outputs", None), input_ids, mask, options.pop("speaker_ids", None)
            )
        # A copy, since beam search expands it in place.
        return super().generate(None, *arguments, encoder_outputs=Encoding(**encoding), **options)

    def _prepare_generated_length(  # type: ignore[override]
        self, generation_config: GenerationConfig, has_default_max_length: bool, **others: Any
    ) -> GenerationConfig:
        """Lets a reply grow as long as a turn in training, and no longer, whatever is asked for."""
        longest = 1 + self.config.longest_reply
        if has_default_max_length and generation_config.max_new_tokens is None:
            generation_config.max_new_tokens = longest
        generation_config = super()._prepare_generated_length(generation_config, has_default_max_length, **others)  # type: ignore[misc]
        generation_config.max_length = min(generation_config.max_length, longest)
        return generation_config

    def _encoding(self, encoding: Encoding | None, input_ids: Tensor | None, *others: Tensor | None) -> Encoding:
        if encoding is not None:
            return encoding
        if input_ids is None:
            raise ValueError("give input_ids or encoder_outputs")
        return self.encode(input_ids, *others)

    def _check_reply_length(self, tokens: int) -> None:
        if tokens > self.config.max_turn_tokens:
            raise ValueError(f"this model takes replies of up to {self.config.max_turn_tokens} tokens, not {tokens}")
