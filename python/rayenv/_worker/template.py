"""A template: imports what a worker would, once, and then forks whenever the agent says so."""

from __future__ import annotations

import contextlib
import fcntl
import gc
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
from .job_change import JOB_ID, JobChange
from .preload_plan import PreloadPlan
from .preload_reach import PreloadReach
from .preloads import Preloader
from .serializers import defer_registrations
from .sources import FailedImports, list_sources, source_files
from .startup import StartupCode
from .threads import ThreadPools
from .worker_imports import Preload, WorkerImports

# Modules that every worker imports late in its start. Not every Ray version or node has them all.
LATE_IMPORTS = ("ray._common.usage.usage_lib", "uvloop")


def signals_in(mask: int) -> set[int]:
    return {number for number in signal.valid_signals() if mask >> (number - 1) & 1}


def inherit(config: dict[str, Any]) -> None:
    """Applies the signal state, umask and file limit that a child of the raylet would inherit."""
    signal.pthread_sigmask(signal.SIG_SETMASK, signals_in(config["blocked_signals"]))
    for number in signals_in(config["ignored_signals"]) - {signal.SIGCHLD}:
        signal.signal(number, signal.SIG_IGN)
    os.umask(config["umask"])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(config["open_files"], most), most))


@contextlib.contextmanager
def tied_to_host() -> Iterator[None]:
    """Ends this process if the host dies, even during a hung import.

    Stdin is a socket to the host. Inside this context, the closing of that socket raises SIGIO.
    """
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

    # Call this early: setproctitle cannot find the title's memory once variables have changed.
    ray._raylet.setproctitle("rayenv-template")
    exec(script, {"__name__": "imports", "__file__": sys.argv[0]})
    for name in LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    defer_registrations()
    vary_actor_address()


def unbuffer_output() -> None:
    """Unbuffers output before Ray's script does, since a preload may keep sys.stdout or stderr."""
    import ray._private.utils

    sys.stdout, sys.stderr = (
        ray._private.utils.open_log(fd, unbuffered=True, closefd=False) for fd in (1, 2)
    )


class Loader:
    def __init__(self, plan: PreloadPlan, job_change: JobChange, pools: ThreadPools) -> None:
        self.plan = plan
        self.job_change = job_change
        self.pools = pools
        self.step = "importing Ray"
        self.blamed = ""
        self.preloads: list[Preload] = []

    def load(self, script: types.CodeType) -> str:
        """Imports Ray and the preloads. Returns why this process must not be forked, or ""."""
        baseline = Baseline()
        try:
            with ray_script.collector_paused():
                import_ray(script)
            self.job_change.check_ray()
            return self.load_preloads(baseline) if self.plan.modules else baseline.hazard()
        except BaseException as error:
            return f"{self.step} failed: {traceback.format_exception_only(error)[-1].strip()}"

    def load_preloads(self, baseline: Baseline) -> str:
        unbuffer_output()
        with self.pools.single_threaded(), ray_script.collector_slowed():
            preloader = Preloader(self.job_change.reads, self.pools)
            self.preloads = preloader.loaded
            with PreloadReach(self.job_change).watching():
                for name in self.plan.modules:
                    self.step, self.blamed = f"importing {name}", name
                    self.job_change.names.add(name.partition(".")[0])
                    own_hazard = "" if self.plan.skips(name) else self.plan.load(name, preloader)
                    if hazard := baseline.hazard():
                        gc.collect()  # Garbage may hold a file open.
                        hazard = baseline.hazard()
                    if hazard := hazard or own_hazard:
                        return f"the template cannot be forked: after {self.step}, {hazard}"
            self.step, self.blamed = "finding the preloads' thread pools", ""
            self.pools.find_pools()
        if own := self.plan.first_own_module(
            name for each in self.preloads for name in each.modules
        ):
            self.job_change.tie(JOB_ID, f"{own} is not an installed package")
            gc.collect()  # Otherwise each worker would soon run the full collection that is due.
        elif self.preloads:
            gc.freeze()  # A worker's full collection would copy most of the template's memory.
        return ""


def serve(fork_requests: socket.socket, socket_path: str, config: dict[str, Any]) -> socket.socket:
    """Returns in each fork, with the fork's connection. The template ends as the forks' reaper."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Ray's memory monitor waits for pids to go.
    with contextlib.suppress(OSError):
        while fork_requests.recv(1):
            # Connect before forking, so that the agent sees the death of a fork that sends nothing.
            connection = messages.connect_to(socket_path)
            messages.send(connection, {"type": "fork", "template_id": config["id"]})
            if os.fork() == 0:
                return connection
            connection.close()
    os.execve(config["reaper"], [config["reaper"], "--reap"], {})


def serve_forks(socket_path: str, config: dict[str, Any]) -> Fork:
    """Loads the template, and forks on request. Returns only in the forks."""
    inherit(config)
    interposer = Interposer()
    startup = StartupCode(interposer, config["layer"])
    plan = PreloadPlan(config)
    reads, pools = EnvDependencies(interposer, startup.variables()), ThreadPools(plan.modules)
    job_change = JobChange(reads, startup, config["projects"], config["layer"])
    failed_imports = FailedImports(startup.imported_names())
    loader = Loader(plan, job_change, pools)
    with tied_to_host():
        script = ray_script.compile_script(sys.argv[0])
        hazard = startup.hazard() or loader.load(script)
    files = source_files(interposer, startup)
    job_change.check_sources(files)
    sources = list_sources(files, interposer, startup, failed_imports)
    interposer.forget()
    imports = WorkerImports(socket_path, loader.preloads, pools.on_import)
    if not interposer.is_complete:
        hazard = hazard or "rayenv-interposer.so could not record what the template has read"
    on_child = signal.getsignal(signal.SIGCHLD)
    if on_child == signal.SIG_DFL and signal.SIGCHLD in signals_in(config["ignored_signals"]):
        on_child = signal.SIG_IGN
    sys.stdout.flush()
    sys.stderr.flush()
    with messages.connect_to(socket_path) as fork_requests:
        loaded = {
            "hazard": hazard,
            "blamed": loader.blamed,
            "preloaded": [each.name for each in loader.preloads],
            "limitation": job_change.limitation,
            "variables_read": reads.patterns(),
            "sources": sources,
        }
        messages.send(fork_requests, {"type": "template", "template_id": config["id"], **loaded})
        connection = serve(fork_requests, socket_path, config)
    signal.signal(signal.SIGCHLD, on_child)
    return Fork(
        socket_path,
        connection,
        script,
        job_change,
        failed_imports,
        pools,
        imports,
        config["runs_ahead"],
    )
