"""The stage between reading and shuffling. Blocks send out keys, and all uses of a key meet in one task."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.prepare.blocks import Block, Blocks, Run, Written, group_number, split_sizes, write_blocks
from dbert.prepare.report import Report
from dbert.prepare.spilt import chunks_of, hashed_turns
from dbert.prepare.tables import Exchange, Rows, read_table, write_table
from dbert.prepare.tasks import Stage, Tasks
from dbert.prepare.windows.links import SharedKeys, keys_of
from dbert.prepare.windows.merging import Merger
from dbert.storage.scratch import DisjointSets, scratch_database

# Rows are windows if so many of them, and such a share of those that differ, have one of these signs.
_ENOUGH = {"short stride": (2, 0.25), "any stride": (8, 0.25), "other reply": (5, 0.5)}
_OVERLAPPING_SHARE = 0.25  # of a file's rows, for it to count among the windows of a whole corpus

_Item = tuple[int, Rows, list[Run]]  # a block, after the number of rows before it. Rows are numbered from 1


def merge_windows(blocks: Blocks, needs_groups: bool, tasks: Tasks, report: Report) -> Blocks:
    """Replaces windows with their dialogues. If a later stage `needs_groups`, rows that overlap get the same group."""
    items = list(zip(blocks.offsets, blocks.rows, blocks.runs, strict=False))
    if not (compared := [item for item in items if any(mark is not False for _, mark, _ in item[2])]):
        return blocks
    count = -(-sum(blocks.sizes) // tasks.task_bytes)
    keyed = tasks.run("hashing turns", partial(_send_keys, count), compared)
    linked = tasks.run("finding overlaps", partial(_link, keyed.sent, blocks.offsets[-1]), range(count))
    tasks.discard(keyed)
    [files] = tasks.run("finding windows", partial(_files_of_windows, linked), [[*chain(*blocks.runs)]]).results
    if files or (needs_groups and any(linked.results)):
        merge = partial(_merge, linked, set(files), tasks.task_bytes)
        [(folder, (merged, repeated))] = tasks.run("merging windows", merge, [items])
        others = tasks.run("grouping", partial(_regroup, set(files), folder / "roots.arrow"), items)
        blocks.discard(tasks)
        blocks, report.files_of_windows = Blocks([*others, (folder, merged)]), files
        report.dropped.update({"turns that overlapping windows repeat": repeated} if repeated else {})
    tasks.discard(linked)
    return blocks


def _may_be_windows(runs: list[Run], files: set[str] | None = None) -> np.ndarray:
    marks = [mark is not False and (files is None or file in files) for file, mark, _ in runs]
    return np.repeat(marks, [count for *_, count in runs])


def _candidates(item: _Item, files: set[str] | None = None) -> Iterator[pa.Table]:
    """Yields chunks of the rows that may be windows, with their numbers."""
    passed, rows, runs = item
    block, chosen = rows.read().append_column("row", [passed + 1 + np.arange(len(rows))]), _may_be_windows(runs, files)
    return chunks_of(block if chosen.all() else block.filter(chosen))


def _send_keys(receivers: int, item: _Item, folder: Path) -> None:
    keys = pa.concat_tables(keys_of(*hashed_turns(chunk), chunk["row"].to_numpy()) for chunk in _candidates(item))
    Exchange.send(keys, (keys["key"].to_numpy() % receivers).astype(np.min_scalar_type(receivers)), receivers, folder)


def _link(keyed: Exchange, rows_in_corpus: int, number: int, folder: Path) -> int:
    shared = SharedKeys(keyed.receive(number), rows_in_corpus)
    write_table(folder / "signs.arrow", [shared.signs()])
    write_table(folder / "links.arrow", [links := pa.table(list(shared.links().T), ["row", "other"])])
    return len(links)


def _files_of_windows(linked: Stage[int], runs: list[Run], _folder: Path) -> list[str]:
    """Returns the files that are said to have windows, or that show it, alone or together with the others."""
    numbers = {file: number for number, file in enumerate(dict.fromkeys(file for file, *_ in runs))}
    owners, lengths = np.array([(numbers[file], count) for file, _, count in runs]).T
    ends, counts = np.cumsum(lengths), {name: np.zeros(len(numbers)) for name in (*_ENOUGH, "overlap", "copy")}
    for signs in (read_table(folder / "signs.arrow") for folder, _ in linked):
        files = owners[ends.searchsorted(signs["row"].to_numpy())]
        for name, total in counts.items():
            total += np.bincount(files, signs[name].to_numpy(), len(total))
    distinct, shows = np.bincount(owners, lengths) - counts["copy"], np.zeros(len(numbers), bool)
    for name, (fewest, share) in _ENOUGH.items():
        shows |= counts[name] >= np.maximum(fewest, share * distinct)
        if counts[name].sum() >= max(fewest, share * distinct.sum()):
            shows |= counts["overlap"] >= _OVERLAPPING_SHARE * distinct
    return list(dict.fromkeys(file for file, mark, _ in runs if mark or (mark is None and shows[numbers[file]])))


def _merge(linked: Stage[int], files: set[str], size: int, items: list[_Item], folder: Path) -> tuple[Written, int]:
    """Returns the merged dialogues and the count of repeated turns. It also writes the root of every row's group."""
    groups = DisjointSets(sum(len(rows) for _, rows, _ in items))
    for links in (batch for source, _ in linked for batch in read_table(source / "links.arrow").to_batches(2**16)):
        for row, other in zip(*links.to_pydict().values(), strict=True):
            groups.join(row, other)
    chunks = (chunk.to_pydict() for item in items for chunk in _candidates(item, files))
    windows = (zip(each["row"], each["split"], each["group"], each["dialogue"], strict=True) for each in chunks)
    with closing(scratch_database()) as database:
        merger = Merger(database, chain.from_iterable(windows))
        merged = write_blocks(merger.entries(groups), folder, size)
    roots = (np.asarray(groups.roots(passed + 1, passed + 1 + len(rows))) for passed, rows, _ in items)
    write_table(folder / "roots.arrow", (pa.table({"root": each}) for each in roots))
    return merged, merger.repeated_turns


def _regroup(files: set[str], roots_file: Path, item: _Item, folder: Path) -> Written:
    """Copies the rows that were not merged, with their new groups."""
    passed, rows, runs = item
    block, roots = rows.read(), Rows(roots_file, passed, passed + len(rows)).read()["root"].to_numpy()
    groups = block["group"].to_numpy().copy()
    groups[roots > 0] = [group_number(str(root)) for root in roots[roots > 0].tolist()]
    block = block.drop_columns("group").append_column("group", [groups])
    write_table(folder / "0.arrow", [block := block.filter(~_may_be_windows(runs, files)) if files else block])
    return Written([Block("0.arrow", [("", False, len(block))], split_sizes(block))] if block else [])
