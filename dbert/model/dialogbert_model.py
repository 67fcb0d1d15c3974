"""Wraps the two encoders for transformers: padded turns go in, and vectors come out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from dbert.model.config import DialogBertConfig
from dbert.model.heads import HEADS
from dbert.model.layout import Padded, SequenceLayout, mean_pool
from dbert.model.memory import Memory
from dbert.model.networks import ContextEncoder, UtteranceEncoder
from dbert.model.ngrams import NgramEmbedding
from dbert.model.packed import lay_out_turns
from dbert.model.speakers import SpeakerEmbedding
from dbert.packing.batch import NO_TOKEN

NO_VECTORS = (
    "this model has no vectors for replies, since it was trained without --objectives.contrast; "
    "`dbert train --recipe finetune --init MODEL --objectives.contrast 0.3` adds them"
)


@dataclass
class Encoding(ModelOutput):
    last_hidden_state: Tensor | None = None  # [batch, turns, hidden]: each turn, seen in its context
    pooler_output: Tensor | None = None  # [batch, hidden]: their mean, a vector for the whole context
    turn_vectors: Tensor | None = None  # [batch, turns, hidden]: each turn by itself
    turn_mask: Tensor | None = None  # [batch, turns] bool: false on padding, where both kinds of vector are zero
    # For a decoder that attends to the latest turns' tokens:
    token_states: Tensor | None = None  # [batch, tokens, hidden]: each plus the state of its turn
    tokens: Tensor | None = None  # [batch, tokens]: -1 on padding

    def at_latest_turn(self, field: str) -> Tensor:
        """Returns [batch, hidden]: the vector that a field has for each context's latest turn."""
        return self[field][torch.arange(len(self[field])), self["turn_mask"].cumsum(1).argmax(1)]

    @property
    def memory(self) -> Memory:
        states, mask = self["last_hidden_state"], self["turn_mask"]
        if self.tokens is None:
            return Memory(states, Padded(mask))
        return Memory(
            torch.cat([states, self["token_states"]], dim=1),
            Padded(torch.cat([mask, self.tokens != NO_TOKEN], dim=1)),
            F.pad(self.tokens, (mask.shape[1], 0), value=NO_TOKEN),
        )


class Encoders(PreTrainedModel):
    """Holds the utterance encoder and the context encoder, which every DialogBERT class has."""

    config_class = DialogBertConfig
    config: DialogBertConfig
    supports_gradient_checkpointing = True

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.utterance_encoder = UtteranceEncoder(config)
        self.context_encoder = ContextEncoder(config)

    def encode(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, speaker_ids: Tensor | None = None
    ) -> Encoding:
        """Returns the vectors of each turn and each context.

        Args:
            input_ids: [batch, turns, tokens], oldest turn first. Each turn is `[CLS] ... [SEP]`, padded on the right.
            attention_mask: The same shape, 0 on padding; by default, on `[PAD]`. A turn of padding alone is no turn.
            speaker_ids: [batch, turns, features], from the processor. By default two speakers take turns.
        """
        token_mask = self._token_mask(input_ids, attention_mask)
        is_turn = token_mask.any(-1)
        tokens = input_ids[is_turn]
        turn_ids = torch.arange(len(tokens), device=tokens.device)
        return self.encode_turns(tokens, Padded(token_mask[is_turn]), turn_ids, is_turn, speaker_ids)

    def encode_distinct(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, speaker_ids: Tensor | None = None
    ) -> Encoding:
        """Works like `encode`, but encodes a turn once for all contexts that have it, and gives no token states."""
        token_mask = self._token_mask(input_ids, attention_mask)
        is_turn = token_mask.any(-1)
        distinct, turn_ids = input_ids.masked_fill(~token_mask, NO_TOKEN)[is_turn].unique(dim=0, return_inverse=True)
        vectors, _ = self.utterance_encoder(*lay_out_turns(distinct, distinct != NO_TOKEN))
        return self._encode_contexts(vectors.index_select(0, turn_ids), is_turn, speaker_ids)

    def encode_turns(
        self, tokens: Tensor, layout: SequenceLayout, turn_ids: Tensor, turn_mask: Tensor, speaker_ids: Tensor | None
    ) -> Encoding:
        """Encodes turns, then contexts, and keeps the token states that the decoder attends to.

        `turn_ids` name the turn at each true place of the [batch, turns] mask.
        """
        vectors, token_states = self.utterance_encoder(tokens, layout)
        encoding = self._encode_contexts(vectors[turn_ids], turn_mask, speaker_ids)
        if not self.config.token_turns:
            return encoding
        # Each context's latest turns, as counted among the turns of all contexts. A short one has fewer.
        counts = turn_mask.sum(1, keepdim=True)
        back = torch.arange(min(self.config.token_turns, turn_mask.shape[1]), device=turn_ids.device)
        latest = (counts.cumsum(0) - 1 - back).clamp(min=0)  # [batch, token turns]
        turns, read, states = layout.per_sequence, turn_ids[latest], encoding["last_hidden_state"][turn_mask]
        is_token = turns.mask[read] & (back < counts)[..., None]
        return Encoding(
            **encoding,
            token_states=(turns.pad(token_states)[read] + states[latest][:, :, None]).flatten(1, 2),
            tokens=turns.pad_indices(tokens)[read].masked_fill(~is_token, NO_TOKEN).flatten(1),
        )

    def get_input_embeddings(self) -> nn.Embedding:
        return self.utterance_encoder.tokens

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("DialogBERT's vocabulary is that of the data that it was pretrained on")

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, NgramEmbedding | SpeakerEmbedding):
            init.zeros_(module.weight)

    def _encode_contexts(self, vectors: Tensor, turn_mask: Tensor, speaker_ids: Tensor | None) -> Encoding:
        contexts = Padded(turn_mask)
        windows = vectors.new_zeros(*turn_mask.shape, vectors.shape[-1]).index_put((turn_mask,), vectors)
        states = contexts.pad(self.context_encoder(self.utterance_encoder.rescale(windows), contexts, speaker_ids))
        return Encoding(states, mean_pool(states, contexts), windows, turn_mask)

    def _token_mask(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Returns the mask of real tokens. It refuses input past the limits, since an index error kills a GPU job."""
        turns, tokens = self.config.context_turns, self.config.max_turn_tokens
        if input_ids.ndim != 3 or input_ids.shape[1] > turns or input_ids.shape[2] > tokens:
            raise ValueError(
                f"this model takes input_ids of [batch, up to {turns} turns, up to {tokens} tokens], as its processor "
                f"makes them, and was given {list(input_ids.shape)}"
            )
        return input_ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()


class Embedder(Encoders):
    """Gives vectors for contexts and for replies, whose dot product says how well a reply suits a context."""

    def embed(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, speaker_ids: Tensor | None = None
    ) -> Tensor:
        """Returns [batch, hidden] unit vectors for contexts, which are given as `encode` takes them."""
        return self.context_vectors(self.encode(input_ids, attention_mask, speaker_ids))

    def embed_replies(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, speaker_ids: Tensor | None = None
    ) -> Tensor:
        """Returns [batch, hidden] unit vectors for replies, each of which is given as a context of one turn.

        Who says a reply makes no difference; `speaker_ids` are taken because the processor gives them.
        """
        return self.unit_vectors("reply", self.encode(input_ids, attention_mask).at_latest_turn("turn_vectors"))

    def context_vectors(self, encoding: Encoding) -> Tensor:
        return self.unit_vectors("context", encoding.at_latest_turn("last_hidden_state"))

    def unit_vectors(self, side: Literal["context", "reply"], rows: Tensor) -> Tensor:
        """Projects the states of contexts' latest turns, or replies' turn vectors, into the space that both share."""
        self.require_vectors()
        rows = self.utterance_encoder.rescale(rows) if side == "reply" else rows
        projected = rows + self.get_submodule(f"contrast.{side}")(rows)  # so that shared words count from the start
        return F.normalize(projected.float(), dim=-1, eps=1e-6)  # padding is zero, and its gradient must fit fp16

    def require_vectors(self) -> None:
        if not self.config.contrast_head:
            raise ValueError(NO_VECTORS)

    def _add_heads(self, objectives: Iterable[str]) -> None:
        for name in objectives:
            self.add_module(name, nn.ModuleDict(HEADS[name](self.config)) if self.config.has_head(name) else None)


class DialogBertModel(Embedder):
    """DialogBERT without its decoder. This is the class that `AutoModel` loads."""

    _keys_to_ignore_on_load_unexpected = [rf"^{name}\." for name in ("decoder", "classifier", *HEADS)]  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self._add_heads(["contrast"])
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        return_dict: bool = True,
        speaker_ids: Tensor | None = None,
    ) -> Any:
        encoding = replace(self.encode(input_ids, attention_mask, speaker_ids), token_states=None, tokens=None)
        return encoding if return_dict else encoding.to_tuple()
