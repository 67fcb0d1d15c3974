"""What reading some of a corpus has found, how such accounts add up, and the checks that need them all."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from dbert.corpus.findings import Findings, NoDialogues, Tally, encodable
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import Layout
from dbert.corpus.schema.negatives import LabelSample
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val(?:id(?:ation)?)?|dev|test)(?![a-z])[^/]*$", re.IGNORECASE)


@dataclass
class PieceTally:
    """A file that was cut is counted once all of its pieces are in."""

    layout: Layout
    tally: Tally
    lines: int


@dataclass
class Account:
    findings: Findings = field(default_factory=Findings)
    has_dialogues: bool = False
    files_read: Counter[str] = field(default_factory=Counter)  # by source
    named_for_splits: dict[str, str] = field(default_factory=dict)
    speakers: Counter[str] = field(default_factory=Counter)
    listed_ids: set[str] = field(default_factory=set)
    labels: list[LabelSample] = field(default_factory=list)
    piece: PieceTally | None = None
    ties: str | None = None  # why this much could not be read by itself

    def add(self, later: "Account", lines_before: int = 0) -> None:
        self.findings.add(later.findings, lines_before)
        self.has_dialogues |= later.has_dialogues
        self.files_read.update(later.files_read)
        for split, name in later.named_for_splits.items():
            self.named_for_splits.setdefault(split, name)
        self.speakers.update(later.speakers)
        self.listed_ids |= later.listed_ids

    def note_name(self, file_name: str) -> None:
        if named := _NAME_OF_SPLIT.search(file_name):
            self.named_for_splits.setdefault(named[1].lower().replace("dev", "val")[:3], file_name)

    def count_file(self, source: Location, layout: Layout, tally: Tally) -> None:
        self.findings.count(str(layout), replace(tally, files=1))
        self.files_read[encodable(str(source))] += 1

    @contextmanager
    def passing_over_other_files(self, is_chosen: bool) -> Iterator[None]:
        try:
            yield
        except NoDialogues as reason:
            if is_chosen:
                raise
            self.findings.leave_out("files without dialogues", str(reason))

    def check_source(self, source: Location, settings: ReadSettings) -> None:
        if not self.files_read[encodable(str(source))]:
            pattern = f" that matches --files {settings.files}" if settings.files else ""
            raise UserError(f"{source} holds no file of dialogues{pattern}")

    def check_corpus(self, sources: Sequence[Location], settings: ReadSettings, id_lists: IdLists) -> None:
        if not self.has_dialogues:
            raise UserError(self._why_nothing_is_left(sources, settings))
        id_lists.report_unseen(self.listed_ids)
        if len(self.named_for_splits) > 1 and not id_lists:
            logger.warning(
                "%s went into one split, since a file's name never chooses it; to keep them apart, %s (--files chooses "
                "among those in a folder or an archive)",
                " and ".join(self.named_for_splits.values()),
                "give --validation and --test their own"
                if settings.label_column
                else "prepare each with its own --split",
            )

    def _why_nothing_is_left(self, sources: Sequence[Location], settings: ReadSettings) -> str:
        if self.speakers:
            speakers = ", ".join(speaker or "(no name)" for speaker, _ in self.speakers.most_common(8))
            return f"no reply is by --reply_role {settings.reply_role}; the speakers are {speakers}"
        names = ", ".join(dict.fromkeys(map(str, sources)))
        dropped = ", ".join(f"{count:,} {what}" for what, count in self.findings.dropped.items() if count)
        return f"{names} has no dialogue of two turns or more, after dropping {dropped}"
