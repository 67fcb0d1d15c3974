"""The model as transformers knows it: padded tensors in, logits out."""

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import Seq2SeqLMOutput

from dbert.model.config import DialogBertConfig
from dbert.model.layers import Memory
from dbert.model.layout import Padded
from dbert.model.networks import ContextEncoder, Decoder, UtteranceEncoder

IGNORED_LABEL = -100


class DialogBert(PreTrainedModel):
    """DialogBERT (Gu, Yoo and Ha, AAAI 2021): an utterance encoder, a context encoder and a decoder."""

    config_class = DialogBertConfig
    config: DialogBertConfig

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.utterance_encoder = UtteranceEncoder(config)
        self.context_encoder = ContextEncoder(config)
        self.decoder = Decoder(config)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Seq2SeqLMOutput:
        """The loss per token, and the logits, of a reply to each context.

        Args:
            input_ids: [batch, turns, tokens], oldest turn first. Each turn is `[CLS] ... [SEP]`, padded on the right.
            attention_mask: The same shape, 0 on padding. A turn that is all padding is no turn.
            labels: [batch, reply tokens]: the reply without its `[CLS]`, padded on the right with -100.
        """
        self._check_limits(input_ids, labels)
        memory = self.encode(input_ids, attention_mask)
        reply_inputs = F.pad(labels[:, :-1].clamp(min=0), (1, 0), value=self.config.decoder_start_token_id)
        logits = self.decode(reply_inputs, memory)
        loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORED_LABEL)
        return Seq2SeqLMOutput(loss=loss, logits=logits, encoder_last_hidden_state=memory.states)

    def encode(self, input_ids: Tensor, attention_mask: Tensor) -> Memory:
        token_mask = attention_mask.bool()
        contexts = Padded(token_mask.any(-1))
        vectors = self.utterance_encoder(input_ids[contexts.mask], Padded(token_mask[contexts.mask]))
        windows = vectors.new_zeros(*contexts.mask.shape, vectors.shape[-1]).index_put((contexts.mask,), vectors)
        return Memory(self.context_encoder(windows, contexts), contexts)

    def decode(self, reply_inputs: Tensor, memory: Memory) -> Tensor:
        return self.decoder(reply_inputs, Padded(torch.ones_like(reply_inputs, dtype=torch.bool)), memory)

    def _check_limits(self, input_ids: Tensor, labels: Tensor) -> None:
        """Past them lies an index error in a table of positions, which on a GPU ends the process."""
        turns, tokens = self.config.context_turns, self.config.max_turn_tokens
        if input_ids.ndim != 3 or input_ids.shape[1] > turns or max(input_ids.shape[2], labels.shape[-1]) > tokens:
            raise ValueError(
                f"this model takes input_ids of [batch, up to {turns} turns, up to {tokens} tokens] and labels of "
                f"[batch, up to {tokens} tokens], and was given {list(input_ids.shape)} and {list(labels.shape)}"
            )
