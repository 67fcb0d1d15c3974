"""Translates between the `--model.*` flags and the config that a model stores."""

from dataclasses import asdict
from typing import Any

from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.settings import BLOCKS, NGRAM_ROWS, SIZES, Form, ModelSettings, Shape
from dbert.tokenizer.tokenizer import Tokenizer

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


def config_for(settings: ModelSettings, **overrides: Any) -> DialogBertConfig:
    """Returns the config that the settings describe. `overrides` are fields that the data or `--init` decides."""
    settings = settings.resolved()
    settings.check_heads()
    chosen = {name: value for name, value in asdict(settings).items() if value is not None}
    fields = {_FIELD_OF.get(name, name): value for name, value in chosen.items() if name not in _PRESETS}
    fields.setdefault("ngram_rows", NGRAM_ROWS)
    fields["intermediate_size"] = 4 * settings.shape.width
    config = DialogBertConfig(**fields | _FORMS[settings.form] | overrides)
    if config.duor_head == "classification" and config.context_turns > _MOST_CLASSIFIED_TURNS:
        raise UserError(
            f"--objectives.duor_task classification has a class for each order of up to {_MOST_CLASSIFIED_TURNS} "
            f"turns, and the data has --context_turns {config.context_turns}; prepare it with fewer, or use ranking"
        )
    return config


def vocabulary_fields(tokenizer: Tokenizer) -> dict[str, Any]:
    """Returns the fields of the config that the tokenizer decides."""
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "decoder_start_token_id": tokenizer.cls_id,
        "eos_token_id": tokenizer.sep_id,
    }
    return {"vocab_size": tokenizer.vocab_size, **ids}


def architecture_settings(config: DialogBertConfig) -> dict[str, Any]:
    """Returns the `ModelSettings`, other than the shape, that a model's weights depend on."""
    layers = {name: getattr(config, name) for name in BLOCKS["bert"]}
    return {
        **layers,
        "block": "modern" if layers != BLOCKS["bert"] and config.context_layers else "bert",
        "form": config.form,
        "context_layers": config.context_layers,
        "token_turns": config.token_turns,
        "copying": config.copying,
        "shared_embeddings": config.tie_word_embeddings,
    }


def shape_of(config: Any) -> Shape:
    """Returns the shape of any config that names its sizes as BERT's does."""
    return Shape(config.num_hidden_layers, config.hidden_size, config.num_attention_heads)


def describe_shape(config: DialogBertConfig) -> str:
    """Returns the name of the model's size or, if it has none, its depth and width."""
    shape = shape_of(config)
    return shape.nearest_size if shape == SIZES[shape.nearest_size] else f"{shape.layers} layers of width {shape.width}"
