"""`prepare` as many tasks: in worker processes, and stopped on the way."""

import errno
import os
import signal
import subprocess
import sys
import tarfile
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import psutil
import pytest

from dbert.corpus.settings import ReadSettings
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.errors import UserError
from dbert.flags import settings_from
from dbert.prepare import tasks
from dbert.prepare.prepare import prepare
from dbert.prepare.reading import Sources
from dbert.prepare.serialized import chunk_ends
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.corpus.layouts import jsonl, saved
from tests.harness import BIN, files_in, prepared, printed, running, the_error, wait_for
from tests.prepare.test_cleaning import WORDS, chatter


def test_any_number_of_tasks_and_workers_gives_the_same_bytes_and_report(tmp_path, capsys):
    dialogues = [*chatter(1500), ["hello ada", "hello ben"] * 900, ["see http://a.example", "no"]]
    source = saved(tmp_path, jsonl(dialogues + dialogues[::7]))
    (tmp_path / "test.jsonl").write_text(jsonl(dialogues[:20]))
    command = ["prepare", source, "--train_tokenizer", 500, "--holdout", 100, "--drop_urls"]
    command += ["--similarity", 0.9, "--max_same_reply", 2, "--exclude", tmp_path / "test.jsonl"]
    one = printed(capsys, *command, "--workers", 1, "--out", tmp_path / "one")
    many = printed(capsys, *command, "--workers", 2, "--task_megabytes", 0.15, "--out", tmp_path / "many")
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")
    assert one == many


def test_chunks_are_cut_by_size_wherever_the_files_end(monkeypatch):
    monkeypatch.setattr("dbert.prepare.serialized.CHUNK_BYTES", 10)
    sizes = np.array([3, 7, 25, 1, 1, 1, 6, 2, 9, 1, 4])
    for ends in combinations_with_replacement(range(len(sizes) + 1), 2):
        assert chunk_ends(np.split(sizes, ends)) == [2, 3, 8, 10, 11]


class Interrupting:
    """Stands for Ctrl-C before a task, and notes the tasks that ran."""

    def __init__(self, monkeypatch):
        self.ran, self.stop_at, plain = [], None, tasks._run_in

        def run_in(stage, task, numbered):
            if len(self.ran) == self.stop_at:
                raise KeyboardInterrupt
            self.ran.append((stage.name, numbered[0]))
            return plain(stage, task, numbered)

        monkeypatch.setattr(tasks, "_run_in", run_in)


@pytest.fixture
def job(tmp_path):
    tokenizer = Tokenizer.of_whole_words(WORDS)
    source = saved(tmp_path, jsonl(chatter(60)) * 2)
    asked = {"holdout": 10, "dedupe": True, "workers": 1, "task_megabytes": 0.01, "scratch": f"{tmp_path}/scratch"}

    def run(out, **more):
        settings, reading = (settings_from(asked | more, kind) for kind in (PrepareSettings, ReadSettings))
        prepare(Sources([Location(run.url)], reading), Location(f"{tmp_path}/{out}"), tokenizer, settings)
        return files_in(tmp_path / out)

    run.source, run.url = source, str(source)
    return run


def test_however_often_it_is_stopped_no_task_is_done_twice(job, tmp_path, monkeypatch):
    watch = Interrupting(monkeypatch)
    whole, every_task = job("whole"), watch.ran.copy()
    watch.ran.clear()
    for stop_at in range(5, len(every_task), 3):
        watch.stop_at = stop_at
        with pytest.raises(KeyboardInterrupt):
            job("stopped")
    watch.stop_at = None
    assert job("stopped") == whole
    assert watch.ran == every_task
    assert not list((tmp_path / "scratch").iterdir())


def stop_before_publishing(job, monkeypatch, **flags):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dbert.prepare.prepare.publish", stop)
        job("stopped", **flags)


def rewrite(file, old, new):
    """Keeps the size and the date, as `cp -p` or `rsync -t` may."""
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", ["input", "input in an archive", "block list", "flags", "limits"])
def test_tasks_of_another_command_are_not_used(job, tmp_path, monkeypatch, change):
    flags = {"block_list": str(saved(tmp_path, "adab", "blocked.txt"))} if change == "block list" else {}
    if change == "input in an archive":
        with tarfile.open(tmp_path / "all.tar", "w") as archive:
            archive.add(job.source, "talks.jsonl")
        job.source, job.url = tmp_path / "all.tar", f"tar://talks.jsonl::{tmp_path}/all.tar"
    before = job("before", **flags)
    stop_before_publishing(job, monkeypatch, **flags)
    flags |= {"flags": {"dedupe": False}, "limits": {"max_turn_tokens": 5}}.get(change, {})
    if change not in ("flags", "limits"):
        rewrite(Path(flags.get("block_list", job.source)), b"ada", b"ben")
    assert job("stopped", **flags) == job("fresh", **flags) != before


def test_tasks_are_not_used_after_a_library_is_upgraded(job, tmp_path, monkeypatch):
    (installed := tmp_path / "site/tokenizers-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(installed.parent)
    watch = Interrupting(monkeypatch)
    stop_before_publishing(job, monkeypatch)
    every_task = watch.ran.copy()
    installed.rename(installed.with_name("tokenizers-2.0.dist-info"))
    job("stopped")
    assert watch.ran == every_task * 2


READER = """
import json, os, pathlib

def read(stream):
    import scrubber

    listed = pathlib.Path(__file__).with_name("names.txt").read_text()
    for line in stream:
        for name in (scrubber.NAME, listed, os.environ["SCRUBBED_NAME"]):
            line = line.replace(name.encode(), b"ben")
        yield json.loads(line)
"""


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """It replaces the names that a module, a file and a variable give. At first, the corpus has none of them."""
    saved(tmp_path, "NAME = 'nobody'", "scrubber.py")
    saved(tmp_path, "nobody", "names.txt")
    monkeypatch.setenv("SCRUBBED_NAME", "nobody")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield f"{saved(tmp_path, READER, 'reader.py')}:read"
    del sys.modules["scrubber"]


def test_a_change_to_anything_that_a_reader_uses_reaches_the_shards(job, reader, tmp_path, monkeypatch):
    def is_kept(name):
        return any(name.encode() in table.read_bytes() for table in tmp_path.glob("scratch/**/*.arrow"))

    changes = {
        "adab": lambda name: saved(tmp_path, f"NAME = {name!r}", "scrubber.py"),
        "adac": lambda name: saved(tmp_path, name, "names.txt"),
        "adad": lambda name: monkeypatch.setenv("SCRUBBED_NAME", name),
    }
    stop_before_publishing(job, monkeypatch, reader=reader)
    for name, scrub in changes.items():
        assert is_kept(name)
        scrub(name)
        del sys.modules["scrubber"]
        stop_before_publishing(job, monkeypatch, reader=reader)
        assert not is_kept(name)
    assert job("stopped", reader=reader) == job("fresh", reader=reader)


def test_a_reader_that_gives_the_same_dialogues_is_all_that_runs_again(job, reader, tmp_path, monkeypatch):
    stop_before_publishing(job, monkeypatch, reader=reader)
    assert [home.stat().st_mode & 0o777 for home in (tmp_path / "scratch").iterdir()] == [0o700]
    assert not list(tmp_path.glob("scratch/**/reading"))
    watch = Interrupting(monkeypatch)
    resumed = job("stopped", reader=reader)
    assert {stage for stage, _ in watch.ran} == {"reading", "reading-pieces"}
    assert resumed == job("fresh", reader=reader)


@pytest.mark.parametrize("where", ["publishing", "clearing up"])
def test_a_disk_error_keeps_the_tasks_and_a_stop_while_clearing_up_spoils_none(job, monkeypatch, where):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def stop_midway(pattern, folders):
        if pattern != "*":
            return
        next(folders[0].glob("*")).unlink()
        raise KeyboardInterrupt

    whole, fault = job("whole"), {"publishing": ("dbert.prepare.prepare.publish", fail)}
    with monkeypatch.context() as patch, pytest.raises((UserError, KeyboardInterrupt)):
        patch.setattr(*fault.get(where, ("dbert.prepare.tasks._delete_files", stop_midway)))
        job("stopped")
    watch = Interrupting(monkeypatch)
    assert job("stopped") == whole
    assert bool(watch.ran) == (where == "clearing up")
    assert not list((job.source.parent / "scratch").iterdir())


def test_a_small_command_that_is_refused_leaves_no_text_behind(job, tmp_path):
    with pytest.raises(UserError, match="would take all"):
        job("out", holdout=999, task_megabytes=32)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
def test_a_kill_leaves_the_old_data_whole_and_no_process_and_does_not_block_the_next_command(
    tmp_path, tokenizer, victim
):
    prepared(synthetic_dialogues(10), Location(f"{tmp_path}/out"), tokenizer)
    before, source = files_in(tmp_path / "out"), saved(tmp_path, jsonl(synthetic_dialogues(1000)) * 100)
    command = [BIN / "dbert", "prepare", source, "--out", tmp_path / "out", "--overwrite", "--workers", 2]
    command += ["--task_megabytes", 4, "--scratch", tmp_path]
    with running(command, stderr=subprocess.PIPE) as job:
        parent = psutil.Process(job.pid)

        def both_workers():
            workers = [child for child in parent.children() if "spawn_main" in " ".join(child.cmdline())]
            return workers if len(workers) == 2 else None

        workers = wait_for(both_workers)
        if victim == "ctrl-c":
            os.killpg(job.pid, signal.SIGINT)
        else:
            (parent if victim == "parent" else workers[0]).kill()
        assert job.wait(60) == {"parent": -signal.SIGKILL, "worker": 2, "ctrl-c": 130}[victim]
        wait_for(lambda: all(map(has_ended, workers)), seconds=30)
        assert victim == "parent" or the_error(job.stderr.read())
    assert before.items() <= files_in(tmp_path / "out").items()
    prepared(synthetic_dialogues(10), Location(f"{tmp_path}/out"), tokenizer)
    assert files_in(tmp_path / "out") == before


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
