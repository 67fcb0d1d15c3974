"""The model's shape: what users choose, and what `config.json` holds."""

from dataclasses import dataclass
from typing import Any, Literal

from transformers import PreTrainedConfig

from dbert.errors import UserError

Size = Literal["tiny", "small", "base"]
Form = Literal["improved", "paper"]

FORMAT_VERSION = 1

_SIZES: dict[Size, dict[str, Any]] = {
    "tiny": {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512},
    "small": {"num_hidden_layers": 6, "hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 1024},
    "base": {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072},
}
_FORMS: dict[Form, dict[str, Any]] = {
    "improved": {"norm_first": True, "turn_pooling": "mean", "context_positions": "from_latest"},
    "paper": {"norm_first": False, "turn_pooling": "cls", "context_positions": "from_first"},
}


class DialogBertConfig(PreTrainedConfig):
    model_type = "dialogbert"
    keys_to_ignore_at_inference = ["encoder_last_hidden_state", "turn_vectors", "turn_mask"]  # noqa: RUF012

    format_version: int = FORMAT_VERSION
    vocab_size: int = 30522
    max_turn_tokens: int = 30
    context_turns: int = 7
    num_hidden_layers: int = 6  # in each of the two encoders and the decoder
    hidden_size: int = 256
    num_attention_heads: int = 2
    intermediate_size: int = 1024
    norm_first: bool = True
    turn_pooling: str = "mean"
    context_positions: str = "from_latest"
    mur_head: Form | None = None  # the form of the objective that trained it, if one did
    duor_head: Form | None = None
    dropout: float = 0.1
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    pad_token_id: int = 0
    decoder_start_token_id: int = 101
    eos_token_id: int = 102
    is_encoder_decoder: bool = True

    def __post_init__(self, **options: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise UserError(
                f"this model has format version {self.format_version}, and this dbert reads up to {FORMAT_VERSION}: "
                "upgrade dbert"
            )
        super().__post_init__(**options)

    @property
    def longest_reply(self) -> int:
        """In tokens, without `[CLS]` and `[SEP]`."""
        return self.max_turn_tokens - 2

    @property
    def form(self) -> Form:
        return "improved" if self.norm_first else "paper"

    @property
    def nearest_size(self) -> Size:
        return min(_SIZES, key=lambda size: abs(_SIZES[size]["hidden_size"] - self.hidden_size))

    @property
    def shape_in_words(self) -> str:
        """A BERT that a run starts from may have none of the named sizes."""
        if all(getattr(self, name) == value for name, value in _SIZES[self.nearest_size].items()):
            return self.nearest_size
        return f"{self.num_hidden_layers} layers of width {self.hidden_size}"


@dataclass(frozen=True)
class ModelSettings:
    """The model.

    Args:
        size: tiny (2 layers, width 128), small (6, 256) or base (12, 768).
        form: The paper's layers (post-LayerNorm, a turn's vector from [CLS], positions from the first turn), or the
            improved ones (pre-LayerNorm, the mean of a turn's tokens, positions back from the latest turn).
        dropout: On embeddings, attention weights and each residual branch.
    """

    size: Size = "small"
    form: Form = "improved"
    dropout: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= self.dropout < 1:
            raise UserError(f"--model.dropout {self.dropout} is not a share from 0 to below 1")

    def config(self, **set_by_run: Any) -> DialogBertConfig:
        return DialogBertConfig(**_SIZES[self.size] | _FORMS[self.form] | set_by_run, dropout=self.dropout)
