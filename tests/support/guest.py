"""Workers that are plain shells, and helpers to read their cgroups. For the QEMU guest only."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import psutil
import pytest

from support.agent import JOB, Agent
from support.common import INSTALLED, until

in_guest = pytest.mark.skipif(not os.environ.get("RAYENV_GUEST"), reason="needs scripts/in-vm")

MIB = 2**20
ROOT = Path("/sys/fs/cgroup")
V2 = (ROOT / "cgroup.controllers").exists()
only_v2 = pytest.mark.skipif(not V2, reason="needs cgroup v2")
only_v1 = pytest.mark.skipif(V2, reason="needs cgroup v1")
SOFT = {"resource_control": {"enable": True}}
STRICT = {
    "resource_control": {"enable": True, "cpu_strict_usage": True, "memory_strict_usage": True}
}
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def sh(script):
    return subprocess.check_output(["sh", "-ec", script], text=True).strip()


def scope(*properties, flags=()):
    """Returns a command prefix that runs the command in a new systemd scope."""
    return ["systemd-run", "--quiet", "--scope", *flags, *(f"-p{p}" for p in properties)]


def entering(*folders):
    """Returns a command prefix that creates these cgroups and runs the command in them."""
    moves = "".join(f"mkdir -p {folder}; echo 0 >{folder}/cgroup.procs; " for folder in folders)
    return ["sh", "-ec", moves + 'exec "$@"', "sh"]


def config(**options):
    return {"plugins": {"cgroup": {"options": options}}}


def with_manager(manager, **options):
    """Returns the arguments for an Agent that uses this cgroup manager."""
    if manager == "systemd":
        return {"config": config(**options)}
    return {"config": config(manager=manager, **options), "prefix": scope("Delegate=yes")}


def units(pattern="*rayenv*"):
    lines = sh(f"systemctl list-units --all --plain --no-legend '{pattern}'").splitlines()
    return [line.split()[0] for line in lines]


def cgroups_of_node(agent):
    node = agent.node_id[:8]
    return sh(f"find {ROOT} -type d -name '*rayenv?{node}*' 2>/dev/null || true").split()


def cgroup_of(pid, controller="memory"):
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    return paths["" if V2 else controller]


def folder_of(pid, controller="memory"):
    return ROOT / ("" if V2 else controller) / cgroup_of(pid, controller)[1:]


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def slice_of(agent: Agent, parent: str = "/") -> Path:
    """Returns the cgroup in which the systemd manager puts the agent's workers."""
    stem = Path(parent).stem + "-" if parent.endswith(".slice") else ""
    return Path(parent, f"{stem}rayenv_{agent.node_id[:8]}.slice")


def with_raylet(cpus: int) -> list[str]:
    """Returns a command prefix that starts a process with a raylet's arguments beside the agent.

    Like Ray's own processes and workers with no limits, the process has no cgroup of its own.
    """
    flag = f"--static_resource_list=node:127.0.0.1,1.0,CPU,{cpus},memory,1000"
    raylet = f"sh -c 'kill -STOP $$; while :; do :; done' {flag}"
    script = f'export RAY_RAYLET_PID=$({raylet} >/dev/null 2>&1 & echo $!); exec "$@"'
    return ["sh", "-c", script, "sh"]


def raylet_of(agent: Agent) -> psutil.Process:
    return psutil.Process(int(psutil.Process(agent.host_pid).environ()["RAY_RAYLET_PID"]))


@contextlib.contextmanager
def busy_raylet(agent: Agent) -> Iterator[int]:
    """Makes the process from with_raylet() run a busy loop, and yields its pid."""
    raylet = raylet_of(agent)
    try:
        until(lambda: raylet.status() == psutil.STATUS_STOPPED)
        raylet.send_signal(signal.SIGCONT)
        yield raylet.pid
    finally:
        raylet.kill()


def await_share(pid: int, rivals: Sequence[int], expected: float) -> None:
    """Waits until the process gets the expected fraction of a CPU that it shares with `rivals`."""
    seen: list[float] = []
    while not seen or seen[-1] != pytest.approx(expected, abs=0.04):
        assert len(seen) < 20, f"expected a share of {expected}, and measured {seen}"
        # Linux 6.1 resets each affinity when systemd switches the cpuset controller off, as
        # systemd does some time after an earlier test's delegated unit has ended.
        for each in (pid, *rivals):
            os.sched_setaffinity(each, {1})
        before = [cpu_seconds(each) for each in (pid, *rivals)]
        time.sleep(1)
        used = [cpu_seconds(each) - was for each, was in zip((pid, *rivals), before, strict=True)]
        seen.append(used[0] / sum(used))


class Shell:
    """A shell that is attached as a worker through the gRPC service, and runs given commands."""

    started: ClassVar = []

    def __init__(self, agent, env, prefix=()):
        self.agent = agent
        self.id = uuid.uuid4().hex[:12]
        self.launch = agent.create_worker(self.id, env, job_id=JOB)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen([*prefix, "sh"], text=True, **pipes)
        self.pid = self.process.pid
        Shell.started.append(self.process)
        if prefix:
            self.run("true")
        agent.call("AttachWorker", worker_id=self.id, pid=self.pid)
        self.grant = {}

    def send(self, script):
        print(script, file=self.process.stdin, flush=True)

    def run(self, script):
        self.send(f"{script}\necho; echo END")
        lines = []
        while (line := self.process.stdout.readline()) != "END\n":
            assert line, f"the worker died after printing {lines}"
            lines.append(line)
        return "".join(lines).strip()

    def hold(self, mebibytes):
        """Starts a child of the shell that holds `mebibytes` of heap, and returns its pid."""
        fill = f"dd if=/dev/zero bs={mebibytes}M count=1 status=none"
        pipe = f"/tmp/{uuid.uuid4().hex}"
        keep = f"exec 9<>{pipe}; {fill} >{pipe} & head -c1 <&9 >/dev/null"
        return int(self.run(f"mkfifo {pipe}; {keep}; echo $!"))

    def outgrow(self, mebibytes):
        """Makes the worker itself allocate `mebibytes` and exit. Returns the exit status."""
        self.send(f"exec dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1")
        return self.process.wait()

    def spin(self):
        self.send("while :; do :; done")

    def report(self, grant=None, **activity):
        """Reports a grant and activity, and returns whether the agent tells the worker to exit."""
        self.grant = self.grant if grant is None else grant
        fields = {"worker_id": self.id, "job_id": JOB, "grant": self.grant, **activity}
        return self.agent.call("UpdateForWorker", **fields).retire

    def read(self, controller, v2_file, v1_file=None):
        file = v2_file if V2 or v1_file is None else v1_file
        return (folder_of(self.pid, controller) / file).read_text().strip()

    def cap(self):
        """Returns the memory limit in MiB, or None if there is no limit."""
        text = self.read("memory", "memory.max", "memory.limit_in_bytes")
        return None if text == "max" or int(text) > 2**62 else int(text) / MIB

    def quota(self):
        """Returns the CPU quota in CPUs, or None if there is no quota."""
        try:
            text = self.read("cpu", "cpu.max", "cpu.cfs_quota_us").split()[0]
        except FileNotFoundError:
            return None
        return None if text in ("max", "-1") else int(text) / 100000

    def cpu_seconds(self):
        return cpu_seconds(self.pid)

    def facts(self):
        return self.agent.workers()[self.id].facts

    def kill(self):
        self.process.kill()
        self.process.communicate()
        until(lambda: self.id not in self.agent.workers())


@contextlib.contextmanager
def unprivileged_agent(env, prefix=(), **options):
    with tempfile.TemporaryDirectory(dir="/run") as name:
        home = Path(name)
        shutil.copytree(INSTALLED, home / "rayenv")
        (home / "node").mkdir()
        sh(f"chown -R 65534 {home}")
        prefix = prefix or NOBODY
        agent = Agent(home / "node", env, prefix=prefix, root=home / "rayenv", **options)
        try:
            yield agent
        finally:
            agent.stop()
