"""What reading has found and left out. The statistics of a corpus are the sum of those of its parts."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from dbert.corpus.dialogue import Turn

logger = logging.getLogger(__name__)

Words = tuple[str | int, ...]  # of a warning, where a number is that of a line

_MOST_WARNINGS = 8  # of each kind


@dataclass
class LayoutCount:
    """Counts the files that were read in one way."""

    first_file: str = ""
    examples: list[list[Turn]] = field(default_factory=list)
    files: int = 0
    dialogues: int = 0
    turns: int = 0


@dataclass
class Statistics:
    is_quiet: bool = False  # it keeps its warnings, and logs none
    layouts: dict[str, LayoutCount] = field(default_factory=dict)  # by their flags
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, list[Words]] = field(default_factory=dict)
    kept: int = 0  # dialogues
    speakers: Counter[str] = field(default_factory=Counter)
    sources: set[str] = field(default_factory=set)  # those with a file of dialogues
    listed_ids: set[str] = field(default_factory=set)  # those that a dialogue has
    named_for_splits: dict[str, str] = field(default_factory=dict)  # a file's name, by the split that it suggests
    awaited_keys: dict[str, str] = field(default_factory=dict)  # that a flag names, each with a file that lacks it
    found_keys: set[str] = field(default_factory=set)

    def leave_out(self, kind: str, *words: str | int) -> None:
        self.dropped[kind] += 1
        self.warn(kind, "left out: ", *words)

    def warn(self, kind: str, *words: str | int) -> None:
        if len(earlier := self.warnings.setdefault(kind, [])) < _MOST_WARNINGS:
            earlier.append(words)
            if not self.is_quiet:
                logger.warning("%s", "".join(map(str, words)))

    def count(self, flags: str, more: LayoutCount) -> LayoutCount:
        total = self.layouts.setdefault(flags, LayoutCount(more.first_file, more.examples))
        total.files += more.files
        total.dialogues += more.dialogues
        total.turns += more.turns
        return total

    def add(self, later: "Statistics", lines_before: int = 0) -> None:
        for flags, more in later.layouts.items():
            self.count(flags, more)
        for kind, warnings in later.warnings.items():
            for words in warnings:
                self.warn(kind, *(word + lines_before if isinstance(word, int) else word for word in words))
        self.kept += later.kept
        for name in ("dropped", "speakers", "sources", "listed_ids", "found_keys"):
            getattr(self, name).update(getattr(later, name))
        self.named_for_splits |= later.named_for_splits
        self.awaited_keys |= later.awaited_keys
