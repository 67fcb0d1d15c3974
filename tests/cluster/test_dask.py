"""The executor that spreads tasks over Slurm's nodes."""

import os
import re
import shlex
import sys
from contextlib import contextmanager

import pytest

from tests.cluster import tasks
from tests.cluster.slurm import wait_for
from tests.conftest import S3_PORT
from tests.harness import ROOT, finish, the_error

# As another user of the cluster could: without the job's key, and trusting any server.
KNOCK = """
import socket, ssl, sys, urllib.error, urllib.request
stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
for port in sys.argv[1:]:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=20)
        print("open")
    except urllib.error.HTTPError as error:
        print(error.code)
    except OSError:
        try:
            with stranger.wrap_socket(socket.create_connection(("127.0.0.1", port), 20)) as connection:
                print("open" if connection.recv(1) else "refused")
        except (ssl.SSLError, ConnectionError):
            print("refused")
"""


def coordinator(scene, folder, *settings):
    return ["env", f"PYTHONPATH={ROOT}", sys.executable, "-u", "-m", tasks.__name__, scene, str(folder), *settings]


def said(output):
    """But for Slurm's own notices."""
    return [line for line in output.splitlines() if not re.match("srun: (?!error)", line)]


@contextmanager
def at_work_from_a_login_node(slurm, folder):
    """Gives the coordinator, once a worker on each node is in the middle of a long task."""
    command = coordinator("endless", folder, "slurm_nodes=2", "workers=1")
    with slurm.running(*command, log=folder / "log", env=slurm.env) as process:
        wait_for(lambda: len(list(folder.glob("*.pid"))) == 2 or process.poll() is not None)
        assert process.poll() is None, (folder / "log").read_text()
        yield process


def test_a_job_runs_stages_on_all_its_cpus_and_ends_in_the_line_of_the_first_failure(slurm, tmp_path):
    command = shlex.join(coordinator("stages", tmp_path, "slurm_nodes=2"))
    job = slurm.submit("--nodes=2", "--cpus-per-task=2", "--time=3", f"--wrap={command}", folder=tmp_path)
    job.wait_to_be("FAILED")
    assert said(job.output) == [
        "nodes n1 n1 n2 n2",
        "conditions ('false', 50000, False)",
        "order 0.3 0 0.1",
        "later" + " 0.5" * 8,
        "dbert: error: task 0 is refused",
    ]
    assert len(list(tmp_path.glob("[0-9]*"))) < 100
    assert not list(tmp_path.rglob("*.pem"))


def send(slurm, signal, folder):
    slurm.run("kill", f"-{signal}", (folder / "coordinator").read_text())


def test_only_the_holder_of_the_key_is_served_and_a_killed_coordinator_frees_its_nodes(slurm, tmp_path):
    with at_work_from_a_login_node(slurm, tmp_path):
        assert slurm.run("squeue", "-h", "-o", "%D nodes, %C CPUs") == "2 nodes, 128 CPUs\n"
        addresses = re.findall(r'(\S+):(\d+) .*"python', slurm.run("ss", "--listening", "--tcp", "-npH"))
        assert {host for host, _ in addresses} == {"127.0.0.1"}
        answers = slurm.run(sys.executable, "-c", KNOCK, *{port for _, port in addresses} - {str(S3_PORT)})
        assert set(answers.split()) == {"refused", "404"}
        (key,) = tmp_path.rglob("*.pem")
        assert key.stat().st_mode & 0o077 == 0

        send(slurm, "KILL", tmp_path)
        wait_for(lambda: not slurm.run("squeue", "-h"), 20)


def test_ctrl_c_frees_the_nodes_and_ends_in_one_line(slurm, tmp_path):
    with at_work_from_a_login_node(slurm, tmp_path) as process:
        send(slurm, "INT", tmp_path)
        assert process.wait(20) == 130
        wait_for(lambda: not slurm.run("squeue", "-h"), 20)
    assert said((tmp_path / "log").read_text()) == ["dbert: error: interrupted"]


def test_nodes_that_slurm_will_not_give_end_in_an_error_and_no_wait(slurm, tmp_path):
    env = {"SLURM_PARTITION": "misspelt"}
    output = slurm.run(*coordinator("endless", tmp_path, "slurm_nodes=2"), status=74, env=env)
    assert "invalid partition" in output
    assert "srun has ended" in the_error(output)


def test_a_node_that_cannot_see_the_scratch_folder_says_so(tmp_path):
    command = [sys.executable, "-m", "dbert.prepare.executors.node", "tls://127.0.0.1:0", tmp_path / "absent", 1]
    (line,) = finish(command, 1, env=os.environ | {"SLURMD_NODENAME": "n2"}).splitlines()
    assert f"n2 is left out: it cannot see {tmp_path}" in line


@pytest.mark.long
def test_a_task_that_kills_every_worker_ends_in_one_line(slurm, tmp_path):
    output = slurm.run(*coordinator("deadly", tmp_path, "slurm_nodes=2", "workers=1"), status=2)
    assert "lack of memory" in the_error(output)
