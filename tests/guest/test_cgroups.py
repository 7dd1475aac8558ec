"""The real agent, with no Ray, in a guest that has real systemd and a cgroup tree of its own."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from support.agent import Agent, SetupFailed
from support.common import INSTALLED, is_alive, until

pytestmark = pytest.mark.skipif(not os.environ.get("RAYENV_GUEST"), reason="needs scripts/in-vm")

ROOT = Path("/sys/fs/cgroup")
V2 = (ROOT / "cgroup.controllers").exists()
LIMITS = {"cgroup": {"cpu": "250m", "memory": "64Mi"}}
if V2:
    FILES = {("", "cpu.max"): "25000 100000", ("", "memory.max"): "67108864"}
else:
    FILES = {("cpu", "cpu.cfs_quota_us"): "25000", ("memory", "memory.limit_in_bytes"): "67108864"}
OWN_SCOPE = ["systemd-run", "--quiet", "--scope", "--property=Delegate=yes"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def units():
    command = ["systemctl", "list-units", "--all", "--plain", "--no-legend", "rayenv*"]
    return [line.split()[0] for line in subprocess.check_output(command, text=True).splitlines()]


def config(**options):
    return {"plugins": {"cgroup": {"options": options}}}


def start_worker(agent, worker_id, script="read line", prefix=()):
    """Returns the process, and the cgroup in which its first instruction ran."""
    first = f"grep {'^0:' if V2 else ':memory:'} /proc/self/cgroup; {script}"
    worker = agent.launch(worker_id, agent.create(LIMITS), first, prefix)
    line = worker.stdout.readline()
    assert line, worker.stderr.read()
    return worker, line.strip().split(":", 2)[2]


def folders_of(pid):
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    return {name: ROOT / name / paths[name][1:] for name, _ in FILES}


def check_limits_and_removal(agent, prefix=()):
    worker, cgroup = start_worker(agent, "w", "setsid sleep 600 & echo $!; read line", prefix)
    descendant = int(worker.stdout.readline())
    folders = folders_of(worker.pid)
    assert {key: (folders[key[0]] / key[1]).read_text().strip() for key in FILES} == FILES
    facts = agent.workers()["w"].facts
    assert (facts["cgroup"], facts["cgroup.limits"]) == (cgroup, "cpu 0.25, memory 64MiB")
    alive = units()

    worker.send_signal(signal.SIGKILL)
    until(lambda: not agent.workers())
    assert not is_alive(descendant)
    until(lambda: not any(folder.exists() for folder in folders.values()))
    until(lambda: units() == [])
    return cgroup, alive


@pytest.fixture(params=["systemd", "cgroupfs"])
def managed_agent(request, start_agent):
    if request.param == "systemd":
        return start_agent()
    return start_agent(config=config(manager="cgroupfs"), prefix=OWN_SCOPE)


def test_a_worker_gets_a_transient_unit_with_its_limits_until_it_dies(agent):
    unit = f"rayenv-{agent.node_id[:8]}-w.scope"
    assert check_limits_and_removal(agent) == (f"/system.slice/{unit}", [unit])


def test_cgroupfs_nests_below_the_agents_cgroup(start_agent):
    agent = start_agent(config=config(manager="cgroupfs"), prefix=OWN_SCOPE)
    cgroup, alive = check_limits_and_removal(agent)
    assert cgroup.endswith(f".scope/rayenv-{agent.node_id[:8]}-w")
    assert alive == []


def test_the_kernel_enforces_the_limits(managed_agent):
    busy, _ = start_worker(managed_agent, "busy", "while :; do :; done")
    started, used = time.monotonic(), sum(psutil.Process(busy.pid).cpu_times()[:2])
    time.sleep(2)
    used = sum(psutil.Process(busy.pid).cpu_times()[:2]) - used
    assert 0 < used / (time.monotonic() - started) < 0.35

    greedy, _ = start_worker(
        managed_agent, "greedy", "exec dd if=/dev/zero of=/dev/null bs=128M count=1"
    )
    assert greedy.wait() == -signal.SIGKILL
    assert busy.poll() is None
    busy.kill()
    until(lambda: not managed_agent.workers())


def test_the_next_start_removes_what_a_killed_agent_left(managed_agent, start_agent):
    worker, _ = start_worker(managed_agent, "w")
    folders = folders_of(worker.pid).values()
    os.kill(managed_agent.host_pid, signal.SIGKILL)
    managed_agent.process.wait()
    start_agent()
    assert worker.wait(60) == -signal.SIGKILL
    until(lambda: not any(folder.exists() for folder in folders))


@pytest.mark.skipif(not V2, reason="only v2 forbids processes in a parent")
def test_cgroupfs_moves_other_processes_only_if_configured(start_agent):
    shared = [*OWN_SCOPE, "sh", "-c", 'setsid -f sleep 300; exec "$@"', "sh"]
    with pytest.raises(SetupFailed, match=r"(?s)\(sleep\), which is not.*move_other_processes"):
        start_agent(config=config(manager="cgroupfs"), prefix=shared).create(LIMITS)
    options = config(manager="cgroupfs", move_other_processes=True)
    check_limits_and_removal(start_agent(config=options, prefix=shared))


@pytest.mark.skipif(not V2, reason="a user's manager gets controllers only on v2")
def test_an_unprivileged_user_needs_and_uses_the_user_bus():
    home = Path("/run/nobody")
    shutil.copytree(INSTALLED, home / "rayenv")
    home.chmod(0o755)
    subprocess.run(["chown", "-R", "65534", home], check=True)

    def start(name, env):
        (home / name).mkdir()
        shutil.chown(home / name, 65534)
        return Agent(home / name, env, prefix=NOBODY, root=home / "rayenv")

    agent = start("refused", {})
    with pytest.raises(SetupFailed, match="(?s)cannot reach systemd on the user bus.*Permission"):
        agent.create(LIMITS)
    agent.stop()

    subprocess.run(["systemctl", "start", "user@65534.service"], check=True)
    agent = start("served", {"XDG_RUNTIME_DIR": "/run/user/65534"})
    cgroup, _ = check_limits_and_removal(agent, NOBODY)
    assert "/user@65534.service/" in cgroup
    agent.stop()
