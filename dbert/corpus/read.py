"""Streams the dialogues of users' files, and keeps count of what it finds and what it leaves out."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain

from dbert.corpus.apply.marks import wanted
from dbert.corpus.apply.posts import PostReader
from dbert.corpus.apply.transcripts import transcripts_in
from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.files import File, Files, reporting_damage
from dbert.corpus.findings import Doubt, Findings, NoDialogues, Reading, Tally, head_of
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import Layout, listed
from dbert.corpus.readers.containers import Container, container_of
from dbert.corpus.readers.tables import long_cells
from dbert.corpus.records import Record
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.detection import Detected, detect, records_of, refusal
from dbert.corpus.schema.locating import watching_asides
from dbert.corpus.schema.negatives import suspect_label, watching_label
from dbert.corpus.settings import ReadSettings
from dbert.corpus.speakers import Speakers
from dbert.corpus.trees import Forest
from dbert.corpus.windows import Windows, are_windows
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

_EXAMPLES = 3
_DIALOGUES_TO_FIND_WINDOWS_IN = 20_000  # they may be shuffled
_DATA_NAME = re.compile(r"\.(te?xt|(nd)?jsonl?|[ct]sv|parquet|arrow)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
# Paragraphs and code look just like dialogues of a turn a line.
_PROSE_NAME = re.compile(
    r"(^|/)((read_?me[^/.]*|licen[cs]e|copying|notice|change(log|s)|citation|authors|requirements|makefile)(\.txt)?"
    r"|[^/]*\.(md|rst|tex|bib|cff|html?|xml|svg|css|js|py|ipynb|sh|ya?ml|toml|ini|cfg|lock))$",
    re.IGNORECASE,
)
_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val(?:id(?:ation)?)?|dev|test)(?![a-z])[^/]*$", re.IGNORECASE)


class Corpus:
    """`as_contexts` keeps every dialogue, however few turns it has, so that replies line up with the input."""

    def __init__(self, sources: Sequence[Location], settings: ReadSettings, as_contexts: bool = False) -> None:
        self._sources, self._settings, self._as_contexts = sources, settings, as_contexts
        self.findings = Findings()
        self._id_lists = IdLists(settings)
        self._speakers: Counter[str] = Counter()
        self._named_for_splits: dict[str, str] = {}
        self._forest, self._windows = Forest(self.findings), Windows(self.findings)
        self._of_forest: tuple[Layout, Reading] | None = None

    def dialogues(self) -> Iterator[Dialogue]:
        has_dialogues = False
        with closing(self._forest), closing(self._windows), long_cells():
            for dialogue in chain(*map(self._read_source, self._sources), self._put_aside()):
                has_dialogues = True
                yield dialogue
        if not has_dialogues:
            raise UserError(self._why_nothing_is_left())
        self._id_lists.report_unseen()
        if len(self._named_for_splits) > 1 and not self._id_lists and not self._as_contexts:
            logger.warning(
                "%s went into one split, since a file's name never chooses it; to keep them apart, prepare each with "
                "its own --split (--files chooses among those in a folder or an archive)",
                " and ".join(self._named_for_splits.values()),
            )

    def _read_source(self, source: Location) -> Iterator[Dialogue]:
        files_read = 0
        for file in Files(self._settings.files).of(source):
            try:
                with reporting_damage(file.name):
                    yield from self._read_file(file)
                files_read += 1
            except NoDialogues as reason:
                if file.is_chosen:
                    raise
                self.findings.leave_out("files without dialogues", str(reason))
        if not files_read:
            pattern = f" that matches --files {self._settings.files}" if self._settings.files else ""
            raise UserError(f"{source} holds no file of dialogues{pattern}")

    def _read_file(self, file: File) -> Iterator[Dialogue]:
        reading = Reading(file.name, self._settings, self.findings, self._as_contexts)
        container, asked = None, self._settings.filled()
        try:
            container = container_of(file, reading)
            found = detect(container, asked, reading)
        except (Doubt, UserError) as problem:
            error = refusal(problem, container, asked, reading) if isinstance(problem, Doubt) and container else problem
            # Among other files, one that is no text or has no name of data need not be readable.
            if not (file.is_chosen or self._settings.files) and _may_be_no_data(file, is_text=container is not None):
                raise NoDialogues(f"{file.name} holds no dialogues that dbert can read") from None
            raise error from None
        is_bare_text = found.layout.format in ("blocks", "tabs") and not (asked.format or self._settings.files)
        if is_bare_text and not file.is_chosen and _PROSE_NAME.search(file.name):
            raise NoDialogues(f"{file.name} is prose or code, by its name; --files would choose it")
        if named := _NAME_OF_SPLIT.search(file.name):
            self._named_for_splits.setdefault(named[1].lower().replace("dev", "val")[:3], file.name)
        try:
            yield from self._apply(found, container, reading)
        except Doubt as doubt:
            raise refusal(doubt, container, asked, reading) from None

    def _apply(self, found: Detected, container: Container, reading: Reading) -> Iterator[Dialogue]:
        layout = found.layout
        records: Iterable[Record] = records_of(container, layout, reading, watching_asides(layout, reading))
        if not self._as_contexts and (label := suspect_label(Columns([each.value for each in found.sample]), layout)):
            records = watching_label(records, label, layout)
        if layout.has_linked_rows:
            self._forest.add(PostReader(layout).of_rows(wanted(records, layout, reading), reading), reading)
            self._of_forest = self._of_forest or (layout, reading)
            self._count_file(layout, Tally(reading.name))
            return
        tally = Tally(reading.name)
        dialogues = self._spoken(transcripts_in(records, layout, reading), layout, tally, reading)
        if layout.windows is None and not (layout.has_a_turn_a_row or self._as_contexts):
            head = head_of(dialogues, lambda each: sum(map(len, each.turns)), _DIALOGUES_TO_FIND_WINDOWS_IN)
            is_of_trees = any(dialogue.family for dialogue in head) and not listed(layout.dialogue_column)
            layout = layout.filled(windows=(not is_of_trees and are_windows(head)) or None)
            dialogues = chain(head, dialogues)
        if layout.windows and not self._as_contexts:
            self._windows.add(dialogues)
        else:
            yield from dialogues
        if tally.turns <= tally.dialogues * (not self._as_contexts) and not (layout.where or layout.weight_column):
            raise NoDialogues(f"{reading.name}, read with {layout}, has no dialogue of two turns or more")
        self._count_file(layout, tally)

    def _put_aside(self) -> Iterator[Dialogue]:
        """Trees and windows, whose parts may lie in any of the files."""
        if self._of_forest:
            layout, reading = self._of_forest
            yield from self._spoken(self._forest.paths(), layout, self.findings.layouts[str(layout)], reading)
        yield from self._windows.dialogues()

    def _spoken(
        self, transcripts: Iterator[Transcript], layout: Layout, tally: Tally, reading: Reading
    ) -> Iterator[Dialogue]:
        head = head_of(transcripts, lambda transcript: sum(map(len, transcript.turns)))
        speakers = Speakers(head, reading, self._speakers, bool(layout.speaker_labels))
        tally.examples = [speakers.named(transcript) for transcript in head[:_EXAMPLES]]
        are_windows_by_id = layout.windows and listed(layout.dialogue_column)
        for transcript in chain(head, transcripts):
            tally.dialogues += 1
            tally.turns += len(transcript.turns)
            if self._as_contexts:
                yield Dialogue([turn.text for turn in speakers.speech(speakers.named(transcript))])
            elif dialogue := speakers.dialogue(transcript, self._split_of(transcript, reading)):
                yield dialogue._replace(family=transcript.id) if are_windows_by_id else dialogue

    def _count_file(self, layout: Layout, own: Tally) -> None:
        tally = self.findings.layouts.setdefault(str(layout), Tally(own.first_file, own.examples))
        tally.files, tally.dialogues, tally.turns = (
            tally.files + 1,
            tally.dialogues + own.dialogues,
            tally.turns + own.turns,
        )

    def _split_of(self, transcript: Transcript, reading: Reading) -> str | None:
        if not self._id_lists:
            return transcript.split
        if transcript.id is None:
            raise UserError(f"{reading.name} has dialogues with no id to find in the lists; --dialogue_column names it")
        return self._id_lists.split_of(transcript.id) or transcript.split

    def _why_nothing_is_left(self) -> str:
        if self._speakers:
            speakers = ", ".join(speaker or "(no name)" for speaker, _ in self._speakers.most_common(8))
            return f"no reply is by --reply_role {self._settings.reply_role}; the speakers are {speakers}"
        dropped = ", ".join(f"{count:,} {what}" for what, count in self.findings.dropped.items() if count)
        return f"{', '.join(map(str, self._sources))} has no dialogue of two turns or more, after dropping {dropped}"


def _may_be_no_data(file: File, is_text: bool) -> bool:
    return bool(_PROSE_NAME.search(file.name)) or not (is_text or _DATA_NAME.search(file.name))
