"""The shipped scripts, as they are submitted."""

import json
import re
import sys
from collections import Counter

import pytest
import torch

from tests.harness import ROOT, as_arguments, curves, the_error, wait_for

SCRIPT = ROOT / "slurm/pretrain_weibo.sh"
NO_GPUS = "--gpus-per-node=0"
ENDLESS = 1_000_000


@pytest.fixture
def submit(slurm, toy_data, tmp_path):
    def submit(*slurm_flags, env=None, **flags):
        flags = {"data": toy_data, "out": "run", "model__size": "tiny", "batch": 160, "log_every": 1} | flags
        return slurm.submit(*slurm_flags, SCRIPT, *as_arguments(flags), folder=tmp_path, env=env)

    return submit


def logged_steps(output):
    return [int(step) for step in re.findall(r"^step (\d+)/", output, re.MULTILINE)]


def test_a_signalled_job_requeues_itself_and_finishes(slurm, submit):
    slurm.run(sys.executable, "-c", "import boto3; boto3.client('s3').create_bucket(Bucket='runs')")
    job = submit(NO_GPUS, out="s3://runs/run", steps=30)
    job.wait_to_see("step 1/")
    slurm.run("scancel", "--signal=USR1", job.number)
    job.hurry()
    job.wait_to_be("COMPLETED")

    assert logged_steps(job.output) == list(range(1, 31))
    status = json.loads(slurm.run("dbert", "inspect", "s3://runs/run", "--json"))
    assert status["finished"]
    assert [(attempt["ranks"], attempt["slurm_job"]) for attempt in status["attempts"]] == [(2, job.number)] * 2


def test_a_preempted_job_resumes_on_the_gpus_that_are_left_and_a_cancelled_one_stays_cancelled(slurm, submit, tmp_path):
    job = submit("--nodes=1-2", "--gpus-per-node=1", env={"DS_ACCELERATOR": "cpu"}, steps=ENDLESS)
    job.wait_to_see("step 1/")
    slurm.submit("--partition=urgent", "--exclusive", "--wrap=sleep 600", folder=tmp_path)
    job.hurry()
    job.wait_to_see(r"Resuming from.*step \d+/")
    slurm.run("scancel", job.number)
    job.wait_to_be("CANCELLED")

    status = json.loads(slurm.run("dbert", "inspect", tmp_path / "run", "--json"))
    assert [attempt["ranks"] for attempt in status["attempts"]] == [2, 1]
    last = status["checkpoints"][-1]["step"]
    assert len(status["checkpoints"]) == 2
    assert list(curves(tmp_path / "run")["train/loss"]) == list(range(1, last + 1))
    assert job.fact("Restarts") == "1"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_job_whose_gpus_torch_cannot_use_is_refused_for_good(submit, tmp_path):
    job = submit("--nodes=1", "--gpus-per-node=1", steps=1)
    job.wait_to_be("FAILED")
    assert "cannot use this Slurm job's GPUs" in the_error(job.output)
    assert (job.fact("ExitCode"), job.fact("Restarts")) == ("2:0", "0")
    assert not (tmp_path / "run").exists()


def test_a_crash_requeues_only_while_checkpoints_advance(slurm, submit):
    def kill_a_rank():
        slurm.run("pkill", "-KILL", "--newest", "--full", r"^\S*python\S* \S*dbert train")

    job = submit(NO_GPUS, steps=ENDLESS, save_every=20)
    job.wait_to_see("step 20: saved")
    kill_a_rank()
    job.hurry()
    job.wait_to_see("Attempt 2")
    kill_a_rank()
    job.wait_to_be("FAILED")
    assert job.fact("Restarts") == "1"


@pytest.fixture
def rehearse(slurm, tmp_path):
    """Runs the script to its end, with a trainer that only says what it was given."""
    report = 'echo "task $SLURMD_NODENAME cpus=$SLURM_CPUS_PER_TASK gpus=$CUDA_VISIBLE_DEVICES"'
    (tmp_path / "dbert").write_text(f'#!/bin/sh\n{report}\necho "dbert $*"\necho "on $DS_ACCELERATOR"\nexit $STATUS\n')
    (tmp_path / "dbert").chmod(0o755)

    def rehearse(flags="", ending="COMPLETED", status=0):
        env = {"PATH": f"{tmp_path}:{slurm.env['PATH']}", "DBERT_DATA": "my data", "DBERT_OUT": "s3://runs/a"}
        job = slurm.submit(*flags.split(), SCRIPT, folder=tmp_path, env=env | {"STATUS": str(status)})
        job.wait_to_be(ending)
        return job.output

    return rehearse


def tasks(output):
    return Counter(re.findall(r"^task (.*)", output, re.MULTILINE))


@pytest.mark.parametrize(
    ("flags", "nodes", "gpus", "cpus"),
    [
        ("", 2, 4, 6),
        ("--nodes 1 --gpus-per-node 2", 1, 2, 12),
        ("--partition main --nodes 1-2 --gpus-per-node 8", 2, 8, 3),
        ("--gpus-per-node=h100:8 --cpus-per-gpu 8", 2, 8, 8),
        ("--gres=gpu:8", 2, 8, 3),
        ("--gres=gpu:2 --exclusive", 2, 2, 32),
        ("--gpus=16 --gpus-per-node=0", 2, 8, 3),
        ("--gpus-per-task=2 --ntasks-per-node=2 --cpus-per-gpu=6", 2, 4, 6),
        ("--gpus-per-task=1 --ntasks-per-node=8 --gpus-per-node=0 --cpus-per-gpu=6", 2, 8, 6),
    ],
)
def test_each_gpu_that_was_asked_for_gets_a_task_that_sees_them_all(rehearse, flags, nodes, gpus, cpus):
    output, visible = rehearse(flags), ",".join(map(str, range(gpus)))
    assert tasks(output) == {f"n{node + 1} cpus={cpus} gpus={visible}": gpus for node in range(nodes)}
    assert "on cpu" not in output
    assert "warning" not in output
    assert (f"Using {gpus} of 8 GPUs a node" in output) == ("--exclusive" in flags)


def test_tasks_see_no_gpu_of_another_job_and_are_not_bound_to_one(slurm, rehearse, tmp_path):
    slurm.submit("--nodes=2", "--gpus-per-node=4", "--mem=1G", "--wrap=sleep 600", folder=tmp_path)
    assert tasks(rehearse("--gpu-bind=single:1")) == {f"{node} cpus=6 gpus=4,5,6,7": 4 for node in ("n1", "n2")}


def test_a_job_with_too_few_cpus_for_its_gpus_says_so(rehearse):
    assert "a node has 8 CPUs for 4 GPUs" in rehearse("--mincpus=8")
    assert "a node has 8 CPUs for 8 GPUs" in rehearse("--gpus-per-task=1 --ntasks-per-node=8 --gpus-per-node=0")


def test_nodes_without_gpus_share_their_cpus_between_the_tasks_that_were_asked_for(rehearse):
    output = rehearse(f"--partition=cpu {NO_GPUS} --ntasks-per-node=2")
    assert tasks(output) == {"c1 cpus=12 gpus=": 2, "c2 cpus=12 gpus=": 2}


@pytest.mark.parametrize("script", sorted(ROOT.glob("slurm/*.sh")), ids=lambda script: script.name)
def test_every_script_is_accepted_for_nodes_without_gpus(slurm, script):
    slurm.run("sbatch", "--test-only", "--partition=cpu", NO_GPUS, script)


def test_a_job_that_asks_for_no_gpus_is_sent_to_the_cpu_even_if_it_holds_some(rehearse):
    assert "on cpu" in rehearse(f"{NO_GPUS} --exclusive")


def test_unequal_numbers_of_gpus_are_refused(rehearse):
    output = rehearse("--gpus=11 --gpus-per-node=0", ending="FAILED")
    assert "unequal numbers of GPUs" in the_error(output)
    assert not tasks(output)


def test_urls_come_from_the_environment_and_a_refusal_is_not_requeued(rehearse):
    assert "dbert train --recipe weibo --data my data --out s3://runs/a\n" in rehearse(ending="FAILED", status=2)


@pytest.mark.parametrize(("arguments", "advice"), [([], "set DBERT_DATA and DBERT_OUT"), (["--lr=1"], "needs --data")])
def test_without_data_the_job_stops_and_says_so(slurm, tmp_path, arguments, advice):
    job = slurm.submit(NO_GPUS, SCRIPT, *arguments, folder=tmp_path)
    job.wait_to_be("FAILED")
    assert advice in the_error(job.output)


def test_data_is_prepared_as_a_job(slurm, tokenizer_folder, tmp_path):
    (tmp_path / "talk.jsonl").write_text('["hello", "hello there"]\n')
    arguments = ["talk.jsonl", f"--tokenizer={tokenizer_folder}", "--out=data"]
    slurm.submit(ROOT / "slurm/prepare.sh", *arguments, folder=tmp_path).wait_to_be("COMPLETED")
    assert (tmp_path / "data/train/manifest.json").exists()


@pytest.mark.long
def test_a_job_outlives_its_time_limit(slurm, submit):
    job = submit(NO_GPUS, "--time=6", steps=ENDLESS, save_every=ENDLESS, validate_every=ENDLESS)
    job.wait_to_see("step 1/")
    job.hurry()
    job.wait_to_see(r"Resuming from.*step \d+/")
    steps = logged_steps(job.output)
    assert steps == list(range(1, len(steps) + 1))


@pytest.mark.long
def test_the_tasks_of_an_array_share_a_study(slurm, toy_data, tmp_path):
    (tmp_path / "grid.yaml").write_text("flags: --steps 4\nvariants: {ours: {lr: [1.0e-3, 3.0e-3], seeds: 2}}")
    arguments = ["--grid=grid.yaml", f"--data={toy_data}", "--out=out"]
    flags = ["--array=1-2", "--gpus-per-node=0"]
    slurm.submit(*flags, ROOT / "slurm/study.sh", *arguments, folder=tmp_path, env={"PYTHONPATH": str(ROOT)})
    wait_for(lambda: not slurm.run("squeue", "-h"), 400, pause=1)
    started = [re.findall(r"Starting (\S+);", log.read_text()) for log in tmp_path.glob("slurm-*_*.out")]
    assert sorted(map(len, started)) == [1, 2]
    assert sorted(started[0] + started[1]) == sorted(file.stem for file in tmp_path.glob("out/*.json"))
    assert re.search(r"\| ours +\| \S+ +\| 2 ", (tmp_path / "out/table.md").read_text())
