"""Replacing several files as one."""

import errno
import os
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from dbert.errors import Outage, UserError
from dbert.storage import Location
from dbert.storage.staging import last_complete_copy, replace_files, undo_unfinished

OLD = {"same": b"same", "weights": b"old", "marker": b"old"}
NEW = {"added": b"new", "weights": b"new", "marker": b"new"}


def contents(folder):
    return {name: None if is_folder else (folder / name).read() for name, is_folder in folder.entries()}


@contextmanager
def failing(monkeypatch, is_first, for_good=True):
    """A change to a file fails. If all later ones do too, the files are as a kill would leave them."""
    failed = []

    def checked(change):
        def method(*arguments):
            target = [argument for argument in arguments if isinstance(argument, Location)][-1]
            if for_good if failed else is_first(target):
                failed.append(target)
                raise Outage(f"cannot change {target}")
            change(*arguments)

        return method

    with monkeypatch.context() as patch:
        for name in ("publish", "copy_to", "delete"):
            patch.setattr(Location, name, checked(getattr(Location, name)))
        yield failed


@pytest.fixture
def replace(folder, tmp_path):
    """Puts the old files in the folder, and gives the call that replaces them."""
    for name, content in OLD.items():
        (folder / name).publish(content)
    for name, content in NEW.items():
        (tmp_path / name).write_bytes(content)
    return lambda: replace_files(folder, [tmp_path / name for name in NEW], keep=OLD)


@pytest.mark.parametrize("is_kill", [False, True])
def test_a_failure_at_any_point_leaves_all_the_old_files_or_all_the_new(folder, replace, monkeypatch, is_kill):
    for point in count():
        countdown = iter([False] * point + [True])
        with failing(monkeypatch, lambda _, due=countdown: next(due), is_kill), suppress(Outage):
            replace()
        whole = {name: content for name, content in contents(last_complete_copy(folder, "marker")).items() if content}
        if whole != OLD:
            break
        if is_kill:
            undo_unfinished(folder)
        assert contents(folder) == OLD
    assert point > len(OLD) + 2 * len(NEW)
    assert whole == OLD | NEW
    undo_unfinished(folder)
    assert contents(folder) == OLD | NEW


def test_a_replacement_that_a_later_one_has_cleared_away_changes_nothing(folder, replace, monkeypatch):
    def publish(file, content):
        if file.url.endswith("new/weights"):
            undo_unfinished(folder)
        plain_publish(file, content)

    plain_publish = Location.publish
    monkeypatch.setattr(Location, "publish", publish)
    with pytest.raises(UserError, match="another process"):
        replace()
    assert contents(folder) == OLD


@pytest.mark.parametrize("folder", ["local"], indirect=True)
def test_a_disk_needs_no_hard_links(folder, replace, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    replace()
    assert contents(folder) == OLD | NEW
