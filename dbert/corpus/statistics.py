"""Counts what was read and what was dropped. The statistics of a corpus are the sum of those of its parts."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from dbert.corpus.dialogue import Turn

logger = logging.getLogger(__name__)

MessageParts = tuple[str | int, ...]  # the parts of a warning; each integer is a line number

_MAX_WARNINGS = 8  # of each kind


@dataclass
class LayoutCount:
    """Counts the files that were read with one layout, and keeps a few of their dialogues as examples."""

    first_file: str = ""
    examples: list[list[Turn]] = field(default_factory=list)
    files: int = 0
    dialogues: int = 0
    turns: int = 0


@dataclass
class Statistics:
    is_quiet: bool = False  # record warnings without logging them
    layouts: dict[str, LayoutCount] = field(default_factory=dict)  # keyed by the layout's flags
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, list[MessageParts]] = field(default_factory=dict)
    kept: int = 0  # dialogues
    speakers: Counter[str] = field(default_factory=Counter)
    sources: set[str] = field(default_factory=set)  # the sources that had a file of dialogues
    listed_ids: set[str] = field(default_factory=set)  # the ids from the split lists that some dialogue had
    named_for_splits: dict[str, str] = field(default_factory=dict)  # a file's name, by the split that it suggests
    unseen_keys: dict[str, str] = field(default_factory=dict)  # a key that a flag names -> a file without it
    found_keys: set[str] = field(default_factory=set)  # the keys that flags name and that some record had

    def leave_out(self, kind: str, *parts: str | int) -> None:
        """Counts one dropped item of this kind, and warns of it."""
        self.dropped[kind] += 1
        self.warn(kind, "left out: ", *parts)

    def warn(self, kind: str, *parts: str | int) -> None:
        """Records and logs a warning, unless there are already enough of its kind."""
        if len(earlier := self.warnings.setdefault(kind, [])) < _MAX_WARNINGS:
            earlier.append(parts)
            if not self.is_quiet:
                logger.warning("%s", "".join(map(str, parts)))

    def add_layout(self, flags: str, more: LayoutCount) -> LayoutCount:
        total = self.layouts.setdefault(flags, LayoutCount(more.first_file, more.examples))
        total.files += more.files
        total.dialogues += more.dialogues
        total.turns += more.turns
        return total

    def add(self, later: "Statistics", lines_before: int = 0) -> None:
        """Merges in the statistics of a later part of the input, shifting its line numbers by `lines_before`."""
        for flags, more in later.layouts.items():
            self.add_layout(flags, more)
        for kind, warnings in later.warnings.items():
            for parts in warnings:
                self.warn(kind, *(part + lines_before if isinstance(part, int) else part for part in parts))
        self.kept += later.kept
        for name in ("dropped", "speakers", "sources", "listed_ids", "found_keys"):
            getattr(self, name).update(getattr(later, name))
        self.named_for_splits |= later.named_for_splits
        self.unseen_keys |= later.unseen_keys
