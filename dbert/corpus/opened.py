"""A file whose layout has been detected, and what that says about reading the rest of it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from dbert.corpus import neighbours
from dbert.corpus.files import File
from dbert.corpus.findings import Doubt, NoDialogues, Reading
from dbert.corpus.readers.containers import container_of
from dbert.corpus.readers.label_files import with_label_file
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.detection import Detected, detect, keys_may_come_later, records_of, refusal, tried
from dbert.corpus.schema.late_keys import awaits_keys, watching_keys
from dbert.corpus.schema.locating import watching_asides
from dbert.corpus.schema.negatives import is_named_label, suspect_labels
from dbert.errors import UserError
from dbert.storage import Location


class Opened:
    """Raises `NoDialogues` for a file that holds something else."""

    def __init__(self, file: File, reading: Reading, location: Location, is_among_others: bool) -> None:
        self.file, self.reading, self._asked = file, reading, reading.settings.filled()
        is_found = not (file.is_chosen or reading.settings.files or reading.settings.reader)
        may_be_unreadable = is_found and neighbours.may_be_unreadable(file)
        try:
            self.container = with_label_file(container_of(file, reading), location, reading)
            detected = self._detect(is_among_others)
        except UserError:
            if may_be_unreadable:
                raise NoDialogues(f"{file.name} holds no dialogues that dbert can read") from None
            raise
        self.layout, self._sample = detected.layout, detected.sample
        if is_found and not self._asked.format and neighbours.only_looks_like_dialogues(file, self.layout):
            raise NoDialogues(f"{file.name} is prose, code or metadata, by its name; --files would choose it")
        columns = Columns([each.value for each in self._sample])
        has_keys = bool(columns.rows or self.layout.text_column)
        self._watches_keys = has_keys and keys_may_come_later(self.layout, self._sample) and not reading.as_contexts
        self.labels = [] if reading.as_contexts else suspect_labels(columns, self.layout)

    @property
    def ties(self) -> str | None:
        """What it holds that can only be read along with all the other files."""
        if self.layout.has_linked_rows:
            return "posts that answer one another"
        if self.layout.windows:
            return "overlapping windows"
        return next((f"a {key} that may mark wrong replies" for key in self.labels if is_named_label(key)), None)

    @property
    def awaits_keys(self) -> bool:
        return self._watches_keys and awaits_keys(self._sample, self.layout, self.reading)

    def records(self) -> Iterable[Record]:
        aside = watching_asides(self.layout, self.reading)
        return self.watched(records_of(self.container, self.layout, self.reading, aside))

    def watched(self, records: Iterator[Record]) -> Iterable[Record]:
        """The sample may not show all that there is to know."""
        return watching_keys(records, self._sample, self.layout, self.reading) if self._watches_keys else records

    def refusal(self, doubt: Doubt) -> UserError:
        return refusal(doubt, self.container, self._asked, self.reading)

    def _detect(self, is_among_others: bool) -> Detected:
        file, container, asked, reading = self.file, self.container, self._asked, self.reading
        try:
            return detect(container, asked, reading)
        except Doubt as doubt:
            if (is_among_others or not file.is_chosen) and neighbours.may_hold_roots(file):
                with suppress(Doubt, UserError):
                    roots = detect(container, asked.filled(parent_column="parent_id"), reading)
                    if roots.layout.has_linked_rows and roots.layout.id_column in names.MESSAGE_ID:
                        return roots
            doubt.has_dialogues &= neighbours.has_data_name(file) or any(tried(doubt, container, asked, reading))
            raise self.refusal(doubt) from None
