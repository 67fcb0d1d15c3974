"""Writes a model's folder on the disk, and publishes it atomically."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME

from dbert.errors import UserError, one_line
from dbert.inference.processor import DialogBertProcessor
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert_model import Encoders
from dbert.portable.saving import CODE_NAME
from dbert.storage import Location
from dbert.storage.lease import leased
from dbert.storage.staging import are_equal, replace_files, undo_unfinished

_CARD = "README.md"
_PROCESSOR_FILES = ("tokenizer.json", "tokenizer_config.json", "processor_config.json")
_CLASSIFIER_FILES = {CONFIG_NAME, SAFE_WEIGHTS_NAME, CODE_NAME, _CARD, *_PROCESSOR_FILES}


def write_model(model: Encoders, processor: DialogBertProcessor, card: str, folder: Path) -> None:
    """Writes a model's files. It avoids `save_pretrained`, which imports DeepSpeed to see if that wraps the model."""
    model.config.architectures = [type(model).__name__]
    try:
        weights: dict[str, Any] = dict(model.named_parameters())  # a shared one is there once
        safetensors.torch.save_file(weights, folder / SAFE_WEIGHTS_NAME, {"format": "pt"})
        model.config.save_pretrained(folder)
        processor.save_pretrained(folder)
        if model.can_generate():
            model.generation_config.save_pretrained(folder)
        (folder / _CARD).write_text(card, "utf-8")
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot write in $TMPDIR, which needs room for the model: {one_line(error)}") from error


def check_classifier_destination(out: Location, overwrite: bool) -> None:
    """Checks before training that a classifier may be written to `out`. It never replaces a pretrained model."""
    with leased(out) as held:
        undo_unfinished(held)
    _check_replaceable(out, _CLASSIFIER_FILES.intersection(out.children()), overwrite)
    if CONFIG_NAME in out.children() and "ForSequenceClassification" not in str(_config_in(out).get("architectures")):
        raise UserError(f"{out} holds a pretrained model, which a classifier would replace; choose another --out")
    out.probe()


def publish_model(model: Path, out: Location, overwrite: bool) -> None:
    """Copies the local folder `model` to `out` atomically, under a lease. Files that are equal are left alone."""
    with leased(out) as held:
        undo_unfinished(held)
        names = {file.name for file in model.iterdir()}
        present = names.intersection(held.children())
        changed = names - {name for name in present if are_equal(held / name, Location(str(model / name)))}
        _check_replaceable(held, changed & present, overwrite)
        if changed:
            # The marker is absent during the swap. Nothing loads without the config, so no mix of two models can. If
            # only the weights change there is no mix, so the card is the marker and the model stays loadable.
            marker = _CARD if changed <= {SAFE_WEIGHTS_NAME, _CARD} else CONFIG_NAME
            replace_files(held, [model / name for name in (*sorted(changed - {marker}), marker)], keep=present)


def _check_replaceable(out: Location, replaced: set[str], overwrite: bool) -> None:
    if in_the_way := ", ".join(sorted(replaced)):
        if not _holds_a_model(out):
            raise UserError(f"{out} holds no dbert model, and has its own {in_the_way}; choose another --out")
        if not overwrite:
            raise UserError(f"{out} already holds another {in_the_way}; choose another --out, or --overwrite")


def _holds_a_model(folder: Location) -> bool:
    """Tells whether the folder holds a dbert model. One that has lost its config is recognised by its card."""
    names = folder.children()
    if CONFIG_NAME not in names:
        return _CARD in names and b"consolidated by dbert" in (folder / _CARD).read()
    return _config_in(folder).get("model_type") == DialogBertConfig.model_type


def _config_in(folder: Location) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG_NAME).read())
    except ValueError:
        return {}
    return config if isinstance(config, dict) else {}
