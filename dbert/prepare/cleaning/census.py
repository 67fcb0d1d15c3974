"""Cleaning that compares dialogues across the corpus, in three stages.

Each bucket sends out keys, all copies of a key meet in one task, and its verdicts go back to the buckets.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dbert.packing.indices import lengths_of, positions_in
from dbert.prepare.shuffle import Buckets, Extent
from dbert.prepare.spilt import Spilt, dialogues_in
from dbert.prepare.tables import Exchange, Rows
from dbert.prepare.tasks import Stage, Tasks


class Keys(NamedTuple):
    rows: np.ndarray  # [keys]: the dialogue that has each
    keys: np.ndarray  # [keys] uint64
    notes: np.ndarray  # [keys] uint64: whatever else the census needs to know of each

    @classmethod
    def of_each(cls, keys: Iterable[np.ndarray]) -> Self:
        """Given those of each dialogue."""
        lengths = lengths_of(keys := list(keys))
        flat = np.concatenate([np.empty(0, np.uint64), *keys])
        return cls(np.repeat(np.arange(len(lengths)), lengths), flat, np.zeros_like(flat))

    def by_dialogue(self, bucket: pa.Table, values: np.ndarray) -> Iterator[tuple[int, Spilt, list[int]]]:
        """Each dialogue that has keys, after its row, and with their values."""
        of_row: dict[int, list[int]] = {}
        for row, value in zip(self.rows.tolist(), values.tolist(), strict=True):
            of_row.setdefault(row, []).append(value)
        return zip(of_row, dialogues_in(bucket.take(np.fromiter(of_row, np.int64))), of_row.values(), strict=True)


class Census(ABC):
    NAME: ClassVar[str]  # of what it finds, in the report

    @abstractmethod
    def keys(self, bucket: pa.Table) -> Keys: ...

    def verdicts(self, copies: np.ndarray, notes: np.ndarray) -> np.ndarray:
        """[keys] bool: which to act on. `copies` counts those of each key, which lie together in shuffled order."""
        return positions_in(copies) > 0

    def cleaned(self, bucket: pa.Table, verdicts: Keys) -> pa.Table:
        return without(bucket, verdicts.rows)


def without(bucket: pa.Table, rows: np.ndarray | list[int]) -> pa.Table:
    return bucket.filter(~np.isin(np.arange(len(bucket)), rows))


@dataclass(frozen=True)
class Tally:
    """A census that has been taken."""

    census: Census
    buckets: Buckets
    judged: Stage[int]

    @property
    def verdicts(self) -> int:
        return sum(self.judged.results)

    def cleaned(self, tasks: Tasks) -> Buckets:
        if not self.verdicts:
            return self.buckets
        clean = partial(_clean, self.census, self.judged.sent)
        stage = tasks.run(f"dropping {self.census.NAME}", clean, list(enumerate(self.buckets.rows)))
        tasks.discard(self.judged)
        tasks.discard(self.buckets.stage)
        return replace(self.buckets, stage=stage)


def take_census(census: Census, buckets: Buckets, splits: Container[str], tasks: Tasks) -> Tally:
    """Of these splits."""
    count, items = len(buckets.splits), list(enumerate(buckets.rows))
    keyed = tasks.run(f"hashing for {census.NAME}", partial(_send_keys, census, splits, buckets.splits), items)
    judged = tasks.run(f"finding {census.NAME}", partial(_judge, census, keyed.sent), range(count))
    tasks.discard(keyed)
    return Tally(census, buckets, judged)


def _send_keys(
    census: Census, counted: Container[str], splits: list[str], item: tuple[int, Rows], folder: Path
) -> None:
    """Each split has judges of its own, so it is compared with itself alone."""
    number, bucket = item
    split, table = splits[number], bucket.read()
    rows, keys, notes = census.keys(table if split in counted else table[:0])
    judges = splits.index(split) + (keys % splits.count(split)).astype(np.int64)
    columns = {"row": rows.astype(np.int32), "key": keys, "note": notes, "bucket": np.full(len(keys), number, np.int32)}
    Exchange.send(pa.table(columns), judges, len(splits), folder)


def _judge(census: Census, keyed: Exchange, number: int, folder: Path) -> int:
    table = keyed.receive(number)
    table = table.take(np.argsort(table["key"].to_numpy(), kind="stable"))
    _, copies = np.unique(table["key"].to_numpy(), return_counts=True)
    verdicts = table.filter(census.verdicts(copies, table["note"].to_numpy()))
    Exchange.send(verdicts.select(["row", "key", "note"]), verdicts["bucket"].to_numpy(), keyed.senders, folder)
    return len(verdicts)


def _clean(census: Census, judged: Exchange, item: tuple[int, Rows], folder: Path) -> Extent:
    number, bucket = item
    verdicts = Keys(*(column.to_numpy() for column in judged.receive(number).columns))
    return Buckets.write(census.cleaned(bucket.read(), verdicts), folder)
