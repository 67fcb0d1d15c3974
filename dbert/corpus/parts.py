"""A corpus as parts that other processes can read, each without the others."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.files import locations_in
from dbert.corpus.findings import Findings
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.storage import Location


@dataclass(frozen=True)
class Part:
    sources: tuple[Location, ...]
    settings: ReadSettings


@dataclass(frozen=True)
class PartFindings:
    findings: Findings


def plan_parts(sources: Sequence[Location], settings: ReadSettings, part_bytes: int = 2**25) -> list[Part]:
    return [Part(tuple(sources), settings)]


def read_part(part: Part) -> Generator[Dialogue, None, PartFindings]:
    corpus = Corpus(part.sources, part.settings)
    yield from corpus.dialogues()
    return PartFindings(corpus.findings)


def merged(parts: Sequence[Part], found: Sequence[PartFindings]) -> Findings:
    [only] = found
    return only.findings


def stamp(sources: Sequence[Location], settings: ReadSettings) -> str | None:
    """Changes when any input does. None where that cannot be known, as for a pipe."""
    lists = [Location(name) for name in (settings.validation_ids, settings.test_ids) if name]
    files = [(str(file), file.stat()) for source in (*sources, *lists) for file in locations_in(source)]
    if not all(stat and stat.version for _, stat in files):
        return None
    reader = Path((settings.reader or "").rpartition(":")[0]).expanduser()
    code = reader.read_bytes() if reader.is_file() else None
    return hashlib.sha256(repr((list(sources), settings, files, code)).encode()).hexdigest()
