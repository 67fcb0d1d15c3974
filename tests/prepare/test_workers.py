"""Corpora large enough for worker processes."""

import os
import signal
import subprocess

import psutil
import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split
from dbert.storage import Location
from tests.corpus.layouts import jsonl, saved
from tests.harness import BIN, files_in, prepared, running, the_error, wait_for


def test_any_number_of_workers_gives_the_same_bytes(tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr("dbert.prepare.shuffle._CHUNK_BYTES", 5000)
    dialogues = list(synthetic_dialogues(1000))
    for workers in (1, 3):
        prepared(dialogues, Location(f"{tmp_path}/{workers}"), tokenizer, split="test", workers=workers)
    assert files_in(tmp_path / "1") == files_in(tmp_path / "3")
    split = Split.open(Location(f"{tmp_path}/3"), "test")
    assert len(split.manifest.references) > 10
    assert sorted(split.dialogues()) == sorted(dialogues)


@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
def test_a_kill_leaves_the_old_data_whole_and_no_process(tmp_path, tokenizer, victim):
    prepared(synthetic_dialogues(10), Location(f"{tmp_path}/out"), tokenizer)
    before, source = files_in(tmp_path / "out"), saved(tmp_path, jsonl(synthetic_dialogues(1000)) * 100)
    command = [BIN / "dbert", "prepare", source, "--out", tmp_path / "out", "--overwrite", "--workers", 2]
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
