"""A template's fork, which prepares ahead of time, waits for an identity and becomes a worker."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import sys
import threading
import time
import traceback
import types
from typing import Any

from . import messages
from .job_change import JOB_ID, JobChange
from .ray_script import flag, set_arguments
from .reporter import Reporter
from .sources import FailedImports
from .threads import ThreadPools
from .worker_imports import WorkerImports

# The arguments of Ray's connect() that differ between a template's workers.
IDENTITY = {"worker_id", "runtime_env_hash", "worker_launch_time_ms", "worker_launched_time_ms"}
NO_JOB = "ffffffff"
HEAP_BLOCK_BYTES = 100_000  # malloc maps a larger block separately, and unmaps it when it is freed.
HEAP_BLOCKS = 32


def renew_process_state() -> None:
    """Renews the state that each new process has of its own. Python itself reseeds `random`."""
    vars(threading.main_thread())["_native_id"] = threading.get_native_id()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(32)


def grow_heap() -> bytearray:
    """Takes the page faults for the memory that Ray's core worker is about to allocate.

    Returns the last block. While the caller keeps that block, malloc keeps the freed blocks' pages.
    """
    return [bytearray(HEAP_BLOCK_BYTES) for _ in range(HEAP_BLOCKS)].pop()


class ForkReporter(Reporter):
    def __init__(self, fork: Fork, mode: str) -> None:
        super().__init__(fork.socket_path, flag("worker-id"), mode.split(","))
        self.fork = fork

    def on_registered(self) -> None:
        job_id = sys.modules["ray"]._private.worker.global_worker.current_job_id.hex()
        # A worker with no job may already have taken the job of its first task.
        if self.fork.job_id not in (job_id, NO_JOB):
            raise RuntimeError(f"Ray has given job {job_id} to a fork for job {self.fork.job_id}")
        self.fork.registered = True
        with self.fork.connection as connection, contextlib.suppress(OSError):  # The host may die.
            messages.send(connection, {"type": "registered"})
            messages.receive(connection)

    def on_lease(self) -> None:
        # The agent already knows what a first report would say, unless the fork has no job yet.
        if "grants" in self.wanted or self.fork.job_id == NO_JOB:
            super().on_lease()

    def on_threads_set(self) -> None:
        self.fork.pools.follow_variables()
        self.fork.imports.drop_hidden_packages()


class Fork:
    """Starts a worker in a fork. plain.PlainStart starts a worker that is not forked."""

    def __init__(
        self,
        socket_path: str,
        connection: socket.socket,
        script: types.CodeType,
        job_change: JobChange,
        failed_imports: FailedImports,
        pools: ThreadPools,
        imports: WorkerImports,
        runs_ahead: bool,
    ) -> None:
        self.socket_path = socket_path
        self.connection = connection
        self.script = script
        self.job_change = job_change
        self.reads = job_change.reads
        self.failed_imports = failed_imports
        self.pools = pools
        self.imports = imports
        self.runs_ahead = runs_ahead
        self.has_frozen_preloads = bool(imports.unchecked)
        self.job_id = NO_JOB
        self.registered = False

    def prepare(self) -> types.CodeType:
        """Returns Ray's worker script, ready to run."""
        import ray._raylet

        ray._raylet.setproctitle("rayenv-spare")
        renew_process_state()
        if self.runs_ahead:
            self.pause_before_connecting()
        else:
            self.wait_for_identity()
        return self.script

    def on_error(self) -> None:
        if not self.registered:
            try:
                cause = traceback.format_exc(limit=-3)
                messages.send(self.connection, {"type": "failed", "cause": cause})
            finally:
                os._exit(1)

    def on_exit(self) -> None:
        if self.has_frozen_preloads:
            gc.unfreeze()  # Lets Python finalize the preloads' objects, as in a plain worker.
        # The job may have patched or forbidden sockets, and its own exit status matters more.
        with contextlib.suppress(Exception), messages.connect_to(self.socket_path) as connection:
            messages.send(connection, {"type": "exiting"})

    def pause_before_connecting(self) -> None:
        """Waits for the identity in Ray's connect(). Before that, Ray's script only queries GCS."""
        import ray._private.worker

        connect = ray._private.worker.connect

        def pause(node: Any, *args: Any, **kwargs: Any) -> None:
            ray._private.worker.connect = connect
            if not kwargs.keys() >= IDENTITY:
                raise RuntimeError(f"Ray {ray.__version__} starts a worker in an unknown way")
            with contextlib.suppress(Exception):  # Then connect() checks again, and reports it.
                node.check_version_info()
                node.check_version_info = lambda: vars(node).pop("check_version_info")
            self.wait_for_identity()
            kwargs.update(
                worker_id=ray.WorkerID.from_hex(flag("worker-id")),
                runtime_env_hash=int(flag("runtime-env-hash") or 0),
                worker_launch_time_ms=int(flag("worker-launch-time-ms") or 0),
                worker_launched_time_ms=time.time_ns() // 1e6,
            )
            ray._private.worker.connect(node, *args, **kwargs)

        ray._private.worker.connect = pause

    def wait_for_identity(self) -> None:
        importlib.invalidate_caches()  # The template cached the contents of folders.
        self.failed_imports.stop()
        used = {
            "variables_read": self.reads.patterns(),
            "names": list(self.failed_imports.top_level_names() | self.job_change.names),
        }
        messages.send(self.connection, {"type": "waiting", "pid": os.getpid(), **used})
        self.reads.stop()
        self.heap_end = grow_heap()
        try:
            identity = messages.receive(self.connection)
        except ConnectionError:
            os._exit(0)
        os.setpgid(0, identity["process_group"])
        if identity["cwd"]:
            os.chdir(identity["cwd"])
        set_arguments(identity["args"])
        if changed := identity["changed_variables"]:
            entries = identity["env"]
            variables = dict(each.split("=", 1) for each in entries)
            for name in changed:
                if name in variables:
                    os.environ[name] = variables[name]
                else:
                    os.environ.pop(name, None)
            self.reads.interposer.show_in_proc([os.fsencode(each) for each in entries])
        self.job_change.apply(changed, identity["layer"])
        self.job_id = os.environ.get(JOB_ID, NO_JOB)
        self.imports.begin(identity["env_key"])
        ForkReporter(self, identity["report_mode"]).hook_into_ray()
