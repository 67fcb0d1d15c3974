"""Defines the trainer's flags, with `model/settings.py`. Neither imports anything slow, so `--help` is instant."""

import argparse
import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Literal, Self

from dbert.errors import UserError, require_positive
from dbert.flags import Parser, Section
from dbert.model.settings import ModelSettings, ObjectiveSettings, Size
from dbert.recipes import RECIPES


@dataclass(frozen=True)
class Paths:
    """What a run reads and writes.

    Args:
        recipe: A bundled recipe's name, or a YAML file.
        data: The --out of `dbert prepare`, or several to mix. Each is named by its folder.
        mix: A weight for each of --data: its share of the samples. With 0, it is only validated. By default they count
            by size.
        out: A path or URL for checkpoints and TensorBoard events. By default runs/RECIPE.
        init: A model to start from: dbert's own, a BERT, RoBERTa, XLM-R, DistilBERT or GPT-2. With none, the recipe's
            is ignored. A resumed run does not need it.
        branch: A run to go on from in a new --out, with its optimizer state, its step and its place in the data.
            Whatever the command leaves open comes from that run.
        branch_step: The step of its checkpoint to start from.
        ds_config: A DeepSpeed JSON: a file of yours, or the name of one in ds_configs/.
    """

    recipe: str = "demo"
    data: list[str] | None = None
    mix: list[float] | None = None
    out: str | None = None
    init: str | None = None
    branch: str | None = None
    branch_step: int | Literal["best", "last", "latest"] = "last"
    ds_config: str = "zero2"


@dataclass(frozen=True)
class ScheduleSettings:
    """The run's length, batch and learning rate.

    Args:
        epochs: The length in passes over the data, or in as many samples of a mix. A finished run goes on if this is
            raised.
        steps: The length in steps, instead.
        more_steps: A branch's length in steps after its start, instead.
        batch: The global batch size, in samples. It is rounded to whole packs.
        lr: The peak learning rate, on AdamW's scale. By default it follows from the model's width and the batch.
        lr_by_size: A recipe's own rate for some sizes, where --lr is not given.
        warmup: A share of the run (below 1), or steps.
        decay: The last share of the run, over which the rate falls linearly to zero. With 1, it is never constant.
        shuffle_steps: Each epoch shuffles the packs of so many steps at a time. With 1, it only shuffles the shards.
            A rank keeps its part of a few such windows in memory.
    """

    epochs: float | None = None
    steps: int | None = None
    more_steps: int | None = None
    batch: int = 64
    lr: float | None = None
    lr_by_size: dict[Size, float] | None = None
    warmup: float = 0.02
    decay: float = 0.7
    shuffle_steps: int = 16

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, steps=self.steps, batch=self.batch, lr=self.lr)
        require_positive(more_steps=self.more_steps, shuffle_steps=self.shuffle_steps)
        if self.epochs and self.steps:
            raise UserError("--epochs and --steps both set the run's length; give one")
        if not 0 <= self.warmup < math.inf:
            raise UserError(f"--warmup {self.warmup:g} is neither a share of the run nor a number of steps")
        if not 0 <= self.decay <= 1:
            raise UserError(f"--decay {self.decay:g} is not a share of the run, from 0 to 1")

    def resolved(self, size: Size) -> Self:
        return replace(self, lr=self.lr or (self.lr_by_size or {}).get(size))


@dataclass(frozen=True)
class OptimizerSettings:
    """The optimizer.

    Args:
        name: Muon for the hidden matrices and AdamW for the rest, or AdamW for all. The default is adamw with --apex,
            with a --ds_config that names it, and with an --init that is not dbert's own.
        betas: The decay rates of Adam's two moments.
        eps: Added to the root of the second moment.
        matrix_rate: Muon's rate, as a multiple of --lr. By default 1.5, and 3 after --init.
        embedding_rate: The embeddings' rate beside Muon, as a multiple of --lr. By default 10, and 5 after --init.
        weight_decay: On matrices and embeddings. By default 0.01 with adamw or pretrained weights (after --init, or in
            a branch onto another mix), and otherwise it grows with the epochs.
        ngram_rate: The n-gram table's rate, as a multiple of --lr. By default it falls from 5 to 1 with the epochs,
            and is 0.5 if the table is pretrained.
        ngram_decay: Its weight decay. By default enough to forget a sample before it comes again; 0 if pretrained.
        graft_rate: The rate of the parts that BERT and GPT-2 lack, as a multiple of --lr. By default up to 10 after
            such an --init, except in the paper's form, and otherwise 1.
        clip: The largest gradient norm; 0 switches clipping off.
    """

    name: Literal["muon", "adamw"] = "muon"
    betas: tuple[float, float] = (0.9, 0.98)
    eps: float = 1e-8
    matrix_rate: float | None = None
    embedding_rate: float | None = None
    weight_decay: float | None = None
    ngram_rate: float | None = None
    ngram_decay: float | None = None
    graft_rate: float | None = None
    clip: float = 1.0

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise UserError(f"--optimizer.betas {list(self.betas)} must each be from 0 to below 1")
        require_positive(**{f"optimizer.{name}": getattr(self, name) for name in ("matrix_rate", "embedding_rate")})
        for name in ("eps", "weight_decay", "ngram_rate", "ngram_decay", "graft_rate", "clip"):
            if not (getattr(self, name) or 0) >= 0:
                raise UserError(f"--optimizer.{name} must be 0 or more")


@dataclass(frozen=True)
class Intervals:
    """How often things happen. All also happen at the last step.

    Args:
        log_every: Steps between log lines and TensorBoard points.
        validate_every: Steps between validations, or a share of the run (below 1). By default ten times, or less
            often if validation would take over a tenth of the time.
        save_every: Steps between checkpoints.
        save_minutes: The most minutes between checkpoints.
    """

    log_every: int = 10
    validate_every: float | None = None
    save_every: int = 500
    save_minutes: float = 30.0

    def __post_init__(self) -> None:
        require_positive(**vars(self))


@dataclass(frozen=True)
class ValidationSettings:
    """Validation.

    Args:
        validate_packs: The number of validation packs to score, of each corpus. By default from 16 to 512, as many as
            a tenth of the time allows.
        sample_replies: Show replies to a few validation dialogues in TensorBoard.
    """

    validate_packs: int | None = None
    sample_replies: bool = True

    def __post_init__(self) -> None:
        require_positive(validate_packs=self.validate_packs)


@dataclass(frozen=True)
class Safeguards:
    """What is kept, and when a run gives up.

    Args:
        keep: How many of the newest checkpoints to keep, beside the best. Two are always kept.
        max_skipped_steps: The run ends when so many steps in a row are not finite.
        hang_minutes: The run ends when no step or validation batch has ended for so long. The start-up, and a wait
            for an upload, count as part of a step.
    """

    keep: int = 3
    max_skipped_steps: int = 20
    hang_minutes: float = 20.0

    def __post_init__(self) -> None:
        require_positive(**vars(self))


@dataclass(frozen=True)
class ExecutionSettings:
    """How a step runs.

    Args:
        activation_checkpointing: Recompute each layer in the backward pass: slower, in much less memory.
        selective_checkpointing: Recompute only cheap activations, for half the memory. On by default if needed.
        fixed_shapes: Pad each micro-batch to capacities worked out from the data. On by default on a GPU.
        cuda_graph: Replay forward and backward as a CUDA graph, on a GPU with fixed shapes.
        compile: Compile the layers with torch.compile. On by default on a GPU, except under ZeRO-3.
        apex: Use NVIDIA apex's FusedAdam for --optimizer.name adamw.
    """

    activation_checkpointing: bool = False
    selective_checkpointing: bool | None = None
    fixed_shapes: bool | None = None
    cuda_graph: bool = True
    compile: bool | None = None
    apex: bool = False


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The run.

    Args:
        seed: For weights, sample order, masks and dropout.
        dry_run: Check everything, print the plan with advice on it, and stop.
        probe: A dry run that also times a few steps and a validation, and estimates the time. It writes nothing.
        profile: Write a trace of a few early steps, and a table of their time, to OUT/profile.
    """

    seed: int = 0
    dry_run: bool = False
    probe: bool = False
    profile: bool = False
    schedule: Annotated[ScheduleSettings, Section()]
    model: Annotated[ModelSettings, Section("model.")]
    objectives: Annotated[ObjectiveSettings, Section("objectives.")]
    optimizer: Annotated[OptimizerSettings, Section("optimizer.")]
    intervals: Annotated[Intervals, Section()]
    validation: Annotated[ValidationSettings, Section()]
    safeguards: Annotated[Safeguards, Section()]
    execution: Annotated[ExecutionSettings, Section()]

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise UserError(f"--seed {self.seed} is not from 0 to 2^63")


@cache
def training_parser() -> Parser:
    parser = Parser(
        prog="dbert train",
        usage="%(prog)s [--recipe NAME|FILE] [--data URL ...] [--out URL] [FLAG ...]",
        description="Train DialogBERT. The same command again resumes the run. A flag overrides the recipe, which "
        f"overrides the defaults below. The bundled recipes are {', '.join(RECIPES)}.",
    )
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # DeepSpeed's launcher adds it, and sets LOCAL_RANK too
    parser.add_settings(Paths)
    parser.add_settings(RunSettings)
    return parser
