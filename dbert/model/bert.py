"""A BERT's weights, under the names that they have in DialogBERT.

As in the paper, they start the utterance encoder and the decoder. BERT has nothing like the context encoder or the
decoder's attention to it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from dbert.model.config import DialogBertConfig

_PARTS = ("weight", "bias")
_LINEARS = {
    "self_attention.output": "attention.output.dense",
    "feed_forward.widen": "intermediate.dense",
    "feed_forward.narrow": "output.dense",
}
_HEAD = {
    "decoder.head.0.weight": "cls.predictions.transform.dense.weight",
    "decoder.head.0.bias": "cls.predictions.transform.dense.bias",
    "decoder.head.2.weight": "cls.predictions.transform.LayerNorm.weight",
    "decoder.head.2.bias": "cls.predictions.transform.LayerNorm.bias",
    "decoder.vocabulary_bias": "cls.predictions.bias",
}


def weights_from_bert(bert: Mapping[str, Tensor], config: DialogBertConfig) -> dict[str, Tensor]:
    """`bert` has the names of `BertForMaskedLM`, and may lack its head."""
    stack = _transformer(bert, config)
    weights = {ours: bert[theirs] for ours, theirs in _HEAD.items() if theirs in bert}
    for network in ("utterance_encoder", "decoder"):
        weights[f"{network}.tokens.weight"] = bert["bert.embeddings.word_embeddings.weight"]
        weights |= {f"{network}.transformer.{name}": weight for name, weight in stack.items()}
    return weights


def _transformer(bert: Mapping[str, Tensor], config: DialogBertConfig) -> dict[str, Tensor]:
    first_segment = bert["bert.embeddings.token_type_embeddings.weight"][0]  # BERT adds it at every position
    weights = {"positions.weight": bert["bert.embeddings.position_embeddings.weight"] + first_segment}
    their_norms, branch_norms = ["bert.embeddings.LayerNorm"], []
    for index in range(config.num_hidden_layers):
        ours, theirs = f"layers.{index}", f"bert.encoder.layer.{index}"
        their_norms += [f"{theirs}.attention.output.LayerNorm", f"{theirs}.output.LayerNorm"]
        branch_norms += [f"{ours}.self_attention.norm", f"{ours}.feed_forward.norm"]
        for part in _PARTS:
            three = [bert[f"{theirs}.attention.self.{name}.{part}"] for name in ("query", "key", "value")]
            weights[f"{ours}.self_attention.query_key_value.{part}"] = torch.cat(three)
            weights |= {f"{ours}.{name}.{part}": bert[f"{theirs}.{source}.{part}"] for name, source in _LINEARS.items()}
    # In either form, a branch then reads from the same LayerNorm as it did in BERT.
    our_norms = [*branch_norms, "output_norm"] if config.norm_first else ["input_norm", *branch_norms]
    for ours, theirs in zip(our_norms, their_norms, strict=True):
        weights |= {f"{ours}.{part}": bert[f"{theirs}.{part}"] for part in _PARTS}
    return weights
