"""python traits.py SEEN.json PROJECT: records how workers look and end, on the running node."""

import atexit
import builtins
import fcntl
import gc
import json
import locale
import logging
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
import warnings
from pathlib import Path

import psutil
import ray

TIMEOUT_S = 30
PER_RUN = ("RAYENV", "RAY_RAYLET_PID", "_", "SHLVL", "PWD", "OLDPWD")
# rayenv.pth imports these modules in every Python, unless RAYENV is 0.
ATTACHING_MODULES = {"rayenv", "rayenv._switch"}
# The raylet leaks the descriptors of its own logs into the processes that it starts.
RAYLETS = ("raylet.", "event_", "debug_state")


def soon(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(condition())


def module_names():
    return sorted(sys.modules.keys() - ATTACHING_MODULES)


def without_addresses(value):
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def holders_of(pid):
    """Returns the names of module globals that equal `pid`, or have an attribute that does."""
    found = []
    for module_name, module in list(sys.modules.items()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            is_instance = type(value).__dictoffset__ and not isinstance(value, type | type(sys))
            inner = object.__getattribute__(value, "__dict__") if is_instance else {}
            if any(type(each) is int and each == pid for each in [value, *inner.values()]):
                found.append(f"{module_name}.{name}")
    return found


def at_start():
    """Returns what user code finds before Ray has unpickled any argument."""
    main = vars(sys.modules["__main__"])
    return {
        "modules at the start": module_names(),
        "import hooks": [
            re.sub(r"\W", " ", without_addresses(hook)) for hook in sys.meta_path + sys.path_hooks
        ],
        "main's globals": {name: type(value).__name__ for name, value in main.items()},
    }


def traits():
    # A forked worker registers Ray's serializers for these libraries as they are imported.
    for library in ("pydantic", "starlette", "pyarrow"):
        __import__(library)
    me, raylet = psutil.Process(), int(os.environ["RAY_RAYLET_PID"])
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    identity = f"{ray.get_runtime_context().get_worker_id()}|(?<![^_-]){me.pid}\\b"
    groups = {me.pid: "own", os.getpgid(raylet): "the raylet's"}

    def relative(path):
        return path.replace(os.getcwd(), ".")

    def open_files():
        paths = (re.sub(identity, "<own>", Path(each.path).name) for each in me.open_files())
        return sorted({path for path in paths if "<own>" in path or not path.startswith(RAYLETS)})

    def native_threads():
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        return sorted({re.sub(r"\d+", "", name.strip()) for name in names})

    return {
        "modules": module_names(),
        "serializers": sorted(
            f"{each.__module__}.{each.__qualname__}"
            for each in ray.cloudpickle.CloudPickler.dispatch
        ),
        "Python's threads": sorted((each.name, each.daemon) for each in threading.enumerate()),
        "main thread": [threading.main_thread().native_id == me.pid, threading.stack_size()],
        "native threads": native_threads(),
        "open files": open_files(),
        "connections to the agent": [
            each.raddr for each in me.net_connections("unix") if each.raddr.endswith("/launch")
        ],
        "standard streams": [
            [fcntl.fcntl(fd, fcntl.F_GETFL), os.get_inheritable(fd), type(stream).__name__]
            + [stream.encoding, stream.errors, stream.line_buffering, stream.isatty()]
            for fd, stream in enumerate([sys.stdin, sys.stdout, sys.stderr])
        ],
        "children": len(me.children()),
        "arguments": [
            [word.split("=")[0] for word in words] for words in (sys.argv, sys.orig_argv)
        ],
        "own id in the arguments": [
            ray.get_runtime_context().get_worker_id() in " ".join(words)
            for words in (sys.argv, sys.orig_argv)
        ],
        "interpreter": [sys.executable, sys.prefix, [*sys.flags], sys.getrecursionlimit()],
        "interpreter's hooks": without_addresses(
            [sys.excepthook, sys.gettrace(), sys.getprofile(), builtins.__import__, builtins.open]
        ),
        "builtins": sorted(vars(builtins)),
        "os.environ's type": [type(os.environ).__name__, type(os.environ._data).__name__],
        "atexit": atexit._ncallbacks(),
        "warnings": without_addresses(warnings.filters),
        "logging": [
            [logger.level, [type(handler).__name__ for handler in logger.handlers]]
            for logger in (logging.getLogger(), logging.getLogger("ray"))
        ],
        "locale": [locale.setlocale(locale.LC_ALL), sys.getfilesystemencoding(), time.tzname],
        "scheduling": [sorted(os.sched_getaffinity(0)), os.sched_getscheduler(0)],
        "credentials": [status[name] for name in ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs")],
        "cgroups": Path("/proc/self/cgroup").read_text(),
        "timers": [signal.getitimer(timer) for timer in range(3)],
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
        "limits": [Path("/proc/self/limits").read_text(), status["Umask"], me.nice()],
        "collector": [
            gc.isenabled(),
            gc.get_threshold(),
            gc.get_freeze_count(),
            gc.get_debug(),
            len(gc.callbacks),
        ],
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
    def __init__(self):
        self.first_traits = at_start()

    def traits(self):
        return self.first_traits | traits()

    def call(self, function):
        return function()


def ask(actor, function):
    return ray.get(actor.call.remote(function), timeout=TIMEOUT_S * 2)


def ending(env, folder, end):
    """Ends a new actor by calling `end`, and returns what happened.

    The result says whether callers got an actor error, whether the worker ran atexit and flushed
    its file, whether the worker is gone, and whether the worker's child still runs.
    """
    actor = Actor.options(runtime_env=env).remote()
    mark = folder / uuid.uuid4().hex

    def prepare():
        atexit.register(mark.touch)
        builtins.unflushed = mark.with_suffix(".log").open("w")
        builtins.unflushed.write("flushed")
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
        finished = [mark.exists(), mark.with_suffix(".log").read_text()]
        return [isinstance(error, ray.exceptions.RayActorError), finished, is_gone, has_child]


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
        seen["traits"][name] = ray.get(actors[name].traits.remote(), timeout=TIMEOUT_S * 2)
    seen["pids"] = [ask(actor, os.getpid) for actor in actors.values()]
    seen["parents"] = [psutil.Process(pid).parent().name() for pid in seen["pids"]]
    seen["holders of the parent's pid"] = ask(actors["first"], lambda: holders_of(os.getppid()))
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
