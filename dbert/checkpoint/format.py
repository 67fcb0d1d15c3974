"""A checkpoint: one safetensors file a rank, the tokenizer, and a manifest that is written last.

Tensors are whole, in fp32, and keyed by parameter name; it is the parameters that are shared out among ranks. So any
world size and ZeRO stage can load a checkpoint, and one CPU process can consolidate it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
from torch import Tensor

from dbert.checkpoint.attempt import Attempt
from dbert.data.tokenizer import Tokenizer
from dbert.manifest import Manifest, Record, StoredFile
from dbert.storage import Location

WEIGHT = "weight"
ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")

ParameterState = dict[str, Tensor]  # WEIGHT and, unless the parameter is frozen, ADAM_MOMENTS

_FOLDER_NAME = re.compile(r"step-(\d+)\.attempt-(\d+)")


class Progress(Record):
    step: int = 0  # batches consumed, whether or not their update was skipped
    packs: int = 0  # the next position in the sample order
    samples: int = 0


class Score(Record):
    perplexity: float
    context_gain: float | None  # a split of one pack has no wrong contexts to lend


class OptimizerCounts(Record):
    adam_steps: int
    skipped_steps: int
    loss_scaler: dict[str, float | int] | None  # in fp16


class RankFile(StoredFile):
    parameters: list[str]


class CheckpointManifest(Manifest):
    FORMAT = "dbert checkpoint"
    VERSION = 1

    progress: Progress
    score: Score | None  # if this step was validated
    settings: dict[str, Any]  # all that decides what is learned, but for the run's length
    model: dict[str, Any]  # config.json
    optimizer: OptimizerCounts
    tokenizer: StoredFile
    files: list[RankFile]


@dataclass(frozen=True)
class Checkpoint:
    folder: Location
    manifest: CheckpointManifest

    def read(self, file: RankFile) -> dict[str, ParameterState]:
        states: dict[str, ParameterState] = {name: {} for name in file.parameters}
        for key, tensor in safetensors.torch.load(file.read(self.folder)).items():
            name, _, part = key.rpartition("/")
            states[name][part] = tensor
        return states

    def read_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.manifest.tokenizer.read(self.folder))


def checkpoints(run: Location) -> Iterator[Checkpoint]:
    """Newest first. A folder without a manifest is a save that never finished."""
    folders = run / "checkpoints"
    matches = [match for name in folders.children() if (match := _FOLDER_NAME.fullmatch(name))]
    for match in sorted(matches, key=lambda match: (int(match[1]), int(match[2])), reverse=True):
        if manifest := CheckpointManifest.find(folders / match[0]):
            yield Checkpoint(folders / match[0], manifest)


def folder_for(attempt: Attempt, step: int) -> Location:
    """Named by attempt too, so that a killed job's leftovers never mix with new files."""
    return attempt.run / "checkpoints" / f"step-{step}.attempt-{attempt.number}"


def write_rank_file(folder: Location, rank: int, states: Mapping[str, ParameterState]) -> RankFile:
    tensors = {f"{name}/{part}": tensor for name, state in states.items() for part, tensor in state.items()}
    content = safetensors.torch.save(tensors)
    file = StoredFile.of(f"rank-{rank:05d}.safetensors", content)
    (folder / file.name).publish(content)
    return RankFile(**file.model_dump(), parameters=list(states))


def share_out(sizes: Mapping[str, int], ranks: int) -> dict[str, int]:
    """The rank that saves each parameter: the largest first, each to the rank that holds least."""
    loads, owners = [0] * ranks, {}
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        owners[name] = loads.index(min(loads))
        loads[owners[name]] += sizes[name]
    return owners
