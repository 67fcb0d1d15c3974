"""Lists of the ids that belong in each split."""

import logging
import re
from dataclasses import replace

from dbert.corpus.files import Files, locations_in
from dbert.corpus.findings import Findings, Reading
from dbert.corpus.readers.text import Text
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location

logger = logging.getLogger(__name__)


class IdLists:
    """As MultiWOZ gives its official splits."""

    def __init__(self, settings: ReadSettings) -> None:
        self._sources = {"validation": settings.validation_ids, "test": settings.test_ids}
        self._splits: dict[str, str] = {}
        for split, source in self._sources.items():
            for name in _ids_in(Location(source), settings) if source else ():
                if self._splits.setdefault(name, split) != split:
                    raise UserError(f"the id {name} is in both --validation_ids and --test_ids")

    def __bool__(self) -> bool:
        return bool(self._splits)

    def split_of(self, dialogue_id: str, seen: set[str]) -> str | None:
        """Adds a listed id to `seen`."""
        if split := self._splits.get(name := _plain_id(dialogue_id)):
            seen.add(name)
        return split

    def report_unseen(self, seen: set[str]) -> None:
        if self and not seen:
            raise UserError(f"no dialogue has one of the listed ids, such as {next(iter(self._splits))}")
        for split, source in self._sources.items():
            unseen = [name for name, listed in self._splits.items() if listed == split and name not in seen]
            if source and unseen:
                logger.warning(f"no dialogue has {len(unseen):,} of the ids in {Location(source)}, such as {unseen[0]}")


def _ids_in(source: Location, settings: ReadSettings) -> list[str]:
    """One a line, or as a JSON list."""
    findings, strict = Findings(), replace(settings, skip_bad_records=False)
    ids = [
        _plain_id(name)
        for location in locations_in(source)
        for file in Files(None).at(location, location == source)
        for _, line in Text(file.stream, Reading(file.name, strict, findings)).lines()
        for name in re.findall(r'[^\s,"\[\]](?:[^,"\[\]]*[^\s,"\[\]])?', line)
    ]
    if not ids:
        raise UserError(f"{source} lists no ids")
    return ids


def _plain_id(name: str) -> str:
    """MultiWOZ's releases differ in whether an id ends in .json."""
    return name.upper().removesuffix(".JSON")
