"""Publishes drafts as a data set: first all files, and then the manifests. Only then are the old files deleted."""

import logging
import re
from functools import partial

from dbert.errors import UserError
from dbert.prepare.draft import Draft, DraftFile
from dbert.prepare.existing import ExistingSplits
from dbert.prepare.tasks import Tasks
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST

logger = logging.getLogger(__name__)

_OWN_FILE = re.compile(r"(shard|tokenizer|text|unseen)-[0-9a-f]{16}\.\w+|\.[0-9a-f]{32}\.partial")


def publish(drafts: dict[str, Draft], out: Location, existing: ExistingSplits, overwrite: bool, tasks: Tasks) -> None:
    old = {name: split.manifest for name, split in existing.splits.items() if name in drafts}
    unchanged = {name for name in old if drafts[name].has_the_dialogues_of(old[name])}
    for name in drafts:
        if name in old and name not in unchanged and not overwrite:
            raise UserError(f"{out / name} already holds other dialogues; choose another --out, or --overwrite")
    untouched = set()
    for name, draft in drafts.items():
        has_written = _write_files(name, draft, out, tasks)
        if name in unchanged and has_written:
            logger.warning("%s had missing or damaged files, which were written again", out / name)
        elif name in unchanged:
            logger.info("%s already holds these dialogues", out / name)
            untouched.add(name)
    _replace_manifests({name: draft for name, draft in drafts.items() if draft.manifest != old.get(name)}, out)
    for name, draft in drafts.items():
        if overwrite or name not in untouched:
            _clear_older_files(draft, out / name)


def _write_files(name: str, draft: Draft, out: Location, tasks: Tasks) -> bool:
    """Writes the draft's files that are missing or differ, and returns whether there were any."""
    present, files = set((out / name).children()), draft.files()
    items = [(file, file.name in present) for file in files]
    groups = tasks.grouped(items, sum(file.size for file in files), is_light=True)
    return sum(tasks.map(f"writing {name}", partial(_write_if_changed, out / name), groups)) > 0


def _write_if_changed(folder: Location, files: list[tuple[DraftFile, bool]]) -> int:
    written = 0
    for file, is_present in files:
        content = file.content()
        if not is_present or (folder / file.name).read() != content:
            (folder / file.name).publish(content)
            written += 1
    return written


def _replace_manifests(drafts: dict[str, Draft], out: Location) -> None:
    """Swaps the manifests so that no old split is used beside a new one. Train's is deleted first and written last."""
    names = sorted(drafts, key=["validation", "test", "train"].index)  # so no run starts on a part of the data set
    for name in reversed(names[1:]):
        if name != drafts[names[0]].manifest.held_out_from:  # a holdout is refused beside any but its own source
            (out / name / MANIFEST).delete()
    for name in names:
        drafts[name].manifest.publish(out / name)


def _clear_older_files(draft: Draft, folder: Location) -> None:
    """Deletes leftovers by the form of their names, since the manifest that listed them may be damaged or missing."""
    for name in set(folder.children()) - draft.manifest.file_names:
        if _OWN_FILE.fullmatch(name):
            (folder / name).delete()
