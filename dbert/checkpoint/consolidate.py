"""A sharded checkpoint to a transformers model folder."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import transformers

from dbert.checkpoint.catalog import Catalog, best_first
from dbert.checkpoint.format import WEIGHT, Checkpoint
from dbert.data.tokenizer import Tokenizer
from dbert.errors import DamagedError, UserError
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location

logger = logging.getLogger(__name__)

Step = int | Literal["best", "latest"]


def consolidate(run: Location, out: Location, step: Step = "latest", overwrite: bool = False) -> None:
    catalog = Catalog.read(run)
    checkpoint, (model, tokenizer) = catalog.load_first_sound(_candidates(catalog, step), _load)
    transformers.logging.disable_progress_bar()
    with TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(Path(scratch), model.config.max_turn_tokens)
        _publish(Path(scratch), out, overwrite)
    logger.info("Wrote step %d of %s to %s", checkpoint.manifest.progress.step, run, out)


def _candidates(catalog: Catalog, step: Step) -> list[Checkpoint]:
    run, saved = catalog.run, catalog.checkpoints
    if catalog.is_empty:
        raise UserError(f"{run} has no checkpoint; RUN is the --out of a training run that has saved one")
    if step == "latest" or not saved:
        return saved
    if step == "best":
        if scored := best_first(saved):
            return scored
        raise UserError(f"no checkpoint of {run} has a validation score, so none is best; name a --step")
    if of_step := [checkpoint for checkpoint in saved if checkpoint.manifest.progress.step == step]:
        return of_step
    steps = sorted({checkpoint.manifest.progress.step for checkpoint in saved})
    problem = f"{run} has no checkpoint of step {step}; it has {', '.join(map(str, steps))}"
    raise UserError("; ".join([problem, *catalog.unreadable.values()]))


def _load(checkpoint: Checkpoint) -> tuple[DialogBert, Tokenizer]:
    weights = {
        name: state[WEIGHT] for file in checkpoint.manifest.files for name, state in checkpoint.read(file).items()
    }
    try:
        model = model_from_weights(DialogBertConfig(**checkpoint.manifest.model), weights)
    except KeyError as name:
        raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list {name}") from None
    return model, checkpoint.read_tokenizer()


def _publish(model: Path, out: Location, overwrite: bool) -> None:
    """The config is a model's manifest: deleted first and written last, so that no mix of two models ever loads."""
    files = sorted(model.iterdir(), key=lambda file: file.name == transformers.CONFIG_NAME)
    if not overwrite:
        present = out.children()
        for file in files:
            if file.name in present and (out / file.name).read() != file.read_bytes():
                raise UserError(f"{out} already holds another {file.name}; choose another --out, or --overwrite")
    (out / transformers.CONFIG_NAME).delete()
    for file in files:
        (out / file.name).publish(file.read_bytes())
