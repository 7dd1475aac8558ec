"""A template: imports what a worker would, once, and then forks whenever the agent says so."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import re
import resource
import signal
import socket
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from . import _worker_entry as entry
from ._worker_fork import Fork
from ._worker_hazards import Baseline, imported_files
from ._worker_reads import Reads
from ._worker_state import ThreadPools

# What Ray imports only once a worker has started. Not every Ray or node has each.
LATE_IMPORTS = ("ray._common.usage.usage_lib", "uvloop")
SETUP_HOOK = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
GRANTED_VARIABLE = re.compile(r"_VISIBLE_(DEVICES|CORES|CHIPS|MODULES)$|^ONEAPI_DEVICE_SELECTOR$")


class NoSerializers:
    """Has Ray import the libraries for which it has serializers, and registers none."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


def signals_in(mask: int) -> set[int]:
    return {number for number in signal.valid_signals() if mask >> (number - 1) & 1}


def inherit(order: dict[str, Any]) -> None:
    """Become what the raylet's own child is."""
    signal.pthread_sigmask(signal.SIG_SETMASK, signals_in(order["blocked_signals"]))
    for number in signals_in(order["ignored_signals"]) - {signal.SIGCHLD}:
        signal.signal(number, signal.SIG_IGN)
    os.umask(order["umask"])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(order["open_files"], most), most))


@contextlib.contextmanager
def tied_to_host() -> Iterator[None]:
    """Its stdin is a socket, whose closing then raises SIGIO. A hung import would not notice."""
    tie = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    fcntl.fcntl(tie, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(tie, fcntl.F_SETFL, os.O_ASYNC)
    yield
    fcntl.fcntl(tie, fcntl.F_SETFL, 0)
    os.close(tie)


def import_ray(script: types.CodeType) -> None:
    import ray._raylet

    ray._raylet.setproctitle("rayenv-template")  # It cannot find its place once variables change.
    exec(script, {"__name__": "imports", "__file__": sys.argv[0]})
    for name in LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    # A plain worker imports pydantic and pyarrow after its setup hook, which may rely on that.
    if SETUP_HOOK not in os.environ:
        with contextlib.suppress(Exception):  # A worker will meet it again, and report it.
            importlib.import_module("ray.util.serialization_addons").apply(NoSerializers())


def refuse_node(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError("it calls Ray as it is imported, which only a worker can")


def preload_module(name: str, reads: Reads) -> str:
    """Return why it needs to be imported by each worker, or an empty text."""
    import ray._private.node
    import ray._private.utils

    # As Ray's script does, since a module may keep these.
    sys.stdout, sys.stderr = (
        ray._private.utils.open_log(fd, unbuffered=True, closefd=False) for fd in (1, 2)
    )
    node_class: Any = ray._private.node.Node
    make_node, node_class.__init__ = node_class.__init__, refuse_node
    with reads.of_unknown_code() as names:
        importlib.import_module(name)
    node_class.__init__ = make_node
    granted = next(filter(GRANTED_VARIABLE.search, names), None)
    return f"it has read {granted}, which Ray sets for each worker" if granted else ""


def load(script: types.CodeType, preload: list[str], reads: Reads, pools: ThreadPools) -> str:
    """Return why this process must not be forked, or an empty text."""
    baseline = Baseline()
    step = "importing Ray"
    try:
        with pools.of_one_thread(reads):
            import_ray(script)
            for name in preload:
                step = f"importing {name}"
                if hazard := preload_module(name, reads) or baseline.hazard():
                    return f"after {step}, {hazard}"
    except BaseException as error:
        return f"{step} failed: {traceback.format_exception_only(error)[-1].strip()}"
    return "" if preload else baseline.hazard()


def serve(orders: socket.socket, socket_path: str, order: dict[str, Any]) -> socket.socket:
    """Return in each fork, with its connection. The template itself ends as their reaper."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ray's memory monitor waits for pids to go.
    with contextlib.suppress(OSError):
        while orders.recv(1):
            # Made first, so that the agent sees the end of a fork that never gets to say anything.
            connection = entry.connect_to(socket_path)
            entry.send(connection, "fork", order["id"])
            if os.fork() == 0:
                return connection
            connection.close()
    os.execve(order["reaper"], [order["reaper"], "--reap"], {})


def main(socket_path: str, order: dict[str, Any]) -> None:
    inherit(order)
    reads, pools = Reads(order["traced"]), ThreadPools()
    with tied_to_host(), entry.collector_paused():
        script = entry.compile_script(sys.argv[0])
        hazard = load(script, order["preload"], reads, pools)
    gc.freeze()  # A collection in a worker would otherwise copy every page that has an object.
    on_child = signal.getsignal(signal.SIGCHLD)
    if on_child == signal.SIG_DFL and signal.SIGCHLD in signals_in(order["ignored_signals"]):
        on_child = signal.SIG_IGN
    sys.stdout.flush()
    sys.stderr.flush()
    with entry.connect_to(socket_path) as orders:
        entry.send(orders, "template", order["id"], hazard, reads.patterns(), *imported_files())
        connection = serve(orders, socket_path, order)
    signal.signal(signal.SIGCHLD, on_child)
    Fork(socket_path, connection, script, reads, pools).run(order["runs_ahead"])
