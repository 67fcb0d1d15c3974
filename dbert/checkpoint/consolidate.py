"""A sharded checkpoint to a transformers model folder."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import safetensors.torch
import torch
from safetensors import SafetensorError
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME

from dbert.checkpoint.card import model_card
from dbert.checkpoint.catalog import Catalog, Step
from dbert.checkpoint.format import Checkpoint
from dbert.errors import DamagedError, UserError, one_line
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.spelling import Bans
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST
from dbert.storage.staging import are_equal, replace_files, undo_unfinished

logger = logging.getLogger(__name__)

Precision = Literal["fp32", "bf16"]

_DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}
_CARD = "README.md"
_MOST_TRIES = 3


class _Pruned(UserError):
    """A live run deleted a checkpoint while it was being read."""


def consolidate(
    run: Location, out: Location, step: Step = "latest", precision: Precision = "fp32", overwrite: bool = False
) -> None:
    with TemporaryDirectory() as scratch:
        checkpoint = _assemble(run, step, Path(scratch), precision)
        _publish(Path(scratch), out, overwrite)
    logger.info("Wrote step %d of %s to %s", checkpoint.manifest.progress.step, run, out)


def _assemble(run: Location, step: Step, folder: Path, precision: Precision, tries: int = _MOST_TRIES) -> Checkpoint:
    def write(checkpoint: Checkpoint) -> None:
        with _telling_pruned_from_damaged(checkpoint):
            _write(checkpoint, folder, precision)

    catalog = Catalog.read(run)
    try:
        return catalog.load_first_sound(catalog.candidates(step, "--step"), write)[0]
    except _Pruned as pruned:
        if isinstance(step, int) or tries == 1:
            raise UserError(f"{pruned}; take another --step, or train with a higher --keep") from None
        logger.info("%s; taking the one that is now %s", pruned, step)
    return _assemble(run, step, folder, precision, tries - 1)


@contextmanager
def _telling_pruned_from_damaged(checkpoint: Checkpoint) -> Iterator[None]:
    """Pruning deletes the manifest first."""
    try:
        yield
    except (DamagedError, FileNotFoundError) as error:
        if MANIFEST not in checkpoint.folder.children():
            raise _Pruned(f"the run pruned {checkpoint.folder} while it was being read") from error
        if isinstance(error, DamagedError):
            raise
        raise DamagedError(f"{checkpoint.folder} is damaged: it lost a file while it was being read") from error


def _write(checkpoint: Checkpoint, folder: Path, precision: Precision) -> None:
    """Not by `save_pretrained`, which imports DeepSpeed to see whether it has wrapped the model."""
    tokenizer, dtype = checkpoint.read_tokenizer(), _DTYPES[precision]
    config = DialogBertConfig.from_dict(checkpoint.manifest.model, dtype=dtype, architectures=["DialogBert"])
    try:
        model = model_from_weights(config, {name: weight.to(dtype) for name, weight in checkpoint.weights()})
    except KeyError as name:
        raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list {name}") from None
    model.generation_config.update(**vars(Bans.of(tokenizer)))
    try:
        weights: dict[str, torch.Tensor] = dict(model.named_parameters())  # a shared one is there once
        safetensors.torch.save_file(weights, folder / SAFE_WEIGHTS_NAME, {"format": "pt"})
        for part in (config, model.generation_config, DialogBertProcessor.of(tokenizer, config)):
            part.save_pretrained(folder)
        (folder / _CARD).write_text(model_card(checkpoint.manifest, model.num_parameters(), precision), "utf-8")
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot write in $TMPDIR, which needs room for the model: {one_line(error)}") from error


def _publish(model: Path, out: Location, overwrite: bool) -> None:
    undo_unfinished(out)
    names = {file.name for file in model.iterdir()}
    present = names.intersection(out.children())
    changed = names - {name for name in present if are_equal(out / name, Location(str(model / name)))}
    if in_the_way := ", ".join(sorted(changed & present)):
        if not _holds_a_model(out):
            raise UserError(f"{out} holds no dbert model, and has its own {in_the_way}; choose another --out")
        if not overwrite:
            raise UserError(f"{out} already holds another {in_the_way}; choose another --out, or --overwrite")
    if changed:
        # Nothing loads without the config, so no mix of two models does. Other weights alone make no mix, and then
        # the model stays in service: only its card has to wait.
        marker = _CARD if changed <= {SAFE_WEIGHTS_NAME, _CARD} else CONFIG_NAME
        replace_files(out, [model / name for name in (*sorted(changed - {marker}), marker)], keep=present)


def _holds_a_model(folder: Location) -> bool:
    """One that has lost its config is known by its card."""
    names = folder.children()
    if CONFIG_NAME not in names:
        return _CARD in names and b"consolidated by dbert" in (folder / _CARD).read()
    try:
        config = json.loads((folder / CONFIG_NAME).read())
    except ValueError:
        return False
    return isinstance(config, dict) and config.get("model_type") == DialogBertConfig.model_type
