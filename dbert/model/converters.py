"""Lists the families of pretrained models that dbert starts from, and maps each one's weights onto DialogBERT's.

A source starts both the utterance encoder and the decoder, as in the paper.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dbert.errors import UserError
from dbert.model.config import Backbone

Weights = Mapping[str, Tensor]

_PARTS = ("weight", "bias")
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}


@dataclass(frozen=True)
class Converter:
    """Says how one family of models starts a DialogBERT. Both functions take the source's config."""

    name: str
    source_class: str  # in transformers; named, so that only the family in use is imported
    backbone: Backbone
    fields: Callable[[Any], dict[str, Any]]  # of DialogBERT's config, for what the family names in its own way
    weights: Callable[[Weights, Any], dict[str, Tensor]]  # under DialogBERT's names
    optional_weights: tuple[str, ...] = ()  # the prefixes of the head, which a bare encoder lacks


class _EncoderNames(NamedTuple):
    """Holds what a family with BERT's architecture calls its modules."""

    embeddings: str
    layers: str
    query_key_value: tuple[str, str, str]
    others: tuple[str, ...]  # in the order of `_SUBLAYER_MODULES`
    head: tuple[str, str, str]  # its hidden layer, its LayerNorm, and the owner of the output bias
    counts_from_padding: bool = False  # RoBERTa's first position comes after the id of its padding token

    def convert(self, theirs: Weights, config: Any) -> dict[str, Tensor]:
        first = config.pad_token_id + 1 if self.counts_from_padding else 0
        positions = theirs[f"{self.embeddings}.position_embeddings.weight"][first:]
        if (segments := theirs.get(f"{self.embeddings}.token_type_embeddings.weight")) is not None:
            positions = positions + segments[0]  # it is added at every position
        stack = {"positions.weight": positions} | _modules(theirs, {"input_norm": f"{self.embeddings}.LayerNorm"})
        for index in range(config.num_hidden_layers):
            ours, layer = f"layers.{index}", f"{self.layers}.{index}"
            pairs = zip(_SUBLAYER_MODULES, self.others, strict=True)
            stack |= _modules(theirs, {f"{ours}.{name}": f"{layer}.{source}" for name, source in pairs})
            for part in _PARTS:
                three = [theirs[f"{layer}.{name}.{part}"] for name in self.query_key_value]
                stack[f"{ours}.self_attention.query_key_value.{part}"] = torch.cat(three)
        weights = _in_both_networks(theirs[f"{self.embeddings}.word_embeddings.weight"], stack)
        hidden, norm, output = self.head
        if f"{hidden}.weight" in theirs:
            weights |= _modules(theirs, {"decoder.head.0": hidden, "decoder.head.2": norm})
            weights["decoder.vocabulary_bias"] = theirs[f"{output}.bias"]
        return weights


_SUBLAYER_MODULES = (
    *("self_attention.output", "self_attention.norm"),
    *("feed_forward.widen", "feed_forward.narrow", "feed_forward.norm"),
)
_BERT = _EncoderNames(
    "bert.embeddings",
    "bert.encoder.layer",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    ("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"),
)
_ROBERTA = _BERT._replace(
    embeddings="roberta.embeddings",
    layers="roberta.encoder.layer",
    head=("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    counts_from_padding=True,
)
_DISTILBERT = _EncoderNames(
    "distilbert.embeddings",
    "distilbert.transformer.layer",
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    ("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
)
_GPT2_MODULES = {
    "self_attention.query_key_value": "attn.c_attn",
    **dict(zip(_SUBLAYER_MODULES, ("attn.c_proj", "ln_1", "mlp.c_fc", "mlp.c_proj", "ln_2"), strict=True)),
}


def _from_gpt2(theirs: Weights, config: Any) -> dict[str, Tensor]:
    """Converts GPT-2, whose last LayerNorm makes a few features a hundred times as large as the rest.

    Those would swamp the grafts. So the decoder has those gains in its head, and the encoder's `rescale` undoes them.
    """
    modules = {
        f"layers.{index}.{name}": f"transformer.h.{index}.{source}"
        for index in range(config.num_hidden_layers)
        for name, source in _GPT2_MODULES.items()
    }
    stack = {name: weight.t() for name, weight in _modules(theirs, modules).items()}  # its matrices are [in, out]
    stack["positions.weight"] = theirs["transformer.wpe.weight"]
    tokens, gains, biases = (theirs[f"transformer.{name}"] for name in ("wte.weight", "ln_f.weight", "ln_f.bias"))
    return _in_both_networks(tokens, stack) | {
        "utterance_encoder.transformer.output_norm.weight": gains,
        "utterance_encoder.transformer.output_norm.bias": biases,
        "utterance_encoder.rescale.weight": 1 / gains.abs().clamp(min=1),
        "decoder.head.0.weight": gains * (1 + config.layer_norm_epsilon) ** 0.5,  # for normalising twice
        "decoder.head.0.bias": biases,
        "decoder.vocabulary_bias": tokens.new_zeros(len(tokens)),
    }


def _modules(theirs: Weights, names: Mapping[str, str]) -> dict[str, Tensor]:
    return {f"{ours}.{part}": theirs[f"{source}.{part}"] for ours, source in names.items() for part in _PARTS}


def _in_both_networks(tokens: Tensor, stack: Weights) -> dict[str, Tensor]:
    one = {"tokens.weight": tokens} | {f"transformer.{name}": weight for name, weight in stack.items()}
    return {f"{network}.{name}": weight for network in ("utterance_encoder", "decoder") for name, weight in one.items()}


def _fields(intermediate_size: int, layer_norm_eps: float, activation: str) -> dict[str, Any]:
    if activation not in _ACTIVATIONS:
        raise UserError(f"its activation is {activation}, and dbert takes {', '.join(_ACTIVATIONS)}")
    activation = _ACTIVATIONS[activation]
    return {"intermediate_size": intermediate_size, "layer_norm_eps": layer_norm_eps, "activation": activation}


def _bert_fields(config: Any) -> dict[str, Any]:
    _require_defaults(config, is_decoder=False, position_embedding_type="absolute")
    return _fields(config.intermediate_size, config.layer_norm_eps, config.hidden_act)


def _distilbert_fields(config: Any) -> dict[str, Any]:
    return _fields(config.hidden_dim, 1e-12, config.activation)


def _gpt2_fields(config: Any) -> dict[str, Any]:
    _require_defaults(config, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, tie_word_embeddings=True)
    return _fields(config.n_inner or 4 * config.n_embd, config.layer_norm_epsilon, config.activation_function)


def _require_defaults(config: Any, **usual: Any) -> None:
    for name, value in usual.items():
        if getattr(config, name, value) != value:
            raise UserError(f"its {name} is {getattr(config, name)}, and dbert's layers need {value}")


CONVERTERS = {  # by `model_type`
    "bert": Converter("BERT", "BertForMaskedLM", "bert", _bert_fields, _BERT.convert, ("cls.",)),
    "roberta": Converter("RoBERTa", "RobertaForMaskedLM", "bert", _bert_fields, _ROBERTA.convert, ("lm_head.",)),
    "xlm-roberta": Converter("XLM-R", "XLMRobertaForMaskedLM", "bert", _bert_fields, _ROBERTA.convert, ("lm_head.",)),
    "distilbert": Converter(
        "DistilBERT", "DistilBertForMaskedLM", "bert", _distilbert_fields, _DISTILBERT.convert, ("vocab_",)
    ),
    "gpt2": Converter("GPT-2", "GPT2LMHeadModel", "gpt2", _gpt2_fields, _from_gpt2),
}
