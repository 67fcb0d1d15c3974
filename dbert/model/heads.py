"""Builds the weights that objectives add to the model. `objectives.py` has the losses that train them."""

import math
from collections.abc import Callable

from torch import nn

from dbert.model.config import DialogBertConfig


def _mur_head(config: DialogBertConfig) -> dict[str, nn.Module]:
    name = "query" if config.mur_head == "retrieval" else "converter"
    return {name: nn.Linear(config.hidden_size, config.hidden_size)}


def _duor_head(config: DialogBertConfig) -> dict[str, nn.Module]:
    if config.can_order_turns:
        return {"projection": nn.Linear(config.hidden_size, config.hidden_size, bias=False)}
    permutations = sum(math.factorial(turns + 1) for turns in range(config.context_turns))
    return {"classifier": nn.Linear(config.hidden_size, permutations)}


def _contrast_head(config: DialogBertConfig) -> dict[str, nn.Module]:
    return {side: nn.Linear(config.hidden_size, config.hidden_size, bias=False) for side in ("context", "reply")}


HEADS: dict[str, Callable[[DialogBertConfig], dict[str, nn.Module]]] = {
    "mur": _mur_head,
    "duor": _duor_head,
    "contrast": _contrast_head,
}
