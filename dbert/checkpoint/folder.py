"""A model's folder: writes one on the disk, and publishes it whole or not at all."""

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
_NAMES = {
    CONFIG_NAME,
    SAFE_WEIGHTS_NAME,
    CODE_NAME,
    _CARD,
    "tokenizer.json",
    "tokenizer_config.json",
    "processor_config.json",
}


def write_model(model: Encoders, processor: DialogBertProcessor, card: str, folder: Path) -> None:
    """Not by `save_pretrained`, which imports DeepSpeed to see whether it has wrapped the model."""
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


def check_room_for_classifier(out: Location, overwrite: bool) -> None:
    """Before it is trained. It never replaces a pretrained model."""
    with leased(out) as held:
        undo_unfinished(held)
    _check_room(out, _NAMES.intersection(out.children()), overwrite)
    if CONFIG_NAME in out.children() and "ForSequenceClassification" not in str(_config_in(out).get("architectures")):
        raise UserError(f"{out} holds a pretrained model, which a classifier would replace; choose another --out")
    out.probe()


def publish_model(model: Path, out: Location, overwrite: bool) -> None:
    with leased(out) as held:
        _replace_model(model, held, overwrite)


def _replace_model(model: Path, out: Location, overwrite: bool) -> None:
    undo_unfinished(out)
    names = {file.name for file in model.iterdir()}
    present = names.intersection(out.children())
    changed = names - {name for name in present if are_equal(out / name, Location(str(model / name)))}
    _check_room(out, changed & present, overwrite)
    if changed:
        # Nothing loads without the config, so no mix of two models does. Other weights alone make no mix, and then
        # the model stays in service: only its card has to wait.
        marker = _CARD if changed <= {SAFE_WEIGHTS_NAME, _CARD} else CONFIG_NAME
        replace_files(out, [model / name for name in (*sorted(changed - {marker}), marker)], keep=present)


def _check_room(out: Location, replaced: set[str], overwrite: bool) -> None:
    if in_the_way := ", ".join(sorted(replaced)):
        if not _holds_a_model(out):
            raise UserError(f"{out} holds no dbert model, and has its own {in_the_way}; choose another --out")
        if not overwrite:
            raise UserError(f"{out} already holds another {in_the_way}; choose another --out, or --overwrite")


def _holds_a_model(folder: Location) -> bool:
    """One that has lost its config is known by its card."""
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
