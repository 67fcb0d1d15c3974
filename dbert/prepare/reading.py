"""Reads the input into blocks of dialogues.

A task detects each file's layout, and reads the file if it is small. Large ones are left to a task for each piece.
"""

import hashlib
import multiprocessing
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pyzstd import SeekableZstdFile
from tqdm import tqdm

from dbert.corpus.corpus import check_corpus, training_dialogues, tree_dialogues
from dbert.corpus.dialogue import Dialogue
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.formats.records import Record
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import FileLayout
from dbert.corpus.pieces import BLOCK_BYTES, is_splittable, piece_records, write_seekable_copy
from dbert.corpus.plan import InputFile, Purpose, files_with_layouts, inputs_of
from dbert.corpus.read import records_in
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import reporting_damage
from dbert.corpus.statistics import Statistics
from dbert.prepare.blocks import BlockRow, DialogueBlock, DialogueBlocks, write_blocks
from dbert.prepare.posts import PostBlock, partition_by_thread, receive_forest, write_posts
from dbert.prepare.report import Report
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.tables import Exchange
from dbert.prepare.tasks import Tasks
from dbert.storage import Location
from dbert.storage.location import Stat

_Listing = list[tuple[InputFile, Stat | None]]  # a pipe has no stat
_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class Sources:
    locations: Sequence[Location]
    settings: ReadSettings

    def version(self, listing: _Listing) -> str | None:
        """Returns a key that changes whenever reading could give other dialogues, or None if only reading can tell."""
        if self.settings.reader:  # a user's code may depend on any module, file, variable or service
            return None
        id_lists = [Location(name) for name in (self.settings.validation_ids, self.settings.test_ids) if name]
        listing = listing + list_inputs(id_lists)
        is_exact = all(file.has_exact_versions for file in [*self.locations, *id_lists])
        if not (is_exact and all(stat and stat.version for _, stat in listing)):
            return None
        return hashlib.sha256(repr((self, listing)).encode()).hexdigest()


def list_inputs(locations: Sequence[Location]) -> _Listing:
    inputs = inputs_of(locations)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(zip(inputs, pool.map(lambda each: each.location.stat(), inputs), strict=True))


DialogueSource = Sources | Iterable[Dialogue]


@dataclass(frozen=True)
class _LargeFile:
    name: str
    encoding: str
    layout: FileLayout
    pieces: int
    place: int | str  # the index of its input among the task's, or the name of its seekable copy


@dataclass
class _ReadResult:
    """Holds what was read of some small files, of a piece of a large one, or of some trees."""

    blocks: list[DialogueBlock] = field(default_factory=list)
    statistics: Statistics = field(default_factory=lambda: Statistics(is_quiet=True))
    posts: list[PostBlock] = field(default_factory=list)
    lines: int = 0
    next_file: _LargeFile | None = None  # the large file that follows these small ones


def read(source: DialogueSource, settings: PrepareSettings, tasks: Tasks, report: Report) -> DialogueBlocks:
    if not isinstance(source, Sources):
        return DialogueBlocks(tasks.keyed("input", None).run("reading", partial(_write_dialogues, settings), [source]))
    listing = list_inputs(source.locations)
    tasks = tasks.keyed("input", source.version(listing))
    reader = _ReadingTasks(settings, source.settings, IdLists(source.settings))
    results, posts = [], []
    for folder, result, lines_before in _read_inputs(listing, reader, tasks):
        report.statistics.add(result.statistics, lines_before)
        results.append((folder, result.blocks))
        posts += [(folder, block, lines_before) for block in result.posts]
    if posts:
        sent, buckets = partition_by_thread(posts, tasks)
        join = partial(reader.join_posts, sent.sent, posts[0][1].layout)
        for folder, result in tasks.run("joining posts", join, buckets):
            report.statistics.add(result.statistics)
            results.append((folder, result.blocks))
        tasks.discard(sent)
    check_corpus(source.locations, source.settings, reader.id_lists, report.statistics)
    return DialogueBlocks(results)


def _write_dialogues(settings: PrepareSettings, dialogues: Iterable[Dialogue], folder: Path) -> list[DialogueBlock]:
    default = settings.default_split
    rows = (
        (
            each.texts,
            [turn.speaker for turn in each.turns],
            each.context_only,
            each.split or default,
            each.group,
            "",
            False,
        )
        for each in dialogues
    )
    return write_blocks(rows, folder, settings.task_bytes)


def _read_inputs(listing: _Listing, reader: "_ReadingTasks", tasks: Tasks) -> Iterator[tuple[Path, _ReadResult, int]]:
    """Yields the results in the order of the input, each with its folder and the lines before it in its file."""
    groups = _group_inputs(listing, tasks.task_bytes)
    stage = zip(tasks.run("reading", reader.read_files, groups), groups, strict=True)
    small = [(folder, result, group) for (folder, results), group in stage for result in results]
    items = [
        (file, folder / file.place if isinstance(file.place, str) else group[file.place][0].location, index)
        for folder, result, group in small
        if (file := result.next_file)
        for index in range(file.pieces)
    ]
    pieces = iter(tasks.run("reading pieces", reader.read_piece, items))
    tasks.discard([(folder, None) for folder, result, _ in small if result.next_file], "*.zst")
    for folder, result, _ in small:
        yield folder, result, (lines := 0)
        for piece_folder, piece in islice(pieces, result.next_file.pieces if result.next_file else 0):
            yield piece_folder, piece, lines
            lines += piece.lines


def _group_inputs(listing: _Listing, most_bytes: int) -> list[list[tuple[InputFile, int]]]:
    """Shares the inputs among tasks, each with its size. Only this process can read a pipe, so it then reads all."""
    groups, held, has_pipe = list[list[tuple[InputFile, int]]](), 0, not all(stat for _, stat in listing)
    for each, stat in listing:
        size = stat.size if stat else 0
        if not groups or (held + size > most_bytes and not has_pipe):
            groups.append([])
            held = 0
        groups[-1].append((each, size))
        held += size
    return groups


@dataclass(frozen=True)
class _ReadingTasks:
    """Holds the settings that the reading tasks share. Each public method is a task."""

    settings: PrepareSettings
    reading: ReadSettings
    id_lists: IdLists

    def read_files(self, group: list[tuple[InputFile, int]], folder: Path) -> list[_ReadResult]:
        """Reads the group's small files, and leaves each large one to `read_piece`. A large file ends a result."""
        results, planning, most_bytes = list[_ReadResult](), Statistics(is_quiet=True), self.settings.task_bytes
        files = (
            (place, *planned)
            for place, (each, _) in enumerate(group)
            for planned in files_with_layouts(each, self.reading, Purpose.TRAINING, planning)
        )

        def small_files(result: _ReadResult) -> Iterator[BlockRow]:
            for place, file, layout in files:
                reading = ReadState(file.name, self.reading, result.statistics, layout.unit)
                if is_splittable(file, layout):
                    is_in_place = file.stream and group[place][0].location.serves_ranges
                    where, size = (place, group[place][1]) if is_in_place else (f"{len(results)}.zst", 0)
                    if not is_in_place and file.is_longer_than(most_bytes):
                        size = write_seekable_copy(file, layout, reading, folder / str(where))
                    if (pieces := -(-size // most_bytes)) > 1:
                        result.next_file = _LargeFile(file.name, file.encoding, layout, pieces, where)
                        return
                yield from self._block_rows(records_in(file, layout, reading), layout, reading, result, folder)

        while not results or results[-1].next_file:
            results.append(result := _ReadResult())
            result.blocks = write_blocks(small_files(result), folder, most_bytes, f"{len(results)}-")
        planning.add(results[0].statistics)
        results[0].statistics = planning
        return results

    def read_piece(self, item: tuple[_LargeFile, Path | Location, int], folder: Path) -> _ReadResult:
        (file, where, index), result = item, _ReadResult()
        reading = ReadState(file.name, self.reading, result.statistics, file.layout.unit)
        with reporting_damage(file.name):
            stream: Any = SeekableZstdFile(where) if isinstance(where, Path) else where.stream(BLOCK_BYTES)
            with stream:
                records = piece_records(stream, file.encoding, file.layout, index, file.pieces, reading)
                rows = self._block_rows(records, file.layout, reading, result, folder)
                result.blocks = write_blocks(rows, folder, self.settings.task_bytes)
        result.lines = reading.lines
        return result

    def join_posts(self, sent: Exchange, layout: FileLayout, bucket: int, folder: Path) -> _ReadResult:
        reading = ReadState("the posts", self.reading, (result := _ReadResult()).statistics, layout.unit)
        with closing(receive_forest(sent, bucket)) as forest:
            rows = self._training_rows(tree_dialogues(forest, layout, reading), layout, reading)
            result.blocks = write_blocks(rows, folder, self.settings.task_bytes)
        return result

    def _block_rows(
        self, records: Iterator[Record], layout: FileLayout, reading: ReadState, result: _ReadResult, folder: Path
    ) -> Iterator[BlockRow]:
        """Returns the records' dialogues as rows. Posts are written aside instead, until all input has been read."""
        if not layout.has_linked_rows:
            return self._training_rows(dialogues_in(records, layout, reading), layout, reading)
        result.posts += write_posts(posts_in(records, layout, reading), layout, folder, self.settings.task_bytes)
        return iter([])

    def _training_rows(
        self, extracted: Iterable[Dialogue], layout: FileLayout, reading: ReadState
    ) -> Iterator[BlockRow]:
        """Yields a row for each dialogue that is fit for training and belongs to a split that is being written."""
        default, is_hidden = self.settings.default_split, bool(multiprocessing.parent_process()) or None
        dialogues = training_dialogues(extracted, layout, reading, self.id_lists)
        for each in tqdm(dialogues, "reading", unit=" dialogues", leave=False, disable=is_hidden, delay=1):
            if each.split in (None, default) or not self.settings.split:
                texts, speakers, _, are_replies = zip(*each.turns)  # noqa: B905 - a keyword would double its time
                context_only = () if all(are_replies) else each.context_only
                yield texts, speakers, context_only, each.split or default, each.group, reading.name, layout.windows
            else:
                reading.statistics.dropped[f"dialogues of the input's own {each.split} split"] += 1
