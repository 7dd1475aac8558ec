"""What the kernel does with each key of the `cgroup` field, under both managers."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from support.agent import SetupFailed
from support.cluster import run
from support.common import is_alive, until
from support.dashboard import fetch, metrics
from support.guest import (
    MIB,
    V2,
    Shell,
    cgroups_of_node,
    folder_of,
    in_guest,
    only_v1,
    only_v2,
    sh,
    units,
)

pytestmark = in_guest


@pytest.fixture(scope="module")
def disk():
    sh("modprobe -a loop bfq; truncate -s 64M /run/disk")
    device = sh("losetup --find --show /run/disk")
    yield device
    sh(f"losetup --detach {device}; rm /run/disk")


def test_a_cpu_quota_throttles_a_worker_and_status_shows_the_throttling(managed_agent):
    worker = Shell(managed_agent, {"cgroup": {"cpu": "250m", "memory": "64Mi"}})
    os.kill(worker.hold(20), signal.SIGKILL)
    started, before = time.monotonic(), worker.cpu_seconds()
    worker.spin()
    until(lambda: worker.cpu_seconds() - before > 0.4)
    assert (worker.cpu_seconds() - before) / (time.monotonic() - started) < 0.3
    status = run("rayenv", "status", "--node-id", managed_agent.node_id).stdout
    assert "cgroup.limits: cpu 0.25, memory 64MiB\n" in status
    assert re.search(r"cgroup.use: cpu 0.\d+ \([\d.]+ s in all\), memory \S+, pids \d", status)
    assert re.search(r"cgroup.throttled: cpu [\d.]+ s \([1-9]\d* of \d+ periods\)", status)
    assert re.search(r"cgroup.peak: memory 2\d(\.\d)?MiB, pids \d", status)
    assert "place" not in status

    def usage():
        page = json.loads(fetch(managed_agent.call("GetNode").dashboard_url, "/page.json")[1])
        return page["workers"][0]["usage"]

    until(lambda: any(cpus and 0.15 < cpus < 0.3 for _, cpus, _ in usage()["samples"]))
    assert (usage()["cpu_limit"], usage()["memory_limit"]) == (0.25, 64 * MIB)


def test_cpu_weights_split_the_single_core_of_a_cpuset(managed_agent):
    workers = [
        Shell(managed_agent, {"cgroup": {"cpuset": [1], "cpu_weight": w}}) for w in (50, 150)
    ]
    for worker in workers:
        assert worker.run("taskset -c 0 true 2>/dev/null || echo refused") == "refused"
        assert os.sched_getaffinity(worker.pid) == {1}
        worker.spin()
    before = [worker.cpu_seconds() for worker in workers]
    until(lambda: workers[1].cpu_seconds() - before[1] > 1)
    light, heavy = (w.cpu_seconds() - start for w, start in zip(workers, before, strict=True))
    assert light / (light + heavy) == pytest.approx(0.25, abs=0.05)


def test_only_the_worker_over_its_memory_limit_is_killed_and_the_kill_is_reported(managed_agent):
    env = {"cgroup": {"memory": "32Mi"}}
    neighbour = Shell(managed_agent, env)
    holder = neighbour.hold(16)
    for _ in range(3):
        greedy = Shell(managed_agent, env)
        assert greedy.outgrow(64) == -signal.SIGKILL
        greedy.kill()
        assert (
            f"worker {greedy.id} (pid {greedy.pid}) was killed for lack of memory (OOM). "
            "Its memory limit was 32MiB, from cgroup.memory"
        ) in managed_agent.all_logs()
    assert is_alive(neighbour.pid) and is_alive(holder)
    os.kill(holder, signal.SIGKILL)
    neighbour.kill()
    assert managed_agent.all_logs().count("OOM") == 3
    url = managed_agent.call("GetNode").dashboard_url
    assert metrics(url)["rayenv_oom_kills_total"] == 3
    latest = json.loads(fetch(url, "/page.json")[1])["incidents"][0]
    assert (latest["kind"], latest["worker"]) == ("oom", greedy.id)
    until(lambda: units() == [])


def test_a_worker_with_a_memory_limit_cannot_swap_without_memory_swap(managed_agent):
    sh("modprobe brd rd_nr=1 rd_size=131072; mkswap -q /dev/ram0; swapon /dev/ram0")
    try:
        allowed = Shell(managed_agent, {"cgroup": {"memory": "16Mi", "memory_swap": "64Mi"}})
        assert allowed.outgrow(24) == 0
        closed = Shell(managed_agent, {"cgroup": {"memory": "16Mi"}})
        assert closed.outgrow(24) == -signal.SIGKILL
    finally:
        sh("swapoff /dev/ram0")


@only_v2
def test_memory_high_reclaims_and_memory_low_protects(managed_agent):
    worker = Shell(managed_agent, {"cgroup": {"memory_high": "8Mi", "memory_low": "4Mi"}})
    worker.send("dd if=/dev/zero of=/dev/null bs=16M count=1 &")
    until(lambda: "memory" in worker.facts()["cgroup.throttled"])
    assert worker.read("memory", "memory.low") == str(4 * MIB)
    # The workers' slice has no ancestor that would have to share its protection.
    nested = worker.facts()["cgroup.manager"] == "cgroupfs"
    assert nested or (folder_of(worker.pid).parent / "memory.low").read_text() == f"{4 * MIB}\n"
    assert ("memory_low has no effect" in managed_agent.all_logs()) == nested


@only_v1
@pytest.mark.parametrize("key", ["memory_high", "memory_swap"])
def test_a_limit_that_cgroup_v1_cannot_enforce_is_a_setup_error(agent, key):
    with pytest.raises(SetupFailed, match=f"the {key} limit would not be enforced: cgroup v1"):
        agent.create({"cgroup": {key: "1Gi"}})


def test_the_pids_limit_stops_forks_and_is_reported(managed_agent):
    worker = Shell(managed_agent, {"cgroup": {"pids": 4}})
    assert "fork" in worker.run("(for n in 1 2 3 4; do sleep 600 >/dev/null 2>&1 & done)").lower()
    assert "pids 1 times" in worker.facts()["cgroup.throttled"]
    assert "could not start a thread or a process. Its pids limit is 4" in managed_agent.all_logs()


def test_disk_bandwidth_is_capped(managed_agent, disk):
    worker = Shell(managed_agent, {"cgroup": {"io_read": {disk: "1Mi"}, "io_write": {disk: "1Mi"}}})
    for ends in (f"if={disk} iflag=direct of=/dev/null", f"if=/dev/zero of={disk} oflag=direct"):
        started = time.monotonic()
        assert worker.run(f"dd {ends} bs=256k count=6 status=none") == ""
        assert time.monotonic() - started > 1.1


def test_io_weight_is_a_warning_until_a_disk_has_weights(managed_agent, disk):
    managed_agent.create({"cgroup": {"io_weight": 10}})
    assert managed_agent.all_logs().count("io_weight has no effect") == 1
    scheduler = Path("/sys/block", Path(disk).name, "queue/scheduler")
    scheduler.write_text("bfq")
    try:
        worker = Shell(managed_agent, {"cgroup": {"io_weight": 50}})
        assert worker.read("blkio", "io.bfq.weight", "blkio.bfq.weight").split()[-1] == "50"
        assert managed_agent.all_logs().count("io_weight has no effect") == 1
    finally:
        scheduler.write_text("none")


def test_a_worker_can_open_only_listed_and_standard_devices(managed_agent, disk):
    worker = Shell(managed_agent, {"cgroup": {"devices": [f"{disk}:r", "/dev/loop-control"]}})
    for opening in (f"<{disk}", "<>/dev/loop-control", "<>/dev/null", "</dev/urandom"):
        assert worker.run(f"true {opening}") == ""
    for opening in (f">{disk}", "</dev/kmsg"):
        assert "not permitted" in worker.run(f"true {opening}")


def test_all_descendants_die_with_the_worker_and_its_cgroup_is_removed(managed_agent):
    script = (
        f"grep {'^0:' if V2 else ':memory:'} /proc/self/cgroup; setsid sleep 600 & echo $!;"
        "(setsid sh -c 'trap \"\" TERM; echo $$; while :; do sleep 600 & sleep 0.01; done' &);"
        "read line"
    )
    worker = managed_agent.launch("w", managed_agent.create({"cgroup": {"cpu": 1}}), script)
    first, *descendants = (worker.stdout.readline().strip() for _ in range(3))
    assert first.endswith(":" + managed_agent.workers()["w"].facts["cgroup"])
    assert cgroups_of_node(managed_agent)
    worker.kill()
    until(lambda: not managed_agent.workers())
    assert not any(is_alive(int(pid)) for pid in descendants)
    until(lambda: not cgroups_of_node(managed_agent) and not units())
