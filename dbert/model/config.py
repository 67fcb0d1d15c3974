"""The model's shape: what users choose, and what `config.json` holds."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from transformers import PreTrainedConfig

from dbert.errors import UserError, require_positive
from dbert.storage.migrations import MODEL, current_version, migrated

Size = Literal["tiny", "small", "base"]
Form = Literal["improved", "paper"]

_SIZES: dict[Size, dict[str, Any]] = {
    "tiny": {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512},
    "small": {"num_hidden_layers": 6, "hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 1024},
    "base": {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072},
}
_FORMS: dict[Form, dict[str, Any]] = {
    "improved": {"norm_first": True, "turn_pooling": "mean", "context_positions": "from_latest"},
    "paper": {"norm_first": False, "turn_pooling": "cls", "context_positions": "from_first"},
}
_TOKEN_TURNS = 4  # of the improved form
_MOST_CLASSIFIED_TURNS = 8  # 46,233 classes


class DialogBertConfig(PreTrainedConfig):
    model_type = "dialogbert"
    keys_to_ignore_at_inference = ["encoder_last_hidden_state", "turn_vectors", "turn_mask"]  # noqa: RUF012

    format_version: int = current_version(MODEL)
    vocab_size: int = 30522
    max_turn_tokens: int = 30
    context_turns: int = 7
    num_hidden_layers: int = 6  # in each of the two encoders and the decoder
    context_layers: int | None = None  # in the context encoder, if it has another number
    hidden_size: int = 256
    num_attention_heads: int = 2
    intermediate_size: int = 1024
    norm_first: bool = True
    turn_pooling: str = "mean"
    context_positions: str = "from_latest"
    token_turns: int = _TOKEN_TURNS
    copying: bool = True
    tie_word_embeddings: bool = True  # the decoder's to the utterance encoder's; transformers knows it by this name
    mur_head: Form | Literal["retrieval"] | None = None  # the form of the objective that trained it, if one did
    duor_head: Form | Literal["classification"] | None = None
    dropout: float = 0.1
    attention_dropout: float = 0.0
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    pad_token_id: int = 0
    decoder_start_token_id: int = 101
    eos_token_id: int = 102
    is_encoder_decoder: bool = True

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **options: Any) -> Any:
        """Every stored config comes this way."""
        fields = migrated(MODEL, config_dict.get("format_version", cls.format_version), config_dict, "this model")
        return super().from_dict(fields | {"format_version": cls.format_version}, **options)

    def __post_init__(self, **options: Any) -> None:
        if self.attention_dropout is None:  # as a stored config may have it
            self.attention_dropout = self.dropout
        if self.duor_head == "classification" and self.context_turns > _MOST_CLASSIFIED_TURNS:
            raise UserError(
                f"--objectives.duor_task classification has a class for each order of up to {_MOST_CLASSIFIED_TURNS} "
                f"turns, and the data has --context_turns {self.context_turns}; prepare it with fewer, or use ranking"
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
    def chosen_settings(self) -> dict[str, Any]:
        """The `ModelSettings` that the weights depend on, but for the size."""
        return {
            "form": self.form,
            "context_layers": self.context_layers,
            "token_turns": self.token_turns,
            "copying": self.copying,
            "shared_embeddings": self.tie_word_embeddings,
        }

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
        context_layers: The context encoder's depth. By default that of the other two networks.
        token_turns: The decoder also attends to each token of so many of the latest turns. By default 4, and 0 in the
            paper's form.
        copying: The decoder can copy those tokens. By default it can, if there are any.
        shared_embeddings: Encoder and decoder have one table of tokens. By default, not in the paper's form.
        dropout: On embeddings and each residual branch.
        attention_dropout: On attention weights. By default none, and in the paper's form that of --model.dropout.
    """

    size: Size = "small"
    form: Form = "improved"
    context_layers: int | None = None
    token_turns: int | None = None
    copying: bool | None = None
    shared_embeddings: bool | None = None
    dropout: float = 0.1
    attention_dropout: float | None = None

    def __post_init__(self) -> None:
        require_positive(**{"model.context_layers": self.context_layers})
        if (self.token_turns or 0) < 0:
            raise UserError(f"--model.token_turns {self.token_turns} is below 0")
        if self.copying and self.token_turns == 0:
            raise UserError("--model.copying needs tokens to copy; raise --model.token_turns")
        for name in ("dropout", "attention_dropout"):
            if not 0 <= (rate := getattr(self, name) or 0) < 1:
                raise UserError(f"--model.{name} {rate} is not a share from 0 to below 1")

    def resolved(self) -> Self:
        """With the form's choice for each setting that was left open."""
        is_improved = self.form == "improved"
        token_turns = (_TOKEN_TURNS if is_improved else 0) if self.token_turns is None else self.token_turns
        choices: dict[str, Any] = {
            "token_turns": token_turns,
            "copying": token_turns > 0,
            "shared_embeddings": is_improved,
            "attention_dropout": 0.0 if is_improved else self.dropout,
        }
        return replace(self, **{name: choice for name, choice in choices.items() if getattr(self, name) is None})

    def config(self, **set_by_run: Any) -> DialogBertConfig:
        chosen = asdict(self.resolved())
        chosen["tie_word_embeddings"] = chosen.pop("shared_embeddings")
        return DialogBertConfig(**_SIZES[chosen.pop("size")] | _FORMS[chosen.pop("form")] | chosen | set_by_run)
