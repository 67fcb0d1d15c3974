"""The first stage: the input, part by part, to blocks of dialogues that a task can hold in memory."""

import gc
import hashlib
import logging
import multiprocessing
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.findings import Findings
from dbert.corpus.parts import Inseparable, Part, PartFindings, merged, plan_parts, read_part, stamp, whole
from dbert.corpus.planning import id_list_files
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import SPLITS
from dbert.prepare.report import Report
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.spilt import digests, spill
from dbert.prepare.tables import Rows, write_table
from dbert.prepare.tasks import Stage, Tasks
from dbert.storage import Location
from dbert.storage.manifest import sha256_of

logger = logging.getLogger(__name__)

_BYTES_WORTH_A_COLLECTION = 2**20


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


@dataclass
class _Read:
    rows: list[int] = field(default_factory=list)  # of each block
    checksums: list[str] = field(default_factory=list)  # of each block
    sizes: Counter[str] = field(default_factory=Counter)  # bytes, by split
    dropped: Counter[str] = field(default_factory=Counter)
    findings: PartFindings | None = None


@dataclass(frozen=True)
class Blocks:
    """Their columns are `dialogue`, `split` and `family`, which is 0 for none."""

    stage: Stage[_Read]

    @property
    def rows(self) -> list[Rows]:
        """In the order of the input."""
        return [
            Rows(folder / f"{number}.arrow", 0, rows)
            for folder, read in self.stage
            for number, rows in enumerate(read.rows)
        ]

    @property
    def sizes(self) -> list[int]:
        """The bytes of each of `SPLITS`."""
        return [sum(read.sizes[name] for read in self.stage.results) for name in SPLITS]

    @property
    def checksum(self) -> str:
        """Covers all that later stages get from the input."""
        return hashlib.sha256(repr([read.checksums for read in self.stage.results]).encode()).hexdigest()


def read(source: Sources | Iterable[Dialogue], settings: PrepareSettings, tasks: Tasks, report: Report) -> Blocks:
    if isinstance(source, Sources):
        stage, report.findings = _read_files(source, settings, tasks.keyed("input", source.version()))
    else:
        stage = tasks.keyed("input", None).run("reading", partial(_write_blocks, settings), [source])
    report.count_dropped(each.dropped for each in stage.results)
    return Blocks(stage)


def _read_files(source: Sources, settings: PrepareSettings, tasks: Tasks) -> tuple[Stage[_Read], Findings]:
    task, parts = partial(_read_part, settings), plan_parts(source.locations, source.settings, tasks.task_bytes)
    stage = tasks.run("reading", task, parts)
    try:
        return stage, _findings_of(parts, stage)
    except Inseparable as reason:
        logger.info("Reading again: %s", reason)
        tasks.discard(stage)
    parts = [whole(source.locations, source.settings)]
    stage = tasks.run("reading again", task, parts)
    return stage, _findings_of(parts, stage)


def _findings_of(parts: list[Part], stage: Stage[_Read]) -> Findings:
    return merged(parts, [each.findings for each in stage.results if each.findings])


def _read_part(settings: PrepareSettings, part: Part, folder: Path) -> _Read:
    findings = []

    def dialogues() -> Iterator[Dialogue]:
        findings.append((yield from read_part(part)))

    result = _write_blocks(settings, dialogues(), folder)
    [result.findings] = findings
    if result.sizes.total() > _BYTES_WORTH_A_COLLECTION:
        gc.collect()  # a reader leaves its sample in cycles, which would pile up from part to part
    return result


def _write_blocks(settings: PrepareSettings, dialogues: Iterable[Dialogue], folder: Path) -> _Read:
    result, default, most_bytes = _Read(), settings.default_split, settings.task_bytes
    is_hidden = True if multiprocessing.parent_process() else None  # None hides it unless stderr is a terminal
    remaining = iter(tqdm(dialogues, "reading", unit=" dialogues", leave=False, disable=is_hidden, delay=1))
    while True:
        contents, splits, families, size = [], [], [], 0
        for turns, context_only, split, family, _ in remaining:
            if split not in (None, default) and settings.split:
                result.dropped[f"dialogues of the input's own {split} split"] += 1
                continue
            contents.append(content := spill(turns, context_only, family))
            splits.append(SPLITS.index(split or default))
            families.append(_number_of(family) if family else 0)
            if (size := size + len(content)) >= most_bytes:
                break
        if not contents:
            return result
        block = {
            "dialogue": pa.array(contents, pa.large_binary()),
            "split": np.array(splits, np.uint8),
            "family": np.array(families, np.uint64),
        }
        write_table(file := folder / f"{len(result.rows)}.arrow", [pa.table(block)])
        with file.open("rb") as written:
            result.checksums.append(sha256_of(written))
        result.rows.append(len(contents))
        sizes = np.bincount(block["split"], list(map(len, contents)), len(SPLITS))
        result.sizes.update(dict(zip(SPLITS, map(int, sizes), strict=True)))


@lru_cache(maxsize=1)
def _number_of(family: str) -> int:
    return int(digests([family.encode()])[0]) | 1
