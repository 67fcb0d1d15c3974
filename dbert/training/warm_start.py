"""Loads a run's first weights from `--init`, a model of a family in `model/converters.py`."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from dbert.checkpoint.card import training_data_of
from dbert.console.credentials import without_credentials
from dbert.data.mixture import Mixture
from dbert.errors import UserError
from dbert.flags import Values
from dbert.inference.loading import model_folder, read_config, read_weights, refuse_missing
from dbert.model.configuring import shape_of
from dbert.model.converters import BERT, CONVERTERS, DBERT, Converter
from dbert.model.dialogbert import DialogBert
from dbert.tokenizer.pretrained import read_tokenizer

logger = logging.getLogger(__name__)

_SHAPE = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "layer_norm_eps")


@dataclass(frozen=True)
class Origin:
    """Holds what a run inherits from the model that it starts from."""

    description: str  # for the model card, so never a path
    shape: dict[str, Any]  # fields of the config
    settings: Values

    @classmethod
    def from_config(cls, config: Any, converter: Converter, hub_name: str | None = None) -> Self:
        shape = shape_of(config)
        settings = {"size": shape.nearest_size, **shape._asdict(), **converter.settings(config)}
        flags = {f"model.{name}": value for name, value in settings.items()}
        return cls(hub_name or converter.description, {name: getattr(config, name) for name in _SHAPE}, flags)


def inherited_flags(converter: Converter) -> list[str]:
    """Returns the flags whose values any model of this family decides."""
    return list(Origin.from_config(converter.source_class.config_class(), converter).settings)


@dataclass(frozen=True)
class WarmStart:
    """Holds the weights of `--init` until they are moved into the run's model."""

    origin: Origin
    weights: dict[str, Tensor]  # under the source's own names
    converter: Converter
    trained_on: tuple[str, ...] = ()  # the fingerprints of a dbert model's corpora

    @classmethod
    def read(cls, name: str, data: Mixture) -> Self:
        """Loads a model by path, URL or hub name, and refuses one whose tokenizer is not the data's."""
        with model_folder(name) as folder:
            kind = read_config(folder)["model_type"]
            if not (converter := CONVERTERS.get(kind)):
                known = " or ".join(each.description for each in CONVERTERS.values())
                raise UserError(f"it is a {kind} model, and --init takes {known}")
            if read_tokenizer(folder, as_it_is=converter is DBERT).encodes_like(data.tokenizer):
                return cls._load(name, folder, converter)
        shown = without_credentials(name)
        raise UserError(
            f"{data.corpora[0].train.folder} was made with another tokenizer than that of --init {shown}; "
            f"prepare the data with --tokenizer {shown}, or start from random weights with --init none"
        )

    @classmethod
    def _load(cls, name: str, folder: str, converter: Converter) -> Self:
        model, missing = read_weights(converter.source_class, folder)
        refuse_missing({key for key in missing if not key.startswith(converter.optional_weights)})
        weights = {key: weight for key, weight in model.state_dict().items() if key not in missing}
        if converter is DBERT:
            trained_on = tuple(training_data_of(name, model.config))
            return cls(Origin.from_config(model.config, converter), weights, converter, trained_on)
        hub_name = name if converter is BERT and not Path(folder).exists() else None  # see `converter_of`
        return cls(Origin.from_config(model.config, converter, hub_name), weights, converter)

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for _, weight in sorted(self.weights.items()):
            digest.update(weight.contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def describe(self, model: DialogBert) -> None:
        """Logs which of the model's weights come from `--init`. The model may be on the meta device."""
        offered, taken, left = self.converter.weights(self.weights, model.config), Counter[str](), Counter[str]()
        for name, parameter in model.named_parameters():
            part = "decoder's cross-attention" if "cross_attention" in name else name.partition(".")[0]
            count = offered[name][: len(parameter)].numel() if name in offered else 0
            taken[part] += count
            left[part] += parameter.numel() - count
        for which, counts in ((f"taken from {self.origin.description}", taken), ("that are new", left)):
            listed = ", ".join(f"{part.replace('_', ' ')} ({count:,})" for part, count in counts.items() if count)
            logger.info("Weights %s: %s", which, listed or "none")
        if (form := self.converter.exact_form) and form != model.config.form:
            message = "In the %s form, these layers do not compute just what those of %s do; --model.form %s does"
            logger.info(message, model.config.form, self.converter.description, form)

    @torch.no_grad()
    def move_into(self, model: DialogBert) -> None:
        """Copies the weights into the model. Of embeddings that differ in length, it copies the rows that both have."""
        offered = self.converter.weights(self.weights, model.config)
        for name, parameter in model.named_parameters():
            if name in offered:
                rows = min(len(parameter), len(offered[name]))
                parameter[:rows] = offered[name][:rows]
        self.weights.clear()  # the plan that holds them lasts as long as the run
