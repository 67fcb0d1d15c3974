"""A sharded checkpoint to a transformers model folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch

from dbert.checkpoint.card import model_card
from dbert.checkpoint.catalog import Catalog, Step
from dbert.checkpoint.folder import publish_model, write_model
from dbert.checkpoint.format import Checkpoint
from dbert.errors import DamagedError, UserError
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.spelling import Bans
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST

logger = logging.getLogger(__name__)

Precision = Literal["fp32", "bf16"]

_DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}
_MOST_TRIES = 3


class _Pruned(UserError):
    """A live run deleted a checkpoint while it was being read."""


def consolidate(
    run: Location, out: Location, step: Step = "latest", precision: Precision = "fp32", overwrite: bool = False
) -> None:
    with TemporaryDirectory() as scratch:
        checkpoint = _assemble(run, step, Path(scratch), precision)
        publish_model(Path(scratch), out, overwrite)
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
    tokenizer, dtype = checkpoint.read_tokenizer(), _DTYPES[precision]
    config = DialogBertConfig.from_dict(checkpoint.manifest.model, dtype=dtype)
    try:
        model = model_from_weights(config, {name: weight.to(dtype) for name, weight in checkpoint.weights()})
    except KeyError as name:
        raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list {name}") from None
    model.generation_config.update(**vars(Bans.of(tokenizer)))
    card = model_card(checkpoint.manifest, model.num_parameters(), precision)
    write_model(model, DialogBertProcessor.of(tokenizer, config), card, folder)
