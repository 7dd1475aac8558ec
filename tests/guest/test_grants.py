"""`resource_control`, the operator's default and ceiling, and room for the object store."""

import os
import signal
import sys
from pathlib import Path

import grpc
import pytest

from support.agent import SetupFailed
from support.common import until
from support.guest import (
    MIB,
    SOFT,
    STRICT,
    V2,
    Shell,
    await_share,
    busy_raylet,
    cgroup_of,
    config,
    folder_of,
    in_guest,
    with_manager,
    with_raylet,
)

pytestmark = in_guest


def test_soft_resource_control_sets_a_cpu_weight_and_memory_low_but_no_hard_limit(managed_agent):
    worker = Shell(managed_agent, {"plugins": SOFT})
    assert not worker.launch.report_tasks and not worker.launch.report_puts
    worker.report({"CPU": 3, "memory": 8 * MIB})
    assert worker.read("cpu", "cpu.weight", "cpu.shares") == ("300" if V2 else "3072")
    low = worker.read("memory", "memory.low", "memory.soft_limit_in_bytes")
    # Recent kernels accept v1's soft limit and drop it.
    dropped = not V2 and "soft_limit_in_bytes holds '9" in managed_agent.all_logs()
    assert (low == str(8 * MIB)) != dropped
    assert (worker.quota(), worker.cap()) == (None, None)
    assert worker.outgrow(32) == 0


def test_the_rest_of_the_node_keeps_the_cpus_that_no_busy_worker_holds(manager, start_agent):
    options = with_manager(manager)
    agent = start_agent(**options | {"prefix": [*options.get("prefix", []), *with_raylet(8)]})
    with busy_raylet(agent) as raylet:
        worker = Shell(agent, SOFT)
        worker.report({"CPU": 2})
        worker.spin()
        await_share(raylet, [worker.pid], 6 / 8)
        worker.report({"CPU": 8})
        await_share(raylet, [worker.pid], 1 / 9)  # Ray's own processes always count as one CPU.


def test_strict_limits_follow_each_grant(managed_agent):
    worker = Shell(managed_agent, STRICT)
    for grant, expected in [
        ({"CPU": 0.25, "memory": 32 * MIB}, (0.25, 32)),
        ({"CPU": 2, "memory": 96 * MIB}, (2, 96)),
        ({"GPU": 1}, (None, None)),
        ({"CPU": 0.0001}, (0.01, None)),
        ({"memory": 24 * MIB}, (None, 24)),
    ]:
        assert not worker.report(grant)
        assert (worker.quota(), worker.cap()) == expected
        assert not worker.report(idle=True)
    assert worker.outgrow(32) == -signal.SIGKILL
    worker.kill()
    assert "limit was 24MiB, from its `memory` request" in managed_agent.all_logs()


def test_limits_hold_and_follow_grants_after_the_hosts_death(managed_agent):
    worker = Shell(managed_agent, STRICT)
    worker.report({"CPU": 0.25, "memory": 32 * MIB})
    managed_agent.kill_host()
    assert (
        "32MiB" in until(lambda: "cgroup.use" in worker.facts() and worker.facts())["cgroup.limits"]
    )
    assert (worker.quota(), worker.cap()) == (0.25, 32)
    worker.report(idle=True)
    managed_agent.kill_host()
    worker.report({"CPU": 2, "memory": 24 * MIB})
    assert (worker.quota(), worker.cap()) == (2, 24)
    cgroup = folder_of(worker.pid)
    assert worker.outgrow(32) == -signal.SIGKILL
    worker.kill()
    assert "limit was 24MiB" in managed_agent.all_logs() and not cgroup.exists()


def test_a_resource_that_is_switched_off_is_not_limited(agent):
    for key, expected in (("cpu_enabled", (None, 64)), ("memory_enabled", (1, None))):
        worker = Shell(agent, {"resource_control": {**STRICT["resource_control"], key: False}})
        worker.report({"CPU": 1, "memory": 64 * MIB})
        assert (worker.quota(), worker.cap()) == expected
    worker = Shell(agent, {"resource_control": {"cpu_strict_usage": True}})
    worker.report({"CPU": 1})
    assert cgroup_of(worker.pid) == cgroup_of(os.getpid())


def test_a_worker_that_has_grown_is_replaced_before_its_next_grant(agent):
    def after_a_task():
        worker = Shell(agent, STRICT)
        worker.report({"memory": 128 * MIB})
        worker.hold(40)
        return worker, worker.report(idle=True)

    assert [after_a_task()[1] for _ in range(3)] == [True] * 3
    kept, retire = after_a_task()
    assert not retire
    # The kept worker holds more than its next grant. So the task gets its 32 MiB on top of what the
    # worker holds, and is the worker's last task.
    assert kept.report({"memory": 32 * MIB})
    assert 72 <= kept.cap() < 76
    assert kept.run("echo alive") == "alive"
    assert after_a_task()[1]


def test_a_memory_grant_below_a_new_workers_own_use_is_refused(agent):
    worker = Shell(agent, STRICT)
    worker.hold(20)
    with pytest.raises(grpc.RpcError, match="a limit of 16MiB, from .* leaves no room"):
        worker.report({"memory": 16 * MIB})


def test_the_memory_limit_grows_by_object_store_pages_and_no_more(managed_agent):
    worker = Shell(managed_agent, {"cgroup": {"memory": "24Mi"}})
    assert worker.launch.report_puts
    store = Path("/dev/shm", worker.id)
    for written in range(3):
        worker.report(put_pending_bytes=20 * MIB, put_total_bytes=written * 20 * MIB)
        assert worker.run(f"dd if=/dev/zero bs=1M count=20 status=none >>{store}") == ""
        worker.report(put_total_bytes=(written + 1) * 20 * MIB)
    assert worker.facts()["cgroup.limits"] == "memory 24MiB; plus 61MiB for the object store"
    assert worker.cap() == 85

    # If a put's pages were already charged, its extra room is taken back, even if heap has filled
    # that room.
    worker.report(put_pending_bytes=64 * MIB, put_total_bytes=60 * MIB)
    worker.hold(40)
    worker.report(put_total_bytes=124 * MIB)
    assert worker.process.wait(60) == -signal.SIGKILL
    until(lambda: "Its memory limit was 24MiB" in managed_agent.all_logs())
    store.unlink()


# This child reports puts as a driver does, but writes to a file instead of the object store, since
# importing Ray is too slow in the guest.
CHILD = """
import os, sys
from pathlib import Path
from rayenv._worker.child_puts import PutReporter
reporter, size = PutReporter(Path(os.environ["RAYENV_PUT_REPORTS"])), 20 * 2**20
with open(sys.argv[1], "ab", buffering=0) as store:
    for _ in range(3):
        reporter.on_put(size, 0)
        for _ in range(20):
            store.write(bytes(2**20))
        reporter.on_put(-size, size)
reporter.on_put(5 * size, 0)
"""


def test_the_memory_limit_grows_by_what_a_workers_child_puts(managed_agent, folder):
    worker = Shell(managed_agent, {"cgroup": {"memory": "32Mi"}})
    reports = Path(worker.launch.env["RAYENV_PUT_REPORTS"].decode())
    store = Path("/dev/shm", worker.id)
    (folder / "child.py").write_text(CHILD)
    child = f"RAYENV_PUT_REPORTS={reports} {sys.executable} {folder}/child.py {store}"
    assert worker.run(f"{child}; echo $?") == "0"
    # The room for the put that the child never finished is taken back.
    assert worker.facts()["cgroup.limits"] == "memory 32MiB; plus 61MiB for the object store"
    assert worker.outgrow(64) == -signal.SIGKILL
    until(lambda: not reports.exists())
    store.unlink()


def test_the_nodes_default_and_ceiling_limit_every_worker(manager, start_agent):
    options = {
        "default": {"cgroup": {"cpu": 0.5, "memory": "32Mi"}},
        "ceiling": {"cpu": 1, "memory": "64Mi", "pids": 100},
    }
    agent = start_agent(**with_manager(manager, **options))
    bare = agent.launch("bare", None, "exec dd if=/dev/zero of=/dev/null bs=48M count=1")
    assert bare.wait() == -signal.SIGKILL
    until(lambda: "limit was 32MiB, from the node's default" in agent.all_logs())

    for env, expected in [
        ({"env_vars": {"A": "1"}}, (0.5, 32)),
        ({"cgroup": {"memory": "48Mi"}}, (0.5, 48)),
        (SOFT, (1, 64)),
        (STRICT, (1, 64)),
    ]:
        worker = Shell(agent, env)
        worker.report({"CPU": 2, "memory": 1024 * MIB})
        assert (worker.quota(), worker.cap(), worker.read("pids", "pids.max")) == (*expected, "100")
    with pytest.raises(SetupFailed, match="cgroup.memory asks for 65MiB.*ceiling is 64MiB"):
        agent.create({"cgroup": {"memory": "65Mi"}})


def test_a_default_can_switch_resource_control_on(start_agent):
    agent = start_agent(config=config(default=STRICT))
    for env, expected in (({}, 0.5), ({"resource_control": {"cpu_strict_usage": False}}, None)):
        worker = Shell(agent, env)
        worker.report({"CPU": 0.5})
        assert worker.quota() == expected


def test_a_worker_that_reports_no_grant_cannot_ask_for_resource_control(agent):
    worker = agent.launch("w", agent.create(STRICT), "echo ran")
    assert worker.communicate()[0] == ""
    assert "resource_control needs a Python worker" in agent.all_logs()


def test_a_worker_with_whole_cpus_gets_cores_of_its_own(manager, start_agent):
    agent = start_agent({"RAY_CGROUP_USE_CPUSET": "true"}, **with_manager(manager))
    bare, fraction, whole, late = (Shell(agent, env) for env in ({}, SOFT, SOFT, SOFT))

    def cores(worker):
        agent.workers()
        return os.sched_getaffinity(worker.pid)

    fraction.report({"CPU": 0.5})
    whole.report({"CPU": 1})
    assert os.sched_getaffinity(whole.pid) == {1}
    until(lambda: cores(bare) == cores(fraction) == {0})
    late.report({"CPU": 2})
    assert "shares its cores: fewer than 2 of the node's 2 are free" in agent.all_logs()
    whole.report(idle=True)
    until(lambda: cores(bare) == {0, 1})
    fraction.report({"CPU": 1})
    assert os.sched_getaffinity(fraction.pid) == {1}
    fraction.kill()
    until(lambda: cores(bare) == {0, 1})
