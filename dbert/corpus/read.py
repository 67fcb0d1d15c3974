"""Streams the dialogues of users' files, and keeps count of what it finds and what it leaves out."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain

from dbert.corpus import neighbours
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
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.detection import Detected, detect, keys_may_come_later, records_of, refusal, tried
from dbert.corpus.schema.late_keys import watching_keys
from dbert.corpus.schema.locating import watching_asides
from dbert.corpus.schema.negatives import LabelWatch, suspect_labels
from dbert.corpus.settings import ReadSettings
from dbert.corpus.speakers import Speakers
from dbert.corpus.trees import Forest
from dbert.corpus.windows import Windows, are_windows
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

_EXAMPLES = 3
_DIALOGUES_TO_FIND_WINDOWS_IN = 20_000  # they may be shuffled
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
        self._of_forest: tuple[Layout, Tally, Reading] | None = None
        self._labels = LabelWatch()
        self._doubted: Callable[[Doubt], UserError]  # words a doubt about the last file that had such a label

    def dialogues(self) -> Iterator[Dialogue]:
        has_dialogues = False
        with closing(self._forest), closing(self._windows), closing(self._labels), long_cells():
            for dialogue in chain(self._of_files(), self._put_aside()):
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

    def _of_files(self) -> Iterator[Dialogue]:
        """Windows, and the two values of a label, may also be spread over several."""
        dialogues: Iterator[Dialogue] = chain(*map(self._read_source, self._sources))
        are_overlapping = False
        if self._settings.windows is None and not self._as_contexts:
            are_overlapping, dialogues = _are_windows(
                dialogues, lambda: sum(each.files for each in self.findings.layouts.values()) > 1
            )
        if are_overlapping:
            self._windows.add(dialogues)
            self.findings.layouts = {
                flags + " --windows true" * ("--windows" not in flags): tally
                for flags, tally in self.findings.layouts.items()
            }
        else:
            yield from dialogues
        try:
            self._labels.refuse_doubt()
        except Doubt as doubt:
            raise self._doubted(doubt) from None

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
        reading = Reading(file.name, self._settings, self.findings, self._as_contexts, is_chosen=file.is_chosen)
        asked, is_found = self._settings.filled(), not (file.is_chosen or self._settings.files or self._settings.reader)
        may_be_unreadable = is_found and neighbours.may_be_unreadable(file)
        try:
            container = container_of(file, reading)
            found = self._detect(file, container, asked, reading)
        except UserError:
            if may_be_unreadable:
                raise NoDialogues(f"{file.name} holds no dialogues that dbert can read") from None
            raise
        if is_found and not asked.format and neighbours.only_looks_like_dialogues(file, found.layout):
            raise NoDialogues(f"{file.name} is prose, code or metadata, by its name; --files would choose it")
        if named := _NAME_OF_SPLIT.search(file.name):
            self._named_for_splits.setdefault(named[1].lower().replace("dev", "val")[:3], file.name)
        try:
            yield from self._apply(found, container, reading)
        except Doubt as doubt:
            raise refusal(doubt, container, asked, reading) from None

    def _detect(self, file: File, container: Container, asked: Layout, reading: Reading) -> Detected:
        try:
            return detect(container, asked, reading)
        except Doubt as doubt:
            is_among_others = not file.is_chosen or len(self._sources) > 1
            if is_among_others and neighbours.may_hold_roots(file):
                with suppress(Doubt, UserError):
                    roots = detect(container, asked.filled(parent_column="parent_id"), reading)
                    if roots.layout.has_linked_rows and roots.layout.id_column in names.MESSAGE_ID:
                        return roots
            doubt.has_dialogues &= neighbours.has_data_name(file) or any(tried(doubt, container, asked, reading))
            raise refusal(doubt, container, asked, reading) from None

    def _apply(self, found: Detected, container: Container, reading: Reading) -> Iterator[Dialogue]:
        """The sample may not show all that there is to know, so the rest is watched as it is read."""
        layout = found.layout
        records: Iterable[Record] = records_of(container, layout, reading, watching_asides(layout, reading))
        columns = Columns([each.value for each in found.sample])
        if keys_may_come_later(layout, found.sample) and not self._as_contexts and (columns.rows or layout.text_column):
            records = watching_keys(records, found.sample, layout, reading)
        if labels := not self._as_contexts and suspect_labels(columns, layout):
            records = self._labels.over(records, labels, layout)
            self._doubted = partial(refusal, container=container, asked=self._settings.filled(), reading=reading)
        if layout.has_linked_rows:
            self._forest.add(PostReader(layout).of_rows(wanted(records, layout, reading), reading), reading)
            self._count_file(layout, Tally(reading.name))
            self._of_forest = self._of_forest or (layout, self.findings.layouts[str(layout)], reading)
            return
        tally = Tally(reading.name)
        dialogues = self._spoken(transcripts_in(records, layout, reading), layout, tally, reading)
        if layout.windows is None and not self._as_contexts:
            are_overlapping, dialogues = _are_windows(dialogues)
            layout = layout.filled(windows=are_overlapping or None)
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
            yield from self._spoken(self._forest.paths(), *self._of_forest)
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


def _are_windows(
    dialogues: Iterator[Dialogue], may_be: Callable[[], bool] = lambda: True
) -> tuple[bool, Iterator[Dialogue]]:
    """By the first of them. Gives all of them back."""
    head = head_of(dialogues, lambda each: sum(map(len, each.turns)), _DIALOGUES_TO_FIND_WINDOWS_IN)
    return may_be() and not any(dialogue.family for dialogue in head) and are_windows(head), chain(head, dialogues)
