"""Turns a sharded checkpoint into a transformers model folder."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch

from dbert.checkpoint.card import model_card
from dbert.checkpoint.catalog import Catalog, Step, best_first
from dbert.checkpoint.folder import publish_model, write_model
from dbert.checkpoint.format import Checkpoint
from dbert.checkpoint.lineage import cache_corpus_urls, recorded_urls, trained_on
from dbert.errors import DamagedError, UserError
from dbert.inference.bans import Bans
from dbert.inference.processor import DialogBertProcessor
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
    run: Location, out: Location, step: Step | None = None, precision: Precision = "fp32", overwrite: bool = False
) -> None:
    """Publishes a checkpoint of `run` as a model in `out`. By default that is the best, or without scores the last."""
    with TemporaryDirectory() as scratch:
        checkpoint, catalog = _write_chosen_checkpoint(run, step, Path(scratch), precision)
        publish_model(Path(scratch), out, overwrite)
    cache_corpus_urls(recorded_urls(checkpoint.manifest.corpora, checkpoint.manifest.branch))
    logger.info("Wrote step %d of %s to %s", checkpoint.manifest.progress.step, run, out)
    logger.info(_compare_with_best_and_last(checkpoint, catalog.checkpoints))


def _compare_with_best_and_last(taken: Checkpoint, saved: list[Checkpoint]) -> str:
    def score_of(checkpoint: Checkpoint) -> str:
        manifest = checkpoint.manifest
        if manifest.branch and manifest.branch.step == manifest.progress.step:
            return "the parent's weights, and no score in this branch"
        score = manifest.score
        return f"a validation perplexity of {score.perplexity:.2f}" if score else "no validation score"

    notable = {"best": next(iter(best_first(saved)), None), "last": saved[0]}
    names = " and ".join(f"the {name}" for name, each in notable.items() if each is taken)
    others = (
        f" --step {name} is step {each.manifest.progress.step}, with {score_of(each)}."
        for name, each in notable.items()
        if each and each is not taken
    )
    return (f"It is {names}, with " if names else "It has ") + f"{score_of(taken)}." + "".join(others)


def _write_chosen_checkpoint(
    run: Location, step: Step | None, folder: Path, precision: Precision, tries: int = _MOST_TRIES
) -> tuple[Checkpoint, Catalog]:
    """Writes the first sound checkpoint that fits `step` as a model. It chooses again if a live run prunes that one."""

    def write(checkpoint: Checkpoint) -> None:
        try:
            _write_checkpoint_as_model(checkpoint, folder, precision)
        except (DamagedError, FileNotFoundError) as error:
            if MANIFEST not in checkpoint.folder.children():  # pruning deletes the manifest first
                raise _Pruned(f"the run pruned {checkpoint.folder} while it was being read") from error
            if isinstance(error, DamagedError):
                raise
            raise DamagedError(f"{checkpoint.folder} is damaged: it lost a file while it was being read") from error

    catalog = Catalog.read(run)
    try:
        return catalog.load_first_sound(catalog.candidates(step, "--step"), write)[0], catalog
    except _Pruned as pruned:
        if isinstance(step, int) or tries == 1:
            raise UserError(f"{pruned}; take another --step, or train with a higher --keep") from None
        logger.info("%s; choosing again", pruned)
    return _write_chosen_checkpoint(run, step, folder, precision, tries - 1)


def _write_checkpoint_as_model(checkpoint: Checkpoint, folder: Path, precision: Precision) -> None:
    tokenizer, dtype = checkpoint.read_tokenizer(), _DTYPES[precision]
    config = DialogBertConfig.from_dict(checkpoint.manifest.model, dtype=dtype)
    config.update({"trained_on": trained_on(checkpoint.manifest)})
    try:
        model = model_from_weights(config, {name: weight.to(dtype) for name, weight in checkpoint.weights()})
    except KeyError as name:
        raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list {name}") from None
    model.generation_config.update(**vars(Bans.of(tokenizer)))
    card = model_card(checkpoint.manifest, model.num_parameters(), precision)
    write_model(model, DialogBertProcessor.of(tokenizer, config), card, folder)
