"""The first stages: the input to blocks of dialogues.

A task detects each file's layout, and reads the file if it is small. Large ones are left to a task for each piece.
"""

import multiprocessing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pyzstd import SeekableZstdFile
from tqdm import tqdm

from dbert.corpus.corpus import check_corpus, for_training, paths_of
from dbert.corpus.dialogue import Dialogue
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.formats.records import Record
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import FileLayout
from dbert.corpus.pieces import BLOCK_BYTES, allows_cuts, piece_records, write_seekable
from dbert.corpus.plan import Input, Purpose, id_list_files, inputs_of, planned_files, stamp, stats_of
from dbert.corpus.read import records_in
from dbert.corpus.reading import Reading
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import reporting_damage
from dbert.corpus.statistics import Statistics
from dbert.prepare.blocks import Blocks, Entry, Written, write_blocks
from dbert.prepare.posts import PostBlock, forest_in, sent_by_thread, write_posts
from dbert.prepare.report import Report
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.tables import Exchange
from dbert.prepare.tasks import Tasks
from dbert.storage import Location


@dataclass(frozen=True)
class Sources:
    locations: Sequence[Location]
    settings: ReadSettings

    def version(self) -> str | None:
        """Changes whenever reading could give other dialogues. It is None if only reading can tell."""
        if self.settings.reader:  # a user's code may depend on any module, file, variable or service
            return None
        version = stamp(self.locations, self.settings)  # first, since it names a source that does not exist
        files = [*self.locations, *id_list_files(self.settings)]
        return version if all(file.has_exact_versions for file in files) else None


@dataclass(frozen=True)
class _LargeFile:
    name: str
    encoding: str
    layout: FileLayout
    pieces: int
    place: int | str  # of its input among those of the task, or the name of its decompressed copy


@dataclass
class _Portion:
    """Holds what was read of some small files, of a piece of a large one, or of some trees."""

    written: Written = field(default_factory=Written)
    statistics: Statistics = field(default_factory=lambda: Statistics(is_quiet=True))
    posts: list[PostBlock] = field(default_factory=list)
    lines: int = 0
    next_file: _LargeFile | None = None


def read(source: Sources | Iterable[Dialogue], settings: PrepareSettings, tasks: Tasks, report: Report) -> Blocks:
    if not isinstance(source, Sources):
        return Blocks(tasks.keyed("input", None).run("reading", partial(_write_given, settings), [source]))
    tasks = tasks.keyed("input", source.version())
    reader = _Reader(settings, source.settings, IdLists(source.settings))
    portions, posts = [], []
    for folder, portion, lines_before in _portions(source, reader, tasks):
        report.statistics.add(portion.statistics, lines_before)
        portions.append((folder, portion.written))
        posts += [(folder, block, lines_before) for block in portion.posts]
    if posts:
        sent, buckets = sent_by_thread(posts, tasks)
        join = partial(reader.trees, sent.sent, posts[0][1].layout)
        for folder, portion in tasks.run("joining posts", join, buckets):
            report.statistics.add(portion.statistics)
            portions.append((folder, portion.written))
        tasks.discard(sent)
    check_corpus(source.locations, source.settings, reader.id_lists, report.statistics)
    return Blocks(portions)


def _write_given(settings: PrepareSettings, dialogues: Iterable[Dialogue], folder: Path) -> Written:
    default = settings.default_split
    entries = ((each.texts, each.context_only, each.split or default, each.group, "", False) for each in dialogues)
    return write_blocks(entries, folder, settings.task_bytes)


def _portions(source: Sources, reader: "_Reader", tasks: Tasks) -> Iterator[tuple[Path, _Portion, int]]:
    """Yields them in the order of the input, each with its folder and the lines before it in its file."""
    groups = _groups(inputs_of(source.locations), tasks.task_bytes)
    stage = zip(tasks.run("reading", reader.files, groups), groups, strict=True)
    small = [(folder, portion, group) for (folder, portions), group in stage for portion in portions]
    items = [
        (file, folder / file.place if isinstance(file.place, str) else group[file.place][0].location, index)
        for folder, portion, group in small
        if (file := portion.next_file)
        for index in range(file.pieces)
    ]
    pieces = iter(tasks.run("reading pieces", reader.piece, items))
    tasks.discard([(folder, None) for folder, portion, _ in small if portion.next_file], "*.zst")
    for folder, portion, _ in small:
        yield folder, portion, (lines := 0)
        for piece_folder, piece in islice(pieces, portion.next_file.pieces if portion.next_file else 0):
            yield piece_folder, piece, lines
            lines += piece.lines


def _groups(inputs: list[Input], most_bytes: int) -> list[list[tuple[Input, int]]]:
    """Shares the inputs among tasks, each with its size. Only this process can read a pipe, so it then reads all."""
    stats = stats_of([each.location for each in inputs])
    groups, held, has_pipe = list[list[tuple[Input, int]]](), 0, not all(stats)
    for each, size in zip(inputs, (stat.size if stat else 0 for stat in stats), strict=True):
        if not groups or (held + size > most_bytes and not has_pipe):
            groups.append([])
            held = 0
        groups[-1].append((each, size))
        held += size
    return groups


@dataclass(frozen=True)
class _Reader:
    """Each public method is a task."""

    settings: PrepareSettings
    reading: ReadSettings
    id_lists: IdLists

    def files(self, group: list[tuple[Input, int]], folder: Path) -> list[_Portion]:
        portions, planning, most_bytes = list[_Portion](), Statistics(is_quiet=True), self.settings.task_bytes
        files = (
            (place, *planned)
            for place, (each, _) in enumerate(group)
            for planned in planned_files(each, self.reading, Purpose.TRAINING, planning)
        )

        def small_files(portion: _Portion) -> Iterator[Entry]:
            for place, file, layout in files:
                reading = Reading(file.name, self.reading, portion.statistics, layout.unit)
                if allows_cuts(file, layout):
                    is_in_place = file.stream and group[place][0].location.serves_ranges
                    where, size = (place, group[place][1]) if is_in_place else (f"{len(portions)}.zst", 0)
                    if not is_in_place and file.is_longer_than(most_bytes):
                        size = write_seekable(file, layout, reading, folder / str(where))
                    if (pieces := -(-size // most_bytes)) > 1:
                        portion.next_file = _LargeFile(file.name, file.encoding, layout, pieces, where)
                        return
                yield from self._entries(records_in(file, layout, reading), layout, reading, portion, folder)

        while not portions or portions[-1].next_file:
            portions.append(portion := _Portion())
            portion.written = write_blocks(small_files(portion), folder, most_bytes, f"{len(portions)}-")
        planning.add(portions[0].statistics)
        portions[0].statistics = planning
        return portions

    def piece(self, item: tuple[_LargeFile, Path | Location, int], folder: Path) -> _Portion:
        (file, where, index), portion = item, _Portion()
        reading = Reading(file.name, self.reading, portion.statistics, file.layout.unit)
        with reporting_damage(file.name):
            stream: Any = SeekableZstdFile(where) if isinstance(where, Path) else where.stream(BLOCK_BYTES)
            with stream:
                records = piece_records(stream, file.encoding, file.layout, index, file.pieces, reading)
                entries = self._entries(records, file.layout, reading, portion, folder)
                portion.written = write_blocks(entries, folder, self.settings.task_bytes)
        portion.lines = reading.lines
        return portion

    def trees(self, sent: Exchange, layout: FileLayout, bucket: int, folder: Path) -> _Portion:
        reading = Reading("the posts", self.reading, (portion := _Portion()).statistics, layout.unit)
        with closing(forest_in(sent, bucket)) as forest:
            entries = self._trained(paths_of(forest, layout, reading), layout, reading)
            portion.written = write_blocks(entries, folder, self.settings.task_bytes)
        return portion

    def _entries(
        self, records: Iterator[Record], layout: FileLayout, reading: Reading, portion: _Portion, folder: Path
    ) -> Iterator[Entry]:
        """Posts are put aside, until all that they may answer has been read."""
        if not layout.has_linked_rows:
            return self._trained(dialogues_in(records, layout, reading), layout, reading)
        portion.posts += write_posts(posts_in(records, layout, reading), layout, folder, self.settings.task_bytes)
        return iter([])

    def _trained(self, extracted: Iterable[Dialogue], layout: FileLayout, reading: Reading) -> Iterator[Entry]:
        default, is_hidden = self.settings.default_split, bool(multiprocessing.parent_process()) or None
        dialogues = for_training(extracted, layout, reading, self.id_lists)
        for each in tqdm(dialogues, "reading", unit=" dialogues", leave=False, disable=is_hidden, delay=1):
            if each.split in (None, default) or not self.settings.split:
                texts, _, _, are_replies = zip(*each.turns)  # noqa: B905 - a keyword would double its time
                context_only = () if all(are_replies) else each.context_only
                yield texts, context_only, each.split or default, each.group, reading.name, layout.windows
            else:
                reading.statistics.dropped[f"dialogues of the input's own {each.split} split"] += 1
