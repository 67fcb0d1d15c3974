"""Merges windows, between reading and shuffling. Blocks send out keys, and all uses of a key meet in one task."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbert.prepare.blocks import DialogueBlock, DialogueBlocks, RowRun, group_id, split_sizes, write_blocks
from dbert.prepare.report import Report
from dbert.prepare.serialized import chunks_of, hashed_turns
from dbert.prepare.tables import Exchange, Rows, read_table, write_table
from dbert.prepare.tasks import Stage, Tasks
from dbert.prepare.windows.links import SharedKeys, keys_of
from dbert.prepare.windows.merging import WindowMerger
from dbert.storage.scratch import DisjointSets, scratch_database

# Rows are windows if so many of them, and such a share of those that differ, have one kind of evidence.
_ENOUGH_EVIDENCE = {"short stride": (2, 0.25), "any stride": (8, 0.25), "other reply": (5, 0.5)}
_OVERLAPPING_SHARE = 0.25  # of a file's rows, for it to count among the windows of a whole corpus

_Item = tuple[int, Rows, list[RowRun]]  # a block, after the number of rows before it. Rows are numbered from 1


def merge_windows(blocks: DialogueBlocks, needs_groups: bool, tasks: Tasks, report: Report) -> DialogueBlocks:
    """Replaces windows with their dialogues. If a later stage `needs_groups`, rows that overlap get the same group."""
    items = list(zip(blocks.offsets, blocks.rows, blocks.runs, strict=False))
    if not (compared := [item for item in items if any(is_window is not False for _, is_window, _ in item[2])]):
        return blocks
    count = -(-sum(blocks.sizes) // tasks.task_bytes)
    keyed = tasks.run("hashing turns", partial(_send_keys, count), compared)
    linked = tasks.run("finding overlaps", partial(_find_overlaps, keyed.sent, blocks.offsets[-1]), range(count))
    tasks.discard(keyed)
    [files] = tasks.run("finding windows", partial(_files_of_windows, linked), [[*chain(*blocks.runs)]]).results
    if files or (needs_groups and any(linked.results)):
        merge = partial(_merge, linked, set(files), tasks.task_bytes)
        [(folder, (merged, repeated))] = tasks.run("merging windows", merge, [items])
        others = tasks.run("grouping", partial(_regroup, set(files), folder / "roots.arrow"), items)
        tasks.discard(blocks.written)
        blocks, report.files_of_windows = DialogueBlocks([*others, (folder, merged)]), files
        report.dropped.update({"turns that overlapping windows repeat": repeated} if repeated else {})
    tasks.discard(linked)
    return blocks


def _may_be_windows(runs: list[RowRun], files: set[str] | None = None) -> np.ndarray:
    chosen = [is_window is not False and (files is None or file in files) for file, is_window, _ in runs]
    return np.repeat(chosen, [count for *_, count in runs])


def _candidate_chunks(item: _Item, files: set[str] | None = None) -> Iterator[pa.Table]:
    """Yields chunks of the rows that may be windows, with their numbers."""
    offset, rows, runs = item
    block, chosen = rows.read().append_column("row", [offset + 1 + np.arange(len(rows))]), _may_be_windows(runs, files)
    return chunks_of(block if chosen.all() else block.filter(chosen))


def _send_keys(receivers: int, item: _Item, folder: Path) -> None:
    keys = pa.concat_tables(keys_of(*hashed_turns(chunk), chunk["row"].to_numpy()) for chunk in _candidate_chunks(item))
    Exchange.send(keys, (keys["key"].to_numpy() % receivers).astype(np.min_scalar_type(receivers)), receivers, folder)


def _find_overlaps(keyed: Exchange, rows_in_corpus: int, number: int, folder: Path) -> int:
    """Writes the links and the evidence that one task's share of the keys gives, and returns the count of links."""
    shared = SharedKeys(keyed.receive(number), rows_in_corpus)
    write_table(folder / "evidence.arrow", [shared.evidence()])
    write_table(folder / "links.arrow", [links := pa.table(list(shared.links().T), ["row", "other"])])
    return len(links)


def _files_of_windows(linked: Stage[int], runs: list[RowRun], _folder: Path) -> list[str]:
    """Returns the files that hold windows, as declared or by the evidence, alone or together with other files."""
    numbers = {file: number for number, file in enumerate(dict.fromkeys(file for file, *_ in runs))}
    owners, lengths = np.array([(numbers[file], count) for file, _, count in runs]).T
    ends, counts = np.cumsum(lengths), {name: np.zeros(len(numbers)) for name in (*_ENOUGH_EVIDENCE, "overlap", "copy")}
    for evidence in (read_table(folder / "evidence.arrow") for folder, _ in linked):
        files = owners[ends.searchsorted(evidence["row"].to_numpy())]
        for name, total in counts.items():
            total += np.bincount(files, evidence[name].to_numpy(), len(total))
    distinct, shows = np.bincount(owners, lengths) - counts["copy"], np.zeros(len(numbers), bool)
    for name, (fewest, share) in _ENOUGH_EVIDENCE.items():
        shows |= counts[name] >= np.maximum(fewest, share * distinct)
        if counts[name].sum() >= max(fewest, share * distinct.sum()):
            shows |= counts["overlap"] >= _OVERLAPPING_SHARE * distinct
    detected = dict(zip(numbers, shows, strict=True))
    return list(dict.fromkeys(file for file, declared, _ in runs if (detected[file] if declared is None else declared)))


def _merge(
    linked: Stage[int], files: set[str], size: int, items: list[_Item], folder: Path
) -> tuple[list[DialogueBlock], int]:
    """Returns the merged dialogues and the count of repeated turns. It also writes the root of every row's group."""
    groups = DisjointSets(sum(len(rows) for _, rows, _ in items))
    for links in (batch for source, _ in linked for batch in read_table(source / "links.arrow").to_batches(2**16)):
        for row, other in zip(*links.to_pydict().values(), strict=True):
            groups.join(row, other)
    chunks = (chunk.to_pydict() for item in items for chunk in _candidate_chunks(item, files))
    windows = (zip(*map(each.get, ("row", "split", "group", "dialogue", "speakers")), strict=True) for each in chunks)
    with closing(scratch_database()) as database:
        merger = WindowMerger(database, chain.from_iterable(windows))
        merged = write_blocks(merger.merged_rows(groups), folder, size)
    roots = (np.asarray(groups.roots(offset + 1, offset + 1 + len(rows))) for offset, rows, _ in items)
    write_table(folder / "roots.arrow", (pa.table({"root": each}) for each in roots))
    return merged, merger.repeated_turns


def _regroup(files: set[str], roots_file: Path, item: _Item, folder: Path) -> list[DialogueBlock]:
    """Copies the rows that were not merged, with their new groups."""
    offset, rows, runs = item
    block, roots = rows.read(), Rows(roots_file, offset, offset + len(rows)).read()["root"].to_numpy()
    groups = block["group"].to_numpy().copy()
    groups[roots > 0] = [group_id(str(root)) for root in roots[roots > 0].tolist()]
    block = block.drop_columns("group").append_column("group", [groups])
    write_table(folder / "0.arrow", [block := block.filter(~_may_be_windows(runs, files)) if files else block])
    return [DialogueBlock("0.arrow", [("", False, len(block))], split_sizes(block))] if block else []
