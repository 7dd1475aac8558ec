"""Kills the host at random times in a mixed workload under real Ray, and freezes the host.

The variable KILLS sets the number of kills, and SEED seeds their times and the workload.
"""

import importlib
import os
import random
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest
import ray

import rayenv
from support.cluster import SMALL, report
from support.common import from_folder, is_alive, make_wheel, make_zip, until
from support.probe import Journal
from support.warm import Actor, named, start, start_all

KILLS = int(os.environ.get("KILLS", "10"))
SEED = int(os.environ.get("SEED", "1"))
# Shorter than the 60 s that the raylet waits for a worker whose start was lost.
NO_HANG_S = 45
# A request fails once ten hosts have died during it, and an install may outlast every pause.
MAX_KILLS_PER_BATCH = 6


@pytest.fixture
def journal(folder, monkeypatch):
    journal = Journal(folder / "journal")
    for name, value in {**journal.variables(), "RAYENV_CACHE_DIR": f"{folder}/cache"}.items():
        monkeypatch.setenv(name, value)
    rayenv.enable()
    ray.init(address="local", **SMALL)
    yield journal
    ray.shutdown()


def make_case(folder, choose, number):
    """Returns an env, a function to run in the env, and the function's expected result."""
    kind, text = choose(["env_vars", "hooks", "working_dir", "pip", "plain"]), str(number)
    if kind == "working_dir":
        uri = make_zip(folder / f"{number}.zip", {"file": text, "other": ""})
        return {kind: uri}, lambda: Path("file").read_text(), text
    if kind == "pip":
        make_wheel(folder / "wheels" / text, "tool", f"{number}.0")
        env = {kind: from_folder(folder / "wheels" / text, f"tool=={number}.0")}
        return env, lambda: importlib.import_module("tool").VERSION, f"{number}.0"
    env = {"first": {"worker_env": {"N": text}}} if kind == "hooks" else {"env_vars": {"N": text}}
    return {**env, "warm_start": kind != "plain"}, lambda: os.environ["N"], text


def current_host(supervisor):
    return until(lambda: [each.pid for each in supervisor.children() if is_alive(each.pid)])[0]


def test_the_node_survives_host_kills_with_correct_results_and_no_leaks(journal, folder):
    keeper = start({"last": {}})
    keeper.ask(lambda: os.environ.update(STATE="kept"))
    supervisor = psutil.Process(report("status")["pid"]).parent()

    kills_in_batch = []

    def kill():
        pause = random.Random(SEED).uniform
        for _ in range(KILLS):
            time.sleep(pause(0, 1.5))
            until(lambda: len(kills_in_batch) < MAX_KILLS_PER_BATCH)
            kills_in_batch.append(None)
            os.kill(current_host(supervisor), signal.SIGKILL)

    killer = threading.Thread(target=kill)
    killer.start()
    choose, numbers = random.Random(SEED).choice, iter(range(1, 10**6))
    while killer.is_alive():
        cases = [make_case(folder, choose, next(numbers)) for _ in range(3)]
        actors = [Actor.options(runtime_env=env).remote() for env, _, _ in cases]
        calls = [actor.call.remote(case[1]) for actor, case in zip(actors, cases, strict=True)]
        assert ray.get(calls, timeout=NO_HANG_S) == [expected for _, _, expected in cases]
        kills_in_batch.clear()
        for actor in actors:
            ray.kill(actor)

    assert keeper.ask(lambda: os.environ["STATE"]) == "kept"
    assert [node["Alive"] for node in ray.nodes()] == [True]
    ray.kill(keeper.actor)

    def workers_of(hook):
        return {entry["worker"] for entry in journal.entries(hook=hook)}

    until(lambda: workers_of("create_for_worker") == workers_of("delete_for_worker"))
    until(lambda: not [env for env in report("status")["environments"] if env["state"] != "failed"])
    assert not [worker for worker in report("status")["workers"] if worker["env_id"]]
    assert len(named("rayenv-agent")) == 2
    assert not list(folder.glob("cache/workers/*/*/*.json"))
    ray.shutdown()
    until(lambda: not [each for each in psutil.process_iter(["name"]) if is_left(each)])


def test_tasks_run_after_the_host_has_frozen(journal):
    busy = start_all([None] * 4)  # These actors take the raylet's idle workers.
    host = report("status")["pid"]
    os.kill(host, signal.SIGSTOP)
    try:
        task = ray.remote(num_cpus=0)(lambda: os.environ.get("N"))
        tasks = [task.options(runtime_env=env).remote() for env in (None, {"env_vars": {"N": "1"}})]
        assert ray.get(tasks, timeout=NO_HANG_S) == [None, "1"]
    finally:
        if is_alive(host):
            os.kill(host, signal.SIGCONT)
    assert [each.ask(os.getpid) for each in busy] == [each.pid for each in busy]


def is_left(process):
    return process.info["name"].startswith(("rayenv-", "ray::")) and is_alive(process.pid)
