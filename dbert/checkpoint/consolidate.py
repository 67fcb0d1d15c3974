"""A sharded checkpoint to a transformers model folder."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import safetensors.torch
import torch
import transformers
from safetensors import SafetensorError

from dbert.checkpoint.card import model_card
from dbert.checkpoint.catalog import Catalog, best_first
from dbert.checkpoint.format import Checkpoint
from dbert.errors import DamagedError, UserError, one_line
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.spelling import Bans
from dbert.manifest import sha256_of
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location

logger = logging.getLogger(__name__)

Step = int | Literal["best", "latest"]
Precision = Literal["fp32", "bf16"]

_DTYPES: dict[Precision, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}


def consolidate(
    run: Location, out: Location, step: Step = "latest", precision: Precision = "fp32", overwrite: bool = False
) -> None:
    catalog = Catalog.read(run)
    candidates = _candidates(catalog, step)
    with TemporaryDirectory() as scratch:
        checkpoint, _ = catalog.load_first_sound(candidates, lambda found: _write(found, Path(scratch), precision))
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


def _write(checkpoint: Checkpoint, folder: Path, precision: Precision) -> None:
    """Not by `save_pretrained`, which imports DeepSpeed to see whether it has wrapped the model."""
    tokenizer, dtype = checkpoint.read_tokenizer(), _DTYPES[precision]
    config = DialogBertConfig(**checkpoint.manifest.model, dtype=dtype, architectures=["DialogBert"])
    try:
        model = model_from_weights(config, {name: weight.to(dtype) for name, weight in checkpoint.weights()})
    except KeyError as name:
        raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list {name}") from None
    model.generation_config.update(**vars(Bans.of(tokenizer)))
    try:
        weights: dict[str, torch.Tensor] = dict(model.named_parameters())  # a shared one is there once
        safetensors.torch.save_file(weights, folder / transformers.utils.SAFE_WEIGHTS_NAME, {"format": "pt"})
        for part in (config, model.generation_config, DialogBertProcessor.of(tokenizer, config)):
            part.save_pretrained(folder)
        (folder / "README.md").write_text(model_card(checkpoint.manifest, model.num_parameters(), precision), "utf-8")
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot write in $TMPDIR, which needs room for the model: {one_line(error)}") from error


def _publish(model: Path, out: Location, overwrite: bool) -> None:
    """The config is a model's manifest: deleted first and written last, so that no mix of two models ever loads."""
    files = sorted(model.iterdir(), key=lambda file: file.name == transformers.CONFIG_NAME)
    if not overwrite:
        present = out.children()
        for file in files:
            if file.name in present and not _are_equal(out / file.name, file):
                raise UserError(f"{out} already holds another {file.name}; choose another --out, or --overwrite")
    (out / transformers.CONFIG_NAME).delete()
    for file in files:
        (out / file.name).publish(file)


def _are_equal(published: Location, file: Path) -> bool:
    with published.stream() as theirs, file.open("rb") as ours:
        return sha256_of(theirs) == sha256_of(ours)
