"""python traits.py SEEN.json PROJECT: records how workers look and end, on the running node."""

import atexit
import gc
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import psutil
import ray

PATIENCE_S = 30
PER_RUN = ("RAYENV", "RAY_RAYLET_PID", "_", "SHLVL", "PWD", "OLDPWD")


def soon(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(condition())


def traits():
    me, raylet = psutil.Process(), int(os.environ["RAY_RAYLET_PID"])
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    identity = f"{ray.get_runtime_context().get_worker_id()}|\\b{me.pid}\\b"
    groups = {me.pid: "own", os.getpgid(raylet): "the raylet's"}

    def relative(path):
        return path.replace(os.getcwd(), ".")

    return {
        "variables": {k: relative(v) for k, v in os.environ.items() if k not in PER_RUN},
        "variables in /proc": {k: relative(v) for k, v in me.environ().items() if k not in PER_RUN},
        "folder": sorted(os.listdir()),
        "sys.path": [*map(relative, sys.path)],
        "main": [sys.argv[0], sys.modules["__main__"].__file__],
        "signals": [status[name].strip() for name in ("SigBlk", "SigIgn", "SigCgt")],
        "handlers": [str(signal.getsignal(n)).split(" at ")[0] for n in range(1, 32)],
        "process group": [groups.get(os.getpgid(0)), os.getsid(0) == os.getsid(raylet)],
        "title": [me.name(), me.cmdline()[0].strip()],
        "oom_score_adj": Path("/proc/self/oom_score_adj").read_text(),
        "limits": [resource.getrlimit(resource.RLIMIT_NOFILE), status["Umask"], me.nice()],
        "collector": [gc.isenabled(), gc.get_threshold()],
        "log files": [
            re.sub(identity, "<own>", Path(f"/proc/self/fd/{fd}").resolve().name) for fd in range(3)
        ],
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
    }


def draws():
    import multiprocessing

    import numpy

    return [
        random.random(),
        numpy.random.rand(),
        uuid.uuid4().hex,
        ray.UniqueID.from_random().hex(),
        ray.put(1).hex(),
        ray.get_runtime_context().get_worker_id(),
        multiprocessing.current_process().authkey.hex(),
    ]


@ray.remote(num_cpus=0)
class Actor:
    def call(self, function):
        return function()


def ask(actor, function):
    return ray.get(actor.call.remote(function), timeout=PATIENCE_S * 2)


def ending(env, folder, end):
    """The error that callers get, whether atexit ran, and whether the process and its child go."""
    actor = Actor.options(runtime_env=env).remote()
    mark = folder / uuid.uuid4().hex

    def prepare():
        atexit.register(mark.touch)
        return os.getpid(), subprocess.Popen(["sleep", "100"]).pid

    pid, child = ask(actor, prepare)
    try:
        end(actor, pid)
        soon(lambda: not psutil.pid_exists(pid))
        ask(actor, int)
    except ray.exceptions.RayError as error:
        is_gone = soon(lambda: not psutil.pid_exists(pid))
        time.sleep(0.5)
        has_child = psutil.pid_exists(child) and psutil.Process(child).status() != "zombie"
        if has_child:
            os.kill(child, signal.SIGKILL)
        return [isinstance(error, ray.exceptions.RayActorError), mark.exists(), is_gone, has_child]


def is_in_dashboard(pid):
    node = ray.get_runtime_context().get_node_id()
    token = (Path.home() / ".ray/auth_token").read_text().strip()
    request = urllib.request.Request(
        f"http://127.0.0.1:8265/nodes/{node}", headers={"Authorization": f"Bearer {token}"}
    )
    workers = (
        json.load(urllib.request.urlopen(request))["data"].get("detail", {}).get("workers", [])
    )
    return any(each["pid"] == pid and each["cmdline"][0].startswith("ray::") for each in workers)


def main(output, project):
    ray.init("auto")
    env = {"working_dir": f"file://{project}", "env_vars": {"TRIAL": "0", "ONLY_FIRST": "x"}}
    options = {
        "first": {"runtime_env": env},
        "another trial": {"runtime_env": {**env, "env_vars": {"TRIAL": "1", "ONLY_SECOND": "y"}}},
        "a GPU and two CPUs": {"runtime_env": env, "num_gpus": 1, "num_cpus": 2},
        "another GPU": {"runtime_env": env, "num_gpus": 1},
        "own thread count": {"runtime_env": {**env, "env_vars": {"OMP_NUM_THREADS": "3"}}},
        "no env": {},
    }
    actors, seen = {}, {"traits": {}}
    for name, settings in options.items():
        actors[name] = Actor.options(**settings).remote()
        seen["traits"][name] = ask(actors[name], traits)
    seen["pids"] = [ask(actor, os.getpid) for actor in actors.values()]
    seen["parents"] = [psutil.Process(pid).parent().name() for pid in seen["pids"]]
    seen["draws"] = [ask(actor, draws) for actor in actors.values()]
    log = ask(actors["first"], lambda: print("said") or os.readlink("/proc/self/fd/1"))
    seen["printed"] = Path(log).read_text().splitlines()[-1]
    ways = {
        "exit_actor": lambda actor, _: ask(actor, ray.actor.exit_actor),
        "os._exit": lambda actor, _: ask(actor, lambda: os._exit(3)),
        "ray.kill": lambda actor, _: ray.kill(actor),
        "SIGTERM": lambda _, pid: os.kill(pid, signal.SIGTERM),
        "SIGKILL": lambda _, pid: os.kill(pid, signal.SIGKILL),
    }
    seen["endings"] = {name: ending(env, output.parent, end) for name, end in ways.items()}
    seen["neighbours live"] = [ask(actor, os.getpid) for actor in actors.values()] == seen["pids"]
    seen["in the dashboard"] = soon(lambda: all(map(is_in_dashboard, seen["pids"])))
    left = Actor.options(runtime_env=env, name="left", lifetime="detached").remote()
    seen["left"] = ask(left, os.getpid)
    output.write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
