"""Real SLURM clusters of three nodes, in a network namespace that has nothing but loopback."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import SIMSTUDY, started, tool, unavailable, wait_for, write

CONFIGURATION = """\
ClusterName={name}
SlurmctldHost=localhost
SlurmctldPort={ports}0
NodeName=DEFAULT CPUs=2 RealMemory=64000
NodeName=n1 NodeHostname=localhost Port={ports}1
NodeName=n2 NodeHostname=localhost Port={ports}2
NodeName=n3 NodeHostname=localhost Port={ports}3
PartitionName=low Nodes=n[1-3] PriorityTier=1 Default=YES
PartitionName=high Nodes=n[1-3] PriorityTier=9
PartitionName=short Nodes=n1 MaxTime=10
PartitionName=graceful Nodes=n1 PriorityTier=1 PreemptMode=CANCEL GraceTime=20
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
KillWait=3
MailProg=/bin/true
# A requeued job waits this long, which by default is two minutes.
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/{name}/state
SlurmdSpoolDir={folder}/{name}/spool-%n
SlurmctldPidFile={folder}/{name}/slurmctld.pid
SlurmdPidFile={folder}/{name}/slurmd-%n.pid
"""
SITE = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=limits
SlurmctldParameters=preempt_send_user_signal
"""
ACCOUNTING = """\
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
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


class Namespace:
    """The daemons that one or more clusters share. `stack` ends them."""

    def __init__(self, stack):
        for name in ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip"):
            tool(name)
        if os.geteuid() or subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
            unavailable("a test SLURM needs root, and the right to make namespaces")
        self.stack = stack
        self.folder = folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        subprocess.run(["mungekey", f"--keyfile={folder}/key"], check=True)
        script = f"{NAMESPACE} && touch {folder}/ready && exec sleep infinity"
        holder = self.start("namespace", "unshare", "--net", "--uts", "sh", "-c", script)
        wait_for((folder / "ready").exists)
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        self.start("munged", *self.enter, "munged", "-F", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)

    def start(self, log, *command):
        return self.stack.enter_context(started(command, self.folder / f"{log}.log"))

    def configure(self, name, ports, more=""):
        text = (CONFIGURATION + more).format(name=name, ports=ports, folder=self.folder)
        path = write(self.folder / name / "slurm.conf", text)
        return Slurm([*self.enter, "env", f"SLURM_CONF={path}"])

    def boot(self, name, slurm):
        self.start(f"{name}-slurmctld", *slurm.inside, "slurmctld", "-D")
        for node in ("n1", "n2", "n3"):
            self.start(f"{name}-{node}", *slurm.inside, "slurmd", "-D", "-N", node)
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == ["idle"], 60)
        self.stack.callback(slurm.clear)

    def keep_accounts(self, name, slurm):
        """Start the database that limits and a second cluster need."""
        folder = self.folder
        options = ["--no-defaults", f"--datadir={folder}/database", "--user=root"]
        subprocess.run([tool("mariadb-install-db"), *options], check=True, capture_output=True)
        options += [f"--socket={folder}/database.socket", "--bind-address=127.0.0.1"]
        self.start("mariadb", *self.enter, tool("mariadbd"), *options, "--skip-grant-tables")
        wait_for((folder / "database.socket").exists)
        write(folder / name / "slurmdbd.conf", ACCOUNTING.format(folder=folder)).chmod(0o600)
        self.start("slurmdbd", *slurm.inside, tool("slurmdbd"), "-D")
        wait_for(lambda: "root" in slurm("sacctmgr", "--noheader", "list", "account"))


@contextmanager
def running_slurm():
    with ExitStack() as stack:
        namespace = Namespace(stack)
        slurm = namespace.configure("simstudy", 1682)
        namespace.boot("simstudy", slurm)
        yield slurm


@contextmanager
def running_site():
    """Yield the clusters `home` and `far`, which have limits and signal a preempted job."""
    with ExitStack() as stack:
        namespace = Namespace(stack)
        home, far = namespace.configure("home", 1683, SITE), namespace.configure("far", 1684, SITE)
        namespace.keep_accounts("home", home)
        namespace.boot("home", home)
        namespace.boot("far", far)
        yield home, far
