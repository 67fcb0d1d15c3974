"""A real Slurm cluster of two nodes, on one machine. Each node claims eight GPUs, which are links to /dev/null.

The partition `cpu` has two more nodes, with no GPUs.
"""

import os
import re
import socket
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests import harness
from tests.cluster.machine import Machine, require

# Each look starts a Slurm client, and looking without a rest would take a core from the job.
wait_for = partial(harness.wait_for, pause=0.25)

_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=DEFAULT RealMemory=256000
NodeName=n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=64 Gres=gpu:h100:8
NodeName=c[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17003-17004] CPUs=32
PartitionName=main Nodes=n[1-2] Default=YES PriorityTier=1
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
PartitionName=cpu Nodes=c[1-2]
"""


class Slurm(Machine):
    def __init__(self, home):
        require("sbatch", "slurmctld", "slurmd", "munged")
        super().__init__()
        (home / "slurm.conf").write_text(_CONF.format(host=socket.gethostname().split(".")[0], home=home))
        for index in range(8):
            (home / f"gpu{index}").symlink_to("/dev/null")
        (home / "gres.conf").write_text(f"NodeName=n[1-2] Name=gpu Type=h100 File={home}/gpu[0-7]\n")
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # The nodes' names do not resolve.
        self.env = os.environ | {"SLURM_CONF": str(home / "slurm.conf"), "MASTER_ADDR": "127.0.0.1"}
        self._log = home / "daemons.log"

        self.run("mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.serve("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists)
        self.serve("slurmctld", "-D")
        for node in ("n1", "n2", "c1", "c2"):
            self.serve("slurmd", "-D", "-N", node)
        wait_for(lambda: self.run("sinfo", "-h", "-t", "idle", "-o", "%D").strip() == "4", 60)

    def serve(self, *command):
        self.enter_context(self.running(*command, log=self._log, env=self.env))

    def run(self, *command, env=None, **options):
        return super().run(*command, env=self.env | (env or {}), **options)

    def submit(self, *arguments, folder, env=None):
        number = self.run("sbatch", "--parsable", *arguments, folder=folder, env=env).strip()
        return BatchJob(self, number, folder / f"slurm-{number}.out")

    def clear(self):
        self.run("scancel", "--user=root")
        wait_for(lambda: not self.run("squeue", "-h"))


@dataclass(frozen=True)
class BatchJob:
    slurm: Slurm
    number: str
    log: Path

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def fact(self, name):
        return re.search(rf"\b{name}=(\S+)", self.slurm.run("scontrol", "show", "job", self.number))[1]

    def wait_to_see(self, pattern):
        wait_for(lambda: re.search(pattern, self.output, re.DOTALL) or self.fact("JobState") in ("COMPLETED", "FAILED"))
        assert re.search(pattern, self.output, re.DOTALL), self.output

    def wait_to_be(self, state):
        """Once it has started, a job leaves its nodes either for good, or as PENDING, which is requeued."""
        wait_for(lambda: self.output and self.fact("JobState") not in ("RUNNING", "COMPLETING", "CONFIGURING"), 400)
        assert self.fact("JobState") == state, self.output

    def hurry(self):
        """Slurm holds a requeued job back for two minutes. In the very second that it ended, a node would refuse it."""
        self.wait_to_be("PENDING")
        self.slurm.run("scontrol", "update", f"JobId={self.number}", "StartTime=now+2")
        wait_for(lambda: self.fact("JobState") != "PENDING")
