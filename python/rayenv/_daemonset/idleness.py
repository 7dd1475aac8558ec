"""Finds the nodes that an autoscaler could remove, were it not for a daemonset."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rayenv._daemonset import internals
from rayenv._daemonset.spec import PREFIX, node_of

LONGEST_ROUND_S = 120


class Autoscaler:
    def __init__(self) -> None:
        self.heartbeat: object = None
        self.last_change = -math.inf

    def is_running(self) -> bool:
        before, self.heartbeat = self.heartbeat, internals.autoscaler_heartbeat()
        if before is not None and before != self.heartbeat:
            self.last_change = time.monotonic()
        is_alive = time.monotonic() - self.last_change < LONGEST_ROUND_S
        return is_alive and not internals.has_read_only_monitor()


class Activity:
    """Finds busy nodes from their workers, since a task or an actor may take no resources."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pool = ThreadPoolExecutor(16)
        self.actor_names: dict[bytes, str] = {}
        self.tasks_run: dict[str, dict[bytes, int]] = {}  # By node, and then by worker.

    def busy_nodes(self, nodes: Mapping[str, Mapping[str, Any]]) -> dict[str, bool | None]:
        """Returns whether each node had work since the last call. None means no answer."""
        futures = {each: self.pool.submit(internals.workers_on, nodes[each]) for each in nodes}
        names, self.actor_names = self.actor_names, {}
        before, self.tasks_run = self.tasks_run, {}
        busy: dict[str, bool | None] = dict.fromkeys(nodes)
        for node_id, future in futures.items():
            if future.exception():
                continue
            workers = future.result()
            self.tasks_run[node_id] = {each.worker_id: each.num_executed_tasks for each in workers}
            counts = before.get(node_id, self.tasks_run[node_id])
            busy[node_id] = any([self.is_work(each, counts, names) for each in workers])
        return busy

    def is_work(self, worker: Any, counts: dict[bytes, int], names: dict[bytes, str]) -> bool:
        if internals.is_driver(worker):
            return True
        if actor_id := internals.actor_id_of(worker):
            name = names.get(actor_id)
            if name is None:
                name = getattr(internals.actor_entry(actor_id), "name", "")
            self.actor_names[actor_id] = name
            if not name.startswith(PREFIX):
                return True
            # Two daemonsets must not keep each other's members alive.
            if not node_of(self.name, name):
                return False
        has_run_one = worker.num_executed_tasks != counts.get(worker.worker_id, 0)
        return bool(has_run_one or worker.num_running_tasks)
