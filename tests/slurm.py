"""A real SLURM of three nodes, in a network namespace that has nothing but loopback."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import SIMSTUDY, started, tool, unavailable, wait_for

CONFIGURATION = """\
ClusterName=simstudy
SlurmctldHost=localhost
NodeName=DEFAULT CPUs=2 RealMemory=64000
NodeName=n1 NodeHostname=localhost Port=16821
NodeName=n2 NodeHostname=localhost Port=16822
NodeName=n3 NodeHostname=localhost Port=16823
PartitionName=low Nodes=n[1-3] PriorityTier=1 Default=YES
PartitionName=high Nodes=n[1-3] PriorityTier=9
PartitionName=short Nodes=n1 MaxTime=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
KillWait=3
MailProg=/bin/true
# A requeued job waits this long, which by default is two minutes.
AuthInfo=socket={0}/munge.socket,cred_expire=5
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd-%n.pid
"""
# SLURM looks up addresses in a way that ignores 127.0.0.1 itself, so `lo` gets a second one.
NAMESPACE = "hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo"


@dataclass
class Slurm:
    inside: list[str]
    """Put this before a command to run it on the cluster."""

    def __call__(self, *command):
        arguments = [*self.inside, *map(str, command)]
        return subprocess.run(arguments, capture_output=True, text=True).stdout.split()

    def jobs(self, states="PD,CF,R,S,CG", named=""):
        fields = self("squeue", "--noheader", "--array", "--format=%i %j", f"--states={states}")
        return [job for job, name in zip(fields[::2], fields[1::2], strict=True) if named in name]

    def field(self, job, name):
        return self("squeue", "--noheader", f"--job={job}", f"--Format={name}")[0]

    def preempt(self, job):
        """Have a job of higher priority take its node, which puts it back in the queue."""
        restarts, node = self.field(job, "RestartCnt"), self.field(job, "NodeList")
        options = ["--partition=high", f"--nodelist={node}", "--exclusive", "--output=/dev/null"]
        self("sbatch", *options, "--wrap=true")
        wait_for(lambda: self.field(job, "RestartCnt") != restarts)

    @contextmanager
    def drained(self):
        self("scontrol", "update", "PartitionName=low", "State=DRAIN")
        try:
            yield
        finally:
            self("scontrol", "update", "PartitionName=low", "State=UP")

    def simstudy(self, *arguments):
        """Run a command, and return its exit status and all that it prints."""
        command = [*self.inside, *SIMSTUDY, *map(str, arguments)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return done.returncode, done.stdout

    def clear(self):
        wait_for(lambda: not self("scancel", "--me") and not self.jobs())


@contextmanager
def running_slurm():
    for name in ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip"):
        tool(name)
    if os.geteuid() or subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
        unavailable("a test SLURM needs root, and the right to make namespaces")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
        subprocess.run(["mungekey", f"--keyfile={folder}/key"], check=True)

        def start(name, command):
            return stack.enter_context(started(command, folder / f"{name}.log"))

        script = f"{NAMESPACE} && touch {folder}/ready && exec sleep infinity"
        holder = start("namespace", ["unshare", "--net", "--uts", "sh", "-c", script])
        wait_for((folder / "ready").exists)
        enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        slurm = Slurm([*enter, "env", f"SLURM_CONF={folder}/slurm.conf"])
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        start("munged", [*slurm.inside, "munged", "-F", f"--socket={folder}/munge.socket", *files])
        wait_for((folder / "munge.socket").exists)
        start("slurmctld", [*slurm.inside, "slurmctld", "-D"])
        for node in ("n1", "n2", "n3"):
            start(node, [*slurm.inside, "slurmd", "-D", "-N", node])
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == ["idle"], 60)
        try:
            yield slurm
        finally:
            slurm.clear()
