"""Writes and reads the Arrow files through which tasks hand rows on."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.data.order import part_of
from dbert.packing.indices import offsets_of


def write_table(file: Path, parts: Iterable[pa.Table]) -> None:
    """Writes one or more tables as one file, holding only one at a time in memory."""
    parts = iter(parts)
    with pa.ipc.new_file(file, (first := next(parts)).schema) as writer:
        writer.write(first)
        for part in parts:
            writer.write(part)


def read_table(file: Path) -> pa.Table:
    """Maps the file into memory, so that only the rows and columns that are used get read."""
    with pa.memory_map(str(file)) as mapped:
        return pa.ipc.open_file(mapped).read_all()


@dataclass(frozen=True)
class Rows:
    file: Path
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def read(self) -> pa.Table:
        return read_table(self.file)[self.start : self.stop]


class Concatenation:
    """Treats ranges of rows from several files as one table, without reading them."""

    def __init__(self, parts: Iterable[Rows]) -> None:
        self.parts = list(filter(None, parts))
        self.offsets = list(accumulate(map(len, self.parts), initial=0))

    def __len__(self) -> int:
        return self.offsets[-1]

    def between(self, start: int, stop: int) -> "Concatenation":
        numbers = range(bisect_right(self.offsets, start) - 1, bisect_right(self.offsets, min(stop, len(self)) - 1))
        places = ((self.parts[number], self.parts[number].start - self.offsets[number]) for number in numbers)
        return Concatenation(
            Rows(rows.file, max(start + shift, rows.start), min(stop + shift, rows.stop)) for rows, shift in places
        )

    def cut_evenly(self, count: int) -> list["Concatenation"]:
        parts = (part_of(range(len(self)), index, count) for index in range(count))
        return [self.between(part.start, part.stop) for part in parts]

    def tables(self) -> Iterator[pa.Table]:
        return map(Rows.read, self.parts)

    def read(self) -> pa.Table:
        return pa.concat_tables(self.tables())


@dataclass(frozen=True)
class Exchange:
    """Moves rows all-to-all: each task of a stage leaves a file with a batch of rows for each task of the next."""

    stage: Path
    senders: int

    @staticmethod
    def send(table: pa.Table, receiver_of_row: np.ndarray, receivers: int, folder: Path) -> None:
        ordered = table.take(np.argsort(receiver_of_row, kind="stable"))
        batch = pa.record_batch([column.combine_chunks() for column in ordered.columns], schema=table.schema)
        with pa.ipc.new_file(folder / "sent.arrow", table.schema) as writer:
            for start, stop in pairwise(offsets_of(np.bincount(receiver_of_row, minlength=receivers)).tolist()):
                writer.write(batch[start:stop])

    def receive(self, receiver: int) -> pa.Table:
        return pa.Table.from_batches(self.batches(receiver))

    def batches(self, receiver: int) -> Iterator[pa.RecordBatch]:
        """Yields the batch that each sender left for this receiver, in the order of the senders."""
        for sender in range(self.senders):
            with pa.OSFile(str(self.stage / str(sender) / "sent.arrow")) as file:
                yield pa.ipc.open_file(file).get_batch(receiver)
