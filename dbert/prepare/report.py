"""Collects and words the report that `prepare` prints."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from dbert.corpus.dialogue import Turn
from dbert.corpus.splits import SPLITS
from dbert.corpus.statistics import Statistics
from dbert.data.split import COUNTED, Split
from dbert.errors import DamagedError, excerpt
from dbert.prepare.draft import Draft
from dbert.prepare.overlap import Overlap, PackSource, overlaps
from dbert.prepare.serialized import dialogues_in
from dbert.prepare.tables import Concatenation
from dbert.prepare.tasks import Tasks

logger = logging.getLogger(__name__)

_WORRYING_CUT_SHARE = 0.10
_WORRYING_UNKNOWN_SHARE = 0.05
_WORRYING_OVERLAP = 0.10
_DIALOGUES_TO_COUNT_REPLIES_IN = 50_000  # `prepare` has shuffled them, so the first are a fair sample
_REPLIES_SHOWN = 5
_TURNS_SHOWN = 4


@dataclass
class Report:
    statistics: Statistics = field(default_factory=Statistics)
    dropped: Counter[str] = field(default_factory=Counter)
    files_of_windows: list[str] = field(default_factory=list)
    repeats_kept: int = 0
    counts: dict[str, Counter[str]] = field(default_factory=dict)  # by split, as are the next two
    replies: dict[str, Counter[str]] = field(default_factory=dict)
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    roles: dict[str, list[str]] = field(default_factory=dict)  # by split, if it stores speakers
    listed_roles: tuple[str, ...] = ()

    def count_replies(self, split: str, dialogues: Concatenation) -> None:
        first = dialogues.between(0, _DIALOGUES_TO_COUNT_REPLIES_IN).tables()
        replies = (dialogue.replies.values() for table in first for dialogue in dialogues_in(table))
        self.replies[split] = Counter(chain.from_iterable(replies))

    def add_splits(self, drafts: dict[str, Draft], stored: dict[str, Split], tasks: Tasks) -> None:
        """Records the drafts' counts, and measures how the other splits overlap with train."""
        self.counts = {name: drafts[name].counts for name in SPLITS if name in drafts}
        self.roles = {name: [*roles.values()] for name in drafts if (roles := drafts[name].manifest.roles) is not None}
        self.dropped["turns that no reply sees"] = sum(counts["unseen turns"] for counts in self.counts.values())
        splits: dict[str, PackSource] = {**stored, **drafts}
        others = [name for name in SPLITS[1:] if name in splits and ("train" in drafts or name in drafts)]
        try:
            if "train" in splits and others:
                self.overlaps = overlaps(splits["train"], {name: splits[name].packs() for name in others}, tasks)
        except DamagedError as damage:
            logger.warning("the overlap between splits is unknown, since %s", damage)

    def lines(self) -> Iterator[str]:
        for description, layout in self.statistics.layouts.items():
            more = f" and {layout.files - 1:,} more files" if layout.files > 1 else ""
            yield f"Read {layout.first_file}{more}: {layout.dialogues:,} dialogues, {layout.turns:,} turns"
            yield f"  layout: {description}"
            yield from (f"  - {_format_example(example)}" for example in layout.examples)
        if files := self.files_of_windows:
            more = f" and {len(files) - 1:,} more files" if files[1:] else ""
            yield f"Merged the overlapping windows of {files[0]}{more}; --windows false keeps each record as it is"
        dropped = [f"{count:,} {what}" for what, count in (self.statistics.dropped + self.dropped).items()]
        yield f"Dropped: {'; '.join(dropped) or 'nothing'}"
        if self.repeats_kept:
            yield f"Kept {self.repeats_kept:,} dialogues that repeat an earlier one; --dedupe drops them"
        for name, counts in self.counts.items():
            yield f"{name}: " + ", ".join(f"{counts[column]:,} {column}" for column in COUNTED)
            yield f"  {_cut_share(counts):.1%} of turns cut, {_unknown_share(counts):.2%} of tokens unknown"
            if name in self.roles:
                yield f"  speakers are stored; roles: {', '.join(self.roles[name]) or 'none'}"
            yield f"  {_format_commonest_replies(self.replies[name], counts['samples'])}"
        for name, overlap in self.overlaps.items():
            dialogues = f"{overlap.dialogues.sum():,} of {len(overlap.dialogues):,} {name} dialogues"
            pairs = f"{overlap.pairs.mean():.1%} of its replies with the turn before them"
            yield f"Also in train, as tokens: {dialogues}, and {pairs}"

    def warnings(self) -> Iterator[str]:
        counts = sum(self.counts.values(), Counter[str]())
        if (cut := max(map(_cut_share, self.counts.values()))) > _WORRYING_CUT_SHARE:
            yield f"{cut:.0%} of the turns are cut at the limit; a higher --max_turn_tokens would keep more of them"
        if (unknown := _unknown_share(counts)) > _WORRYING_UNKNOWN_SHARE:
            yield f"{unknown:.0%} of the tokens are [UNK]: does --tokenizer suit this language?"
        if absent := set(self.listed_roles).difference(*self.roles.values()):
            yield f"no speaker is {' or '.join(sorted(absent))}, which --roles lists"
        for name, overlap in self.overlaps.items():
            if (shared := overlap.dialogues.mean()) > _WORRYING_OVERLAP:
                yield f"{shared:.0%} of the {name} dialogues are in train too, so their scores will flatter the model"


def _format_commonest_replies(replies: Counter[str], samples: int) -> str:
    among = f" among {replies.total():,} of them" if replies.total() < samples else ""
    common = [f"{excerpt(text)} {count:,}" for text, count in replies.most_common(_REPLIES_SHOWN) if count > 1]
    return f"commonest replies{among}: {', '.join(common) or 'none is repeated'}"


def _format_example(turns: list[Turn]) -> str:
    shown = [f"{excerpt(speaker)[1:-1]}: " * bool(speaker) + excerpt(text) for text, speaker, *_ in turns]
    return " | ".join([*shown[:_TURNS_SHOWN], *["..."] * (len(turns) > _TURNS_SHOWN)])


def _cut_share(counts: Counter[str]) -> float:
    return counts["cut turns"] / counts["turns"]


def _unknown_share(counts: Counter[str]) -> float:
    return counts["unknown tokens"] / (counts["tokens"] - 2 * counts["turns"])  # less [CLS] and [SEP]
