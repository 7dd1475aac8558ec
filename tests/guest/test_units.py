"""Whether a node in each kind of systemd unit survives an OOM kill and keeps its CPU share."""

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import grpc
import pytest

from support.agent import Agent, SetupFailed
from support.cluster import run
from support.common import until
from support.guest import (
    NOBODY,
    ROOT,
    SOFT,
    V2,
    Shell,
    await_share,
    busy_raylet,
    cgroup_of,
    cgroups_of_node,
    config,
    cpu_seconds,
    entering,
    folder_of,
    in_guest,
    only_v2,
    raylet_of,
    scope,
    sh,
    units,
    unprivileged_agent,
    with_raylet,
)

pytestmark = in_guest

StartAgent = Callable[..., Agent]
CAPPED = {"cgroup": {"memory": "32Mi"}}
USER_BUS = {"XDG_RUNTIME_DIR": "/run/user/65534"}
NUMBERS = itertools.count()


def as_user(uid: int) -> list[str]:
    """Starts this user's systemd manager, and returns a prefix for a command that talks to it."""
    sh(f"systemctl start user@{uid}.service")
    return [*(NOBODY if uid else []), "env", f"XDG_RUNTIME_DIR=/run/user/{uid}"]


@contextlib.contextmanager
def service(*properties: str, manager_of: int | None = None) -> Iterator[tuple[str, Path]]:
    """Starts a system service or a user service, and yields its name and its cgroup folder."""
    name = f"node{next(NUMBERS)}.service"
    user, flag = ("", "") if manager_of is None else (" ".join(as_user(manager_of)), "--user")
    settings = " ".join(f"-p {each}" for each in properties)
    sh(f"{user} systemd-run {flag} --quiet --collect --unit={name} {settings} sleep 600")
    cgroup = sh(f"{user} systemctl {flag} show --value -p ControlGroup {name}")
    try:
        yield name, ROOT / cgroup[1:]
    finally:
        sh(f"{user} systemctl {flag} stop {name} || true")


def check_policy(agent: Agent, unit: str, policy: str, worker_prefix: Sequence[str] = ()) -> None:
    if policy != "continue":
        refusal = f"(?s){unit} has OOMPolicy={policy}.*hint: .*OOMPolicy=continue"
        with pytest.raises(SetupFailed, match=refusal):
            agent.create(CAPPED)
        return
    worker = Shell(agent, CAPPED, worker_prefix)
    assert unit in cgroup_of(worker.pid)
    assert worker.outgrow(64) == -signal.SIGKILL
    worker.kill()
    assert Shell(agent, CAPPED, worker_prefix).cap() == 32


@only_v2
@pytest.mark.parametrize("policy", ["stop", "kill", "continue"])
@pytest.mark.parametrize("manager_of", [None, 0, 65534], ids=["system", "root's", "user's"])
def test_roots_node_in_a_service_allows_memory_limits_only_with_oom_policy_continue(
    start_agent: StartAgent, manager_of: int | None, policy: str
) -> None:
    with service("MemoryMax=1G", f"OOMPolicy={policy}", manager_of=manager_of) as (unit, folder):
        options = config(move_other_processes=True)
        check_policy(start_agent(config=options, prefix=entering(folder)), unit, policy)


@only_v2
@pytest.mark.parametrize("policy", ["stop", "continue"])
@pytest.mark.parametrize("manager_of", [None, 65534], ids=["system", "user's"])
def test_a_users_node_in_a_delegated_service_allows_memory_limits_only_with_oom_policy_continue(
    manager_of: int | None, policy: str
) -> None:
    properties = ["Delegate=yes", f"OOMPolicy={policy}", *([] if manager_of else ["User=nobody"])]
    options = config(manager="cgroupfs", move_other_processes=True)
    with (
        service(*properties, manager_of=manager_of) as (unit, folder),
        unprivileged_agent({}, [*entering(folder), *NOBODY], config=options) as agent,
    ):
        check_policy(agent, unit, policy, [*entering(folder / "rayenv-node"), *NOBODY])


@only_v2
def test_the_oom_policy_is_read_without_dbus_and_from_a_cgroup_namespace(
    start_agent: StartAgent,
) -> None:
    script = 'mount -t tmpfs none /run/dbus; exec "$@"'
    hidden = ["unshare", "--cgroup", "--mount", "sh", "-ec", script, "sh"]
    agent = start_agent(prefix=[*scope(flags=["--unit=hidden"]), *hidden])
    check_policy(agent, "hidden.scope", "stop")


@only_v2
def test_a_new_memory_limited_worker_is_refused_after_the_nodes_unit_gains_a_limit(
    start_agent: StartAgent,
) -> None:
    agent = start_agent(prefix=scope(flags=["--unit=later"]))
    agent.create(CAPPED)
    earlier = Shell(agent, CAPPED)
    sh("systemctl set-property --runtime later.scope TasksMax=500")
    with pytest.raises(grpc.RpcError, match="later.scope has OOMPolicy=stop"):
        Shell(agent, CAPPED)
    agent.kill_host()
    earlier.report(put_pending_bytes=20 * 2**20)
    assert earlier.cap() == 53
    assert earlier.outgrow(64) == -signal.SIGKILL
    earlier.kill()
    assert sh("systemctl is-active later.scope") == "active"


@only_v2
@pytest.mark.parametrize("option", [{"default": CAPPED}, {"ceiling": {"memory": "1Gi"}}])
def test_a_node_whose_own_memory_limits_would_stop_it_does_not_start(
    folder: Path, option: dict[str, object]
) -> None:
    (folder / "node.yaml").write_text(str(config(**option)))
    env = {"RAYENV_CONFIG": str(folder / "node.yaml")}
    result = run("rayenv", "plugins", env=env, prefix=scope("CPUQuota=200%"))
    assert result.returncode != 0 and "OOMPolicy=continue" in result.stderr


@only_v2
@pytest.mark.parametrize(
    "setting", ["IPAddressDeny=192.0.2.1", "PrivateDevices=yes", "RestrictNetworkInterfaces=lo", ""]
)
def test_a_users_workers_stay_under_the_filters_of_a_system_service(setting: str) -> None:
    as_user(65534)
    options = config(move_other_processes=True)
    with (
        service("Delegate=yes", "User=nobody", *setting.split()) as (unit, folder),
        unprivileged_agent(USER_BUS, [*entering(folder), *NOBODY], config=options) as agent,
    ):
        agent.create(CAPPED)
        worker = Shell(agent, CAPPED, [*entering(folder / "rayenv-node"), *NOBODY])
        assert (unit if setting else "user@65534.service") in cgroup_of(worker.pid)
        worker.kill()


def check_shares(agent: Agent, worker_prefix: Sequence[str] = ()) -> None:
    """Checks how the raylet and busy workers share a core, on a node that declares 8 CPUs."""
    with busy_raylet(agent) as raylet:
        workers = [Shell(agent, env, worker_prefix) for env in (SOFT, CAPPED, SOFT)]
        for worker, cpus in zip(workers, (1, 3, 4), strict=True):
            worker.report({"CPU": cpus})
        controlled, capped, idle = workers
        controlled.spin()
        capped.spin()
        await_share(raylet, [controlled.pid, capped.pid], 4 / 8)
        await_share(capped.pid, [controlled.pid], 3 / 4)
        capped.kill()
        sh("systemctl daemon-reload")
        if not worker_prefix:  # Root cannot connect to the next host of another user's agent.
            agent.kill_host()
        await_share(raylet, [controlled.pid], 7 / 8)
        for worker in (controlled, idle):
            worker.kill()
    until(lambda: not cgroups_of_node(agent) and not units())


PLACES = {
    "a scope": scope(),
    "a login session": scope(flags=["--slice=user-0.slice"]),
    "a unit with a limit": scope("MemoryMax=1G", "OOMPolicy=continue"),
    "a weighted unit in a limited slice": scope("CPUWeight=400", flags=["--slice=capped.slice"]),
    "a batch job": entering(
        *([ROOT / "job"] if V2 else [ROOT / c / "job" for c in ("cpu", "memory")])
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_node_keeps_its_cpu_share_in_each_kind_of_cgroup(
    start_agent: StartAgent, place: str
) -> None:
    sh("systemctl set-property --runtime capped.slice MemoryMax=1G")
    check_shares(start_agent(prefix=[*PLACES[place], *with_raylet(8)]))


def test_the_node_keeps_its_cpu_share_in_the_root_cgroup(start_agent: StartAgent) -> None:
    top = ROOT if V2 else ROOT / "cpu"
    prefix = [*entering(top), *with_raylet(8)]
    check_shares(start_agent(config=config(manager="cgroupfs"), prefix=prefix))
    assert not (top / "rayenv-node").exists()


@only_v2
def test_workers_with_no_cgroup_keep_their_cpu_share_under_rays_isolation(
    start_agent: StartAgent,
) -> None:
    node = ROOT / "ray-node_def"
    (node / "user/workers").mkdir(parents=True)
    agent = start_agent(prefix=[*entering(node / "system/leaf"), *with_raylet(8)])
    (node / "user/workers/cgroup.procs").write_text(str(raylet_of(agent).pid))
    check_shares(agent)


@only_v2
def test_a_users_node_keeps_its_cpu_share_in_a_unit_of_the_user_manager() -> None:
    prefix = [*as_user(65534), *scope(flags=["--user"]), *with_raylet(8)]
    with unprivileged_agent(USER_BUS, prefix) as agent:
        check_shares(agent, NOBODY)


@only_v2
def test_a_users_node_keeps_its_cpu_share_in_a_login_session() -> None:
    """No weight can give the node over half, so a quota is set. The test needs both CPUs."""
    as_user(65534)
    prefix = [*scope(flags=["--slice=user-65534.slice"]), *NOBODY, *with_raylet(8)]
    with unprivileged_agent(USER_BUS, prefix) as agent, busy_raylet(agent) as raylet:
        workers = [Shell(agent, SOFT, NOBODY) for _ in range(2)]
        for worker in workers:
            worker.report({"CPU": 1})
            worker.spin()
        plain = Shell(agent, {}, [*entering(folder_of(raylet)), *NOBODY])
        plain.spin()
        quota = folder_of(workers[0].pid).parent / "cpu.max"
        until(lambda: quota.read_text() == "50000 100000\n")
        os.sched_setaffinity(plain.pid, {0})
        os.sched_setaffinity(raylet, {1})
        pids = [raylet, plain.pid, *(worker.pid for worker in workers)]
        before = [cpu_seconds(pid) for pid in pids]
        time.sleep(3)
        used = [cpu_seconds(pid) - was for pid, was in zip(pids, before, strict=True)]
        assert sum(used[:2]) / sum(used) == pytest.approx(6 / 8, abs=0.08)
        plain.kill()
        until(lambda: quota.read_text().startswith("max"))
        for worker in workers:
            worker.kill()
