"""The node's settings for warm start, and the bounds on templates."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import ray

import rayenv
from support.cluster import SMALL, logs_of, report
from support.common import is_alive, until, write_files
from support.warm import name_of, named, start


@pytest.fixture
def node(folder, monkeypatch):
    @contextlib.contextmanager
    def running(variables=None, **settings):
        (folder / "node.yaml").write_text(json.dumps({"warm_start": settings}))
        monkeypatch.setenv("RAYENV_CONFIG", str(folder / "node.yaml"))
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        rayenv.enable()
        try:
            yield logs_of(ray.init(address="local", **SMALL)) / "runtime_env_agent.log"
        finally:
            left = named("rayenv-template") | named("rayenv-spare") | named("rayenv-launch")
            ray.shutdown()
        until(lambda: not any(map(is_alive, left)))

    return running


def own(name, *preload):
    return {"env_vars": {"PYTHONPATH": str(name)}, "warm_start": {"preload": [*preload]}}


def test_a_node_can_switch_warm_start_off(node):
    with node({"RAYENV_WARM_START": "0"}):
        assert start({"warm_start": True}).template is None
        assert not named("rayenv-template")


def test_the_least_recently_used_template_ends_and_still_reaps_its_workers(node):
    with node(max_templates=2):
        a, b, _, c = (start(own(name)) for name in ("/a", "/b", "/a", "/c"))
        until(lambda: named("rayenv-template") == {a.template, c.template})
        assert name_of(b.template) == "rayenv-launch" and b.ask(os.getppid) == b.template
        ray.kill(b.actor)
        until(lambda: not psutil.pid_exists(b.pid) and not psutil.pid_exists(b.template))


def test_an_idle_template_expires_and_workers_may_share_the_raylets_group(node):
    os.setpgid(0, 0)  # scripts/isolated leaves this process in a group that it cannot see.
    with node({"RAY_process_group_cleanup_enabled": "0"}, idle_seconds=2):
        worker = start(own("/a"))
        assert worker.template and os.getpgid(worker.pid) == os.getpgid(*named("raylet"))
        until(lambda: not named("rayenv-template") and not named("rayenv-spare"))
        assert worker.ask(os.getpid) == worker.pid
        assert start(own("/a")).template not in (None, worker.template)


def test_templates_stay_within_max_memory(node, folder):
    sizes = {"one": 200, "two": 200, "huge": 500}
    write_files(folder, {f"{name}.py": f"held = b'x' * ({mb} << 20)" for name, mb in sizes.items()})
    with node(max_memory="450Mi") as log:
        one, two = start(own(folder, "one")), start(own(folder, "two"))
        assert one.template and two.template
        until(lambda: one.template not in named("rayenv-template"))
        assert start(own(folder, "huge")).template is None
        assert "more memory than the node's warm_start.max_memory, 450MiB" in log.read_text()


def test_a_worker_gets_a_plain_start_if_its_template_is_slow_or_stopped(node, folder):
    text = f"import os, time\nwhile not os.path.exists('{folder}/gate'): time.sleep(0.05)"
    write_files(folder, {"slow.py": text})
    with node({"RAY_worker_register_timeout_seconds": "12"}):
        assert start(own(folder, "slow")).template is None
        (folder / "gate").touch()
        worker = until(lambda: (each := start(own(folder, "slow"))).template and each)
        template = psutil.Process(worker.template)
        until(lambda: len(template.children()) == 2)
        for process in [template, *template.children()]:
            if process.pid != worker.pid:
                process.send_signal(signal.SIGSTOP)
        assert [start(own(folder, "slow")).template for _ in range(2)] == [None, None]


def test_a_worker_whose_host_dies_does_not_wait_for_another_template(node, folder):
    text = f"import time\nopen('{folder}/loads', 'a').write('x')\ntime.sleep(600)"
    write_files(folder, {"slow.py": text})
    with node(), ThreadPoolExecutor() as pool:
        worker = pool.submit(start, own(folder, "slow"))
        until(lambda: (folder / "loads").exists() and (folder / "loads").read_text())
        os.kill(report("status")["pid"], signal.SIGKILL)
        assert worker.result().template is None
        assert (folder / "loads").read_text() == "x"
