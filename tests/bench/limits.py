"""What limits do and cost. `scripts/bench limits` runs both parts of this in the guest."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from support.agent import Agent
from support.cluster import SMALL
from support.common import until
from support.guest import MIB, ROOT, SOFT, STRICT, sh, units, with_manager

BUSY_SECONDS = 4


class Tenant:
    def __init__(self):
        self.kept = []

    def share_of_a_core(self, start):
        os.sched_setaffinity(0, {1})
        while time.time() < start:
            pass
        began, used = time.monotonic(), time.thread_time()
        while time.time() < start + BUSY_SECONDS:
            pass
        return (time.thread_time() - used) / (time.monotonic() - began)

    def grow(self, mebibytes):
        self.kept.append(b"x" * (mebibytes * MIB))
        return sum(map(len, self.kept)) // MIB

    def put_seconds(self, count):
        import ray

        value = b"x" * (10 * MIB)
        return [seconds_of(lambda: self.kept.append(ray.put(value))) for _ in range(count)]


def seconds_of(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def one_cluster():
    import ray

    settings = {**SMALL, "num_cpus": 5, "object_store_memory": 300 * MIB}
    prestart = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
    ray.init(address="local", logging_level="error", _system_config=prestart, **settings)

    def tenant(env, cpus):
        actor = (
            ray.remote(Tenant).options(runtime_env=env, num_cpus=cpus, memory=150 * MIB).remote()
        )
        ray.get(actor.grow.remote(0))
        return actor

    def shares(*actors):
        start = time.time() + 0.5
        return ray.get([actor.share_of_a_core.remote(start) for actor in actors])

    def fate(actor, mebibytes):
        try:
            return f"lives, holding {ray.get(actor.grow.remote(mebibytes))} MiB"
        except ray.exceptions.ActorDiedError:
            return "dies"

    def ratio(*amounts):
        return " : ".join(f"{100 * amount / sum(amounts):.1f}" for amount in amounts)

    controlled, plain = tenant(SOFT, 2), [tenant({}, 1) for _ in range(3)]
    controlled_share, *plain_shares = shares(controlled, *plain)
    start = time.time() + 0.5
    beside_driver = controlled.share_of_a_core.remote(start)
    driver_share = Tenant().share_of_a_core(start)
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    rows = {
        "CPU soft: `num_cpus=2` and three actors of 1 CPU with no env, all busy on one core": ratio(
            controlled_share, sum(plain_shares)
        ),
        "CPU soft: the same actor and the driver, on a node of 5 CPUs": ratio(
            ray.get(beside_driver), driver_share
        ),
    }
    for actor in (controlled, *plain):
        ray.kill(actor)

    one, three = tenant(SOFT, 1), tenant(SOFT, 3)
    quarter, neighbour = tenant(STRICT, 0.25), tenant(STRICT, 0.75)
    split = shares(one, three)
    fate(neighbour, 40)
    rows |= {
        "CPU soft: `num_cpus` 1 and 3, both busy on one core": ratio(*split),
        "CPU soft: the first alone, in cores": f"{shares(one)[0]:.3f}",
        "CPU strict: `num_cpus=0.25`, in cores": f"{shares(quarter)[0]:.3f}",
        "Memory soft: asks for 150 MiB and takes 300": fate(one, 300),
        "Memory strict: asks for 150 MiB and takes 300": fate(quarter, 300),
        "Memory strict: its neighbour, which held 40 MiB": fate(neighbour, 0),
    }
    for actor in (one, three, quarter, neighbour):
        ray.kill(actor)

    # The actor and the task get two CPUs each, so that no quota slows them.
    costs = {"put": statistics.median(ray.get(tenant(STRICT, 2).put_seconds.remote(20)))}
    task = ray.remote(runtime_env=STRICT, num_cpus=2, memory=150 * MIB)(lambda: None)
    times = [seconds_of(lambda: ray.get(task.remote())) for _ in range(101)]
    costs["task"] = statistics.median(times[1:])
    ray.shutdown()
    return {"rows": rows, "costs": costs}


def under_ray():
    def measure(switch):
        command = [sys.executable, __file__, "one-cluster"]
        output = subprocess.check_output(command, env={**os.environ, "RAYENV": switch}, text=True)
        return json.loads(next(line for line in output.splitlines() if line.startswith("{")))

    stock, ours = measure("0"), measure("1")
    print(f"Ray {version('ray')}\n\n| Actors | Stock | rayenv |\n|---|---|---|")
    for label, figure in stock["rows"].items():
        print(f"| {label} | {figure} | {ours['rows'][label]} |")
    print("\n| Under `memory_strict_usage` | rayenv ÷ stock |\n|---|---|")
    for name, label in (("put", "`ray.put` of 10 MiB onto new pages"), ("task", "An empty task")):
        print(f"| {label} | {ours['costs'][name] / stock['costs'][name]:.2f} |")


def lifetimes(manager, count):
    """Starts `count` workers that have a cgroup, and returns three values.

    The values are the median milliseconds of a start without a cgroup, the median with a cgroup,
    and the numbers of cgroups, units and descriptors that the workers left behind.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        agent = Agent(Path(folder) / "node", {}, **with_manager(manager))
        stack.callback(agent.stop)
        plain = agent.create({"env_vars": {"A": "1"}})
        limited = agent.create({"env_vars": {"A": "1"}, "cgroup": {"cpu": 2, "memory": "64Mi"}})

        def live(worker_id, context):
            started = time.perf_counter()
            worker = agent.launch(worker_id, context, "echo ran")
            assert worker.stdout.readline() == "ran\n"
            taken = time.perf_counter() - started
            worker.communicate()
            return taken * 1000

        def settled_counts():
            until(lambda: not agent.workers())
            time.sleep(1)
            cgroups = int(sh(f"find {ROOT} -type d -name '*rayenv*' | wc -l"))
            return cgroups, len(units()), len(os.listdir(f"/proc/{agent.host_pid}/fd"))

        before = settled_counts()
        times = {plain: [], limited: []}
        for number in range(count):
            # The first 100 starts are timed on a quiet node, each after a start with no cgroup.
            for context in (plain, limited) if number < 100 else (limited,):
                taken = live(f"w{number}-{int(context is plain)}", context)
                if number < 100:
                    times[context].append(taken)
                    until(lambda: not agent.workers())
                    time.sleep(0.1)
        left = [after - was for after, was in zip(settled_counts(), before, strict=True)]
    return statistics.median(times[plain]), statistics.median(times[limited]), left


def without_ray(count):
    print("| Manager | Start with no cgroup (ms) | Added by one (ms) |", end="")
    print(f" Cgroups, units, descriptors left by {count:,} workers |\n|---|---|---|---|")
    for manager in ("systemd", "cgroupfs"):
        plain, limited, left = lifetimes(manager, count)
        print(f"| {manager} | {plain:.0f} | {limited - plain:.0f} | {', '.join(map(str, left))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench limits", description=__doc__)
    parser.add_argument("part", choices=["ray", "workers", "one-cluster"])
    part = parser.parse_args().part
    if not os.environ.get("RAYENV_GUEST"):
        sys.exit("this makes cgroups: run it through `scripts/bench limits`")
    if part == "one-cluster":
        print(json.dumps(one_cluster()))
    elif part == "ray":
        under_ray()
    else:
        without_ray(1000)
