"""Saves and restores a run across its ranks. The commit protocol is all in `Saver.save`."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.format import (
    Checkpoint,
    CheckpointManifest,
    ParameterState,
    Progress,
    Score,
    folder_for,
    share_out,
    write_rank_file,
)
from dbert.data.tokenizer import Tokenizer
from dbert.errors import UserError
from dbert.manifest import StoredFile
from dbert.model.config import DialogBertConfig
from dbert.storage import Location
from dbert.training.ranks import Ranks
from dbert.training.zero_state import ZeroState


@dataclass(frozen=True)
class Saver:
    attempt: Attempt
    state: ZeroState
    settings: dict[str, Any]
    model: DialogBertConfig
    tokenizer: Tokenizer
    ranks: Ranks

    def save(self, progress: Progress, score: Score | None) -> Location:
        folder = folder_for(self.attempt, progress.step)
        share = self._gather_share()
        with self.ranks.together():
            for name, state in share.items():
                if not all(tensor.isfinite().all() for tensor in state.values()):
                    raise UserError(f"{name} is not finite at step {progress.step}, so nothing was saved; lower --lr")
            file = write_rank_file(folder, self.ranks.index, share)

        manifest = CheckpointManifest(
            progress=progress,
            score=score,
            settings=self.settings,
            model=self.model.to_diff_dict(),
            optimizer=self.state.counts(),
            tokenizer=StoredFile.of("tokenizer.json", self.tokenizer.definition),
            files=self.ranks.gather(file),
        )
        with self.ranks.together():
            if self.ranks.is_first:
                (folder / manifest.tokenizer.name).publish(self.tokenizer.definition)
                self.attempt.check_not_superseded()
                manifest.publish(folder)
        return folder

    def _gather_share(self) -> dict[str, ParameterState]:
        owners = share_out({name: shape.numel() for name, shape in self.state.shapes.items()}, self.ranks.count)
        share = {}
        for name, owner in owners.items():
            state = {part: self.state.gather(name, part) for part in self.state.parts(name)}
            if owner == self.ranks.index:
                share[name] = {part: tensor.cpu() for part, tensor in state.items()}
        return share


def restore(checkpoint: Checkpoint, state: ZeroState, ranks: Ranks) -> None:
    """Each file is read by one rank, which passes its tensors on, so storage serves each byte once."""
    files, shapes = checkpoint.manifest.files, state.shapes
    with ranks.together():
        if {name for file in files for name in file.parameters} != shapes.keys():
            raise UserError(f"{checkpoint.folder} is damaged: its manifest does not list this model's parameters")
        mine = {
            name: stored for file in files[ranks.index :: ranks.count] for name, stored in checkpoint.read(file).items()
        }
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
