"""Streams the dialogues of users' files, and checks the corpus as a whole."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from dbert.corpus.dialogue import Context, Dialogue
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.extract.speech import Speech
from dbert.corpus.extract.trees import Forest
from dbert.corpus.extract.turns import TurnReader
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import FileLayout
from dbert.corpus.plan import Purpose, inputs_of, planned_files
from dbert.corpus.read import records_in
from dbert.corpus.reading import Reading, encodable
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import LayoutCount, Statistics
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Corpus:
    """Reads in this process. `prepare` does the same in tasks."""

    def __init__(self, sources: Sequence[Location], settings: ReadSettings) -> None:
        self._sources, self._settings = sources, settings
        self.statistics, self._id_lists = Statistics(), IdLists(settings)

    def dialogues(self) -> Iterator[Dialogue]:
        for extracted, layout, reading in self._files(Purpose.TRAINING):
            yield from for_training(extracted, layout, reading, self._id_lists)

    def contexts(self, with_labels: bool = False) -> Iterator[Context]:
        """Yields one for every dialogue, even an empty one."""
        for extracted, layout, reading in self._files(Purpose.LABELLING if with_labels else Purpose.ANSWERING):
            yield from _counted(Speech(layout, reading).context, extracted, layout, reading, self._id_lists)

    def _files(self, purpose: Purpose) -> Iterator[tuple[Iterator[Dialogue], FileLayout, Reading]]:
        """Posts may answer those of any file, so their trees come last."""
        settings, of_trees = self._settings, None
        with closing(Forest()) as forest:
            for each in inputs_of(self._sources):
                for file, layout in planned_files(each, settings, purpose, self.statistics):
                    reading = Reading(file.name, settings, self.statistics, layout.unit)
                    records = records_in(file, layout, reading)
                    if layout.has_linked_rows:
                        forest.add(posts_in(records, layout, reading))
                        of_trees = of_trees or (layout, reading)
                    else:
                        yield dialogues_in(records, layout, reading), layout, reading
            if of_trees:
                yield paths_of(forest, *of_trees), *of_trees
        check_corpus(self._sources, settings, self._id_lists, self.statistics)


def paths_of(forest: Forest, layout: FileLayout, reading: Reading) -> Iterator[Dialogue]:
    return map(TurnReader(layout).with_speakers, forest.paths(reading))


def for_training(
    extracted: Iterable[Dialogue], layout: FileLayout, reading: Reading, id_lists: IdLists
) -> Iterator[Dialogue]:
    return _counted(Speech(layout, reading).dialogue, extracted, layout, reading, id_lists)


def _counted(
    finish: Callable[[Dialogue], T | None],
    extracted: Iterable[Dialogue],
    layout: FileLayout,
    reading: Reading,
    id_lists: IdLists,
) -> Iterator[T]:
    statistics, has_lists = reading.statistics, bool(id_lists)
    count = statistics.count(str(layout), LayoutCount())
    for dialogue in extracted:
        count.dialogues += 1
        count.turns += len(dialogue.turns)
        if finished := finish(id_lists.placed(dialogue, reading) if has_lists else dialogue):
            statistics.kept += 1
            yield finished


def check_corpus(
    sources: Sequence[Location], settings: ReadSettings, id_lists: IdLists, statistics: Statistics
) -> None:
    for source in sources:
        if encodable(str(source)) not in statistics.sources:
            pattern = f" that matches --files {settings.files}" if settings.files else ""
            raise UserError(f"{source} holds no file of dialogues{pattern}")
    for key in sorted(statistics.awaited_keys.keys() - statistics.found_keys):
        raise UserError(f"a flag names {key}, and no record of {statistics.awaited_keys[key]} has that")
    if statistics.speakers and not statistics.kept:
        speakers = ", ".join(speaker or "(no name)" for speaker, _ in statistics.speakers.most_common(8))
        raise UserError(f"no reply is by --reply_role {settings.reply_role}; the speakers are {speakers}")
    if not statistics.kept:
        dropped = ", ".join(f"{count:,} {what}" for what, count in statistics.dropped.items() if count)
        names = ", ".join(dict.fromkeys(map(str, sources)))
        raise UserError(f"{names} has no dialogue of two turns or more, after dropping {dropped}")
    id_lists.report_unseen(statistics.listed_ids)
    if len(statistics.named_for_splits) > 1 and not id_lists:
        cure = "give them to --validation and --test" if settings.label_column else "prepare each with its own --split"
        logger.warning(
            f"{' and '.join(statistics.named_for_splits.values())} went into one split, since a file's name never "
            f"chooses it; to keep them apart, {cure} (--files chooses among those in a folder or an archive)"
        )
