"""What users choose of a data set."""

from dataclasses import dataclass, field
from typing import Annotated

from dbert.corpus.splits import split_name
from dbert.errors import UserError, require_positive
from dbert.flags import Section
from dbert.prepare.cleaning.settings import CleaningSettings
from dbert.prepare.engines.settings import EngineSettings

DEFAULT_TOKENIZER = "bert-base-uncased"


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
        overwrite: Replace a split that holds other dialogues.
        task_megabytes: The most text that a task takes. It sets a worker's memory, and changes no byte of the output.
    """

    split: str | None = None
    holdout: int = 0
    train_tokenizer: int | None = None
    max_turn_tokens: int | None = None
    context_turns: int | None = None
    overwrite: bool = False
    task_megabytes: float = 32.0
    cleaning: Annotated[CleaningSettings, Section()] = field(default_factory=CleaningSettings)
    engine: Annotated[EngineSettings, Section()] = field(default_factory=EngineSettings)

    def __post_init__(self) -> None:
        require_positive(task_megabytes=self.task_megabytes)
        if self.holdout < 0:
            raise UserError(f"--holdout {self.holdout} is not a number of dialogues")
        if self.default_split == "validation" and self.holdout:
            raise UserError("--holdout moves dialogues to validation, so it cannot go with --split validation")

    @property
    def default_split(self) -> str:
        return split_name(self.split or "train")

    @property
    def task_bytes(self) -> int:
        return max(1, round(self.task_megabytes * 2**20))

    @property
    def asked_limits(self) -> dict[str, int]:
        asked = {"max_turn_tokens": self.max_turn_tokens, "context_turns": self.context_turns}
        return {name: value for name, value in asked.items() if value is not None}
