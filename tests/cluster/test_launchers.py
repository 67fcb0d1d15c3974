"""Each launcher starts two ranks, and the signal that the manual names for it saves the run."""

import os
import re

import pytest

from tests.cluster.machine import Machine, require
from tests.harness import ROOT, as_arguments, finish, the_error, wait_for
from tests.jobs import saved

SIGNAL_A_RANK = ["pkill", "-USR1", "--newest", "--full", "dbert.train"]


def two_hosts(folder):
    """pdsh is real. Both hosts are this machine, so ssh only has to run the command."""
    require("pdsh")
    (folder / "ssh").write_text(
        '#!/bin/bash\nwhile (($#)) && [[ $1 != node? ]]; do shift; done\nexec bash -c "${*:2}"\n'
    )
    (folder / "ssh").chmod(0o755)
    (folder / "hostfile").write_text("node1 slots=1\nnode2 slots=1\n")
    return folder / "hostfile"


@pytest.mark.parametrize("launcher", ["local", "hostfile", "torchrun"])
def test_a_launcher_trains_until_one_rank_is_signalled(launcher, toy_data, tmp_path):
    command = [ROOT / f"launchers/{launcher}.sh", *([two_hosts(tmp_path)] if launcher == "hostfile" else [])]
    command += as_arguments({"data": toy_data, "out": "run", "steps": 1_000_000, "log_every": 1})
    env = os.environ | {"NUM_GPUS": "2", "MASTER_ADDR": "127.0.0.1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    log = tmp_path / "log"
    with Machine() as machine, machine.running(*command, log=log, folder=tmp_path, env=env) as process:
        wait_for(lambda: process.poll() is not None or "step 1/" in log.read_text())
        assert process.poll() is None, log.read_text()
        machine.run(*SIGNAL_A_RANK)
        process.wait(120)
    newest = saved(tmp_path / "run")[0].manifest
    assert len(newest.files) == 2
    assert re.search(f"Stopped at step {newest.progress.step}, which is saved", log.read_text())


def test_the_local_launcher_keeps_to_the_visible_gpus():
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "4,5,6", "NUM_GPUS": "2", "LOCAL_SIZE": "8"}  # DeepSpeed counts eight
    assert "Setting CUDA_VISIBLE_DEVICES=4,5\n" in finish([ROOT / "launchers/local.sh", "--epoch=1"], 2, env=env)


def test_a_hostfile_that_is_missing_is_refused():
    assert "must be a hostfile" in the_error(finish([ROOT / "launchers/hostfile.sh", "--steps=1"], 2))
