"""Defines a checkpoint: one safetensors file for each rank, the tokenizer, and a manifest that is written last.

Tensors are whole, in fp32, and keyed by parameter name; the state is sharded by parameter. So any
world size and ZeRO stage can load a checkpoint, and one CPU process can consolidate it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
from pydantic import field_validator
from torch import Tensor

from dbert.checkpoint.tensor_files import as_safetensors, read_tensors
from dbert.data.order import Handover
from dbert.data.split import Totals
from dbert.errors import DamagedError, UserError
from dbert.model.settings import OBJECTIVE_FLAGS
from dbert.storage import Location
from dbert.storage.manifest import FrozenModel, Manifest, StoredFile
from dbert.storage.migrations import CHECKPOINT
from dbert.tokenizer.tokenizer import Tokenizer

WEIGHT = "weight"

ParameterState = dict[str, Tensor]  # WEIGHT and, unless the parameter is frozen, the state that its optimizer declares


class CorpusProgress(FrozenModel):
    """Counts what training has consumed of one corpus."""

    packs: int = 0
    samples: int = 0

    def __add__(self, other: "CorpusProgress") -> "CorpusProgress":
        return CorpusProgress(packs=self.packs + other.packs, samples=self.samples + other.samples)


class Progress(FrozenModel):
    step: int = 0  # batches consumed, whether or not their update was skipped
    packs: int = 0  # the next position in the sample order
    samples: int = 0
    corpora: dict[str, CorpusProgress] = {}  # noqa: RUF012 - by fingerprint, including corpora of a branch's parent

    def after(self, step: Mapping[str, CorpusProgress]) -> "Progress":
        whole = sum(step.values(), CorpusProgress(packs=self.packs, samples=self.samples))
        corpora = self.corpora | {key: self.corpora.get(key, CorpusProgress()) + drawn for key, drawn in step.items()}
        return Progress(step=self.step + 1, packs=whole.packs, samples=whole.samples, corpora=corpora)


class CorpusRecord(FrozenModel):
    """Records one corpus of a run's mixture."""

    name: str
    url: str | None  # None if it has credentials, or the run made the data itself
    fingerprint: str
    share: float
    totals: Totals | None = None  # of its train split; versions before 5 did not record them


class Score(FrozenModel):
    perplexity: float
    context_gain: float | None  # None for a split of one pack, which has no other pack to take wrong contexts from
    recall_at_1: float | None = None  # of 100 replies, by the vectors of a model that has them
    corpora: dict[str, "Score"] = {}  # noqa: RUF012 - by name, the scores that this is the weighted mean of


class Rewarmup(FrozenModel):
    """Records where the learning rate stood when the run was made longer, or branched."""

    step: int
    lr: float
    peak: float | None = None  # a branch's own, from which the rate falls within the branch's steps


class Branch(FrozenModel):
    parent: str  # without credentials
    step: int
    mix_start: Progress  # where the mixture began: at the branch, or earlier if the parent had the same one
    handover: Handover = Handover()  # where the pack order began: at the branch, or earlier if it is the parent's


class StoredCommand(FrozenModel):
    """Records the flags, other than hyperparameters, that a later command may leave out."""

    recipe: str | None  # None if it was a user's file
    init: str | None  # as it was typed, without credentials
    epochs: float | None
    steps: int | None
    routine: dict[str, Any]  # by flag, the settings that a later command may change
    chosen: list[str] = []  # noqa: RUF012 - the regularisation flags that the user set


class OptimizerCounts(FrozenModel):
    applied_steps: int
    skipped_steps: int
    skipped_in_a_row: int
    loss_scaler: dict[str, float | int] | None  # in fp16


class RankFile(StoredFile):
    parameters: list[str]


class CheckpointManifest(Manifest):
    FORMAT = CHECKPOINT

    progress: Progress
    last_step: int  # where the run was to end
    rewarmup: Rewarmup | None = None
    branch: Branch | None = None
    corpora: list[CorpusRecord]
    validation: str | None  # identifies the validation packs that were scored
    score: Score | None  # if this step was validated
    rescored: dict[str, Score] = {}  # noqa: RUF012 - by folder, of checkpoints that were first scored on other packs
    command: StoredCommand
    settings: dict[str, Any]  # the hyperparameters, except the run's length
    model: dict[str, Any]  # config.json
    origin: str | None = None  # the kind of model that --init named
    init_data: list[str] = []  # noqa: RUF012 - the fingerprints of what that model was trained on
    optimizer: OptimizerCounts
    tokenizer: StoredFile
    files: list[RankFile]

    @field_validator("settings")
    @classmethod
    def _with_later_objectives_off(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {flag: 0.0 for flag in OBJECTIVE_FLAGS if flag not in settings}

    @property
    def mix_start(self) -> Progress:
        return self.branch.mix_start if self.branch else Progress()

    @property
    def handover(self) -> Handover:
        return self.branch.handover if self.branch else Handover()

    @property
    def scores_a_trained_corpus(self) -> bool:
        if not self.score:
            return False
        names = {source.name for source in self.corpora if source.share}
        return not self.score.corpora or not names.isdisjoint(self.score.corpora)  # before mixes, scores had no names

    @property
    def all_files(self) -> list[StoredFile]:
        return [self.tokenizer, *self.files]


@dataclass(frozen=True)
class Checkpoint:
    folder: Location
    manifest: CheckpointManifest

    @property
    def name(self) -> str:
        return self.folder.url.rpartition("/")[2]

    def read(self, file: RankFile) -> dict[str, ParameterState]:
        states: dict[str, ParameterState] = {name: {} for name in file.parameters}
        for key, tensor in safetensors.torch.load(file.read(self.folder)).items():
            name, _, part = key.rpartition("/")
            states[name][part] = tensor
        return states

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yields the weights one at a time. The optimizer's state, which is most of each file, is never kept."""
        for file in self.manifest.files:
            file.verify(self.folder)
            keys = [f"{name}/{WEIGHT}" for name in file.parameters]
            yield from zip(file.parameters, read_tensors(self.folder / file.name, keys), strict=True)

    def read_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.manifest.tokenizer.read(self.folder))

    def is_sound(self) -> bool:
        """Reads every file, and tells whether all match their checksums."""
        try:
            for file in self.manifest.all_files:
                file.verify(self.folder)
        except DamagedError:
            return False
        return True


def write_rank_file(folder: Location, rank: int, states: Mapping[str, ParameterState]) -> RankFile:
    tensors = {f"{name}/{part}": tensor for name, state in states.items() for part, tensor in state.items()}
    for key, tensor in tensors.items():
        if not all(bound.isfinite() for bound in tensor.aminmax()):  # a tenth of the work of testing each value
            raise UserError(f"{key} is not finite, so {folder} was not saved; earlier checkpoints are intact")
    content = as_safetensors(tensors)
    file = StoredFile.of(f"rank-{rank:05d}.safetensors", content)
    (folder / file.name).publish(content)
    return RankFile(**file.model_dump(), parameters=list(states))
