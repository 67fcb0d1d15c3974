"""Lists the families of pretrained models that `--init` takes, and maps each one's weights onto DialogBERT's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM

from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import architecture_settings
from dbert.model.dialogbert import DialogBert
from dbert.model.settings import BLOCKS, DBERT_ORIGIN, Form

_PARTS = ("weight", "bias")
_BERT_LINEARS = {
    "self_attention.output": "attention.output.dense",
    "feed_forward.widen": "intermediate.dense",
    "feed_forward.narrow": "output.dense",
}
_BERT_HEAD = {
    "decoder.head.0.weight": "cls.predictions.transform.dense.weight",
    "decoder.head.0.bias": "cls.predictions.transform.dense.bias",
    "decoder.head.2.weight": "cls.predictions.transform.LayerNorm.weight",
    "decoder.head.2.bias": "cls.predictions.transform.LayerNorm.bias",
    "decoder.vocabulary_bias": "cls.predictions.bias",
}


@dataclass(frozen=True)
class Converter:
    """Says how one family of models starts a run."""

    description: str  # runs store it as their origin
    source_class: Any  # the `PreTrainedModel` that loads it
    settings: Callable[[Any], dict[str, Any]]  # the `ModelSettings`, beside the shape, that the source's config fixes
    weights: Callable[[Mapping[str, Tensor], DialogBertConfig], Mapping[str, Tensor]]  # under DialogBERT's names
    optional_weights: tuple[str, ...] = ()  # the prefixes of those that a source may lack
    exact_form: Form | None = None  # if the layers compute just what the source's do in one form alone


def _settings_from_bert(config: BertConfig) -> dict[str, Any]:
    if config.hidden_act != "gelu":
        raise UserError(f"its activation is {config.hidden_act}, and DialogBERT's is gelu")
    return {"block": "bert", **BLOCKS["bert"]}


def _weights_from_bert(bert: Mapping[str, Tensor], config: DialogBertConfig) -> dict[str, Tensor]:
    """Starts the utterance encoder and the decoder, as in the paper. BERT has nothing for the context or its use."""
    stack = _stack_from_bert(bert, config)
    weights = {ours: bert[theirs] for ours, theirs in _BERT_HEAD.items() if theirs in bert}
    for network in ("utterance_encoder", "decoder"):
        weights[f"{network}.tokens.weight"] = bert["bert.embeddings.word_embeddings.weight"]
        weights |= {f"{network}.transformer.{name}": weight for name, weight in stack.items()}
    return weights


def _stack_from_bert(bert: Mapping[str, Tensor], config: DialogBertConfig) -> dict[str, Tensor]:
    first_segment = bert["bert.embeddings.token_type_embeddings.weight"][0]  # BERT adds it at every position
    weights = {"positions.weight": bert["bert.embeddings.position_embeddings.weight"] + first_segment}
    their_norms, sublayer_norms = ["bert.embeddings.LayerNorm"], []
    for index in range(config.num_hidden_layers):
        ours, theirs = f"layers.{index}", f"bert.encoder.layer.{index}"
        their_norms += [f"{theirs}.attention.output.LayerNorm", f"{theirs}.output.LayerNorm"]
        sublayer_norms += [f"{ours}.self_attention.norm", f"{ours}.feed_forward.norm"]
        for part in _PARTS:
            three = [bert[f"{theirs}.attention.self.{name}.{part}"] for name in ("query", "key", "value")]
            weights[f"{ours}.self_attention.query_key_value.{part}"] = torch.cat(three)
            weights |= {
                f"{ours}.{name}.{part}": bert[f"{theirs}.{source}.{part}"] for name, source in _BERT_LINEARS.items()
            }
    # In either form, a sublayer then reads from the same LayerNorm as it did in BERT.
    our_norms = [*sublayer_norms, "output_norm"] if config.norm_first else ["input_norm", *sublayer_norms]
    for ours, theirs in zip(our_norms, their_norms, strict=True):
        weights |= {f"{ours}.{part}": bert[f"{theirs}.{part}"] for part in _PARTS}
    return weights


DBERT = Converter(DBERT_ORIGIN, DialogBert, architecture_settings, lambda weights, _: weights)
BERT = Converter("a BERT model", BertForMaskedLM, _settings_from_bert, _weights_from_bert, ("cls.",), "paper")
CONVERTERS = {DialogBertConfig.model_type: DBERT, BertConfig.model_type: BERT}  # by `model_type`


def converter_of(origin: str | None) -> Converter:
    """Returns the converter that began a stored run. A BERT from the hub is recorded by its name there."""
    return next((converter for converter in CONVERTERS.values() if converter.description == origin), BERT)
