"""Runs Ray's worker script, and keeps the agent informed.

    python _worker/entry.py SOCKET {job|grants[,tasks][,puts]} default_worker.py ARG...

With JSON in place of the mode, the process is a template instead. It needs only the standard
library and Ray, so it also runs where rayenv is not installed.
agent/ipc/message.h has the messages.
"""

from __future__ import annotations

import os
import sys

if __name__ == "__main__" and sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[3]))  # As if that script were run.

import contextlib
import functools
import gc
import importlib.machinery
import json
import socket
import struct
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

# Ray calls one of these for every task and actor creation, before it unpickles anything of the
# user's. The first is 2.54's name for it, the second 2.61's.
GRANT_HOOKS = ("set_omp_num_threads_if_unset", "set_num_threads_env_vars_if_unset")
# Ray's FunctionActorManager loads the user's code in these, after it has called a grant hook.
CODE_LOADERS = ("get_execution_info", "load_actor_class")
FOLDER = os.path.dirname(os.path.realpath(__file__))
MOST_TRIES = 10
SIZE = struct.Struct("=I")
THIS_MODULE = sys.modules[__name__]  # Ray's script takes its place as __main__.


class WorkerRefusedError(RuntimeError):
    """This worker may not run user code."""


def sibling(name: str) -> Any:
    """Import one of the scripts beside this one, which the agent copies together."""
    if "_rayenv" not in sys.modules:
        sys.modules["_rayenv"] = types.ModuleType("_rayenv")
        sys.modules["_rayenv"].__path__ = [FOLDER]
        sys.modules["_rayenv.entry"] = THIS_MODULE
    return importlib.import_module(f"_rayenv.{name}")


def hide_own_modules() -> None:
    """A task finds the same modules in sys.modules as under Ray's own agent."""
    # Going through all of sys.modules would make a fork copy each page that holds a name.
    if package := sys.modules.pop("_rayenv", None):
        for name in ("entry", *vars(package)):
            sys.modules.pop(f"_rayenv.{name}", None)


def flag(name: str) -> str:
    values = (arg.partition("=")[2] for arg in sys.argv if arg.startswith(f"--{name}="))
    return next(values, "")


def connect_to(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(None)  # The job may have set a default.
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


def send(connection: socket.socket, *words: str) -> None:
    text = "".join(word.replace("\0", "") + "\0" for word in words)
    try:
        body = os.fsencode(text)
    except UnicodeEncodeError:
        body = text.encode(errors="replace")
    connection.sendall(SIZE.pack(len(body)) + body)


def receive(connection: socket.socket) -> list[str]:
    """No words if the agent has hung up."""
    with connection.makefile("rb") as stream:
        if len(header := stream.read(SIZE.size)) < SIZE.size:
            return []
        body = stream.read(size := SIZE.unpack(header)[0])
    return os.fsdecode(body).split("\0")[:-1] if len(body) == size else []


class CheckedMethod:
    """Runs checks whenever the method is looked up, and so adds no frame to a traceback."""

    def __init__(self, method: types.FunctionType) -> None:
        self.method = method
        self.checks: list[Callable[[], None]] = []

    @classmethod
    def add(cls, owner: type, name: str, check: Callable[[], None]) -> None:
        if not isinstance(vars(owner).get(name), cls):
            setattr(owner, name, cls(getattr(owner, name)))
        vars(owner)[name].checks.append(check)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self.method
        for check in self.checks:
            check()
        return types.MethodType(self.method, instance)


class Reporter:
    """Tells the agent of a worker's registration, leases and activity."""

    def __init__(self, socket_path: str, worker_id: str, wanted: list[str]) -> None:
        self.socket_path = socket_path
        self.worker_id = worker_id
        self.wanted = wanted
        self.refusal = os.environ.pop("RAYENV_REFUSAL", None)
        self.registered = False
        self.granted_task: object = None  # The id of the task for which a grant hook last ran.
        self.is_actor = False
        self.lock = threading.RLock()  # Guards all below. A finalizer may report at any moment.
        self.lease: tuple[str, str] | None = None
        self.idle = False
        self.put_pending = 0
        self.put_total = 0
        self.reported: tuple[str, ...] = ()
        self.retire = False

    def tell(self, *words: str) -> str | None:
        """Send one request, and return the error, if there is one."""
        reply = [""]
        for _ in range(MOST_TRIES):  # If the agent's host dies, the socket waits for the next.
            try:
                connection = connect_to(self.socket_path)
            except OSError as error:
                return f"the rayenv agent did not answer: {error}"
            with connection, contextlib.suppress(OSError):
                send(connection, *words)
                reply = receive(connection) or reply
            if reply[0]:
                break
        if reply[0] == "ok":
            self.retire = self.retire or "retire" in reply
            return None
        return reply[1] if reply[0] == "error" else "the rayenv agent did not answer"

    def report(self) -> str | None:
        """Tell the agent if anything has changed. It needs the lock."""
        if self.lease is None:
            return None
        state = (*self.lease, *map(str, (int(self.idle), self.put_pending, self.put_total)))
        if state == self.reported:
            return None
        self.reported = state
        return self.tell("grant", self.worker_id, *state)

    def on_registered(self) -> None:
        self.registered = True
        self.tell("ready", self.worker_id)

    def on_lease(self) -> None:
        wants_grants = "grants" in self.wanted
        if self.lease is not None and not wants_grants and self.refusal is None:
            return
        import ray

        context = ray.get_runtime_context()
        job_id = context.get_job_id()
        grant = json.dumps(context.get_assigned_resources(), sort_keys=True)
        if self.refusal is None:
            with self.lock:
                self.lease, self.idle = (job_id, grant), False
                error = self.report()
            if error is not None and wants_grants:
                self.refusal = f"worker {self.worker_id[:12]} could not take its lease: {error}"
        if self.refusal is not None:
            self.refuse(self.refusal)

    def require_grant_hook(self) -> None:
        """Refuse a task for which Ray has called no grant hook, and so may have set no limit."""
        import ray

        if self.is_actor or threading.current_thread() is not threading.main_thread():
            return
        worker = ray._private.worker.global_worker
        # A setup hook runs outside any task, and may load the class of an actor that it looks up.
        if worker.current_task_name and worker.current_task_id != self.granted_task:
            self.refuse(
                self.refusal
                or f"Ray {ray.__version__} began a task without calling the hook that rayenv needs"
                "\nhint: use a Ray that rayenv supports, or start the node with RAYENV=0"
            )

    def refuse(self, cause: str) -> None:
        import ray

        self.tell("refused", ray.get_runtime_context().get_job_id(), cause)
        raise WorkerRefusedError(f"rayenv: {cause}")

    def on_threads_set(self) -> None:
        """Ray has set OMP_NUM_THREADS for the lease."""

    def on_task_end(self) -> bool:
        with self.lock:
            self.idle = True
            return self.report() is not None or self.retire

    def on_put(self, more_pending: int, more_written: int) -> None:
        with self.lock:
            self.put_pending += more_pending
            self.put_total += more_written
            self.report()  # If this fails, the worker only has less room than it might.

    def follow_activity(self) -> None:
        activity = sibling("activity")
        if "tasks" in self.wanted:
            activity.follow_tasks(self.on_task_end)
        if "puts" in self.wanted:
            activity.follow_puts(self.on_put)

    def hook_into_ray(self) -> None:
        import ray._private.function_manager
        import ray._private.utils
        import ray._private.worker

        connect = ray._private.worker.connect

        def grant_hook(set_thread_count: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self.on_lease()
            result = set_thread_count(*args, **kwargs)
            self.on_threads_set()
            worker = ray._private.worker.global_worker
            self.granted_task, self.is_actor = worker.current_task_id, not worker.actor_id.is_nil()
            return result

        def connect_hook(*args: Any, **kwargs: Any) -> None:
            ray._private.worker.connect = connect
            connect(*args, **kwargs)
            self.on_registered()

        utils = vars(ray._private.utils)
        for name in utils.keys() & GRANT_HOOKS:
            utils[name] = functools.partial(grant_hook, utils[name])
        ray._private.worker.connect = connect_hook
        if "tasks" in self.wanted or "puts" in self.wanted:
            self.follow_activity()
        manager = ray._private.function_manager.FunctionActorManager
        for name in CODE_LOADERS:
            CheckedMethod.add(manager, name, self.require_grant_hook)
        hide_own_modules()


class PlainStart:
    """A worker's start in a process of its own. fork.Fork is the other kind of start."""

    def __init__(self, socket_path: str, mode: str) -> None:
        self.reporter = Reporter(socket_path, flag("worker-id"), mode.split(","))

    def prepare(self) -> types.CodeType:
        """Return Ray's worker script, ready to run."""
        with collector_paused():
            self.reporter.hook_into_ray()
        return compile_script(sys.argv[0])

    def on_error(self) -> None:
        if not self.reporter.registered:
            with contextlib.suppress(Exception):  # The worker's own error matters more.
                cause = traceback.format_exc(limit=-3)
                self.reporter.tell("failed", self.reporter.worker_id, cause)

    def on_exit(self) -> None:
        """A plain start takes longer than an exit, so the agent need not pace such starts."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing Ray makes almost no garbage, yet looking for it takes a tenth of a start."""
    was_enabled = gc.isenabled()
    gc.disable()
    yield
    if not gc.get_freeze_count():
        # Together these put every object in the oldest generation, without visiting any.
        gc.freeze()
        gc.unfreeze()
    if was_enabled:
        gc.enable()


def compile_script(path: str) -> types.CodeType:
    with open(path, "rb") as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


def replace_main_module(path: str) -> dict[str, Any]:
    """Make the __main__ that Python would make for the script, and return its globals."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update({name: value for name, value in globals().items() if name[:2] == "__"})
    if "__annotations__" in vars(module):
        module.__annotations__ = {}
    module.__file__ = path
    module.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    module.__doc__ = None
    return vars(module)


def set_arguments(arguments: list[str]) -> None:
    """Show Ray's script and its flags as all that follows Python's own flags."""
    sys.orig_argv[-len(sys.argv) :] = arguments
    sys.argv[:] = arguments


def main() -> None:
    socket_path, mode = sys.argv[1:3]
    set_arguments(sys.argv[3:])
    if mode.startswith("{"):
        start = sibling("template").serve_forks(socket_path, json.loads(mode))
    else:
        start = PlainStart(socket_path, mode)
    try:
        script = start.prepare()
        exec(script, replace_main_module(script.co_filename))
    except BaseException:
        start.on_error()
        raise
    finally:
        start.on_exit()


if __name__ == "__main__":
    main()
