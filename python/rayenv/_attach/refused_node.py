"""Kills the processes that Ray has started for a node that rayenv refuses.

`ray start` would leave the processes running, and the next attempt would find their ports taken.
"""

from __future__ import annotations

import contextlib
import time
import traceback

from ray._private.node import Node
from ray.experimental.internal_kv import _internal_kv_reset

import psutil  # isort: skip  # Ray bundles psutil.

EXIT_SECONDS = 10


def starting_node() -> Node | None:
    """Returns the Node on the call stack. This process may have started other nodes before."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((owner for owner in owners if isinstance(owner, Node)), None)


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def kill_processes() -> None:
    if (node := starting_node()) is None:
        return
    descendants = []  # Some, such as the dashboard's modules, would outlive their parent.
    for _, process in node.live_processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            descendants += psutil.Process(process.pid).children(recursive=True)
    node.kill_all_processes(check_alive=False, wait=True)
    if node.head:
        _internal_kv_reset()  # Otherwise Ray's libraries would keep calling the dead GCS.
    for descendant in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            descendant.kill()
    deadline = time.monotonic() + EXIT_SECONDS
    while any(map(is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(0.01)
