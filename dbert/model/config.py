"""The model's shape, as `config.json` holds it."""

from dataclasses import asdict
from typing import Any, ClassVar, Literal, Self

from transformers import PreTrainedConfig

from dbert.errors import UserError
from dbert.model.settings import BLOCKS, SIZES, TOKEN_TURNS, Form, ModelSettings, Shape
from dbert.portable.saving import SavedWithCode
from dbert.storage.migrations import MODEL, current_version, migrated

_FORMS: dict[Form, dict[str, Any]] = {
    "improved": {"norm_first": True, "turn_pooling": "mean", "context_positions": "from_latest"},
    "paper": {"norm_first": False, "turn_pooling": "cls", "context_positions": "from_first"},
}
_PRESETS = ("size", "form", "block")  # settings that stand for several fields
_FIELD_OF = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "shared_embeddings": "tie_word_embeddings",
}
_MOST_CLASSIFIED_TURNS = 8  # 46,233 classes


class DialogBertConfig(SavedWithCode, PreTrainedConfig):
    model_type = "dialogbert"
    auto_classes: ClassVar = {
        "AutoConfig": "DialogBertConfig",
        "AutoModel": "DialogBertModel",
        "AutoModelForSeq2SeqLM": "DialogBert",
        "AutoModelForSequenceClassification": "DialogBertForSequenceClassification",
    }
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
    token_turns: int = TOKEN_TURNS
    copying: bool = True
    tie_word_embeddings: bool = True  # the decoder's to the utterance encoder's; transformers knows it by this name
    activation: str = "gelu"
    qk_norm: bool = False
    rotary: bool = False
    ngram_rows: int = 0
    biases: bool = True  # of the layers' linear maps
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
    def of(cls, settings: ModelSettings, **set_by_run: Any) -> Self:
        settings = settings.resolved()
        settings.check_heads()
        chosen = {name: value for name, value in asdict(settings).items() if value is not None}
        fields = {_FIELD_OF.get(name, name): value for name, value in chosen.items() if name not in _PRESETS}
        fields["intermediate_size"] = 4 * settings.shape.width
        return cls(**fields | _FORMS[settings.form] | set_by_run)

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
        """The `ModelSettings` that the weights depend on, but for the shape."""
        layers = {name: getattr(self, name) for name in BLOCKS["bert"]}
        return {
            **layers,
            "block": "modern" if layers != BLOCKS["bert"] and self.context_layers else "bert",
            "form": self.form,
            "context_layers": self.context_layers,
            "token_turns": self.token_turns,
            "copying": self.copying,
            "shared_embeddings": self.tie_word_embeddings,
        }

    @property
    def shape(self) -> Shape:
        return Shape(self.num_hidden_layers, self.hidden_size, self.num_attention_heads)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def shape_in_words(self) -> str:
        if self.shape == SIZES[self.shape.nearest_size]:
            return self.shape.nearest_size
        return f"{self.num_hidden_layers} layers of width {self.hidden_size}"
