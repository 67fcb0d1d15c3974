"""Brings together the posts of each thread, which tasks have parsed in any order."""

import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import from_json, to_json

from dbert.corpus.dialogue import Post, Turn
from dbert.corpus.extract.trees import Forest
from dbert.corpus.layout import FileLayout
from dbert.prepare.tables import Exchange, read_table, write_table
from dbert.prepare.tasks import Stage, Tasks

_POSTS_IN_BUCKET = 200_000  # not a number of bytes, or the size of tasks would change the order of the trees


@dataclass(frozen=True)
class PostBlock:
    name: str
    layout: FileLayout
    rows: int
    has_threads: bool  # every reply names its thread


def write_posts(posts: Iterator[Post], layout: FileLayout, folder: Path, most_bytes: int) -> Iterator[PostBlock]:
    while True:
        contents, threads, has_threads, size = [], [], True, 0
        for post in posts:
            contents.append(content := to_json(post))
            threads.append(zlib.crc32((post.thread or post.id).encode()))
            has_threads &= bool(post.thread or not post.parent)
            if (size := size + len(content)) >= most_bytes:
                break
        if not contents:
            return
        columns = {"post": pa.array(contents, pa.large_binary()), "thread": np.array(threads, np.int64)}
        write_table(folder / (name := f"{uuid.uuid4().hex}.arrow"), [pa.table(columns)])
        yield PostBlock(name, layout, len(contents), has_threads)


def partition_by_thread(blocks: list[tuple[Path, PostBlock, int]], tasks: Tasks) -> tuple[Stage[None], range]:
    """Sends each thread's posts to one bucket, and returns the stage that sent them and the buckets' numbers.

    Each block comes with the count of lines before it in its file. If any reply names no thread, there is one bucket.
    """
    rows, has_threads = sum(block.rows for _, block, _ in blocks), all(block.has_threads for _, block, _ in blocks)
    buckets = -(-rows // _POSTS_IN_BUCKET) if has_threads else 1
    items = [(folder / block.name, lines_before) for folder, block, lines_before in blocks]
    sent = tasks.run("sending posts", partial(_send_posts, buckets), items)
    for file, _ in items:
        file.unlink(missing_ok=True)
    return sent, range(buckets)


def _send_posts(buckets: int, item: tuple[Path, int], folder: Path) -> None:
    table = read_table(item[0])
    table = table.append_column("lines_before", [np.full(len(table), item[1])])
    Exchange.send(table.drop_columns("thread"), table["thread"].to_numpy() % buckets, buckets, folder)


def receive_forest(sent: Exchange, bucket: int) -> Forest:
    forest = Forest()
    for batch in sent.batches(bucket):
        rows = zip(map(from_json, batch["post"].to_pylist()), batch["lines_before"].to_pylist(), strict=True)
        forest.add(
            Post(own, parent, Turn(*turn), thread, split, file, line + before)
            for (own, parent, turn, thread, split, file, line), before in rows
        )
    return forest
