"""Tells the entry script when a task ends, and when the worker writes to the object store.

The entry script loads this module only for a worker that a plugin follows.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import ray
import ray._private.function_manager
import ray._private.serialization

SMALLEST_REPORTED_BYTES = 2**20
NEVER = 2**31 - 1


def follow_tasks(on_task_end: Callable[[], bool]) -> None:
    """Calls `on_task_end` after each task. If it returns True, the worker exits as for max_calls.

    That is the only exit on which Ray delivers the result and sends no further task. Ray checks the
    call count only for a function that has max_calls, so every function is given a max_calls.
    """
    manager: Any = ray._private.function_manager.FunctionActorManager
    get_info, get_count = manager.get_execution_info, manager.get_task_counter
    max_calls: dict[object, int] = {}

    def info_hook(self: Any, job_id: Any, descriptor: Any) -> Any:
        info = get_info(self, job_id, descriptor)
        if not self._worker.actor_id.is_nil():
            return info
        max_calls[descriptor.function_id] = info.max_calls or NEVER
        return info._replace(max_calls=max_calls[descriptor.function_id])

    def count_hook(self: Any, descriptor: Any) -> Any:
        if descriptor.function_id in max_calls and on_task_end():
            return max_calls[descriptor.function_id]
        return get_count(self, descriptor)

    manager.get_execution_info, manager.get_task_counter = info_hook, count_hook


def follow_puts(on_put: Callable[[int, int], None]) -> None:
    """Calls `on_put` with the change in pending bytes and the change in written bytes.

    Whatever goes to the object store, from ray.put, an argument or a result, is serialized just
    before the write and freed just after. The write is in compiled code, which cannot be wrapped.
    """
    pid = os.getpid()
    unreported = 0

    def watched(base: type) -> type:
        class Watched(base):  # type: ignore[misc]
            pending = 0

            def __init__(self, *args: Any, **kwargs: Any) -> None:
                nonlocal unreported
                super().__init__(*args, **kwargs)
                size = self.total_bytes
                if size >= SMALLEST_REPORTED_BYTES:
                    self.pending = size
                    on_put(size, 0)
                    return
                unreported += size
                if unreported >= SMALLEST_REPORTED_BYTES:
                    size, unreported = unreported, 0
                    on_put(0, size)

            def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
                if self.pending and getpid() == pid:
                    on_put(-self.pending, self.pending)

        return Watched

    for name in ("RawSerializedObject", "MessagePackSerializedObject"):
        module = ray._private.serialization
        setattr(module, name, watched(getattr(module, name)))
