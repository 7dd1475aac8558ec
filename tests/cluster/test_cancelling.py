"""An install is cancelled when no job, task or actor needs it, and continues otherwise."""

import os
import re
import subprocess
import sys
import threading
import time

import psutil
import pytest
import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import rayenv
from support.cluster import SMALL, make_token, report
from support.common import TIMEOUT_S, is_alive, make_wheel, until
from support.dashboard import metrics
from support.warm import Actor

# Longer than the 5 s within which an unwanted install stops.
WATCHED_S = 6


@pytest.fixture(scope="module", autouse=True)
def address():
    rayenv.enable()
    yield ray.init(address="local", **SMALL).address_info["gcs_address"]
    ray.shutdown()


class Install:
    """A pip env whose index answers only after the event `gate` is set."""

    def __init__(self, web, folder, name):
        self.env = {"pip": ["--index-url " + web.publish(make_wheel(folder, name)), name]}
        self.path, self.web, self.gate = f"/simple/{name}/", web, threading.Event()
        page = web.files[self.path]
        web.files[self.path] = lambda: self.gate.wait() and page
        self.look = lambda: __import__(name).VERSION
        self.task = ray.remote(num_cpus=0, runtime_env=self.env)(self.look)

    def actor(self):
        return Actor.options(runtime_env=self.env).remote()

    def await_start(self):
        until(lambda: self.path in dict(self.web.requests))
        children = psutil.Process(report("status")["pid"]).children()
        pips = [child for child in children if "install" in child.cmdline()]
        self.pip = max(pips, key=psutil.Process.create_time)
        self.folder = self.pip.cmdline()[0].partition("/virtualenv/")[0]

    def check_stops(self):
        started = time.monotonic()
        until(lambda: not is_alive(self.pip.pid))
        print(f"it stopped after {time.monotonic() - started:.1f} s")
        until(lambda: not os.path.exists(self.folder))

    def check_goes_on(self):
        time.sleep(WATCHED_S)
        assert is_alive(self.pip.pid)
        self.gate.set()


@pytest.fixture
def installs(web, folder):
    made = [Install(web, folder, f"tool{number}") for number in range(4)]
    yield made
    for install in made:
        install.gate.set()


def get(reference):
    return ray.get(reference, timeout=TIMEOUT_S)


def envs_and_workers():
    status = report("status")
    return status["environments"] + [worker for worker in status["workers"] if worker["env_id"]]


def test_killing_an_actor_or_cancelling_a_task_stops_its_install_and_a_retry_works(
    installs, address
):
    killed, cancelled = installs[:2]
    actor = killed.actor()
    killed.await_start()
    ray.kill(actor)
    killed.check_stops()
    task = cancelled.task.remote()
    cancelled.await_start()
    ray.cancel(task)
    cancelled.check_stops()

    until(lambda: not get_cluster_status(address).resource_demands.ray_task_actor_demand)
    assert envs_and_workers() == []
    for install in (killed, cancelled):
        install.gate.set()
        assert get(install.task.remote()) == "1.0"


def test_only_unwanted_installs_stop_on_a_busy_node(installs):
    shared, inherited, killed, cancelled = installs
    twins = [shared.actor(), shared.actor()]
    shared.await_start()
    # The second task gets no lease of its own, and takes over the first task's lease.
    first = inherited.task.remote()
    inherited.await_start()
    second = inherited.task.remote()
    actor = killed.actor()
    killed.await_start()
    task = cancelled.task.remote()
    cancelled.await_start()

    for doomed in (twins[0], actor):
        ray.kill(doomed)
    for doomed in (first, task):
        ray.cancel(doomed)
    killed.check_stops()
    cancelled.check_stops()
    shared.check_goes_on()
    assert is_alive(inherited.pip.pid)
    inherited.gate.set()
    assert get([twins[1].call.remote(shared.look), second]) == ["1.0", "1.0"]


def test_a_task_unknown_to_gcs_keeps_its_install_and_the_driver_sees_the_progress(
    installs, driver_output
):
    install = installs[0]
    # The raylet also leaves a lease that is pinned to a node out of the load that it reports.
    pinned = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    silent = install.task.options(enable_task_events=False, scheduling_strategy=pinned).remote()
    install.await_start()
    ray.kill(install.actor())
    install.check_goes_on()
    assert get(silent) == "1.0"
    told = driver_output("is ready after")
    assert re.search(
        r"after \d+ s, env (\w{12}) on \S+ is in the plugin pip: .*rayenv logs \1", told
    )
    counts = metrics(report("status")["dashboard_url"], Authorization=f"Bearer {make_token()}")
    assert counts["rayenv_worker_starts_total warm"] > 0
    assert counts["rayenv_worker_start_seconds_sum warm"] > 0


@pytest.mark.parametrize("owner", ["the driver", "an actor"])
def test_a_task_with_events_off_keeps_its_install_when_other_tasks_and_actors_are_cancelled(
    installs, owner
):
    # The cancelled tasks, and also the killed actors, outnumber the raylet's open requests.
    beside_tasks, beside_actors = installs[:2] if owner == "the driver" else installs[2:]
    submitter = Actor.remote()
    wanted = []
    for install in (beside_tasks, beside_actors):
        silent = install.task.options(enable_task_events=False)
        if owner == "the driver":
            wanted.append(silent.remote())
        else:
            wanted += get(submitter.call.remote(lambda task=silent: [task.remote()]))
        install.await_start()
    tasks = [beside_tasks.task.remote() for _ in range(4)]
    actors = [beside_actors.actor() for _ in range(12)]
    time.sleep(2)
    for task in tasks:
        ray.cancel(task)
    for actor in actors:
        ray.kill(actor)
    beside_tasks.check_goes_on()
    assert is_alive(beside_actors.pip.pid)
    beside_actors.gate.set()
    assert get(wanted) == ["1.0", "1.0"]


def start_job(address, env, code=""):
    """Starts a driver that exits when its stdin is closed."""
    script = f"import ray, sys; ray.init({address!r}, runtime_env={env!r}, namespace='n')\n{code}"
    command = [sys.executable, "-c", script + "\nsys.stdin.read()"]
    return subprocess.Popen(command, stdin=subprocess.PIPE)


def test_a_jobs_own_install_lasts_as_long_as_the_job_or_its_detached_actor(installs, address):
    eager, detached, late = installs[:3]
    code = f"""
class Kept:
    def look(self): import tool1; return tool1.VERSION
ray.remote(Kept).options(name="kept", lifetime="detached", runtime_env={detached.env!r}).remote()"""
    with start_job(address, eager.env):
        eager.await_start()
        with start_job(address, {}, code):
            detached.await_start()
        detached.check_goes_on()
        assert is_alive(eager.pip.pid)
    eager.check_stops()
    kept = ray.get_actor("kept", "n")
    assert get(kept.look.remote()) == "1.0"
    ray.kill(kept)

    # The raylet's delete comes before the reply to its create.
    with start_job(address, late.env):
        late.await_start()
    late.gate.set()
    until(lambda: not [env for env in report("status")["environments"] if is_new(env)])


def is_new(env):
    """Returns whether no worker uses the env. Idle workers of other tests may keep their envs."""
    return env["id"] not in {worker["env_id"] for worker in report("status")["workers"]}
