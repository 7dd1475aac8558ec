"""resource_control and a container under real Ray, systemd and podman."""

import os
import re
import sys
from pathlib import Path

import pytest
import ray
from ray.exceptions import ActorDiedError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import rayenv
from support.cluster import SMALL, report
from support.common import make_wheel, make_zip, until
from support.guest import MIB, STRICT, in_guest
from support.images import configure, containers, import_image

pytestmark = in_guest


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    os.environ.update(configure(Path("/run/containers.conf")))
    rayenv.enable()
    settings = {**SMALL, "object_store_memory": 300 * MIB}
    ray.init(address="local", _system_config={"enable_worker_prestart": False}, **settings)
    yield
    ray.shutdown()


def limits():
    """Returns this process's CPU quota in CPUs and its memory limit in MiB."""
    folder = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().strip()[3:])
    quota, cap = ((folder / file).read_text().split()[0] for file in ("cpu.max", "memory.max"))
    return int(quota) / 100000, int(cap) / MIB


@ray.remote(runtime_env=STRICT, memory=128 * MIB)
class Actor:
    def __init__(self):
        self.limits_in_init = limits()
        self.kept = []

    def describe(self):
        return self.limits_in_init, ray.get_runtime_context().get_worker_id(), len(self.kept)

    def put(self, count):
        self.kept += [ray.put(b"x" * (20 * MIB)) for _ in range(count)]

    def grow(self, mebibytes):
        self.kept.append(b"x" * (mebibytes * MIB))


def test_the_memory_limit_counts_an_actors_heap_but_not_its_puts(capfd):
    group = ray.util.placement_group([{"CPU": 1, "memory": 256 * MIB}])
    inside = PlacementGroupSchedulingStrategy(group)
    greedy = Actor.options(num_cpus=0.75, scheduling_strategy=inside).remote()
    neighbour = Actor.options(num_cpus=0.5).remote()
    in_init, greedy_id, _ = ray.get(greedy.describe.remote())
    assert in_init == (0.75, 128)

    ray.get(neighbour.put.remote(10))
    facts = {worker["id"]: worker["facts"] for worker in report("status")["workers"]}
    _, neighbour_id, _ = ray.get(neighbour.describe.remote())
    assert re.search(r"128MiB; plus 20\dMiB for the object", facts[neighbour_id]["cgroup.limits"])
    assert facts[greedy_id]["cgroup.limits"] == "cpu 0.75, cpu_weight 75, memory 128MiB"

    with pytest.raises(ActorDiedError):
        ray.get(greedy.grow.remote(128))
    notice = rf"worker {greedy_id} \(pid \d+\) was killed for lack of memory.*limit was 128MiB"
    seen = []
    until(lambda: seen.extend(capfd.readouterr()) or re.search(notice, "".join(seen)))
    assert ray.get(neighbour.describe.remote()) == ((0.5, 128), neighbour_id, 10)
    ray.kill(neighbour)
    ray.util.remove_placement_group(group)


def test_limits_follow_a_reused_workers_grants_and_a_grown_worker_is_replaced():
    @ray.remote(runtime_env=STRICT, max_retries=0)
    def task(leak):
        os.leaked = b"x" * (leak * MIB)
        return os.getpid(), limits()

    def run(cpus, mebibytes, leak=0):
        result = task.options(num_cpus=cpus, memory=mebibytes * MIB).remote(leak)
        pid, seen = ray.get(result, timeout=30)
        assert seen == (cpus, mebibytes)
        return pid

    # Each task asks for so much CPU that it must wait for the previous task's worker.
    first = run(1.5, 200)
    assert run(2, 400, leak=200) == first
    assert run(1.25, 150) != first


def test_an_actor_in_a_container_gets_pip_a_working_dir_and_a_memory_limit(folder):
    @ray.remote(num_cpus=0)
    class Contained:
        def look(self):
            import app
            import packaged

            texts = [Path("/etc/image").read_text(), app.TEXT, packaged.VERSION, os.environ["ODD"]]
            return texts, ray.get_runtime_context().get_worker_id()

        def grow(self):
            return len(b"x" * (300 * MIB))

    import_image("localhost/base")
    wheel = make_wheel(folder, "packaged", "4.2")
    files = {"app.py": "TEXT = 'from the project'", wheel.name: wheel.read_bytes()}
    env = {
        "image": "localhost/base",
        "working_dir": make_zip(folder / "app.zip", files),
        "pip": ["--no-index", f"${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{wheel.name}"],
        "env_vars": {"ODD": "it's $HOME\n"},
        "cgroup": {"memory": "256Mi"},
    }
    actor = Contained.options(runtime_env=env).remote()
    texts, worker_id = ray.get(actor.look.remote(), timeout=120)
    assert texts == ["localhost/base", "from the project", "4.2", "it's $HOME\n"]
    (name,) = containers()
    assert name.endswith(worker_id)
    with pytest.raises(ActorDiedError):
        ray.get(actor.grow.remote())
    until(lambda: worker_id not in [worker["id"] for worker in report("status")["workers"]])
    assert containers() == []
