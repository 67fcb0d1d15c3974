"""One writer at a time for a folder."""

import errno
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest

from dbert.errors import Outage, UserError
from dbert.storage import Location, lease, location, process
from dbert.storage.lease import LeaseLost, leased
from tests.storage.test_staging import contents, failing


@contextmanager
def on_another_machine(monkeypatch):
    """Applies to the leases that are taken inside."""
    with monkeypatch.context() as patch:
        patch.setattr(process, "_machine", lambda: "another")
        patch.setenv("SLURM_JOB_ID", "77")
        yield


def paused_elsewhere(monkeypatch):
    """Their holders also send no heartbeat, and a rival's wait for one takes no time."""
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 3600)
    monkeypatch.setattr(lease, "time", SimpleNamespace(sleep=lambda _: None))
    return on_another_machine(monkeypatch)


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_of_writers_that_start_together_one_gets_the_folder(tmp_path, monkeypatch, has_hard_links):
    def link(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    def write(name):
        with ExitStack() as stack:
            all_here.wait(60)
            with suppress(UserError):
                (stack.enter_context(leased(folder)) / name).publish(b"")
            all_here.wait(60)

    if not has_hard_links:
        monkeypatch.setattr(os, "link", link)
    folder, all_here = Location(str(tmp_path)), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert len([name for name, is_folder in folder.entries() if not is_folder]) == 1


def test_a_live_writer_on_another_machine_is_named_and_keeps_the_folder(folder, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(lease, "MISSED_HEARTBEATS", 3000)
    with ExitStack() as stack:
        with on_another_machine(monkeypatch):
            held = stack.enter_context(leased(folder))
        with pytest.raises(UserError, match=r"\(Slurm job 77 on .*\) is writing to"), leased(folder):
            pass
        (held / "file").publish(b"first")
    assert contents(folder) == {"file": b"first"}


@pytest.mark.parametrize("has_next_ended", [False, True])
def test_a_silent_writer_loses_the_folder_and_then_changes_nothing(folder, monkeypatch, has_next_ended):
    first, second = ExitStack(), ExitStack()
    with paused_elsewhere(monkeypatch):
        lost = first.enter_context(leased(folder))
    (second.enter_context(leased(folder)) / "file").publish(b"second")
    if has_next_ended:
        second.close()
    before, in_a_worker = contents(folder), pickle.loads(pickle.dumps(lost))
    for change in (
        lambda: (in_a_worker / "file").publish(b"first"),
        lambda: (lost / "file").copy_to(lost / "copy"),
        (lost / "file").delete,
        first.close,
    ):
        with pytest.raises(LeaseLost):
            change()
    assert contents(folder) == before
    second.close()
    assert contents(folder) == {"file": b"second"}


def test_a_write_that_waits_out_an_outage_is_not_tried_again_after_a_takeover(tmp_path, monkeypatch):
    def fail_while_another_writes(*_):
        monkeypatch.setattr(location, "write_atomically", plain_write)
        with leased(folder) as second:
            (second / "file").publish(b"second")
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    folder, plain_write = Location(str(tmp_path)), location.write_atomically
    with pytest.raises(LeaseLost), ExitStack() as stack:
        with paused_elsewhere(monkeypatch):
            first = stack.enter_context(leased(folder))
        monkeypatch.setattr(location, "write_atomically", fail_while_another_writes)
        (first / "file").publish(b"first")
    assert contents(folder) == {"file": b"second"}


def test_a_claim_that_an_outage_left_behind_does_not_block_its_own_process(tmp_path, monkeypatch):
    folder = Location(str(tmp_path))
    with failing(monkeypatch, lambda _: True), pytest.raises(Outage), leased(folder) as held:
        (held / "file").publish(b"")
    assert folder.children()
    with leased(folder):
        pass
    assert not folder.children()


def test_a_damaged_claim_is_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.001)
    (tmp_path / ".dbert-writer").touch()
    with leased(Location(str(tmp_path))):
        pass
    assert not list(tmp_path.iterdir())


def test_a_writer_that_fails_leaves_no_folder_that_was_not_there(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(KeyboardInterrupt), leased(Location(f"{tmp_path}/empty/new/out")):
        raise KeyboardInterrupt
    assert list(tmp_path.rglob("*")) == [tmp_path / "empty"]
