"""Reads a model to start from: one of dbert's own, or of a family in `model/converters.py`."""

import hashlib
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor
from transformers.utils import cached_file

from dbert.checkpoint.card import training_data_of
from dbert.errors import UserError
from dbert.inference.loading import model_folder, read_config, read_weights, refuse_missing, tokenizer_of
from dbert.messages.speech import key_for_model
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import architecture_settings, shape_of
from dbert.model.converters import CONVERTERS, Converter, Weights
from dbert.model.dialogbert import DialogBert
from dbert.model.dialogbert_model import Encoders
from dbert.model.grafts import silence_grafts
from dbert.model.settings import BLOCKS, DBERT_ORIGIN, Form
from dbert.tokenizer.pretrained import read_tokenizer
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_POOLING_FOLDER = "1_Pooling"  # of a sentence-transformers model
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls", "mean": "mean", "cls": "cls"}
_OWN_FIELDS = ("intermediate_size", "layer_norm_eps", "turn_pooling", "backbone")
_BY_TOKEN = ("tokens.weight", "vocabulary_bias")


@dataclass(frozen=True)
class Pretrained:
    description: str  # for the model card, so never a path
    config: Any  # the source's own
    weights: dict[str, Tensor]  # under the source's own names
    tokenizer: Tokenizer
    converter: Converter | None = None  # a dbert model needs none
    pooling: str = "mean"
    trained_on: list[str] = field(default_factory=list)  # the fingerprints of a dbert model's corpora

    @classmethod
    def read(cls, name: str, kind: type[Encoders] = DialogBert) -> Self:
        """Loads a model by path, URL or hub name. Of a dbert model, it loads the weights that `kind` has."""
        with model_folder(name, _POOLING_FOLDER) as folder:
            if (family := read_config(folder)["model_type"]) == DialogBertConfig.model_type:
                config, weights = _read_all_but((), kind, folder)
                tokenizer = tokenizer_of(folder, config)
                return cls(DBERT_ORIGIN, config, weights, tokenizer, trained_on=training_data_of(name, config))
            if not (converter := CONVERTERS.get(family)):
                known = ", ".join(each.name for each in CONVERTERS.values())
                raise UserError(f"it is a {family} model, and dbert starts from {known}, or a model of its own")
            source_class = getattr(transformers, converter.source_class)
            config, weights = _read_all_but(converter.optional_weights, source_class, folder)
            converter.fields(config)  # here, so that a refusal names the model
            description = f"a {converter.name} model" if Path(folder).exists() else name
            return cls(description, config, weights, read_tokenizer(folder), converter, _pooling_of(folder))

    @property
    def settings(self) -> dict[str, Any]:
        """Returns the `ModelSettings` that its weights depend on."""
        shape = shape_of(self.config)
        if self.converter:
            own = {"block": "bert", **BLOCKS["bert"], "activation": self.converter.fields(self.config)["activation"]}
            del own["ngram_rows"]  # the table starts at zero, so any model can have one
        else:
            own = architecture_settings(self.config)
        return {"size": shape.nearest_size, **shape._asdict(), **own}

    def fields(self, form: Form) -> dict[str, Any]:
        """Returns the config's fields that it decides and no flag does. The paper's form starts as in the paper."""
        if not self.converter:
            return {name: getattr(self.config, name) for name in _OWN_FIELDS}
        if form == "paper" and self.converter.backbone != "bert":
            raise UserError(f"--model.form paper has BERT's layers, which {self.description} has not; drop the form")
        grafting = {"backbone": self.converter.backbone, "turn_pooling": self.pooling} if form == "improved" else {}
        return self.converter.fields(self.config) | grafting

    def roles_with(self, others: list[str]) -> list[str]:
        """Returns its roles, which keep their rows in the table of speakers, and then the new ones of `others`.

        A role is not new if one of its own stands in for it, as assistant does for agent.
        """
        own = [] if self.converter else self.config.role_names
        stand_ins = {role for role in others if (key := key_for_model(role, own)) in own and key not in others}
        return list(dict.fromkeys([*own, *(role for role in others if role not in stand_ins)]))

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for _, weight in sorted(self.weights.items()):
            digest.update(weight.contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def converted(self) -> Weights:
        """Returns the weights under DialogBERT's names."""
        return self.converter.weights(self.weights, self.config) if self.converter else self.weights

    @torch.no_grad()
    def copy_into(self, model: Encoders) -> None:
        """Copies the weights. Of tables that differ in length, it copies the rows that both have."""
        offered = self.converted()
        if model.config.backbone:
            silence_grafts(model)
        for name, parameter in model.named_parameters():
            if name in offered:
                rows = min(len(parameter), len(offered[name]))
                parameter[:rows] = offered[name][:rows]
                if name.endswith(_BY_TOKEN):  # beside GPT-2's logits, a small random row's would be the largest by far
                    parameter[rows:] = offered[name].mean(0)


def _read_all_but(optional: tuple[str, ...], kind: Any, folder: str) -> tuple[Any, dict[str, Tensor]]:
    """Returns a model's config and the weights that it has. It may lack only those with an `optional` prefix."""
    model, missing = read_weights(kind, folder)
    refuse_missing({key for key in missing if not key.startswith(optional)})
    return model.config, {key: weight for key, weight in model.state_dict().items() if key not in missing}


def _pooling_of(folder: str) -> str:
    """Returns how a sentence-transformers model pools its tokens. Any other model gets their mean."""
    file = cached_file(folder, "config.json", subfolder=_POOLING_FOLDER, _raise_exceptions_for_missing_entries=False)
    stored = json.loads(Path(file).read_bytes()) if file else {"pooling_mode": "mean"}
    modes = [str(stored["pooling_mode"])] if "pooling_mode" in stored else []
    modes = modes or [name for name, is_on in stored.items() if name.startswith("pooling_mode") and is_on]
    if len(modes) == 1 and modes[0] in _POOLINGS:
        return _POOLINGS[modes[0]]
    logger.warning("dbert cannot pool a turn's tokens by %s, and takes their mean", " and ".join(modes))
    return "mean"
