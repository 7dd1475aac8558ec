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
        self.pulse: object = None
        self.beat = -math.inf

    def is_running(self) -> bool:
        before, self.pulse = self.pulse, internals.autoscaler_pulse()
        if before is not None and before != self.pulse:
            self.beat = time.monotonic()
        is_alive = time.monotonic() - self.beat < LONGEST_ROUND_S
        return is_alive and not internals.has_watching_monitor()


class Activity:
    """Looks at the workers themselves, since a task or an actor may take no resources."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pool = ThreadPoolExecutor(16)
        self.actor_names: dict[bytes, str] = {}
        self.tasks_run: dict[str, dict[bytes, int]] = {}  # By node, and then by worker.

    def busy_nodes(self, nodes: Mapping[str, Mapping[str, Any]]) -> dict[str, bool | None]:
        """Whether each has had work since the last look. None for one that did not answer."""
        looks = {each: self.pool.submit(internals.workers_on, nodes[each]) for each in nodes}
        names, self.actor_names = self.actor_names, {}
        before, self.tasks_run = self.tasks_run, {}
        busy: dict[str, bool | None] = dict.fromkeys(nodes)
        for node_id, look in looks.items():
            if look.exception():
                continue
            workers = look.result()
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
            if not node_of(self.name, name):  # Two daemonsets must not keep each other.
                return False
        has_run_one = worker.num_executed_tasks != counts.get(worker.worker_id, 0)
        return bool(has_run_one or worker.num_running_tasks)
