"""The corpus in the order of the input, as blocks that a task can hold in memory."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.corpus.splits import SPLITS
from dbert.prepare.spilt import digests, sizes_in, spill
from dbert.prepare.tables import Rows, write_table
from dbert.prepare.tasks import Tasks
from dbert.storage.manifest import sha256_of

# Turns, those that are context only, split, group, file, and whether it is a window (None if the corpus must tell).
Entry = tuple[Sequence[str], tuple[int, ...], str, str | None, str, bool | None]
Run = tuple[str, bool | None, int]  # consecutive rows: their file, whether they are windows, and their number


@dataclass(frozen=True)
class Block:
    """Describes a table with the columns `dialogue`, `split` and `group`, which is 0 for none."""

    name: str
    runs: list[Run]
    sizes: list[int]  # the bytes of each of `SPLITS`
    checksum: str = ""  # only the input needs one, since it keys all later stages


@dataclass(frozen=True)
class Written:
    blocks: list[Block] = field(default_factory=list)


class Blocks:
    def __init__(self, written: Iterable[tuple[Path, Written]]) -> None:
        self.written = list(written)
        located = [(folder / block.name, block) for folder, each in self.written for block in each.blocks]
        self.runs = [block.runs for _, block in located]
        self.rows = [Rows(file, 0, sum(count for *_, count in block.runs)) for file, block in located]
        self.offsets = list(accumulate(map(len, self.rows), initial=0))
        self.sizes = [sum(block.sizes[split] for _, block in located) for split in range(len(SPLITS))]
        self.checksum = hashlib.sha256(repr([block for _, block in located]).encode()).hexdigest()

    def discard(self, tasks: Tasks) -> None:
        tasks.discard(self.written)


def write_blocks(entries: Iterable[Entry], folder: Path, most_bytes: int, prefix: str = "") -> Written:
    written, remaining = Written(), iter(entries)
    while True:
        contents, splits, groups, files, marks, size = [], [], [], [], [], 0
        for turns, context_only, split, group, file, is_window in remaining:
            contents.append(content := spill(turns, context_only, group))
            splits.append(SPLITS.index(split))
            groups.append(group_number(group) if group else 0)
            files.append(file)
            marks.append(bool(is_window) if group else is_window)  # a group that is not of windows is a tree
            if (size := size + len(content)) >= most_bytes:
                break
        if not contents:
            return written
        columns = [pa.array(contents, pa.large_binary()), np.array(splits, np.uint8), np.array(groups, np.uint64)]
        runs = [(*key, len(list(run))) for key, run in groupby(zip(files, marks, strict=True))]
        table, name = pa.table(columns, ["dialogue", "split", "group"]), f"{prefix}{len(written.blocks)}.arrow"
        write_table(folder / name, [table])
        with (folder / name).open("rb") as stream:
            written.blocks.append(Block(name, runs, split_sizes(table), sha256_of(stream)))


def split_sizes(block: pa.Table) -> list[int]:
    return list(map(int, np.bincount(block["split"].to_numpy(), sizes_in(block), len(SPLITS))))


@lru_cache(maxsize=1)
def group_number(group: str) -> int:
    return int(digests([group.encode()])[0]) >> 1 | 1  # SQLite's integers are signed
