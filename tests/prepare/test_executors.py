"""What `prepare` relies on, whatever runs its tasks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import psutil
import pytest

from dbert.errors import UserError
from dbert.prepare.executors import pool
from dbert.prepare.executors.choice import started_executor
from dbert.prepare.settings import ExecutorSettings
from tests.cluster import tasks
from tests.harness import ROOT, running, the_error, wait_for


@pytest.fixture(params=[1, 2], ids=["one process", "pool"])
def executor(request, tmp_path):
    with started_executor(ExecutorSettings(workers=request.param), tmp_path) as executor:
        yield executor


def test_results_come_in_order_stage_after_stage(executor):
    assert list(executor.map(tasks.slept, [0.3, 0, 0.1, 0])) == [0.3, 0, 0.1, 0]
    assert list(executor.map(tasks.slept, [])) == []
    assert list(executor.map(partial(pow, 2), range(500))) == [2**power for power in range(500)]


def test_the_first_failure_in_order_is_raised_as_it_was_and_the_rest_are_cancelled(executor, tmp_path):
    with pytest.raises(UserError, match=r"^task 0 is refused$"):
        list(executor.map(partial(tasks.refuse_the_first_two, tmp_path), range(200)))
    assert list(executor.map(abs, [-1])) == [1]
    assert len(list(tmp_path.iterdir())) < 100


def test_leaving_while_large_results_are_on_their_way_does_not_hang(tmp_path):
    with running([sys.executable, "-m", tasks.__name__, "hasty", tmp_path, "workers=2"], cwd=ROOT) as job:
        assert job.wait(60) == 0


def test_no_process_starts_before_the_first_task(tmp_path):
    before = multiprocessing.active_children()
    with started_executor(ExecutorSettings(workers=2), tmp_path):
        assert multiprocessing.active_children() == before


def test_workers_use_one_core_each_and_do_not_import_torch(tmp_path):
    with started_executor(ExecutorSettings(workers=2), tmp_path) as executor:
        assert list(executor.map(tasks.conditions, [0])) == [("false", 50_000, False)]


@pytest.mark.parametrize(("victim", "status"), [("parent", -signal.SIGKILL), ("worker", 2), ("ctrl-c", 130)])
def test_a_kill_ends_long_tasks_at_once_and_leaves_no_process(tmp_path, victim, status):
    command = [sys.executable, "-m", tasks.__name__, "endless", tmp_path, "workers=2"]
    with running(command, cwd=ROOT, stderr=subprocess.PIPE) as job:
        wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        workers = [psutil.Process(int(file.stem)) for file in tmp_path.glob("*.pid")]
        if victim == "ctrl-c":
            os.killpg(job.pid, signal.SIGINT)
        else:
            (job if victim == "parent" else workers[0]).kill()
        assert job.wait(20) == status
        wait_for(lambda: all(map(has_ended, workers)), seconds=20)
        if victim != "parent":
            (line,) = job.stderr.read().splitlines()
            assert ("interrupted" if victim == "ctrl-c" else "a worker was killed") in the_error(line)


def test_a_ctrl_c_that_another_thread_receives_waits_until_a_worker_has_started():
    def receive():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)

    has_started = False
    with pytest.raises(KeyboardInterrupt), pool._holding_ctrl_c():
        (thread := threading.Thread(target=receive)).start()
        thread.join()
        has_started = True
    assert has_started


@pytest.mark.parametrize(("missing", "advice"), [("distributed", r"pip install .*cluster"), ("srun", "not on PATH")])
def test_spreading_without_what_it_needs_is_refused_before_any_work(tmp_path, monkeypatch, missing, advice):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UserError, match=advice), started_executor(ExecutorSettings(slurm_nodes=2), tmp_path):
        pass


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
