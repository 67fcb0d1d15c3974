"""Takes a run's first weights from `--init`, and the settings that those depend on."""

import logging
from collections import Counter

from dbert.checkpoint.pretrained import Pretrained
from dbert.console.credentials import without_credentials
from dbert.data.mixture import Mixture
from dbert.errors import UserError
from dbert.flags import Values
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import architecture_settings
from dbert.model.dialogbert import DialogBert
from dbert.model.settings import BLOCKS, DBERT_ORIGIN, Shape

logger = logging.getLogger(__name__)


def read_init(name: str, data: Mixture) -> Pretrained:
    """Loads a model by path, URL or hub name, and refuses one whose tokenizer is not the data's."""
    if (source := Pretrained.read(name)).tokenizer.encodes_like(data.tokenizer):
        return source
    shown = without_credentials(name)
    raise UserError(
        f"{data.corpora[0].train.folder} was made with another tokenizer than that of --init {shown}; "
        f"prepare the data with --tokenizer {shown}, or start from random weights with --init none"
    )


def inherited_settings(source: Pretrained) -> Values:
    """Returns the flags whose values the model decides."""
    return {f"model.{name}": value for name, value in source.settings.items()}


def inherited_flags(origin: str) -> list[str]:
    """Returns the flags that --init decided for a stored run with this origin."""
    own = architecture_settings(DialogBertConfig()) if origin == DBERT_ORIGIN else ("block", *BLOCKS["bert"])
    return [f"model.{name}" for name in ("size", *Shape._fields, *own)]


def describe_weights(source: Pretrained, model: DialogBert) -> None:
    """Logs which of the model's weights come from `--init`. The model may be on the meta device."""
    offered, taken, left = source.converted(), Counter[str](), Counter[str]()
    for name, parameter in model.named_parameters():
        part = "decoder's cross-attention" if "cross_attention" in name else name.partition(".")[0]
        count = offered[name][: len(parameter)].numel() if name in offered else 0
        taken[part] += count
        left[part] += parameter.numel() - count
    for which, counts in ((f"taken from {source.description}", taken), ("that are new", left)):
        listed = ", ".join(f"{part.replace('_', ' ')} ({count:,})" for part, count in counts.items() if count)
        logger.info("Weights %s: %s", which, listed or "none")
