"""Where a worker's cgroup is placed, which manager creates it, and which faults it survives."""

import os
import signal
import subprocess
from pathlib import Path

import grpc
import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import until
from support.guest import (
    MIB,
    NOBODY,
    ROOT,
    STRICT,
    V2,
    Shell,
    cgroup_of,
    cgroups_of_node,
    config,
    entering,
    folder_of,
    in_guest,
    only_v1,
    only_v2,
    scope,
    sh,
    slice_of,
    units,
    unprivileged_agent,
)

pytestmark = in_guest

LIMITS = {"cgroup": {"cpu": "250m", "memory": "32Mi"}}


def check_enforcement(agent, prefix=()):
    """Checks that the kernel enforces a new worker's limits, and returns its manager and cgroup."""
    worker = Shell(agent, LIMITS, prefix)
    found = worker.facts()["cgroup.manager"], cgroup_of(worker.pid)
    assert (worker.quota(), worker.cap()) == (0.25, 32)
    assert "OOMPolicy" not in agent.all_logs()
    assert worker.outgrow(64) == -signal.SIGKILL
    worker.kill()
    assert f"(pid {worker.pid}) was killed for lack of memory" in agent.all_logs()
    until(lambda: not cgroups_of_node(agent))
    return found


def test_a_worker_is_a_transient_unit_until_it_dies(agent):
    worker = Shell(agent, LIMITS)
    unit = f"rayenv-{agent.node_id[:8]}-{worker.id}.scope"
    assert (cgroup_of(worker.pid), units()) == (
        str(slice_of(agent) / unit),
        [unit, slice_of(agent).name],
    )
    assert unit in sh("systemd-cgls --full --no-pager /")
    worker.kill()
    until(lambda: units() == [])


def test_ray_cgroup_manager_overrides_the_configured_manager(start_agent):
    agent = start_agent(
        {"RAY_CGROUP_MANAGER": "cgroupfs"},
        config=config(manager="systemd"),
        prefix=scope("Delegate=yes", flags=["--unit=chosen"]),
    )
    manager, cgroup = check_enforcement(agent)
    assert (manager, str(Path(cgroup).parent)) == ("cgroupfs", "/system.slice/chosen.scope")


def test_workers_of_a_node_in_roots_login_session_stay_in_roots_user_slice(start_agent):
    agent = start_agent(prefix=scope(flags=["--slice=user-0.slice"]))
    assert sh("systemctl show --value -p StopWhenUnneeded user-0.slice") == "yes"
    manager, cgroup = check_enforcement(agent)
    assert (manager, Path(cgroup).parent) == (
        "systemd",
        slice_of(agent, "/user.slice/user-0.slice"),
    )


def test_limits_survive_a_systemd_reload_and_a_dbus_restart(agent):
    worker = Shell(agent, STRICT)
    worker.report({"CPU": 0.014, "memory": 32 * MIB})
    os.kill(agent.host_pid, signal.SIGSTOP)  # A running host would restore any lost limit.
    sh("systemctl daemon-reload")
    assert (worker.quota(), worker.cap()) == (0.01, 32)
    os.kill(agent.host_pid, signal.SIGCONT)

    with subprocess.Popen("for n in 1 2; do systemctl restart dbus; done", shell=True) as restarts:
        while restarts.poll() is None:
            Shell(agent, LIMITS).kill()
    assert restarts.returncode == 0
    worker.report({"CPU": 0.5, "memory": 64 * MIB})
    assert (worker.quota(), worker.cap()) == (0.5, 64)
    worker.kill()
    until(lambda: units() == [])


def test_a_memory_limit_rises_while_dbus_is_down_and_systemd_is_told_later(agent):
    worker = Shell(agent, LIMITS)
    # Moving the socket's name away leaves systemd and the bus as they are.
    socket = Path("/run/dbus/system_bus_socket")
    hidden = socket.rename(socket.with_name("hidden"))
    try:
        worker.report(put_pending_bytes=20 * MIB)
        assert worker.cap() == 53
    finally:
        hidden.rename(socket)
    unit = Path(cgroup_of(worker.pid)).name
    until(lambda: sh(f"systemctl show --value -p MemoryMax {unit}") == str(53 * MIB))


@pytest.mark.parametrize("event", ["trial", "restart"])
def test_only_the_trial_cgroups_of_dead_agents_are_removed(managed_agent, event):
    worker = Shell(managed_agent, LIMITS)
    parent = folder_of(worker.pid).parent
    # No process has the pid 2**22.
    dead, live = (f"rayenv-00000000-trial-{pid}-1" for pid in (2**22, os.getpid()))
    if worker.facts()["cgroup.manager"] == "systemd":
        parent = parent.parent
        dead, live = (name.replace("-", "_") + ".slice" for name in (dead, live))
        sh(f"systemctl start {dead} {live}")
        clean_up = f"systemctl stop {live}"
    else:
        sh(f"mkdir {parent / dead} {parent / live}")
        clean_up = f"rmdir {parent / live}"
    if event == "trial":
        managed_agent.create({"cgroup": {"memory": "64Mi"}})
    else:
        managed_agent.kill_host()
    assert [each.name for each in parent.glob("*trial*")] == [live]
    sh(clean_up)
    worker.kill()


def test_a_limit_that_another_process_lifts_is_restored(managed_agent):
    worker = Shell(managed_agent, LIMITS)
    file = folder_of(worker.pid, "cpu") / ("cpu.max" if V2 else "cpu.cfs_quota_us")
    file.write_text("max" if V2 else "-1")
    until(lambda: worker.quota() == 0.25)


def test_workers_nest_in_a_limited_unit_and_stay_there_over_a_reload(start_agent):
    prefix = scope("MemoryMax=96M", "CPUQuota=150%", "OOMPolicy=continue", flags=["--unit=limited"])
    agent = start_agent({"RAY_CGROUP_MANAGER": "systemd"}, prefix=prefix)
    worker = Shell(agent, {"cgroup": {"cpu": 2, "memory": "1Gi"}})
    assert "using cgroupfs and not systemd: a unit would escape" in agent.all_logs()
    os.kill(agent.host_pid, signal.SIGSTOP)
    sh("systemctl daemon-reload; systemctl set-property --runtime limited.scope CPUWeight=90")
    assert cgroup_of(worker.pid).startswith("/system.slice/limited.scope/rayenv-")
    assert (worker.quota(), worker.cap()) == (2 if V2 else 1.5, 1024)
    os.kill(agent.host_pid, signal.SIGCONT)
    assert worker.outgrow(128) == -signal.SIGKILL
    until(lambda: "It was within its own limit of 1GiB" in agent.all_logs())
    assert Shell(agent, LIMITS).cap() == 32
    assert "OOMPolicy" not in agent.all_logs()


@only_v2
def test_a_memory_limit_that_would_stop_the_nodes_unit_is_refused(start_agent):
    agent = start_agent(prefix=scope("MemoryMax=512M", flags=["--unit=brittle"]))
    assert Shell(agent, {"cgroup": {"pids": 9}}).read("pids", "pids.max") == "9"
    assert "OOMPolicy" not in agent.all_logs()
    refusal = "(?s)brittle.scope has OOMPolicy=stop.*hint: .* with OOMPolicy=continue"
    for env in (LIMITS, STRICT):
        with pytest.raises(SetupFailed, match=refusal):
            agent.create(env)


@only_v1
def test_on_v1_workers_that_systemd_moves_out_are_brought_back(start_agent):
    agent = start_agent(prefix=scope("MemoryMax=512M", flags=["--unit=fickle"]))
    worker = Shell(agent, LIMITS)
    child = worker.hold(1)
    os.kill(agent.host_pid, signal.SIGSTOP)
    sh("systemctl set-property --runtime fickle.scope CPUWeight=90")
    until(lambda: worker.quota() is None)
    os.kill(agent.host_pid, signal.SIGCONT)
    until(
        lambda: worker.quota() == 0.25 and cgroup_of(child, "cpu") == cgroup_of(worker.pid, "cpu")
    )
    worker.kill()
    until(lambda: not cgroups_of_node(agent))


def test_workers_join_a_limited_slice(start_agent):
    agent = start_agent(prefix=scope(flags=["--slice=team-a.slice"]))
    before = Shell(agent, LIMITS)
    assert Path(cgroup_of(before.pid)).parent == slice_of(agent)
    sh("systemctl set-property --runtime team.slice MemoryMax=512M")
    for env in (LIMITS, {"cgroup": {"pids": 9}}):
        assert Path(cgroup_of(Shell(agent, env).pid)).parent == slice_of(agent, "/team.slice")


def test_workers_stay_in_a_batch_jobs_cgroup_and_on_its_cpus(start_agent):
    job = [ROOT / "batch/job_1"] if V2 else [ROOT / c / "batch/job_1" for c in ("cpu", "memory")]
    agent = start_agent(prefix=[*entering(*job), "taskset", "-c", "1"])
    manager, cgroup = check_enforcement(agent)
    assert (manager, str(Path(cgroup).parent)) == ("cgroupfs", "/batch/job_1")
    with pytest.raises(SetupFailed, match="cgroup.cpuset is 0-1, but this node runs on the CPUs 1"):
        agent.create({"cgroup": {"cpuset": "0-1"}})
    agent.create({"cgroup": {"cpuset": "1"}})
    assert os.sched_getaffinity(Shell(agent, LIMITS, ["taskset", "-c", "1"]).pid) == {1}


@only_v2
def test_workers_stay_on_the_user_side_of_rays_isolation(start_agent):
    node = ROOT / "ray-node_abc"
    (node / "user/workers").mkdir(parents=True)
    agent = start_agent(prefix=entering(node / "system/leaf"))
    _, cgroup = check_enforcement(agent, entering(node / "user/workers"))
    assert str(Path(cgroup).parent) == "/ray-node_abc/user"
    assert [path.name for path in (node / "user").iterdir() if path.is_dir()] == ["workers"]


@pytest.mark.parametrize("remount", [True, False])
def test_limits_are_enforced_through_cgroupfs_in_a_cgroup_namespace(start_agent, remount):
    mounts = [("cgroup2", "", "rw")]
    if not V2:
        mounts = [("cgroup", name, name) for name in ("cpu,cpuacct", "memory", "pids")]
    script = "mount -t tmpfs none /run/systemd;"
    for kind, name, options in mounts if remount else []:
        script += f"umount {ROOT / name}; mount -t {kind} -o {options} none {ROOT / name};"
    container = ["unshare", "--cgroup", "--mount", "sh", "-ec", script + 'exec "$@"', "sh"]
    agent = start_agent(prefix=[*scope("Delegate=yes", flags=[f"--unit=ns{remount}"]), *container])
    # A process cannot be moved across the namespace's border, so the worker starts inside.
    home = [folder_of(agent.host_pid, name) for name in ("cpu", "memory", "pids")]
    agent.create(LIMITS)
    manager, cgroup = check_enforcement(
        agent, entering(*([home[0] / "rayenv-node"] if V2 else home))
    )
    assert (manager, str(Path(cgroup).parent)) == ("cgroupfs", f"/system.slice/ns{remount}.scope")


def test_variables_set_the_cgroup_mount_path_and_version(start_agent, folder):
    path = folder / "my cgroups"
    path.mkdir()
    script = f'mount --rbind {ROOT} "$0"; mount -t tmpfs none {ROOT}; exec "$@"'
    env = {
        "RAY_CGROUP_MANAGER": "cgroupfs",
        "RAY_CGROUP_MOUNT_PATH": str(path),
        "RAY_CGROUP_UNIFIED_HIERARCHY": str(V2),
    }
    prefix = [*scope("Delegate=yes"), "unshare", "--mount", "sh", "-ec", script, path]
    agent = start_agent(env, prefix=prefix)
    check_enforcement(agent)
    agent.stop()
    if not (ROOT / "unified").exists():
        refused = run("rayenv", "plugins", env={"RAY_CGROUP_UNIFIED_HIERARCHY": str(not V2)})
        assert f"no cgroup {'v1' if V2 else 'v2'} hierarchy is mounted" in refused.stderr


def test_a_new_agent_cleans_up_the_workers_of_a_killed_node_but_not_of_a_live_node(
    managed_agent, start_agent
):
    live = Shell(start_agent(), LIMITS)
    orphan = Shell(managed_agent, LIMITS)
    managed_agent.kill_whole()
    assert orphan.run("echo alive") == "alive"
    start_agent()
    assert orphan.process.wait(60) == -signal.SIGKILL
    until(lambda: not cgroups_of_node(managed_agent))
    assert (live.run("echo alive"), live.cap()) == ("alive", 32)


def test_exited_workers_leave_no_cgroup_unit_or_descriptor(managed_agent):
    def descriptors():
        return len(os.listdir(f"/proc/{managed_agent.host_pid}/fd"))

    context = managed_agent.create(LIMITS)
    before = descriptors()
    workers = [managed_agent.launch(f"w{number}", context, "echo ran") for number in range(10)]
    assert [worker.communicate()[0] for worker in workers] == ["ran\n"] * 10
    until(lambda: not managed_agent.workers())
    until(lambda: not cgroups_of_node(managed_agent) and not units() and descriptors() <= before)


@only_v2
def test_cgroupfs_moves_other_processes_only_if_configured(start_agent):
    shared = [*scope("Delegate=yes"), "sh", "-c", 'setsid -f sleep 300; exec "$@"', "sh"]
    with pytest.raises(SetupFailed, match=r"(?s)\(sleep\), which is not.*move_other_processes"):
        start_agent(config=config(manager="cgroupfs"), prefix=shared).create(LIMITS)
    options = config(manager="cgroupfs", move_other_processes=True)
    check_enforcement(start_agent(config=options, prefix=shared))


@only_v2
def test_an_unprivileged_user_uses_the_user_bus():
    refusal = "(?s)cannot reach systemd on the user bus.*Permission"
    with unprivileged_agent({}) as agent, pytest.raises(SetupFailed, match=refusal):
        agent.create(LIMITS)
    sh("systemctl start user@65534.service")
    with unprivileged_agent({"XDG_RUNTIME_DIR": "/run/user/65534"}) as agent:
        manager, cgroup = check_enforcement(agent, NOBODY)
        assert manager == "systemd" and "/user@65534.service/" in cgroup
        as_user = " ".join(NOBODY) + " env XDG_RUNTIME_DIR=/run/user/65534 systemctl --user"
        sh(f"{as_user} restart dbus")
        check_enforcement(agent, NOBODY)
        sh("systemctl restart dbus")
        with pytest.raises(grpc.RpcError, match="run `systemctl --user daemon-reexec`"):
            check_enforcement(agent, NOBODY)
        sh(f"{as_user} daemon-reexec")
        check_enforcement(agent, NOBODY)
        # The user's manager accepts cpuset, devices and io_weight, and applies none of them.
        for key, value in (("cpuset", "0"), ("devices", [])):
            with pytest.raises(SetupFailed, match=f"the {key} limit would not be enforced"):
                agent.create({"cgroup": {key: value}})
        agent.create({"cgroup": {"io_weight": 10}})
        assert "io_weight has no effect" in agent.all_logs()


@only_v2
def test_a_memory_limit_that_would_stop_a_users_own_unit_is_refused():
    sh("systemctl start user@65534.service")
    prefix = [*NOBODY, *scope("MemoryMax=512M", flags=["--user", "--unit=tender"])]
    with (
        unprivileged_agent({"XDG_RUNTIME_DIR": "/run/user/65534"}, prefix) as agent,
        pytest.raises(SetupFailed, match="because tender.scope has OOMPolicy=stop"),
    ):
        agent.create(LIMITS)


def test_an_unprivileged_user_uses_a_delegated_cgroup():
    mine = [ROOT / "mine"] if V2 else [ROOT / name / "mine" for name in ("cpu", "memory")]
    if V2:
        (ROOT / "cgroup.subtree_control").write_text("+cpu")
    for folder in mine:
        sh(f"mkdir {folder}; chown -R 65534 {folder}")
    with unprivileged_agent({}, [*entering(*mine), *NOBODY]) as agent:
        agent.create(LIMITS)
        inside = entering(*(folder_of(agent.host_pid, name) for name in ("cpu", "memory")))
        manager, cgroup = check_enforcement(agent, [*inside, *NOBODY])
        assert (manager, str(Path(cgroup).parent)) == ("cgroupfs", "/mine")


@only_v1
def test_on_v1_a_memory_limit_under_a_user_manager_is_a_setup_error():
    sh("systemctl start user@65534.service")
    with (
        unprivileged_agent({"XDG_RUNTIME_DIR": "/run/user/65534"}) as agent,
        pytest.raises(SetupFailed, match="systemd: the memory limit would not be enforced"),
    ):
        agent.create({"cgroup": {"memory": "1Gi"}})
