"""The two encoders as transformers knows them: padded turns in, vectors out."""

from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from dbert.model.config import DialogBertConfig
from dbert.model.layers import Memory
from dbert.model.layout import Padded, mean_of_each
from dbert.model.networks import ContextEncoder, UtteranceEncoder


@dataclass
class Encoding(ModelOutput):
    last_hidden_state: Tensor | None = None  # [batch, turns, hidden]: each turn, seen in its context
    pooler_output: Tensor | None = None  # [batch, hidden]: their mean, a vector for the whole context
    turn_vectors: Tensor | None = None  # [batch, turns, hidden]: each turn by itself
    turn_mask: Tensor | None = None  # [batch, turns] bool: false on padding, where both kinds of vector are zero

    @property
    def memory(self) -> Memory:
        return Memory(self["last_hidden_state"], Padded(self["turn_mask"]))


class Encoders(PreTrainedModel):
    config_class = DialogBertConfig
    config: DialogBertConfig
    supports_gradient_checkpointing = True

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.utterance_encoder = UtteranceEncoder(config)
        self.context_encoder = ContextEncoder(config)

    def encode(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Encoding:
        """The vectors of each turn and each context.

        Args:
            input_ids: [batch, turns, tokens], oldest turn first. Each turn is `[CLS] ... [SEP]`, padded on the right.
            attention_mask: The same shape, 0 on padding; by default, on `[PAD]`. A turn of padding alone is no turn.
        """
        self._check_limits(input_ids)
        token_mask = input_ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()
        is_turn = token_mask.any(-1)
        return self.encode_vectors(self.utterance_encoder(input_ids[is_turn], Padded(token_mask[is_turn])), is_turn)

    def encode_vectors(self, vectors: Tensor, turn_mask: Tensor) -> Encoding:
        """The second half of `encode`. There is a vector for each place where the [batch, turns] mask is true."""
        contexts = Padded(turn_mask)
        windows = vectors.new_zeros(*turn_mask.shape, vectors.shape[-1]).index_put((turn_mask,), vectors)
        states = contexts.pad(self.context_encoder(windows, contexts))
        return Encoding(states, mean_of_each(states, contexts), windows, turn_mask)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.utterance_encoder.tokens

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("DialogBERT's vocabulary is that of the data that it was pretrained on")

    def _check_limits(self, input_ids: Tensor) -> None:
        """Past them lies an index error in a table of positions, which on a GPU ends the process."""
        turns, tokens = self.config.context_turns, self.config.max_turn_tokens
        if input_ids.ndim != 3 or input_ids.shape[1] > turns or input_ids.shape[2] > tokens:
            raise ValueError(
                f"this model takes input_ids of [batch, up to {turns} turns, up to {tokens} tokens], as its processor "
                f"makes them, and was given {list(input_ids.shape)}"
            )


class DialogBertModel(Encoders):
    """What `AutoModel` loads: DialogBERT without its decoder."""

    _keys_to_ignore_on_load_unexpected = [r"^(decoder|mur|duor)\."]  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, return_dict: bool = True) -> Any:
        encoding = self.encode(input_ids, attention_mask)
        return encoding if return_dict else encoding.to_tuple()
