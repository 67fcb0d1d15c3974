"""Streams the dialogues of users' files, and keeps count of what it finds and what it leaves out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain

from dbert.corpus.account import Account, PieceTally
from dbert.corpus.apply.marks import wanted
from dbert.corpus.apply.posts import PostReader
from dbert.corpus.apply.transcripts import transcripts_in
from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.files import File, Files, locations_in, reporting_damage
from dbert.corpus.findings import Doubt, Findings, Inseparable, Reading, Tally, example_of, head_of
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import Layout, listed
from dbert.corpus.opened import Opened
from dbert.corpus.pieces import BLOCK_BYTES, Cut, Piece, allows_cuts
from dbert.corpus.readers.label_files import is_label_file
from dbert.corpus.readers.tables import long_cells
from dbert.corpus.records import Record
from dbert.corpus.schema.negatives import LabelWatch
from dbert.corpus.settings import ReadSettings
from dbert.corpus.speakers import Speakers
from dbert.corpus.trees import Forest
from dbert.corpus.windows import Windows, are_windows
from dbert.errors import UserError
from dbert.storage import Location

_EXAMPLES = 3
_DIALOGUES_TO_FIND_WINDOWS_IN = 20_000  # they may be shuffled


class Corpus:
    """`as_contexts` keeps every dialogue and every turn's place, so that replies and labels line up with the input."""

    def __init__(
        self, sources: Sequence[Location], settings: ReadSettings, as_contexts: bool = False, needs_labels: bool = False
    ) -> None:
        self._sources, self._settings = sources, settings
        self._reader = Reader(settings, as_contexts=as_contexts, needs_labels=needs_labels)
        self.findings = self._reader.account.findings

    def dialogues(self) -> Iterator[Dialogue]:
        reader = self._reader
        with reader.running():
            for dialogue in reader.of_corpus(self._pieces()):
                reader.account.has_dialogues = True
                yield dialogue
        reader.account.check_corpus(self._sources, self._settings, reader.id_lists)

    def _pieces(self) -> Iterator[Piece]:
        for source in self._sources:
            yield from (Piece(source, location, len(self._sources) > 1) for location in locations_in(source))
            self._reader.account.check_source(source, self._settings)


class Reader:
    """One that reads only a part logs nothing, and raises `Inseparable` where it would need the other parts."""

    def __init__(
        self, settings: ReadSettings, *, as_contexts: bool = False, needs_labels: bool = False, is_part: bool = False
    ) -> None:
        self._settings, self._is_part = settings, is_part
        self._as_contexts, self._needs_labels = as_contexts, needs_labels
        self._findings = Findings(is_quiet=is_part)
        self.account, self.id_lists, self.labels = Account(self._findings), IdLists(settings), LabelWatch()
        self._forest, self._windows = Forest(self._findings), Windows(self._findings)
        self._of_forest: tuple[Layout, Tally, Reading] | None = None
        self._last_labelled: Opened

    @contextmanager
    def running(self) -> Iterator[None]:
        with closing(self._forest), closing(self._windows), closing(self.labels), long_cells():
            yield

    def of_corpus(self, pieces: Iterable[Piece]) -> Iterator[Dialogue]:
        """Trees, windows and the two values of a label may be spread over several files."""
        dialogues: Iterator[Dialogue] = chain.from_iterable(map(self.of_piece, pieces))
        are_overlapping = False
        if self._settings.windows is None and not self._as_contexts:
            are_overlapping, dialogues = _are_windows(
                dialogues, lambda: sum(each.files for each in self._findings.layouts.values()) > 1
            )
        if are_overlapping:
            self._put_windows_aside(dialogues, "the corpus")
            self._findings.layouts = {
                flags + " --windows true" * ("--windows" not in flags): tally
                for flags, tally in self._findings.layouts.items()
            }
        else:
            yield from dialogues
        try:
            self.labels.refuse_doubt()
        except Doubt as doubt:
            raise self._last_labelled.refusal(doubt) from None
        if self._of_forest:
            yield from self._spoken(self._forest.paths(), *self._of_forest)
        yield from self._windows.dialogues()

    def of_piece(self, piece: Piece) -> Iterator[Dialogue]:
        block_bytes = BLOCK_BYTES if self._is_part else None
        for file in Files(self._settings.files).at(piece.location, piece.is_chosen, block_bytes):
            if self._settings.label_column and is_label_file(file):
                continue
            with self.account.passing_over_other_files(file.is_chosen), reporting_damage(file.name):
                opened = self.open(file, piece)
                try:
                    yield from self._of_opened(opened, piece)
                except Doubt as doubt:
                    raise opened.refusal(doubt) from None

    def open(self, file: File, piece: Piece) -> Opened:
        reading = Reading(
            file.name, self._settings, self._findings, self._as_contexts, self._needs_labels, is_chosen=file.is_chosen
        )
        opened = Opened(file, reading, piece.location, piece.is_among_others)
        if self._is_part and opened.ties:
            raise Inseparable(f"{file.name} has {opened.ties}")
        if self._needs_labels or not self._as_contexts:
            self.account.note_name(file.name)
        return opened

    def _of_opened(self, opened: Opened, piece: Piece) -> Iterator[Dialogue]:
        if piece.count > 1 and allows_cuts(opened):
            with piece.location.stream(BLOCK_BYTES) as stream:
                cut = Cut(piece, opened, stream)
                if (head := cut.head()) is not None:
                    yield from self._of_cut(opened, piece, cut, head)
                    return
        if not piece.index:
            yield from self._of_file(opened, piece)

    def _of_cut(self, opened: Opened, piece: Piece, cut: Cut, head: list[Transcript]) -> Iterator[Dialogue]:
        layout, reading, tally = opened.layout, opened.reading, Tally(opened.reading.name)
        speakers = self._speakers(head, layout, tally, reading)
        if piece.index:
            self._findings.notices.clear()  # the first piece tells of the head
        else:
            look_ahead([Piece(piece.source, piece.location, piece.is_among_others)], self._settings)
        records = self._watching_labels(opened.watched(cut.records()), opened)
        yield from self._spoken_by(speakers, transcripts_in(records, layout, reading), layout, tally, reading)
        self.account.piece = PieceTally(layout, tally, cut.lines)

    def _of_file(self, opened: Opened, piece: Piece) -> Iterator[Dialogue]:
        layout, reading, tally = opened.layout, opened.reading, Tally(opened.reading.name)
        records = self._watching_labels(opened.records(), opened)
        if layout.has_linked_rows:
            self._forest.add(PostReader(layout).of_rows(wanted(records, layout, reading), reading), reading)
            self.account.count_file(piece.source, layout, tally)
            self._of_forest = self._of_forest or (layout, self._findings.layouts[str(layout)], reading)
            return
        dialogues = self._spoken(transcripts_in(records, layout, reading), layout, tally, reading)
        if layout.windows is None and not self._as_contexts:
            are_overlapping, dialogues = _are_windows(dialogues)
            layout = layout.filled(windows=are_overlapping or None)
        if layout.windows and not self._as_contexts:
            self._put_windows_aside(dialogues, reading.name)
        else:
            yield from dialogues
        tally.check(layout, self._as_contexts)
        self.account.count_file(piece.source, layout, tally)

    def _put_windows_aside(self, dialogues: Iterator[Dialogue], name: str) -> None:
        if self._is_part:
            raise Inseparable(f"{name} has overlapping windows")
        self._windows.add(dialogues)

    def _watching_labels(self, records: Iterable[Record], opened: Opened) -> Iterable[Record]:
        if not opened.labels:
            return records
        self._last_labelled = opened
        return self.labels.over(records, opened.labels, opened.layout)

    def _spoken(
        self, transcripts: Iterator[Transcript], layout: Layout, tally: Tally, reading: Reading
    ) -> Iterator[Dialogue]:
        head = head_of(transcripts, Transcript.characters)
        speakers = self._speakers(head, layout, tally, reading)
        return self._spoken_by(speakers, chain(head, transcripts), layout, tally, reading)

    def _speakers(self, head: list[Transcript], layout: Layout, tally: Tally, reading: Reading) -> Speakers:
        speakers = Speakers(head, reading, self.account.speakers, bool(layout.speaker_labels))
        tally.examples = [example_of(speakers.named(transcript)) for transcript in head[:_EXAMPLES]]
        return speakers

    def _spoken_by(
        self, speakers: Speakers, transcripts: Iterator[Transcript], layout: Layout, tally: Tally, reading: Reading
    ) -> Iterator[Dialogue]:
        are_windows_by_id = layout.windows and listed(layout.dialogue_column)
        for transcript in transcripts:
            tally.dialogues += 1
            tally.turns += len(transcript.turns)
            if self._as_contexts:
                yield speakers.context(transcript, self._split_of(transcript, reading))
            elif dialogue := speakers.dialogue(transcript, self._split_of(transcript, reading)):
                yield dialogue._replace(family=transcript.id) if are_windows_by_id else dialogue

    def _split_of(self, transcript: Transcript, reading: Reading) -> str | None:
        if not self.id_lists:
            return transcript.split
        if transcript.id is None:
            raise UserError(f"{reading.name} has dialogues with no id to find in the lists; --dialogue_column names it")
        return self.id_lists.split_of(transcript.id, self.account.listed_ids) or transcript.split


def look_ahead(files: Iterable[Piece], settings: ReadSettings) -> None:
    """Reads as far as it takes to tell windows from dialogues. Raises `Inseparable`."""
    reader = Reader(settings, is_part=True)
    with reader.running():
        next(reader.of_corpus(files), None)


def _are_windows(
    dialogues: Iterator[Dialogue], may_be: Callable[[], bool] = lambda: True
) -> tuple[bool, Iterator[Dialogue]]:
    """By the first of them. Gives all of them back."""
    head = head_of(dialogues, lambda each: sum(map(len, each.turns)), _DIALOGUES_TO_FIND_WINDOWS_IN)
    return may_be() and not any(dialogue.family for dialogue in head) and are_windows(head), chain(head, dialogues)
