"""A real one-node SLURM, in a network namespace that has nothing but loopback."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import started, tool, unavailable, wait_for

CONFIGURATION = """\
ClusterName=simstudy
SlurmctldHost=localhost
NodeName=localhost CPUs=8 RealMemory=64000
PartitionName=only Nodes=localhost Default=YES
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
KillWait=3
MailProg=/bin/true
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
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

    def jobs(self, states="PD,CF,R,CG"):
        return self("squeue", "--noheader", "--format=%i", f"--states={states}")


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
        for daemon in ("slurmctld", "slurmd"):
            start(daemon, [*slurm.inside, daemon, "-D"])
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == ["idle"], 60)
        try:
            yield slurm
        finally:
            slurm("scancel", "--me")
            wait_for(lambda: not slurm.jobs())
