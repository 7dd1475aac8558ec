"""A template: imports what a worker would, once, and then forks whenever the agent says so."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from . import messages, ray_script
from .addresses import vary_actor_address
from .env_dependencies import EnvDependencies
from .fork import Fork
from .hazards import Baseline
from .interposer import Interposer
from .preloads import Preloader
from .serializers import defer_registrations
from .sources import FailedImports, list_sources
from .startup import StartupCode
from .threads import ThreadPools

# What Ray imports as every worker starts, but not with its script. Not every Ray or node has each.
LATE_IMPORTS = ("ray._common.usage.usage_lib", "uvloop")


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
    defer_registrations()
    vary_actor_address()


def unbuffer_output() -> None:
    """Do as Ray's script does, since a preload may keep sys.stdout or sys.stderr."""
    import ray._private.utils

    sys.stdout, sys.stderr = (
        ray._private.utils.open_log(fd, unbuffered=True, closefd=False) for fd in (1, 2)
    )


def load(
    script: types.CodeType, preload: list[str], reads: EnvDependencies, pools: ThreadPools
) -> str:
    """Return why this process must not be forked, or an empty text."""
    baseline = Baseline()
    step = "importing Ray"
    try:
        with ray_script.collector_paused():
            import_ray(script)
        if not preload:
            return baseline.hazard()
        unbuffer_output()
        with pools.of_one_thread():
            preloader = Preloader(reads, pools)
            for name in preload:
                step = f"importing {name}"
                own_hazard = preloader.load(name)
                if hazard := baseline.hazard() or own_hazard:
                    return f"after {step}, {hazard}"
            step = "finding the preloads' thread pools"
            pools.find_pools()
    except BaseException as error:
        return f"{step} failed: {traceback.format_exception_only(error)[-1].strip()}"
    return ""


def serve(orders: socket.socket, socket_path: str, order: dict[str, Any]) -> socket.socket:
    """Return in each fork, with its connection. The template itself ends as their reaper."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ray's memory monitor waits for pids to go.
    with contextlib.suppress(OSError):
        while orders.recv(1):
            # Made first, so that the agent sees the end of a fork that never gets to say anything.
            connection = messages.connect_to(socket_path)
            messages.send(connection, {"type": "fork", "template_id": order["id"]})
            if os.fork() == 0:
                return connection
            connection.close()
    os.execve(order["reaper"], [order["reaper"], "--reap"], {})


def serve_forks(socket_path: str, order: dict[str, Any]) -> Fork:
    """Load the template. This returns only in its forks."""
    inherit(order)
    interposer = Interposer()
    startup = StartupCode(interposer)
    reads, pools = EnvDependencies(interposer, startup.variables()), ThreadPools(order["preload"])
    failed_imports = FailedImports()
    with tied_to_host():
        script = ray_script.compile_script(sys.argv[0])
        hazard = startup.hazard() or load(script, order["preload"], reads, pools)
    failed_imports.stop()
    sources = list_sources(interposer, startup, failed_imports)
    if not interposer.is_complete:
        hazard = hazard or "rayenv-interposer.so could not record what the template has read"
    on_child = signal.getsignal(signal.SIGCHLD)
    if on_child == signal.SIG_DFL and signal.SIGCHLD in signals_in(order["ignored_signals"]):
        on_child = signal.SIG_IGN
    sys.stdout.flush()
    sys.stderr.flush()
    with messages.connect_to(socket_path) as orders:
        loaded = {"hazard": hazard, "variables_read": reads.patterns(), "sources": sources}
        messages.send(orders, {"type": "template", "template_id": order["id"], **loaded})
        connection = serve(orders, socket_path, order)
    signal.signal(signal.SIGCHLD, on_child)
    return Fork(socket_path, connection, script, reads, pools, order["runs_ahead"])
