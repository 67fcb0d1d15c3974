"""`prepare` as a job on two nodes."""

import os
import re
import sys
from pathlib import Path

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from tests.cluster.slurm import wait_for
from tests.corpus.layouts import jsonl, saved
from tests.harness import ROOT, dbert, files_in


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, tokenizer_folder):
    dialogues = [[f"talk {number}", *turns] for number, turns in enumerate(synthetic_dialogues(2000))]
    source = saved(tmp_path_factory.mktemp("corpus"), jsonl(dialogues + dialogues[::10]))
    return [source, "--tokenizer", tokenizer_folder, "--holdout", 50, "--dedupe"]


@pytest.fixture(scope="module")
def of_one_process(tmp_path_factory, arguments):
    out = tmp_path_factory.mktemp("one")
    dbert("prepare", *arguments, "--workers", 1, "--out", out)
    return files_in(out)


@pytest.fixture
def submit(slurm, arguments, tmp_path):
    def submit(*flags, **orders):
        paths = [str(Path(__file__).with_name("spy")), str(ROOT)]
        env = {"PYTHONPATH": os.pathsep.join(paths), "SPY_NOTES": str(tmp_path), **orders}
        script = ["--nodes=2", "--cpus-per-task=1", "--time=4", ROOT / "slurm/prepare.sh"]
        return slurm.submit(*script, *arguments, "--task_megabytes=0.1", *flags, folder=tmp_path, env=env)

    return submit


def ended_tasks(job):
    """Pairs of a node and a task."""
    return [line.split() for line in (job.log.parent / f"job-{job.number}").read_text().splitlines()]


def test_two_nodes_that_lose_a_worker_in_mid_task_write_the_bytes_of_one_process(submit, of_one_process, tmp_path):
    job = submit("--out=data", SPY_KILLS="tokenising-train/2")
    job.wait_to_be("COMPLETED")

    assert files_in(tmp_path / "data") == of_one_process
    assert (tmp_path / "killed").exists()
    assert {node for node, _ in ended_tasks(job)} == {"n1", "n2"}
    assert job.output.count("lost the worker") == 1
    assert not re.search("Traceback|Warning|distributed|error", job.output), job.output


def test_a_killed_job_that_is_submitted_again_does_not_redo_finished_tasks(slurm, submit, of_one_process, tmp_path):
    s3 = "import fsspec; fsspec.filesystem('s3')"
    slurm.run(sys.executable, "-c", f"{s3}.mkdir('corpora')")
    flags = ["--out=s3://corpora/data", "--scratch=scratch"]
    killed = submit(*flags, SPY_HOLDS="tokenising-train/2")
    wait_for(lambda: (tmp_path / "held").exists() or not slurm.run("squeue", "-h"))
    assert killed.fact("JobState") == "RUNNING", killed.output
    slurm.run("scancel", "--signal=KILL", "--full", killed.number)
    wait_for(lambda: not slurm.run("squeue", "-h"))
    finished = {"/".join(result.parts[-3:-1]) for result in tmp_path.glob("scratch/**/[0-9]*/result.json")}
    again = submit(*flags)
    again.wait_to_be("COMPLETED")

    done_later = {task for _, task in ended_tasks(again)}
    assert {"reading/0", "sorting/0"} <= finished
    assert "tokenising-train/2" in done_later
    assert not finished & done_later
    slurm.run(sys.executable, "-c", f"{s3}.get('corpora/data', 'data', recursive=True)", folder=tmp_path)
    assert files_in(tmp_path / "data") == of_one_process
    assert not list((tmp_path / "scratch").iterdir())
