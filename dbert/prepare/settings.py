"""Defines the flags of `dbert prepare`."""

from dataclasses import dataclass, field
from typing import Annotated

from dbert.corpus.splits import require_split
from dbert.errors import UserError, require_positive
from dbert.flags import Section

DEFAULT_TOKENIZER = "bert-base-uncased"


@dataclass(frozen=True)
class CleaningSettings:
    """What to drop. The report counts each kind.

    Args:
        exclude: Test files or prepared data sets. Drop dialogues that hold one of theirs, or share 13 words in a row.
        dedupe: Drop dialogues that repeat an earlier one of their split.
        similarity: Dedupe, and also drop near-duplicates whose replies have about this Jaccard similarity, such as 0.8.
        max_same_reply: Train the same reply at most so many times. Further copies are only context.
        max_repetition: Drop dialogues in which a syllable, word or phrase comes more than so many times in a row.
        drop_urls: Drop dialogues with a URL.
        block_list: A file with a word or phrase a line. Drop dialogues that have any.
    """

    exclude: list[str] = field(default_factory=list, metadata={"action": "extend"})
    dedupe: bool = False
    similarity: float | None = None
    max_same_reply: int | None = None
    max_repetition: int | None = None
    drop_urls: bool = False
    block_list: str | None = None

    def __post_init__(self) -> None:
        require_positive(max_same_reply=self.max_same_reply)
        if self.similarity is not None and not 0.5 <= self.similarity <= 0.95:
            raise UserError(f"--similarity {self.similarity:g} is not from 0.5 to 0.95")
        if self.max_repetition is not None and not 2 <= self.max_repetition <= 1000:
            raise UserError(f"--max_repetition {self.max_repetition} is not from 2 to 1000")

    @property
    def drops_repeats(self) -> bool:
        return self.dedupe or bool(self.similarity)


@dataclass(frozen=True)
class ExecutorSettings:
    """Where the work is done. None of this changes the data set.

    Args:
        workers: Processes on this machine, or on each node. By default, one for each core.
        slurm_nodes: Spread the tasks over this many Slurm nodes: the job's own inside a job, or else whole nodes that
            srun asks for. Needs the `cluster` extra.
        scratch: The folder for the tasks' files. By default in $TMPDIR, or in a local --out if the tasks are spread
            over nodes, which must all see it.
    """

    workers: int | None = None
    slurm_nodes: int | None = None
    scratch: str | None = None

    def __post_init__(self) -> None:
        require_positive(workers=self.workers, slurm_nodes=self.slurm_nodes)

    @property
    def is_spread(self) -> bool:
        """Tells whether tasks run on other nodes, so that the scratch folder must be shared."""
        return self.slurm_nodes is not None


@dataclass(frozen=True)
class PrepareSettings:
    """What to make of the dialogues.

    Args:
        split: train (the default), validation (also val, valid or dev) or test. Of a file with splits of its own,
            only this one is taken.
        holdout: Dialogues to move to the validation split. A tree stays together, and so do repeats.
        train_tokenizer: Build a lossless vocabulary of this size from the corpus, in place of --tokenizer.
        max_turn_tokens: Where a turn is cut, counting [CLS] and [SEP]. By default the model's, the data set's, or 30.
        context_turns: Turns that a reply sees before it. By default the model's, the data set's, or 7.
        roles: Speakers' names to keep, beside role words such as customer and agent. Any other speaker gets a number.
        overwrite: Replace a split that holds other dialogues.
        task_megabytes: The most text that a task takes. It sets a worker's memory, and changes no byte of the output.
    """

    split: str | None = None
    holdout: int = 0
    train_tokenizer: int | None = None
    max_turn_tokens: int | None = None
    context_turns: int | None = None
    roles: list[str] = field(default_factory=list)
    overwrite: bool = False
    task_megabytes: float = 32.0
    cleaning: Annotated[CleaningSettings, Section()] = field(default_factory=CleaningSettings)
    executor: Annotated[ExecutorSettings, Section()] = field(default_factory=ExecutorSettings)

    def __post_init__(self) -> None:
        require_positive(task_megabytes=self.task_megabytes)
        if self.holdout < 0:
            raise UserError(f"--holdout {self.holdout} is not a number of dialogues")
        if self.default_split == "validation" and self.holdout:
            raise UserError("--holdout moves dialogues to validation, so it cannot go with --split validation")

    @property
    def default_split(self) -> str:
        return require_split(self.split or "train")

    @property
    def task_bytes(self) -> int:
        return max(1, round(self.task_megabytes * 2**20))

    @property
    def asked_limits(self) -> dict[str, int]:
        asked = {"max_turn_tokens": self.max_turn_tokens, "context_turns": self.context_turns}
        return {name: value for name, value in asked.items() if value is not None}
