"""Loads the newest sound checkpoint, whatever world size and ZeRO stage wrote it."""

import logging
from dataclasses import replace

import torch
import torch.distributed as dist

from dbert.checkpoint.catalog import Catalog
from dbert.checkpoint.format import Checkpoint
from dbert.errors import DamagedError
from dbert.training.cluster.ranks import Ranks
from dbert.training.zero.state import ZeroState

logger = logging.getLogger(__name__)


def resume(history: Catalog, state: ZeroState, ranks: Ranks) -> Catalog:
    """Loads the newest sound checkpoint, and returns the history with any newer ones marked unreadable."""
    if history.is_empty:
        return history
    checkpoints = history.checkpoints
    loaded, _ = history.load_first_sound(checkpoints, lambda checkpoint: _restore(checkpoint, state, ranks))
    logger.info("Resuming from %s", loaded.folder)
    place = checkpoints.index(loaded)
    damaged = {checkpoint.folder: "it did not load" for checkpoint in checkpoints[:place]}
    return replace(history, checkpoints=checkpoints[place:], unreadable=history.unreadable | damaged)


def load_parent(parent: Checkpoint, state: ZeroState, ranks: Ranks) -> None:
    """Loads a branch's parent. The branch was planned from this very checkpoint, so no other can stand in."""
    try:
        _restore(parent, state, ranks)
    except DamagedError as damage:
        raise DamagedError(
            f"{damage}; give another --branch_step, or try again if the parent has just pruned it"
        ) from damage


def _restore(checkpoint: Checkpoint, state: ZeroState, ranks: Ranks) -> None:
    """Loads a checkpoint. One rank reads each file and broadcasts its tensors, so storage serves each byte once."""
    files, shapes = checkpoint.manifest.files, state.shapes
    with ranks.sharing_errors():  # all ranks fall back at once, before any state has changed
        if {name for file in files for name in file.parameters} != shapes.keys():
            raise DamagedError(f"{checkpoint.folder} is damaged: its manifest does not list this model's parameters")
        if ranks.is_first:
            checkpoint.read_tokenizer()  # training has the data's, but `consolidate` will need this one
        own_files = files[ranks.index :: ranks.count]
        mine = {name: stored for file in own_files for name, stored in checkpoint.read(file).items()}
    for index, file in enumerate(files):
        for name in file.parameters:
            stored = mine.pop(name, None)
            parts = {
                part: stored[part].to(ranks.device) if stored else torch.empty(shapes[name], device=ranks.device)
                for part in state.parts(name)
            }
            for tensor in parts.values():
                dist.broadcast(tensor, src=index % ranks.count)
            state.restore(name, parts)
    state.restore_counts(checkpoint.manifest.optimizer)
