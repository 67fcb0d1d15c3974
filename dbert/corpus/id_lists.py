"""Reads the lists of dialogue ids that --validation_ids and --test_ids name."""

import logging
import re

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.formats.text import lines_in
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.corpus.statistics import Statistics
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)


class IdLists:
    """Assigns dialogues to splits by their ids, which is how MultiWOZ publishes its official splits."""

    def __init__(self, settings: ReadSettings) -> None:
        self._sources = {"validation": settings.validation_ids, "test": settings.test_ids}
        self._splits: dict[str, str] = {}
        for split, source in self._sources.items():
            for name in _ids_in(Location(source), settings) if source else ():
                if self._splits.setdefault(name, split) != split:
                    raise UserError(f"the id {name} is in both --validation_ids and --test_ids")

    def __bool__(self) -> bool:
        return bool(self._splits)

    def assign_split(self, dialogue: Dialogue, state: ReadState) -> Dialogue:
        if dialogue.id is None:
            raise UserError(f"{state.name} has dialogues with no id to find in the lists; --dialogue_column names it")
        if split := self._splits.get(name := _canonical_id(dialogue.id)):
            state.statistics.listed_ids.add(name)
        return dialogue._replace(split=split or dialogue.split or "train")

    def report_unseen(self, seen: set[str]) -> None:
        if self and not seen:
            raise UserError(f"no dialogue has one of the listed ids, such as {next(iter(self._splits))}")
        for split, source in self._sources.items():
            unseen = [name for name, listed in self._splits.items() if listed == split and name not in seen]
            if source and unseen:
                logger.warning(f"no dialogue has {len(unseen):,} of the ids in {Location(source)}, such as {unseen[0]}")


def _ids_in(source: Location, settings: ReadSettings) -> list[str]:
    """Reads a file that has one id on each line, or a JSON list of ids."""
    plain = ReadSettings(encoding=settings.encoding)
    ids = [
        _canonical_id(name)
        for location in locations_in(source)
        for file in files_in(location, location == source, plain)
        for _, line in lines_in(file, ReadState(file.name, plain, Statistics()))
        for name in re.findall(r'[^\s,"\[\]](?:[^,"\[\]]*[^\s,"\[\]])?', line)
    ]
    if not ids:
        raise UserError(f"{source} lists no ids")
    return ids


def _canonical_id(name: str) -> str:
    """Drops case and the suffix .json, which only some of MultiWOZ's releases have."""
    return name.upper().removesuffix(".JSON")
