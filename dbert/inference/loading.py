"""Opens a model by path, URL or name on the hub, and refuses one that is not whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import transformers
from safetensors import SafetensorError
from transformers import PreTrainedConfig, PreTrainedModel

from dbert.console.credentials import without_credentials
from dbert.errors import UserError, one_line
from dbert.inference.processor import DialogBertProcessor
from dbert.model.config import DialogBertConfig
from dbert.storage.fetch import local_copy
from dbert.tokenizer.pretrained import quiet_transformers, read_tokenizer
from dbert.tokenizer.tokenizer import Tokenizer

Model = TypeVar("Model", bound=PreTrainedModel)


class NoModel(UserError):
    """No complete model exists under the given name."""


@contextmanager
def model_folder(name: str, subfolder: str | None = None) -> Iterator[str]:
    """Yields a folder or hub name for `from_pretrained`, and turns errors in the block into one-line `NoModel`s."""
    with local_copy(name, (".json", ".txt", ".safetensors"), subfolder) as folder, quiet_transformers():
        try:
            yield folder
        except (OSError, ValueError, SafetensorError, UserError) as error:
            problem = one_line(error).replace(folder, name)
            raise NoModel(without_credentials(f"cannot load the model {name}: {problem}")) from error


def load(kind: type[Model], name: str) -> tuple[Model, DialogBertProcessor]:
    """Loads a dbert model and its processor."""
    with model_folder(name) as folder:
        if (found := read_config(folder)["model_type"]) != DialogBertConfig.model_type:
            raise UserError(f"it is a {found} model, and not one that `dbert consolidate` wrote")
        model, missing = read_weights(kind, folder)
        refuse_missing(missing)
        config = cast(DialogBertConfig, model.config)
        return model, DialogBertProcessor.of(tokenizer_of(folder, config), config)


def tokenizer_of(folder: str, config: DialogBertConfig) -> Tokenizer:
    tokenizer = read_tokenizer(folder, as_it_is=True)
    if tokenizer.vocab_size != config.vocab_size:
        raise UserError(f"it has {config.vocab_size} tokens, and its tokenizer {tokenizer.vocab_size}")
    return tokenizer


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def read_config(folder: str) -> dict[str, Any]:
    if Path(folder, "checkpoints").is_dir() and not Path(folder, transformers.CONFIG_NAME).exists():
        raise UserError("it is a training run; make a model of it with `dbert consolidate`")
    if not Path(folder).is_dir() and (Path(folder).exists() or folder.startswith(("/", "."))):
        raise UserError("there is no such folder")
    try:
        config, _ = PreTrainedConfig.get_config_dict(folder)
    except (OSError, ValueError) as error:
        if Path(folder).is_dir():
            raise
        raise UserError(f"there is no such folder, and as a name on the hub: {one_line(error)}") from error
    if "model_type" not in config:
        raise UserError(f"it has no {transformers.CONFIG_NAME} with a model_type")
    return config


def read_weights(kind: type[Model], folder: str) -> tuple[Model, set[str]]:
    """Returns the model in fp32, and the names of the weights that it lacks. It opens no pickle and runs no code."""
    loaded: Any = kind.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    model, report = loaded
    return model, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}


def refuse_missing(names: set[str]) -> None:
    """Refuses a model that lacks these weights, which transformers would fill with random numbers."""
    if names >= {"decoder.vocabulary_bias", "decoder.head.0.weight"} and not any("encoder" in name for name in names):
        raise UserError("it has no decoder, so it cannot reply; a classifier is for `dbert label`")
    if names == {"classifier.weight", "classifier.bias"}:
        raise UserError("it is no classifier; make one of it with `dbert finetune-labels`")
    if names:
        raise UserError(f"{len(names)} weights are missing or do not fit its config, such as {min(names)}")
