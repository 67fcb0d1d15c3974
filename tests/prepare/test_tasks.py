"""`prepare` as many tasks: in worker processes, and stopped on the way."""

import errno
import os
import signal
import subprocess
from itertools import combinations_with_replacement

import numpy as np
import psutil
import pytest

from dbert.corpus.settings import ReadSettings
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.errors import UserError
from dbert.flags import settings_from
from dbert.prepare import tasks
from dbert.prepare.engines.settings import EngineSettings
from dbert.prepare.prepare import prepare
from dbert.prepare.reading import Sources
from dbert.prepare.scratch import scratch_folder
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.spilt import chunk_ends
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.corpus.layouts import jsonl, saved
from tests.harness import BIN, dbert, files_in, prepared, printed, running, the_error, wait_for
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


def test_files_that_prove_to_hang_together_are_read_again_by_one_task(tmp_path, tokenizer_folder, capsys, monkeypatch):
    monkeypatch.setattr("dbert.corpus.read._DIALOGUES_TO_FIND_WINDOWS_IN", 20)
    (source := tmp_path / "corpus").mkdir()
    saved(source, jsonl(chatter(40)), "1.jsonl")
    saved(source, jsonl(turns[start : start + 3] for turns in chatter(4, 1, turns=9) for start in range(7)), "2.jsonl")
    command = ["prepare", source, "--tokenizer", tokenizer_folder, "--workers", 1]
    dbert(*command, "--out", tmp_path / "one")
    dbert(*command, "--task_megabytes", 0.005, "--out", tmp_path / "many")
    assert "Reading again" in capsys.readouterr().err
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")


def test_chunks_are_cut_by_size_wherever_the_files_end(monkeypatch):
    monkeypatch.setattr("dbert.prepare.spilt.CHUNK_BYTES", 10)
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
        settings = settings_from(asked | more, PrepareSettings)
        prepare(Sources([Location(str(source))], ReadSettings()), Location(f"{tmp_path}/{out}"), tokenizer, settings)
        return files_in(tmp_path / out)

    run.source = source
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


@pytest.mark.parametrize("change", ["input", "flags", "limits"])
def test_tasks_of_another_command_are_not_used(job, monkeypatch, change):
    watch = Interrupting(monkeypatch)
    job("counted")
    watch.stop_at = 2 * len(watch.ran) - 1
    with pytest.raises(KeyboardInterrupt):
        job("stopped")
    watch.stop_at, more = None, {"flags": {"dedupe": False}, "limits": {"max_turn_tokens": 5}}.get(change, {})
    if change == "input":
        job.source.write_text(job.source.read_text().replace("ada", "ben"))
    assert job("stopped", **more) == job("fresh", **more) != files_in(job.source.parent / "counted")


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


def test_two_commands_do_not_write_one_split_at_once(job, tmp_path):
    settings = PrepareSettings(engine=EngineSettings(scratch=f"{tmp_path}/scratch"))
    with scratch_folder(Location(f"{tmp_path}/out"), settings, None) as folder:
        with pytest.raises(UserError, match="another `dbert prepare` is writing"):
            job("out")
        assert folder.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
def test_a_kill_leaves_the_old_data_whole_and_no_process(tmp_path, tokenizer, victim):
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
    assert files_in(tmp_path / "out") == before


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
