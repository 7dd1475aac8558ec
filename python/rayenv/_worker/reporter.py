"""Hooks into a worker, and tells the agent of its registration, leases and activity."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
import types
from collections.abc import Callable
from typing import Any

from . import messages
from .ray_script import hide_own_modules

# Ray calls one of these functions for every task and actor creation, before it unpickles anything
# of the user's. The first name is from Ray 2.54, and the second from Ray 2.61.
GRANT_HOOKS = ("set_omp_num_threads_if_unset", "set_num_threads_env_vars_if_unset")
# Ray's FunctionActorManager loads the user's code in these methods, after a grant hook has run.
CODE_LOADERS = ("get_execution_info", "load_actor_class")
MAX_TRIES = 10
ascii_json = json.JSONEncoder(sort_keys=True).encode  # Bound before a task can replace json.dumps.


class WorkerRefusedError(RuntimeError):
    """This worker may not run user code."""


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
    def __init__(self, socket_path: str, worker_id: str, wanted: list[str]) -> None:
        self.socket_path = socket_path
        self.worker_id = worker_id
        self.wanted = wanted
        self.refusal = os.environ.pop("RAYENV_REFUSAL", None)
        self.registered = False
        self.granted_task: object = None  # The id of the task for which a grant hook last ran.
        self.is_actor = False
        # Guards all attributes below. A finalizer may report at any moment.
        self.lock = threading.RLock()
        self.lease: tuple[str, str] | None = None
        self.idle = False
        self.put_pending = 0
        self.put_total = 0
        self.reported: dict[str, object] = {}
        self.retire = False

    def tell(self, kind: str, **fields: object) -> str | None:
        """Sends one request to the agent. Returns the error, if there is one."""
        # If the host dies, the supervisor keeps the socket listening for the next host.
        for _ in range(MAX_TRIES):
            try:
                connection = messages.connect_to(self.socket_path)
            except OSError as error:
                return f"the rayenv agent did not answer: {error}"
            with connection, contextlib.suppress(OSError):
                messages.send(connection, {"type": kind, **fields})
                reply = messages.receive(connection)
                self.retire = self.retire or reply.get("retire", False)
                return str(reply["text"]) if reply["type"] == "error" else None
        return "the rayenv agent did not answer"

    def report(self) -> str | None:
        """Tells the agent if anything has changed. The caller must hold the lock."""
        if self.lease is None:
            return None
        state = {
            "job_id": self.lease[0],
            "grant": self.lease[1],
            "idle": self.idle,
            "put_pending_bytes": self.put_pending,
            "put_total_bytes": self.put_total,
        }
        if state == self.reported:
            return None
        self.reported = state
        return self.tell("report", worker_id=self.worker_id, **state)

    def on_registered(self) -> None:
        self.registered = True
        self.tell("registered", worker_id=self.worker_id)

    def on_lease(self) -> None:
        wants_grants = "grants" in self.wanted
        if self.lease is not None and not wants_grants and self.refusal is None:
            return
        import ray

        context = ray.get_runtime_context()
        job_id = context.get_job_id()
        grant = ascii_json(context.get_assigned_resources())
        if self.refusal is None:
            with self.lock:
                self.lease, self.idle = (job_id, grant), False
                error = self.report()
            if error is not None and wants_grants:
                self.refusal = f"worker {self.worker_id[:12]} could not take its lease: {error}"
        if self.refusal is not None:
            self.refuse(self.refusal)

    def require_grant_hook(self) -> None:
        """Refuses a task for which Ray called no grant hook, since its limits may not be set."""
        import ray

        if self.is_actor or threading.current_thread() is not threading.main_thread():
            return
        worker = ray._private.worker.global_worker
        # A worker_process_setup_hook runs outside any task, and may load an actor's class.
        if worker.current_task_name and worker.current_task_id != self.granted_task:
            self.refuse(
                self.refusal
                or f"Ray {ray.__version__} began a task without calling the hook that rayenv needs"
                "\nhint: use a Ray that rayenv supports, or start the node with RAYENV=0"
            )

    def refuse(self, cause: str) -> None:
        import ray

        self.tell("refused", job_id=ray.get_runtime_context().get_job_id(), cause=cause)
        raise WorkerRefusedError(f"rayenv: {cause}")

    def on_threads_set(self) -> None:
        """Runs after Ray has set OMP_NUM_THREADS for the lease."""

    def on_task_end(self) -> bool:
        with self.lock:
            self.idle = True
            return self.report() is not None or self.retire

    def on_put(self, more_pending: int, more_written: int) -> None:
        with self.lock:
            self.put_pending += more_pending
            self.put_total += more_written
            self.report()  # A failure only leaves the memory cap lower.

    def follow_activity(self) -> None:
        from . import activity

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
