"""A sharded checkpoint to a transformers model folder."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import transformers

from dbert.checkpoint.format import WEIGHT, Checkpoint, checkpoints
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location

logger = logging.getLogger(__name__)

Step = int | Literal["best", "latest"]


def consolidate(run: Location, out: Location, step: Step = "latest", overwrite: bool = False) -> None:
    checkpoint = _choose(run, step)
    weights = {
        name: state[WEIGHT] for file in checkpoint.manifest.files for name, state in checkpoint.read(file).items()
    }
    model = model_from_weights(DialogBertConfig(**checkpoint.manifest.model), weights)
    transformers.logging.disable_progress_bar()
    with TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        checkpoint.read_tokenizer().save_pretrained(Path(scratch))
        _publish(Path(scratch), out, overwrite)
    logger.info("Wrote step %d of %s to %s", checkpoint.manifest.progress.step, run, out)


def _choose(run: Location, step: Step) -> Checkpoint:
    newest = next(checkpoints(run), None)
    if newest is None:
        raise UserError(f"{run} has no checkpoint; RUN is the --out of a training run that has saved one")
    if step == "latest":
        return newest
    saved = list(checkpoints(run))
    if step == "best":
        scored = [(score.perplexity, checkpoint) for checkpoint in saved if (score := checkpoint.manifest.score)]
        if not scored:
            raise UserError(f"no checkpoint of {run} has a validation score, so none is best; name a --step")
        return min(scored, key=lambda pair: pair[0])[1]
    by_step = {checkpoint.manifest.progress.step: checkpoint for checkpoint in reversed(saved)}
    if step not in by_step:
        raise UserError(f"{run} has no checkpoint of step {step}; it has {', '.join(map(str, by_step))}")
    return by_step[step]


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
