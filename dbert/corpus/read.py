"""Streams the dialogues of users' files, and keeps count of what it finds and what it leaves out."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.files import File, Files, reporting_damage
from dbert.corpus.findings import Findings, Layout, NoDialogues, Reading, head_of
from dbert.corpus.formats import read_transcripts
from dbert.corpus.settings import ReadSettings
from dbert.corpus.speakers import Speakers
from dbert.corpus.splits import IdLists
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

_EXAMPLES = 3
_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val(?:id(?:ation)?)?|dev|test)(?![a-z])[^/]*$", re.IGNORECASE)


class Corpus:
    """`as_contexts` keeps every dialogue, however few turns it has, so that replies line up with the input."""

    def __init__(self, sources: Sequence[Location], settings: ReadSettings, as_contexts: bool = False) -> None:
        self._sources, self._settings, self._as_contexts = sources, settings, as_contexts
        self.findings = Findings()
        self._id_lists = IdLists(settings)
        self._speakers: Counter[str] = Counter()
        self._named_for_splits: dict[str, str] = {}

    def dialogues(self) -> Iterator[Dialogue]:
        has_dialogues = False
        for source in self._sources:
            for dialogue in self._read_source(source):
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
        for file in Files(self._settings.files, self.findings).of(source):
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
        transcripts = read_transcripts(file, reading)
        head = head_of(transcripts, lambda transcript: sum(map(len, transcript.turns)))
        speakers = Speakers(head, reading, self._speakers)
        description = "; ".join([reading.format, *reading.layout, *["speakers before a colon"] * speakers.are_in_text])
        examples = [speakers.named(transcript) for transcript in head[:_EXAMPLES]]
        layout = self.findings.layouts.setdefault(description, Layout(file.name, examples))
        layout.files += 1
        if named := _NAME_OF_SPLIT.search(file.name):
            self._named_for_splits.setdefault(named[1].lower().replace("dev", "val")[:3], file.name)
        has_two_turns = False
        for transcript in chain(head, transcripts):
            layout.dialogues += 1
            layout.turns += len(transcript.turns)
            has_two_turns = has_two_turns or len(transcript.turns) > 1
            if self._as_contexts:
                yield Dialogue([text for _, text in speakers.speech(speakers.named(transcript))])
            elif dialogue := speakers.dialogue(transcript, self._split_of(transcript, reading)):
                yield dialogue
        if not (has_two_turns or (self._as_contexts and head)):
            raise NoDialogues(f"{file.name}, read as {description}, has no dialogue of two turns or more")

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
