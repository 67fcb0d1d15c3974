"""Runs the cleaning that compares dialogues across the corpus, as three stages of tasks.

1. Signature (map): each bucket hashes its dialogues to keys, and sends each key to the task that owns it.
2. Find (reduce): that task sees all copies of the key, and sends those that are duplicates back to their buckets.
3. Filter: each bucket drops or rewrites the dialogues of those duplicates.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dbert.packing.indices import lengths_of, positions_in
from dbert.prepare.shuffle import Buckets, BucketSize
from dbert.prepare.tables import Exchange, Rows
from dbert.prepare.tasks import Stage, Tasks


class Signatures(NamedTuple):
    rows: np.ndarray  # [keys]: the bucket's row that has each key
    keys: np.ndarray  # [keys] uint64
    payloads: np.ndarray  # [keys] uint64: whatever else the later stages need to know of each key

    @classmethod
    def from_rows(cls, keys: Iterable[np.ndarray]) -> Self:
        """Flattens an array of keys for each row. The payloads are 0."""
        lengths = lengths_of(keys := list(keys))
        flat = np.concatenate([np.empty(0, np.uint64), *keys])
        return cls(np.repeat(np.arange(len(lengths)), lengths), flat, np.zeros_like(flat))


class Deduplicator(ABC):
    """Has a method for each stage. By default, it drops every dialogue that has a key of an earlier one."""

    NAME: ClassVar[str]  # what the report calls the duplicates

    @abstractmethod
    def signatures(self, bucket: pa.Table) -> Signatures: ...

    def find(self, copies: np.ndarray, payloads: np.ndarray) -> np.ndarray:
        """Returns [keys] bool: it is a duplicate. Equal keys are adjacent, in shuffled order; `copies` counts them."""
        return positions_in(copies) > 0

    def filter(self, bucket: pa.Table, duplicates: Signatures) -> pa.Table:
        return drop_rows(bucket, duplicates.rows)


def drop_rows(bucket: pa.Table, rows: np.ndarray) -> pa.Table:
    return bucket.filter(~np.isin(np.arange(len(bucket)), rows))


def find_duplicates(method: Deduplicator, buckets: Buckets, splits: Container[str], tasks: Tasks) -> Stage[int]:
    """Runs the signature and find stages on these splits. Each task's result is its count of duplicates."""
    count, items = len(buckets.splits), list(enumerate(buckets.rows))
    signed = tasks.run(f"hashing for {method.NAME}", partial(_signature_task, method, splits, buckets.splits), items)
    found = tasks.run(f"finding {method.NAME}", partial(_find_task, method, signed.sent), range(count))
    tasks.discard(signed)
    return found


def filter_duplicates(method: Deduplicator, buckets: Buckets, found: Stage[int], tasks: Tasks) -> Buckets:
    """Runs the filter stage on what `find_duplicates` found, and returns the new buckets."""
    if not any(found.results):
        return buckets
    items = list(enumerate(buckets.rows))
    stage = tasks.run(f"dropping {method.NAME}", partial(_filter_task, method, found.sent), items)
    tasks.discard(found)
    tasks.discard(buckets.stage)
    return replace(buckets, stage=stage)


def _signature_task(
    method: Deduplicator, cleaned: Container[str], splits: list[str], item: tuple[int, Rows], folder: Path
) -> None:
    """Sends a bucket's keys to their owners. Each split has its own, so it is compared only with itself."""
    number, bucket = item
    split, table = splits[number], bucket.read()
    rows, keys, payloads = method.signatures(table if split in cleaned else table[:0])
    owners = splits.index(split) + (keys % splits.count(split)).astype(np.int64)
    columns = [rows.astype(np.int32), keys, payloads, np.full(len(keys), number, np.int32)]
    Exchange.send(pa.table(columns, ["row", "key", "payload", "bucket"]), owners, len(splits), folder)


def _find_task(method: Deduplicator, signed: Exchange, number: int, folder: Path) -> int:
    table = signed.receive(number)
    table = table.take(np.argsort(table["key"].to_numpy(), kind="stable"))
    _, copies = np.unique(table["key"].to_numpy(), return_counts=True)
    duplicates = table.filter(method.find(copies, table["payload"].to_numpy()))
    Exchange.send(duplicates.drop_columns("bucket"), duplicates["bucket"].to_numpy(), signed.senders, folder)
    return len(duplicates)


def _filter_task(method: Deduplicator, found: Exchange, item: tuple[int, Rows], folder: Path) -> BucketSize:
    number, bucket = item
    duplicates = Signatures(*(column.to_numpy() for column in found.receive(number).columns))
    return Buckets.write(method.filter(bucket.read(), duplicates), folder)
