"""Stores the corpus in the order of the input, as blocks that a task can hold in memory."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.corpus.splits import SPLITS
from dbert.prepare.serialized import digests, serialize, sizes_in
from dbert.prepare.speakers import serialize_speakers
from dbert.prepare.tables import Rows, write_table
from dbert.storage.manifest import sha256_of

# A dialogue's turns, speakers, context-only turns, split, group id and file, and whether it is a window (None: detect).
BlockRow = tuple[Sequence[str], Sequence[str | None], tuple[int, ...], str, str | None, str, bool | None]
RowRun = tuple[str, bool | None, int]  # consecutive rows: their file, whether they are windows, and their number


@dataclass(frozen=True)
class DialogueBlock:
    """Describes a table with the columns `dialogue`, `speakers`, `split` and `group`: a group id, or 0 for none."""

    name: str
    runs: list[RowRun]
    sizes: list[int]  # the bytes of each of `SPLITS`
    checksum: str = ""  # only the input needs one, since it keys all later stages


class DialogueBlocks:
    """Lays the blocks that tasks wrote, each in its own folder, end to end."""

    def __init__(self, written: Iterable[tuple[Path, list[DialogueBlock]]]) -> None:
        self.written = list(written)
        located = [(folder / block.name, block) for folder, blocks in self.written for block in blocks]
        self.runs = [block.runs for _, block in located]
        self.rows = [Rows(file, 0, sum(count for *_, count in block.runs)) for file, block in located]
        self.offsets = list(accumulate(map(len, self.rows), initial=0))
        self.sizes = [sum(block.sizes[split] for _, block in located) for split in range(len(SPLITS))]
        self.checksum = hashlib.sha256(repr([block for _, block in located]).encode()).hexdigest()


def write_blocks(rows: Iterable[BlockRow], folder: Path, most_bytes: int, prefix: str = "") -> list[DialogueBlock]:
    """Writes the rows to `folder` as Arrow files of about `most_bytes` of text each, and describes the files."""
    written, remaining = list[DialogueBlock](), iter(rows)
    while True:
        contents, speakers, splits, groups, files, are_windows, size = [], [], [], [], [], [], 0
        for turns, names, context_only, split, group, file, is_window in remaining:
            contents.append(content := serialize(turns, context_only, group))
            speakers.append(serialize_speakers(names))
            splits.append(SPLITS.index(split))
            groups.append(group_id(group) if group else 0)
            files.append(file)
            are_windows.append(bool(is_window) if group else is_window)  # a group that is not of windows is a tree
            if (size := size + len(content)) >= most_bytes:
                break
        if not contents:
            return written
        columns = {
            "dialogue": pa.array(contents, pa.large_binary()),
            "speakers": pa.array(speakers, pa.large_binary()),
            "split": np.array(splits, np.uint8),
            "group": np.array(groups, np.uint64),
        }
        runs = [(*key, len(list(run))) for key, run in groupby(zip(files, are_windows, strict=True))]
        table, name = pa.table(columns), f"{prefix}{len(written)}.arrow"
        write_table(folder / name, [table])
        with (folder / name).open("rb") as stream:
            written.append(DialogueBlock(name, runs, split_sizes(table), sha256_of(stream)))


def split_sizes(block: pa.Table) -> list[int]:
    return list(map(int, np.bincount(block["split"].to_numpy(), sizes_in(block), len(SPLITS))))


@lru_cache(maxsize=1)
def group_id(group: str) -> int:
    """Hashes the name of a tree, a thread or a merged dialogue to an id that is never 0."""
    return int(digests([group.encode()])[0]) >> 1 | 1  # SQLite's integers are signed
