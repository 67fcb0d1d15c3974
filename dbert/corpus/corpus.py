"""Streams the dialogues of users' files, and checks the corpus as a whole."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

from dbert.corpus.dialogue import Context, Dialogue
from dbert.corpus.extract.dialogues import dialogues_in, posts_in
from dbert.corpus.extract.trees import Forest
from dbert.corpus.extract.turn_filter import TurnFilter
from dbert.corpus.extract.turns import TurnReader
from dbert.corpus.id_lists import IdLists
from dbert.corpus.layout import FileLayout
from dbert.corpus.plan import Purpose, files_with_layouts, inputs_of
from dbert.corpus.read import records_in
from dbert.corpus.reading import ReadState, escape_surrogates
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import LayoutCount, Statistics
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Corpus:
    """Reads a corpus in this process. `prepare` runs the same steps in parallel tasks."""

    def __init__(self, sources: Sequence[Location], settings: ReadSettings) -> None:
        self._sources, self._settings = sources, settings
        self.statistics, self._id_lists = Statistics(), IdLists(settings)

    def dialogues(self) -> Iterator[Dialogue]:
        """Yields the dialogues to train on, which hold only speech and have at least one reply."""
        for extracted, layout, state in self._dialogues_by_file(Purpose.TRAINING):
            yield from training_dialogues(extracted, layout, state, self._id_lists)

    def contexts(self, with_labels: bool = False) -> Iterator[Context]:
        """Yields a context for every dialogue, even an empty one."""
        purpose = Purpose.LABELLING if with_labels else Purpose.INFERENCE
        for extracted, layout, state in self._dialogues_by_file(purpose):
            yield from _filter_and_count(TurnFilter(layout, state).to_context, extracted, layout, state, self._id_lists)

    def _dialogues_by_file(self, purpose: Purpose) -> Iterator[tuple[Iterator[Dialogue], FileLayout, ReadState]]:
        """Yields each file's dialogues. Trees come last, since a post may answer one in any other file."""
        settings, first_linked = self._settings, None
        with closing(Forest()) as forest:
            for each in inputs_of(self._sources):
                for file, layout in files_with_layouts(each, settings, purpose, self.statistics):
                    state = ReadState(file.name, settings, self.statistics, layout.unit)
                    records = records_in(file, layout, state)
                    if layout.has_linked_rows:
                        forest.add(posts_in(records, layout, state))
                        first_linked = first_linked or (layout, state)
                    else:
                        yield dialogues_in(records, layout, state), layout, state
            if first_linked:
                yield tree_dialogues(forest, *first_linked), *first_linked
        check_corpus(self._sources, settings, self._id_lists, self.statistics)


def tree_dialogues(forest: Forest, layout: FileLayout, state: ReadState) -> Iterator[Dialogue]:
    return map(TurnReader(layout).with_speakers, forest.paths(state))


def training_dialogues(
    extracted: Iterable[Dialogue], layout: FileLayout, state: ReadState, id_lists: IdLists
) -> Iterator[Dialogue]:
    return _filter_and_count(TurnFilter(layout, state).to_training_dialogue, extracted, layout, state, id_lists)


def _filter_and_count(
    keep: Callable[[Dialogue], T | None], source: Iterable[Dialogue], layout: FileLayout, state: ReadState, ids: IdLists
) -> Iterator[T]:
    """Assigns splits by id, passes each dialogue through `keep`, and counts those read and those kept."""
    statistics, has_lists = state.statistics, bool(ids)
    count = statistics.add_layout(str(layout), LayoutCount())
    for dialogue in source:
        count.dialogues += 1
        count.turns += len(dialogue.turns)
        if kept := keep(ids.assign_split(dialogue, state) if has_lists else dialogue):
            statistics.kept += 1
            yield kept


def check_corpus(sources: Sequence[Location], settings: ReadSettings, ids: IdLists, statistics: Statistics) -> None:
    """Raises an error if a source, a flag or a list of ids matched nothing. Call it after every file is read."""
    for source in sources:
        if escape_surrogates(str(source)) not in statistics.sources:
            pattern = f" that matches --files {settings.files}" if settings.files else ""
            raise UserError(f"{source} holds no file of dialogues{pattern}")
    for key in sorted(statistics.unseen_keys.keys() - statistics.found_keys):
        raise UserError(f"a flag names {key}, and no record of {statistics.unseen_keys[key]} has that")
    if statistics.speakers and not statistics.kept:
        speakers = ", ".join(speaker or "(no name)" for speaker, _ in statistics.speakers.most_common(8))
        raise UserError(f"no reply is by --reply_role {settings.reply_role}; the speakers are {speakers}")
    if not statistics.kept:
        dropped = ", ".join(f"{count:,} {what}" for what, count in statistics.dropped.items() if count)
        names = ", ".join(dict.fromkeys(map(str, sources)))
        raise UserError(f"{names} has no dialogue of two turns or more, after dropping {dropped}")
    ids.report_unseen(statistics.listed_ids)
    if len(statistics.named_for_splits) > 1 and not ids:
        fix = "give them to --validation and --test" if settings.label_column else "prepare each with its own --split"
        logger.warning(
            f"{' and '.join(statistics.named_for_splits.values())} went into one split, since a file's name never "
            f"chooses it; to keep them apart, {fix} (--files chooses among those in a folder or an archive)"
        )
