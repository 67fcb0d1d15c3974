"""Reads the dialogues that `--exclude` names: users' files, a prepared data set, or one split of it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.data.split import Split, splits_at
from dbert.errors import UserError
from dbert.prepare.reading import list_inputs
from dbert.storage import Location

logger = logging.getLogger(__name__)


def excluded_dialogues(sources: Sequence[str], settings: ReadSettings, replaced: Sequence[Location]) -> list[list[str]]:
    """Returns the sources' dialogues, but not those of the splits being `replaced`, which may hold this very input."""
    dialogues = []
    for source in map(Location, sources):
        try:
            splits = splits_at(source)
            own = list(_read_splits(splits, replaced) if splits else _read_files(source, settings))
        except UserError as error:
            raise type(error)(f"in --exclude: {error}") from error
        logger.info(f"Excluding {len(own):,} dialogues of {source}")
        dialogues += own
    return dialogues


def _read_splits(splits: list[Split], replaced: Sequence[Location]) -> Iterator[list[str]]:
    others = [split for split in splits if split.folder.real_path not in {folder.real_path for folder in replaced}]
    if not others:
        raise UserError(f"{splits[0].folder} is what this command writes; name the test data")
    for split in others:
        yield from split.whole_dialogues()


def _read_files(source: Location, settings: ReadSettings) -> list[list[str]]:
    """Reads the files both with the input's flags and with none, since test data may or may not look like the input."""
    like_input = replace(settings, where=None, files=None, reply_role=None, validation_ids=None, test_ids=None)
    is_pipe = not all(stat and stat.version for _, stat in list_inputs([source]))
    dialogues: dict[tuple[str, ...], list[str]] = {}
    errors = []
    for attempt in dict.fromkeys([like_input] if is_pipe else [like_input, ReadSettings()]):
        corpus = Corpus([source], attempt)
        corpus.statistics.is_quiet = True
        try:
            dialogues |= {tuple(dialogue.texts): dialogue.texts for dialogue in corpus.dialogues()}
            logger.info("Read %s with %s", source, "; ".join(corpus.statistics.layouts))
        except UserError as error:
            errors.append(error)
    if not dialogues:
        raise errors[0]
    return list(dialogues.values())
