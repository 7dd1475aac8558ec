"""The node's settings for warm start, and the bounds on templates."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import psutil
import ray

from support.cluster import make_token, report, run
from support.common import until, write_files
from support.jobs import run_job
from support.warm import name_of, named, start


def own(name, *preload):
    return {"env_vars": {"PYTHONPATH": str(name)}, "warm_start": {"preload": [*preload]}}


def test_a_node_can_switch_warm_start_off(warm_node):
    with warm_node({"RAYENV_WARM_START": "0"}):
        assert start({"warm_start": True}).template is None
        assert not named("rayenv-template")


def test_the_least_recently_used_template_ends_and_still_reaps_its_workers(warm_node):
    with warm_node(max_templates=2):
        a, b, _, c = (start(own(name)) for name in ("/a", "/b", "/a", "/c"))
        until(lambda: named("rayenv-template") == {a.template, c.template})
        assert name_of(b.template) == "rayenv-launch" and b.ask(os.getppid) == b.template
        ray.kill(b.actor)
        until(lambda: not psutil.pid_exists(b.pid) and not psutil.pid_exists(b.template))


def test_an_idle_template_expires_and_workers_may_share_the_raylets_group(warm_node):
    os.setpgid(0, 0)  # scripts/isolated leaves this process in a group that it cannot see.
    with warm_node({"RAY_process_group_cleanup_enabled": "0"}, idle_seconds=2):
        worker = start(own("/a"))
        assert worker.template and os.getpgid(worker.pid) == os.getpgid(*named("raylet"))
        until(lambda: not named("rayenv-template") and not named("rayenv-spare"))
        assert worker.ask(os.getpid) == worker.pid
        assert start(own("/a")).template not in (None, worker.template)


def test_templates_stay_within_max_memory(warm_node, folder):
    sizes = {"one": 200, "two": 200, "huge": 500}
    write_files(folder, {f"{name}.py": f"held = b'x' * ({mb} << 20)" for name, mb in sizes.items()})
    with warm_node(max_memory="450Mi") as log:
        one, two = start(own(folder, "one")), start(own(folder, "two"))
        assert one.template and two.template
        until(lambda: one.template not in named("rayenv-template"))
        assert start(own(folder, "huge")).template is None
        assert "more memory than the node's warm_start.max_memory, 450MiB" in log.read_text()


def test_a_running_jobs_preloads_outlast_ended_jobs_and_the_idle_time(warm_node, folder):
    write_files(folder, {f"{name}.py": "held = b'x' * (100 << 20)" for name in "abc"})
    with warm_node(max_memory="450Mi", idle_seconds=4):
        first = start(own(folder, "a"))
        ray.kill(first.actor)
        ended = [run_job(own(folder, name)).template for name in "bc"]
        assert all(ended)
        until(lambda: named("rayenv-template") == {first.template})
        assert start(own(folder, "a")).template == first.template


def test_the_status_lists_templates_and_counts_their_spares(warm_node, folder):
    write_files(folder, {"mine.py": ""})
    with warm_node():
        pid = [start(own(folder, "mine")).template for _ in range(2)][-1]
        until(lambda: len(psutil.Process(pid).children()) >= 1 and named("rayenv-spare"))
        status = report("status")
        (listed,) = [each for each in status["templates"] if each["pid"] == pid]
        job = ray.get_runtime_context().get_job_id()
        assert [listed[key] for key in ("preloads", "forks", "job_ids")] == [["mine"], 2, [job]]
        assert listed["note"].startswith("it serves only its own job, since ")
        assert 0 < status["max_template_bytes"] <= psutil.virtual_memory().total / 4
        assert f"{pid} ready" in " ".join(run("rayenv", "status").stdout.split())

        request = Request(status["dashboard_url"] + "/page.json")
        request.add_header("Authorization", f"Bearer {make_token()}")
        shown = json.load(urlopen(request))["templates"]
        assert [(each["preloads"], each["forks"]) for each in shown if each["pid"] == pid] == [
            (["mine"], 2)
        ]

        def size():
            return sum(
                each["size_bytes"] for each in report("status")["templates"] if each["pid"] == pid
            )

        until(lambda: size() > psutil.Process(pid).memory_info().rss + 2**20)


def test_templates_give_memory_back_before_rays_monitor_kills(warm_node, folder, driver_output):
    """A task takes 256 MiB more than there is room for beside the template."""
    write_files(folder, {"large.py": "held = b'x' * (3 << 29)"})
    memory = psutil.virtual_memory()
    room = 7 * 2**29
    threshold = (memory.total - memory.available + room) / memory.total
    init = {"_system_config": {"memory_usage_threshold": threshold}}

    def grow():
        left = psutil.virtual_memory().available - (memory.available - room)
        held = []
        while len(held) << 24 < left + 2**28:
            held.append(b"x" * 2**24)
            time.sleep(0.04)
        time.sleep(1)
        return len(held)

    with warm_node(init=init, max_memory="2Gi"):
        worker = start(own(folder, "large"))
        assert worker.template
        ray.kill(worker.actor)
        assert start({"warm_start": False}).ask(grow) > 16
        driver_output(
            "start more slowly: the node is close to the threshold of Ray's memory monitor"
        )


def test_a_worker_waits_for_its_preload_for_longer_than_the_raylet_waits(warm_node, folder):
    text = f"import time\nopen('{folder}/loads', 'a').write('x')\ntime.sleep(7)"
    write_files(folder, {"slow.py": text})
    with warm_node({"RAY_worker_register_timeout_seconds": "6"}) as log:
        worker = start(own(folder, "slow"))
        assert worker.template and worker.ask(lambda: __import__("slow").__name__) == "slow"
        assert (folder / "loads").read_text() == "x" and "could not start" not in log.read_text()


def test_a_task_gets_a_plain_start_if_its_preload_hangs(warm_node, folder):
    write_files(folder, {"hung.py": "import time\ntime.sleep(600)"})
    with warm_node({"RAY_worker_register_timeout_seconds": "5"}):
        task = ray.remote(runtime_env=own(folder, "hung"), max_retries=0)(lambda: os.getppid())
        assert name_of(ray.get(task.remote(), timeout=60)) == "raylet"


def test_a_worker_gets_a_plain_start_if_its_template_is_stopped(warm_node, folder):
    write_files(folder, {"slow.py": ""})
    with warm_node({"RAY_worker_register_timeout_seconds": "9"}):
        worker = start(own(folder, "slow"))
        template = psutil.Process(worker.template)
        until(lambda: len(template.children()) == 2)
        for process in [template, *template.children()]:
            if process.pid != worker.pid:
                process.send_signal(signal.SIGSTOP)
        assert [start(own(folder, "slow")).template for _ in range(2)] == [None, None]


def test_a_worker_whose_host_dies_does_not_wait_for_another_template(warm_node, folder):
    text = f"import time\nopen('{folder}/loads', 'a').write('x')\ntime.sleep(600)"
    write_files(folder, {"slow.py": text})
    with warm_node(), ThreadPoolExecutor() as pool:
        worker = pool.submit(start, own(folder, "slow"))
        until(lambda: (folder / "loads").exists() and (folder / "loads").read_text())
        os.kill(report("status")["pid"], signal.SIGKILL)
        assert worker.result().template is None
        assert (folder / "loads").read_text() == "x"
