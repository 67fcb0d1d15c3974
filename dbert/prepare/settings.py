"""What users choose of a data set."""

from dataclasses import dataclass

from dbert.corpus.splits import split_name
from dbert.errors import UserError, require_positive

DEFAULT_TOKENIZER = "bert-base-uncased"


@dataclass(frozen=True)
class PrepareSettings:
    """What to make of the dialogues.

    Args:
        split: train (the default), validation (also val, valid or dev) or test. Of a file with splits of its own,
            only this one is taken.
        holdout: Dialogues to move to the validation split. A tree stays together, and so do repeats.
        dedupe: Drop dialogues that repeat an earlier one of their split.
        train_tokenizer: Build a lossless vocabulary of this size from the corpus, in place of --tokenizer.
        max_turn_tokens: Where a turn is cut, counting [CLS] and [SEP]. By default the model's, the data set's, or 30.
        context_turns: Turns that a reply sees before it. By default the model's, the data set's, or 7.
        workers: Processes that tokenise. By default, one for each core.
        overwrite: Replace a split that holds other dialogues.
    """

    split: str | None = None
    holdout: int = 0
    dedupe: bool = False
    train_tokenizer: int | None = None
    max_turn_tokens: int | None = None
    context_turns: int | None = None
    workers: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_positive(workers=self.workers)
        if self.holdout < 0:
            raise UserError(f"--holdout {self.holdout} is not a number of dialogues")
        if self.default_split == "validation" and self.holdout:
            raise UserError("--holdout moves dialogues to validation, so it cannot go with --split validation")

    @property
    def default_split(self) -> str:
        return split_name(self.split or "train")

    @property
    def asked_limits(self) -> dict[str, int]:
        asked = {"max_turn_tokens": self.max_turn_tokens, "context_turns": self.context_turns}
        return {name: value for name, value in asked.items() if value is not None}
