"""Shuffles a whole corpus in bounded memory. Corpora come sorted by topic, and training only permutes shards.

A dialogue's sort key is a hash of its number in the input. Each bucket takes a range of keys and sorts it, so the order
does not depend on the number of buckets. The rows of one group are scattered too.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.corpus.splits import SPLITS
from dbert.packing.indices import offsets_of
from dbert.prepare.blocks import DialogueBlocks
from dbert.prepare.cleaning.filters import Filters
from dbert.prepare.report import Report
from dbert.prepare.serialized import dialogues_in, digests, sizes_in
from dbert.prepare.tables import Concatenation, Exchange, Rows, read_table, write_table
from dbert.prepare.tasks import Stage, Tasks

_BUCKET, _GROUPS = "bucket.arrow", "groups"


@dataclass(frozen=True)
class BucketSize:
    rows: int
    bytes: int


@dataclass(frozen=True)
class Buckets:
    """Holds the shuffled corpus, split after split. The columns are `dialogue`, its `hash`, `speakers` and `group`."""

    stage: Stage[BucketSize]
    splits: list[str]  # of each bucket
    groups: list[Path]  # tables that link the hash of each dialogue to its group id, even if the dialogue is dropped

    @staticmethod
    def write(table: pa.Table, folder: Path) -> BucketSize:
        write_table(folder / _BUCKET, [table])
        return BucketSize(len(table), int(sizes_in(table).sum()))

    @property
    def rows(self) -> list[Rows]:
        return [Rows(folder / _BUCKET, 0, size.rows) for folder, size in self.stage]

    def rows_of(self, split: str) -> Concatenation:
        return Concatenation(rows for rows, name in zip(self.rows, self.splits, strict=True) if name == split)

    def size_of(self, split: str) -> int:
        return sum(size.bytes for size, name in zip(self.stage.results, self.splits, strict=True) if name == split)


def shuffle(blocks: DialogueBlocks, filters: Filters, tasks: Tasks, report: Report) -> Buckets:
    counts = [-(-size // tasks.task_bytes) for size in blocks.sizes]
    splits = [name for name, count in zip(SPLITS, counts, strict=True) for _ in range(count)]
    numbered = list(zip(blocks.offsets, blocks.rows, strict=False))
    scattered = tasks.run("shuffling", partial(_scatter, np.array(counts), filters), numbered)
    tasks.discard(blocks.written)
    report.dropped.update(dict(sorted(sum(scattered.results, Counter[str]()).items())))  # sorted, since tasks vary
    stage = tasks.run("sorting", partial(_sort, scattered.sent), range(len(splits)))
    tasks.discard(scattered)
    return Buckets(stage, splits, [folder / _GROUPS for folder, _ in stage])


def _scatter(buckets_of_split: np.ndarray, filters: Filters, numbered: tuple[int, Rows], folder: Path) -> Counter[str]:
    """Filters a block and sends each row to its bucket. Returns the count of dropped dialogues by reason."""
    first, rows = numbered
    block = read_table(rows.file)
    block = block.append_column("sort_key", [_sort_keys(range(first, first + len(block)))])
    reasons = []
    if filters:
        are_filtered = block["split"].to_numpy() == SPLITS.index(filters.split)
        dialogues = zip(dialogues_in(block), are_filtered.tolist(), strict=True)
        reasons = [filters.reason_to_drop(each.turns) if is_filtered else None for each, is_filtered in dialogues]
        block = block.filter([not reason for reason in reasons])
    splits, tops = block["split"].to_numpy(), (block["sort_key"].to_numpy() >> 32).astype(np.int64)
    receivers = offsets_of(buckets_of_split)[splits] + (tops * buckets_of_split[splits] >> 32)
    Exchange.send(block.drop_columns("split"), receivers, buckets_of_split.sum(), folder)
    return Counter(filter(None, reasons))


def _sort_keys(numbers: range) -> np.ndarray:
    return digests(number.to_bytes(8) for number in numbers)


def _sort(scattered: Exchange, number: int, folder: Path) -> BucketSize:
    """Writes one bucket in the order of its sort keys, with the hash of each dialogue."""
    bucket = scattered.receive(number)
    bucket = bucket.drop_columns("sort_key").take(np.argsort(bucket["sort_key"].to_numpy(), kind="stable"))
    bucket = bucket.append_column("hash", [digests(bucket["dialogue"].to_pylist())])
    write_table(folder / _GROUPS, [bucket.select(["hash", "group"]).filter(bucket["group"].to_numpy() != 0)])
    return Buckets.write(bucket, folder)
