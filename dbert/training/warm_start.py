"""`--init`: a run's first weights, from a dbert model or a BERT."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import BertForMaskedLM

from dbert.checkpoint.card import training_data_of
from dbert.checkpoint.lineage import OF_DBERT
from dbert.console.credentials import without_credentials
from dbert.data.mixture import Mixture
from dbert.errors import UserError
from dbert.inference.loading import model_folder, read_config, read_weights, refuse_missing
from dbert.model.bert import weights_from_bert
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.settings import BLOCKS
from dbert.tokenizer.pretrained import read_tokenizer

logger = logging.getLogger(__name__)

_SHAPE = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "layer_norm_eps")


@dataclass(frozen=True)
class Origin:
    """What a run inherits from the model that it starts from."""

    description: str  # for the model card, so never a path
    shape: dict[str, Any]  # fields of the config
    settings: dict[str, Any]  # by flag name

    @classmethod
    def of(cls, description: str, config: Any) -> Self:
        """Only a dbert model has a form. A BERT's layers suit either."""
        shape = {name: getattr(config, name) for name in _SHAPE}
        dimensions = DialogBertConfig(**shape).shape
        chosen = config.chosen_settings if description == OF_DBERT else {"block": "bert", **BLOCKS["bert"]}
        settings = {"size": dimensions.nearest_size, **dimensions._asdict(), **chosen}
        return cls(description, shape, {f"model.{name}": value for name, value in settings.items()})


@dataclass(frozen=True)
class WarmStart:
    origin: Origin
    weights: dict[str, Tensor]
    is_bert: bool
    trained_on: tuple[str, ...] = ()  # the fingerprints of a dbert model's corpora

    @classmethod
    def read(cls, name: str, data: Mixture) -> Self:
        with model_folder(name) as folder:
            kind = read_config(folder)["model_type"]
            if kind not in (DialogBertConfig.model_type, "bert"):
                raise UserError(f"it is a {kind} model, and --init takes a dbert model or a BERT")
            if read_tokenizer(folder, as_it_is=kind != "bert").encodes_like(data.tokenizer):
                is_on_hub = not Path(folder).exists()
                return cls._of_bert(folder, name * is_on_hub) if kind == "bert" else cls._of_dbert(folder, name)
        shown = without_credentials(name)
        raise UserError(
            f"{data.corpora[0].train.folder} was made with another tokenizer than that of --init {shown}; "
            f"prepare the data with --tokenizer {shown}, or start from random weights with --init none"
        )

    @classmethod
    def _of_dbert(cls, folder: str, name: str) -> Self:
        model, missing = read_weights(DialogBert, folder)
        refuse_missing(missing)
        origin = Origin.of(OF_DBERT, model.config)
        return cls(origin, model.state_dict(), is_bert=False, trained_on=tuple(training_data_of(name, model.config)))

    @classmethod
    def _of_bert(cls, folder: str, public_name: str) -> Self:
        model, missing = read_weights(BertForMaskedLM, folder)
        refuse_missing({name for name in missing if not name.startswith("cls.")})
        if model.config.hidden_act != "gelu":
            raise UserError(f"its activation is {model.config.hidden_act}, and DialogBERT's is gelu")
        weights = {name: weight for name, weight in model.state_dict().items() if name not in missing}
        return cls(Origin.of(public_name or "a BERT model", model.config), weights, is_bert=True)

    def describe(self, model: DialogBert) -> None:
        """The model may be on the meta device."""
        offered, taken, left = self._weights_for(model.config), Counter[str](), Counter[str]()
        for name, parameter in model.named_parameters():
            part = "decoder's cross-attention" if "cross_attention" in name else name.partition(".")[0]
            count = offered[name][: len(parameter)].numel() if name in offered else 0
            taken[part] += count
            left[part] += parameter.numel() - count
        for heading, counts in (
            (f"Weights taken from {self.origin.description}", taken),
            ("Weights that are new", left),
        ):
            listed = ", ".join(f"{part.replace('_', ' ')} ({count:,})" for part, count in counts.items() if count)
            logger.info("%s: %s", heading, listed or "none")
        if self.is_bert and model.config.norm_first:
            logger.info(
                "In the improved form, these layers do not compute just what BERT's do; --model.form paper does"
            )

    @torch.no_grad()
    def move_into(self, model: DialogBert) -> None:
        """Token and position embeddings may differ in length. The rows that both have are taken."""
        offered = self._weights_for(model.config)
        for name, parameter in model.named_parameters():
            if name in offered:
                rows = min(len(parameter), len(offered[name]))
                parameter[:rows] = offered[name][:rows]
        self.weights.clear()  # the plan that holds them lasts as long as the run

    def _weights_for(self, config: DialogBertConfig) -> dict[str, Tensor]:
        return weights_from_bert(self.weights, config) if self.is_bert else self.weights
