"""What users ask to have dropped."""

from dataclasses import dataclass, field

from dbert.errors import UserError, require_positive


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
