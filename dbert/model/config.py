"""Defines the model's shape, as `config.json` holds it, and migrates earlier versions of that file."""

from typing import Any, ClassVar, Literal

from transformers import PreTrainedConfig

from dbert.messages.speech import role_numbers
from dbert.model.settings import TOKEN_TURNS, Form
from dbert.portable.saving import SavedWithCode
from dbert.versioning import Fields, Migrations, current_version, migrate

Backbone = Literal["bert", "gpt2"]


def _from_version_1(config: Fields) -> Fields:
    """Migrates version 1, which had no token attention, no tied embeddings, and one rate of dropout."""
    absent = {"context_layers": None, "token_turns": 0, "copying": False, "tie_word_embeddings": False}
    return absent | config | {"attention_dropout": config["dropout"]}


def _from_version_2(config: Fields) -> Fields:
    """Migrates version 2, whose layers were always BERT's."""
    return config | {"activation": "gelu", "qk_norm": False, "rotary": False, "ngram_rows": 0}


def _from_version_3(config: Fields) -> Fields:
    return config | {"biases": True}


MODEL_MIGRATIONS: Migrations = [_from_version_1, _from_version_2, _from_version_3]


class DialogBertConfig(SavedWithCode, PreTrainedConfig):
    model_type = "dialogbert"
    auto_classes: ClassVar = {
        "AutoConfig": "DialogBertConfig",
        "AutoModel": "DialogBertModel",
        "AutoModelForSeq2SeqLM": "DialogBert",
        "AutoModelForSequenceClassification": "DialogBertForSequenceClassification",
    }
    keys_to_ignore_at_inference = ["encoder_last_hidden_state", "turn_vectors", "turn_mask"]  # noqa: RUF012

    format_version: int = current_version(MODEL_MIGRATIONS)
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
    # The pretrained layers, if any, that read the tokens in both the utterance encoder and the decoder. The other parts
    # are then grafts, which start out adding nothing.
    backbone: Backbone | None = None
    speakers: bool = False
    roles: list[str] | None = None  # that the table of speakers has rows for
    mur_head: Form | Literal["retrieval"] | None = None  # the form of the objective that trained it, if one did
    duor_head: Form | Literal["classification"] | None = None
    contrast_head: Form | None = None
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
        """Migrates a stored config to the current version. transformers loads every config through this method."""
        version = config_dict.get("format_version", cls.format_version)
        fields = migrate(MODEL_MIGRATIONS, version, config_dict, "this model")
        return super().from_dict(fields | {"format_version": cls.format_version}, **options)

    def __post_init__(self, **options: Any) -> None:
        if self.attention_dropout is None:  # as a stored config may have it
            self.attention_dropout = self.dropout
        super().__post_init__(**options)

    @property
    def longest_reply(self) -> int:
        """Returns the most tokens that a reply may have, without `[CLS]` and `[SEP]`."""
        return self.max_turn_tokens - 2

    @property
    def form(self) -> Form:
        return "improved" if self.norm_first else "paper"

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def context_depth(self) -> int:
        return self.context_layers or self.num_hidden_layers

    @property
    def role_names(self) -> list[str]:
        return self.roles or []

    @property
    def role_numbers(self) -> dict[int, int]:
        return role_numbers(self.role_names)

    @property
    def can_order_turns(self) -> bool:
        """Says whether the model has DORN, the one head that scores each turn's place."""
        return self.duor_head in ("improved", "paper")

    def has_head(self, objective: str) -> bool:
        return bool(getattr(self, f"{objective}_head", None))
