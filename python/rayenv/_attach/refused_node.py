"""Ends what Ray has started for a node that rayenv refuses.

`ray start` would leave it running, and its ports would then be taken at the next attempt.
"""

from __future__ import annotations

import contextlib
import time
import traceback

from ray._private.node import Node
from ray.experimental.internal_kv import _internal_kv_reset

import psutil  # isort: skip  # Ray brings it.

EXIT_SECONDS = 10


def starting_node() -> Node | None:
    """The one whose method has led to this call. A process may have started others before."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((owner for owner in owners if isinstance(owner, Node)), None)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def end_its_processes() -> None:
    if (node := starting_node()) is None:
        return
    descendants = []  # Such as the dashboard's modules, which would outlast it.
    for _, process in node.live_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants += psutil.Process(process.pid).children(recursive=True)
    node.kill_all_processes(check_alive=False, wait=True)
    if node.head:
        _internal_kv_reset()  # Or Ray's libraries would go on calling its GCS.
    for descendant in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            descendant.kill()
    deadline = time.monotonic() + EXIT_SECONDS
    while any(map(is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(0.01)
